"""Whatever comes and goes, in whatever order and however odd, the index stays sound."""

import copy
import random

import orjson
import pytest

from npu_cluster.cache.buckets import Buckets
from npu_cluster.kube.api import POD_GROUPS
from npu_core.scheduling.requests import later, request_for
from tests.cluster import test_kinds as kinds
from tests.cluster.objects import new_cache, pod, workload

ODD = [None, "", "x", -1, 0, 10**18, 1.5, True, [], {}, [None], {"name": []}, [{"name": {}}]]
SAMPLES = [
    kinds.job(3, spec={"podFailurePolicy": {"rules": [kinds.FAIL_ON_KILL]}}),
    kinds.job_set(kinds.replicated("a", 1), kinds.replicated("b", 2, a="Complete")),
    kinds.volcano(kinds.role(1, name="a", dependsOn={"name": ["b"]}), kinds.role(2, name="b")),
    kinds.ray(
        kinds.role(2, groupName="g", numOfHosts=2), kinds.role(1, groupName="h"), kind="RayJob"
    ),
    kinds.leader_worker_set(replicas=2),
    kinds.pytorch(labels={"fault-scheduling": "force", "fault-retry-times": "3"}),
    kinds.mpi(runPolicy={"schedulingPolicy": {"queue": "q"}}),
]


def paths(value, path=()):
    keys = (
        value
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list | tuple)
        else ()
    )
    for key in keys:
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def use(cache):
    for gang in cache.gangs.values():
        control = cache.workloads.control(gang)
        control.status(), list(control.warnings()), cache.workloads.ours(gang), later(gang)
        assert len(request_for(gang).members) <= 20000
        assert all(cache.gangs.gang_id_of[each.uid] == gang.id for each in gang.pods)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["apiVersion"])
def test_no_value_anywhere_in_a_spec_breaks_it(sample):
    cache = new_cache(schedulerNames=["volcano"])
    cache.learn_pod(pod("p", owner=sample))
    sample = orjson.loads(orjson.dumps(sample))
    for *parents, last in paths({"spec": sample["spec"]}):
        for value in ODD:
            item = target = copy.deepcopy(sample)
            for key in parents:
                target = target[key]
            target[last] = value
            cache.gangs.set_owner(item)
            use(cache)


@pytest.mark.parametrize("seed", range(30))
def test_a_long_lived_index_agrees_with_a_fresh_one_and_leaves_nothing_behind(seed):
    chance, cache = random.Random(seed), new_cache()
    deployment = workload("apps/v1/Deployment", "web", kinds.role(3))
    replica_set = workload("apps/v1/ReplicaSet", "web-1", kinds.role(3), owner=deployment)
    job, other = kinds.job(2), kinds.job(2, "other")
    grouped = {"annotations": {kinds.GROUP: "g"}}
    objects = [deployment, replica_set, job, other, kinds.pod_group("g", 4)]
    objects += [pod(f"j{i}", owner=owner, **grouped) for i, owner in enumerate([job, job, other])]
    objects += [
        pod(f"w{i}", owner=replica_set, annotations={"hccl/rankIndex": str(i)}) for i in range(3)
    ]
    objects += [pod("bare"), pod("guest", **grouped)]

    def put(index, item):
        if item.get("kind") == "PodGroup":
            index.workloads.learn_group(POD_GROUPS, item)
        else:
            (index.gangs.set_owner if "kind" in item else index.learn_pod)(copy.deepcopy(item))

    def remove(item):
        meta = {key: item["metadata"][key] for key in ("namespace", "name", "uid")}
        if item.get("kind") == "PodGroup":
            cache.workloads.learn_group(POD_GROUPS, {"metadata": meta})
        else:
            (cache.gangs.remove_owner if "kind" in item else cache.forget_pod)(meta["uid"])

    def summary(index):
        return {
            gang.id: ({each.uid for each in gang.pods}, gang.size, gang.owner, gang.finished)
            for gang in index.gangs.values()
        }

    for item in chance.choices(objects, k=40):
        remove(item) if chance.random() < 0.3 else put(cache, item)
        use(cache)
    fresh = new_cache()
    for item in chance.sample(objects, len(objects)):
        put(cache, item)
    for item in objects:
        put(fresh, item)
    assert summary(cache) == summary(fresh)
    for item in chance.sample(objects, len(objects)):
        remove(item)
    kept = {
        name: list(part)
        for name, part in vars(cache.gangs).items()
        if isinstance(part, dict | Buckets)
    }
    assert not any(kept.values()), kept
