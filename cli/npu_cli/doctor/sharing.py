"""What keeps queues, pools and administrators' orders from working as they were meant to."""

from collections.abc import Iterator

from npu_cluster.cache.cluster import ClusterCache
from npu_core.scheduling.wording import describe_pause


def sharing_problems(cache: ClusterCache) -> Iterator[tuple[str, str]]:
    """Each problem, with its fix."""
    tree, steering = cache.queues.tree, cache.steering
    present = {pool for node in cache.nodes().values() for pool in node.pools}
    named = {pool for queue in tree.queues.values() for pool in queue.pools} | tree.named_pools
    for pool in sorted(named - present):
        there = ", ".join(sorted(present)) or "none"
        yield f"Queues name {pool}, and no node is in it.", f"Check its nodes. There are: {there}."
    if not cache.settings.metrics.prometheus_url:
        for name in (name for name, queue in tree.queues.items() if queue.idle_timeout):
            yield (
                f"queues.{name}.idleTimeout has no readings to go by.",
                "Set metrics.prometheusUrl.",
            )
    if steering.problem:
        yield f"{steering.problem}.", "Until then, a daemon that restarts knows of no booking."
    if steering.current.pause:
        yield describe_pause(steering.current.pause), "npusched resume"
    for name, risk in cache.schedule.memory.at_risk.items():
        yield f"Booking {name} is at risk. {risk}", "Free or repair those nodes, or book fewer."
