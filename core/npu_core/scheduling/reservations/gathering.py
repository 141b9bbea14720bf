"""Which chips are kept for a waiting gang as others release them, and for how long."""

import math
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace
from functools import cache
from heapq import nsmallest

from npu_core.nodes import Node, Reservation, Tenant, chips_of, settled
from npu_core.placement.filters.member_classes import reserved_from
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.search.clearing import VictimSearch, fewest
from npu_core.placement.topology.levels import confining_levels
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.search_budget import quick
from npu_core.snapshot import Lifetime, Running, running_with

# Reserved chips count for a little less, so that a reservation does not move among equal nodes.
KEPT_DISCOUNT = 0.9
# A pod without NPUs matters only if it uses up the node's CPU or memory.
CHIPLESS_COST = 0.1
# A pod with a time limit costs its chips. One without may be the last to end, however small it is.
UNLIMITED_COST = 16.0
# Huawei's limit for a job with `huawei.com/schedule_enable_dequeue`.
DEQUEUE_SECONDS = 300.0
Cost = Callable[[Tenant], float]  # of waiting for the pod to end; infinite if it never will


def for_waiting(
    request: Request,
    nodes: Mapping[str, Node],
    suitable: Collection[str],
    running: Mapping[str, Running],
    borrowers: Container[str],
    earlier: Reservation | None,
    policy: SchedulingPolicy,
    now: float,
) -> Reservation | None:
    """The chips to keep for the gang, whether free or in use. None if waiting would not help.

    If batch jobs have them, the reservation lasts, because those will end. If a pod that may never
    end has some, it lasts only while more chips keep coming free.
    """
    if request.whole_chips > sum(
        nodes[name].chips.bit_count() for name in suitable if name in nodes
    ):
        return None
    ahead = _Ahead(nodes, running, borrowers, earlier, now)
    chips = earlier.chips if earlier and ahead.will_free(request, suitable) else None
    if chips is None or ahead.has_emptier_node(suitable):
        # Move the reservation only to nodes that come free no later than its present ones.
        cost = ahead.cost(max(each.ends for each in ahead.in_the_way(chips)) if chips else math.inf)
        likely = _nearest(request, nodes, suitable, ahead.kept, cost)
        # Without their nodes, placed members would fix no domain.
        if request.options.spans_pods or confining_levels(request.options, policy.placement):
            likely |= {p.node: nodes[p.node] for p in request.placed if p.node in nodes}
        if not chips or likely.keys() != chips.keys():
            placement = quick(policy.placement)
            chips = (
                accumulate(request, likely, placement, ahead.kept, cost, all_needed=True)
                or accumulate(request, nodes, placement, ahead.kept, cost)
                or chips
            )
    if not chips:
        return None
    since = earlier.since if earlier else now
    until = since + (DEQUEUE_SECONDS if request.options.dequeue else policy.longest_hold_seconds)
    busy = sum((mask & ~nodes[name].free).bit_count() for name, mask in chips.items())
    in_the_way = ahead.in_the_way(chips)
    if not in_the_way or any(each.lifetime is Lifetime.UNKNOWN for each in in_the_way):
        stalled = earlier.until if earlier and busy >= earlier.busy else until
        until = min(until, stalled, now + policy.hold_seconds)
    needed = max((each.ends for each in in_the_way if each.ends < math.inf), default=0.0)
    return Reservation(request.job, "waiting", until, chips, needed=needed, since=since, busy=busy)


