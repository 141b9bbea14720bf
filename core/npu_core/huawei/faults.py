"""`vcjob-fault-npu-cm`: filled in order of need, so that budgets are the last to be cut."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from npu_core.huawei.jobs import HARDWARE_KEYS
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, check_code, compact, size_of

NAME = "vcjob-fault-npu-cm"
BUDGETS = "remain-retry-times"
NODES = "fault-node"
JOBS = "fault-job"
RANKS = "node-rankIndex-Occurrence"
CHECK_CODE = "checkCode"
OUR_KEYS = (BUDGETS, NODES, JOBS, RANKS, *(f"{JOBS}-{key}" for key in HARDWARE_KEYS))


@dataclass(frozen=True, slots=True)
class Budget:
    job_id: str
    uid: str
    times: int


@dataclass(frozen=True, slots=True)
class FaultJob:
    job_id: str
    hardware: str
    entry: Mapping[str, object]
    ranks: Sequence[Mapping[str, object]]


def render_faults(
    current: Mapping[str, str],
    budgets: Iterable[Budget],
    nodes: Iterable[Mapping[str, object]],
    jobs: Sequence[FaultJob],
    limit: int = MAX_CONFIG_MAP_BYTES,
) -> tuple[dict[str, str], list[str]]:
    """The ConfigMap's new data, with other writers' keys kept, and the keys that were cut."""
    data = {**current, **dict.fromkeys(OUR_KEYS, ""), CHECK_CODE: check_code("")}
    room, cut = limit - size_of(data), []

    def fill(key: str, items: Iterable[str], brackets: str) -> None:
        nonlocal room
        kept: list[str] = []
        for item in items:
            cost = len(item.encode()) + (1 if kept else 2)
            if cost <= room:
                kept.append(item)
                room -= cost
            elif key not in cut:
                cut.append(key)
        if brackets == "{}":
            kept.sort(key=lambda item: item.split('"', 2)[1])
        data[key] = brackets[0] + ",".join(kept) + brackets[1] if kept else ""

    # To Ascend Operator a missing entry means the same as 0, so those go first.
    ordered = sorted(budgets, key=lambda budget: (not budget.times, budget.job_id))
    fill(BUDGETS, (_pair(b.job_id, {"UUID": b.uid, "Times": b.times}) for b in ordered), "{}")
    fill(NODES, map(compact, nodes), "[]")
    entries = [(job.hardware, compact(job.entry)) for job in jobs]
    fill(JOBS, (entry for _, entry in entries), "[]")
    fill(RANKS, (_pair(job.job_id, job.ranks) for job in jobs), "{}")
    for key in HARDWARE_KEYS:
        fill(f"{JOBS}-{key}", (entry for hardware, entry in entries if hardware == key), "[]")
    others = {key: data[key] for key in sorted(data) if key != CHECK_CODE}
    return {**others, CHECK_CODE: check_code(compact(others))}, cut


def _pair(key: str, value: object) -> str:
    return f"{compact(key)}:{compact(value)}"
