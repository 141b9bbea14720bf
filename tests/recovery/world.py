"""A small model of a cluster with one job, against which decisions are played out."""

from dataclasses import replace
from itertools import count

from npu_core.health import ChipFault, Devices, Health
from npu_core.options import read_options
from npu_core.plans import Request
from npu_core.recovery import situation as do
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import NodeView, OwnerStatus, Situation
from npu_core.recovery.state import GangState
from npu_core.recovery.step import step
from npu_core.scheduling.eligibility import Standing, with_preferences
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod, Ref, Seat, Workload

NPU = "huawei.com/Ascend910"
SHAPE = Shape(NPU, 8)
A3 = Shape(NPU, 16)
ATLAS_950 = Shape("huawei.com/npu", 8)
POD_ONLY = {"huawei.com/recover_policy_path": "pod"}
START = 1_735_000_000.0
HEALTHY = Health(devices=Devices(NPU))


def broken(chip=3, **devices):
    fault = ChipFault(chip, "CardUnhealthy", f"Ascend910-{chip}", *["SeparateNPU"] * 3, "80E01801")
    return Health(devices=Devices(NPU, unhealthy=1 << chip, faults=(fault,), **devices))


def sub_healthy(chip=3):
    return Health(devices=Devices(NPU, faults=(ChipFault(chip, fault_handling="SubHealthFault"),)))


def not_ready(seconds):
    return replace(HEALTHY, ready=False, not_ready_since=START - seconds)


def preferences(state):
    """A request with the `layout` and the nodes to `avoid` that follow from the state."""
    return with_preferences(Request("", ()), Standing(state, state.reservation))


