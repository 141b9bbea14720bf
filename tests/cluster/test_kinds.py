"""PodGroups, stages, queues and ways of stopping, kind by kind."""

from itertools import permutations

import pytest
import yaml

from npu_cluster.files import FileError, read_manifests
from npu_cluster.kube.api import POD_GROUPS, Resource
from npu_cluster.manifests import workloads_in
from npu_cluster.workloads import kueue
from npu_cluster.workloads.job import can_resume, fatal_rule
from npu_cluster.workloads.pod_group import PLUGIN_POD_GROUPS
from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.eligibility import Standing, waiting_of
from npu_core.scheduling.reasons import Incomplete
from npu_core.scheduling.requests import due, later, request_for
from npu_core.spans import first, without
from tests.cluster.objects import NPU, new_cache, pod, template, uid_of, workload

GROUP = "scheduling.k8s.io/group-name"
KUBEFLOW, JOB_SET, LWS = (
    "training.kubeflow.org/",
    "jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
)
ATLAS = {"ring-controller.atlas": "ascend-910b"}
MINIMUM = "huawei.com/schedule_minAvailable"


def world(*items):
    cache = new_cache()
    cache.gangs.set_priority_class("urgent", 1000)
    for item in items:
        if "kind" not in item:
            cache.learn_pod(item)
        elif item["kind"] == "PodGroup":
            plugin = item["apiVersion"] == PLUGIN_POD_GROUPS.api_version
            cache.workloads.learn_group(PLUGIN_POD_GROUPS if plugin else POD_GROUPS, item)
        else:
            cache.gangs.set_owner(item)
    return cache


def only(*items):
    (gang,) = world(*items).gangs.values()
    return gang


def pod_group(name, minimum, owner=None, api=POD_GROUPS, **spec):
    item = workload(
        f"{api.api_version}/PodGroup", name, {"minMember": minimum, **spec}, owner=owner
    )
    item["metadata"] |= {"resourceVersion": "1", "uid": uid_of(f"group {name}")}
    return item


def role(replicas, chips=8, **more):
    return {"replicas": replicas, "template": template(chips), **more}


def indexed(size, **more):
    sized = {"parallelism": size, "completions": size, "template": template()}
    return {"completionMode": "Indexed", **sized, **more}


def job(size=2, name="j", spec=None, **metadata):
    return workload("batch/v1/Job", name, indexed(size, **(spec or {})), **metadata)


def job_set(*entries, **metadata):
    return workload("jobset.x-k8s.io/v1alpha2/JobSet", "j", {"replicatedJobs": entries}, **metadata)


def replicated(name, size, replicas=1, **needs):
    depends = [{"name": other, "status": status} for other, status in needs.items()]
    spec = {"template": {"spec": indexed(size)}, "dependsOn": depends}
    return {"name": name, "replicas": replicas, **spec}


def pytorch(policy="OnFailure", **metadata):
    roles = {"Master": role(1, restartPolicy=policy), "Worker": role(1, restartPolicy=policy)}
    return workload("kubeflow.org/v1/PyTorchJob", "j", {"pytorchReplicaSpecs": roles}, **metadata)


def volcano(*tasks, **spec):
    return workload("batch.volcano.sh/v1alpha1/Job", "j", {"tasks": tasks, **spec})


def ray(*groups, head=0, kind="RayCluster", **spec):
    spec |= {"headGroupSpec": {"template": template(head)}, "workerGroupSpecs": groups}
    return workload(
        f"ray.io/v1/{kind}", "j", {"rayClusterSpec": spec} if kind == "RayJob" else spec
    )


def test_an_automatic_pod_group_gives_neither_id_nor_size():
    owner, name = job(7), f"podgroup-{uid_of('j')}"
    items = owner, pod_group(name, 1, owner), pod("p", annotations={GROUP: name}, owner=owner)
    for order in permutations(items):
        gang = only(*order)
        assert (gang.id, gang.size, gang.problem) == (f"ml/j-{uid_of('j')}", 7, "")


