"""The cluster at one moment: the CLI's own views, with the names and jobs that pages link by."""

from dataclasses import dataclass
from functools import cached_property

from npu_cli.views.explanation import queue_of
from npu_cli.views.names import job_names
from npu_cli.views.overview import overview
from npu_cli.views.source import source_of
from npu_cli.views.utilisation import current_sample, utilisation_view
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.standing import standing_of, warnings_of
from npu_cluster.kube.api import Json
from npu_core.ledger.levels import chips_held, hardware_of
from npu_core.workloads import Gang

# As they are listed.
STATES = (
    *("restarting", "stopped", "waiting", "starting", "running"),
    *("suspended", "finished", "deleted"),
)


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    state: str
    queue: str
    chips: float
    since: float
    time_limit: float
    note: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def active(self) -> bool:
        return self.state in ("restarting", "waiting", "starting", "running")


class Cluster:
    """Use it before the next `await`: it reads the cache as it goes."""

    def __init__(self, cache: ClusterCache, now: float) -> None:
        self.cache, self.now, self.source = cache, now, source_of(cache)
        self.line = {each.gang: each for each in self.source.answers.waiting}

    @cached_property
    def overview(self) -> Json:
        return overview(self.cache, self.source)

    @cached_property
    def utilisation(self) -> Json | None:
        return utilisation_view(self.cache, current_sample(self.cache), self.cache.nodes().values())

    @cached_property
    def usage(self) -> dict[str, Json]:
        """The utilisation of each job that has whole chips, by its id."""
        return {row["job"]: row for row in self.utilisation["jobs"]} if self.utilisation else {}

    @cached_property
    def gangs(self) -> dict[str, Gang]:
        """Other schedulers' jobs are there too if they hold chips."""
        nodes, ours = self.cache.nodes().values(), self.cache.workloads.ours
        holding = {tenant.job for node in nodes for tenant in node.tenants if tenant.chips}
        return {i: gang for i, gang in self.cache.gangs.items() if i in holding or ours(gang)}

    @cached_property
    def names(self) -> dict[str, str]:
        return job_names((gang.id, gang.name) for gang in self.gangs.values())

    def name(self, job: str) -> str:
        return self.names.get(job, job)

    def queue(self, job: str) -> str:
        return queue_of(self.cache, gang) if (gang := self.gangs.get(job)) else ""

    def hardware(self, name: str) -> str:
        """The node's kind, as the report names it."""
        node = self.cache.nodes().get(name)
        return hardware_of(node, self.cache.policy.placement) if node else ""

    def logical_ids(self, node: str, chips: list[int]) -> list[int]:
        """The chips' numbers in a pod's annotation, or nothing where those are the same."""
        machine = self.cache.inventory.machines.get(node)
        known = machine.logical_ids if machine else None
        return [known.get(chip, chip) for chip in chips] if known else []

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """Those that need attention come first, and waiting ones are in their order."""
        place = {job: index for index, job in enumerate(self.line)}

        def order(job: Job) -> tuple[int, int, bool, float, str]:
            urgency = STATES.index(job.state), place.get(job.id, 0), not job.warnings
            return *urgency, -job.chips, job.name

        return {job.id: job for job in sorted(map(self.job, self.gangs.values()), key=order)}

    def job(self, gang: Gang) -> Job:
        """Its state is that of `explain`, but a placed job is starting, running or restarting."""
        nodes, stored = self.cache.nodes(), self.cache.states.by_gang.get(gang.id)
        chips = sum(chips_held(pod, nodes.get(pod.node)) for pod in gang.bound)
        answer, since = self.line.get(gang.id), gang.created
        state, note, _ = standing_of(self.cache, gang, answer)
        warnings = warnings_of(self.cache, gang)
        if answer and state == "waiting":
            note, chips, since = answer.detail or note, chips + answer.chips, answer.since
        if stored and stored.incident and state not in ("stopped", "finished"):
            state, since = "restarting", stored.incident.detected
            note = f"{stored.incident.cause}. {note}".strip()
        elif state == "placed":
            up = gang.bound and all(pod.phase == "Running" for pod in gang.bound)
            state = "running" if up else "starting"
            since = min((pod.started or pod.created for pod in gang.bound), default=since)
        facts = self.queue(gang.id), chips, since, gang.time_limit, note, tuple(warnings)
        return Job(gang.id, self.name(gang.id), state, *facts)
