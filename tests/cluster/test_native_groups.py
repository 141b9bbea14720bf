"""Kubernetes' own PodGroups, from objects of the published shapes to the answers of `filter`."""

from itertools import permutations

import pytest

from npu_cluster.settings import Settings
from npu_cluster.workloads.native_group import ALPHA, BETA, RESOURCES
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Refusal
from npu_core.scheduling.requests import request_for
from npu_extender.http.filtering import TRIALS_SECONDS
from tests.cluster.objects import NPU, new_cache, pod, template, uid_of, workload
from tests.extender.driver import INDEX, Extender

NAMED = {"schedulingGroup": {"podGroupName": "g"}}
RACKS = {"a1": "a", "b1": "b", "b2": "b", "c1": "c", "c2": "c", "none": None}


def group(minimum=0, key=None, owner=None, api=BETA, name="g", **spec):
    spec["schedulingPolicy"] = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    if key:
        spec["schedulingConstraints"] = {"topology": [{"key": key}]}
    item = workload(f"{api.api_version}/PodGroup", name, spec, owner=owner)
    item["metadata"]["resourceVersion"] = "1"
    return item


def job(name="j", indexed=True, named=False, labels=None, **spec):
    spec |= {"parallelism": 3, "completions": 3, "template": template(**(NAMED if named else {}))}
    mode = {"completionMode": "Indexed"} if indexed else {}
    return workload("batch/v1/Job", name, spec | mode, labels=labels)


def member(name, chips=8, owner=None, **spec):
    notes = {INDEX: name[-1]} if owner and "completionMode" in owner["spec"] else {}
    return pod(name, chips, spec=NAMED | spec, owner=owner, annotations=notes)


def fill(cache, items):
    for item in items:
        if "kind" not in item:
            cache.learn_pod(item)
        elif item["kind"] == "PodGroup":
            cache.workloads.learn_native_group(RESOURCES[item["apiVersion"]], item)
        else:
            cache.gangs.set_owner(item)
    return cache


INDEXED, PLAIN, OTHER = job(), job(indexed=False), job("k")
OWN_ID, OTHER_ID = f"ml/j-{uid_of('j')}", f"ml/k-{uid_of('k')}"
BARE = [member("p0"), member("p1")]
OF_INDEXED, OF_PLAIN = ([each, member("p0", owner=each)] for each in (INDEXED, PLAIN))
OF_BOTH = [*OF_INDEXED, OTHER, member("q0", owner=OTHER)]
# Name: the objects, each gang's size by its id, and a part of their problem.
GANGS = {
    "bare pods": ([group(3), *BARE], {"ml/g": 3}, ""),
    "1.36": ([group(3, api=ALPHA), *BARE], {"ml/g": 3}, ""),
    "basic leaves bare pods alone": ([group(), *BARE], {"ml/p0": 1, "ml/p1": 1}, ""),
    "basic leaves a gang whole": ([group(owner=INDEXED), *OF_INDEXED], {OWN_ID: 3}, ""),
    "also two gangs": ([group(), *OF_BOTH], {OWN_ID: 3, OTHER_ID: 3}, ""),
    "a Job's own gang": ([group(3, owner=PLAIN), *OF_PLAIN], {OWN_ID: 3}, ""),
    "a lower minimum": ([group(2, owner=INDEXED), *OF_INDEXED], {OWN_ID: 2}, ""),
    "two Jobs in one gang": ([group(6), *OF_BOTH], {"ml/g": 6}, ""),
    "before its pods exist": ([group(2), job(named=True)], {"ml/g": 2}, ""),
    "missing": (OF_INDEXED, {OWN_ID: 3}, "PodGroup 'g', which is missing"),
    "a topology for two gangs": ([group(key="rack"), *OF_BOTH], {"ml/g": 1}, "gang.minCount"),
    "composite": ([group(2, parentCompositePodGroupName="c"), *BARE], {"ml/g": 2}, "Composite"),
}


@pytest.mark.parametrize(("items", "sizes", "problem"), GANGS.values(), ids=list(GANGS))
def test_gangs_in_every_order_of_arrival(items, sizes, problem):
    for order in permutations(items):
        gangs = fill(new_cache(), order).gangs.values()
        assert {gang.id: gang.size for gang in gangs} == sizes
        assert all(problem in g.problem and bool(problem) == bool(g.problem) for g in gangs)


