"""Whether a new booking can be honoured, and with which nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from npu_core.options import quoted
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.queues.accounts import Accounts, accounts_of
from npu_core.scheduling.reservations.bookings import BookingNodes
from npu_core.scheduling.wording import describe_amount
from npu_core.snapshot import Snapshot
from npu_core.steering import Booking


class CannotBook(Exception):
    """The message gives the cause."""


def granted(asked: Booking, snapshot: Snapshot, memory: Memory, now: float) -> Booking:
    """The booking with its nodes. If it names no pool, it gets the likeliest kind."""
    accounts, tree = accounts_of(snapshot), snapshot.queues
    accounts.homes = memory.homes
    if not tree.is_leaf(asked.queue):
        leaves = ", ".join(filter(tree.is_leaf, tree.lineage))
        raise CannotBook(f"Queue {quoted(asked.queue)} takes no jobs. Use one of: {leaves}.")
    pool, *others = [asked.pool] if asked.pool else _kinds(asked, snapshot, accounts)
    booking, nodes = replace(asked, pool=pool), snapshot.nodes
    choosing = BookingNodes(nodes, snapshot.running, tree, snapshot.bookings, memory.bookings, now)
    choice = choosing.choose(booking, replacing=not asked.nodes)
    if cause := choice.risk or _over_quota(booking, choosing, accounts):
        hint = f" That is on {pool}: --hardware also takes {', '.join(others)}." if others else ""
        raise CannotBook(cause + hint)
    return replace(booking, nodes=choice.nodes)


def _kinds(asked: Booking, snapshot: Snapshot, accounts: Accounts) -> list[str]:
    """Those of its named nodes. Else those that its queue is owed or uses, and then the largest."""
    if asked.nodes:
        kinds = sorted({snapshot.nodes[name].kind for name in asked.nodes} - {""})
        if len(kinds) > 1:
            raise CannotBook(f"Its nodes are {' and '.join(kinds)}. Make a booking for each kind.")
        return kinds or [""]
    confined = [set(queue.pools) for queue in snapshot.queues.above(asked.queue) if queue.pools]
    sorts = (s for s in accounts.allocations.sorts if all(each & {*s.pools} for each in confined))

    capacity = accounts.allocations.capacity

    def preference(kind: str) -> tuple[object, ...]:
        shares = accounts[kind]
        return -shares.owed[asked.queue], -shares.used[asked.queue], -capacity[kind]

    if not (kinds := sorted({sort.kind for sort in sorts} - {""})):
        raise CannotBook(f"No node has NPUs that queue {quoted(asked.queue)} may use.")
    return sorted(kinds, key=preference)


def _over_quota(booking: Booking, choosing: BookingNodes, accounts: Accounts) -> str:
    """At no time may the booked nodes pass a capability, or leave too little for a guarantee."""
    chips = {each: _chips(each, choosing, accounts) for each in choosing.chosen}
    for key in chips[booking]:
        for together in _simultaneous(booking, chips):
            booked = dict.fromkeys(accounts.tree.queues, 0.0)
            for each in together:
                booked[accounts.tree.existing(each.queue)] += chips[each].get(key, 0)
            if ceiling := accounts[key].exceeded_alone(booking.queue, booked):
                amount = describe_amount(key, ceiling.chips)
                limit = f"Queue {quoted(ceiling.queue)} has a capability of {amount}"
                limit = f"Queues' guarantees leave {amount}" if ceiling.guarantees else limit
                others = ", beside other bookings" if len(together) > 1 else ""
                return f"{limit}, and it needs {chips[booking][key]:g}{others}."
    return ""


def _chips(booking: Booking, choosing: BookingNodes, accounts: Accounts) -> dict[str, float]:
    masks = choosing.reservation(booking).chips.items()
    return accounts.allocations.by_key((name, mask.bit_count()) for name, mask in masks)


def _simultaneous(booking: Booking, every: Mapping[Booking, object]) -> Iterator[list[Booking]]:
    """The bookings that hold together, at each start within this one's period."""
    for time in sorted(
        {max(each.start, booking.start) for each in every if each.overlaps(booking)}
    ):
        yield [each for each in every if each.start <= time < each.end]
