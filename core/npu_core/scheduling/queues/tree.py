"""Queues as Volcano defines them, and which one a gang belongs to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from npu_core.options import quoted
from npu_core.plans import Refusal
from npu_core.scheduling.queues import keys
from npu_core.shapes import HOST_RESOURCES

ROOT, DEFAULT = "root", "default"
EACH_KIND = ""  # the key of an amount that is a bare number, and holds for each resource
MOST_SUGGESTED = 5

# Chips, by resource or by pool. In a capability also CPU in thousandths, and bytes of memory.
Amount = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    weight: int = 1
    deserved: Amount = field(default_factory=dict)
    capability: Amount = field(default_factory=dict)
    guarantee: Amount = field(default_factory=dict)
    reclaimable: bool = True
    priority: int = 0
    parent: str = ROOT
    namespaces: tuple[str, ...] = ()  # empty: every namespace may use it
    closed: bool = False
    pools: tuple[str, ...] = ()  # empty: its jobs may run anywhere
    per_user: Amount = field(default_factory=dict)
    # In seconds. 0 leaves it to the queues above.
    default_time_limit: float = 0.0
    max_time_limit: float = 0.0
    idle_timeout: float = 0.0

    def most(self, key: str) -> int | None:
        """Its hard ceiling for that account."""
        base, user = keys.split(key)
        return chips_in(self.per_user if user else self.capability, base)


def chips_in(amount: Amount, key: str) -> int | None:
    return amount.get(key, amount.get(EACH_KIND) if keys.is_resource(key) else None)


def _restricts(queue: Queue) -> bool:
    times = queue.default_time_limit or queue.max_time_limit or queue.idle_timeout
    chips = queue.capability or queue.per_user or queue.pools
    return bool(chips or times or queue.namespaces or queue.closed)


class QueueTree:
    """`root` and `default` always exist. If no queue is defined, every gang is in `default`."""

    def __init__(self, defined: Iterable[Queue] = ()) -> None:
        given = {queue.name: queue for queue in defined}
        # Every Volcano site has these two, whether or not anyone has thought about queues.
        self.defined = any(
            name not in (ROOT, DEFAULT)
            or _restricts(replace(queue, capability={}) if name == ROOT else queue)
            for name, queue in given.items()
        )
        self.queues = {ROOT: Queue(ROOT), DEFAULT: Queue(DEFAULT)} | given
        self.children: dict[str, list[str]] = {name: [] for name in self.queues}
        for name in sorted(self.queues.keys() - {ROOT}):
            self.children.get(self.queues[name].parent, []).append(name)
        # From each queue up to the root, parents before their children. A queue whose parent is
        # missing, or is its own descendant, is never reached.
        self.lineage: dict[str, tuple[str, ...]] = {ROOT: (ROOT,)}
        for parent in (reached := [ROOT]):
            for name in self.children[parent]:
                self.lineage[name] = (name, *self.lineage[parent])
                reached.append(name)
        capped = {name for queue in given.values() for name in queue.capability if self.defined}
        self.host_limits = frozenset(capped.intersection(HOST_RESOURCES))
        self.caps_users = any(queue.per_user for queue in given.values())
        # What must be counted besides each queue's chips.
        self.extras = self.host_limits | ({keys.USERS} if self.caps_users else set())
        amounts = (
            a for q in given.values() for a in (q.deserved, q.capability, q.guarantee, q.per_user)
        )
        self.named_pools = frozenset(key for each in amounts for key in each if keys.is_pool(key))
        self._homes: dict[str, str] = {}
        for name in filter(self.is_leaf, given):
            for namespace in given[name].namespaces:
                self._homes.setdefault(namespace, name)

    def limited(self, amounts: Mapping[str, float]) -> dict[str, float]:
        """These amounts, without the CPU or memory if no queue has a ceiling for it."""
        return {
            resource: amount
            for resource, amount in amounts.items()
            if resource in self.host_limits or resource not in HOST_RESOURCES
        }

    def above(self, name: str) -> list[Queue]:
        """The queue, and then its ancestors."""
        return [self.queues[each] for each in self.lineage.get(name, ())]

    def is_leaf(self, name: str) -> bool:
        return name in self.lineage and not self.children[name]

    def resolve(self, named: str, namespace: str) -> str:
        """Volcano writes `default` where a job names no queue, so that counts as naming none."""
        if not self.defined:
            return DEFAULT
        return self._homes.get(namespace, DEFAULT) if named in ("", DEFAULT) else named

    def charged(self, named: str, namespace: str) -> str:
        """The queue that a gang counts against."""
        return self.existing(self.resolve(named, namespace))

    def existing(self, name: str) -> str:
        """The queue itself, or the one that stands in for it if it has been deleted."""
        name = name if self.defined else DEFAULT
        return name if name in self.lineage else DEFAULT if DEFAULT in self.lineage else ROOT

    def refusal(self, name: str, namespace: str) -> Refusal | None:
        """Why a gang of this namespace cannot start in the queue, with the fix."""
        if not (found := self._why_unusable(name, namespace)):
            return None
        cause, fix = found
        usable = [other for other in self.lineage if not self._why_unusable(other, namespace)]
        if usable:
            fix += f", or set npusched.io/queue to one of: {', '.join(usable[:MOST_SUGGESTED])}"
        return Refusal("queue", f"Queue {quoted(name)} {cause}. Ask an administrator to {fix}.")

    def _why_unusable(self, name: str, namespace: str) -> tuple[str, str] | None:
        if name not in self.queues:
            return "does not exist", "create it"
        if name not in self.lineage:
            return "does not descend from the root queue", "correct its parent"
        if self.children[name]:
            return "has queues below it, which take its jobs", "give you one of those"
        for queue in self.above(name):
            if queue.closed:
                return "is closed", f"open {quoted(queue.name)}"
            if queue.namespaces and namespace not in queue.namespaces:
                cause = f"is not for namespace {quoted(namespace)}"
                return cause, f"add it to queues.{queue.name}.namespaces"
        return None
