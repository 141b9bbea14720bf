"""What a queue sets for each of its gangs: where it may run, and for how long."""

from dataclasses import replace

from npu_core.options import TIME_LIMIT, quoted, write_duration
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.workloads import Gang, queue_named


def under_queue(gang: Gang, tree: QueueTree) -> Gang:
    """The gang with its queue's pools, and with its queue's time limit if it sets none."""
    if not tree.defined:
        return gang
    name = tree.charged(queue_named(gang, (pod for pod in gang.pods if pod.live)), gang.namespace)
    queues = tree.above(name)
    pools = tuple(queue.pools for queue in queues if queue.pools)
    limits = [queue.max_time_limit for queue in queues if queue.max_time_limit]
    limits += [queue.default_time_limit for queue in queues if queue.default_time_limit][:1]
    return replace(
        gang,
        options=replace(gang.options, queue=name, pools=pools),
        time_limit=gang.time_limit or (min(limits) if limits and is_batch(gang) else 0.0),
    )


def is_batch(gang: Gang) -> bool:
    """Whether it is an NPU job whose pods are meant to end."""
    serves = gang.pods and all(pod.restart_policy == "Always" for pod in gang.pods)
    shapes = [each.shape for each in gang.roles] + [each.shape for each in gang.pods]
    without_npus = shapes and not any(shape.resource for shape in shapes)
    return not (gang.workload.endless or serves or without_npus)


def why_too_long(gang: Gang, tree: QueueTree) -> str | None:
    """Why the gang's queue refuses its time limit, with the fix."""
    for queue in tree.above(gang.options.queue) if gang.time_limit else ():
        if 0 < queue.max_time_limit < gang.time_limit and is_batch(gang):
            return (
                f"Queue {quoted(queue.name)} has a maxTimeLimit of "
                f"{write_duration(queue.max_time_limit)}, and it asks for "
                f"{write_duration(gang.time_limit)}. Lower {TIME_LIMIT}, or use another queue."
            )
    return None


def idle_timeout(gang: Gang, tree: QueueTree) -> float:
    """That of the nearest queue that sets one, or 0."""
    queues = tree.above(gang.options.queue)
    return next((queue.idle_timeout for queue in queues if queue.idle_timeout), 0.0)
