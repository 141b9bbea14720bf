"""Turns waiting pods into claims. Nothing here awaits, so each check and claim is atomic."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.cache.waiting import Openings, likeness
from npu_cluster.settings import Settings
from npu_core.placement.planner import Ranking, plan, rank_nodes
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.requests import being_stopped, obstacle, releasing, request_for
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, same_needs
from npu_extender.metrics import Metrics
from npu_extender.replicas import Replicas
from npu_extender.setbacks import Setbacks
from npu_extender.shortlist import Shortlist

log = logging.getLogger(__name__)

# Up to this many offered nodes, a lone pod is ranked on them all.
SMALL_OFFER = 100


def stands_alone(request: Request) -> bool:
    """Whether the one member may go to any node that fits it, whatever its job's other pods do."""
    options = request.options
    return len(request.members) == 1 and not options.tor_affinity and request.npu_pods == 1


class Placer:
    def __init__(
        self, mirror: Mirror, settings: Settings, claims: Assumptions, metrics: Metrics
    ) -> None:
        self._mirror, self._settings, self._claims = mirror, settings, claims
        self._metrics, self._policy = metrics, settings.policy()
        self._shortlist, self._replicas = Shortlist(mirror), Replicas(mirror)
        self.setbacks, self.openings = Setbacks(mirror), Openings(mirror)
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._refusals_at = -1

    def request(self, pod: Pod, *, calling: bool) -> Request | Refusal:
        """What to plan for the pod, or why nothing should be planned now."""
        if request := self._replicas.request(pod):
            return self.setbacks.informed(request)
        job = self._mirror.gangs.of(pod)
        hold, claimed = self._mirror.inventory.holds.get(job.id), self._claims.placements(job.id)
        request = request_for(job, pod, hold, claimed)
        pods = self._mirror.gangs.pods
        if problem := obstacle(job, [pods[m.key] for m in request.members if m.key in pods]):
            return Refusal("invalid", problem, permanent=True)
        if job.suspended or job.finished:
            return Refusal("stopped", f"its job is {'suspended' if job.suspended else 'over'}")
        if being_stopped(job, self._mirror.states.by_job.get(job.id)):
            return Refusal("restarting", "waiting for its job's old pods to be stopped")
        if releasing(hold, self._mirror.nodes()):
            return Refusal("releasing", "waiting for the chips held for it to be released")
        if reason := self.setbacks.bar(job, pod if calling else None):
            return Refusal("incomplete", reason)
        self._replicas.follow(job, pod, request, claimed)
        return self.setbacks.informed(request)

    def plan(self, request: Request) -> Plan | Refusal:
        key = self._question(request)
        answer = self._refusals.get(key) or plan(request, self._mirror.nodes(), self._policy)
        if isinstance(answer, Refusal):
            self._refusals[key] = answer
        else:
            self._report(answer.warnings)
        return answer

    def claim(self, request: Request, answer: Plan) -> Assumption:
        alone, settings = stands_alone(request), self._settings
        seconds = settings.claims.ttl_seconds if alone else settings.barrier.timeout_seconds
        return self._claims.open(request, answer.placements, seconds, planned=not alone)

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
        nodes, shape = self._mirror.nodes(), pod.shape
        plain = not (shape.group or shape.anti_affinity or request.layout or request.avoid)
        plain = plain and shape.resource not in ("", DYNAMIC_VNPU)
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
        barring = tuple(
            job
            for job, hold in self._mirror.inventory.holds.items()
            if hold.bars(request.job, request.priority, request.created)
        )
        return likeness(request), barring, offer

    def _report(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            log.warning("%s", warning)
            self._metrics.weigher_failures.inc()
