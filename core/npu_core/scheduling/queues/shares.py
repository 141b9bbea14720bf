"""How one resource or pool is divided among the queues, and who may take chips back from whom."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_core.scheduling.queues.tree import ROOT, QueueTree, chips_in

Chips = Mapping[str, float]  # by queue
Rank = tuple[int, float, float]
Use = Mapping[str, Mapping[str, float]]  # resource -> queue -> chips


@dataclass(frozen=True, slots=True)
class RecentUse:
    """Each queue's mean use, in which an hour counts half as much after every half-life."""

    at: float = 0.0
    mean: Use = field(default_factory=dict)
    current: Use = field(default_factory=dict)  # in use since `at`

    def advanced(self, now: float, current: Use, half_life: float) -> "RecentUse":
        kept = 0.5 ** (max(0.0, now - self.at) / half_life)
        mean: dict[str, dict[str, float]] = {}
        for weight, use in ((kept, self.mean), (1 - kept, self.current)):
            for resource, queues in use.items():
                sums = mean.setdefault(resource, {})
                for queue, chips in queues.items():
                    # What has all but decayed is dropped, so that deleted queues are forgotten.
                    if weight * chips > 1e-9:
                        sums[queue] = sums.get(queue, 0.0) + weight * chips
        return RecentUse(now, mean, current)


class Ceiling(NamedTuple):
    """`queue` and those below it may use this many chips together."""

    queue: str
    chips: int
    guarantees: bool  # it is what the others' guarantees leave, not the queue's own capability
    key: str


class Counts(NamedTuple):
    capacity: int
    node_size: int
    used: Chips
    leaving: Chips
    waiting: Chips
    recent: Chips


