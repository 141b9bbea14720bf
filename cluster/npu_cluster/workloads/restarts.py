"""How each kind of workload is stopped, resumed and resized.

Most controllers replace a deleted pod at once. The batch Job controller backs off, twice as long
for each pod, and counts them all against `backoffLimit`; so a Job is suspended and resumed.
"""

from typing import Any

from npu_cluster.decode.objects import dig, holds_true
from npu_cluster.kube.api import PODS, Api, ApiError, Json, Resource
from npu_cluster.workloads import adapter_for
from npu_core.recovery.situation import OwnerStatus
from npu_core.workloads import Gang, Pod

# Written and removed in the same request as `suspend`, so a user's suspension is never undone.
SUSPENDED = "npusched.io/suspended-for-restart"

_MARK = "/metadata/annotations/" + SUSPENDED.replace("/", "~1")
_TRACKING = "batch.kubernetes.io/job-tracking"
_COMMANDS = Resource("bus.volcano.sh/v1alpha1", "commands")
_SCALED = ("Deployment", "ReplicaSet", "StatefulSet")


def _kind(owner: Json) -> str:
    return "VolcanoJob" if owner["apiVersion"].startswith("batch.volcano.sh/") else owner["kind"]


def _suspends(owner: Json) -> bool:
    """Under Kueue, or another manager, `suspend` is not ours to use."""
    queued = dig(owner, "metadata", "labels", "kueue.x-k8s.io/queue-name")
    managed = dig(owner, "spec", "managedBy") not in (None, "kubernetes.io/job-controller")
    return _kind(owner) == "Job" and not queued and not managed


def _is_marked(owner: Json) -> bool:
    return bool(dig(owner, "metadata", "annotations", SUSPENDED))


def _halted_spec(owner: Json) -> Json | None:
    """The part of a spec that stops the kind for good. An AscendJob fails by itself."""
    kind = _kind(owner)
    if kind == "Job" and not _suspends(owner):
        return {"activeDeadlineSeconds": 1}
    if kind in ("Job", "JobSet"):
        return {"suspend": True}
    if kind == "PyTorchJob":
        return {"runPolicy": {"suspend": True}}
    return {"replicas": 0} if kind in (*_SCALED, "LeaderWorkerSet") else None


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return all(_contains(dig(whole, key), value) for key, value in part.items())
    return bool(whole == part)


def _sized(owner: Json, size: int) -> dict[str, int]:
    """The fields to set, by path, to run `size` pods. Empty if the kind cannot be resized."""
    kind, spec = _kind(owner), owner.get("spec") or {}
    if kind in _SCALED:
        return {"/spec/replicas": size}
    elastic = spec.get("completions") == spec.get("parallelism")
    if kind == "Job" and spec.get("completionMode") == "Indexed" and elastic:
        return {"/spec/parallelism": size, "/spec/completions": size}
    if kind == "VolcanoJob" and len(spec.get("tasks") or ()) == 1:
        paths = ("/spec/minAvailable", "/spec/tasks/0/replicas", "/spec/tasks/0/minAvailable")
        return dict.fromkeys(paths, size)
    return {}


def describe(job: Gang, owner: Json | None) -> OwnerStatus:
    if owner is None:
        return OwnerStatus()
    marked = _kind(owner) == "Job" and _is_marked(owner)
    if _kind(owner) == "VolcanoJob":
        halted = job.suspended
    else:
        halted = not marked and _contains(owner.get("spec"), _halted_spec(owner) or {})
    # A size fixed by annotation or by a PodGroup of the user's would not follow the workload.
    pinned = job.options.gang_size or (job.pod_group and _kind(owner) != "VolcanoJob")
    return OwnerStatus(
        suspends=_suspends(owner),
        marked=marked,
        paused=marked and job.suspended,
        stopped=job.suspended and holds_true(owner, "Suspended"),
        halted=halted,
        resizable=bool(_sized(owner, 1)) and not pinned and len(job.seats) == job.replicas,
    )


def back_off_problem(job: Gang, owner: Json | None) -> str:
    """One crash usually fails every pod of a gang, and the Job controller counts each."""
    if owner is None or _kind(owner) != "Job" or job.options.fault_scheduling == "off":
        return ""
    limit, needed = dig(owner, "spec", "backoffLimit"), job.options.retry_times * job.size
    if limit is None or limit >= needed:
        return ""
    return (
        f"backoffLimit is {limit}, so Kubernetes may fail the Job before its "
        f"{job.options.retry_times} fault-retry-times are used: set it to {needed} or more"
    )


async def suspend(api: Api, owner: Json) -> None:
    steps = [_add("/spec/suspend", True), _add(_MARK, "true")]
    if "annotations" not in owner["metadata"]:
        steps[:0] = [_test("/metadata/annotations", None), _add("/metadata/annotations", {})]
    await _edit(api, owner, steps)


async def resume(api: Api, owner: Json) -> None:
    await _edit(api, owner, [_add("/spec/suspend", False), {"op": "remove", "path": _MARK}])


async def resize(api: Api, owner: Json, size: int) -> None:
    await _edit(api, owner, [_add(path, value) for path, value in _sized(owner, size).items()])


async def halt(api: Api, owner: Json) -> None:
    meta = owner["metadata"]
    if spec := _halted_spec(owner):
        patch = {"metadata": {"uid": meta["uid"], "annotations": {SUSPENDED: None}}, "spec": spec}
        await api.patch(_resource(owner), meta["namespace"], meta["name"], patch)
    elif _kind(owner) == "VolcanoJob":
        target = {key: owner[key] for key in ("apiVersion", "kind")}
        target |= {key: meta[key] for key in ("name", "uid")}
        command = {
            "apiVersion": _COMMANDS.api_version,
            "kind": "Command",
            "metadata": {"generateName": f"{meta['name']}-abort-", "ownerReferences": [target]},
            "action": "AbortJob",
            "target": target,
        }
        await api.create(_COMMANDS, meta["namespace"], command)


async def delete_pod(api: Api, pod: Pod, *, force: bool, suspended: bool) -> None:
    """A Job's pod first loses its tracking finalizer, or the deletion would count as a failure."""
    tracked = pod.owner and (pod.owner.api_version, pod.owner.kind) == ("batch/v1", "Job")
    if tracked and not (suspended and pod.terminating):
        patch = {"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [_TRACKING]}}
        try:
            await api.request(
                "PATCH",
                PODS.path(pod.namespace, pod.name),
                body=patch,
                content_type="application/strategic-merge-patch+json",
            )
        except ApiError as error:
            if error.status not in (404, 409, 422):  # gone, or another pod has its name
                raise
    await api.delete(PODS, pod.namespace, pod.name, pod.uid, 0 if force else None)


def _resource(owner: Json) -> Resource:
    adapter = adapter_for(owner["apiVersion"], owner["kind"])
    assert adapter
    return adapter.resource


async def _edit(api: Api, owner: Json, steps: list[Json]) -> None:
    """Apply only to the spec that was judged. Its status may change meanwhile, and often does."""
    meta = owner["metadata"]
    tests = [_test(f"/metadata/{key}", meta[key]) for key in ("uid", "generation") if key in meta]
    await api.patch(_resource(owner), meta["namespace"], meta["name"], [*tests, *steps])


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}


def _test(path: str, value: object) -> Json:
    return {"op": "test", "path": path, "value": value}
