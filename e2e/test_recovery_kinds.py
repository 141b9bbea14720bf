"""Restarting, stopping and shrinking the kinds of workload other than a batch Job."""

import signal
from pathlib import Path

import pytest
import yaml

from e2e.conformance.kinds import KINDS, SCHEDULER, holds, outcome
from e2e.conformance.steps import npu_pods, seated, uids
from npu_sandbox import manifests
from npu_sandbox.client import path_of
from npu_sandbox.layout import is_running

EXAMPLES = Path(__file__).parents[1] / "examples"
SPENT = {"fault-retry-times": "-1"}


@pytest.fixture(autouse=True)
def controllers(cluster):
    cluster.standins()
    cluster.configure({"restarts": {"shrinkAfterSeconds": 1}})


def start(cluster, kind, nodes, **options):
    """Run the example, with these annotations in place of its labels of the same name."""
    cluster.add_nodes(nodes)
    *others, workload = yaml.safe_load_all((EXAMPLES / f"{kind}.yaml").read_text())
    meta = workload["metadata"]
    meta["labels"] = {key: value for key, value in meta["labels"].items() if key not in options}
    meta["annotations"] = meta.get("annotations", {}) | options
    return cluster.apply(yaml.safe_dump_all([*others, workload]))[-1], cluster.running("", 2)


@pytest.mark.parametrize(
    "kind",
    ["statefulset", "volcano-job", "ascend-job", "pytorch-job", "jobset", "leader-worker-set"],
)
def test_it_comes_back(cluster, kind):
    _, before = start(cluster, kind, 3)
    cluster.nodes.fault(before[1].node, "node")
    assert cluster.running("", 2, replacing=before)[0].node == before[0].node


def test_a_spent_job_of_any_kind_fails_frees_its_chips_and_keeps_its_pods(cluster):
    """All at once, each with a container that the kubelet has restarted in place."""
    cluster.configure(scheduler_names=(SCHEDULER,))
    kinds = [name for name, kind in KINDS.items() if not kind.serves] + ["RayJob"]
    cluster.add_nodes(2 * len(kinds))
    labels, jobs = {"fault-scheduling": "force"}, {}
    for name in kinds:
        *others, job = KINDS[name].manifests(restart="OnFailure", labels=labels)
        job["metadata"] |= {"name": f"{name.lower()}-work", "annotations": SPENT}
        if name == "JobSet":
            job["spec"]["failurePolicy"] = {"maxRestarts": 5}
        jobs[name] = [cluster.create(each) for each in (*others, job)][-1]
    before = seated(cluster, 2 * len(kinds))
    for pod in before[::2]:
        cluster.crash(pod["metadata"]["name"])
    for name, job in jobs.items():
        cluster.wait(lambda job=job: outcome(cluster.get(job)) == "failed", f"{name} to fail")
    cluster.wait(lambda: not any(map(is_running, npu_pods(cluster))), "every pod to end")
    left = uids(cluster.pods())
    lost = {pod["metadata"]["name"] for pod in before if pod["metadata"]["uid"] not in left}
    assert {name.partition("-")[0] for name in lost} <= {"rayjob"}
    cluster.job("next", 2 * len(kinds), scheduler=SCHEDULER)
    cluster.running("next", 2 * len(kinds))