class World:
    """Rank r starts on node `n<r>`. Labels are keywords, with `_` for `-`."""

    def __init__(
        self, size=4, *, suspends=False, replicas=1, spare=2, rules=None, shape=SHAPE, **labels
    ):
        self.now, self.rules = START, rules or RecoveryPolicy()
        self.size, self.suspends, self.replicas, self.shape = size, suspends, replicas, shape
        self.full_size, self.eviction_would_fail_job = 0, False
        self.pod_labels, self.cordoned = {}, set()
        self.labels = {"fault-scheduling": "force", "fault-retry-times": "2"}
        self.labels |= {
            key if "/" in key else key.replace("_", "-"): str(value)
            for key, value in labels.items()
        }
        self.health = {f"n{number}": HEALTHY for number in range(size + spare)}
        self.heartbeats = {}
        self.evicted, self.revoked, self.braked, self.ordered_size = {}, False, False, 0
        self.state = self.before = None
        self.done, self.reasons = [], []
        self._serial = count()
        self.recreate()

    def recreate(self):
        self.uid = f"job{next(self._serial)}"
        self.pods = {}
        self.suspended = self.marked = self.stopped = self.halted = self.finished = False
        self.control()
        self.schedule()

    @property
    def gang(self):
        return Gang(
            "ml/bert",
            "ml",
            "bert",
            self.uid,
            tuple(self.pods.values()),
            Ref("batch/v1", "Job", "bert", self.uid),
            options=read_options(self.labels),
            size=self.size,
            replicas=self.size,
            npu_pods=self.size,
            seats=tuple(Seat(str(rank), rank, "", self.shape) for rank in range(self.size)),
            ranks={uid: pod.task_index for uid, pod in self.pods.items()},
            suspended=self.suspended,
            finished=self.finished,
            eviction_would_fail_job=self.eviction_would_fail_job,
            workload=Workload("ml/bert", "bert", self.replicas),
        )

    @property
    def situation(self):
        nodes = {n: NodeView(h, self.heartbeats.get(n, 0)) for n, h in self.health.items()}
        paused = self.marked and self.suspended
        owner = OwnerStatus(
            self.suspends,
            self.suspends,
            self.marked,
            paused,
            self.stopped,
            self.halted,
            True,
            self.full_size,
        )
        return Situation(
            self.gang,
            nodes,
            owner if self.replicas == 1 else OwnerStatus(),
            self.evicted,
            self.revoked,
            self.ordered_size,
            braked=self.braked,
            before=self.before,
            is_cordoned=self.cordoned.__contains__,
        )

    def pod(self, rank):
        return next(pod for pod in self.pods.values() if pod.task_index == rank)

    def change(self, rank, **changes):
        pod = self.pod(rank)
        self.pods[pod.uid] = replace(pod, **changes)

    def decide(self):
        return step(self.state, self.situation, self.now, self.rules)

    def operate(self, writes=None):
        """One pass of the operator, which dies after `writes` writes."""
        decision, seen = self.decide(), self.gang
        for write in [*decision.first, decision.state, *decision.actions][:writes]:
            if isinstance(write, GangState):
                self.state, self.before = write, seen
                self.reasons += [notice.reason for notice in decision.notices]
            else:
                self.done.append(write)
                self._apply(write)
        return decision

    def deleted(self):
        """Rank -> whether by force, for the deletions that a decision asks for now."""
        decision = self.operate()
        deletions = [a for a in (*decision.first, *decision.actions) if isinstance(a, do.Delete)]
        return {
            int(action.name.removeprefix("bert-")): action.grace in (0, 1) for action in deletions
        }

    def _apply(self, action):
        match action:
            case do.Suspend():
                self.suspended = self.marked = True
            case do.Resume():
                self.suspended = self.marked = self.stopped = False
            case do.Halt():
                self.suspended, self.marked, self.halted = True, False, True
            case do.MarkFaulty(uid, _, reason):
                marked = {"huawei.com/pod-status": f"Unhealthy-{reason}"}
                self.pods[uid] = replace(self.pods[uid], annotations=marked)
            case do.Resize(size, full):
                self.size, self.full_size = size, full if size < full else 0
                self.pods = {uid: pod for uid, pod in self.pods.items() if pod.task_index < size}
            case do.Delete(uid, _, grace):
                self.delete(uid, grace == 0, grace)

    def delete(self, uid, force=False, grace=None):
        pod = self.pods[uid]
        if not pod.terminating:
            self.pods[uid] = replace(
                pod, terminating=True, deleted=self.now, stop_grace=grace or pod.grace
            )
        if force or not pod.node or pod.finished:
            del self.pods[uid]

    def control(self):
        """The job's controller. Like most, it leaves a failed pod where it is."""
        self.stopped = self.suspended
        for pod in [pod for pod in self.pods.values() if pod.live and self.suspended]:
            self.delete(pod.uid)
        missing = set(range(self.size)) - {pod.task_index for pod in self.pods.values()}
        for rank in () if self.suspended else sorted(missing):
            uid = f"pod{next(self._serial)}"
            self.pods[uid] = Pod(
                uid,
                f"bert-{rank}",
                "ml",
                self.shape,
                created=self.now,
                task_index=rank,
                labels=self.pod_labels,
            )

    def terminate(self):
        """The kubelets, where they are alive."""
        for pod in list(self.pods.values()):
            if pod.terminating and self.health[pod.node].ready:
                del self.pods[pod.uid]

    def schedule(self):
        used = {pod.node for pod in self.pods.values()}
        free = [node for node, health in self.health.items() if health == HEALTHY]
        free = [node for node in free if node not in used | self.cordoned]
        waiting = [pod for pod in self.pods.values() if pod.waiting]
        state = self.state if self.state and self.state.uid == self.uid else GangState("")
        free.sort(key=lambda node: node in preferences(state).avoid)
        batch = {"npusched.io/gang-bind": f"{self.now - 1:.0f}/{len(waiting)}"}
        if len(waiting) <= len(free) and self.now >= state.not_before and state.retired is None:
            for pod, node in zip(waiting, free, strict=False):
                self.pods[pod.uid] = replace(
                    pod, node=node, chips=0xFF, phase="Running", annotations=batch
                )

    def run(self, rounds=6, seconds=0, *, room=True):
        self.now += seconds
        for _ in range(rounds):
            self.operate()
            self.control()
            self.terminate()
            if room:
                self.schedule()
