"""Tells a node's own faults from maintenance, and from outages that are no fault of its own."""

import math
from collections.abc import Iterator
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.maintenance import is_cordoned
from npu_core.health import Health
from npu_core.recovery import brake
from npu_core.recovery.quarantine import Down
from npu_operator.nodes.fleet import Fleet


class Downtime:
    def __init__(self, cache: ClusterCache, fleet: Fleet) -> None:
        self._cache, self._fleet = cache, fleet
        self._told: dict[str, Down] = {}
        self._onsets: dict[str, float] = {}  # of the nodes that are down
        self._outage_until = -math.inf  # nodes that fail before then are its stragglers

    def changes(self, node: str, health: Health, now: float) -> Iterator[tuple[str, Down]]:
        """What is new of this node, and of others that now prove to have failed with it."""
        if not health.exists:
            self._told.pop(node, None)
            self._onsets.pop(node, None)
        elif health.faulty and node in self._fleet.npu_nodes and node not in self._onsets:
            # A fault that is there at our start may be an old one, and no part of an outage.
            self._onsets[node] = now if node in self._told else self._fleet.failing.get(node, now)
            yield from self._tell(node, self._cause(node, health, now))
            yield from self._excuse(now)
        elif not (health.faulty or health.problem):  # a report that is missing shows no repair
            self._onsets.pop(node, None)
            yield from self._tell(node, "")

    def _cause(self, node: str, health: Health, now: float) -> Down:
        blind = now < self._fleet.blind_at + self._cache.policy.recovery.brake_window
        blind = blind or bool(self._cache.not_ready_reason())
        if now < self._outage_until or (blind and not replace(health, ready=True).faulty):
            return "outage"
        return "maintenance" if is_cordoned(self._cache, node) else "fault"

    def _excuse(self, now: float) -> Iterator[tuple[str, Down]]:
        """A mass failure is the brake's, but also in a cluster that is too small for the brake."""
        if now < self._outage_until:
            return
        rules = replace(self._cache.policy.recovery, brake_min_nodes=2)
        recent = {n: at for n, at in self._onsets.items() if at >= now - rules.brake_window}
        if brake.engaged_until(recent.values(), len(self._fleet.npu_nodes), rules) > now:
            self._outage_until = now + rules.brake_window
            for node in recent:
                yield from self._tell(node, "outage")

    def _tell(self, node: str, down: Down) -> Iterator[tuple[str, Down]]:
        if self._told.get(node) != down:
            self._told[node] = down
            yield node, down
