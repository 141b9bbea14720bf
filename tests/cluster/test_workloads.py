"""Identity, gang size and ranks, for each kind of workload."""

from itertools import permutations

import pytest

from npu_core.recovery.state import GangState, Incident, IncidentPod
from npu_core.scheduling.eligibility import Standing, waiting_of
from npu_core.scheduling.reasons import Restarting
from npu_core.scheduling.requests import request_for
from tests.cluster.objects import meta, new_cache, pod, template, uid_of, workload

ATLAS = {"ring-controller.atlas": "ascend-910b"}
INDEXED = {"completionMode": "Indexed", "template": template()}
FOUR = {"replicas": 4, "template": template()}
LWS = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
GROUP = "scheduling.k8s.io/group-name"


def replicas(count, chips=8):
    return {"replicas": count, "template": template(chips)}


def only_job(*owners, pods=()):
    cache = new_cache()
    for owner in owners:
        cache.gangs.set_owner(owner)
    for each in pods:
        cache.learn_pod(each)
    (job,) = cache.gangs.values()
    return job


# Name -> the workload, its gang size, and the ranks of its seats.
SIZES = {
    "indexed": (
        workload("batch/v1/Job", "j", INDEXED | {"parallelism": 3, "completions": 3}),
        3,
        [0, 1, 2],
    ),
    "fewer unfinished indexes": (
        workload(
            "batch/v1/Job",
            "j",
            INDEXED | {"parallelism": 6, "completions": 6},
            {"completedIndexes": "0-2,4"},
        ),
        2,
        [3, 5],
    ),
    "plain job": (
        workload("batch/v1/Job", "j", {"parallelism": 2, "template": template()}),
        1,
        [0],
    ),
    "deployment": (workload("apps/v1/Deployment", "j", FOUR), 1, [0]),
    "training deployment": (
        workload("apps/v1/Deployment", "j", FOUR, labels=ATLAS),
        4,
        [0, 1, 2, 3],
    ),
    "overridden": (
        workload("apps/v1/StatefulSet", "j", FOUR, annotations={"npusched.io/gang-size": " 2 "}),
        2,
        [0, 1, 2, 3],
    ),
    "vcjob ranks run on across tasks": (
        workload(
            "batch.volcano.sh/v1alpha1/Job",
            "j",
            {
                "minAvailable": 3,
                "tasks": [replicas(2) | {"name": "a"}, replicas(2) | {"name": "b"}],
            },
        ),
        3,
        [0, 1, 2, 3],
    ),
    "acjob with a leader that has no NPUs": (
        workload(
            "mindxdl.gitee.com/v1/AscendJob",
            "j",
            {"replicaSpecs": {"Worker": replicas(2), "Scheduler": replicas(1, 0)}},
        ),
        3,
        [-1, 0, 1],
    ),
    "pytorchjob": (
        workload(
            "kubeflow.org/v1/PyTorchJob",
            "j",
            {"pytorchReplicaSpecs": {"Worker": replicas(2), "Master": replicas(1)}},
        ),
        3,
        [0, 1, 2],
    ),
    "jobset": (
        workload(
            "jobset.x-k8s.io/v1alpha2/JobSet",
            "j",
            {
                "replicatedJobs": [
                    {"name": "w", "replicas": 2, "template": {"spec": INDEXED | {"parallelism": 2}}}
                ]
            },
        ),
        4,
        [0, 1, 2, 3],
    ),
    "leaderworkerset": (
        workload(
            LWS,
            "j",
            {"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template()}},
        ),
        2,
        [0, 1],
    ),
}


@pytest.mark.parametrize(("owner", "size", "ranks"), SIZES.values(), ids=list(SIZES))
def test_size_and_ranks(owner, size, ranks):
    job = only_job(owner)
    assert (job.id, job.problem) == (f"ml/j-{uid_of('j')}", "")
    assert (job.size, [seat.rank for seat in job.seats]) == (size, ranks)


def test_a_pod_finds_its_job_in_whatever_order_things_arrive():
    group = {"size": 2, "workerTemplate": template()}
    top = workload(LWS, "serve", {"leaderWorkerTemplate": group})
    leader = {"apiVersion": "v1", "kind": "Pod", "metadata": meta("serve-0")}
    prefix = "leaderworkerset.sigs.k8s.io/"
    workers = workload(
        "apps/v1/StatefulSet", "set", replicas(1), labels={prefix + "name": "serve"}, owner=leader
    )
    labels = {prefix + "group-index": "0", prefix + "worker-index": "1"}
    for order in permutations([top, workers, pod("serve-0-1", labels=labels, owner=workers)]):
        cache = new_cache()
        for item in order:
            (cache.gangs.set_owner if "kind" in item else cache.learn_pod)(item)
        (job,) = cache.gangs.values()
        assert (job.name, list(job.ranks.values())) == ("serve", [1])


def test_labels_count_on_the_owner_and_the_pods_but_must_agree():
    owner = workload("batch/v1/Job", "j", INDEXED, labels={"fault-scheduling": "Grace"})
    agreeing = pod("a", labels={"fault-scheduling": "grace", "fault-retry-times": "3"}, owner=owner)
    options = only_job(owner, pods=[agreeing]).options
    assert (options.fault_scheduling, options.retry_times) == ("grace", 3)
    options = only_job(
        owner, pods=[pod("a", labels={"fault-scheduling": "force"}, owner=owner)]
    ).options
    assert options.fault_scheduling == "off" and "differs within the job" in options.warnings[0]


@pytest.mark.parametrize("where", ["annotations", "labels"])
def test_a_pod_cannot_name_its_way_into_anothers_job(where):
    cache, name = new_cache(), f"j-{uid_of('j')}"
    cache.gangs.set_owner(workload("batch/v1/Job", "j", INDEXED))
    key = GROUP if where == "annotations" else "npusched.io/gang"
    cache.learn_pod(pod("intruder", **{where: {key: name}}))
    assert cache.gangs[f"ml/{name}"].pods == ()


def test_unranked_pods_fill_the_lowest_vacant_ranks():
    owner = workload("apps/v1/ReplicaSet", "j", FOUR, labels=ATLAS)
    bound = pod("old", annotations={"hccl/rankIndex": "1"}, spec={"nodeName": "n"}, owner=owner)
    job = only_job(owner, pods=[bound, pod("new", owner=owner)])
    assert [member.rank for member in request_for(job).members] == [0, 2, 3]


PROBLEMS = {
    "over the limit": (
        workload("batch/v1/Job", "j", INDEXED | {"parallelism": 10**5, "completions": 10**5}),
        "over the limit of 20000",
    ),
    "more than there are": (
        workload("apps/v1/Deployment", "j", FOUR, annotations={"npusched.io/gang-size": "5"}),
        "lower the gang size",
    ),
    "not a number": (
        workload("batch/v1/Job", "j", INDEXED, annotations={"sp-block": "1e3"}),
        "sp-block '1e3' is not valid",
    ),
    "malformed": (
        workload("batch.volcano.sh/v1alpha1/Job", "j", {"tasks": [replicas(1), "oops"]}),
        "its spec is malformed",
    ),
}


@pytest.mark.parametrize(("owner", "problem"), PROBLEMS.values(), ids=list(PROBLEMS))
def test_problems_name_the_cause(owner, problem):
    assert problem in only_job(owner).problem


def test_a_bare_gang_needs_both_its_name_and_its_size():
    unsized = pod("p", labels={"npusched.io/gang": "g"})
    unnamed = pod("p", annotations={"npusched.io/gang-size": "2"})
    assert "needs the annotation" in only_job(pods=[unsized]).problem
    assert "needs the label" in only_job(pods=[unnamed]).problem


def test_a_replacement_waits_while_doomed_pods_of_its_gang_still_run():
    owner = workload("apps/v1/ReplicaSet", "j", FOUR, labels=ATLAS)
    old, new = pod("old", spec={"nodeName": "n"}, owner=owner), pod("new", owner=owner)
    doomed = IncidentPod(uid_of("old"), "old", "n", target=True)
    state = GangState("ml/j", incident=Incident(1, "CardUnhealthy", 0, (doomed,)))

    def must_wait():
        gang = only_job(owner, pods=[old, new])
        return waiting_of(gang, request_for(gang), Standing(state), 0).cannot_start == Restarting()

    assert must_wait()
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert not must_wait()


def test_an_old_pod_does_not_make_a_bare_gang_older():
    old, new = (pod(name, labels={"npusched.io/gang": "g"}) for name in ("old", "new"))
    old["metadata"]["creationTimestamp"] = "1970-01-01T00:00:10Z"
    new["metadata"]["creationTimestamp"] = "1970-01-01T00:00:50Z"
    assert only_job(pods=[old, new]).created == 50


def test_counts_written_as_text_are_read():
    spec = INDEXED | {"parallelism": "4", "completions": " 4 "}
    assert only_job(workload("batch/v1/Job", "j", spec)).size == 4