def test_a_cron_jobs_next_run_starts_once_one_has_spent_its_retries(cluster):
    """The controller makes up for the latest run that it missed, so no minute need pass."""
    cluster.add_nodes(2)
    meta = {"labels": {"fault-scheduling": "force"}, "annotations": SPENT}
    job = manifests.indexed_job(meta | {"name": "run"}, 2, manifests.template(8))
    spec = {"schedule": "0 0 1 1 *", "concurrencyPolicy": "Forbid", "suspend": True}
    spec["jobTemplate"] = {"metadata": meta, "spec": job["spec"]}
    head = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
    cron = cluster.create(head | {"spec": spec})

    def miss_a_run(schedule):
        missed = {"status": {"lastScheduleTime": "2020-06-01T00:00:00Z"}}
        cluster.api.patch(cluster.path(cron) + "/status", missed)
        cluster.patch(cron, {"spec": {"schedule": schedule, "suspend": False}})

    miss_a_run("0 0 1 1 *")
    first = cluster.running("", 2)
    [run] = cluster.api.items(path_of("batch/v1", "Job", cluster.namespace))
    cluster.wait(lambda: cluster.get(cron)["status"].get("active"), "the run to be noted")
    miss_a_run("0 0 1 2 *")
    cluster.wait(lambda: cluster.events(reason="JobAlreadyActive"), "the next run to be held back")
    cluster.finish(first[1].pod)
    cluster.running("", 2, replacing=first)
    assert holds(cluster.get(job | run), "Failed")
    assert {seat.uid for seat in first.values()} <= uids(cluster.pods())


@pytest.mark.parametrize(
    ("retries", "reason", "charged"), [("-1", "RetriesExhausted", 0), ("3", "Rescheduling", 1)]
)
def test_a_crash_counts_though_the_controller_replaced_the_pod_first(
    cluster, retries, reason, charged
):
    _, before = start(cluster, "pytorch-job", 2, **{"fault-retry-times": retries})
    cluster.operator.send(signal.SIGSTOP)
    try:
        cluster.finish(before[1].pod)
        cluster.running("", 2, replacing={1: before[1]})
    finally:
        cluster.operator.send(signal.SIGCONT)
    cluster.wait(lambda: cluster.events(reason=reason), "the Event")
    assert cluster.state("pytorch-job")["charged"] == charged


@pytest.mark.parametrize("kind", ["statefulset", "volcano-job"])
def test_an_elastic_one_comes_back_smaller(cluster, kind):
    _, before = start(cluster, kind, 2, **{"elastic-scheduling": "on"})
    cluster.nodes.fault(before[1].node, "node")
    assert cluster.running("", 1, replacing=before)[0].node == before[0].node


def test_a_failure_policy_can_tell_our_stop_from_a_failure(cluster):
    cluster.add_nodes(3)
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}},
    ]
    slow = {"sandbox.npusched.io/terminate-seconds": "2"}
    policy = {"podFailurePolicy": {"rules": rules}, "backoffLimit": 0}
    cluster.job(
        "train", 2, labels={"fault-scheduling": "grace"}, job_spec=policy, pod_annotations=slow
    )
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[1].node)

    def leaving():
        pods = [pod for pod in cluster.pods() if "deletionTimestamp" in pod["metadata"]]
        return len(pods) == 2 and pods

    for pod in cluster.wait(leaving, "both pods to be stopping"):
        assert "DisruptionTarget" in {each["type"] for each in pod["status"]["conditions"]}
    cluster.running("train", 2, replacing=before)


def test_a_pod_group_of_an_unknown_owner_advances_and_says_why_it_waits(cluster):
    cluster.add_nodes(1)
    parent = cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "top"}})
    ref = {"apiVersion": "v1", "kind": "ConfigMap", "name": "top", "uid": parent["metadata"]["uid"]}
    head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    meta = {"name": "group", "ownerReferences": [ref | {"controller": True}]}
    group = cluster.create(head | {"metadata": meta, "spec": {"minMember": 2}})

    def status():
        found = cluster.get(group).get("status", {})
        return found.get("phase"), [each.get("reason") for each in found.get("conditions") or ()]

    def member(name, chips):
        return cluster.pod(name, chips, annotations={"scheduling.k8s.io/group-name": "group"})

    cluster.wait(lambda: status() == ("Inqueue", []), "it to be admitted")
    member("a", 8)
    wrong = member("b", 99)
    cluster.wait(lambda: status() == ("Inqueue", ["JobValidateFailed"]), "the invalid size")
    cluster.delete(wrong, force=True)
    member("c", 8)
    cluster.wait(lambda: status() == ("Inqueue", ["NodePredicateFailed"]), "the lack of room")
    cluster.add_nodes(1)
    cluster.wait(lambda: status() == ("Running", [None]), "it to run")
