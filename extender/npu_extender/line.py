"""The gangs that wait, with all that only the extender knows about them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.snapshots import Snapshots, in_line
from npu_cluster.settings import Settings
from npu_core.plans import Request
from npu_core.scheduling import reasons
from npu_core.scheduling.eligibility import (
    may_pass,
    obstacle_to,
    obstructed,
    pods_of,
    request_of,
    too_early,
    waiting_of,
)
from npu_core.snapshot import Waiting
from npu_core.workloads import Gang, Pod
from npu_extender.backoff import GangBackoff
from npu_extender.binding.assumptions import Assumptions
from npu_extender.offers import OfferMemory


class Line:
    """A gang joins the line when kube-scheduler, or we, have refused one of its pods."""

    def __init__(self, mirror: Mirror, settings: Settings, assumptions: Assumptions) -> None:
        self._mirror, self._assumptions = mirror, assumptions
        self.snapshots = Snapshots(mirror, self._describe)
        self.backoff, self._offers = GangBackoff(), OfferMemory()
        self._by_age = settings.queue.order == "age"
        self.schedulers = set(settings.scheduler_names)  # those known to call us
        self._refused: set[str] = set()  # by us, which their conditions may not show yet
        self._nudged: set[str] = set()  # woken, to learn whether their scheduler calls us
        self.asking: set[str] = set()  # pods for which a `filter` call awaits the cycle
        self._changed_nodes: set[str] = set()
        mirror.pod_listeners.append(self._pod_changed)
        mirror.node_listeners.append(self._changed_nodes.add)
        assumptions.ended.append(lambda ended: self.snapshots.touch(ended.request.job))

    def is_refused(self, pod: Pod) -> bool:
        return bool(pod.unschedulable) or pod.uid in self._refused

    @contextmanager
    def asking_about(self, pods: Sequence[Pod]) -> Iterator[None]:
        """Meanwhile their gangs are in line, even if some of their pods have yet to be created."""
        uids = {pod.uid for pod in pods}
        self.asking |= uids
        for uid in uids:
            self._touch(uid)
        try:
            yield
        finally:
            self.asking -= uids

    def needs_admission(self, pod: Pod) -> bool:
        """Whether the cycle must decide on a newcomer, because free chips alone do not."""
        mirror = self._mirror
        limited, reserved = mirror.queues.tree.defined, mirror.schedule.memory.reservations
        returning = mirror.gangs.job_of[pod.uid] in mirror.inventory.holds
        if returning or not (limited or reserved):  # a fault never waits for the queue
            return False
        gang, waiting = mirror.gangs.of(pod), self.snapshots.waiting
        holders = (waiting[each].gang for each in reserved if each in waiting)
        passes = any(may_pass(gang, holder, self._by_age) for holder in holders)
        return (limited or passes) and mirror.workloads.ours(gang)

    def note_call(self, pod: Pod) -> None:
        if pod.scheduler not in self.schedulers:
            self.schedulers.add(pod.scheduler)
            while self._nudged:
                self._touch(self._nudged.pop())

    def note_refusal(self, pod: Pod) -> None:
        self._refused.add(pod.uid)
        self._touch(pod.uid)

    def note_nudge(self, pod: Pod) -> None:
        """Until its scheduler calls, the pod may be another's, and must not keep room from ours."""
        self._nudged.add(pod.uid)
        self._touch(pod.uid)

    def note_offer(self, pod: Pod, unoffered: frozenset[str], now: float) -> None:
        self._reopen()  # or changes from before the offer would count against it
        self._offers.note(self._mirror.gangs.job_of[pod.uid], pod.uid, unoffered, now)

    def is_wider_offer(self, pod: Pod, unoffered: frozenset[str]) -> bool:
        """Whether it has nodes that the cycle takes to be closed to the pod."""
        return not self._offers.unoffered(pod.uid) <= unoffered

    def forget_offer(self, pod: Pod) -> None:
        self._offers.forget(pod.uid)

    def request(self, pod: Pod, now: float, *, calling: bool) -> Request | reasons.Reason:
        """What to plan for a pod ahead of the next cycle, or why nothing should be."""
        mirror, gang = self._mirror, self._mirror.gangs.of(pod)
        request, state = self._request(gang, pod), mirror.states.by_job.get(gang.id)
        pods, hold = pods_of(gang, request), mirror.inventory.holds.get(gang.id)
        # What kube-scheduler last said of a pod is out of date once it asks about that pod.
        others = (each for each in pods if not (calling and each.uid == pod.uid))
        return (
            obstacle_to(gang, pods, state)
            or obstructed(others)
            or self.backoff.obstacle(gang, pod if calling else None)
            or (state and too_early(state.not_before, hold, mirror.nodes(), now))
            or request
        )

    def tick(self, now: float) -> None:
        self._reopen()
        self.backoff.keep_only(self._mirror.gangs.waiting)
        for gang_id in (*self._offers.expire(now), *self.backoff.expire(now)):
            self.snapshots.touch(gang_id)

    def _reopen(self) -> None:
        for gang_id in self._offers.reopen(self._changed_nodes):
            self.snapshots.touch(gang_id)
        self._changed_nodes.clear()

    def _request(self, gang: Gang, pod: Pod) -> Request:
        state, assumed = self._mirror.states.by_job.get(gang.id), self._assumptions
        return self._offers.informed(request_of(gang, pod, state, assumed.placements(gang.id)))

    def _describe(self, gang_id: str, now: float) -> Waiting | None:
        mirror, assumed = self._mirror, self._assumptions
        if assumed.gang_of(gang_id):
            return None
        pods = (mirror.gangs.pods[uid] for uid in mirror.gangs.waiting[gang_id])
        refused = [pod for pod in pods if self._has_asked(pod) and pod.uid not in assumed.by_pod]
        if not (found := in_line(mirror, gang_id, refused)):
            return None
        gang, pod = found
        waiting = waiting_of(gang, self._request(gang, pod), mirror.states.by_job.get(gang_id), now)
        reason = waiting.obstacle
        if pod.uid in self.asking and isinstance(reason, reasons.Incomplete):
            reason = None  # planning at a gang's first pod spares the others a refusal
        reason = reason or self.backoff.obstacle(gang, None)
        if not reason and pod.uid in self._nudged:
            reason = reasons.Obstructed(pod.name, pod.unschedulable)
        return replace(waiting, obstacle=reason)

    def _has_asked(self, pod: Pod) -> bool:
        return self.is_refused(pod) or pod.uid in self.asking

    def _touch(self, uid: str) -> None:
        if gang_id := self._mirror.gangs.job_of.get(uid):
            self.snapshots.touch(gang_id)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if not before:
            return
        # A new verdict shows that its scheduler has looked again, so another nudge may help.
        if not (after and after.waiting and after.unschedulable == before.unschedulable):
            self._nudged.discard(before.uid)
        if not (after and after.waiting):
            self._refused.discard(before.uid)
            self._offers.forget(before.uid)
