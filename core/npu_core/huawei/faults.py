"""`vcjob-fault-npu-cm`: filled in order of need, and shared fairly between namespaces."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npu_core.huawei.jobs import HARDWARE_KEYS
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, check_code, compact, in_turns, size_of

NAME = "vcjob-fault-npu-cm"
BUDGETS = "remain-retry-times"
NODES = "fault-node"
JOBS = "fault-job"
RANKS = "node-rankIndex-Occurrence"
CHECK_CODE = "checkCode"
LONGEST_ID = 63 + 1 + 253 + 1 + 36  # a namespace, a name and a UID
OUR_KEYS = (BUDGETS, NODES, JOBS, RANKS, *(f"{JOBS}-{key}" for key in HARDWARE_KEYS))


@dataclass(frozen=True, slots=True)
class Budget:
    gang_id: str
    uid: str
    times: int
    running: bool = True


@dataclass(frozen=True, slots=True)
class FaultJob:
    gang_id: str
    hardware: str
    entry: Mapping[str, object]
    ranks: Sequence[Mapping[str, object]]


class _Entry(NamedTuple):
    key: str
    gang_id: str  # empty for a node
    text: str


def render_faults(
    current: Mapping[str, str],
    budgets: Iterable[Budget],
    nodes: Iterable[Mapping[str, object]],
    jobs: Sequence[FaultJob],
    limit: int = MAX_CONFIG_MAP_BYTES,
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The ConfigMap's new data, with other writers' keys kept, and the jobs cut from each key."""
    data = {**current, **dict.fromkeys(OUR_KEYS, ""), CHECK_CODE: check_code("")}
    room = limit - size_of(data)
    kept: dict[str, list[str]] = {key: [] for key in OUR_KEYS}
    cut: dict[str, list[str]] = {}
    for tier in _by_need(budgets, nodes, jobs):
        for entry in in_turns(tier, lambda e: e.gang_id.partition("/")[0], lambda e: len(e.text)):
            cost = len(entry.text.encode()) + (1 if kept[entry.key] else 2)
            if cost <= room and len(entry.gang_id) <= LONGEST_ID:
                kept[entry.key].append(entry.text)
                room -= cost
            else:
                cut.setdefault(entry.key, []).append(entry.gang_id)
    for key, texts in kept.items():
        if texts and key in (BUDGETS, RANKS):
            texts.sort(key=lambda text: text.split('"', 2)[1])
            data[key] = "{" + ",".join(texts) + "}"
        elif texts:
            data[key] = f"[{','.join(texts)}]"
    others = {key: data[key] for key in sorted(data) if key != CHECK_CODE}
    return {**others, CHECK_CODE: check_code(compact(others))}, cut


def _by_need(
    budgets: Iterable[Budget], nodes: Iterable[Mapping[str, object]], jobs: Sequence[FaultJob]
) -> Iterator[list[_Entry]]:
    """Ascend Operator fails a running job whose budget is missing, as if it were 0."""
    urgent = [_Entry(NODES, "", compact(node)) for node in nodes]
    waiting: list[_Entry] = []
    spent: list[_Entry] = []
    for budget in sorted(_by_workload(budgets), key=lambda budget: budget.gang_id):
        text = _pair(budget.gang_id, {"UUID": budget.uid, "Times": budget.times})
        tier = spent if not budget.times else urgent if budget.running else waiting
        tier.append(_Entry(BUDGETS, budget.gang_id, text))
    yield from (urgent, waiting, spent)
    texts = [(job, compact(job.entry)) for job in jobs]
    yield [_Entry(JOBS, job.gang_id, text) for job, text in texts]
    ranks: dict[str, list[Mapping[str, object]]] = {}
    for job in jobs:
        ranks.setdefault(job.gang_id, []).extend(job.ranks)
    yield [_Entry(RANKS, gang_id, _pair(gang_id, each)) for gang_id, each in ranks.items()]
    yield [_Entry(f"{JOBS}-{j.hardware}", j.gang_id, text) for j, text in texts if j.hardware]


def _by_workload(budgets: Iterable[Budget]) -> list[Budget]:
    """Huawei knows a service as one job, so its replicas show the least that any has left."""
    merged: dict[str, Budget] = {}
    for budget in budgets:
        other = merged.get(budget.gang_id, budget)
        times, running = min(budget.times, other.times), budget.running or other.running
        merged[budget.gang_id] = replace(budget, times=times, running=running)
    return list(merged.values())


def _pair(key: str, value: object) -> str:
    return f"{compact(key)}:{compact(value)}"
