"""The steps of a workload's life that several tests take."""

from e2e.conformance.kinds import SCHEDULER
from npu_sandbox.checker import facts
from npu_sandbox.layout import is_running
from npu_sandbox.standins.objects import uses_npus

URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "conformance-urgent"},
    "value": 1000,
}


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def npu_pods(cluster):
    """The workload's pods that use NPUs, in order of name."""
    ours = (pod for pod in cluster.pods() if not pod["metadata"]["name"].startswith("urgent"))
    return sorted(filter(uses_npus, ours), key=lambda pod: pod["metadata"]["name"])


def seated(cluster, size=2, replacing=()):
    """Wait until `size` pods run on NPUs, none of them in `replacing`, and return them."""

    def ready():
        pods = list(filter(is_running, npu_pods(cluster)))
        return len(pods) == size and uids(pods).isdisjoint(uids(replacing)) and pods

    return cluster.wait(ready, f"{size} new pods to run")


def break_a_chip(cluster, pods, whole_gang=True):
    """Break a chip under the last pod, and heal it once the workload runs elsewhere."""
    node, chip = pods[-1]["spec"]["nodeName"], min(facts.chips(pods[-1]))
    cluster.nodes.fault(node, "chip", chip)
    after = seated(cluster, len(pods), replacing=pods if whole_gang else pods[-1:])
    assert not any(pod["spec"]["nodeName"] == node and chip in facts.chips(pod) for pod in after)
    cluster.nodes.heal(node)
    return after


def preempt(cluster, pods, nodes):
    """Let an urgent job take every node and finish. Returns the workload's new pods."""
    cluster.create(URGENT)
    priority = {"priorityClassName": URGENT["metadata"]["name"]}
    cluster.job("urgent", nodes, scheduler=SCHEDULER, spec=priority)
    for seat in cluster.running("urgent", nodes).values():
        cluster.finish(seat.pod, 0)
    return seated(cluster, len(pods), replacing=pods)
