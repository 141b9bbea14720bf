"""Sets of indexes as sorted ranges, so that their cost does not grow with their size."""

from collections.abc import Iterable


def without(spans: Iterable[range], gaps: Iterable[range]) -> tuple[range, ...]:
    ahead = sorted(gaps, key=lambda gap: gap.start, reverse=True)
    kept = []
    for span in spans:
        start = span.start
        while ahead and ahead[-1].start < span.stop:
            kept.append(range(start, ahead[-1].start))
            start = max(start, ahead[-1].stop)
            if ahead[-1].stop > span.stop:
                break  # it reaches into the next span
            ahead.pop()
        kept.append(range(start, span.stop))
    return tuple(filter(None, kept))


def first(spans: Iterable[range], count: int) -> tuple[range, ...]:
    kept = []
    for span in spans:
        kept.append(span[:count])
        count -= len(kept[-1])
    return tuple(filter(None, kept))
