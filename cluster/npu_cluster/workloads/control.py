"""Stops, fails, restarts and resizes one gang, in the way that its kind's adapter prescribes."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import PODS, Api, ApiError, Json, Resource
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.base import Caution
from npu_cluster.workloads.blueprint import Blueprint
from npu_cluster.workloads.job import JOB
from npu_cluster.workloads.kueue import Admission
from npu_cluster.workloads.owner import Owner
from npu_core.recovery.situation import OwnerStatus
from npu_core.workloads import Gang, Pod

# Written and removed in the same request as `suspend`, so a user's suspension is never undone.
SUSPENDED = "npusched.io/suspended-for-restart"
# `<size>/<full size>`. It lapses by itself when someone else changes the size.
SHRUNK = "npusched.io/shrunk"

_DISRUPTION = {
    "type": "DisruptionTarget",
    "status": "True",
    "reason": "TerminationByNpusched",
    "message": "npusched is stopping the pod: the Events of its job say why",
}
_GONE = (404, 409, 422)  # also when another pod has taken its name


@dataclass(frozen=True, slots=True)
class Control:
    gang: Gang
    blueprint: Blueprint
    admission: Admission | None
    jobs_resume: bool  # this release of Kubernetes lets a resumed Job complete

    @property
    def generation(self) -> int:
        """Changes whenever someone edits the workload's spec."""
        top = self.blueprint.top
        return (dig(top.item, "metadata", "generation") or 0) if top else 0

    @property
    def version(self) -> str:
        """Changes with all that `fail` writes to: the workload's status, and its pods' owners."""
        owner = self.blueprint.owner
        version = dig(owner.item, "metadata", "resourceVersion") if owner else ""
        children = {pod.owner.uid for pod in self.gang.pods if pod.owner}
        return " ".join((str(version), *sorted(children)))

    @property
    def counts_losses(self) -> bool:
        """Whether its controller may hold a lost pod against it. Those of `apps/v1` never do."""
        return not (self.gang.owner and self.gang.owner.api_version == "apps/v1")

    def status(self) -> OwnerStatus:
        if not (top := self.blueprint.top):
            return OwnerStatus()
        owner = self.blueprint.owner or top
        ending = OwnerStatus(
            fails=self._fails(),
            fails_first=owner.adapter.fails_first,
            drops_pods=owner.adapter.drops_pods,
            failed=holds_true(owner.item, "Failed"),
        )
        # What is done to a workload happens to all its gangs, so one of several may only fail it.
        if not self.gang.alone:
            return ending
        gang, adapter = self.gang, top.adapter
        marked = bool(adapter.suspension and _annotation(top, SUSPENDED))
        size, _, full = _annotation(top, SHRUNK).partition("/")
        return replace(
            ending,
            suspends=self._suspends(top),
            needs_suspension=adapter.needs_suspension,
            marked=marked,
            paused=marked and gang.suspended,
            stopped=gang.suspended and adapter.has_paused(top.item),
            halted=self._is_halted(top, marked),
            resizable=self._is_resizable(top),
            full_size=max(whole_number(full), 0) if whole_number(size) == gang.replicas else 0,
        )

    def warnings(self) -> Iterator[Caution]:
        """Of a workload's gangs, only the first speaks for it."""
        gang, owner = self.gang, self.blueprint.owner
        if not owner or gang.problem or gang.id != gang.workload.id:
            return
        if gang.eviction_would_fail_job:
            yield Caution(
                "RestartNotFree",
                "It is never preempted or moved, and a fault may end it, because "
                + (owner.outline.doomed or owner.outline.fragile),
            )
        if gang.options.fault_scheduling != "off" and gang.options.retry_times > 0:
            yield from owner.adapter.cautions(owner.item, gang)

    async def suspend(self, api: Api) -> None:
        top = self._top()
        if top.adapter.judges_stopped_pods(top.item):
            await asyncio.gather(*(self.mark(api, pod) for pod in self.gang.pods if pod.live))
        steps = _annotate(top, SUSPENDED, "true")
        parent = top.adapter.suspension.rpartition("/")[0]
        if dig(top.item, *parent.split("/")[1:]) is None:
            steps.append(_add(parent, {}))
        await _edit(api, top, [*steps, _add(top.adapter.suspension, True)])

    async def resume(self, api: Api) -> None:
        top = self._top()
        await _edit(api, top, [_add(top.adapter.suspension, False), *_annotate(top, SUSPENDED, "")])

    async def resize(self, api: Api, size: int, full: int = 0) -> None:
        """`full` is the size to grow back to."""
        top = self._top()
        steps = [_add(path, value) for path, value in top.adapter.sized(top.item, size).items()]
        note = f"{size}/{full}" if size < full else ""
        await _edit(api, top, [*steps, *_annotate(top, SHRUNK, note)])

    async def halt(self, api: Api) -> None:
        top = self._top()
        if admission := self.admission:
            patch = {"metadata": {"uid": admission.uid}, "spec": {"active": False}}
            await api.patch(admission.resource, top.namespace, admission.name, patch)
        elif spec := self._stop(top):
            meta = {"uid": top.ref.uid, "annotations": {SUSPENDED: None}}
            patch = {"metadata": meta, "spec": spec}
            await api.patch(top.adapter.resource, top.namespace, top.ref.name, patch)

    async def fail(self, api: Api) -> None:
        """Neither Kueue nor a parent undoes these writes, and both take a failure as final."""
        owner = self.blueprint.owner
        assert owner
        if write := owner.adapter.failure(owner.item, api.clock.now()):
            if write.create:
                await api.create(write.create, owner.namespace, write.body)
            else:
                meta = {"uid": owner.ref.uid, **write.body.get("metadata", {})}
                where = owner.adapter.resource, owner.namespace, owner.ref.name
                await api.patch(*where, write.body | {"metadata": meta}, write.subresource)
        # A Job that is past its deadline fails, and deletes only the pods that have not ended.
        for ref in dict.fromkeys((owner.ref, *(pod.owner for pod in self.gang.pods))):
            if ref and adapter_for(ref.api_version, ref.kind) is JOB:
                await _expire(api, JOB.resource, owner.namespace, ref.name, ref.uid)

    async def end(self, api: Api, pod: Pod) -> None:
        """Have the kubelet stop the pod and mark it Failed. Its object and its logs stay."""
        await _expire(api, PODS, pod.namespace, pod.name, pod.uid)

    async def keep(self, api: Api, pod: Pod) -> None:
        """The garbage collector leaves a pod for as long as any of its owners exists."""
        assert self.blueprint.owner
        ref = self.blueprint.owner.ref
        owner = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
        await _merge(api, pod, {"metadata": {"uid": pod.uid, "ownerReferences": [owner]}})

    def needs_marks(self, pod: Pod) -> bool:
        """Whether the pod's own controller would count its deletion, even after a suspension."""
        adapter = adapter_for(pod.owner.api_version, pod.owner.kind) if pod.owner else None
        return bool(adapter and adapter.free_marks)

    async def mark(self, api: Api, pod: Pod, *, vanishing: bool = False) -> None:
        """Say that the pod is about to be removed, and keep its controller from counting that.

        Mark every target before deleting any: one pod's end makes the others fail.
        """
        owner = self.blueprint.owner
        if pod.terminating and self.gang.suspended:
            return  # its controller is removing it, at no cost
        if vanishing and owner and not owner.adapter.minds_vanished_pods(owner.item):
            return
        adapter = adapter_for(pod.owner.api_version, pod.owner.kind) if pod.owner else None
        patch: Json = {"metadata": {"uid": pod.uid, **(adapter.free_marks if adapter else {})}}
        if pod.live:
            patch["status"] = {"conditions": [_DISRUPTION]}
        # A pod's status subresource also takes its metadata, which saves a second write.
        await _merge(api, pod, patch, "status")

    async def delete(self, api: Api, pod: Pod, grace: int | None = None) -> None:
        owner = self.blueprint.owner
        body: Json = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}
        if owner and owner.adapter.takes_others_along(pod):
            body["propagationPolicy"] = "Foreground"
        try:
            await api.request("DELETE", PODS.path(pod.namespace, pod.name), body=body)
        except ApiError as error:
            if error.status not in _GONE:
                raise

    def _top(self) -> Owner:
        assert self.blueprint.top
        return self.blueprint.top

    def _suspends(self, top: Owner) -> bool:
        sound = self.jobs_resume or top.adapter is not JOB
        return bool(top.adapter.suspension) and sound and not self.blueprint.managed

    def _stop(self, top: Owner) -> Json:
        return {} if self.blueprint.managed else top.adapter.stop

    def _fails(self) -> bool:
        """Pods that labels make restart one by one are a service's instances, in any kind."""
        gang, owner = self.gang, self.blueprint.owner
        serves = gang.options.pod_only and not self.blueprint.outline.pod_only and gang.size > 1
        return bool(owner and owner.adapter.fails and not serves)

    def _is_halted(self, top: Owner, marked: bool) -> bool:
        if self.admission:
            return not self.admission.active
        return not marked and _contains(top.item.get("spec"), self._stop(top))

    def _is_resizable(self, top: Owner) -> bool:
        gang, group = self.gang, self.blueprint.group
        # A size fixed by annotation, or by a PodGroup of someone else's, would not follow.
        foreign = group and not (group.controller and group.controller.uid == top.ref.uid)
        pinned = gang.options.gang_size or gang.options.min_available or foreign
        if pinned or self.blueprint.managed or gang.problem:
            return False
        return bool(top.adapter.sized(top.item, 1)) and len(gang.seats) == gang.replicas


