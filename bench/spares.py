"""From a fault to running again on a full cluster: with a lent spare, and with a free node."""

import time
from collections.abc import Iterator
from statistics import median

from bench.rig import Rig
from bench.rows import Row
from bench.workloads import NODE_CHIPS, OURS
from npu_core.scheduling.policy import SchedulingPolicy
from npu_sandbox import manifests
from npu_sandbox.client import Json, path_of

NOTICE = SchedulingPolicy().notice_seconds
SCHEDULE = path_of("v1", "ConfigMap", "npusched", "npusched-schedule")
# The borrower uses all the time that it is given, and would use far more.
STUBBORN = {"sandbox.npusched.io/terminate-seconds": "600"}


def _job(name: str, pods: int, labels: dict[str, str], notes: Json | None = None) -> Json:
    pod = manifests.template(NODE_CHIPS, scheduler=OURS, pod_annotations=notes)
    return manifests.indexed_job({"name": name, "labels": labels}, pods, pod)


def _return_seconds(rig: Rig, node: int, *, lent: bool) -> float:
    size, labels = rig.nodes - 1, {"fault-scheduling": "force", "npusched.io/spares": "1"}
    namespaces = [rig.start([_job("run", size, labels)], size).namespace]
    rig.wait(lambda: '"spare"' in str(rig.sandbox.api.find(SCHEDULE)), "its spare")
    if lent:
        guest = _job("guest", 1, {"npusched.io/preemptible": "true"}, STUBBORN)
        namespaces.append(rig.start([guest], 1).namespace)
    pods = rig.pods(namespaces[0])
    old, began = dict(pods.running), time.monotonic()
    rig.sandbox.nodes.fault(sorted(old.values())[node])
    rig.wait(lambda: len({*pods.running} - old.keys()) == size, "the job to return")
    seconds = time.monotonic() - began
    for namespace in namespaces:
        rig.clear(namespace)
    rig.sandbox.nodes.heal()
    return seconds


def measure(rig: Rig, runs: int) -> Iterator[Row]:
    """Each run breaks another node, so that none is quarantined."""
    rig.use(OURS)
    free = [_return_seconds(rig, 2 * run, lent=False) for run in range(runs)]
    lent = [_return_seconds(rig, 2 * run + 1, lent=True) for run in range(runs)]
    ratio = median((each - NOTICE) / other for each, other in zip(lent, free, strict=True))
    compared = f"{median(lent):.2f} - {NOTICE:g} / {median(free):.2f} s"
    name = "fault to running with a lent spare, less the notice"
    yield Row(name, rig.nodes, ratio, 2, compared, {"lent": lent, "free": free})
