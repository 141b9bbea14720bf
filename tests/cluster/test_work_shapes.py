"""Sweeps, mixed roles, preferences and misspelt keys: from a workload to its plan."""

import re
from pathlib import Path

import pytest

from npu_core.options import option_values, read_options
from npu_core.placement.explain.advice import smallest_change
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Refusal
from npu_core.scheduling.requests import whole_job_requests
from tests.cluster.objects import NPU, new_cache, template, workload
from tests.placement.builders import ROOT, cluster, node, super_pods

APART, ATLAS = "npusched.io/one-pod-per-node", {"ring-controller.atlas": "ascend-910b"}


def requests_of(item):
    cache = new_cache()
    cache.gangs.set_owner(item)
    gangs = cache.gangs.replicas_of(*cache.gangs.values())
    return [request for gang in gangs for request in whole_job_requests(gang)]


def roomy(nodes):
    for each in nodes.values():
        each.room.update({"pods": 110, NPU: 16})
    return nodes


def nodes_of(count):
    names = (f"n{number}" for number in range(count))
    return roomy(cluster(*(node(n, kind="module-910b-8", labels={n: "1"}) for n in names)))


def indexed(completions, parallelism, chips=1, labels=None, **pod):
    spec = {"completionMode": "Indexed", "completions": completions, "parallelism": parallelism}
    return workload("batch/v1/Job", "j", spec | {"template": template(chips, **pod)}, labels=labels)


def job_set(**roles):
    jobs = [
        {"name": name, "template": {"spec": indexed(*size)["spec"]}} for name, size in roles.items()
    ]
    return workload("jobset.x-k8s.io/v1alpha2/JobSet", "j", {"replicatedJobs": jobs})


GANGS = {
    "a sweep": (indexed(40, 8), [1] * 8),
    "a training run": (indexed(8, 8), [8]),
    "a sweep with a size": (indexed(40, 8, labels={"npusched.io/gang-size": "8"}), [8]),
    "a sweep with a rank table": (indexed(40, 8, labels=ATLAS), [8]),
    "a sweep in a JobSet": (job_set(trial=(40, 3)), [1] * 3),
}


@pytest.mark.parametrize(("item", "sizes"), GANGS.values(), ids=GANGS)
def test_what_starts_together(item, sizes):
    assert [len(request.members) for request in requests_of(item)] == sizes


def ray(*groups, labels=None):
    specs = [
        {"groupName": f"g{chips}", "replicas": pods, "template": template(chips)}
        for pods, chips in groups
    ]
    return workload("ray.io/v1/RayCluster", "j", {"workerGroupSpecs": specs}, labels=labels)


def pytorch(*sizes):
    roles = zip(("Master", "Worker"), sizes, strict=True)
    specs = {name: {"replicas": pods, "template": template(chips)} for name, (pods, chips) in roles}
    return workload("kubeflow.org/v1/PyTorchJob", "j", {"pytorchReplicaSpecs": specs})


NODES_USED = {
    "trainers and rollouts": (ray((2, 8), (8, 2)), 4),
    "Ray's equal workers": (ray((8, 2)), 2),
    "the same, kept apart": (ray((8, 2), labels={APART: "on"}), 8),
    "the same, in a rank table": (ray((8, 2), labels=ATLAS), 8),
    "an Indexed Job": (indexed(4, 4, 2), 4),
    "the same, allowed to share": (indexed(4, 4, 2, {APART: "off"}), 1),
    "small roles fill the largest one's nodes": (job_set(train=(2, 2, 4), play=(4, 4, 2)), 2),
    "unequal pods of one collective": (pytorch((1, 4), (3, 2)), 4),
}


@pytest.mark.parametrize(("item", "count"), NODES_USED.values(), ids=NODES_USED)
def test_which_pods_get_a_node_of_their_own(item, count):
    answer = plan(*requests_of(item), nodes_of(10), PlacementPolicy())
    assert len({each.node for each in answer.placements}) == count


def test_small_roles_need_no_whole_node_of_a_super_pod():
    answer = plan(*requests_of(ray((2, 16), (8, 2))), roomy(super_pods(4)), PlacementPolicy())
    assert len({each.node for each in answer.placements}) == 3


def test_a_wait_for_nodes_of_their_own_names_the_label():
    question = *requests_of(indexed(4, 4, 2)), nodes_of(2), PlacementPolicy()
    assert isinstance(refusal := plan(*question), Refusal)
    assert APART in refusal.reason
    assert smallest_change(*question) == f"If its pods can share nodes, set {APART} to off."


def preferring(**weights):
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": k, "operator": "Exists"}]}}
        for k, weight in weights.items()
    ]
    return {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    }


def test_a_gang_takes_the_nodes_that_it_prefers_most():
    item = indexed(3, 3, 8, **preferring(n4=10, n2=50, absent=5))
    answer = plan(*requests_of(item), nodes_of(6), PlacementPolicy())
    assert [each.node for each in answer.placements] == ["n2", "n4", "n0"]


def test_a_block_takes_the_super_pod_that_it_prefers():
    nodes = roomy(super_pods(4, 6))
    for name in ("s1-4", "s1-5"):
        nodes[name].labels["fast"] = "1"
    item = indexed(2, 2, 16, {"sp-block": "32"}, **preferring(fast=1))
    answer = plan(*requests_of(item), nodes, PlacementPolicy())
    assert [each.node for each in answer.placements] == ["s1-4", "s1-5"]


MISSPELT = {
    "npusched.io/qeue": "npusched.io/queue",
    "npusched.io/timeLimit": "npusched.io/time-limit",
    "npusched.io/preemptable": "npusched.io/preemptible",
    "npusched.io/max_per_node": "npusched.io/max-per-node",
    "npusched.io/fault-scheduling": "fault-scheduling",
    "npu-sched.io/gang-size": "npusched.io/gang-size",
    "npusched/movable": "npusched.io/movable",
}


@pytest.mark.parametrize(("key", "nearest"), MISSPELT.items())
def test_a_misspelt_key_is_named_with_the_nearest_real_one(key, nearest):
    (request,) = requests_of(indexed(1, 1, labels={key: "x"}))
    (warning,) = request.options.warnings
    assert warning == f"{key!r} is not a key that npusched knows: the nearest is {nearest}"


def test_no_key_that_we_put_on_a_pod_or_a_workload_counts_as_misspelt():
    elsewhere = re.compile(
        r"announced-pods|cordoned|cut-off|drain|guarded|hold|job-state|ledger|lift-.*"
        r"|namespace|pressure-.*|published|suspect|too-deep"
    )
    packages = ("core", "cluster", "extender", "operator", "cli")
    files = (file for package in packages for file in Path(ROOT, package).rglob("*.py"))
    names = {name for f in files for name in re.findall(r'"npusched\.io/([a-z-]+)"', f.read_text())}
    marks = {f"npusched.io/{name}": "" for name in names if not elsewhere.fullmatch(name)}
    assert len(marks) > 15
    assert read_options(option_values(marks)).warnings == ()
