"""Workloads of several gangs: which pod is in which, and what a change costs."""

import random
import tracemalloc

import pytest

from npu_cluster.kube.api import POD_GROUPS
from npu_core.scheduling.requests import request_for
from tests.cluster.objects import NPU, new_cache, pod, template, uid_of, workload

LWS = "leaderworkerset.sigs.k8s.io/"
WEB = f"ml/web-{uid_of('web')}"
LEAVING = "2026-01-01T00:00:00Z"


class Service:
    """A workload whose pods are `web-<name>`."""

    def __init__(self, kind="apps/v1/ReplicaSet", replicas=3, **metadata):
        self.cache = new_cache()
        self.gangs, self.changed = self.cache.gangs, []
        self.cache.gang_listeners.append(self.changed.append)
        size = "parallelism" if kind == "batch/v1/Job" else "replicas"
        self.owner = workload(kind, "web", {size: replicas, "template": template(1)}, **metadata)
        self.gangs.set_owner(self.owner)

    def add(self, name, rank=None, leaving=False, owner=None):
        notes = {} if rank is None else {"hccl/rankIndex": str(rank), NPU: "Ascend910-0"}
        spec = {} if rank is None else {"nodeName": f"node-{name}"}
        item = pod(f"web-{name}", 1, spec=spec, annotations=notes, owner=owner or self.owner)
        item["metadata"]["deletionTimestamp"] = LEAVING if leaving else None
        self.cache.learn_pod(item)
        return self.gang(name)

    def gang(self, name):
        return self.gangs[self.gangs.gang_id_of[uid_of(f"web-{name}")]]

    def scale(self, replicas):
        self.gangs.set_owner(self.owner | {"spec": self.owner["spec"] | {"replicas": replicas}})


@pytest.mark.parametrize("kind", ["apps/v1/ReplicaSet", "apps/v1/StatefulSet", "batch/v1/Job"])
def test_each_replica_is_a_gang_of_one(kind):
    service = Service(kind)
    gangs = [service.add(number) for number in range(3)]
    assert [gang.id for gang in gangs] == [WEB, f"{WEB}:1", f"{WEB}:2"] == list(service.gangs)
    assert [gang.name for gang in gangs] == ["web:0", "web:1", "web:2"]
    assert {(g.workload.id, g.size, g.npu_pods, g.alone) for g in gangs} == {(WEB, 1, 1, False)}
    assert [[m.rank for m in request_for(gang).members] for gang in gangs] == [[0], [1], [2]]


def test_one_replica_is_its_whole_workload_and_keeps_its_id_when_scaled():
    service = Service(replicas=1)
    gang = service.add("a", rank=0)
    assert (gang.id, gang.name, gang.alone) == (WEB, "web", True)
    service.scale(2)
    assert (service.gang("a").id, service.gang("a").alone) == (WEB, False)
    assert service.add("b").id == f"{WEB}:1"


def test_a_replacement_continues_its_gang_though_a_lower_number_is_free():
    service = Service(replicas=2)
    service.add("a", rank=0)
    service.add("c", rank=5)
    service.add("c", rank=5, leaving=True)
    service.cache.forget_pod(uid_of("web-c"))
    between = service.gangs[f"{WEB}:5"]
    assert (between.pods, between.suspended) == ((), False)
    assert service.add("d").id == f"{WEB}:5"


def test_a_replica_that_was_scaled_away_wants_nothing():
    service = Service(replicas=2)
    service.add("a", rank=0)
    service.add("b", rank=1)
    service.scale(1)
    service.scale(2)
    service.add("c", rank=2)
    assert service.add("b", rank=1, leaving=True).suspended


def test_a_rollout_ends_with_the_ranks_that_it_began_with():
    service = Service("apps/v1/Deployment", 2)
    spec = service.owner["spec"]
    old, new = (workload("apps/v1/ReplicaSet", n, spec, owner=service.owner) for n in "xy")
    for each in (old, new):
        service.gangs.set_owner(each)
    service.add("a", rank=0, owner=old)
    service.add("b", rank=1, owner=old)
    ranks = [request_for(service.add(name, owner=new)).members[0].rank for name in "cd"]
    assert ranks == [0, 1]


@pytest.mark.parametrize("seed", range(8))
def test_a_daemon_that_starts_late_agrees_on_bound_pods_and_gives_no_rank_twice(seed):
    chance, live, ranks = random.Random(seed), Service(replicas=8), {}
    for name in range(60):
        if len(ranks) < 8:
            gang = live.add(name)
            ranks[name] = gang.ranks[uid_of(f"web-{name}")] if chance.random() < 0.7 else None
            live.add(name, ranks[name])
        else:
            live.cache.forget_pod(uid_of(f"web-{(gone := chance.choice(list(ranks)))}"))
            del ranks[gone]
    late = Service(replicas=8)
    for name in chance.sample(list(ranks), len(ranks)):
        late.add(name, ranks[name])
    for index in (live, late):
        assert len({index.gang(name).id for name in ranks}) == len(ranks)
        assert all(index.gang(name).seats[0].rank < 8 for name in ranks)
    assert all(live.gang(n).id == late.gang(n).id for n, rank in ranks.items() if rank is not None)


