"""What each queue uses and asks for, under each key: see `keys`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from npu_core.nodes import UNITS_PER_SHARED_CHIP, Reservation, workload_of
from npu_core.plans import Plan, Refusal
from npu_core.scheduling.allocations import Allocations, Holding
from npu_core.scheduling.queues import keys
from npu_core.scheduling.queues.booked import IdleBooked
from npu_core.scheduling.queues.shares import Counts, RecentUse, Shares, Use
from npu_core.scheduling.queues.tree import DEFAULT, QueueTree, chips_in
from npu_core.snapshot import Running, Snapshot, Waiting
from npu_core.workloads import chips_for

ByKey = dict[str, dict[str, float]]  # key -> queue -> chips


def _by_key() -> ByKey:
    return defaultdict(lambda: defaultdict(float))


def _namespace_of(gang_id: str) -> str:
    return gang_id.partition("/")[0]


class _Unfilled(NamedTuple):
    """The part of a gang's allocation that only its reservation holds."""

    reservation: Reservation
    key: str
    queue: str
    chips: float
    leaving: float  # of those, the chips that its own leaving pods still have


class Accounts:
    """The accounts of one decision, which charges them as it goes.

    A gang counts for its pods, or for its reservation's amount if that is more. Leaving pods count
    only against ceilings.
    """

    def __init__(
        self,
        allocations: Allocations,
        tree: QueueTree,
        charged: Mapping[str, str],
        reservations: Iterable[Reservation],
        recent: RecentUse | None = None,
        user_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        """`user_of` takes the id of a gang that holds a reservation."""
        self.allocations, self.tree, self._charged = allocations, tree, charged
        self._recent, self._user_of = recent or RecentUse(), user_of
        self._shares: dict[str, Shares] = {}
        self._refusals: dict[tuple[str, str], Refusal | None] = {}
        self._sorts: dict[frozenset[str], frozenset[tuple[str, ...]]] = {}
        self._unfilled: dict[str, dict[tuple[str, str], _Unfilled]] = {}  # by workload
        self.used, self._leaving, self._wanted = _by_key(), _by_key(), _by_key()
        self.booked = IdleBooked(allocations, self.charge)
        self.homes: Mapping[str, Mapping[str, str]] = {}  # set it before asking for shares
        unattributed = (
            (holding._replace(queue=charged.get(gang, DEFAULT)), units)
            for (gang, holding), units in allocations.unattributed.items()
        )
        for holding, units in chain(allocations.by_queue.items(), unattributed):
            table = self._leaving if holding.leaving else self.used
            table[holding.key][tree.existing(holding.queue)] += units / UNITS_PER_SHARED_CHIP
        for reservation in reservations:
            self.reserve(reservation)

    def __getitem__(self, key: str) -> Shares:
        if key not in self._shares:
            tables = self.used, self._leaving, self._wanted, self._recent.mean
            capacity = self.allocations.capacity.get(key, 0)
            node_size = self.allocations.node_size.get(key, 1)
            counts = Counts(capacity, node_size, *(table.get(key, {}) for table in tables))
            self._shares[key] = Shares(self.tree, key, counts, self._housed_in(key))
        return self._shares[key]

    @property
    def resources(self) -> list[str]:
        return sorted(filter(keys.is_resource, self.allocations.capacity))

    @property
    def limited_pools(self) -> list[str]:
        """The pools in which some queue has an amount, or the home of a guarantee."""
        homes = (pool for queues in self.homes.values() for pool in queues.values())
        return sorted(self.tree.named_pools.union(homes))

    def parts(self) -> dict[str, set[str]]:
        """For each resource, the pools that have some of its nodes, but not all."""
        sorts: dict[str, list[set[str]]] = defaultdict(list)
        for sort in self.allocations.sorts:
            sorts[sort.resource].append(set(sort.pools))
        found = {r: set.union(*each) - set.intersection(*each) for r, each in sorts.items()}
        return {resource: pools for resource, pools in sorted(found.items()) if pools}

    def sorts_of(self, nodes: frozenset[str]) -> frozenset[tuple[str, ...]]:
        """The different sets of pools that these nodes are in."""
        if nodes not in self._sorts:
            self._sorts[nodes] = frozenset(self.allocations.keys_on(name)[1:] for name in nodes)
        return self._sorts[nodes]

    def use(self, key: str, queue: str) -> float:
        """Of the queue and those below it."""
        below = self.used.get(key, {}).items()
        return sum(chips for name, chips in below if queue in self.tree.lineage.get(name, ()))

    def current_use(self) -> Use:
        """For `RecentUse`. It is empty if no queue is defined."""
        return {
            resource: {queue: round(chips, 6) for queue, chips in queues.items() if chips > 1e-6}
            for resource, queues in self.used.items()
            if self.tree.defined and keys.is_resource(resource)
            if any(chips > 1e-6 for chips in queues.values())
        }

    def queue_of(self, waiting: Waiting) -> str:
        return self.tree.charged(waiting.queue, waiting.gang.namespace)

    def queue_of_running(self, running: Running) -> str:
        gang = running.gang
        known = self._charged.get(gang.id if gang else running.id)
        return known or self.tree.charged(running.queue, gang.namespace if gang else "")

    def refusal(self, named: str, namespace: str) -> Refusal | None:
        """Why gangs of the namespace cannot start in the queue that they name."""
        if self.tree.defined and (named, namespace) not in self._refusals:
            queue = self.tree.resolve(named, namespace)
            self._refusals[named, namespace] = self.tree.refusal(queue, namespace)
        return self._refusals.get((named, namespace))

    def reservation_for(self, gang_id: str) -> Reservation | None:
        """The reservation that the gang may use. Its own comes before a sibling's."""
        if not self._unfilled:
            return None
        serving = [each.reservation for each in self._serving(gang_id)]
        return min(serving, key=lambda each: each.holder != gang_id, default=None)

    def paid_for(self, gang_id: str, key: str, queue: str) -> tuple[float, float]:
        """The chips that the queue already counts for the gang's absent pods.

        The second figure is how many of those its leaving pods still have.
        """
        found = self._serving(gang_id, (key, queue))
        return sum(each.chips for each in found), sum(each.leaving for each in found)

    def held(self, gang_id: str, key: str, queue: str) -> float:
        """All that the queue counts for the gang, apart from leaving pods."""
        staying = self.allocations.of(gang_id, Holding(key, queue, False))
        return staying + self.paid_for(gang_id, key, queue)[0]

    def with_user(self, amounts: Mapping[str, float], user: str) -> dict[str, float]:
        """These amounts, with those of chips once more for the user if some queue caps users."""
        chips = (key for key in amounts if self.tree.caps_users and keys.is_of_chips(key))
        return {**amounts, **{keys.of_user(key, user): amounts[key] for key in chips}}

    def asked(self, waiting: Waiting, plan: Plan | None = None) -> dict[str, float]:
        """What the gang would add under each key. Only a plan tells its pools."""
        host = self.tree.limited(waiting.host) if self.tree.host_limits else {}
        placed = (
            (each.node, chips_for(each.member.shape, waiting.request.options))
            for each in (plan.placements if plan else ())
            if each.member.shape.resource == waiting.resource != ""
        )
        chips = {waiting.resource: waiting.chips} | self.allocations.by_key(placed)
        return self.with_user(chips, waiting.gang.user) | host

    def amount_of(self, running: Running, key: str) -> float:
        """What an eviction would free under that key."""
        base, user = keys.split(key)
        if not running.gang or not keys.is_of_chips(base):
            return running.amount_of(key)
        if user not in ("", running.gang.user):
            return 0
        if not keys.is_pool(base):
            return running.amount_of(base)
        gang, queue = running.gang.id, self.queue_of_running(running)
        whole = self.held(gang, running.resource, queue)
        return running.chips * min(self.held(gang, base, queue) / whole, 1) if whole else 0

    def extra(self, waiting: Waiting, key: str = "") -> float:
        """How much more its queue would use if the gang started: of its resource, or in a pool."""
        paid, _ = self.paid_for(waiting.gang.id, key or waiting.resource, self.queue_of(waiting))
        return max(waiting.chips - paid, 0)

    def want(self, waiting: Waiting, gangs: int, suitable: frozenset[str] = frozenset()) -> None:
        """Note the demand of so many gangs like this one. Call it before asking for shares.

        It counts in every pool that has some of the `suitable` nodes.
        """
        if not (waiting.cannot_start or self.refusal(waiting.queue, waiting.gang.namespace)):
            for key in {waiting.resource, *chain.from_iterable(self.sorts_of(suitable))}:
                chips = waiting.chips * (gangs - 1) + self.extra(waiting, key)
                self._wanted[key][self.queue_of(waiting)] += chips

    def want_spares(self, kept: Reservation, nodes: int) -> None:
        """Likewise, for the spare nodes that a gang lacks."""
        size = self.allocations.node_size.get(kept.resource, 0)
        self._wanted[kept.resource][self._queue_for(kept)] += nodes * size

    def start(self, waiting: Waiting, plan: Plan | None = None) -> None:
        """Charge for a gang that starts. It fills its reservations first."""
        if not self.tree.defined:
            return
        queue = self.queue_of(waiting)
        if plan and self.booked.nodes_of:
            self.booked.fill(plan.chips)
        for key, left in self.asked(waiting, plan).items():
            self.charge(key, queue, left)
            for each in self._serving(waiting.gang.id, (key, queue)):
                chips, left = max(each.chips - left, 0), max(left - each.chips, 0)
                self._set(each._replace(chips=chips, leaving=min(each.leaving, chips)))

    def reserve(self, reservation: Reservation) -> None:
        """Charge for what the reservation adds to its holder's pods."""
        if reservation.purpose == "booking":
            return self.booked.add(reservation)
        if reservation.purpose == "spare":
            return self.charge_spares(reservation, 1)
        holder, queue = reservation.holder, self._queue_for(reservation)
        known = {each.key: each for each in self._held_by(holder)}
        self.release(holder)
        for key, amount in self._amounts_of(reservation, queue).items():
            staying, leaving = (
                self.allocations.of(holder, Holding(key, queue, each)) for each in (False, True)
            )
            kept, chips, earlier = reservation, max(amount - staying, 0), known.get(key)
            if earlier and earlier.reservation.is_allocation and not reservation.is_allocation:
                kept, chips = earlier.reservation, max(chips, earlier.chips)
            self._set(_Unfilled(kept, key, queue, chips, min(leaving, chips)))
        return self.booked.fill(reservation.chips) if reservation.amount else None

    def charge_spares(self, spares: Reservation, sign: int) -> None:
        """Spares come on top of their holder's pods. A `sign` of -1 gives them back."""
        chips = self.allocations.by_key((n, mask.bit_count()) for n, mask in spares.chips.items())
        for key, amount in self.with_user(chips, self._user_for(spares)).items():
            self.charge(key, self._queue_for(spares), sign * amount)

    def release(self, holder: str) -> None:
        for each in self._held_by(holder):
            self._drop(holder, each.key)

    def charge(self, key: str, queue: str, chips: float, leaving: float = 0) -> None:
        if chips or leaving:
            self.used[key][queue] += chips
            self._leaving[key][queue] += leaving
            if shares := self._shares.get(key):
                shares.charge(queue, chips, leaving)

    def _amounts_of(self, reservation: Reservation, queue: str) -> dict[str, float]:
        """Chips that the reservation counts but does not name are taken to be near the others."""
        allocations, amounts = self.allocations, self.tree.limited(reservation.amounts)

        def staying(key: str) -> float:
            return allocations.of(reservation.holder, Holding(key, queue, False))

        near = set(reservation.chips) or {*reservation.layout.values(), *reservation.avoid}
        absent = max(reservation.amount - staying(reservation.resource), 0)
        named = allocations.by_key((n, mask.bit_count()) for n, mask in reservation.chips.items())
        for pool, nodes in allocations.by_key((name, 1) for name in near).items():
            if reservation.amount and keys.is_pool(pool):
                amounts[pool] = max(staying(pool) + absent * nodes / len(near), named.get(pool, 0))
        return self.with_user(amounts, self._user_for(reservation))

    def _housed_in(self, pool: str) -> dict[str, int]:
        """By queue: what is kept here of its guarantee, which is all that it uses nowhere else."""
        housed = {}
        for resource, queues in self.homes.items():
            for name in (name for name, home in queues.items() if home == pool):
                if name in self.tree.lineage:
                    guarantee = chips_in(self.tree.queues[name].guarantee, resource) or 0
                    elsewhere = self.use(resource, name) - self.use(pool, name)
                    housed[name] = max(int(guarantee - max(elsewhere, 0)), 0)
        return housed

    def _queue_for(self, reservation: Reservation) -> str:
        return self.tree.charged(reservation.queue, _namespace_of(reservation.holder))

    def _user_for(self, reservation: Reservation) -> str:
        named = self.tree.caps_users and self._user_of(reservation.holder)
        return named or _namespace_of(reservation.holder)

    def _set(self, unfilled: _Unfilled) -> None:
        holder, key = unfilled.reservation.holder, unfilled.key
        self._drop(holder, key)
        self._unfilled.setdefault(workload_of(holder), {})[holder, key] = unfilled
        self.charge(key, unfilled.queue, unfilled.chips, -unfilled.leaving)

    def _drop(self, holder: str, key: str) -> None:
        if known := self._unfilled.get(workload_of(holder), {}).pop((holder, key), None):
            self.charge(key, known.queue, -known.chips, known.leaving)

    def _held_by(self, holder: str) -> list[_Unfilled]:
        table = self._unfilled.get(workload_of(holder), {})
        return [each for (gang, _), each in table.items() if gang == holder]

    def _serving(self, gang_id: str, account: tuple[str, str] | None = None) -> list[_Unfilled]:
        return [
            each
            for each in self._unfilled.get(workload_of(gang_id), {}).values()
            if each.reservation.serves(gang_id)
            if account in (None, (each.key, each.queue))
        ]


def accounts_of(snapshot: Snapshot, kept: Iterable[Reservation] = ()) -> Accounts:
    """For showing, so they are counted even if no queue is defined. `kept` are the cycle's."""
    allocations = snapshot.allocations.brought_up_to(snapshot.nodes, snapshot.queues.extras)
    reservations = (*snapshot.returning.values(), *kept)
    return Accounts(allocations, snapshot.queues, snapshot.charged, reservations)
