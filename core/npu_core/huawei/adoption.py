"""Reading back the budgets and records that Volcano left."""

import json
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

from npu_core.huawei.faults import Budget
from npu_core.huawei.wire import read_object
from npu_core.recovery.migration import former_id
from npu_core.recovery.state import (
    FAULTS,
    MAX_CULPRITS,
    MAX_RECORDS,
    POD_FAILED,
    Culprit,
    GangState,
    Record,
)
from npu_core.workloads import Gang

_MALFORMED = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)
_LATEST = 2**33  # a time beyond this is damage, and could not be shown as a date


@dataclass(frozen=True, slots=True)
class Legacy:
    budgets: Mapping[str, Budget] = field(default_factory=dict)
    histories: Mapping[str, GangState] = field(default_factory=dict)

    def without(self, gang_ids: Set[str]) -> "Legacy":
        return Legacy(
            {key: each for key, each in self.budgets.items() if key not in gang_ids},
            {key: each for key, each in self.histories.items() if key not in gang_ids},
        )


def read_legacy(budgets: str | None, records: str | None) -> Legacy:
    """A malformed entry costs only its own job."""
    found_budgets, histories = {}, {}
    for gang_id, entry in read_object(budgets).items():
        try:
            found_budgets[gang_id] = Budget(
                gang_id, str(entry["UUID"]), max(int(entry["Times"]), 0)
            )
        except _MALFORMED:
            continue
    for gang_id, entry in read_object(records).items():
        try:
            kept = tuple(map(_record, (entry.get("RescheduleRecords") or [])[:MAX_RECORDS]))
            total = max(min(int(entry["TotalRescheduleTimes"]), _LATEST), len(kept))
            histories[gang_id] = GangState(gang_id, total=total, records=kept)
        except _MALFORMED:
            continue
    return Legacy(found_budgets, histories)


def read_onsets(fault_nodes: str | None) -> dict[str, float]:
    """When each node under `fault-node` became faulty."""
    try:
        entries = json.loads(fault_nodes or "[]")
        return {str(e["NodeName"]): min(int(e["UpdateTime"]), _LATEST) for e in entries}
    except _MALFORMED:
        return {}


def adopt(gang: Gang, legacy: Legacy) -> GangState | None:
    """The state of a job that we have none for, if Volcano knew anything worth keeping."""
    known = gang.id in legacy.budgets or gang.id in legacy.histories
    gang_id = gang.id if known else former_id(gang) or gang.id
    state, budget = GangState.of(gang), legacy.budgets.get(gang_id)
    # Volcano's UID is that of the PodGroup's owner, which may be a ReplicaSet or a leader pod.
    owners = (uid for pod in gang.pods for uid in (pod.uid, pod.owner and pod.owner.uid))
    if budget and budget.uid != gang.uid and budget.uid not in owners:
        return None  # an earlier job of the same name
    if budget and budget.times < gang.options.retry_times:
        label = gang.options.retry_times
        state = replace(state, budget=label, charged=label - budget.times)
    if history := legacy.histories.get(gang_id):
        state = replace(state, total=history.total, records=history.records)
    return state if state.charged or state.total else None


def _record(entry: Any) -> Record:
    culprits = tuple(map(_culprit, (entry.get("ReasonOfTask") or [])[:MAX_CULPRITS]))
    reasons = {culprit.reason for culprit in culprits}
    cause = next((fault for fault in FAULTS if fault in reasons), POD_FAILED)
    detected = min(max(int(entry["RescheduleTimeStamp"]), 0), _LATEST)
    return Record(cause, detected, culprits, outcome="adopted")


def _culprit(task: Any) -> Culprit:
    reason, pod, node, rank = (
        str(task.get(key) or "")[:253].encode(errors="replace").decode()
        for key in ("RescheduleReason", "PodName", "NodeName", "NodeRankIndex")
    )
    return Culprit(reason, pod, node, int(rank) if rank.isdecimal() and len(rank) < 10 else -1)
