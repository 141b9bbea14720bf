"""Moves PodGroups through their phases, as Volcano's scheduler would.

Volcano's job controller and Ascend Operator create no pods until a group has left `Pending`, and
ClusterD follows only groups that are `Running`.
"""

import asyncio
import logging
from collections import Counter

from npu_cluster.decode.objects import controller_of, dig
from npu_cluster.kube.api import POD_GROUPS, ApiError, Json
from npu_cluster.workloads.base import count
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.rounds import in_rounds

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


def phase_of(job: Gang | None, minimum: int) -> str:
    pods = Counter(
        pod.phase for pod in (job.pods if job else ()) if pod.node and not pod.terminating
    )
    if pods["Succeeded"] >= minimum and pods["Succeeded"] == pods.total():
        return "Completed"
    return "Running" if pods.total() >= minimum else "Inqueue"


class PodGroups:
    def __init__(self, context: Context) -> None:
        self._api, self._mirror = context.api, context.mirror
        self._dirty = set(self._mirror.gangs.groups)
        self._wakeup = asyncio.Event()
        self._wakeup.set()
        self._mirror.job_listeners.append(self._job_changed)

    async def run(self) -> None:
        await in_rounds(self._mirror, self._round, self._wakeup, RETRY_SECONDS)

    def _job_changed(self, job_id: str) -> None:
        if job_id in self._mirror.gangs.groups:
            self._dirty.add(job_id)
            self._wakeup.set()

    async def _round(self) -> None:
        dirty, self._dirty = self._dirty, set()
        await asyncio.gather(*map(self._advance, dirty))

    async def _advance(self, job_id: str) -> None:
        group, job = self._mirror.gangs.groups.get(job_id), self._mirror.gangs.get(job_id)
        if not group or not self._is_ours(job_id, group, job):
            return
        phase = phase_of(job, max(count(dig(group, "spec", "minMember")), 1))
        if phase != dig(group, "status", "phase"):
            try:
                await self._write(group["metadata"], {"status": {"phase": phase}})
            except ApiError as error:
                log.warning("could not move PodGroup %s to %s: %s", job_id, phase, error)
                self._dirty.add(job_id)

    def _is_ours(self, job_id: str, group: Json, job: Gang | None) -> bool:
        if job and job.pods:
            return self._mirror.workloads.ours(job) or self._mirror.workloads.names_us(
                job.pods, None
            )
        ref = controller_of(group)
        if ref and ref.uid not in self._mirror.gangs.owners:
            self._dirty.add(job_id)  # its owner's watch is behind, and may give it another id
            return False
        owner = self._mirror.gangs.owners[ref.uid] if ref else None
        return self._mirror.workloads.expects_pods(owner)

    async def _write(self, meta: Json, patch: Json) -> None:
        try:
            await self._api.patch(POD_GROUPS, meta["namespace"], meta["name"], patch, "status")
        except ApiError as error:
            if error.status != 404:
                raise
            # Older releases of Volcano's CRD have no status subresource.
            await self._api.patch(POD_GROUPS, meta["namespace"], meta["name"], patch)