def test_a_change_of_one_pod_touches_one_gang_and_the_owners_count_none():
    service = Service(replicas=500)
    for name in range(500):
        service.add(name)
    service.changed.clear()
    service.add(7, rank=7)
    service.gangs.set_owner(service.owner | {"status": {"readyReplicas": 1}})
    assert set(service.changed) == {f"{WEB}:7"}


@pytest.mark.parametrize(
    ("status", "metadata", "is_news"),
    [
        ({"active": 2}, {}, False),
        ({"active": 2}, {"annotations": {"npusched.io/shrunk": "2/3"}}, True),
        ({"active": 2}, {"deletionTimestamp": LEAVING}, True),
        ({"conditions": [{"type": "Suspended", "status": "True"}]}, {}, True),
        ({"conditions": [{"type": "Failed", "status": "True"}]}, {}, True),
        ({"succeeded": 1, "completedIndexes": "0"}, {}, True),
    ],
)
def test_a_jobs_update_is_passed_on_only_if_it_matters(status, metadata, is_news):
    spec = {"parallelism": 3, "completions": 9, "completionMode": "Indexed"}
    job, cache, changed = (
        workload("batch/v1/Job", "web", spec | {"template": template(1)}),
        new_cache(),
        [],
    )
    cache.gangs.set_owner(job)
    cache.gang_listeners.append(changed.append)
    cache.gangs.set_owner(job | {"metadata": job["metadata"] | metadata, "status": status})
    assert bool(changed) == is_news
    assert cache.gangs.blueprint(cache.gangs[WEB]).owner.item["status"] == status


def test_jobs_without_pods_cost_no_memory_for_them():
    gangs, spec = new_cache().gangs, {"parallelism": 20000, "suspend": True}
    tracemalloc.start()
    for number in range(60):
        mode = {"completionMode": "Indexed", "completions": 20000} if number % 2 else {}
        gangs.set_owner(
            workload("batch/v1/Job", f"j{number}", spec | mode | {"template": template()})
        )
    seats = sum(len(gang.seats) for gang in gangs.values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(gangs), seats) == (60, 30 * 20000 + 30)
    assert peak < 60 * 20_000  # a byte for each pod that is wanted


def leader_worker_set(cache, replicas=2, status=None):
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template()}}
    owner = workload("leaderworkerset.x-k8s.io/v1/LeaderWorkerSet", "web", spec, status)
    cache.gangs.set_owner(owner)
    return owner


def member(cache, owner, group, index, **notes):
    labels = {LWS + "group-index": str(group), LWS + "worker-index": str(index)}
    item = pod(f"web-{group}-{index}", labels=labels, annotations=notes, owner=owner)
    item["metadata"]["creationTimestamp"] = LEAVING
    cache.learn_pod(item)
    return cache.gangs.of(cache.gangs.pods[item["metadata"]["uid"]])


def test_each_group_of_a_set_is_a_gang_with_ranks_from_0():
    cache = new_cache()
    owner = leader_worker_set(cache)
    surge = member(cache, owner, 2, 0, **{"scheduling.k8s.io/group-name": "web-2-abc"})
    assert (surge.id, surge.size, surge.problem) == (f"{WEB}:2", 2, "")
    assert [each.rank for each in request_for(surge).members] == [0, 1]
    # An earlier release counted ranks on across the groups.
    assert list(member(cache, owner, 1, 1, **{"hccl/rankIndex": "3"}).ranks.values()) == [1]
    assert member(cache, owner, 0, 0, **{LWS + "size": "4"}).size == 4


@pytest.mark.parametrize(("updating", "order"), [("False", [0, 1, 2]), ("True", [2, 1, 0])])
def test_groups_start_from_the_lowest_and_are_updated_from_the_highest(updating, order):
    cache = new_cache()
    status = {"conditions": [{"type": "UpdateInProgress", "status": updating}]}
    owner = leader_worker_set(cache, status=status)
    ages = {group: member(cache, owner, group, 0).created for group in range(3)}
    assert sorted(ages, key=ages.get) == order


def test_an_instance_outlives_its_workload_and_is_apart_from_its_siblings():
    cache, parent = new_cache(), workload("mindcluster.huawei.com/v1/InstanceSet", "set", {})

    def instance(index, attempt):
        pods = template() | {
            "metadata": {"annotations": {"scheduling.k8s.io/group-name": f"pg-{index}"}}
        }
        spec = {"replicas": 2, "template": pods}
        group = workload("x/v1/PodGroup", f"pg-{index}", {"minMember": 2}, owner=parent)
        group["metadata"]["resourceVersion"] = "1"
        cache.workloads.learn_group(POD_GROUPS, group)
        cache.gangs.set_owner(
            workload("apps/v1/StatefulSet", f"{index}-{attempt}", spec, owner=parent)
        )
        return cache.gangs[f"ml/pg-{index}"]

    first, sibling = instance(0, 0), instance(1, 0)
    assert [(g.size, g.problem) for g in (first, sibling)] == [(2, "")] * 2
    cache.gangs.remove_owner(first.owner.uid)
    assert not cache.gangs[first.id].finished and list(cache.gangs) == [sibling.id]
    again = instance(0, 1)
    assert (again.uid, again.owner.name) == (first.uid, "0-1")
    assert first.owner.uid not in cache.gangs.owners
    status = cache.workloads.control(again).status()
    assert status.halted and not status.resizable  # the workload is the operator's to scale
