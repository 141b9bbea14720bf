"""The verbs `filter` and `prioritize`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from npu_cluster.cache.cluster import ClusterCache
from npu_core.placement.planner import Ranking, stands_alone
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.eligibility import with_preferences
from npu_core.scheduling.wording import describe
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, Slot, Stage
from npu_extender.http.protocol import Busy, FilterAnswer
from npu_extender.newcomers import Newcomers
from npu_extender.waiting import WaitingList

TOP_SCORE = 10
# kube-scheduler may have made its offer before it heard that a pod has left a node.
STALE_OFFER_SECONDS = 0.5
# With its gate GenericWorkload on, kube-scheduler tries all of a PodGroup's domains in this time.
TRIALS_SECONDS = 2.0


class Filter:
    def __init__(
        self,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        newcomers: Newcomers,
    ) -> None:
        self._cache, self._waiting = cache, waiting
        self._assumptions, self._newcomers = assumptions, newcomers
        self._last_scores: tuple[str, Mapping[str, int]] = ("", {})

    def filter(
        self, pod: Pod, offered: list[str], now: float, *, whole_offer: bool = True
    ) -> FilterAnswer:
        """A pod with a `nominatedNodeName` is first offered just that, which is no whole offer."""
        answer = self._decide(pod, offered, whole_offer, now)
        if not answer.nodes:
            self._waiting.note_refusal(pod)
        return answer

    def prioritize(self, pod: Pod, offered: list[str], now: float) -> Mapping[str, int]:
        """The ranking that `filter` made, as scores. Only equal nodes share the top one."""
        if self._last_scores[0] == pod.uid:
            return self._last_scores[1]
        if slot := self._assumptions.by_pod.get(pod.uid):
            return {slot.placement.node: TOP_SCORE}
        request = self._waiting.as_newcomer(pod, now).request
        return _scores(self._newcomers.rank(request, pod, offered)) if stands_alone(request) else {}

    def assume_on(self, pod: Pod, node: str, now: float) -> Slot:
        """Take chips on the node that kube-scheduler chose for a lone pod."""
        if slot := self._assumptions.by_pod.get(pod.uid):
            self._assumptions.drop(slot.assumption, "the pod is being bound to another node")

        def place(request: Request) -> Plan | Refusal:
            if not stands_alone(request):
                raise Busy("its gang has no plan any more, and will be planned again")
            ranking = self._newcomers.rank(request, pod, [node])
            if ranking.refusal and not request.options.only_booked:
                raise Busy(f"node {node}: {ranking.refused.get(node, ranking.refusal.reason)}")
            return ranking.best

        if not isinstance(answer := self._newcomers.admit(pod, place, now), Start):
            raise Busy(refuse(answer).reason)
        return self._newcomers.assume(answer, now).slots[pod.uid]

    def _decide(self, pod: Pod, offered: list[str], whole_offer: bool, now: float) -> FilterAnswer:
        gang_id, assumptions = self._cache.gangs.gang_id_of[pod.uid], self._assumptions
        gang, slot = assumptions.gang_of(gang_id), assumptions.by_pod.get(pod.uid)
        if slot and slot.assumption.committed:
            if slot.stage is Stage.ANSWERED and slot.placement.node in offered:
                return FilterAnswer([slot.answer()])  # kube-scheduler is retrying the last member
            raise Busy(f"pod {pod.name} is being bound")
        if gang and not slot and not gang.committed and not pod.problem:
            slot = assumptions.seat(gang, pod)
        # The cycle chose this pod's place in its turn, perhaps on chips that are kept from others.
        promised = slot and (slot.assumption.planned or slot.stage is Stage.PLANNED)
        if (
            slot
            and promised
            and slot.placement.node in offered
            and not self._assumptions.why_lapsed(slot)
        ):
            return FilterAnswer([slot.answer()])
        if self._is_stale(gang_id, slot, offered, now):
            return refuse(reasons.Releasing())
        if gang and (
            not whole_offer or (slot and self._is_other_domains_trial(slot, offered, now))
        ):
            return FilterAnswer(reason="another node is planned for it")
        if gang:
            return self._replan(gang, pod, offered, now)
        if slot:
            assumptions.drop(slot.assumption, "the pod is being scheduled again")
        return self._place(pod, offered, now)

    def _is_stale(self, gang_id: str, slot: Slot | None, offered: list[str], now: float) -> bool:
        """Whether the offer lacks a node that the gang wants, and that has only just come free."""
        freed_at = self._cache.inventory.freed_at
        wanted = {slot.placement.node} if slot else self._former_nodes(gang_id)
        lately = {node for node in wanted if now - freed_at.get(node, 0.0) < STALE_OFFER_SECONDS}
        return bool(lately) and not lately.issubset(offered)

    def _former_nodes(self, gang_id: str) -> set[str]:
        """Less those that kube-scheduler has given to the gang's other pods, and so leaves out."""
        layout = with_preferences(Request(gang_id, ()), self._cache.standing(gang_id)).layout
        given = {each.node for each in self._assumptions.placements(gang_id).values()}
        return set(layout.values()) - given

    def _is_other_domains_trial(self, slot: Slot, offered: list[str], now: float) -> bool:
        """Whether the planned domain may get an offer of its own, so that the plan should stand."""
        domain = self._trial_domain(slot.assumption.request, offered)
        if not domain or slot.placement.node in domain or self._assumptions.why_lapsed(slot):
            return False
        slot.passed_over = slot.passed_over or now
        return slot.stage is not Stage.PLANNED or now < slot.passed_over + TRIALS_SECONDS

    def _trial_domain(self, request: Request, offered: list[str]) -> frozenset[str]:
        """The nodes of the one domain of a PodGroup's topology key that the offer keeps to."""
        if not (label := request.options.domain_label):
            return frozenset()
        nodes = self._cache.nodes()
        values = {nodes[name].labels.get(label) for name in offered if name in nodes}
        if len(values) != 1 or None in values:
            return frozenset()
        return frozenset(name for name, node in nodes.items() if node.labels.get(label) in values)

    def _place(self, pod: Pod, offered: list[str], now: float) -> FilterAnswer:
        """A gang's pod gets its one planned node. A lone pod gets every node that would do."""
        self._waiting.forget_offer(pod)
        ranking = Ranking()

        def place(request: Request) -> Plan | Refusal:
            nonlocal ranking
            if not stands_alone(request):
                return self._plan_gang(request, pod, offered, now)
            ranking = self._newcomers.rank(request, pod, offered)
            narrowed = ranking.refusal and len(offered) < len(self._cache.nodes())
            if narrowed and isinstance(self._newcomers.plan(request), Plan):
                self._waiting.note_offer(pod, self._unoffered(offered), now)
            return ranking.best

        if not isinstance(answer := self._newcomers.admit(pod, place, now), Start):
            return replace(refuse(answer), reasons=ranking.refused)
        # Taking the best node now keeps the next pod from counting on the same chips.
        best, request = self._newcomers.assume(answer, now).slots[pod.uid].answer(), answer.request
        if not ranking.placements or pod.shape.group or request.layout or request.avoid:
            return FilterAnswer([best], reasons=ranking.refused)
        self._last_scores = (pod.uid, _scores(ranking))
        return FilterAnswer([p.node for p in ranking.placements], reasons=ranking.refused)

    def _plan_gang(
        self, request: Request, pod: Pod, offered: list[str], now: float
    ) -> Plan | Refusal:
        unoffered = self._unoffered(offered)
        if isinstance(answer := self._newcomers.plan_within(request, pod, unoffered), Refusal):
            # A trial in one domain says nothing of the others.
            domain = self._trial_domain(request, offered)
            self._waiting.note_offer(pod, unoffered & domain if domain else unoffered, now)
        return answer

    def _replan(self, gang: Assumption, pod: Pod, offered: list[str], now: float) -> FilterAnswer:
        """Plan again around the members that kube-scheduler is already binding."""
        slot = self._assumptions.by_pod.get(pod.uid)
        others = [each for each in gang.slots.values() if each.stage is Stage.PLANNED]
        if not slot and (gang.committed or not others):
            return FilterAnswer(reason="waiting for its job's other pods to be bound")
        unoffered = self._unoffered(offered)
        if slot:
            self._waiting.note_offer(pod, unoffered, now)
            self._assumptions.release(slot, "the pod is being scheduled again")
        for other in others:
            self._assumptions.release(other)
        place = partial(self._newcomers.plan_within, pod=pod, unoffered=unoffered)
        if isinstance(answer := self._newcomers.admit(pod, place, now), Start):
            self._assumptions.extend(gang, answer.plan.placements)
            return FilterAnswer([gang.slots[pod.uid].answer()])
        refusal = refuse(answer)
        self._assumptions.drop(gang, f"the gang's plan no longer holds: {refusal.reason}")
        return refusal

    def _unoffered(self, offered: list[str]) -> frozenset[str]:
        return frozenset(self._cache.nodes().keys() - offered)


def refuse(reason: reasons.Reason) -> FilterAnswer:
    """One reason for every node, so that the pod's condition shows it once and whole."""
    if isinstance(reason, reasons.RefusedByScheduler):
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
