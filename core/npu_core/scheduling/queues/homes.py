"""Where a guarantee that names only a resource is kept: on hardware that its queue's gangs use.

That pool is the guarantee's home. It is remembered, so it holds while the queue has no gang.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from npu_core.scheduling.queues import keys
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.tree import Queue, chips_in
from npu_core.snapshot import Waiting

Homes = Mapping[str, Mapping[str, str]]  # resource -> queue -> pool
Asking = tuple[Waiting, frozenset[str]]  # a waiting gang, and the nodes that suit it


def has_homes(accounts: Accounts) -> bool:
    """Whether there is a guarantee, and a choice of where to keep it."""
    return any(queue.guarantee for queue in accounts.tree.queues.values()) and bool(
        accounts.parts()
    )


def with_new_homes(accounts: Accounts, decided: Homes) -> Homes:
    """Between two cycles: the last one's, and those of queues that have had their first gang."""
    found = choose_homes(accounts, decided, ()) if has_homes(accounts) else {}
    return {key: {**found.get(key, {}), **decided.get(key, {})} for key in (*found, *decided)}


def choose_homes(accounts: Accounts, earlier: Homes, asking: Sequence[Asking]) -> Homes:
    """`asking` comes oldest first."""
    homes: dict[str, dict[str, str]] = {}
    for resource, pools in accounts.parts().items():
        for name in accounts.tree.lineage:
            queue = accounts.tree.queues[name]
            if not chips_in(queue.guarantee, resource) or any(map(keys.is_pool, queue.guarantee)):
                continue
            was = earlier.get(resource, {}).get(name, "")
            choices = _choices(accounts, queue, resource, was, asking)
            if home := next((pool for pool in choices if pool in pools), None):
                homes.setdefault(resource, {})[name] = home
    return homes


def _choices(
    accounts: Accounts, queue: Queue, resource: str, was: str, asking: Iterable[Asking]
) -> Iterator[str]:
    """Best first: what a waiting gang is tied to, where the queue runs or ran, and its pools."""
    tree, capacity = accounts.tree, accounts.allocations.capacity
    left = (chips_in(queue.guarantee, resource) or 0) - accounts.use(resource, queue.name)
    for waiting, suitable in asking:
        within = waiting.resource == resource and 0 < accounts.extra(waiting) <= left
        mine = within and queue.name in tree.lineage[accounts.queue_of(waiting)]
        if mine and (sorts := accounts.sorts_of(suitable)):
            common = set.intersection(*map(set, sorts))
            yield from sorted(common, key=lambda pool: (capacity.get(pool, 0), pool))
    confined = [pool for each in tree.above(queue.name) for pool in each.pools]
    kinds = sorted({each.kind for each in accounts.allocations.sorts})
    used = (pool for pool in (was, *confined, *kinds) if accounts.use(pool, queue.name) > 0)
    yield from sorted(used, key=lambda pool: (pool != was, -accounts.use(pool, queue.name)))
    yield from (was,) if was in confined or not confined else ()
    yield from confined
