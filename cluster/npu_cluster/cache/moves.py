"""Finds the requests for the cycle's step "move"."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.maintenance import asked_of, drain_time, gangs_on, nodes_to_avoid
from npu_core.orders import DRAINED, GROWN, MOVED, REBALANCED, UPDATED
from npu_core.placement.policy import RebalancePolicy
from npu_core.scheduling.elastic import growth_request, is_elastic, shrink_request
from npu_core.scheduling.requests import missing
from npu_core.scheduling.rollouts import group_to_replace
from npu_core.snapshot import MoveRequest, Waiting
from npu_core.workloads import Gang, Pod

# Planning a larger size is costly, and seldom succeeds.
GROWTH_POLL_SECONDS = 30.0


def move_request(cache: ClusterCache, gang: Gang, cause: str, pods: Iterable[Pod]) -> MoveRequest:
    return MoveRequest(
        gang, cause, tuple(pods), cache.standing(gang.id).cannot_stop(gang, gang.pods)
    )


def asked_request(cache: ClusterCache, pod: Pod, cause: str, avoid: Collection[str]) -> MoveRequest:
    """For a move of the pod, or for its gang's restart away from the nodes to `avoid`."""
    gang = cache.gangs.of(pod)
    leaving = [pod] if cause == MOVED else [each for each in gang.bound if each.node in avoid]
    return replace(
        move_request(cache, gang, cause, leaving), closed=frozenset(avoid), asked_on=pod.uid
    )


def drain_requests(cache: ClusterCache, nodes: Iterable[str]) -> Iterator[MoveRequest]:
    closed = frozenset(nodes)
    for gang in gangs_on(cache, closed):
        if pods := [pod for pod in gang.bound if pod.node in closed]:
            yield replace(move_request(cache, gang, DRAINED, pods), closed=closed)


def rebalance_requests(cache: ClusterCache, policy: RebalancePolicy) -> Iterator[MoveRequest]:
    """For the whole gangs that have opted in, and have not been moved lately."""
    rested = cache.clock.now() - policy.cooldown_seconds
    for gang in cache.gangs.values():
        state = cache.states.by_gang.get(gang.id)
        if gang.options.movable and not (state and state.last_move > rested):
            whole = missing(gang) <= 0 and not (gang.suspended or gang.finished)
            if whole and cache.workloads.ours(gang):
                yield move_request(cache, gang, REBALANCED, gang.bound)


class MoveRequests:
    """Follows the drains, moves and restarts that people ask for, and times periodic requests."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._drains: dict[str, float] = {}  # node -> when it is due
        self._moves: dict[str, None] = {}  # pod UIDs
        self._next_growth = self._next_rebalance = 0.0
        self.changed = False  # someone has asked for something since the last `take`
        cache.health_listeners.append(self._node_changed)
        cache.pod_listeners.append(self._pod_changed)

    def take(self, waiting: Iterable[Waiting], now: float) -> list[MoveRequest]:
        cache, policy, self.changed = self._cache, self._cache.policy, False
        requests = [*drain_requests(cache, (n for n, due in self._drains.items() if due <= now))]
        for pod in map(cache.gangs.pods.__getitem__, self._moves):
            if (cause := asked_of(pod)) and cache.workloads.ours(cache.gangs.of(pod)):
                requests.append(asked_request(cache, pod, cause, nodes_to_avoid(pod)))
        for update in cache.workloads.updates():
            if group := group_to_replace(update, now):
                requests.append(move_request(cache, group, UPDATED, group.bound))
        requests += self._shrinking(waiting, now)
        if cache.steering.current.pause:
            return requests
        if now >= self._next_growth:
            self._next_growth = now + min(policy.recovery.grow_after_seconds, GROWTH_POLL_SECONDS)
            requests += self._growing(now)
        if policy.rebalance.enabled and now >= self._next_rebalance:
            if self._next_rebalance:
                requests += rebalance_requests(cache, policy.rebalance)
            self._next_rebalance = now + policy.rebalance.interval_seconds
        return requests

    def _shrinking(self, waiting: Iterable[Waiting], now: float) -> Iterator[MoveRequest]:
        for each in waiting:
            state = each.gang.options.elastic and self._cache.states.by_gang.get(each.gang.id)
            if state and is_elastic(each.gang, self._cache.workloads.control(each.gang).status()):
                yield from filter(
                    None, [shrink_request(each, state, now, self._cache.policy.recovery)]
                )

    def _growing(self, now: float) -> Iterator[MoveRequest]:
        """Only a gang that has been restarted can have shrunk, so it has stored state."""
        cache, recovery = self._cache, self._cache.policy.recovery
        for gang_id, state in cache.states.by_gang.items():
            if not (gang := cache.gangs.get(gang_id)) or not gang.options.elastic:
                continue
            owner = cache.workloads.control(gang).status()
            request = growth_request(gang, state, owner.full_size, now, recovery)
            if request and is_elastic(gang, owner) and cache.workloads.ours(gang):
                yield replace(move_request(cache, gang, GROWN, request.pods), sizes=request.sizes)

    def _node_changed(self, node: str) -> None:
        before = self._drains.pop(node, None)
        if (due := drain_time(self._cache, node)) is not None:
            self._drains[node] = due
        self.changed |= due != before

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if after and asked_of(after):
            self.changed |= after.uid not in self._moves
            self._moves[after.uid] = None
        elif before:
            self._moves.pop(before.uid, None)
