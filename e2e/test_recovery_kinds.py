"""Restarting, stopping and shrinking the kinds of workload other than a batch Job."""

import signal
from pathlib import Path

import pytest
import yaml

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


# The pods of the other kinds restart their containers in place, and never end as Failed.
@pytest.mark.parametrize("kind", ["pytorch-job", "jobset"])
def test_a_spent_budget_frees_its_chips(cluster, kind):
    _, before = start(cluster, kind, 2, **SPENT)
    cluster.finish(before[1].pod)
    cluster.wait(lambda: cluster.events(reason="RetriesExhausted"), "the Event")
    cluster.job("next", 2)
    cluster.running("next", 2)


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


def test_a_spent_volcano_job_is_aborted(cluster):
    job, before = start(cluster, "volcano-job", 2, **SPENT)
    cluster.finish(before[1].pod)
    cluster.wait(lambda: cluster.get(job)["status"]["state"]["phase"] == "Aborted", "the abort")
    cluster.wait(lambda: not cluster.state("volcano-job")["halting"], "the halt to be seen")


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
