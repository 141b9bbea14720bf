"""Jobs' incidents as plain data: the ledger's, overlaid with the fresher ones in stored state."""

from collections import defaultdict
from collections.abc import Container, Sequence

from npu_cli.accounting.report import hours
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_cluster.store.status import Status
from npu_core.ledger.book import interruption_of
from npu_core.ledger.entries import Entry, Interruption, Ledger, Run, namespace_of

STAGES = ("deleted", "placed", "running")


class JobHistories:
    def __init__(self, entries: Sequence[Entry], living: Container[str], now: float) -> None:
        self._living, self._now = living, now
        self._counts: dict[str, tuple[int, int]] = {}  # restarts and retries spent, as stored
        self.names: dict[str, str] = {}  # by id, of every job that is known
        self._incidents: dict[str, dict[float, Interruption]] = defaultdict(dict)
        for entry in entries:
            if isinstance(entry, Run | Interruption):
                self.names[entry.gang] = entry.name
            if isinstance(entry, Interruption):
                self._incidents[entry.gang][entry.start] = entry

    @property
    def troubled(self) -> list[str]:
        return sorted(job for job, incidents in self._incidents.items() if incidents)

    def of(self, job: str, since: float = 0.0, node: str = "") -> Json:
        """With `node`, only the incidents that began on it."""
        every = sorted(self._incidents.get(job, {}).values(), key=lambda each: -each.start)
        chosen = (i for i in every if i.start >= since and (not node or node in i.nodes))
        counted = sum(i.fault and i.restarted for i in every), sum(i.charged for i in every)
        restarts, spent = self._counts.get(job, counted)
        return {
            "job": job,
            "namespace": namespace_of(job),
            "name": self.names[job],
            "deleted": job not in self._living,
            "restarts": restarts,
            "retriesSpent": spent,
            "incidents": [self._incident(each) for each in chosen],
        }

    def _incident(self, each: Interruption) -> Json:
        doing = "starting" if each.placed else "waiting for a place" if each.deleted else "stopping"
        columns = ("reason", "pod", "node", "rank", "detail")
        return {
            "cause": each.cause,
            "scope": each.scope,
            "charged": each.charged,
            "detected": each.start or None,
            **{stage: getattr(each, stage) or None for stage in STAGES},
            "outcome": each.outcome or doing,
            "pods": [dict(zip(columns, culprit, strict=True)) for culprit in each.culprits],
            "morePods": each.omitted,
            "interruptedChipHours": hours(((each.end or self._now) - each.start) * each.chips),
        }


class Histories(JobHistories):
    def __init__(self, cache: ClusterCache, entries: Sequence[Entry], now: float) -> None:
        super().__init__(entries, cache.gangs, now)
        for job, state in cache.states.by_gang.items():
            self.names[job], self._counts[job] = state.name, (state.total, state.charged)
            for record in state.records:
                known = self._incidents[job].get(record.detected)
                if not (known and known.end):
                    run = Run(job, state.name, "", "", 0.0, chips=known.chips if known else 0)
                    self._incidents[job][record.detected] = interruption_of(record, run, now)
        living = filter(cache.workloads.ours, cache.gangs.values())
        self.names |= {gang.id: gang.name for gang in living}


class TenantHistories(JobHistories):
    def __init__(self, status: Status, ledger: Ledger) -> None:
        living = {job.gang for job in status.jobs}
        if status.omitted:  # any job may be among those, so none is called deleted
            living |= {getattr(entry, "gang", "") for entry in ledger.entries}
        super().__init__(ledger.entries, living, ledger.until)
        for job in status.jobs:
            self.names[job.gang] = job.name
            if job.restarts is not None:
                self._counts[job.gang] = job.restarts, job.retries_spent


def stages(incident: Json) -> str:
    start = incident["detected"] or 0
    reached = (f"{stage} +{incident[stage] - start:.1f}s" for stage in STAGES if incident[stage])
    return ", ".join(["detected", *reached])


def where(incident: Json) -> str:
    first, more = incident["pods"][0], len(incident["pods"]) - 1 + incident["morePods"]
    detail = f": {first['detail']}" if first["detail"] else ""
    return f"{first['pod']} on {first['node']}{detail}" + (f" (+{more} more)" if more else "")
