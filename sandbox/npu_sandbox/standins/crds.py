"""Minimal CRDs with the real groups, versions and kinds, and no validation."""

from npu_sandbox.client import Client, path_of

POD_GROUP = ("scheduling.volcano.sh/v1beta1", "PodGroup")
VOLCANO_JOB = ("batch.volcano.sh/v1alpha1", "Job")
VOLCANO_COMMAND = ("bus.volcano.sh/v1alpha1", "Command")
ASCEND_JOB = ("mindxdl.gitee.com/v1", "AscendJob")
PYTORCH_JOB = ("kubeflow.org/v1", "PyTorchJob")
JOB_SET = ("jobset.x-k8s.io/v1alpha2", "JobSet")
LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")

SHORT_NAMES = {
    VOLCANO_JOB: ["vcjob"],
    ASCEND_JOB: ["acjob"],
    PYTORCH_JOB: [],
    JOB_SET: ["js"],
    LEADER_WORKER_SET: ["lws"],
    POD_GROUP: ["pg"],
    VOLCANO_COMMAND: [],
}


def install(api: Client) -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    for (api_version, kind), short_names in SHORT_NAMES.items():
        group, version = api_version.split("/")
        plural = f"{kind.lower()}s"
        labels = {"sandbox.npusched.io/stand-in": "true"}
        api.ensure(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}", "labels": labels},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural, "shortNames": short_names},
                    "versions": [{"name": version, **served}],
                },
            }
        )


def established(api: Client) -> bool:
    return all(api.find(path_of(*kind)) for kind in SHORT_NAMES)
