"""Kubeflow's MPI operator: workers that the MPIJob owns, and a launcher that a Job owns.

A `schedulingPolicy` stands for an operator that runs with gang scheduling turned on.
"""

from npu_sandbox.client import Json
from npu_sandbox.standins.children import KUBEFLOW, child, grouped, pod_group, stamped
from npu_sandbox.standins.objects import JOB, POD, ended, holds
from npu_sandbox.standins.store import Store


async def job(store: Store, job: Json) -> None:
    name, spec = job["metadata"]["name"], job["spec"]
    run, pods, launchers = spec.get("runPolicy", {}), *(store.children(job, k) for k in (POD, JOB))
    if holds(job, "Succeeded", "Failed"):
        policy = run.get("cleanPodPolicy", "None")
        kept = [pod for pod in pods if policy == "None" or (policy == "Running" and ended(pod))]
        await store.converge(job, kept + launchers)
        return
    size = spec["mpiReplicaSpecs"]["Worker"].get("replicas", 1)
    wanted = []
    if not run.get("suspend"):
        first = int(spec.get("runLauncherAsWorker", False))
        for index in range(size):
            pod = _template(job, "Worker", "Never", {"replica-index": first + index})
            wanted.append(child(POD, f"{name}-worker-{index}", job, pod))
        if "schedulingPolicy" in run:
            wanted.insert(0, pod_group(name, job, size + 1, run["schedulingPolicy"]))
    ready = sum(holds(pod, "Ready") for pod in pods) == size
    if launchers or ready or spec.get("launcherCreationPolicy") != "WaitForWorkersReady":
        launcher: Json = {"template": _template(job, "Launcher", "OnFailure", {})}
        launcher |= {"suspend": bool(run.get("suspend")), "backoffLimit": run.get("backoffLimit")}
        wanted.append(child(JOB, f"{name}-launcher", job, {"spec": launcher}))
    await store.converge(job, wanted)
    state = "Suspended" if run.get("suspend") else "Running" if ready else "Created"
    for ending, outcome in (("Complete", "Succeeded"), ("Failed", "Failed")):
        if any(holds(each, ending) for each in launchers):
            state = outcome
    await store.set_condition(job, state)


def _template(job: Json, role: str, restart: str, more: Json) -> Json:
    name, spec = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"][role]
    marks = {"job-name": name, "job-role": role.lower(), "operator-name": "mpi-operator", **more}
    pod = stamped(spec["template"], {f"{KUBEFLOW}/{k}": v for k, v in marks.items()}, {})
    pod["spec"]["restartPolicy"] = spec.get("restartPolicy", restart)
    gang = "schedulingPolicy" in job["spec"].get("runPolicy", {})
    return grouped(pod, name, role.lower()) if gang else pod
