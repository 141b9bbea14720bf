"""Kubeflow Trainer: a TrainJob fills in its runtime's JobSet, and may own a PodGroup."""

import copy

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import GROUP, child, pod_group, stamped
from npu_sandbox.standins.objects import holds
from npu_sandbox.standins.store import Store

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


async def job(store: Store, job: Json) -> None:
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    reference, trainer = job["spec"]["runtimeRef"], job["spec"].get("trainer", {})
    kind = (crds.TRAIN_JOB[0], reference.get("kind", "ClusterTrainingRuntime"))
    if not (found := store.find(kind, namespace, reference["name"])):
        return
    runtime = copy.deepcopy(found["spec"])
    gang = "volcano" in runtime.get("podGroupPolicy", {})
    job_set, size = runtime["template"], 0
    for each in job_set["spec"]["replicatedJobs"]:
        spec = each["template"]["spec"]
        if each["template"].get("metadata", {}).get("labels", {}).get(_STEP) == "trainer":
            nodes = trainer.get("numNodes", runtime.get("mlPolicy", {}).get("numNodes", 1))
            spec |= {"parallelism": nodes, "completions": nodes}
            if resources := trainer.get("resourcesPerNode"):
                spec["template"]["spec"]["containers"][0]["resources"] = resources
        spec["template"] = stamped(spec["template"], {}, {GROUP: name} if gang else {})
        size += each.get("replicas", 1) * spec.get("parallelism", 1)
    job_set["spec"]["suspend"] = bool(job["spec"].get("suspend"))
    groups = [pod_group(name, job, size, {}, inherit=False)] if gang else []
    await store.converge(job, [*groups, child(crds.JOB_SET, name, job, job_set)])
    for ending, outcome in (("Completed", "Complete"), ("Failed", "Failed")):
        if any(holds(each, ending) for each in store.children(job, crds.JOB_SET)):
            await store.set_condition(job, outcome)
