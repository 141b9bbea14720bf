"""A gang's priority, where a ResourceQuota limits a PriorityClass."""

import pytest

from tests.cluster import test_native_groups as native
from tests.cluster.objects import meta, pod, template, workload
from tests.cluster.test_kinds import GROUP, pod_group, role, volcano, world

URGENT = {"priorityClassName": "urgent"}
POLICY = {"runPolicy": {"schedulingPolicy": {"priorityClass": "urgent"}}}
ASCEND = workload("mindxdl.gitee.com/v1/AscendJob", "j", {"replicaSpecs": {"W": role(1)}} | POLICY)
TORCH = workload(
    "kubeflow.org/v1/PyTorchJob", "j", {"pytorchReplicaSpecs": {"Worker": role(1)}} | POLICY
)
VOLCANO = volcano(role(1), **URGENT)


def quota(*selected, namespace="ml", **spec):
    terms = [{"scopeName": "PriorityClass", "operator": op, "values": v} for op, *v in selected]
    spec["scopeSelector"] = {"matchExpressions": terms}
    return {"metadata": meta("limits") | {"namespace": namespace}, "spec": spec}


def grouped(name, priority=0, chips=8):
    return pod(name, chips, spec={"priority": priority}, annotations={GROUP: "g"})


def judged(cache):
    (gang,) = cache.gangs.values()
    return gang.priority, any("ResourceQuota limits" in each for each in gang.options.warnings)


def staged(**later):
    """A Volcano Job whose second task has no pod until its first runs."""
    second = role(1, name="b", dependsOn={"name": ["a"]}) | {"template": template(**later)}
    owner = volcano(role(1, name="a"), second)
    notes = {"volcano.sh/task-spec": "a"}
    return [owner, pod("j-a-0", spec={"priority": 1000}, owner=owner, annotations=notes)]


# Name -> the objects of a gang of priority 1000, and its priority under a quota on that class.
GANGS = {
    "Volcano's PodGroup": ([pod_group("g", 1, **URGENT), grouped("p", 5)], 5),
    "Kubernetes' PodGroup": ([native.group(1, **URGENT), native.member("p")], 0),
    "a Volcano Job": ([VOLCANO, pod("p", owner=VOLCANO)], 0),
    "an AscendJob": ([ASCEND, pod("p", owner=ASCEND)], 0),
    "a PyTorchJob": ([TORCH, pod("p", owner=TORCH)], 0),
    "a job without pods": ([ASCEND], 0),
    "one pod of two": ([pod_group("g", 2), grouped("p", 1000), grouped("q")], 0),
    "only the launcher": ([pod_group("g", 2), grouped("p", 1000, 0), grouped("q")], 0),
    "only the first stage": (staged(), 0),
    "every stage": (staged(**URGENT), 1000),
    "every pod": ([pod_group("g", 1, **URGENT), grouped("p", 1000)], 1000),
    "all but the launcher": ([pod_group("g", 2), grouped("p", 0, 0), grouped("q", 1000)], 1000),
    "a template": ([volcano({"replicas": 1, "template": template(**URGENT)}, **URGENT)], 1000),
}


@pytest.mark.parametrize("name", GANGS)
def test_a_limited_class_counts_only_if_the_pods_have_it(name):
    items, limited = GANGS[name]
    cache = native.fill(world(), items) if name.startswith("Kubernetes") else world(*items)
    assert judged(cache) == (1000, False)
    cache.gangs.set_quota(quota(("In", "urgent")))
    assert judged(cache) == (limited, limited < 1000)
    cache.gangs.set_quota({"metadata": meta("limits")})
    assert judged(cache) == (1000, False)


@pytest.mark.parametrize(
    ("given", "covers"),
    [
        (quota(("In", "low", "urgent")), True),
        (quota(("NotIn", "low")), True),
        (quota(("Exists",)), True),
        (quota(scopes=["PriorityClass", "NotTerminating"]), True),
        (quota(("In", "low")), False),
        (quota(("Exists",), ("NotIn", "urgent")), False),
        (quota(("DoesNotExist",)), False),
        (quota(scopes=["NotTerminating"]), False),
        (quota(("In", "urgent"), namespace="other"), False),
    ],
)
def test_which_quotas_cover_a_class(given, covers):
    cache = world(ASCEND)
    cache.gangs.set_quota(given)
    assert judged(cache) == (0 if covers else 1000, covers)


def test_only_a_change_of_scopes_in_its_namespace_rebuilds_a_gang():
    cache, changed = world(ASCEND), []
    cache.gangs.set_quota(limits := quota(("In", "urgent")))
    (gang,) = cache.gangs.values()
    cache.gang_listeners.append(changed.append)
    cache.gangs.set_quota(limits | {"status": {"used": {"pods": "1"}}})
    cache.gangs.set_quota(quota(("Exists",), namespace="m"))
    assert not changed and cache.gangs[gang.id] is gang
    cache.gangs.set_quota(quota(("In", "low")))
    assert changed == [gang.id]
