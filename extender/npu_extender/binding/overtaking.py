"""Starts jobs that kube-scheduler has queued behind a crowd of pods that cannot be placed.

After any change in the cluster, it asks again about every pod that an extender has refused, oldest
first, and only then about new ones. So one team's hopeless pods would delay all other jobs. While
we hold a refused pod's call, we admit the newcomers and bind them directly, as `direct` does for
look-alikes. No offer vouches for their nodes, so we repeat kube-scheduler's checks ourselves.
"""

import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_core.placement.filters.affinity import Repulsion, domain
from npu_core.placement.filters.kubernetes import mismatch
from npu_core.plans import Member
from npu_core.workloads import Obstruction, Pod
from npu_extender.backlog import Backlog
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.binding.bystanders import Bystanders
from npu_extender.binding.direct import BURST, DirectBinder, is_plain
from npu_extender.line import Line
from npu_extender.loop import Loop

CROWD = 32  # kube-scheduler gets through fewer refused pods than this in a moment


class Overtaker:
    def __init__(
        self,
        mirror: Mirror,
        line: Line,
        loop: Loop,
        assumptions: Assumptions,
        backlog: Backlog,
        bystanders: Bystanders,
        direct: DirectBinder,
        ready: Callable[[], Awaitable[bool]],
    ) -> None:
        """`ready` lets the gangs in line go first, and says whether pods may still be placed."""
        self._mirror, self._line, self._loop = mirror, line, loop
        self._assumptions, self._backlog = assumptions, backlog
        self._bystanders, self._direct, self._ready = bystanders, direct, ready
        self._crowd: set[str] = set()  # waiting pods that we have refused
        self._passed_over = ""  # the newcomer that was next at the last such call
        mirror.pod_listeners.append(self._pod_changed)

    async def serve(self, refused: Pod) -> None:
        """Call while holding the `filter` call of a pod that is being refused."""
        if refused.uid in self._mirror.gangs.pods:
            self._crowd.add(refused.uid)
        if not self._direct.allowed or len(self._crowd) < CROWD:
            return
        if newcomers := self._newcomers():
            await self._admit(newcomers)
        written: list[Slot] = []
        # kube-scheduler is about to mark that pod as unschedulable, so it must not be bound now.
        own = self._mirror.gangs.job_of.get(refused.uid)
        for assumption in self._assumptions:
            if assumption.request.job != own and self._is_ready(assumption):
                written += self._direct.bind_at_once(assumption)
        await self._direct.until_heard(written)

    def _newcomers(self) -> list[Pod]:
        """None until the first has been passed over twice: it may have only just arrived."""
        found: list[Pod] = []
        highest = -math.inf  # among the pods that only kube-scheduler can place
        for pod in self._backlog.first_few():
            if not is_plain(pod):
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
        gangs = self._mirror.gangs
        for pod in {gangs.job_of[pod.uid]: pod for pod in pods}.values():
            await self._mirror.workloads.fetch_relatives(pod)
        if not await self._ready():
            return
        if asking := [pod for pod in self._unplanned(pods) if self._line.needs_admission(pod)]:
            with self._line.asking_about(asking):
                await self._loop.next_cycle()
        everywhere, now = frozenset(self._mirror.nodes()), time.time()
        for pod in self._unplanned(pods):
            if not self._backlog.place(pod, everywhere, now) and not self._backlog.plan(pod, now):
                self._line.note_refusal(pod)  # it joins the line, for the cycles to come

    def _unplanned(self, pods: Sequence[Pod]) -> Iterator[Pod]:
        gangs = self._mirror.gangs
        for pod in filter(None, (gangs.pods.get(pod.uid) for pod in pods)):
            ours = pod.waiting and self._mirror.workloads.ours(gangs.of(pod))
            if ours and not self._backlog.seat(pod):
                yield pod

    def _is_ready(self, assumption: Assumption) -> bool:
        gangs, slots = self._mirror.gangs, assumption.slots.values()
        if assumption.committed or assumption.indirect or self._bystanders.repelling:
            return False
        if len(gangs.waiting[assumption.request.job]) < len(slots):
            return False
        self._assumptions.seat_all(assumption)
        unasked = [slot for slot in slots if slot.stage is Stage.PLANNED]
        if not unasked or not self._direct.has_its_turns(assumption):
            return False
        if not all(map(self._is_admissible, unasked)):
            return False
        nodes = self._mirror.nodes()
        repulsion = Repulsion(assumption.request, nodes.values())
        return not any(
            domain(nodes[slot.placement.node], key) in closed
            for slot in unasked
            for key, closed in repulsion.closed_to(self._as_created(slot)).items()
        )

    def _is_admissible(self, slot: Slot) -> bool:
        """The node may have changed since the plan. Its taints and chips are checked at commit."""
        pod = self._mirror.gangs.pods.get(slot.pod)
        node = self._mirror.nodes().get(slot.placement.node)
        if not (pod and node and is_plain(pod)) or pod.obstruction is not Obstruction.NONE:
            return False
        # The node's room already counts this pod.
        roomy = all(node.room.get(resource, 0) >= 0 for resource, _ in pod.shape.requests)
        return roomy and pod.scheduler in self._line.schedulers and not mismatch(pod.shape, node)

    def _as_created(self, slot: Slot) -> Member:
        """A member that was planned from its template lacks the labels that controllers add."""
        return replace(slot.placement.member, labels=self._mirror.gangs.pods[slot.pod].labels)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and not (after and after.waiting):
            self._crowd.discard(before.uid)
