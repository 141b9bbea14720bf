"""The chaos cluster, and the jobs that arrive on it."""

import random
from dataclasses import dataclass

from npu_sandbox import manifests
from npu_sandbox.client import Json
from npu_sandbox.hardware import HARDWARE

POOLS = {"a3": 16, "910b": 8, "910": 4}  # nodes, by hardware
POOL_LABEL, ZONE_LABEL = "pool", "topology.kubernetes.io/zone"
SERVING_POOL, SERVING_NODES = "serving", 10  # of 910b
SUPER_POD_NODES = 4
PRIORITIES = {"chaos-low": 0, "chaos-high": 100}
# The services and the unruly tenant are in `default`.
QUEUES = {"vision": {"deserved": 128, "capability": 160}, "speech": {"deserved": 96}}


@dataclass(frozen=True)
class Job:
    name: str  # also its namespace
    kind: str  # Job, StatefulSet, Deployment, or Pod for a gang of bare pods
    pool: str
    size: int
    chips: int
    block: int = 0  # nodes
    recovery: str = "off"
    single_pods: bool = False  # pod-rescheduling
    priority: str = "chaos-low"
    seconds: float = 30  # of work for a Job; until its owner deletes it for the others
    terminate_seconds: float = 0
    queue: str = "default"

    @property
    def gang(self) -> bool:
        return self.kind != "Deployment"

    def manifests(self) -> list[Json]:
        timing = {"sandbox.npusched.io/terminate-seconds": str(self.terminate_seconds)}
        if self.kind == "Job":
            timing["sandbox.npusched.io/run-seconds"] = str(self.seconds)
        spec = {"nodeSelector": {POOL_LABEL: self.pool}, "priorityClassName": self.priority}
        pod = manifests.template(self.chips, pod_annotations=timing, spec=spec)
        labels = {"fault-scheduling": self.recovery, "fault-retry-times": "100"}
        labels["npusched.io/queue"] = self.queue
        labels |= {"pod-rescheduling": "on"} if self.single_pods else {}
        notes = {"sp-block": str(self.block * self.chips)} if self.block else {}
        if self.kind in ("StatefulSet", "Pod"):
            notes["npusched.io/gang-size"] = str(self.size)
        meta = {"name": self.name, "labels": labels, "annotations": notes}
        if self.kind == "Job":
            return [manifests.indexed_job(meta, self.size, pod)]
        if self.kind != "Pod":
            return [manifests.replicated(self.kind, meta, self.size, pod)]
        labels["npusched.io/gang"] = self.name
        return [
            manifests.bare_pod(
                meta
                | {"name": f"{self.name}-{rank}"}
                | {"annotations": notes | {"hccl/rankIndex": str(rank)}},
                pod,
            )
            for rank in range(self.size)
        ]


def draw(name: str, dice: random.Random) -> Job:
    """Every job fits an empty cluster, and under its ceiling."""
    kind = dice.choice(["Job", "Job", "Job", "StatefulSet", "Deployment", "Deployment", "Pod"])
    pool, block = dice.choice(["a3", "a3", "910b", "910"]), 0
    if kind == "Deployment":
        pool, size, chips = dice.choice(["910b", "910"]), dice.randint(1, 6), dice.choice([1, 2, 4])
    elif pool == "a3":
        block = dice.choice([1, 2, 4])
        size, chips = block * dice.randint(1, 2), HARDWARE[pool].chips
    else:
        size, chips = dice.randint(1, POOLS[pool] // 2), HARDWARE[pool].chips
    recovery = "off" if kind == "Pod" else dice.choice(["force", "force", "grace", "grace", "off"])
    priority = "chaos-high" if dice.random() < 0.25 else "chaos-low"
    single_pods = recovery != "off" and dice.random() < 0.25
    seconds, terminate = dice.randint(8, 45), dice.choice([0, 0, 1, 8])
    rest = recovery, single_pods, priority, seconds, terminate, dice.choice([*QUEUES, "default"])
    return Job(name, kind, pool, size, chips, block, *rest)


def draw_urgent(name: str, dice: random.Random) -> Job:
    """For the services' nodes. The largest would fit only by breaking a disruption budget."""
    size, seconds = dice.choice([2, 2, 3, 4]), dice.randint(4, 10)
    return Job(name, "Job", SERVING_POOL, size, 8, priority="chaos-high", seconds=seconds)
