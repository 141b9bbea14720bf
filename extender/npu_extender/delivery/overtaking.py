"""Starts jobs that kube-scheduler has queued behind a crowd of pods that cannot be placed.

After any change in the cluster, it asks again about every pod that an extender has refused, oldest
first, and only then about new ones. So one team's hopeless pods would delay all other jobs. While
we hold a refused pod's call, we admit the newcomers and bind them directly, as `direct` does for
look-alikes. No offer vouches for their nodes, so we repeat kube-scheduler's checks ourselves.
"""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_core.placement.filters.affinity import Repulsion, domain
from npu_core.plans import Member
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.delivery.attach_limits import AttachLimits
from npu_extender.delivery.backlog import Backlog
from npu_extender.delivery.direct import BURST, DirectBinder, drivers_of, is_plain
from npu_extender.delivery.non_npu_pods import NonNpuPods
from npu_extender.waiting import WaitingList

CROWD = 32  # kube-scheduler gets through fewer refused pods than this in a moment


class Overtaker:
    def __init__(
        self,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        backlog: Backlog,
        non_npu_pods: NonNpuPods,
        direct: DirectBinder,
        ready: Callable[[], Awaitable[bool]],
    ) -> None:
        """`ready` lets the gangs in line go first, and says whether pods may still be placed."""
        self._cache, self._waiting = cache, waiting
        self._assumptions, self._backlog = assumptions, backlog
        self._non_npu_pods, self._direct, self._ready = non_npu_pods, direct, ready
        self._limits = AttachLimits(cache)
        self._crowd: set[str] = set()  # waiting pods that we have refused
        self._passed_over = ""  # the newcomer that was next at the last such call
        cache.pod_listeners.append(self._pod_changed)

    async def serve(self, refused: Pod) -> None:
        """Call while holding the `filter` call of a pod that is being refused."""
        if refused.uid in self._cache.gangs.pods:
            self._crowd.add(refused.uid)
        if not self._direct.allowed or len(self._crowd) < CROWD:
            return
        if newcomers := self._newcomers():
            await self._admit(newcomers)
        written: list[Slot] = []
        # kube-scheduler is about to mark that pod as unschedulable, so it must not be bound now.
        own = self._cache.gangs.gang_id_of.get(refused.uid)
        for assumption in self._assumptions:
            if assumption.request.job != own and self._is_ready(assumption):
                written += self._direct.bind_at_once(assumption)
        await self._direct.until_heard(written)

    def _newcomers(self) -> list[Pod]:
        """Empty unless the same pod headed the backlog at the previous call."""
        found: list[Pod] = []
        highest = -math.inf  # among the pods that only kube-scheduler can place
        for pod in self._backlog.first_few():
            if not self._can_check(pod):
                highest = max(highest, pod.priority)
            elif pod.priority >= highest and not pod.has_preferences and len(found) < BURST:
                found.append(pod)
        before, self._passed_over = self._passed_over, found[0].uid if found else ""
        if before != self._passed_over:
            return []
        for pod in found:
            self._backlog.remove(pod)
        return found

    async def _admit(self, pods: Sequence[Pod]) -> None:
        gangs = self._cache.gangs
        for pod in {gangs.gang_id_of[pod.uid]: pod for pod in pods}.values():
            await self._cache.workloads.fetch_relatives(pod)
        if not await self._ready():
            return
        everywhere, now = frozenset(self._cache.nodes()), self._cache.clock.now()
        refused: set[str] = set()  # gangs, which are not tried again for their other pods
        for pod in self._unplanned(pods):
            gang_id = gangs.gang_id_of[pod.uid]
            if gang_id in refused or not (
                self._backlog.place(pod, everywhere, now) or self._backlog.plan(pod, now)
            ):
                refused.add(gang_id)
                self._waiting.note_refusal(pod)  # it joins the line, for the cycles to come

    def _unplanned(self, pods: Sequence[Pod]) -> Iterator[Pod]:
        gangs = self._cache.gangs
        for pod in filter(None, (gangs.pods.get(pod.uid) for pod in pods)):
            ours = pod.waiting and self._cache.workloads.ours(gangs.of(pod))
            if ours and not self._backlog.seat(pod):
                yield pod

    def _is_ready(self, assumption: Assumption) -> bool:
        gangs, slots = self._cache.gangs, assumption.slots.values()
        if assumption.committed or assumption.indirect or self._non_npu_pods.repelling:
            return False
        if len(gangs.waiting[assumption.request.job]) < len(slots):
            return False
        self._assumptions.seat_all(assumption)
        unasked = [slot for slot in slots if slot.stage is Stage.PLANNED]
        if not unasked or not self._direct.can_bind_at_once(assumption):
            return False
        if not all(map(self._is_admissible, unasked)):
            return False
        nodes = self._cache.nodes()
        repulsion = Repulsion(assumption.request, nodes.values())
        return not any(
            domain(nodes[slot.placement.node], key) in closed
            for slot in unasked
            for key, closed in repulsion.closed_to(self._as_created(slot)).items()
        )

    def _is_admissible(self, slot: Slot) -> bool:
        """Whether we may bind the pod unasked."""
        pod = self._cache.gangs.pods.get(slot.pod)
        if not (pod and self._can_check(pod, slot.placement.node)) or self._assumptions.why_lapsed(
            slot
        ):
            return False
        return not pod.scheduler_refusal and pod.scheduler in self._waiting.schedulers

    def _can_check(self, pod: Pod, node: str | None = None) -> bool:
        return is_plain(pod, self._cache) and self._limits.are_unlimited(drivers_of(pod), node)

    def _as_created(self, slot: Slot) -> Member:
        """A member that was planned from its template lacks the labels that controllers add."""
        return replace(slot.placement.member, labels=self._cache.gangs.pods[slot.pod].labels)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and not (after and after.waiting):
            self._crowd.discard(before.uid)