def test_bare_pods_stay_one_gang_though_each_has_an_automatic_group():
    def member(name):
        notes = {GROUP: f"podgroup-{uid_of(name)}", "npusched.io/gang-size": "2"}
        return pod(name, labels={"npusched.io/gang": "g"}, annotations=notes)

    gang = only(member("a"), member("b"), pod_group(f"podgroup-{uid_of('a')}", 1))
    assert (gang.id, gang.size, gang.problem) == ("ml/g", 2, "")


def test_an_unknown_owner_may_size_its_automatic_group():
    owner, name = workload("example.com/v1/Thing", "t", {}), f"podgroup-{uid_of('t')}"
    pods = [pod(each, annotations={GROUP: name}, owner=owner) for each in "ab"]
    for order in permutations([*pods, pod_group(name, 3, owner)]):
        assert only(*order).size == 3


@pytest.mark.parametrize("api", [POD_GROUPS, PLUGIN_POD_GROUPS], ids=["volcano", "plugins"])
def test_a_kind_without_an_adapter_gangs_through_its_group_and_its_labels_count(api):
    top = workload("example.com/v1/RoleSet", "top", {})
    launcher = job(1, "launcher", owner=top, labels={"fault-retry-times": "2"})
    where = {"annotations": {GROUP: "g"}}
    if api is PLUGIN_POD_GROUPS:
        where = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    worker = pod("w", owner=top, **where)
    worker["metadata"]["labels"] = worker["metadata"]["labels"] | {"fault-scheduling": "force"}
    for order in permutations(
        [pod_group("g", 3, top, api), worker, pod("l", owner=launcher, **where)]
    ):
        gang = world(launcher, *order).gangs["ml/g"]
        assert (len(gang.pods), gang.size, gang.problem) == (2, 3, "")
        assert (gang.options.fault_scheduling, gang.options.retry_times) == ("force", 2)


def test_a_known_owners_group_is_not_for_others():
    owner = job()
    cache = world(owner, pod_group("g", 2, owner), pod("intruder", annotations={GROUP: "g"}))
    assert "is another job's" in cache.gangs["ml/intruder"].problem


def test_an_owner_reference_does_not_reach_into_another_namespace():
    victim = workload("apps/v1/Deployment", "web", role(2))
    forged = pod("p", labels={"fault-scheduling": "force"}, owner=victim)
    forged["metadata"]["namespace"] = "elsewhere"
    child = workload("apps/v1/ReplicaSet", "child", role(1), owner=victim)
    child["metadata"]["namespace"] = "elsewhere"
    for order in permutations([victim, forged, child]):
        cache = world(*order)
        gang = cache.gangs.of(cache.gangs.pods[uid_of("p")])
        assert gang.namespace == "elsewhere" and gang.finished
        assert cache.gangs.blueprint(gang).top is None
        assert cache.gangs[f"ml/web-{uid_of('web')}"].pods == ()


@pytest.mark.parametrize("field", ["group", "owner"])
def test_names_are_bounded(field):
    owner = workload("example.com/v1/Thing", "x" * 250_000, {}) if field == "owner" else None
    gang = only(pod("p", annotations={GROUP: "g" * 250_000} if not owner else {}, owner=owner))
    assert len(repr(gang)) < 10_000
    assert owner or "cannot be the name of a PodGroup" in gang.pods[0].problem


# Name -> the workload's labels, then the size and number of the gangs of a Deployment of three.
DEPLOYMENTS = {
    "independent": ({}, 1, 3),
    "training": (ATLAS, 3, 1),
    "a super-pod policy": ({"huawei.com/schedule_policy": "chip2-node16-sp"}, 3, 1),
    "a minimum of one": (ATLAS | {MINIMUM: "1"}, 1, 3),
    "a block each": ({"sp-block": "8", MINIMUM: "1"}, 1, 3),
    "a minimum of two": ({MINIMUM: "2"}, 2, 1),
    "volcano's minimum": ({"scheduling.volcano.sh/group-min-member": "3"}, 3, 1),
}


