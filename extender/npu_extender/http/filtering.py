"""The verbs `filter` and `prioritize`."""

from collections.abc import Mapping
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_core.placement.planner import Ranking, stands_alone
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling import reasons
from npu_core.scheduling.wording import describe
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.binding.validity import lapsed
from npu_extender.http.protocol import Busy, FilterAnswer
from npu_extender.line import Line
from npu_extender.placer import Placer

TOP_SCORE = 10
# kube-scheduler may have made its offer before it heard that a pod has left a node.
STALE_OFFER_SECONDS = 0.5


class Filter:
    def __init__(
        self, mirror: Mirror, line: Line, assumptions: Assumptions, placer: Placer
    ) -> None:
        self._mirror, self._line = mirror, line
        self._assumptions, self._placer = assumptions, placer
        self._last_scores: tuple[str, Mapping[str, int]] = ("", {})

    def filter(
        self, pod: Pod, offered: list[str], now: float, *, whole_offer: bool = True
    ) -> FilterAnswer:
        """A nominated pod is first offered one node, which says nothing about the others."""
        answer = self._decide(pod, offered, whole_offer, now)
        if not answer.nodes:
            self._line.note_refusal(pod)
        return answer

    def prioritize(self, pod: Pod, offered: list[str], now: float) -> Mapping[str, int]:
        """The ranking that `filter` made, as scores. Only equal nodes share the top one."""
        if self._last_scores[0] == pod.uid:
            return self._last_scores[1]
        if slot := self._assumptions.by_pod.get(pod.uid):
            return {slot.placement.node: TOP_SCORE}
        request = self._line.request(pod, now, calling=True)
        if isinstance(request, Request) and stands_alone(request):
            return _scores(self._placer.rank(request, pod, offered))
        return {}

    def assume_on(self, pod: Pod, node: str, now: float) -> Slot:
        """Take chips on the node that kube-scheduler chose for a lone pod."""
        if slot := self._assumptions.by_pod.get(pod.uid):
            self._assumptions.drop(slot.assumption, "the pod is being bound to another node")
        request = self._line.request(pod, now, calling=True)
        if not isinstance(request, Request):
            raise Busy(refuse(request).reason)
        if not stands_alone(request):
            raise Busy("its gang has no plan any more, and will be planned again")
        ranking = self._placer.rank(request, pod, [node])
        if ranking.refusal:
            raise Busy(f"node {node}: {ranking.refused.get(node, ranking.refusal.reason)}")
        return self._placer.assume(request, Plan(ranking.placements), now).slots[pod.uid]

    def _decide(self, pod: Pod, offered: list[str], whole_offer: bool, now: float) -> FilterAnswer:
        gang_id, assumptions = self._mirror.gangs.job_of[pod.uid], self._assumptions
        gang, slot = assumptions.gang_of(gang_id), assumptions.by_pod.get(pod.uid)
        if slot and slot.assumption.committed:
            if slot.stage is Stage.ANSWERED and slot.placement.node in offered:
                return FilterAnswer(
                    [slot.answer()]
                )  # its fellows are bound, and it was turned back
            raise Busy(f"pod {pod.name} is being bound")
        if gang and not slot and not gang.committed and not pod.problem:
            slot = assumptions.seat(gang, pod)
        # The cycle chose this pod's place in its turn, perhaps on chips that are kept from others.
        promised = slot and (slot.assumption.planned or slot.stage is Stage.PLANNED)
        if slot and promised and slot.placement.node in offered and not lapsed(slot, self._mirror):
            return FilterAnswer([slot.answer()])
        if self._is_stale(gang_id, slot, offered, now):
            return refuse(reasons.Releasing())
        if gang and not whole_offer:
            return FilterAnswer(reason="another node is planned for it")
        if gang:
            return self._replan(gang, pod, offered, now)
        if slot:
            assumptions.drop(slot.assumption, "the pod is being scheduled again")
        return self._place(pod, offered, now)

    def _is_stale(self, gang_id: str, slot: Slot | None, offered: list[str], now: float) -> bool:
        """Whether the offer lacks a node that the gang wants, and that has only just come free."""
        state, freed_at = self._mirror.states.by_job.get(gang_id), self._mirror.inventory.freed_at
        wanted = [slot.placement.node] if slot else state.layout.values() if state else ()
        lately = {node for node in wanted if now - freed_at.get(node, 0.0) < STALE_OFFER_SECONDS}
        return bool(lately) and not lately.issubset(offered)

    def _place(self, pod: Pod, offered: list[str], now: float) -> FilterAnswer:
        self._line.forget_offer(pod)
        request = self._line.request(pod, now, calling=True)
        if not isinstance(request, Request):
            return refuse(request)
        if stands_alone(request):
            return self._place_alone(request, pod, offered, now)
        unoffered = self._unoffered(offered)
        if isinstance(answer := self._placer.plan_within(request, pod, unoffered), Refusal):
            self._line.note_offer(pod, unoffered, now)
            return refuse(reasons.NoRoom(answer))
        return FilterAnswer([self._placer.assume(request, answer, now).slots[pod.uid].answer()])

    def _place_alone(
        self, request: Request, pod: Pod, offered: list[str], now: float
    ) -> FilterAnswer:
        ranking = self._placer.rank(request, pod, offered)
        if ranking.refusal:
            partial = len(offered) < len(self._mirror.nodes())
            if partial and isinstance(self._placer.plan(request), Plan):
                self._line.note_offer(pod, self._unoffered(offered), now)
            return replace(refuse(reasons.NoRoom(ranking.refusal)), reasons=ranking.refused)
        # Taking the best node now keeps the next pod from counting on the same chips.
        assumption = self._placer.assume(request, Plan(ranking.placements[:1]), now)
        best = assumption.slots[pod.uid].answer()
        if pod.shape.group or request.layout or request.avoid:
            return FilterAnswer([best], reasons=ranking.refused)
        self._last_scores = (pod.uid, _scores(ranking))
        return FilterAnswer([p.node for p in ranking.placements], reasons=ranking.refused)

    def _replan(self, gang: Assumption, pod: Pod, offered: list[str], now: float) -> FilterAnswer:
        """Plan again around the members that kube-scheduler is already binding."""
        slot = self._assumptions.by_pod.get(pod.uid)
        others = [each for each in gang.slots.values() if each.stage is Stage.PLANNED]
        if not slot and (gang.committed or not others):
            return FilterAnswer(reason="waiting for its job's other pods to be bound")
        unoffered = self._unoffered(offered)
        if slot:
            self._line.note_offer(pod, unoffered, now)
            self._assumptions.release(slot, "the pod is being scheduled again")
        for other in others:
            self._assumptions.release(other)
        request = self._line.request(pod, now, calling=True)
        if isinstance(request, Request):
            answer = self._placer.plan_within(request, pod, unoffered)
            if isinstance(answer, Plan):
                self._assumptions.extend(gang, answer.placements)
                return FilterAnswer([gang.slots[pod.uid].answer()])
            request = reasons.NoRoom(answer)
        refusal = refuse(request)
        self._assumptions.drop(gang, f"the gang's plan no longer holds: {refusal.reason}")
        return refusal

    def _unoffered(self, offered: list[str]) -> frozenset[str]:
        return frozenset(self._mirror.nodes().keys() - offered)


def refuse(reason: reasons.Reason) -> FilterAnswer:
    """One reason for every node, so that the pod's condition shows it once and whole."""
    if isinstance(reason, reasons.Obstructed):
        # Quoted in this pod's condition, another pod's causes would be read back as its own.
        reason = replace(reason, message="")
    return FilterAnswer(reason=describe(reason), permanent=reasons.is_permanent(reason))


def _scores(ranking: Ranking) -> dict[str, int]:
    if not ranking.placements:
        return {}
    scores = [placement.score for placement in ranking.placements]
    low, high = min(scores), max(scores)
    return {
        p.node: TOP_SCORE
        if p.score == high
        else int((TOP_SCORE - 1) * (p.score - low) / (high - low))
        for p in ranking.placements
    }
