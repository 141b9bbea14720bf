"""Each kind of workload through start, chip fault, preemption, crash and completion."""

import pytest

from e2e.conformance.kinds import KINDS, SCHEDULER, outcome
from e2e.conformance.steps import break_a_chip, npu_pods, preempt, seated, uids
from npu_sandbox.client import path_of

RECOVERS = {"fault-scheduling": "force", "fault-retry-times": "3"}
# Infer Operator restarts its instances itself, once the scheduler has marked a pod.
LABELS = {"InstanceSet": RECOVERS | {"fault-scheduling": "external-force"}}


def submit(cluster, controllers, name, restart):
    controllers(*KINDS[name].peers)
    cluster.configure(scheduler_names=(SCHEDULER,))
    cluster.add_nodes(3)
    objects = KINDS[name].manifests(restart=restart, labels=LABELS.get(name, RECOVERS))
    if name == "InstanceSet":  # Infer Operator looks for the retries on the pod itself
        objects[-1]["spec"]["spec"]["template"]["metadata"]["labels"] |= LABELS[name]
    return [cluster.create(each) for each in objects][-1]


@pytest.mark.parametrize("name", KINDS)
def test_faults_and_preemption_spend_none_of_its_budget(cluster, controllers, name):
    workload = submit(cluster, controllers, name, "Never")
    pods = seated(cluster)
    for _ in range(2):
        pods = break_a_chip(cluster, pods)
    pods = preempt(cluster, pods, nodes=3)
    assert not outcome(cluster.get(workload))
    if KINDS[name].serves:
        cluster.delete(workload)
        cluster.wait(lambda: not npu_pods(cluster), "its pods to go")
        return

    def finished():
        for pod in cluster.pods():
            if pod["status"]["phase"] == "Running" and "launcher" in pod["metadata"]["name"]:
                cluster.finish(pod["metadata"]["name"], 0)
        return outcome(cluster.get(workload))

    for pod in pods if name != "MPIJob" else ():  # an MPIJob ends with its launcher
        cluster.finish(pod["metadata"]["name"], 0)
    assert cluster.wait(finished, "it to end") == "succeeded"
    cluster.job("next", 3, scheduler=SCHEDULER)
    cluster.running("next", 3)


@pytest.mark.parametrize("name", KINDS)
def test_a_crashed_container_restarts_the_gang(cluster, controllers, name):
    workload = submit(cluster, controllers, name, "OnFailure")
    pods = seated(cluster)
    cluster.crash(pods[1]["metadata"]["name"])
    seated(cluster, replacing=pods)
    assert not outcome(cluster.get(workload))


@pytest.mark.parametrize("restarts", [0, 5])
def test_a_spent_job_set_keeps_the_pods_of_jobs_that_it_deletes(cluster, controllers, restarts):
    """One Job fails while the other's pod is still ending, so the JobSet fails or starts anew."""
    controllers("jobset")
    cluster.configure(scheduler_names=(SCHEDULER,))
    cluster.add_nodes(2)
    [job_set] = KINDS["JobSet"].manifests(restart="OnFailure", labels={"fault-scheduling": "force"})
    job_set["metadata"]["annotations"] = {"fault-retry-times": "-1"}
    job_set["spec"]["failurePolicy"] = {"maxRestarts": restarts}
    job_set = cluster.create(job_set)
    quick, slow = seated(cluster)
    never = {"sandbox.npusched.io/terminate-seconds": "never"}
    cluster.patch(slow, {"metadata": {"annotations": never}})
    cluster.crash(slow["metadata"]["name"])
    cluster.wait(lambda: cluster.get(quick)["status"]["phase"] == "Failed", "one pod to end")
    job = path_of("batch/v1", "Job", cluster.namespace, _owners(quick)["Job"])
    cluster.api.patch(job, {"spec": {"activeDeadlineSeconds": 1}})
    cluster.wait(lambda: "Job" not in _owners(cluster.get(slow)), "the other Job to be deleted")
    cluster.finish(slow["metadata"]["name"])
    cluster.wait(lambda: outcome(cluster.get(job_set)) == "failed", "the JobSet to fail")
    cluster.job("next", 2, scheduler=SCHEDULER)
    cluster.running("next", 2)
    for pod in map(cluster.get, (quick, slow)):
        assert pod["status"]["phase"] == "Failed"
        assert "deletionTimestamp" not in pod["metadata"]
    cluster.delete(job_set)
    cluster.wait(lambda: uids(cluster.pods()).isdisjoint(uids([quick, slow])), "its pods to go")


def _owners(pod):
    return {owner["kind"]: owner["name"] for owner in pod["metadata"]["ownerReferences"]}
