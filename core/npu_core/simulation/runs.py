"""One job of a trace, as the cycle and recovery see it and as it really fares."""

from dataclasses import dataclass, field, replace

from npu_core.goodput import TimeSpent
from npu_core.plans import Member, Plan, Request
from npu_core.recovery.state import GangState
from npu_core.scheduling.eligibility import Standing, request_signature, with_preferences
from npu_core.scheduling.queues.terms import under_queue
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.simulation.hardware import Cut
from npu_core.simulation.traces import TraceJob
from npu_core.snapshot import Waiting
from npu_core.workloads import Gang, Pod, Ref, Seat, Workload

NAMESPACE = "trace"


@dataclass(slots=True, eq=False)
class Run:
    job: TraceJob
    cut: Cut
    gang: Gang  # without pods, which only recovery needs
    left: float  # seconds of work; the scheduler never sees it
    attempt: int = 0
    plan: Plan | None = None
    state: GangState | None = None  # recovery's, once the job has been stopped
    first_start: float | None = None
    started: float = 0.0
    working_from: float = 0.0  # after the restart
    failed: float | None = None  # when a fault stopped it, until it has a place again
    finished: float | None = None
    used: float = 0.0  # chip-seconds of work that was kept, within the trace's window
    stopped: float = 0.0  # when its last pods went
    spent: TimeSpent = field(default_factory=TimeSpent)

    @classmethod
    def of(
        cls, index: int, job: TraceJob, cut: Cut, reads_labels: bool, tree: QueueTree | None = None
    ) -> "Run":
        # Gangs of one age are taken by id, so the ids sort as the trace does.
        name, spares = f"{index:07}", job.spares * reads_labels
        gang = Gang(
            f"{NAMESPACE}/{name}",
            NAMESPACE,
            name,
            name,
            options=replace(cut.options, spares=spares) if spares else cut.options,
            size=cut.pods,
            replicas=cut.pods,
            npu_pods=cut.pods,
            priority=job.priority,
            created=job.submitted,
            queue=job.queue,
            time_limit=job.time_limit if reads_labels else 0.0,
            # Jobs of different users are tried one by one, so users are made up only for `perUser`.
            user=job.user or (name if tree and tree.caps_users else NAMESPACE),
            preemptible=job.preemptible and reads_labels,
            workload=Workload(f"{NAMESPACE}/{name}", name, endless=job.endless),
        )
        if tree and tree.defined:
            gang = under_queue(gang, tree)
            pools = (*gang.options.pools, *cut.options.pools)
            gang = replace(gang, options=replace(gang.options, pools=pools))
        return cls(job, cut, gang, job.duration)

    def waiting(self, now: float) -> Waiting:
        gang, shape, state = self.gang, self.cut.shape, self.state
        request = Request(
            gang.id,
            tuple(Member(self._uid(rank), rank, shape) for rank in range(gang.size)),
            npu_pods=gang.size,
            options=gang.options,
            priority=gang.priority,
            created=gang.created,
        )
        request = with_preferences(request, Standing(state, state.reservation if state else None))
        return Waiting(gang, request, request_signature(request), now)

    def with_pods(self) -> Gang:
        """As the operator would see it, if it were a Job."""
        gang, shape, ranks = self.gang, self.cut.shape, range(self.gang.size)
        owner = Ref("batch/v1", "Job", gang.name, gang.uid)
        pods = [Pod(self._uid(r), f"{gang.name}-{r}", NAMESPACE, shape, owner=owner) for r in ranks]
        if self.plan:
            pods = [
                replace(
                    pod, node=each.node, chips=each.chips, phase="Running", started=self.started
                )
                for pod, each in zip(pods, self.plan.placements, strict=True)
            ]
        return replace(
            gang,
            pods=tuple(pods),
            owner=owner,
            seats=tuple(Seat(str(rank), rank, "", shape) for rank in ranks),
            seat_of={pod.uid: str(rank) for rank, pod in enumerate(pods)},
            ranks={pod.uid: rank for rank, pod in enumerate(pods)},
        )

    def _uid(self, rank: int) -> str:
        return f"{self.gang.name}-{self.attempt}-{rank}"
