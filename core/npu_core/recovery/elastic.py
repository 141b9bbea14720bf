"""Shrinking an elastic gang to the hardware that is left, and growing it back."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.placement.topology.runs import runs_of
from npu_core.plans import Member, Plan, Request
from npu_core.recovery import holds
from npu_core.recovery.incidents import open_eviction
from npu_core.recovery.judging import is_whole
from npu_core.recovery.moves import without_pods
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import OwnerStatus, Situation
from npu_core.recovery.state import GROWN, JobState
from npu_core.workloads import Gang

GROWTH_POLL_SECONDS = 30.0


def _is_elastic(gang: Gang, owner: OwnerStatus) -> bool:
    """Under `elastic-training`, ClusterD does without the missing ranks and needs their pods."""
    options = gang.options
    in_place = "elastic-training" in options.recover_strategies
    return options.elastic and owner.resizable and not in_place


def shrink(
    state: JobState, situation: Situation, now: float, rules: Rules
) -> tuple[int | None, float | None]:
    """The size to cut the gang to, and when to look again."""
    incident, gang = state.incident, situation.gang
    waits_whole = incident and incident.gone and incident.scope == "job"
    if not (incident and waits_whole and _is_elastic(gang, situation.owner)):
        return None, None
    if now < (start := max(incident.gone, incident.not_before) + rules.shrink_after):
        return None, start
    due = now + rules.shrink_after
    if gang.suspended or gang.bound:
        return None, due
    if 0 < incident.resized < gang.size:
        return incident.resized, due  # decided earlier, and not yet done
    fit = situation.largest_fit(range(gang.options.min_replicas, gang.size + 1))
    return len(fit.placements) if fit and len(fit.placements) < gang.size else None, due


def grow(
    state: JobState, situation: Situation, now: float, rules: Rules
) -> tuple[JobState | None, float | None]:
    """The state with an incident that restarts the gang larger, and when to look again."""
    gang, full = situation.gang, situation.owner.full_size
    if full <= gang.replicas or not _is_elastic(gang, situation.owner) or gang.last_life:
        return None, None
    if holds.is_busy(state) or state.unfolding or not is_whole(gang):
        return None, None
    last = max((max(record.detected, record.running) for record in state.records), default=0.0)
    if now < last + rules.grow_after:
        return None, last + rules.grow_after
    if not (fit := situation.largest_fit(range(gang.replicas + 1, full + 1))):
        return None, now + min(rules.grow_after, GROWTH_POLL_SECONDS)
    order = holds.order_for(gang, (pod.uid for pod in gang.bound), GROWN, now, rules)
    state = holds.with_order(state, order, holds.destination_hold(gang, fit))
    state = open_eviction(state, gang, dict.fromkeys(order.pods, GROWN), now, rules)
    assert state.incident
    return replace(state, incident=replace(state.incident, resized=len(fit.placements))), None


def largest_fit(gang: Gang, nodes: Mapping[str, Node], policy: Policy, sizes: range) -> Plan | None:
    """The plan for the largest of these sizes that could start afresh, in whole blocks."""
    if not gang.seats:
        return None
    seat, nodes = gang.seats[0], without_pods(nodes, {pod.uid for pod in gang.pods})
    layout = {gang.ranks[pod.uid]: pod.node for pod in gang.bound if pod.uid in gang.ranks}

    @cache
    def attempt(size: int) -> Plan | None:
        members = (Member(f"{gang.id}#{r}", r, seat.shape, seat.labels) for r in range(size))
        request = Request(
            gang.id, tuple(members), (), size, gang.options, gang.priority, gang.created, layout
        )
        answer = plan(request, nodes, policy)
        return answer if isinstance(answer, Plan) else None

    def is_legal(size: int) -> bool:
        return all(
            size % run.pods == 0 for run in runs_of(gang.options, seat.shape, size, policy.kinds)
        )

    legal = list(filter(is_legal, sizes))
    if legal and attempt(legal[-1]):
        return attempt(legal[-1])
    fitting = bisect_left(legal, True, key=lambda size: not attempt(size))
    return attempt(legal[fitting - 1]) if fitting else None
