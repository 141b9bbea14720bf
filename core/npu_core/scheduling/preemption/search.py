"""Which running gangs to stop so that a more important one fits."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from npu_core.nodes import Node, Tenant, settled
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.search.clearing import Cost, VictimSearch, fewest
from npu_core.plans import Plan, Request
from npu_core.scheduling.disruption import exceeded_budgets
from npu_core.snapshot import Running

# With this few candidates every cheaper set is tried, while plans x nodes stays within the limit.
EXACT_GANGS = 10
EXACT_WORK = 100_000
# Each check of a budget or a share costs as much as all the victims so far.
MOST_CHECKS = 128

Victims = frozenset[str]


@dataclass(frozen=True, slots=True)
class VictimLimits:
    """Who may be stopped, and in what numbers."""

    ranks: Mapping[str, tuple[int, ...]]  # a rank is touched only if the lower ones are not enough
    rationed: Set[str] = frozenset()  # those of whom `permits` limits the number
    permits: Callable[[Collection[str]], bool] = lambda _: True
    suffices: Callable[[Collection[str]], bool] = lambda _: True  # beyond making room on nodes
    least_npus: int = 0  # a smaller gang costs as much as one of this size, so that few are chosen


@dataclass(frozen=True, slots=True)
class Preemption:
    victims: tuple[str, ...]
    plan: Plan  # valid once the victims, and pods already terminating, have gone


def candidates(
    request: Request, nodes: Mapping[str, Node], running: Mapping[str, Running]
) -> dict[str, Running]:
    """What could be stopped. A pod without NPUs counts only where CPU or the like is short."""
    needs: Counter[str] = Counter()
    for shape in {member.shape for member in request.members}:
        needs |= Counter({name: n for name, n in shape.requests if name != shape.resource})
    found = {}
    for node in nodes.values():
        cramped = any(node.room.get(name, 0) < amount for name, amount in needs.items())
        for tenant in node.tenants:
            unit = unit_of(tenant, running)
            if unit and running[unit].evictable and (running[unit].chips or cramped):
                found[unit] = running[unit]
    return found


def unit_of(tenant: Tenant, running: Container[str]) -> str | None:
    """The key in `Snapshot.running` of what is evicted together with the tenant."""
    return tenant.job if tenant.job in running else tenant.key if tenant.key in running else None


def choose_victims(
    request: Request,
    nodes: Mapping[str, Node],
    running: Mapping[str, Running],
    allowed: Mapping[str, int],
    policy: PlacementPolicy,
    limits: VictimLimits | None = None,
) -> Preemption | None:
    """None if no victim is needed, or none would help. A budget not in `allowed` allows nothing.

    Cheapest means the lowest top rank, then the least loss, the fewest NPUs, gangs and ready
    pods, and the youngest.
    Without `limits`, gangs of lower priority may be stopped, and are ranked by it.
    """
    given = limits or VictimLimits(
        {r.id: (r.priority,) for r in running.values() if r.priority < request.priority}
    )
    lower = [
        gang
        for gang in running.values()
        if gang.id in given.ranks and gang.id != request.job
        if not gang.budgets or _within([gang], allowed)
    ]
    if not lower:
        return None
    nodes = {name: settled(node) for name, node in nodes.items()}
    if not limits and isinstance(plan(request, nodes, policy), Plan):
        return None
    ranks = sorted({given.ranks[gang.id] for gang in lower})

    @cache
    def search(levels: int) -> Preemption | None:
        gangs = {gang.id: gang for gang in lower if given.ranks[gang.id] <= ranks[levels - 1]}
        return _Search(request, nodes, gangs, allowed, policy, given).cheapest()

    levels = fewest(len(ranks), lambda levels: search(levels) is not None)
    return None if levels is None else search(levels)


def weight_of(gang: Running, npus: float, least: float) -> float:
    """What evicting the gang costs. Many that lose little are no worse than one as large."""
    return gang.loss * (npus if gang.loss < 1 else max(npus, least))


def _within(gangs: Iterable[Running], allowed: Mapping[str, int]) -> bool:
    spent: Counter[str] = Counter()
    for gang in gangs:
        spent.update(gang.budgets)
    return not exceeded_budgets(spent, allowed)


class _Search:
    """Finds the cheapest victims in three passes.

    1. Greedy: clear the cheapest nodes one after another, until the gang fits.
    2. Minimal: spare each victim, dearest first, that the gang fits without.
    3. Exact: if there are few candidates, try every set that would be cheaper still.
    """

    def __init__(
        self,
        request: Request,
        nodes: Mapping[str, Node],
        gangs: Mapping[str, Running],
        allowed: Mapping[str, int],
        policy: PlacementPolicy,
        limits: VictimLimits,
    ) -> None:
        self._request, self._nodes, self._policy = request, nodes, policy
        self._gangs, self._allowed, self._limits = gangs, allowed, limits
        self._clearing = VictimSearch(request, nodes, policy, lambda tenant: unit_of(tenant, gangs))
        self._npus: Counter[str] = Counter()
        self._chips: dict[str, dict[str, int]] = {}  # gang -> node -> mask
        for name, node in nodes.items():
            for tenant in node.tenants:
                if unit := unit_of(tenant, gangs):
                    self._npus[unit] += tenant.chips.bit_count()
                    masks = self._chips.setdefault(unit, {})
                    masks[name] = masks.get(name, 0) | tenant.chips
        for unit in self._npus:  # the nodes may be only some of a gang's
            self._npus[unit] = max(self._npus[unit], int(gangs[unit].chips))
        self._sizes = [member.shape.count for member in request.members if member.shape.in_chips]
        self._smallest = min(self._sizes, default=1)
        self._suitable = {name for name in nodes if self._clearing.suits(name)}

    def cheapest(self) -> Preemption | None:
        if not isinstance(plan(self._request, self._clearing.emptied, self._policy), Plan):
            return None
        # A victim on many nodes costs much per node if one is needed, and little if all are.
        widths = {1, len(self._request.members)}
        found = (self._greedy(self._cost_per_node(width)) for width in sorted(widths))
        best = self._exact(min(filter(None, found), key=self._cost, default=None))
        result = self._plan(best) if best else None
        return Preemption(tuple(sorted(best)), result) if best and result else None

    def _cost(self, victims: Collection[str]) -> tuple[float, int, int, int, float, list[str]]:
        ready = sum(self._gangs[gang].ready for gang in victims)
        age = -sum(self._gangs[gang].created for gang in sorted(victims))
        npus = sum(self._npus[gang] for gang in victims)
        return sum(map(self._weight, victims)), npus, len(victims), ready, age, sorted(victims)

    def _weight(self, gang: str) -> float:
        return weight_of(self._gangs[gang], self._npus[gang], self._limits.least_npus)

    def _affordable(self, victims: Victims) -> bool:
        gangs = (self._gangs[gang] for gang in victims)
        return _within(gangs, self._allowed) and self._limits.permits(victims)

    def _cost_per_node(self, width: int) -> Cost:
        oldest_last = sorted(self._chips, key=lambda gang: self._cost([gang])[3:])
        costs = {
            gang: (self._weight(gang) + self._npus[gang] / 100 + (1 + at / len(oldest_last)) / 1000)
            / min(width, len(self._chips[gang]))
            for at, gang in enumerate(oldest_last)
        }
        return costs.__getitem__

    def _plan(self, victims: Victims) -> Plan | None:
        if not self._limits.suffices(victims):
            return None
        names = {name for gang in victims for name in self._chips[gang]}
        cleared = {name: self._clearing.without(name, victims) for name in names}
        result = plan(self._request, {**self._nodes, **cleared}, self._policy)
        return result if isinstance(result, Plan) else None

    def _greedy(self, cost: Cost) -> Victims | None:
        affordable: list[Victims] = []
        budgeted: Victims = frozenset()
        checks = MOST_CHECKS + 4 * len(self._sizes)
        for step in self._clearing.steps(cost):
            rationed = self._limits.rationed
            more = {gang for gang in step.units if self._gangs[gang].budgets or gang in rationed}
            if more <= budgeted:
                affordable.append(step.units)
            elif checks and self._affordable(budgeted | more):
                affordable.append(step.units)
                budgeted |= more
            checks = max(0, checks - bool(more))

        def first(count: int) -> Victims:
            return frozenset().union(*affordable[:count])

        count = fewest(len(affordable), lambda count: self._plan(first(count)) is not None)
        return None if count is None else self._minimal(first(count))

    def _minimal(self, victims: Victims) -> Victims:
        result = self._plan(victims)
        used = {placement.node for placement in result.placements} if result else set()
        in_the_way = frozenset(gang for gang in victims if not used.isdisjoint(self._chips[gang]))
        if in_the_way != victims and self._plan(in_the_way):
            victims = in_the_way
        free = self._free(victims)
        seats = self._seats(free.values())
        for gang in sorted(victims, key=lambda gang: self._cost([gang]), reverse=True):
            spared = {n: free[n] & ~chips for n, chips in self._chips[gang].items() if n in free}
            left = seats - self._seats(map(free.__getitem__, spared)) + self._seats(spared.values())
            if left >= len(self._sizes) and self._plan(victims - {gang}):
                victims, seats = victims - {gang}, left
                free |= spared
        return victims

    def _exact(self, best: Victims | None) -> Victims | None:
        gangs = [j for j in self._chips if not self._suitable.isdisjoint(self._chips[j])]
        gangs = list(self._chips) if len(self._chips) <= EXACT_GANGS else gangs
        if len(gangs) > EXACT_GANGS:
            return best
        sets = (frozenset(each) for n in range(len(gangs)) for each in combinations(gangs, n + 1))
        work = 0
        for victims in sorted(sets, key=self._cost):
            if work > EXACT_WORK or (best and self._cost(victims) >= self._cost(best)):
                break
            if self._affordable(victims):
                work += len(self._nodes)
                enough = self._seats(self._free(victims).values()) >= len(self._sizes)
                if enough and self._plan(victims):
                    return victims
        return best

    def _free(self, victims: Victims) -> dict[str, int]:
        free = {name: self._nodes[name].free for name in self._suitable}
        for gang in victims:
            for name in self._chips[gang].keys() & self._suitable:
                free[name] |= self._chips[gang][name]
        return free

    def _seats(self, masks: Iterable[int]) -> int:
        """An upper bound on the members that fit, which saves most calls of the planner."""
        return sum(mask.bit_count() // self._smallest for mask in masks)
