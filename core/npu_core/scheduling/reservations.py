"""Which chips are kept for a waiting gang as others release them, and for how long."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from npu_core.nodes import Hold, Node, Tenant, settled
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.placement.search.clearing import VictimSearch, fewest
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.memory import Memory, Reservation
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.snapshot import Lifetime, Running, Snapshot, Waiting

# Chips already held count for a little less, so that a hold does not wander among equals.
KEPT_DISCOUNT = 0.9
# A pod without NPUs matters only if it uses up the node's CPU or memory.
CHIPLESS_COST = 0.1
# Above every pod's priority. Whoever may pass a waiting gang is taken before it in the cycle.
BARS_EVERYONE = 2**31


def still_standing(
    memory: Memory, snapshot: Snapshot, policy: SchedulingPolicy, now: float
) -> tuple[dict[str, Reservation], dict[str, float]]:
    """The reservations that have not ended, and the gangs that must pause because theirs did."""
    if not memory.reservations and not memory.paused:
        return {}, {}
    waiting = {each.gang.id for each in snapshot.waiting}
    held = {gang: each for gang, each in memory.reservations.items() if gang in waiting}
    standing = {gang: each for gang, each in held.items() if each.hold.until > now}
    paused = {**memory.paused, **{g: now + policy.pause for g in held if g not in standing}}
    return standing, {gang: end for gang, end in paused.items() if end > now and gang in waiting}


def for_preemption(
    waiting: Waiting, plan: Plan, earlier: Reservation | None, policy: SchedulingPolicy, now: float
) -> Reservation:
    """It outlasts the victims' grace period, and yields only to a higher priority."""
    until = earlier.hold.until if earlier else now + policy.order_seconds + policy.hold_seconds
    hold = Hold(waiting.gang.id, "preemption", until, held_chips(plan), waiting.request.priority)
    return Reservation(hold, earlier.since if earlier else now)


def for_waiting(
    request: Request,
    nodes: Mapping[str, Node],
    running: Mapping[str, Running],
    earlier: Reservation | None,
    policy: SchedulingPolicy,
    now: float,
) -> Reservation | None:
    """Behind batch jobs the gang keeps what it gathers, since they will end.

    Behind a pod that may never end, it does so only while more chips keep coming free.
    """

    def lifetime(tenant: Tenant) -> Lifetime:
        known = running.get(tenant.job) or running.get(tenant.key)
        return known.lifetime if known else Lifetime.UNKNOWN

    kept = earlier.hold.chips if earlier else {}
    chips = accumulate(
        request, nodes, policy.placement, kept, lambda t: lifetime(t) is not Lifetime.ENDLESS
    )
    if not chips:
        return None
    since = earlier.since if earlier else now
    until = since + policy.longest_reservation
    busy = sum((mask & ~nodes[name].free).bit_count() for name, mask in chips.items())
    in_the_way = [t for name, mask in chips.items() for t in nodes[name].tenants if t.chips & mask]
    if not in_the_way or any(lifetime(tenant) is Lifetime.UNKNOWN for tenant in in_the_way):
        stalled = earlier.hold.until if earlier and busy >= earlier.busy else until
        until = min(until, stalled, now + policy.hold_seconds)
    return Reservation(Hold(request.job, "waiting", until, chips, BARS_EVERYONE), since, busy)


def held_chips(plan: Plan) -> Mapping[str, int]:
    held: dict[str, int] = {}
    for placement in plan.placements:
        if placement.chips:
            held[placement.node] = held.get(placement.node, 0) | placement.chips
    return held


def accumulate(
    request: Request,
    nodes: Mapping[str, Node],
    policy: Policy,
    kept: Mapping[str, int],
    will_leave: Callable[[Tenant], bool] = lambda _: True,
) -> Mapping[str, int] | None:
    """Node -> chips, busy ones included. None if what will come free is not enough."""
    nodes = {name: settled(node) for name, node in nodes.items()}
    result = plan(request, nodes, policy)
    if isinstance(result, Plan):
        return held_chips(result)
    if result.permanent:
        return None
    clearing = VictimSearch(
        request, nodes, policy, lambda t: t.key if t.job != request.job and will_leave(t) else None
    )
    costs = {
        tenant.key: (tenant.chips.bit_count() or CHIPLESS_COST)
        * (KEPT_DISCOUNT if tenant.chips & kept.get(name, 0) else 1)
        for name, node in nodes.items()
        for tenant in node.tenants
    }
    steps = clearing.steps(costs.__getitem__)

    @cache
    def after(count: int) -> Plan | Refusal:
        leaving: dict[str, set[str]] = {}
        for step in steps[:count]:
            leaving.setdefault(step.node, set()).update(step.units)
        cleared = {name: clearing.without(name, units) for name, units in leaving.items()}
        # Nodes that are free already come first, or they would be lost to smaller jobs.
        wary = replace(request, avoid=request.avoid.union(cleared))
        return plan(wary, {**nodes, **cleared}, policy)

    count = fewest(len(steps), lambda count: isinstance(after(count), Plan))
    result = result if count is None else after(count)
    return held_chips(result) if isinstance(result, Plan) else None
