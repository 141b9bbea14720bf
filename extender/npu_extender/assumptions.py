"""Chips promised to pods that are not bound yet. They live in memory alone, and always end."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from npu_cluster.cache.cluster import ClusterCache
from npu_core.nodes import Node
from npu_core.plans import Placement, Request
from npu_core.scheduling.commit import why_lapsed
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.requests import later, seat_key
from npu_core.shapes import Shape
from npu_core.workloads import Pod


class Stage(Enum):
    """How far kube-scheduler has come with one member."""

    PLANNED = auto()  # it has not asked about the pod, which may not even exist
    ANSWERED = auto()  # `filter` has named the node, so the pod is on its way to `bind`
    ARRIVED = auto()  # its `bind` call is being held


@dataclass(eq=False)
class Slot:
    """One member's place in an assumption."""

    assumption: "Assumption"
    placement: Placement
    planned_on: Node  # as it was then
    pod: str = ""  # its UID, once the pod exists
    stage: Stage = Stage.PLANNED
    arrival: asyncio.Future[str | None] | None = None  # the held `bind` call, and its error
    passed_over: float = 0.0  # when it was first offered only nodes of another domain
    wakes: int = 0
    next_wake: float = 0.0

    def answer(self) -> str:
        """Note that `filter` is naming the node, and return it."""
        if self.stage is Stage.PLANNED:
            self.stage = Stage.ANSWERED
        return self.placement.node

    def reply(self, error: str | None) -> None:
        if self.arrival and not self.arrival.done():
            self.arrival.set_result(error)


@dataclass(eq=False)
class Assumption:
    """Members that bind together or not at all."""

    request: Request
    started: float
    last_arrival: float
    deadline: float
    planned: bool  # False: a lone pod, which kube-scheduler may send to another good node
    slots: dict[str, Slot] = field(default_factory=dict)  # by member key
    committed: bool = False  # its Bindings are being written
    indirect: bool = False  # its members turned out to need a call each
    batch: str = ""  # once committed, if it has several members: the annotation `gang-bind`
    arrived: int = 0
    over: asyncio.Event = field(default_factory=asyncio.Event)
    later: frozenset[str] = frozenset()  # members whose pods come only once others are bound
    start: Start | None = None  # the decision that made it
    resumed: bool = False  # it is what was left when an earlier stage was bound

    def not_due(self) -> list[Slot]:
        """The members that the barrier must not wait for."""
        return [slot for key in self.later if (slot := self.slots.get(key)) and not slot.pod]


def same_needs(one: Shape, other: Shape) -> bool:
    """Admission adds tolerations to every pod, so a template's are never the same."""
    return one is other or (one.requests, one.selector, one.affinity, one.group) == (
        other.requests,
        other.selector,
        other.affinity,
        other.group,
    )


