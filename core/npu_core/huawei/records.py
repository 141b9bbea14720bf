"""`job-reschedule-reason`: each job's recent restarts, cut to fit."""

import time
from collections.abc import Iterable

from npu_core.huawei.wire import compact, in_turns
from npu_core.recovery.state import MAX_CULPRITS, MAX_RECORDS, GangState, Record

NAME = "job-reschedule-reason"
KEY = "recent-reschedule-records"
MAX_BYTES = 950 * 1024

# Records per job and pods per record, from bare totals up to everything.
_LEVELS = [(0, 0), (1, 1), *((depth, MAX_CULPRITS) for depth in range(1, MAX_RECORDS + 1))]


def render_records(states: Iterable[GangState], limit: int = MAX_BYTES) -> str:
    """Give every job its total, then add detail evenly, latest faults first, while room lasts."""
    jobs = [(s, [r for r in s.records if r.published]) for s in _by_workload(states) if s.total]
    jobs.sort(key=lambda job: (-job[1][0].detected if job[1] else 0.0, job[0].gang_id))
    jobs = in_turns(jobs, lambda job: job[0].gang_id.partition("/")[0], lambda j: len(j[0].gang_id))
    entries: dict[str, bytes] = {}
    room = limit - 1  # each entry pays for a comma, and the last one's stands for a brace
    for depth, pods in _LEVELS:
        full = False
        for state, records in jobs:
            if depth > max(len(records), 1) or (depth and state.gang_id not in entries):
                continue
            entry = _entry(state, records, depth, pods).encode()
            old = entries.get(state.gang_id)
            cost = len(entry) - (len(old) if old else -1)
            if cost > room:
                full = True
                continue
            entries[state.gang_id], room = entry, room - cost
        if full:
            break
    body = b",".join(entries[job] for job in sorted(entries)).decode()
    return f"{{{body}}}" if body else ""


def _by_workload(states: Iterable[GangState]) -> Iterable[GangState]:
    """Huawei knows a service as one job, so the states of its replicas share a `gang_id`."""
    merged: dict[str, GangState] = {}
    for state in states:
        if other := merged.get(state.gang_id):
            faults = (record for record in (*state.records, *other.records) if record.published)
            records = tuple(sorted(faults, key=lambda record: -record.detected)[:MAX_RECORDS])
            state = GangState(state.gang_id, total=state.total + other.total, records=records)
        merged[state.gang_id] = state
    return merged.values()


def _entry(state: GangState, records: list[Record], depth: int, pods: int) -> str:
    shown = records[:depth]
    entry: dict[str, object] = {
        "JobID": state.gang_id,
        "TotalRescheduleTimes": state.total,
        "RescheduleRecords": [_record(record, pods) for record in shown],
    }
    cuts = {
        "records": len(records) - len(shown),
        "pods": sum(record.omitted + len(record.culprits[pods:]) for record in shown),
    }
    if cut := " and ".join(f"{count} {what}" for what, count in cuts.items() if count):
        entry["AdditionalInfo"] = f"{cut} cut to fit"
    return f"{compact(state.gang_id)}:{compact(entry)}"


def _record(record: Record, pods: int) -> dict[str, object]:
    return {
        "LogFileFormatTime": time.strftime("I%m%d %H:%M:%S", time.gmtime(record.detected)),
        "RescheduleTimeStamp": int(record.detected),
        "ReasonOfTask": [
            {
                "RescheduleReason": culprit.reason,
                "PodName": culprit.pod,
                "NodeName": culprit.node,
                "NodeRankIndex": rank_text(culprit.rank),
            }
            for culprit in record.culprits[:pods]
        ],
    }


def rank_text(rank: int) -> str:
    return str(rank) if rank >= 0 else ""
