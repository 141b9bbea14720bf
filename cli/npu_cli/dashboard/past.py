"""What the ledger knows of jobs: when and where they ran, also once they are deleted."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from npu_cli.accounting.incidents import Histories
from npu_cli.accounting.report import goodput_figures
from npu_cli.dashboard.cluster import Job
from npu_cluster.kube.api import Json
from npu_core.ledger.entries import Entry, Interruption, Ledger, Run, Span, Use, namespace_of
from npu_core.ledger.goodput import JobTime, job_times

Incident = tuple[Json, Json]  # a job's summary, and one of its incidents


class Past:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.interruptions: list[Interruption] = []
        self._runs: dict[str, list[Run]] = defaultdict(list)  # by gang, newest first
        self._pods: dict[str, list[Span]] = defaultdict(list)
        self._times: dict[str, JobTime] = {}
        self.names: dict[str, str] = {}  # by id
        self.jobs: dict[str, Job] = {}  # the last of each name, as if deleted, newest first
        for entry in sorted(entries, key=lambda each: -each.start):
            if isinstance(entry, Interruption):
                self.interruptions.append(entry)
            elif isinstance(entry, Span) and entry.use is Use.BOUND:
                self._pods[entry.gang].append(entry)
            elif isinstance(entry, Run):
                self._add_run(entry)

    @classmethod
    def of(cls, ledger: Ledger, since: float) -> "Past":
        past = cls(ledger.entries)
        past._times = job_times(ledger, since, ledger.until)
        return past

    def goodput(self, jobs: Iterable[str]) -> list[Json]:
        times = (self._times[job] for job in jobs if job in self._times)
        return [{"name": each.name} | goodput_figures(each) for each in times]

    def _add_run(self, run: Run) -> None:
        self._runs[run.gang].append(run)
        self.names[run.gang] = run.name
        if (name := f"{namespace_of(run.gang)}/{run.name}") not in self.jobs and run.name:
            facts = run.queue, run.chips, run.start, run.time_limit
            self.jobs[name] = Job(run.gang, name, "deleted", *facts)

    def runs(self, jobs: Iterable[str]) -> list[tuple[Run, list[str]]]:
        """Each with its nodes, newest first."""
        runs = (run for job in jobs for run in self._runs.get(job, ()))
        return [(run, self._nodes(run)) for run in sorted(runs, key=lambda run: -run.start)]

    def incidents_on(self, node: str, histories: Histories) -> Iterator[Incident]:
        """Those that began on the node, and the drains, moves and evictions that took its pods."""
        for job in map(histories.of, histories.troubled):
            ends = [pod.end for pod in self._pods.get(job["job"], ()) if pod.node == node]
            for each in job["incidents"]:
                # A pod's times are cut to the second.
                first, last = each["detected"] - 1, (each["deleted"] or math.inf) + 1
                left = not each["pods"] and any(first <= end <= last for end in ends)
                if left or any(pod["node"] == node for pod in each["pods"]):
                    yield job, each

    def _nodes(self, run: Run) -> list[str]:
        end, pods = run.end or math.inf, self._pods.get(run.gang, ())
        return sorted({p.node for p in pods if run.start <= p.start and (p.end or math.inf) <= end})