class Assumptions:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._by_gang: dict[str, dict[Assumption, None]] = {}
        self.by_pod: dict[str, Slot] = {}
        self.shrunk: list[Callable[[Assumption], None]] = []
        self.committed: list[Callable[[Assumption], None]] = []
        self.ended: list[Callable[[Assumption], None]] = []
        cache.pod_listeners.append(self._pod_changed)

    def __iter__(self) -> Iterator[Assumption]:
        return iter([each for assumptions in self._by_gang.values() for each in assumptions])

    def __contains__(self, gang_id: object) -> bool:
        return gang_id in self._by_gang

    def is_open(self, slot: Slot) -> bool:
        """Whether the slot's pod still has this place, and is not yet seen to be bound."""
        return self.by_pod.get(slot.pod) is slot

    def gang_of(self, gang_id: str) -> Assumption | None:
        """The assumption that the gang's other pods must join or wait for."""
        first = next(iter(self._by_gang.get(gang_id, ())), None)
        return first if first and first.planned else None

    def tentative(self) -> frozenset[str]:
        """The gangs that have been promised chips for pods which do not exist yet."""
        waiting = self._cache.gangs.waiting
        return frozenset(
            each.request.job
            for each in self
            if each.planned and not each.committed and not each.resumed
            if len(waiting[each.request.job]) < len(each.slots) - len(each.later)
        )

    def placements(self, gang_id: str) -> dict[str, Placement]:
        slots = (slot for each in self._by_gang.get(gang_id, ()) for slot in each.slots.values())
        return {slot.pod: slot.placement for slot in slots if slot.pod}

    def open(self, start: Start, now: float, seconds: float, planned: bool) -> Assumption:
        assumption = Assumption(start.request, now, now, now + seconds, planned, start=start)
        self._by_gang.setdefault(assumption.request.job, {})[assumption] = None
        self.extend(assumption, start.plan.placements)
        self.find_later(assumption)
        return assumption

    def find_later(self, assumption: Assumption) -> None:
        if assumption.planned and (gang := self._cache.gangs.get(assumption.request.job)):
            assumption.later = later(gang)
            assumption.indirect |= bool(assumption.later)

    def commit(self, assumption: Assumption) -> None:
        assumption.committed = True
        for listener in self.committed:
            listener(assumption)

    def set_aside(self, assumption: Assumption, now: float, seconds: float) -> None:
        """Move the later stages to an assumption of their own, which keeps their chips."""
        if slots := assumption.not_due():
            rest = Assumption(assumption.request, now, now, now + seconds, True, resumed=True)
            self._by_gang[assumption.request.job][rest] = None
            for slot in slots:
                key = slot.placement.member.key
                slot.assumption, rest.slots[key] = rest, assumption.slots.pop(key)

    def extend(self, assumption: Assumption, placements: Sequence[Placement]) -> None:
        # A pod joins another gang when its owner is deleted or relabelled, and has only one place.
        for placement in placements:
            if former := self.by_pod.get(placement.member.key):
                self._give_up(former, "the pod now belongs to another gang")
        nodes = self._cache.nodes()
        for placement in placements:
            key = placement.member.key
            slot = assumption.slots[key] = Slot(assumption, placement, nodes[placement.node])
            tenant = replace(assumption.request.tenant(placement), started=assumption.started)
            self._cache.inventory.set_assumption(placement.node, key, tenant)
            if key in self._cache.gangs.pods:
                self._seat(slot, key)

    def seat(self, assumption: Assumption, pod: Pod) -> Slot | None:
        """Give a pod that has just appeared the place that was planned for it."""
        seat = self._cache.gangs.seat_of(pod)
        wanted = [assumption.slots.get(seat_key(assumption.request.job, seat))] if seat else []
        for slot in wanted or assumption.slots.values():
            if not slot or slot.pod:
                continue
            planned = slot.placement.member.shape
            # A controller may pin a later stage to where the first was bound, as we planned it.
            pinned = bool(seat) and assumption.resumed and planned.requests == pod.shape.requests
            if pinned or same_needs(planned, pod.shape):
                self._seat(slot, pod.uid)
                return slot
        return None

    def seat_all(self, assumption: Assumption) -> None:
        """Seat the gang's pods that kube-scheduler has not asked about since they appeared."""
        gangs = self._cache.gangs
        for uid in gangs.waiting[assumption.request.job] if assumption.planned else ():
            if uid not in self.by_pod and not gangs.pods[uid].problem:
                self.seat(assumption, gangs.pods[uid])

    def why_lapsed(self, slot: Slot) -> str | None:
        """Why the member can no longer have its place. Once its pod exists, that is judged."""
        placement, node = slot.placement, self._cache.nodes().get(slot.placement.node)
        if pod := self._cache.gangs.pods.get(slot.pod):
            placement = replace(placement, member=replace(placement.member, shape=pod.shape))
        return why_lapsed(slot.assumption.request, placement, slot.planned_on, node, assumed=True)

    def release(self, slot: Slot, error: str | None = None) -> None:
        """Give the place up, leaving the assumption open even if it is empty."""
        assumption, key = slot.assumption, slot.placement.member.key
        if assumption.slots.get(key) is slot:
            del assumption.slots[key]
            self.by_pod.pop(slot.pod, None)
            self._cache.inventory.set_assumption(slot.placement.node, key, None)
            assumption.arrived -= slot.stage is Stage.ARRIVED
            slot.reply(error)

    def finish(self, slot: Slot, error: str | None = None) -> None:
        self.release(slot, error)
        if not slot.assumption.slots:
            self.drop(slot.assumption)

    def drop(self, assumption: Assumption, error: str | None = None) -> None:
        for slot in list(assumption.slots.values()):
            self.release(slot, error)
        others = self._by_gang.get(assumption.request.job, {})
        if assumption in others:
            del others[assumption]
            assumption.over.set()
            if not others:
                del self._by_gang[assumption.request.job]
            for listener in self.ended:
                listener(assumption)

    def drop_uncommitted(self, error: str) -> None:
        for assumption in self:
            if not assumption.committed:
                self.drop(assumption, error)

    def _seat(self, slot: Slot, uid: str) -> None:
        slot.pod, self.by_pod[uid] = uid, slot

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if not pod or (after and not after.node and after.live):
            return
        slot = self.by_pod.get(pod.uid)
        if not slot and after and after.node and not (before and before.node):
            # Bound by someone else, as members without NPUs are under `managedResources`.
            gang = self.gang_of(self._cache.gangs.gang_id_of[pod.uid])
            slot = self.seat(gang, pod) if gang else None
            if gang and not slot and not all(each.pod for each in gang.slots.values()):
                self.drop(gang, f"pod {pod.name} is unlike the member that was planned for")
        if not slot:
            return
        if after and after.node:
            self.finish(slot)
            for listener in self.shrunk:
                listener(slot.assumption)
        else:
            self._give_up(slot, f"pod {pod.name} was deleted before its gang was bound")

    def _give_up(self, slot: Slot, error: str) -> None:
        """The other members lose their places too, unless their Bindings are being written."""
        if slot.assumption.committed:
            self.finish(slot, error)
        else:
            self.drop(slot.assumption, error)
