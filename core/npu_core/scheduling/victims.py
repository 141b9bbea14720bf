"""Which running jobs to stop so that a more important one fits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from npu_core.nodes import Node, Tenant, settled
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.placement.search.clearing import Cost, VictimSearch, fewest
from npu_core.plans import Plan, Request
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.snapshot import Running

# With this few candidates every cheaper set is tried, while plans x nodes stays within the limit.
EXACT_JOBS = 10
EXACT_WORK = 100_000

Victims = frozenset[str]
__all__ = ["Preemption", "Running", "candidates", "choose_victims"]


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
            unit = _unit_of(tenant, running)
            if unit and running[unit].evictable and (running[unit].chips or cramped):
                found[unit] = running[unit]
    return found


def _unit_of(tenant: Tenant, running: Mapping[str, Running]) -> str | None:
    return tenant.job if tenant.job in running else tenant.key if tenant.key in running else None


def choose_victims(
    request: Request,
    nodes: Mapping[str, Node],
    running: Mapping[str, Running],
    allowed: Mapping[str, int],
    policy: Policy,
) -> Preemption | None:
    """None if no victim is needed, or none would help. A budget not in `allowed` allows nothing.

    Cheapest means the lowest top priority, then the fewest NPUs, the fewest jobs, the youngest.
    """
    lower = [
        job
        for job in running.values()
        if job.priority < request.priority and job.id != request.job and _within([job], allowed)
    ]
    if not lower:
        return None
    nodes = {name: settled(node) for name, node in nodes.items()}
    now = plan(request, nodes, policy)
    if isinstance(now, Plan) or now.permanent:
        return None
    priorities = sorted({job.priority for job in lower})

    @cache
    def search(levels: int) -> Preemption | None:
        jobs = {job.id: job for job in lower if job.priority <= priorities[levels - 1]}
        return _Search(request, nodes, jobs, allowed, policy).cheapest()

    levels = fewest(len(priorities), lambda levels: search(levels) is not None)
    return None if levels is None else search(levels)


def _within(jobs: Iterable[Running], allowed: Mapping[str, int]) -> bool:
    spent: Counter[str] = Counter()
    for job in jobs:
        spent.update(job.budgets)
    return all(pods <= allowed.get(budget, 0) for budget, pods in spent.items())


class _Search:
    def __init__(
        self,
        request: Request,
        nodes: Mapping[str, Node],
        jobs: Mapping[str, Running],
        allowed: Mapping[str, int],
        policy: Policy,
    ) -> None:
        self._request, self._nodes, self._policy = request, nodes, policy
        self._jobs, self._allowed = jobs, allowed
        self._clearing = VictimSearch(request, nodes, policy, lambda tenant: _unit_of(tenant, jobs))
        self._npus: Counter[str] = Counter()
        self._chips: dict[str, dict[str, int]] = {}  # job -> node -> mask
        for name, node in nodes.items():
            for tenant in node.tenants:
                if unit := _unit_of(tenant, jobs):
                    self._npus[unit] += tenant.chips.bit_count()
                    masks = self._chips.setdefault(unit, {})
                    masks[name] = masks.get(name, 0) | tenant.chips
        self._sizes = [
            member.shape.count
            for member in request.members
            if member.shape.resource not in ("", DYNAMIC_VNPU)
        ]
        self._smallest = min(self._sizes, default=1)
        self._suitable = {name for name in nodes if self._clearing.suits(name)}

    def cheapest(self) -> Preemption | None:
        if not isinstance(plan(self._request, self._clearing.emptied, self._policy), Plan):
            return None
        # A wide victim is dear if one of its nodes is needed, and cheap if all of them are.
        widths = {1, len(self._request.members)}
        found = (self._greedy(self._cost_per_node(width)) for width in sorted(widths))
        best = self._exact(min(filter(None, found), key=self._cost, default=None))
        result = self._plan(best) if best else None
        return Preemption(tuple(sorted(best)), result) if best and result else None

    def _cost(self, victims: Collection[str]) -> tuple[int, int, float, list[str]]:
        age = -sum(self._jobs[job].created for job in sorted(victims))
        return sum(self._npus[job] for job in victims), len(victims), age, sorted(victims)

    def _cost_per_node(self, width: int) -> Cost:
        oldest_last = sorted(self._chips, key=lambda job: (-self._jobs[job].created, job))
        costs = {
            job: (self._npus[job] + (1 + at / len(oldest_last)) / 100)
            / min(width, len(self._chips[job]))
            for at, job in enumerate(oldest_last)
        }
        return costs.__getitem__

    def _plan(self, victims: Victims) -> Plan | None:
        names = {name for job in victims for name in self._chips[job]}
        cleared = {name: self._clearing.without(name, victims) for name in names}
        result = plan(self._request, {**self._nodes, **cleared}, self._policy)
        return result if isinstance(result, Plan) else None

    def _greedy(self, cost: Cost) -> Victims | None:
        affordable: list[Victims] = []
        budgeted: Victims = frozenset()
        for step in self._clearing.steps(cost):
            more = budgeted | {job for job in step.units if self._jobs[job].budgets}
            if more == budgeted or _within((self._jobs[job] for job in more), self._allowed):
                affordable.append(step.units)
                budgeted = more

        def first(count: int) -> Victims:
            return frozenset().union(*affordable[:count])

        count = fewest(len(affordable), lambda count: self._plan(first(count)) is not None)
        return None if count is None else self._minimal(first(count))

    def _minimal(self, victims: Victims) -> Victims:
        result = self._plan(victims)
        used = {placement.node for placement in result.placements} if result else set()
        in_the_way = frozenset(job for job in victims if not used.isdisjoint(self._chips[job]))
        if in_the_way != victims and self._plan(in_the_way):
            victims = in_the_way
        free = self._free(victims)
        seats = self._seats(free.values())
        for job in sorted(victims, key=lambda job: self._cost([job]), reverse=True):
            spared = {n: free[n] & ~chips for n, chips in self._chips[job].items() if n in free}
            left = seats - self._seats(map(free.__getitem__, spared)) + self._seats(spared.values())
            if left >= len(self._sizes) and self._plan(victims - {job}):
                victims, seats = victims - {job}, left
                free |= spared
        return victims

    def _exact(self, best: Victims | None) -> Victims | None:
        jobs = [j for j in self._chips if not self._suitable.isdisjoint(self._chips[j])]
        jobs = list(self._chips) if len(self._chips) <= EXACT_JOBS else jobs
        if len(jobs) > EXACT_JOBS:
            return best
        sets = (frozenset(each) for n in range(len(jobs)) for each in combinations(jobs, n + 1))
        work = 0
        for victims in sorted(sets, key=self._cost):
            if work > EXACT_WORK or (best and self._cost(victims) >= self._cost(best)):
                break
            if _within((self._jobs[job] for job in victims), self._allowed):
                work += len(self._nodes)
                enough = self._seats(self._free(victims).values()) >= len(self._sizes)
                if enough and self._plan(victims):
                    return victims
        return best

    def _free(self, victims: Victims) -> dict[str, int]:
        free = {name: self._nodes[name].free for name in self._suitable}
        for job in victims:
            for name in self._chips[job].keys() & self._suitable:
                free[name] |= self._chips[job][name]
        return free

    def _seats(self, masks: Iterable[int]) -> int:
        """An upper bound on the members that fit, which saves most calls of the planner."""
        return sum(mask.bit_count() // self._smallest for mask in masks)