@pytest.mark.parametrize(("labels", "size", "gangs"), DEPLOYMENTS.values(), ids=list(DEPLOYMENTS))
def test_what_ties_replicas_together(labels, size, gangs):
    gang = only(workload("apps/v1/Deployment", "j", role(3), annotations=labels))
    assert (gang.size, gang.workload.replicas, gang.problem) == (size, gangs, "")


REFUSED = {
    "a minimum in words": (job(annotations={MINIMUM: "two"}), MINIMUM),
    "a minimum above the replicas": (job(annotations={MINIMUM: "3"}), MINIMUM),
    "a misspelt key": (job(annotations={"huawei.com/schedule_polciy": "x"}), "schedule_polciy"),
    "half a soft share": (
        job(labels={"huawei.com/scheduler.softShareDev.hbmQuota": "9"}),
        "aicoreQuota",
    ),
    "a gap in the levels": (
        job(annotations={"huawei.com/affinity-config": "level2=2"}),
        "affinity-config",
    ),
    "partitions": (
        volcano(role(2, partitionPolicy={"networkTopology": {"mode": "hard"}})),
        "partitionPolicy",
    ),
    "tasks that wait for each other": (
        volcano(
            role(1, name="a", dependsOn={"name": ["b"]}),
            role(1, name="b", dependsOn={"name": ["a"]}),
        ),
        "dependsOn",
    ),
}


@pytest.mark.parametrize(("owner", "key"), REFUSED.values(), ids=list(REFUSED))
def test_what_is_not_honoured_is_refused_by_name(owner, key):
    assert key in only(owner).problem


def test_a_pod_groups_priority_class_counts():
    owner = workload("mindxdl.gitee.com/v1/AscendJob", "j", {"replicaSpecs": {"Worker": role(1)}})
    group = pod_group("g", 1, owner, priorityClassName="urgent")
    cache = world(owner, group, pod("p", annotations={GROUP: "g"}, owner=owner))
    assert cache.gangs["ml/g"].priority == 1000
    cache.gangs.set_priority_class("urgent", None)
    assert cache.gangs["ml/g"].priority == 0


TERMS = {
    "nothing": (job(), ("", 0, False)),
    "ours": (
        job(
            annotations={"npusched.io/time-limit": "1d12h", "npusched.io/queue": "a"},
            labels={"npusched.io/preemptible": "true"},
        ),
        ("a", 129600, True),
    ),
    "a deadline": (job(spec={"activeDeadlineSeconds": 60}), ("", 60, False)),
    "a time that is none": (job(annotations={"npusched.io/time-limit": "soon"}), ("", 0, False)),
    "volcano's field": (volcano(role(1), queue="b"), ("b", 0, False)),
    "volcano's default": (volcano(role(1), queue="default"), ("", 0, False)),
    "volcano's annotation": (
        job(annotations={"scheduling.volcano.sh/queue-name": "c"}),
        ("c", 0, False),
    ),
}


@pytest.mark.parametrize(("owner", "want"), TERMS.values(), ids=list(TERMS))
def test_queue_and_time_limit(owner, want):
    gang = only(owner)
    assert (gang.queue, gang.time_limit, gang.preemptible) == want


def mpi(**spec):
    roles = {"Launcher": role(1, 0), "Worker": role(2)}
    return workload("kubeflow.org/v2beta1/MPIJob", "j", {"mpiReplicaSpecs": roles, **spec})


def leader_worker_set(annotations=None, **spec):
    spec["leaderWorkerTemplate"] = {"size": 3, "workerTemplate": template()}
    return workload(
        "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet", "j", spec, annotations=annotations
    )


