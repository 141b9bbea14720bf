"""Takes snapshots of the mirror. Only the gangs that changed since the last are worked out anew."""

from collections.abc import Callable, Set

from npu_cluster.cache.disruption import Budgets
from npu_cluster.cache.mirror import Mirror
from npu_core.scheduling.accounts import Accounts, accounts_of
from npu_core.scheduling.eligibility import request_of, running_of, waiting_of
from npu_core.scheduling.shares import RecentUse
from npu_core.snapshot import Running, Snapshot, Waiting
from npu_core.workloads import Gang, Pod

# Takes a gang's id and the time. Returns its place in the line, if it has one.
Describe = Callable[[str, float], Waiting | None]


def in_line(mirror: Mirror, gang_id: str, pods: list[Pod]) -> tuple[Gang, Pod] | None:
    """The gang and the first of these pods of it, if it is ours to start."""
    if not pods or not mirror.workloads.ours(gang := mirror.gangs[gang_id]):
        return None
    if gang.suspended or gang.finished:
        return None
    return gang, min(pods, key=lambda pod: (bool(pod.problem), pod.created, pod.name))


def charged_queues(mirror: Mirror) -> dict[str, str]:
    """The queue of each gang that has NPUs, or has been promised some."""
    tree = mirror.queues.tree
    nodes = mirror.nodes().values() if tree.defined else ()
    ids = {tenant.job for node in nodes for tenant in node.tenants if tenant.shape.resource}
    gangs = filter(None, map(mirror.gangs.get, ids))
    return {gang.id: tree.charged(gang.queue, gang.namespace) for gang in gangs}


def queue_accounts(mirror: Mirror) -> Accounts:
    """What the queues use. It leaves out what they wait for, which is costly to work out."""
    snapshot = Snapshot(mirror.nodes(), queues=mirror.queues.tree, charged=charged_queues(mirror))
    return accounts_of(snapshot, RecentUse())


class Snapshots:
    def __init__(self, mirror: Mirror, describe: Describe | None = None) -> None:
        """The extender passes `describe`, since it knows more of a gang than is stored."""
        self._mirror, self._describe = mirror, describe or self._as_stored
        self._waiting: dict[str, Waiting] = {}
        self._changed = set(mirror.gangs.waiting)
        # Running gangs matter only while somebody waits, so they are not followed otherwise.
        self._running: dict[str, Running] = {}
        self._units: dict[str, list[str]] | None = None  # gang id -> its keys in `_running`
        self._moved: set[str] = set()
        self._selectors: object = None
        mirror.job_listeners.append(self.touch)

    def close(self) -> None:
        self._mirror.job_listeners.remove(self.touch)

    def touch(self, gang_id: str) -> None:
        if gang_id in self._waiting or gang_id in self._mirror.gangs.waiting:
            self._changed.add(gang_id)
        if self._units is not None:
            self._moved.add(gang_id)

    def refresh(self, now: float) -> bool:
        """Bring the waiting gangs up to date, and say whether any of them changed."""
        changed = False
        while self._changed:
            gang_id = self._changed.pop()
            before, after = self._waiting.pop(gang_id, None), self._describe(gang_id, now)
            if after:
                self._waiting[gang_id] = after
            changed = changed or bool(before or after)
        if not self._waiting and len(self._moved) > len(self._running):
            self._units, self._running, self._moved = None, {}, set()
        return changed

    @property
    def waiting(self) -> dict[str, Waiting]:
        """As of the last `refresh`."""
        return self._waiting

    def take(self, now: float, tentative: Set[str] = frozenset()) -> Snapshot:
        self.refresh(now)
        budgets = Budgets(self._mirror)
        eligible = any(not each.obstacle for each in self._waiting.values())
        return Snapshot(
            dict(sorted(self._mirror.nodes().items())),
            tuple(self._waiting.values()),
            self._running_now(budgets) if eligible else {},
            dict(self._mirror.inventory.holds),
            budgets.allowed,
            tentative,
            self._mirror.queues.tree,
            charged_queues(self._mirror),
        )

    def _as_stored(self, gang_id: str, now: float) -> Waiting | None:
        mirror = self._mirror
        pods = [mirror.gangs.pods[uid] for uid in mirror.gangs.waiting[gang_id]]
        if not (found := in_line(mirror, gang_id, pods)):
            return None
        gang, pod = found
        state = mirror.states.by_job.get(gang_id)
        return waiting_of(gang, request_of(gang, pod, state), state, now)

    def _running_now(self, budgets: Budgets) -> dict[str, Running]:
        mirror = self._mirror
        if self._units is None or self._selectors != budgets.selectors:
            self._units, self._running, self._selectors = {}, {}, budgets.selectors
            self._moved = set(mirror.gangs.job_of.values())
        while self._moved:
            gang_id = self._moved.pop()
            for unit in self._units.pop(gang_id, ()):
                if (known := self._running.get(unit)) and known.gang and known.gang.id == gang_id:
                    del self._running[unit]
            if gang := mirror.gangs.get(gang_id):
                state, ours = mirror.states.by_job.get(gang_id), mirror.workloads.ours(gang)
                found = {r.id: r for r in running_of(gang, state, budgets.covering, ours=ours)}
                self._running |= found
                self._units[gang_id] = list(found)
        return dict(self._running)
