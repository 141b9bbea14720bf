"""Plans for a newcomer between two cycles. Nothing here awaits, so what it finds is still free."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.openings import Openings
from npu_cluster.settings import Settings
from npu_core.placement.planner import (
    Ranking,
    depends_on_neighbours,
    judged_by_signature,
    plan,
    rank_nodes,
    stands_alone,
)
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.effort import quick
from npu_core.scheduling.eligibility import request_signature
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, same_needs
from npu_extender.metrics import Metrics
from npu_extender.shortlist import Shortlist

log = logging.getLogger(__name__)

# Up to this many offered nodes, a lone pod is ranked on them all.
SMALL_OFFER = 100


class Placer:
    """This is the cycle's `admit` for a gang at the end of the line, which every reservation bars.

    A gang that it refuses joins the line, where the cycle may find that it goes first.
    """

    def __init__(
        self, mirror: Mirror, settings: Settings, assumptions: Assumptions, metrics: Metrics
    ) -> None:
        self._mirror, self._settings, self._assumptions = mirror, settings, assumptions
        # A long search would block the event loop, so it is left to the cycle.
        self._metrics, self._policy = metrics, quick(settings.policy())
        self._shortlist, self.openings = Shortlist(mirror), Openings(mirror)
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._refusals_at = -1

    def plan(self, request: Request) -> Plan | Refusal:
        key = self._question(request)
        answer = self._refusals.get(key) or plan(request, self._mirror.nodes(), self._policy)
        if isinstance(answer, Refusal) and not depends_on_neighbours(request):
            self._refusals[key] = answer
        return answer

    def assume(self, request: Request, answer: Plan, now: float) -> Assumption:
        self._report(answer.warnings)
        alone, settings = stands_alone(request), self._settings
        seconds = settings.claims.ttl_seconds if alone else settings.barrier.timeout_seconds
        return self._assumptions.open(request, answer.placements, now, seconds, planned=not alone)

    def plan_within(self, request: Request, pod: Pod, unoffered: frozenset[str]) -> Plan | Refusal:
        """Plan with the pod, which is the first member, kept to the nodes offered for it."""
        first, *others = request.members
        first = replace(first, refused=unoffered)
        if unoffered and others:
            # What keeps a node from one pod usually keeps it from its like, but a volume may not.
            alike = (
                replace(m, refused=m.refused or unoffered) if same_needs(m.shape, pod.shape) else m
                for m in others
            )
            answer = self.plan(replace(request, members=(first, *alike)))
            if isinstance(answer, Plan):
                return answer
        return self.plan(replace(request, members=(first, *others)))

    def rank(self, request: Request, pod: Pod, offered: Collection[str]) -> Ranking:
        """Rank the offered nodes for a lone pod or, from a large offer, the best of them."""
        nodes, plain = self._mirror.nodes(), judged_by_signature(request)
        if len(offered) <= SMALL_OFFER or not plain or self._policy.has_custom_weighers:
            ranking = rank_nodes(request, nodes, self._policy, offered)
            self._report(ranking.warnings)
            return ranking
        names = frozenset(offered)
        key = self._question(request, hash(names))
        if known := self._refusals.get(key):
            return Ranking((), known, known.nodes)
        shortlist = [] if pod.has_preferences else self._shortlist.among(names)
        ranking = rank_nodes(request, nodes, self._policy, shortlist or offered)
        if shortlist and ranking.refusal:
            ranking = rank_nodes(request, nodes, self._policy, offered)
        if ranking.refusal:
            self._refusals[key] = ranking.refusal
            return ranking
        best = ranking.placements[0].score
        return Ranking(tuple(p for p in ranking.placements if p.score == best))

    def _question(self, request: Request, offer: int = 0) -> tuple[object, ...]:
        """A key for the refusal, which stands until something opens up."""
        if self._refusals_at != (count := self.openings.count()):
            self._refusals, self._refusals_at = {}, count
        inventory = self._mirror.inventory
        barring = tuple(
            hold.bars(request.job, request.priority, request.created)
            for hold in (*inventory.holds.values(), *inventory.reservations.values())
        )
        return request_signature(request), barring, offer

    def _report(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            log.warning("%s", warning)
            self._metrics.weigher_failures.inc()
