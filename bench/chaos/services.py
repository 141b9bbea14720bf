"""Two services on nodes of their own, and the verdict on every pod that they lose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.chaos.jobs import POOL_LABEL, SERVING_POOL
from bench.rows import Row
from npu_sandbox import manifests
from npu_sandbox.checker.invariants import Checker
from npu_sandbox.checker.pods import Pod
from npu_sandbox.client import Json

# A fault that has been healed can still be acted on, by a daemon that was down or is behind.
AFTERMATH_SECONDS = 20.0
# A pod that went this shortly before an eviction may not have been known to be gone.
NOTICE_SECONDS = 3.0


@dataclass(frozen=True)
class Service:
    name: str  # also its namespace
    replicas: int
    group: int  # pods to a replica
    chips: int

    @property
    def pods(self) -> int:
        return self.replicas * self.group

    @property
    def least(self) -> int:
        """Its disruption budget lets one replica go."""
        return self.pods - self.group

    def manifests(self) -> list[Json]:
        app = {"app": self.name}
        spec = {"nodeSelector": {POOL_LABEL: SERVING_POOL}, "priorityClassName": "chaos-low"}
        pod = manifests.template(
            self.chips, pod_labels=app, spec=spec | {"restartPolicy": "Always"}
        )
        meta = {"name": self.name, "labels": {"fault-scheduling": "force"}}
        workload = manifests.replicated("Deployment", meta, self.replicas, pod)
        if self.group > 1:
            group = {"size": self.group, "workerTemplate": pod}
            workload = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
            workload["metadata"] = meta
            workload["spec"] = {"replicas": self.replicas, "leaderWorkerTemplate": group}
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        rule = {"minAvailable": self.least, "selector": {"matchLabels": app}}
        return [workload, budget | {"metadata": {"name": self.name}, "spec": rule}]


# They leave one node of their pool free.
SERVICES = (Service("groups", 3, 2, 8), Service("replicas", 6, 1, 4))


@dataclass
class Fault:
    node: str
    kind: str
    chips: tuple[int, ...]  # none: the whole node
    start: float
    end: float = float("inf")

    def hit(self, pod: Pod, by: float) -> bool:
        there = pod.node == self.node and (not self.chips or pod.chips.keys() & set(self.chips))
        then = self.start <= by and pod.bound.time <= self.end + AFTERMATH_SECONDS
        return bool(there and then and min(pod.left.time, by) <= self.end + AFTERMATH_SECONDS)


def verdicts(checker: Checker, faults: Sequence[Fault], until: float) -> list[Row]:
    needless, broken, lost, evicted = [], [], 0, 0
    for service in SERVICES:
        pods = [p for p in list(checker.pods.by_uid.values()) if p.namespace == service.name]
        pods = [pod for pod in pods if pod.node]
        gone = [pod for pod in pods if pod.left.time < until]
        lost += len(gone)
        evicted += sum(pod.uid in checker.schedule.ordered for pod in pods)
        needless += (p.name for p in gone if not _had_cause(p, service, pods, checker, faults))
        broken += _over_budget(service, pods, checker.schedule.ordered)
    return [
        Row(
            "serving pods lost needlessly", None, len(needless), 0, f"of {lost}", {"pods": needless}
        ),
        Row("evictions over a budget", None, len(broken), 0, f"of {evicted}", {"pods": broken}),
    ]


def _had_cause(
    pod: Pod, service: Service, pods: Sequence[Pod], checker: Checker, faults: Sequence[Fault]
) -> bool:
    """Its own replica had a fault, was evicted, or had a pod that its node refused."""
    fellows = (other for other in pods if other.key == pod.key and service.group > 1)
    start, end = pod.bound.time, pod.left.time
    replica = [pod, *(p for p in fellows if p.bound.time <= end and start <= p.ended)]
    return any(
        each.uid in checker.schedule.ordered
        or each.uid in checker.evicted
        or (each.phase == "Failed" and not each.leaving)
        or any(fault.hit(each, end + NOTICE_SECONDS) for fault in faults)
        for each in replica
    )


def _over_budget(service: Service, pods: Sequence[Pod], ordered: dict[str, float]) -> Iterator[str]:
    """A victim that was not yet running takes nothing from the budget."""
    for victim in (pod for pod in pods if pod.uid in ordered and pod.running < ordered[pod.uid]):
        when = ordered[victim.uid]
        there = [p for p in pods if p.bound.time <= when and when - NOTICE_SECONDS <= p.left.time]
        if sum(ordered.get(pod.uid, float("inf")) > when for pod in there) < service.least:
            yield victim.name