class Shares:
    """One account in one decision. A parent's figures include its children's.

    `owed` is what a queue may evict for: its `deserved` or `guarantee`. `entitled` also has its
    part of the rest by weight, and nothing within it is ever reclaimed.
    """

    def __init__(
        self, tree: QueueTree, key: str, counts: Counts, housed: Mapping[str, int] | None = None
    ) -> None:
        """`housed` are the guarantees of a resource that are kept in this pool, by queue."""
        self.tree, self.key, self._node_size = tree, key, counts.node_size
        self.housed = housed or {}
        self.used, self._leaving, self.waiting, self.recent = map(self._summed, counts[2:])
        self.guarantee: dict[str, int] = {}
        self.owed: dict[str, float] = {}
        self._demand: dict[str, float] = {}
        for name in reversed(tree.lineage):
            self._gather(name)
        self.ceiling = {ROOT: min(counts.capacity, self._capability(ROOT))}
        self.entitled = {ROOT: self.ceiling[ROOT]}
        for name in tree.lineage:
            if tree.children[name]:
                self._divide(name)

    def charge(self, queue: str, chips: float, leaving: float = 0) -> None:
        for name in self.tree.lineage[queue]:
            self.used[name] += chips
            self._leaving[name] += leaving

    def borrowed(self, queue: str) -> float:
        return max(0.0, self.used[queue] - self.entitled[queue])

    def rank(self, queue: str) -> Rank:
        """Lower goes first among siblings. A queue's past counts only above its share."""
        spec, used = self.tree.queues[queue], self.used[queue]
        share = self.entitled[queue] or spec.weight * 1e-6
        return -spec.priority, min(used / share, 1.0), (used + self.recent[queue]) / share

    def exceeded(self, queue: str, chips: float, freed: Chips | None = None) -> Ceiling | None:
        """The ceiling that `chips` more would break.

        That is now, or with `freed`, once those chips and all leaving pods have gone.
        """
        change = self._summed({name: -count for name, count in (freed or {}).items()})
        for name in self.tree.lineage[queue]:
            change[name] += chips
        for name in self.tree.lineage[queue]:
            used = self.used[name] + change[name]
            leaving = self._leaving[name] if freed is None else 0
            if round(used + leaving, 6) > self._capability(name):
                return Ceiling(name, int(self._capability(name)), False, self.key)
            if self.tree.children[name] and self.guarantee[name]:
                # A gang within its queue's guarantee uses chips that were set aside for it.
                mine = self.tree.lineage[queue][self.tree.lineage[queue].index(name) - 1]
                within = self.used[mine] + change[mine] <= self.guarantee[mine]
                idle = self._idle_guarantee(name, change, inside=True)
                if idle and not within and used + idle > self.ceiling[name]:
                    return Ceiling(name, max(0, int(self.ceiling[name] - idle)), True, self.key)
        return None

    def exceeded_alone(self, queue: str, chips: Chips) -> Ceiling | None:
        """The ceiling above the queue that would be broken if queues used these and no others."""
        leaves = (name for name in self.tree.lineage if self.tree.is_leaf(name))
        freed = {name: self.used[name] - chips.get(name, 0) for name in leaves}
        return self.exceeded(queue, 0, freed)

    def has_claim(self, queue: str, chips: float) -> bool:
        """False if the gang may claim from no queue at all."""
        lineage = self.tree.lineage[queue][:-1]
        return any(self.used[name] + chips <= self._rounded_up(name) for name in lineage)

    def may_claim(self, queue: str, chips: float, lender: str, by_weight: bool) -> bool:
        """Whether a gang of `chips` is within what its queue may take back from `lender`."""
        path = self._below_common_ancestor(queue, lender)
        if not path or self.used[path[-1]] + chips > self._rounded_up(path[-1]):
            return False
        return by_weight or any(
            self.used[name] + chips <= min(self.owed[name], self._rounded_up(name)) for name in path
        )

    def may_lose(
        self,
        queue: str,
        claimant: str,
        chips: float,
        lost: Chips | None = None,
        its_own: Chips | None = None,
    ) -> bool:
        """Whether the queue, having `lost` some already, can be made to give up a gang.

        It must be above `its_own`, which by default is its share.
        """
        gone, its_own = self._summed(lost or {}), self.entitled if its_own is None else its_own
        return all(
            self.tree.queues[name].reclaimable
            and self.used[name] - gone[name] > its_own.get(name, 0)
            and self.used[name] - gone[name] - chips >= self.guarantee[name]
            for name in self._below_common_ancestor(queue, claimant)
        )

    def is_fairer(self, claimant: str, chips: float, lender: str, lost: Chips) -> bool:
        """Whether a reclaim leaves no way for the two queues to evict each other in turn.

        That is certain if the claimant stays within its share, and the lender is well above its
        own. If either is above only by rounding, the two together must end less short of their
        shares. Borrowing cannot undo that, so such reclaims run out.
        """
        mine = self._below_common_ancestor(claimant, lender)[-1]
        theirs = self._below_common_ancestor(lender, claimant)[-1]
        over, their_over = (self.used[name] - self.entitled[name] for name in (mine, theirs))
        if over + chips <= 0 and self.used[theirs] > self._rounded_up(theirs):
            return True
        after = min(over + chips, 0) + min(their_over - self._summed(lost)[theirs], 0)
        return after > min(over, 0) + min(their_over, 0) + 1e-6

    def _rounded_up(self, name: str) -> float:
        """The queue's share in whole nodes, but no more than a `deserved` that it states.

        One broken chip turns two shares of 32 into 31.5, and a job of 32 must still get its turn.
        """
        rounded = math.ceil(self.entitled[name] / self._node_size) * self._node_size
        fixed = chips_in(self.tree.queues[name].deserved, self.key) is not None
        return max(self.entitled[name], min(rounded, self.owed[name] if fixed else math.inf))

    def distance(self, queue: str, other: str) -> int:
        """1 between siblings, 2 between cousins."""
        return len(self._below_common_ancestor(queue, other))

    def _below_common_ancestor(self, queue: str, other: str) -> list[str]:
        shared = self.tree.lineage[other]
        return [name for name in self.tree.lineage[queue] if name not in shared]

    def _summed(self, by_queue: Mapping[str, float]) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for queue, chips in by_queue.items():
            for name in self.tree.lineage.get(queue, ()):
                sums[name] += chips
        return sums

    def _capability(self, name: str) -> float:
        most = self.tree.queues[name].most(self.key)
        return math.inf if most is None else most

    def _idle_guarantee(self, name: str, change: Chips, inside: bool = False) -> float:
        """Chips kept idle for this queue and those below it or, if `inside`, only for those."""
        children = (child for child in self.tree.children[name] if self.guarantee[child])
        below = sum(self._idle_guarantee(child, change) for child in children)
        own = self.guarantee[name] - self.used[name] - change.get(name, 0)
        return below if inside else max(below, own)

    def _gather(self, name: str) -> None:
        """A parent is guaranteed and owed at least what its children are."""
        queue, children = self.tree.queues[name], self.tree.children[name]
        own = chips_in(queue.guarantee, self.key) or self.housed.get(name, 0)
        self.guarantee[name] = max(own, sum(self.guarantee[child] for child in children))
        deserved = chips_in(queue.deserved, self.key)
        owed = sum(self.owed[child] for child in children) if deserved is None else deserved
        self.owed[name] = max(owed, self.guarantee[name])
        demand = sum(self._demand[child] for child in children) if children else self.waiting[name]
        demand += 0 if children else self.used[name]
        self._demand[name] = min(demand, self._capability(name))

    def _divide(self, parent: str) -> None:
        children, total = self.tree.children[parent], self.entitled[parent]
        guaranteed = sum(self.guarantee[name] for name in children)
        claims = {}
        for name in children:
            queue, others = self.tree.queues[name], guaranteed - self.guarantee[name]
            ceiling = max(0, min(self._capability(name), self.ceiling[parent] - others))
            self.ceiling[name], self.owed[name] = ceiling, min(self.owed[name], ceiling)
            demand = min(self._demand[name], ceiling)
            least = max(self.guarantee[name], min(self.owed[name], demand))
            fixed = chips_in(queue.deserved, self.key) is not None
            claims[name] = Claim(queue.weight, least, least if fixed else max(least, demand))
        short = sum(claim.least for claim in claims.values()) > total
        for name, chips in divide(total, claims).items():
            # What a queue deserves and does not need is lent out above, but is still its own.
            self.entitled[name] = chips if short else max(chips, self.owed[name])


class Claim(NamedTuple):
    weight: int
    least: float
    most: float


def divide(total: float, claims: Mapping[str, Claim]) -> dict[str, float]:
    """By weight, within each claim's bounds. If even the least is too much, all shrink alike."""
    given = sum(claim.least for claim in claims.values())
    if given > total:
        return {name: round(claim.least * total / given, 6) for name, claim in claims.items()}
    # Raise the chips for each unit of weight. A claim grows between its two bounds.
    bounds = [(c.least / c.weight, c.weight) for c in claims.values()]
    bounds += [(c.most / c.weight, -c.weight) for c in claims.values()]
    level, growing = 0.0, 0
    for bound, weight in sorted(bounds):
        if growing > 0 and given + (bound - level) * growing >= total:
            level += (total - given) / growing
            break
        given += (bound - level) * growing
        level, growing = bound, growing + weight
    return {
        name: round(min(max(level * claim.weight, claim.least), claim.most), 6)
        for name, claim in claims.items()
    }
