"""Each kind of workload through start, chip fault, preemption, crash and completion."""

import pytest

from e2e.conformance.kinds import KINDS, SCHEDULER, outcome
from e2e.conformance.steps import break_a_chip, npu_pods, preempt, seated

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