class _Ahead:
    """The running gangs that a waiting one has to outlast."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        running: Mapping[str, Running],
        borrowers: Container[str],
        earlier: Reservation | None,
        now: float,
    ) -> None:
        self._nodes, self._running, self._now = nodes, running, now
        self.kept = earlier.chips if earlier else {}
        self._borrowers = borrowers

    def in_the_way(self, chips: Mapping[str, int]) -> list[Running]:
        return [
            running_with(tenant, self._running)
            for name, mask in chips.items()
            for tenant in self._nodes[name].tenants
            if tenant.chips & mask and tenant.job not in self._borrowers
        ]

    def will_free(self, request: Request, suitable: Container[str]) -> bool:
        """Whether the chips kept so far are all sound, and some are still to be waited for."""
        for name, mask in self.kept.items():
            node = self._nodes.get(name)
            if not node or name not in suitable or node.withheld or node.taints or node.sub_healthy:
                return False
            barred = node.unhealthy | (node.network_unhealthy or 0) | reserved_from(request, node)
            if mask & (barred | ~(node.free | node.draining | chips_of(node.tenants))):
                return False
        lifetimes = {each.lifetime for each in self.in_the_way(self.kept)}
        return bool(lifetimes) and Lifetime.ENDLESS not in lifetimes

    def has_emptier_node(self, suitable: Collection[str]) -> bool:
        nodes, kept = self._nodes, self.kept
        waited_for = (name for name, mask in kept.items() if mask & ~nodes[name].free)
        least = min((nodes[name].free & kept[name]).bit_count() for name in waited_for)
        return any(nodes[name].free.bit_count() > least and name not in kept for name in suitable)

    def cost(self, latest: float) -> Cost:
        def cost(tenant: Tenant) -> float:
            running = running_with(tenant, self._running)
            if tenant.terminating or tenant.job in self._borrowers:
                return 0.0
            if running.lifetime is Lifetime.ENDLESS or (tenant.chips and running.ends > latest):
                return math.inf
            if not tenant.chips:
                return CHIPLESS_COST
            chips = tenant.chips.bit_count()
            if running.ends == math.inf:
                return UNLIMITED_COST + chips / 100
            # Among equals, the one that ends first.
            return chips + max(0.0, running.ends - self._now) * 1e-9

        return cost


def _nearest(
    request: Request,
    nodes: Mapping[str, Node],
    suitable: Collection[str],
    kept: Container[str],
    cost: Cost,
) -> dict[str, Node]:
    """A node for each member, of those that look nearest to being free. Mostly they will do."""
    need = max(member.shape.count for member in request.members)

    def distance(name: str) -> tuple[float, str]:
        node = nodes[name]
        missing, total = need - (node.free | node.draining).bit_count(), 0.0
        if missing > 0:
            for each, chips in sorted(
                (cost(t), t.chips.bit_count()) for t in node.tenants if t.chips
            ):
                total, missing = total + each, missing - chips
                if missing <= 0:
                    break
        total *= KEPT_DISCOUNT if name in kept else 1
        return math.inf if missing > 0 or node.withheld else total, name

    nearest = nsmallest(len(request.members), map(distance, filter(nodes.__contains__, suitable)))
    return {name: nodes[name] for _, name in nearest}


def _by_chips(tenant: Tenant) -> float:
    return tenant.chips.bit_count() or CHIPLESS_COST


def accumulate(
    request: Request,
    nodes: Mapping[str, Node],
    policy: PlacementPolicy,
    kept: Mapping[str, int],
    cost: Cost = _by_chips,
    all_needed: bool = False,
) -> Mapping[str, int] | None:
    """Node -> chips, busy ones included. None if what will come free is not enough.

    If the nodes are `all_needed`, there is no search for the fewest of them.
    """
    nodes = {name: settled(node) for name, node in nodes.items()}
    costs = {
        tenant.key: cost(tenant) * (KEPT_DISCOUNT if tenant.chips & kept.get(name, 0) else 1)
        for name, node in nodes.items()
        for tenant in node.tenants
        if tenant.job != request.job
    }
    clearing = VictimSearch(
        request, nodes, policy, lambda t: t.key if costs.get(t.key, math.inf) < math.inf else None
    )
    if not all_needed and isinstance(plan(request, clearing.emptied, policy), Refusal):
        return None  # asked first, since it spares a hopeless gang the search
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

    result = after(sum(not step.last_resort for step in steps) if all_needed else 0)
    if isinstance(result, Refusal) and not all_needed:
        result = after(fewest(len(steps), lambda count: isinstance(after(count), Plan)) or 0)
    return result.chips if isinstance(result, Plan) else None
