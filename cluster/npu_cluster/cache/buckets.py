"""Sets by key, with no empty set left behind."""

from collections import defaultdict
from collections.abc import Iterator


class Buckets:
    def __init__(self) -> None:
        self._sets: dict[str, dict[str, None]] = defaultdict(dict)

    def __getitem__(self, key: str) -> tuple[str, ...]:
        return tuple(self._sets.get(key, ()))

    def __contains__(self, key: object) -> bool:
        return key in self._sets

    def __iter__(self) -> Iterator[str]:
        return iter(self._sets)

    def first(self, key: str) -> str | None:
        return next(iter(self._sets.get(key, ())), None)

    def add(self, key: str, value: str) -> None:
        self._sets[key][value] = None

    def discard(self, key: str, value: str) -> None:
        self._sets[key].pop(value, None)
        if not self._sets[key]:
            del self._sets[key]
