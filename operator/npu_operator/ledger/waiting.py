"""Records the gangs that wait for their first start, since some of them never get one."""

from collections.abc import Hashable

from npu_cluster.cache.cluster import ClusterCache
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Submission
from npu_core.placement.planner import suitable_nodes
from npu_core.plans import Member, Request
from npu_core.workloads import Gang
from npu_operator.ledger.owners import queue_of, user_of

# Most gangs start sooner than this, and then cost no entry.
LEAST_WAIT_SECONDS = 3.0
MOST_CHIPS = 10**9  # a pod can ask for any number


def update_submissions(cache: ClusterCache, book: Book, now: float) -> None:
    """It looks at every waiting gang, so do not call it for each change."""
    waiting = set(cache.gangs.waiting)
    book.end_submissions(waiting, now)
    kinds: dict[Hashable, str] = {}
    for gang in filter(None, map(cache.gangs.get, sorted(waiting))):
        due = gang.created <= now - LEAST_WAIT_SECONDS and not book.knows(gang.id, gang.created)
        if due and cache.workloads.ours(gang) and (entry := _submission(cache, gang, now, kinds)):
            book.add([entry])


def _submission(
    cache: ClusterCache, gang: Gang, now: float, kinds: dict[Hashable, str]
) -> Submission | None:
    """`kinds` remembers the hardware of alike gangs. A slice counts as a chip."""
    pods = [(role.shape, role.replicas) for role in gang.roles if role.shape.resource]
    if not (pods := pods or [(pod.shape, 1) for pod in gang.pods if pod.shape.resource]):
        return None
    shape, whole = pods[0][0], not gang.options.soft_share
    if (alike := (shape, gang.npu_pods, gang.options)) not in kinds:
        members, nodes = (Member("", 0, shape),), cache.nodes()
        request = Request(gang.id, members, npu_pods=gang.npu_pods, options=gang.options)
        found = {nodes[n].kind for n in suitable_nodes(request, nodes, cache.policy.placement)}
        kinds[alike] = found.pop() if len(found) == 1 else ""
    chips = sum(count * (each.count if whole and each.in_chips else 1) for each, count in pods)
    return Submission(
        gang=gang.id,
        name=gang.name,
        queue=queue_of(cache, gang, ()),
        user=user_of(gang),
        resource=shape.resource if shape.in_chips else "",
        hardware=kinds[alike],
        submitted=gang.created,
        priority=gang.priority,
        preemptible=gang.preemptible,
        time_limit=gang.time_limit,
        spares=gang.options.spares,
        chips=float(min(chips, MOST_CHIPS)),
        start=round(now, 2),
    )
