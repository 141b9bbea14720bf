"""A job that the real Kueue has admitted. Kueue resumes any that someone else suspends."""

import pytest

from e2e.conformance.kinds import KINDS, SCHEDULER, holds, outcome, resource
from e2e.conformance.steps import break_a_chip, npu_pods, preempt, seated
from npu_sandbox.client import path_of
from npu_sandbox.layout import is_running
from npu_sandbox.standins.crds import KUEUE_WORKLOAD

KUEUE = KUEUE_WORKLOAD[0]


@pytest.fixture(params=["Job", "JobSet"])
def submit(request, cluster, controllers, real):
    if not real:
        pytest.skip("Kueue has no stand-in")
    controllers("kueue", "jobset")
    cluster.configure(scheduler_names=(SCHEDULER,))
    cluster.add_nodes(3)
    name, npu = cluster.prefix, "huawei.com/Ascend910"
    flavor = {"name": name, "resources": [{"name": npu, "nominalQuota": 16}]}
    quota = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": [npu], "flavors": [flavor]}],
    }
    cluster.create(resource((KUEUE, "ResourceFlavor"), {}, name))
    cluster.create(resource((KUEUE, "ClusterQueue"), quota, name))
    cluster.create(resource((KUEUE, "LocalQueue"), {"clusterQueue": name}, "team"))

    def create(retries):
        labels = {"kueue.x-k8s.io/queue-name": "team", "fault-scheduling": "force"}
        labels["fault-retry-times"] = retries
        return cluster.create(*KINDS[request.param].manifests(restart="OnFailure", labels=labels))

    return create


def workload(cluster):
    [found] = cluster.api.items(path_of(*KUEUE_WORKLOAD, cluster.namespace))
    return found


def test_it_keeps_its_admission_through_faults_and_preemption(cluster, submit):
    job = submit(retries="3")
    pods = preempt(cluster, break_a_chip(cluster, seated(cluster)), nodes=3)
    assert holds(workload(cluster), "Admitted")
    for pod in pods:
        cluster.finish(pod["metadata"]["name"], 0)
    assert cluster.wait(lambda: outcome(cluster.get(job)), "it to end") == "succeeded"


def test_a_spent_job_fails_and_frees_its_quota(cluster, submit):
    job = submit(retries="1")
    pods = seated(cluster)
    cluster.crash(pods[0]["metadata"]["name"])
    cluster.crash(seated(cluster, replacing=pods)[0]["metadata"]["name"])
    assert cluster.wait(lambda: outcome(cluster.get(job)), "it to end") == "failed"
    cluster.wait(lambda: holds(workload(cluster), "Finished"), "its quota to be freed")
    cluster.wait(lambda: not any(map(is_running, npu_pods(cluster))), "its pods to end")
