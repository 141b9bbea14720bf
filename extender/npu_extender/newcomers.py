"""Admits a gang between two cycles. Nothing here awaits, so what it finds is still free.

A newcomer is at the end of the line: every reservation bars it, and it borrows none. If it is
refused, it waits for the cycle, which may find that it goes first.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.openings import Openings
from npu_core.placement.planner import (
    Ranking,
    depends_on_neighbours,
    judged_by_signature,
    plan,
    rank_nodes,
    stands_alone,
)
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.admit import Place, admit
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.eligibility import request_signature
from npu_core.scheduling.queues.ceilings import Ceilings
from npu_core.scheduling.reasons import Reason
from npu_core.scheduling.search_budget import quick
from npu_core.workloads import Pod
from npu_extender.assumptions import Assumption, Assumptions, same_needs
from npu_extender.keeper import Keeper
from npu_extender.metrics import Metrics
from npu_extender.shortlist import Shortlist
from npu_extender.waiting import WaitingList

log = logging.getLogger(__name__)

# Up to this many offered nodes, a lone pod is ranked on them all.
SMALL_OFFER = 100


class Newcomers:
    def __init__(
        self,
        cache: ClusterCache,
        waiting: WaitingList,
        assumptions: Assumptions,
        keeper: Keeper,
        metrics: Metrics,
    ) -> None:
        self._cache, self._waiting, self._keeper = cache, waiting, keeper
        self._assumptions, self._metrics = assumptions, metrics
        self._shortlist, self.openings = Shortlist(cache.nodes()), Openings(cache)
        cache.inventory.rebuilt.append(self._shortlist.update)
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._configure()
        cache.settings_listeners.append(self._configure)

    def _configure(self) -> None:
        # A long search would block the event loop, so it is left to the cycle.
        self._policy, self._refusals_at = quick(self._cache.policy.placement), -1

    def admit(self, pod: Pod, place: Place, now: float) -> Start | Reason:
        """Put the pod's gang to the cycle's own `admit`. `assume` acts on a start."""
        cache = self._cache
        self._keeper.keep_for_lost_pods(now)
        waiting = self._waiting.as_newcomer(pod, now)
        ceilings = Ceilings(cache.accounts(), cache.schedule.memory.saved)
        return admit(waiting, ceilings, cache.nodes(), place, now)

    def assume(self, start: Start, now: float) -> Assumption:
        self._report(start.plan.warnings)
        self._waiting.snapshots.spares.note_admission(start.waiting.gang)
        alone, settings = stands_alone(start.request), self._cache.settings
        seconds = settings.claims.ttl_seconds if alone else settings.barrier.timeout_seconds
        return self._assumptions.open(start, now, seconds, planned=not alone)

    def plan(self, request: Request) -> Plan | Refusal:
        key = self._question(request)
        answer = self._refusals.get(key) or plan(request, self._cache.nodes(), self._policy)
        if isinstance(answer, Refusal) and not depends_on_neighbours(request):
            self._refusals[key] = answer
        return answer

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
        nodes, plain = self._cache.nodes(), judged_by_signature(request)
        if len(offered) <= SMALL_OFFER or not plain or self._policy.has_custom_weighers:
            ranking = rank_nodes(request, nodes, self._policy, offered)
            self._report(ranking.warnings)
            return ranking
        names = frozenset(offered)
        key = self._question(request, hash(names))
        if known := self._refusals.get(key):
            return Ranking((), known, known.nodes)
        shape, spares = request.members[0].shape, self._policy.spare_nodes
        shortlist = [] if pod.has_preferences else self._shortlist.among(shape, names, spares)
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
        self._cache.nodes()
        if self._refusals_at != self.openings.count:
            self._refusals, self._refusals_at = {}, self.openings.count
        barring = tuple(
            each.bars(request.job, request.priority) for each in self._cache.reservations
        )
        return request_signature(request), barring, offer

    def _report(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            log.warning("%s", warning)
            self._metrics.weigher_failures.inc()
