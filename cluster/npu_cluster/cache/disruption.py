"""Which running jobs may be stopped for another's sake, and what disruption budgets allow."""

from collections import Counter
from collections.abc import Iterable, Iterator

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode.objects import dig, label_selector
from npu_core.placement.policy import Policy, RebalancePolicy
from npu_core.scheduling.rebalance import Move, propose
from npu_core.scheduling.requests import missing, restart_request
from npu_core.workloads import Gang, Pod


class Budgets:
    def __init__(self, mirror: Mirror) -> None:
        self.selectors = {
            name: label_selector(selector)
            for name, budget in mirror.budgets.items()
            if (selector := dig(budget, "spec", "selector")) is not None
        }
        self.allowed: Counter[str] = Counter()
        for name, budget in mirror.budgets.items():
            if dig(budget, "status", "observedGeneration") == budget["metadata"].get("generation"):
                self.allowed[name] = dig(budget, "status", "disruptionsAllowed") or 0
        # The budgets' controller may not have seen yet what we have already condemned.
        self.allowed -= self.covering(mirror.gangs.unfinished(condemned_pods(mirror)))

    def covering(self, pods: Iterable[Pod]) -> Counter[str]:
        return Counter(
            name
            for pod in pods
            for name, selector in self.selectors.items()
            if name.startswith(pod.namespace + "/") and all(r.matches(pod.labels) for r in selector)
        )

    def permit(self, pods: Iterable[Pod]) -> bool:
        return self.covering(pods) <= self.allowed


def condemned_pods(mirror: Mirror) -> set[str]:
    ordered = {uid for order in mirror.schedule.memory.orders for uid in order.pods}
    return ordered.union(mirror.states.orders)


def _undisturbed(mirror: Mirror, gang_ids: Iterable[str]) -> Iterator[Gang]:
    """Those of our jobs that nothing is stopping or bringing back already."""
    condemned = condemned_pods(mirror)
    for gang_id in gang_ids:
        gang, state = mirror.gangs[gang_id], mirror.states.by_job.get(gang_id)
        busy = (state and state.incident) or any(pod.uid in condemned for pod in gang.pods)
        if not busy and mirror.workloads.ours(gang):
            yield gang


def propose_moves(
    mirror: Mirror, policy: Policy, rules: RebalancePolicy, now: float
) -> tuple[Move, ...]:
    """The moves worth making, of jobs that have opted in and are not cooling down."""
    busy: set[str] = set()
    for hold in mirror.inventory.holds.values():
        if hold.reason != "waiting":
            busy.update(hold.chips, hold.avoid)
    busy.update(pod.node for pod in map(mirror.gangs.pods.get, condemned_pods(mirror)) if pod)
    rested = now - rules.cooldown_seconds
    movable = [
        restart_request(gang, gang.bound)
        for gang in _undisturbed(mirror, mirror.gangs)
        if gang.options.movable and gang.owner and not (gang.suspended or gang.finished)
        if getattr(mirror.states.by_job.get(gang.id), "last_move", 0) <= rested
        if missing(gang) <= 0 and gang.id not in mirror.inventory.holds
    ]
    return propose(movable, mirror.nodes(), policy, rules, frozenset(busy))
