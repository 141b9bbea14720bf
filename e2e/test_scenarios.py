"""Plays the system simulation's scenarios on the real control plane, to check its models."""

import time
from functools import partial

import pytest

from tests.system.expectations import Expectations
from tests.system.scenarios import SCENARIOS
from tests.system.steps import PRIORITIES, Steps

# Between them they use each model: kube-scheduler, the kubelet, and every controller.
SAMPLE = (
    "ceiling-through-a-crash",
    "ceiling-through-a-drain",
    "a-crash-at-the-share-evicts-nobody",
    "chips-count-where-they-were-admitted",
    "an-urgent-job-preempts-a-gang-that-waits-for-a-spare",
    "a-preempted-elastic-job-goes-on-smaller",
    "a-budget-lets-an-unready-pod-go",
    "a-rollout-keeps-its-chips-and-its-ceiling",
    "a-moving-gang-arrives",
    "a-borrower-makes-way-for-its-lender",
)


class Site:
    """The primitives that `Steps` needs. All workloads share the test's namespace."""

    def __init__(self, cluster, nodes):
        self._cluster, self.node_names = cluster, cluster.add_nodes(nodes)
        self.pods, self.patch, self.delete = cluster.pods, cluster.patch, cluster.delete
        self.get, self.fault, self.heal = cluster.get, cluster.nodes.fault, cluster.nodes.heal
        for name, value in PRIORITIES.items():
            head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
            cluster.api.create(head | {"metadata": {"name": name}, "value": value})

    def create(self, manifest, _namespace):
        return self._cluster.create(manifest)

    def patch_node(self, name, change):
        self._cluster.api.patch(f"/api/v1/nodes/{name}", change)

    def end(self, pod, code):
        self._cluster.crash(pod["metadata"]["name"], code)


@pytest.mark.parametrize("name", SAMPLE)
def test_scenario(cluster, name):
    script = SCENARIOS[name]
    cluster.configure(script.settings)
    steps = Steps(Site(cluster, script.nodes))
    expectations = Expectations(steps)
    for step in script.steps:
        if step.name == "wait":
            time.sleep(*step.arguments)  # the script's subject is what does not happen meanwhile
        elif step.name == "expect":
            (state, *arguments), options = step.arguments, dict(step.options)
            at_once = options.pop("within", None) == 0
            reached = partial(getattr(expectations, state), *arguments, **options)
            cluster.wait(reached, repr(step), timeout=0 if at_once else 60)
        else:
            getattr(steps, step.name)(*step.arguments, **step.options)