# Name -> the workload, its gang's size, and the seats whose pods come later.
STAGED = {
    "a launcher at once": (mpi(), 3, set()),
    "a launcher that waits": (mpi(launcherCreationPolicy="WaitForWorkersReady"), 3, {"launcher/0"}),
    "a leader first": (leader_worker_set(startupPolicy="LeaderReady"), 3, {"worker/0", "worker/1"}),
    "an exclusive group": (
        leader_worker_set({LWS + "exclusive-topology": "rack"}),
        3,
        {"worker/0", "worker/1"},
    ),
    "tasks in turn": (
        volcano(role(1, name="a", dependsOn={"name": ["b"]}), role(2, name="b")),
        3,
        {"a/0"},
    ),
    "jobs in turn": (job_set(replicated("a", 1), replicated("b", 1, a="Ready")), 2, {"b/0"}),
    "an initializer is apart": (
        job_set(replicated("a", 1), replicated("b", 2, a="Complete")),
        2,
        set(),
    ),
    "exclusive jobs": (
        job_set(replicated("a", 2, 2), annotations={f"alpha.{JOB_SET}exclusive-topology": "rack"}),
        4,
        {"a/1", "a/3"},
    ),
}


@pytest.mark.parametrize(("owner", "size", "seats"), STAGED.values(), ids=list(STAGED))
def test_a_staged_gang_is_planned_whole(owner, size, seats):
    gang = only(owner)
    assert (len(request_for(gang).members), due(gang), gang.problem) == (
        size,
        size - len(seats),
        "",
    )
    assert {key.rpartition("#")[2] for key in later(gang)} == seats


def test_workers_are_planned_in_their_leaders_domain_and_are_due_once_it_is_bound():
    owner = leader_worker_set({LWS + "exclusive-topology": "rack"})
    term = {"labelSelector": {"matchLabels": {"key": "k"}}, "topologyKey": "rack"}
    spec = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    labels = {LWS + "group-index": "0", LWS + "worker-index": "0", "key": "k"}
    gang = only(owner, pod("j-0", spec=spec, labels=labels, owner=owner))
    members = request_for(gang).members
    assert [m.shape.pod_affinity[0].topology_key for m in members] == ["rack"] * 3
    assert due(gang) == 1
    gang = only(owner, pod("j-0", spec=spec | {"nodeName": "n"}, labels=labels, owner=owner))
    assert (due(gang), later(gang)) == (3, frozenset())


def test_a_gang_that_starts_short_still_gives_each_role_its_minimum():
    owner = volcano(
        role(4, name="w", minAvailable=1), role(1, name="ps", minAvailable=1), minAvailable=3
    )
    pods = [pod(f"j-w-{i}", labels={"volcano.sh/task-spec": "w"}, owner=owner) for i in range(4)]
    assert [member.rank for member in request_for(only(owner, *pods)).members] == [0, 1, 4]


def test_a_backup_shares_its_rank_and_counts_only_once_its_source_is_gone():
    owner = workload("mindxdl.gitee.com/v1/AscendJob", "j", {"replicaSpecs": {"Worker": role(2)}})

    def worker(name, index, node, **notes):
        labels = {KUBEFLOW + "replica-type": "worker", KUBEFLOW + "replica-index": str(index)}
        return pod(name, spec={"nodeName": node}, labels=labels, annotations=notes, owner=owner)

    notes = {"podType": "backup", "backupSourcePodName": "b"}
    old = worker("a", 0, "n0"), worker("b", 1, "n1")
    request = request_for(only(owner, *old, worker("hot", 1, None, **notes)))
    assert ([m.rank for m in request.members], len(request.placed), request.npu_pods) == ([1], 2, 2)
    backup = worker("hot", 1, "n2", **notes)
    assert [each.name for each in only(owner, *old, backup).bound] == ["a", "b"]
    assert [each.name for each in only(owner, old[0], backup).bound] == ["a", "hot"]


