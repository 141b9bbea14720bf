"""Chips promised to pods that are not bound yet. They live in memory alone, and always end."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from npu_cluster.cache.mirror import Mirror
from npu_core.plans import Placement, Request
from npu_core.scheduling.requests import seat_key
from npu_core.shapes import Shape
from npu_core.workloads import Pod


@dataclass(eq=False)
class Slot:
    """One member's place in a claim."""

    claim: "Assumption"
    placement: Placement
    unlinked: int  # the node's network-unhealthy chips, as the plan knew them
    pod: str = ""  # its UID, once the pod exists
    answered: bool = False  # `filter` has named the node, so kube-scheduler is heading there
    arrival: asyncio.Future[str] | None = None  # the held `bind` call; its result is the error
    nominated: bool = False
    wakes: int = 0
    next_wake: float = 0.0

    def reply(self, error: str) -> None:
        if self.arrival and not self.arrival.done():
            self.arrival.set_result(error)


@dataclass(eq=False)
class Assumption:
    """Members that bind together or not at all."""

    request: Request
    deadline: float
    planned: bool  # False: a lone pod, which kube-scheduler may send to another good node
    slots: dict[str, Slot] = field(default_factory=dict)  # by member key
    started: float = field(default_factory=time.time)
    committed: bool = False  # its Bindings are being written
    arrived: int = 0
    over: asyncio.Event = field(default_factory=asyncio.Event)


def same_needs(one: Shape, other: Shape) -> bool:
    """Admission adds tolerations to every pod, so a template's are never the same."""
    return one is other or (one.requests, one.selector, one.affinity, one.group) == (
        other.requests,
        other.selector,
        other.affinity,
        other.group,
    )


class Assumptions:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._by_job: dict[str, dict[Assumption, None]] = {}
        self.by_pod: dict[str, Slot] = {}
        self.ended: list[Callable[[Assumption], None]] = []
        self.shrunk: list[Callable[[Assumption], None]] = []
        mirror.pod_listeners.append(self._pod_changed)

    def __iter__(self) -> Iterator[Assumption]:
        return iter([claim for claims in self._by_job.values() for claim in claims])

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._by_job

    def gang_of(self, job_id: str) -> Assumption | None:
        """The claim that the job's other pods must join or wait for."""
        first = next(iter(self._by_job.get(job_id, ())), None)
        return first if first and first.planned else None

    def placements(self, job_id: str) -> dict[str, Placement]:
        slots = (slot for claim in self._by_job.get(job_id, ()) for slot in claim.slots.values())
        return {slot.pod: slot.placement for slot in slots if slot.pod}

    def open(
        self, request: Request, placements: Iterable[Placement], seconds: float, planned: bool
    ) -> Assumption:
        claim = Assumption(request, time.time() + seconds, planned)
        self._by_job.setdefault(request.job, {})[claim] = None
        self.extend(claim, placements)
        return claim

    def extend(self, claim: Assumption, placements: Iterable[Placement]) -> None:
        nodes = self._mirror.nodes()
        for placement in placements:
            key, unlinked = placement.member.key, nodes[placement.node].network_unhealthy
            slot = claim.slots[key] = Slot(claim, placement, unlinked or 0)
            self._mirror.inventory.set_assumption(
                placement.node, key, claim.request.tenant(placement)
            )
            if key in self._mirror.gangs.pods:
                self._seat(slot, key)

    def seat(self, claim: Assumption, pod: Pod) -> Slot | None:
        """Give a pod that has just appeared the place that was planned for it."""
        seat = self._mirror.workloads.seat_of(pod)
        wanted = [claim.slots.get(seat_key(claim.request.job, seat))] if seat else []
        for slot in wanted or claim.slots.values():
            if slot and not slot.pod and same_needs(slot.placement.member.shape, pod.shape):
                self._seat(slot, pod.uid)
                return slot
        return None

    def release(self, slot: Slot, error: str = "") -> None:
        """Give the place up, leaving the claim open even if it is empty."""
        claim, key = slot.claim, slot.placement.member.key
        if claim.slots.get(key) is slot:
            del claim.slots[key]
            self.by_pod.pop(slot.pod, None)
            self._mirror.inventory.set_assumption(slot.placement.node, key, None)
            claim.arrived -= slot.arrival is not None
            slot.reply(error)

    def finish(self, slot: Slot, error: str = "") -> None:
        self.release(slot, error)
        if not slot.claim.slots:
            self.drop(slot.claim)

    def drop(self, claim: Assumption, error: str = "") -> None:
        for slot in list(claim.slots.values()):
            self.release(slot, error)
        claims = self._by_job.get(claim.request.job, {})
        if claim in claims:
            del claims[claim]
            claim.over.set()
            if not claims:
                del self._by_job[claim.request.job]
            for listener in self.ended:
                listener(claim)

    def drop_uncommitted(self, error: str) -> None:
        for claim in self:
            if not claim.committed:
                self.drop(claim, error)

    def _seat(self, slot: Slot, uid: str) -> None:
        slot.pod, self.by_pod[uid] = uid, slot

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if not pod or (after and not after.node and after.live):
            return
        slot = self.by_pod.get(pod.uid)
        if not slot and after and after.node and not (before and before.node):
            # Bound by someone else, as members without NPUs are under `managedResources`.
            claim = self.gang_of(self._mirror.gangs.job_of[pod.uid])
            slot = self.seat(claim, pod) if claim else None
            if claim and not slot and not all(each.pod for each in claim.slots.values()):
                self.drop(claim, f"pod {pod.name} is unlike the member that was planned for")
        if not slot:
            return
        if after and after.node:
            self.finish(slot)
            for listener in self.shrunk:
                listener(slot.claim)
        elif slot.claim.committed:
            self.finish(slot, f"pod {pod.name} is gone")
        else:
            self.drop(slot.claim, f"pod {pod.name} was deleted before its gang was bound")