def test_a_group_is_edited_outlives_its_old_version_and_is_deleted():
    cache = fill(new_cache(), [*BARE, group(2, api=ALPHA), group(3), group(2, api=ALPHA)])
    gone = {"metadata": {"namespace": "ml", "name": "g", "uid": uid_of("g")}}
    cache.workloads.learn_native_group(ALPHA, gone)
    assert (cache.gangs["ml/g"].size, cache.gangs["ml/g"].problem) == (3, "")
    cache.workloads.learn_native_group(BETA, gone)
    assert all("missing" in gang.problem for gang in cache.gangs.values())


@pytest.mark.parametrize(
    ("api", "minimum", "gang", "elastic"),
    [
        (ALPHA, 3, {}, False),
        (ALPHA, 0, {}, True),
        (BETA, 3, {}, True),
        (BETA, 3, {"minCount": 3}, False),
    ],
)
def test_a_job_whose_size_is_fixed_is_not_elastic(api, minimum, gang, elastic):
    policy = {"schedulingPolicy": {"gang": gang}}
    owner = job(labels={"elastic-scheduling": "on"}, scheduling=policy)
    options = fill(new_cache(), [owner, group(minimum, owner=owner, api=api)]).gangs[OWN_ID].options
    assert (options.elastic, bool(options.warnings)) == (elastic, not elastic)


def extender(*items):
    labels = {name: {"rack": rack} if rack else {} for name, rack in RACKS.items()}
    found = Extender(Settings(), labels)
    fill(found.cache, items)
    return found


def running(name, node, chips=8):
    item = member(name, chips, nodeName=node)
    item["metadata"]["annotations"][NPU] = ",".join(f"Ascend910-{n}" for n in range(chips))
    return item


# Name: the objects, and the racks of the plan's members, or a part of the refusal.
DOMAINS = {
    "together": ([group(2, "rack"), *BARE], ["b", "b"]),
    "with a pod without NPUs": ([group(3, "rack"), *BARE, member("cpu", 0)], ["b"] * 3),
    "beside a bound pod": ([group(0, "rack"), running("old", "c2"), member("p0")], ["c"]),
    "beside one without NPUs": ([group(3, "rack"), running("cpu", "c2", 0), *BARE], ["c", "c"]),
    "no NPUs, beside NPUs": ([group(2, "rack"), running("old", "c2"), member("cpu", 0)], ["c"]),
    "too large": ([group(3, "rack"), *BARE, member("p2")], "'rack' domain"),
    "no such label": ([group(2, "row"), *BARE], "'row'"),
}


@pytest.mark.parametrize(("items", "want"), DOMAINS.values(), ids=list(DOMAINS))
def test_a_topology_key_keeps_every_member_in_one_domain(items, want):
    cache = extender(*items).cache
    answer = plan(request_for(cache.gangs["ml/g"]), cache.nodes(), PlacementPolicy())
    if isinstance(want, str):
        assert isinstance(answer, Refusal) and want in answer.reason
    else:
        assert [RACKS[each.node] for each in answer.placements] == want


def trial(site, rack, now):
    """Each member in turn is offered the domain's nodes, less those of the members before it."""
    offered, found = [name for name in RACKS if RACKS[name] == rack], []
    for name in ("p0", "p1"):
        found += site.filter.filter(site.cache.gangs.pods[uid_of(name)], offered, now).nodes
        offered = [node for node in offered if node not in found]
    return found


def test_trials_in_each_domain_leave_one_plan_standing():
    site = extender(group(2, "rack"), *BARE)
    for now in (1, 20):
        assert [trial(site, rack, now) for rack in "abcb"] == [[], ["b1", "b2"], [], ["b1", "b2"]]


def test_a_plan_whose_domain_is_never_offered_gives_way():
    site = extender(group(2, "rack"), *BARE)
    assert trial(site, "a", 1) == []
    site.cycle(1)
    assert {RACKS[slot.placement.node] for slot in site.assumptions.by_pod.values()} == {"b"}
    assert trial(site, "c", 2) == []
    assert trial(site, "c", 2 + TRIALS_SECONDS) == ["c1", "c2"]
