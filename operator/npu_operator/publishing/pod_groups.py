"""Keeps the status of PodGroups current, as Volcano's scheduler would.

Volcano's job controller, Ascend Operator and Kubeflow create no pods until a group has left
`Pending`. ClusterD follows only groups that are `Running`, and explains the others from their
condition `Unschedulable`.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from npu_cluster.decode.objects import timestamp
from npu_cluster.kube.api import POD_GROUPS, Json
from npu_cluster.kube.parallel import each
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.pod_group import GroupStatus, PodGroup, read_status
from npu_core.placement.filters.validity import invalid
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.requests import missing, request_for, spec_error
from npu_core.scheduling.wording import describe
from npu_core.workloads import Gang, Pod, queue_named
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
# The figures in a message can change with every pod, and each write wakes the job's controller.
REWORD_SECONDS = 2.0
MAX_MESSAGE = 1000
WRITERS = 8


def phase_of(pods: Sequence[Pod], minimum: int, gang: Gang | None) -> str:
    placed = [pod for pod in pods if pod.node and not pod.terminating and not pod.backup]
    enough = len(placed) >= minimum
    if enough and all(pod.phase == "Succeeded" for pod in placed):
        return "Completed"
    # A controller's minimum may count pods that have come and gone, such as initializers.
    return "Running" if enough or (placed and gang and missing(gang) <= 0) else "Inqueue"


class PodGroups:
    def __init__(self, context: Context) -> None:
        self._api, self._cache = context.api, context.cache
        self._dirty = set(self._cache.gangs.groups)
        self._reworded = 0.0
        self._wakeup = asyncio.Event()
        self._wakeup.set()
        self._cache.gang_listeners.append(self._touch)
        self._cache.workloads.group_listeners.append(self._touch)
        self._cache.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        await in_rounds(self._cache, self._round, self._wakeup, RETRY_SECONDS)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        for pod in (before, after):
            if pod and pod.group:
                self._touch(f"{pod.namespace}/{pod.group}")

    def _touch(self, key: str) -> None:
        if key in self._cache.gangs.groups:
            self._dirty.add(key)
            self._wakeup.set()

    async def _round(self) -> None:
        dirty, self._dirty = self._dirty, set()
        if rewording := time.monotonic() >= self._reworded + REWORD_SECONDS:
            self._reworded = time.monotonic()
        failed = await each(dirty, lambda key: self._advance(key, rewording), at_once=WRITERS)
        for key, error in failed.items():
            log.warning("could not update the status of PodGroup %s: %s", key, error)
            self._dirty.add(key)

    async def _advance(self, key: str, rewording: bool) -> None:
        gangs = self._cache.gangs
        group = gangs.groups.get(key)
        if not group or not group.is_volcanos:
            return
        pods = [gangs.pods[uid] for uid in gangs.grouped[key]]
        if not self._cache.workloads.speaks_for(group, pods):
            if not pods and self._awaits_owner(group):
                self._dirty.add(key)
            return
        # The count of pods usually settles it, and then a large gang need not be built.
        minimum = max(group.minimum, 1)
        status = GroupStatus(phase_of(pods, minimum, None))
        if status.phase == "Inqueue" and group.status.reason and not rewording:
            self._dirty.add(key)  # it says why it waits, and a large gang is costly to ask again
            return
        if status.phase == "Inqueue":
            waiting = [pod for pod in pods if pod.waiting]
            gang = gangs.of((waiting or pods)[0]) if pods else gangs.get(key)
            status = GroupStatus(phase_of(pods, minimum, gang))
            if gang and status.phase == "Inqueue" and (why := self._why_waiting(gang, waiting)):
                status = GroupStatus("Inqueue", why[0], why[1][:MAX_MESSAGE])
        if status != group.status:
            await self._write(group, status)

    def _why_waiting(self, gang: Gang, waiting: Sequence[Pod]) -> tuple[str, str] | None:
        """One of the reasons that ClusterD knows, and a message."""
        if problem := spec_error(gang, waiting):
            return "JobValidateFailed", problem
        if not (refused := next((pod for pod in waiting if pod.unschedulable), None)):
            return None
        if refusal := invalid(
            request_for(gang, refused), self._cache.nodes(), self._cache.policy.placement
        ):
            return "JobValidateFailed", refusal.reason
        queues = self._cache.queues.tree
        queue = queues.resolve(queue_named(gang, gang.bound), gang.namespace)
        if queues.defined and (refusal := queues.refusal(queue, gang.namespace)):
            return "JobEnqueueFailed", refusal.reason
        if lack := incomplete(gang):
            return "JobEnqueueFailed", describe(lack)
        return "NodePredicateFailed", refused.unschedulable

    def _awaits_owner(self, group: PodGroup) -> bool:
        """The watch of its owner, or of the JobSet of its TrainJob, may be behind."""
        ref = group.controller
        adapter = adapter_for(ref.api_version, ref.kind) if ref else None
        known = self._cache.gangs.owners.get(group.namespace, ref)
        return bool(
            adapter and (not known or adapter.wraps) and group.status.phase in ("", "Pending")
        )

    async def _write(self, group: PodGroup, status: GroupStatus) -> None:
        patch = {
            "status": {
                "phase": status.phase,
                "conditions": _conditions(status, self._cache.clock.now()),
            }
        }
        where = POD_GROUPS, group.namespace, group.ref.name
        stored = await self._api.patch(*where, patch)
        # Volcano's own CRD has no status subresource. One that has ignores the first patch.
        if read_status(stored) != status:
            await self._api.patch(*where, patch, "status")


def _conditions(status: GroupStatus, time: float) -> list[Json]:
    now = {"status": "True", "lastTransitionTime": timestamp(time)}
    if status.reason:
        return [now | {"type": "Unschedulable", "reason": status.reason, "message": status.message}]
    return [] if status.phase == "Inqueue" else [now | {"type": "Scheduled"}]
