"""What npusched relies on in each controller, shown without npusched.

These run on the stand-ins and on the real programs alike, which keeps the two in agreement.
"""

import pytest

from e2e.conformance import kinds
from e2e.conformance.kinds import KINDS, NAME, outcome, resource, template
from e2e.conformance.steps import uids
from npu_sandbox.client import path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.layout import is_running
from npu_sandbox.standins import crds

GROUP = "scheduling.k8s.io/group-name"
LWS = "leaderworkerset.sigs.k8s.io"


class Site:
    """The least that a scheduler does: it admits every PodGroup, and binds every pod."""

    def __init__(self, cluster):
        self.cluster = cluster
        [self.node] = cluster.add_nodes(1, "cpu")
        cluster.waived.add(2)

    def submit(self, objects):
        return [self.cluster.create(each) for each in objects][-1]

    def groups(self):
        return self.cluster.api.items(path_of(*crds.POD_GROUP, self.cluster.namespace))

    def schedule(self):
        for group in self.groups():
            if group.get("status", {}).get("phase") != "Inqueue":
                self._try("PATCH", self.cluster.path(group), {"status": {"phase": "Inqueue"}})
        for pod in self.cluster.pods():
            if not pod["spec"].get("nodeName") and not pod["spec"].get("schedulingGates"):
                binding = {
                    "metadata": {"name": pod["metadata"]["name"]},
                    "target": {"name": self.node},
                }
                self._try("POST", f"{self.cluster.path(pod)}/binding", binding)

    def until(self, condition, what):
        return self.cluster.wait(lambda: self.schedule() or condition(), what)

    def running(self, count, replacing=()):
        """Wait for `count` running pods, none of them in `replacing`. Returns them by name."""

        def ready():
            pods = list(filter(is_running, self.cluster.pods()))
            return len(pods) == count and uids(pods).isdisjoint(uids(replacing)) and pods

        return sorted(self.until(ready, f"{count} pods"), key=lambda pod: pod["metadata"]["name"])

    def ends(self, job):
        return self.until(lambda: outcome(self.cluster.get(job)), "the job to end")

    def _try(self, method, path, body):
        try:
            self.cluster.sandbox.api.request(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


@pytest.fixture
def site(bare_cluster):
    return Site(bare_cluster)


def owners(cluster, item):
    while references := item["metadata"].get("ownerReferences"):
        owner = references[0]
        yield owner["kind"]
        item = cluster.api.get(
            path_of(owner["apiVersion"], owner["kind"], cluster.namespace, owner["name"])
        )


@pytest.mark.parametrize("name", KINDS)
def test_owners_and_pod_groups(site, controllers, name):
    kind = KINDS[name]
    controllers(*kind.peers)
    site.submit(kind.manifests(chips=0))
    worker = site.running(kind.pod_group[1] if kind.pod_group else 2)[-1]
    assert tuple(owners(site.cluster, worker)) == kind.owners

    def group():
        joined = site.cluster.get(worker)["metadata"].get("annotations", {}).get(GROUP)
        return next((each for each in site.groups() if each["metadata"]["name"] == joined), None)

    found = site.until(group, "the worker's PodGroup")
    described = found["metadata"]["ownerReferences"][0]["kind"], found["spec"]["minMember"]
    assert described == (kind.pod_group or (kind.owners[0], 1))


def test_a_volcano_job_fails_when_evictions_reach_max_retry(site, controllers):
    controllers()
    job = site.submit(kinds.volcano_job(template(0), max_retry=2))
    first = site.running(2)
    site.cluster.delete(first[0])
    site.cluster.delete(site.running(2, replacing=first)[0])
    assert site.ends(job) == "failed"
    assert site.cluster.get(job)["status"]["retryCount"] == 2


@pytest.mark.parametrize(
    "mark",
    [{"volcano.sh/controller-out-of-sync": "true"}, {"volcano.sh/job-version": "-1"}],
    ids=["out-of-sync", "old-version"],
)
def test_volcano_ignores_the_deletion_of_a_marked_pod(site, controllers, mark):
    controllers()
    job = site.submit(kinds.volcano_job(template(0)))
    pod, other = site.running(2)
    site.cluster.patch(pod, {"metadata": {"annotations": mark}})
    if "volcano.sh/job-version" in mark:  # the other mark makes Volcano delete the pod itself
        site.cluster.delete(pod)
    assert uids(site.running(2, replacing=[pod])) > uids([other])
    assert not site.cluster.get(job)["status"].get("retryCount")


def test_a_command_aborts_a_volcano_job(site, controllers):
    controllers()
    job = site.submit(kinds.volcano_job(template(0)))
    site.running(2)
    target = {"apiVersion": job["apiVersion"], "kind": "Job", "name": NAME}
    command = {"apiVersion": crds.VOLCANO_COMMAND[0], "kind": "Command", "action": "AbortJob"}
    command |= {"metadata": {"name": "stop"}, "target": target | {"uid": job["metadata"]["uid"]}}
    command = site.cluster.create(command)
    site.until(lambda: site.cluster.get(job)["status"]["state"]["phase"] == "Aborted", "the abort")
    site.until(lambda: not site.cluster.pods(), "its pods to go")
    assert not site.cluster.get(command)


def test_ascend_operator_counts_only_pods_of_the_current_version(site, controllers):
    controllers("ascend-operator")
    job = site.submit(kinds.ascend_job(template(0)))
    pod = site.running(2)[1]
    for _ in range(2):
        site.cluster.patch(pod, {"metadata": {"labels": {"version": "1000000"}}})
        site.cluster.delete(pod)
        pod = site.running(2, replacing=[pod])[1]
    assert pod["metadata"]["labels"]["version"] == "0"
    site.cluster.delete(pod)
    pod = site.running(2, replacing=[pod])[1]
    assert pod["metadata"]["labels"]["version"] == "1"
    site.cluster.delete(pod)
    assert site.ends(job) == "failed"


@pytest.mark.parametrize(
    "policy", [{"queue": "absent"}, {"minAvailable": 2}], ids=["absent", "unnamed"]
)
def test_an_ascend_job_needs_its_queue(site, controllers, real, policy):
    if not real and "queue" not in policy:
        pytest.skip("the stand-in takes the default Queue")
    controllers("ascend-operator")
    [job] = kinds.ascend_job(template(0))
    job["spec"]["runPolicy"] = {"schedulingPolicy": policy}
    assert site.ends(site.submit([job])) == "failed"


@pytest.mark.parametrize("name", ["AscendJob", "PyTorchJob", "JobSet", "TrainJob"])
def test_one_failed_pod_ends_the_job(site, controllers, name):
    controllers(*KINDS[name].peers)
    job = site.submit(KINDS[name].manifests(chips=0))
    site.cluster.crash(site.running(2)[1]["metadata"]["name"])
    assert site.ends(job) == "failed"


def test_a_pytorch_job_survives_suspension_but_not_a_deleted_pod(site, controllers):
    controllers("training-operator")
    job = site.submit(KINDS["PyTorchJob"].manifests(chips=0))
    first = site.running(2)
    site.cluster.patch(job, {"spec": {"runPolicy": {"suspend": True}}})
    site.until(lambda: not site.cluster.pods(), "its pods to go")
    site.cluster.patch(job, {"spec": {"runPolicy": {"suspend": False}}})
    worker = site.running(2, replacing=first)[1]
    slow = {"sandbox.npusched.io/terminate-seconds": "never"}
    site.cluster.patch(worker, {"metadata": {"annotations": slow}})
    site.cluster.delete(worker)
    assert site.ends(job) == "failed"


def test_a_job_set_starts_a_stage_once_the_one_before_is_complete(site, controllers):
    controllers("jobset")
    [job_set] = kinds.job_set(template(0))
    [worker] = job_set["spec"]["replicatedJobs"]
    after = {"dependsOn": [{"name": "fetch", "status": "Complete"}]}
    job_set["spec"]["replicatedJobs"] = [worker | {"name": "fetch", "replicas": 1}, worker | after]
    site.submit([job_set])
    [fetch] = site.running(1)
    assert len(site.cluster.api.items(path_of("batch/v1", "Job", site.cluster.namespace))) == 1
    site.cluster.finish(fetch["metadata"]["name"], 0)
    site.running(2, replacing=[fetch])


def serving(**spec):
    [workload] = kinds.leader_worker_set(template(0, "Always"))
    return [resource(crds.LEADER_WORKER_SET, workload["spec"] | spec)]


def test_a_leader_worker_set_restarts_scales_and_rolls_group_by_group(site, controllers):
    controllers("lws")
    workload = site.submit(serving(replicas=2))
    pods = site.running(4)
    places = [
        [pod["metadata"]["labels"][f"{LWS}/{key}-index"] for key in ("group", "worker")]
        for pod in pods
    ]
    assert places == [["0", "0"], ["0", "1"], ["1", "0"], ["1", "1"]]
    site.cluster.crash(pods[3]["metadata"]["name"])
    restarted = site.running(4, replacing=pods[2:])
    assert uids(restarted[:2]) == uids(pods[:2])

    changed = {"workerTemplate": {"metadata": {"labels": {"model": "new"}}}}
    site.cluster.patch(workload, {"spec": {"leaderWorkerTemplate": changed}})
    site.cluster.wait(lambda: not uids(site.cluster.pods()) & uids(restarted[2:]), "the last group")
    assert uids(site.cluster.pods()) >= uids(pods[:2])  # it waits, since nothing is bound meanwhile
    rolled = site.running(4, replacing=restarted)
    assert {pod["metadata"]["labels"]["model"] for pod in rolled} == {"new"}

    site.cluster.patch(workload, {"spec": {"replicas": 1}})
    assert uids(site.running(2)) == uids(rolled[:2])


def test_leader_ready_holds_the_workers_back(site, controllers):
    controllers("lws")
    site.submit(serving(startupPolicy="LeaderReady"))
    site.cluster.wait(site.cluster.pods, "the leader")
    site.cluster.stays(lambda: len(site.cluster.pods()) == 1, 0.5)
    site.running(2)