def _annotation(owner: Owner, key: str) -> str:
    return str(dig(owner.item, "metadata", "annotations", key) or "")


def _annotate(owner: Owner, key: str, value: str) -> list[Json]:
    """The steps that set an annotation or, given no value, remove it."""
    path = "/metadata/annotations/" + key.replace("/", "~1")
    if not value:
        return [{"op": "remove", "path": path}] if _annotation(owner, key) else []
    if "annotations" in owner.item["metadata"]:
        return [_add(path, value)]
    return [_test("/metadata/annotations", None), _add("/metadata/annotations", {key: value})]


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return all(_contains(dig(whole, key), value) for key, value in part.items())
    return bool(whole == part)


async def _edit(api: Api, owner: Owner, steps: list[Json]) -> None:
    """Apply only to the spec that was judged. Its status may change meanwhile, and often does."""
    meta = owner.item["metadata"]
    tests = [_test(f"/metadata/{key}", meta[key]) for key in ("uid", "generation") if key in meta]
    await api.patch(owner.adapter.resource, owner.namespace, owner.ref.name, [*tests, *steps])


async def _merge(api: Api, pod: Pod, patch: Json, subresource: str = "") -> None:
    """Patch a pod, unless it has gone. The patch's lists are merged with the pod's."""
    path = PODS.path(pod.namespace, pod.name, subresource)
    try:
        await api.request(
            "PATCH", path, body=patch, content_type="application/strategic-merge-patch+json"
        )
    except ApiError as error:
        if error.status not in _GONE:
            raise


async def _expire(api: Api, resource: Resource, namespace: str, name: str, uid: str) -> None:
    patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}
    try:
        await api.patch(resource, namespace, name, patch)
    except ApiError as error:
        # An admission policy's refusal can be a 422 too, and must not pass for a new namesake.
        if error.status != 404 and not (error.status in _GONE and "uid" in str(error).lower()):
            raise


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}


def _test(path: str, value: object) -> Json:
    return {"op": "test", "path": path, "value": value}
