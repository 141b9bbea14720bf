"""Whose name a job may bear, under the chart's admission policy."""

import re
from dataclasses import replace
from functools import reduce

import pytest

from e2e.release import Release
from npu_sandbox import manifests
from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.standins import crds

USER, ALICE, BOB = "npusched.io/user", "alice@example.com", "bob"
ACCOUNT = "system:serviceaccount:"
# For each custom kind, places that hold labels and annotations. 0 is the first item of a list.
PLACES = {
    crds.VOLCANO_JOB: ["spec.tasks.0.template.metadata"],
    crds.ASCEND_JOB: ["spec.replicaSpecs.Worker.template.metadata"],
    crds.PYTORCH_JOB: ["spec.pytorchReplicaSpecs.Master.template.metadata"],
    crds.TF_JOB: ["spec.tfReplicaSpecs.Chief.template.metadata"],
    crds.MPI_JOB: ["spec.mpiReplicaSpecs.Worker.template.metadata"],
    crds.JOB_SET: [
        "spec.replicatedJobs.0.template.metadata",
        "spec.replicatedJobs.0.template.spec.template.metadata",
    ],
    crds.TRAIN_JOB: ["spec", "spec.podTemplateOverrides.0.metadata"],
    crds.TRAINING_RUNTIME: ["spec.template.spec.replicatedJobs.0.template.spec.template.metadata"],
    crds.LEADER_WORKER_SET: ["spec.leaderWorkerTemplate.workerTemplate.metadata"],
    crds.RAY_CLUSTER: ["spec.headGroupSpec.template.metadata", "spec.workerGroupSpecs.0"],
    crds.RAY_JOB: ["spec.rayClusterSpec.workerGroupSpecs.0.template.metadata"],
    crds.INSTANCE_SET: ["spec.metadata", "spec.spec.template.metadata"],
    crds.POD_GROUP: [],
    crds.PLUGINS_POD_GROUP: [],
}


@pytest.fixture
def guarded(bare_cluster, tmp_path):
    """A cluster with the chart's policies, in whose namespace everyone may do everything."""
    cluster = bare_cluster
    if int(cluster.sandbox.api.get("/version")["minor"].rstrip("+")) < 30:
        pytest.skip("needs ValidatingAdmissionPolicy")
    release, none = Release(cluster, tmp_path), {"replicas": 0}
    portal = {"trustedSubmitters": ["portal"]}
    release.install({"scheduler": none, "operator": none, "admissionPolicy": portal})
    binding = ["rolebinding", "all", "--clusterrole=cluster-admin", "--group=system:authenticated"]
    cluster.tool("kubectl", "-n", cluster.namespace, "create", *binding)
    crds.install(cluster.api)
    yield cluster
    release.uninstall()


def passes(cluster, user, method, path, body, dry_run=True):
    endpoint = cluster.api.endpoint
    api = Client(replace(endpoint, headers=endpoint.headers | {"Impersonate-User": user}))
    try:
        return bool(api.request(method, path, body, **({"dryRun": "All"} if dry_run else {})))
    except ApiError as error:
        if not re.search("may name only yourself|only the scheduler and the device", str(error)):
            raise
        return False


def named(place, name, part="annotations"):
    steps = reversed(place.split("."))
    return reduce(
        lambda inner, step: [inner] if step == "0" else {step: inner}, steps, {part: {USER: name}}
    )


def test_nobody_gives_anothers_name(guarded):
    cluster = guarded

    def creates(user, item, **how):
        item = item | {"metadata": {"name": "new"} | item.get("metadata", {})}
        path = path_of(item["apiVersion"], item["kind"], cluster.namespace)
        return passes(cluster, user, "POST", path, item, **how)

    def pod(name, **meta):
        meta = {"name": "new", "annotations": {USER: name}} | meta
        return manifests.bare_pod(meta, manifests.template(1))

    def patches(user, path, patch):
        return passes(cluster, user, "PATCH", path, patch)

    cluster.wait(lambda: not creates(BOB, pod(ALICE)), "the policy to take effect")
    for user, name in [(ALICE, ALICE), (BOB, cluster.namespace), (BOB, ""), ("portal", ALICE)]:
        assert creates(user, pod(name)), (user, name)
    assert not creates(BOB, pod(BOB, labels={USER: cluster.namespace}))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "1", "controller": True}
    owned, controller = pod(ALICE, ownerReferences=[owner]), f"{ACCOUNT}kube-system:job-controller"
    assert creates(controller, owned)
    assert not creates(f"{ACCOUNT}{cluster.namespace}:default", owned)
    assert not creates(controller, pod(ALICE, ownerReferences=[owner | {"kind": "Workflow"}]))

    for (version, kind), places in PLACES.items():
        head = {"apiVersion": version, "kind": kind}
        assert creates(BOB, head | {"spec": {"tasks": 1, "replicaSpecs": [], "template": None}})
        for place in ("metadata", *places):
            for part in ("labels", "annotations"):
                assert creates(BOB, head | named(place, BOB, part)), (kind, place)
                assert not creates(BOB, head | named(place, "carol", part)), (kind, place)

    template = manifests.template(0) | named("metadata", ALICE)
    template["spec"]["restartPolicy"] = "Never"
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}
    timed = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job["spec"]}}
    for item in (job, job | {"kind": "CronJob", "spec": timed}):
        assert not creates(BOB, item)
        assert creates(ALICE, item, dry_run=False)
    path = path_of("batch/v1", "Job", cluster.namespace, "new")
    for user in (BOB, f"{ACCOUNT}npusched:npusched-operator"):
        assert patches(user, path, {"spec": {"suspend": True, "parallelism": 2}})
        assert not patches(user, path, named("metadata", "carol"))
    assert not patches(BOB, path, named("metadata", BOB))
    assert passes(cluster, BOB, "DELETE", path, None)

    template["metadata"]["labels"], template["spec"]["restartPolicy"] = {"app": "web"}, "Always"
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    service = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}
    assert creates(ALICE, service | named("metadata", ALICE), dry_run=False)
    cluster.wait(lambda: len(cluster.pods()) == 2, "the real controllers to make their pods")
    path = path_of("apps/v1", "Deployment", cluster.namespace, "new")
    assert patches(BOB, path, {"spec": {"replicas": 3}})
    assert patches(BOB, path, named("metadata", BOB) | named("spec.template.metadata", BOB))
    assert not patches(BOB, path, named("spec.template.metadata", "carol"))

    [node] = cluster.add_nodes(1)
    path = cluster.path(cluster.pod("bound", 0, None, {USER: ALICE}, spec={"nodeName": node}))
    assert patches(BOB, path, {"metadata": {"labels": {"note": "seen"}}})
    for each in (path, f"{path}/status"):
        assert not patches(BOB, each, named("metadata", "carol"))
        assert not patches(
            BOB, each, {"metadata": {"annotations": {"npusched.io/admitted-for": BOB}}}
        )
