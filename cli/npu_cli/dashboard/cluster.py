"""The cluster at one moment: the CLI's own views, with the names and jobs that pages link by."""

from dataclasses import dataclass
from functools import cached_property

from npu_cli.views.names import job_names
from npu_cli.views.overview import overview
from npu_cli.views.source import source_of
from npu_cluster.cache.cluster import ClusterCache
from npu_core.ledger.levels import chips_held
from npu_core.workloads import Gang, queue_named

STATES = ("restarting", "waiting", "running", "suspended", "finished")  # as they are listed


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    state: str
    queue: str
    chips: float
    since: float
    time_limit: float
    note: str


class Cluster:
    """Use it before the next `await`: it reads the cache as it goes."""

    def __init__(self, cache: ClusterCache, now: float) -> None:
        self.cache, self.now, self.source = cache, now, source_of(cache)
        self.overview = overview(cache, self.source)

    @cached_property
    def gangs(self) -> dict[str, Gang]:
        """Other schedulers' jobs are there too if they hold chips."""
        holding = {job for node in self.overview["nodes"] for job in node["jobs"]}
        ours = self.cache.workloads.ours
        return {i: gang for i, gang in self.cache.gangs.items() if i in holding or ours(gang)}

    @cached_property
    def names(self) -> dict[str, str]:
        return job_names((gang.id, gang.name) for gang in self.gangs.values())

    def name(self, job: str) -> str:
        return self.names.get(job, job)

    def queue(self, job: str) -> str:
        gang = self.gangs.get(job)
        named = gang and queue_named(gang, gang.bound)
        return self.cache.queues.tree.resolve(named or "", gang.namespace) if gang else ""

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """Those that need attention come first, and waiting ones are in their order."""
        place = {each["job"]: index for index, each in enumerate(self.overview["waiting"])}
        jobs = sorted(
            map(self._job, self.gangs.values()),
            key=lambda job: (STATES.index(job.state), place.get(job.id, 0), -job.chips, job.name),
        )
        return {job.id: job for job in jobs}

    @cached_property
    def _waiting(self) -> dict[str, tuple[str, float, float]]:
        """Each waiting gang's reason, chips and the start of its wait."""
        line = self.source.answers.waiting
        return {each.gang: (each.detail or each.reason, each.chips, each.since) for each in line}

    def _job(self, gang: Gang) -> Job:
        nodes, stored = self.cache.nodes(), self.cache.states.by_gang.get(gang.id)
        chips = sum(chips_held(pod, nodes.get(pod.node)) for pod in gang.bound)
        note, lacking, since = self._waiting.get(gang.id, ("", 0, gang.created))
        if stored and stored.incident:
            state, since = "restarting", stored.incident.detected
            note = f"{stored.incident.cause}. {note}".strip()
        elif gang.finished or (gang.pods and all(pod.finished for pod in gang.pods)):
            state = "finished"
        elif gang.suspended:
            state = "suspended"
        elif gang.id in self._waiting or not gang.bound:
            state = "waiting"
        else:
            state, since = "running", min(pod.started or pod.created for pod in gang.bound)
        name, queue = self.name(gang.id), self.queue(gang.id)
        return Job(gang.id, name, state, queue, chips + lacking, since, gang.time_limit, note)