def test_ray_has_a_gang_for_each_multi_host_replica_and_spares_its_head():
    groups = role(2, groupName="big", numOfHosts=4), role(3, groupName="small", minReplicas=1)
    owner = ray(*groups, enableInTreeAutoscaling=True)
    labels = {
        "node-type": "worker",
        "group": "big",
        "worker-group-replica-index": "1",
        "replica-host-index": "2",
    }
    host = pod("host", labels={f"ray.io/{k}": v for k, v in labels.items()}, owner=owner)
    cache = world(owner, pod("head", 0, labels={"ray.io/node-type": "head"}, owner=owner), host)
    main, replica = cache.gangs.values()
    assert (main.size, main.spared, main.options.pod_only) == (2, {uid_of("head")}, True)
    assert (replica.name, replica.size, list(replica.ranks.values())) == ("j:big-1", 4, [2])
    assert [gang.part for gang in cache.gangs.replicas_of(main)] == ["", "big-0", "big-1"]


def test_a_train_job_speaks_for_its_job_set():
    top = workload(
        "trainer.kubeflow.org/v1alpha1/TrainJob", "top", {}, labels={"fault-scheduling": "force"}
    )
    inner = job_set(replicated("init", 1), replicated("node", 2, init="Complete"), owner=top)
    child = job(2, "child", owner=inner)
    member = pod(
        "p",
        labels={JOB_SET + "replicatedjob-name": "node"},
        annotations={GROUP: "top"},
        owner=child,
    )
    for order in permutations([top, inner, child, member, pod_group("top", 3, top)]):
        gang = only(*order)
        assert (gang.id, gang.owner.kind, gang.size, gang.problem) == ("ml/top", "TrainJob", 2, "")
        assert gang.options.fault_scheduling == "force" and not gang.finished


FAIL_ON_KILL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
KUEUE = {"kueue.x-k8s.io/queue-name": "team"}
# Name -> the workload, whether a restart suspends it, and whether an eviction could end it.
RESTARTS = {
    "a job": (job(), True, False),
    "a cron job's": (job(owner=workload("batch/v1/CronJob", "c", {})), True, False),
    "a workflow's": (job(owner=workload("example.com/v1/Flow", "f", {})), False, False),
    "under kueue": (job(labels=KUEUE), False, False),
    "one replica of two": (
        workload("batch/v1/Job", "j", {"parallelism": 2, "template": template()}),
        False,
        False,
    ),
    "a fatal exit code": (job(spec={"podFailurePolicy": {"rules": [FAIL_ON_KILL]}}), True, True),
    "pytorch": (pytorch("Never"), True, False),
    "pytorch under kueue": (pytorch("Never", labels=KUEUE), False, True),
    "pytorch that restarts pods, under kueue": (pytorch(labels=KUEUE), False, False),
    "mpi": (mpi(), True, False),
    "a ray job": (ray(role(1, groupName="g"), kind="RayJob"), False, False),
    "a ray job's head on chips": (ray(head=8, kind="RayJob"), False, True),
}


@pytest.mark.parametrize(("owner", "suspends", "last"), RESTARTS.values(), ids=list(RESTARTS))
def test_how_it_restarts(owner, suspends, last):
    cache = world(owner)
    (gang,) = cache.gangs.values()
    control = cache.workloads.control(gang)
    assert (control.status().suspends, gang.eviction_would_fail_job) == (suspends, last)
    assert [reason for reason, _ in control.warnings()] == ["RestartNotFree"] * last


def test_kueues_workload_shows_that_it_manages_a_job_without_its_label():
    cache = world(owner := job())
    admission = workload("kueue.x-k8s.io/v1beta2/Workload", "w", {"active": False}, owner=owner)
    for uid in cache.gangs.lineage.admissions.apply(kueue.RESOURCES[1], admission):
        cache.gangs.owner_changed(uid)
    status = cache.workloads.control(*cache.gangs.values()).status()
    assert (status.suspends, status.halted) == (False, True)


