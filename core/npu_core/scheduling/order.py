"""The order in which waiting gangs are taken."""

from npu_core.snapshot import Snapshot, Waiting


def in_order(snapshot: Snapshot) -> list[Waiting]:
    """By priority, then age. A gang that is coming back from a fault had its turn already."""

    def turn(waiting: Waiting) -> tuple[int, bool, float, str]:
        request = waiting.request
        return -request.priority, request.job not in snapshot.holds, request.created, request.job

    return sorted(snapshot.waiting, key=turn)
