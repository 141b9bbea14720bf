"""Where a job runs, read back from its pods."""

from collections.abc import Iterable
from dataclasses import dataclass

from npu_sandbox.checker import facts
from npu_sandbox.client import Json


@dataclass(frozen=True)
class Seat:
    node: str
    chips: tuple[int, ...]
    block: str | None
    pod: str
    uid: str


def is_running(pod: Json) -> bool:
    return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]


def layout(pods: Iterable[Json]) -> dict[int, Seat]:
    """The running pods by rank. One with no rank, or a repeated one, gets a negative key."""
    seats: dict[int, Seat] = {}
    for pod in filter(is_running, pods):
        meta = pod["metadata"]
        notes = meta.get("annotations", {})
        rank = int(notes.get("hccl/rankIndex", -1))
        if rank in seats:
            rank = min(0, *seats) - 1
        chips = tuple(sorted(facts.chips(pod)))
        block = notes.get("npusched.io/block")
        seats[rank] = Seat(pod["spec"]["nodeName"], chips, block, meta["name"], meta["uid"])
    return dict(sorted(seats.items()))