def test_a_kind_that_one_deleted_pod_would_fail_restarts_whole():
    options = only(pytorch("Never", labels={"pod-rescheduling": "on"})).options
    assert not options.pod_rescheduling and "restartPolicy is Never" in options.warnings[0]


def test_the_first_matching_failure_rule_decides():
    own_code = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    lists = [own_code], [IGNORE, FAIL_ON_KILL], [FAIL_ON_KILL, IGNORE]
    fatal = [bool(fatal_rule({"podFailurePolicy": {"rules": rules}})) for rules in lists]
    assert fatal == [False, False, True]


def test_jobs_are_not_suspended_where_kubernetes_would_wedge_them():
    releases = (31, 0), (32, 9), (32, 10), (33, 5), (34, 1), (34, 2), (35, 0)
    assert [can_resume(*each) for each in releases] == [True, False, True, False, False, True, True]


def test_pods_wait_while_their_kind_is_unreadable():
    cache = world(pod("p", owner=pytorch()), pod("q", annotations={GROUP: "g"}))
    for resource in (POD_GROUPS, Resource("kubeflow.org/v1", "pytorchjobs")):
        cache.gangs.set_unreadable(resource, f"no right to {resource.plural}")
    gangs = list(cache.gangs.values())
    assert {g.problem for g in gangs} == {"no right to pytorchjobs", "no right to podgroups"}
    assert not any(gang.finished for gang in gangs)


def test_a_pod_that_is_resized_in_place_counts_at_its_new_size():
    def sized(cpus, generation):
        item = pod("p", spec={"nodeName": "n"})
        item["metadata"]["generation"] = generation
        item["spec"]["containers"] = [
            {"name": "c", "resources": {"requests": {"cpu": cpus, NPU: 8}}}
        ]
        return item

    assert dict(only(sized(150, 1), sized(20, 2)).pods[0].shape.requests)["cpu"] == 20_000


def test_spans():
    kept = without(
        [range(5), range(8, 10**9)], [range(1, 2), range(4, 9), range(5, 6), range(11, 12)]
    )
    assert kept == (range(1), range(2, 4), range(9, 11), range(12, 10**9))
    assert first(kept, 4) == (range(1), range(2, 4), range(9, 10))


def test_plan_does_not_pass_over_a_workload_that_it_cannot_read(tmp_path):
    path = tmp_path / "jobs.yaml"
    path.write_text(yaml.safe_dump_all([job(), workload("apps/v1/deployment", "web", role(1))]))
    with pytest.raises(FileError, match="document 2 asks for NPUs"):
        workloads_in(path, read_manifests(path), "ml")


def test_a_huge_gang_with_one_pod_is_incomplete_and_asks_for_no_more():
    owner = job(20000)
    gang = only(owner, pod("p", owner=owner))
    assert len(request_for(gang).members) == 1
    assert waiting_of(
        gang, request_for(gang), Standing(), 0, gang.pods[0]
    ).cannot_start == Incomplete(1, 20000)


def test_exclusive_jobs_are_planned_a_domain_each_before_their_pods_exist():
    exclusive = {f"alpha.{JOB_SET}exclusive-topology": "rack"}
    gang = only(job_set(replicated("a", 2, 2), annotations=exclusive))
    room = {"pods": 9, NPU: 8}
    names = ["a0", "b0", "b1", "c0", "c1", "c2", "d0"]
    nodes = {n: Node(n, NPU, 0xFF, 0xFF, labels={"rack": n[0]}, room=room) for n in names}
    placements = plan(request_for(gang), nodes, PlacementPolicy()).placements
    racks = "".join(p.node[0] for p in sorted(placements, key=lambda p: p.member.rank))
    assert racks in ("bbcc", "ccbb")
