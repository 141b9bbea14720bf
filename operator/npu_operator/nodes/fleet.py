"""What the operator has seen of the nodes over time: who is failing, and since when."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_core.recovery import brake
from npu_core.recovery.judging import unhealthy_chips
from npu_core.recovery.situation import NodeView

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
# Nodes that flap could keep a burst going for ever, and a real outage is reported sooner.
LONGEST_BURST_SECONDS = 15.0


class Fleet:
    """Every age here counts from when we saw a change, since a node's own clock may be wrong."""

    def __init__(self, cache: ClusterCache, known_onsets: Mapping[str, float]) -> None:
        """`known_onsets` keeps old faults from looking, after a restart, like a mass failure."""
        self._cache = cache
        self.listeners: list[Callable[[str], None]] = []
        self.npu_nodes: set[str] = set()
        self.lapsed: set[str] = set()
        self.failing: dict[str, float] = {}  # node -> since when
        self.burst_until = 0.0
        self.blind_at = -math.inf  # when the cache last could not be trusted
        self._down: set[str] = set()  # those that are failing as a whole, and not by a chip
        self._late: set[str] = set()  # their Leases are halfway to lapsing
        self._unready_since: dict[str, float] = {}
        # Until then, trouble in the control plane may have made sound nodes look down.
        self._doubted_until = cache.clock.now()
        self._brake_until = self._burst_began = self._burst_ends = 0.0
        for node in cache.inventory.machines:
            self._observe(node, known_onsets.get(node))
        self._set_brake()
        cache.health_listeners.append(self._changed)

    def view(self, node: str) -> NodeView:
        health, doubted = self._cache.health(node), self._doubted_until
        if node in self._unready_since:
            health = replace(health, not_ready_since=max(self._unready_since[node], doubted))
        heartbeat = self._cache.heartbeats.get(node)
        return NodeView(health, max(heartbeat, doubted) if heartbeat else 0.0)

    def braked(self, now: float) -> bool:
        return now < self._brake_until

    async def run(self) -> None:
        """Poll for what no watch announces: a lapsed Lease, and the last pod of a deleted node."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = self._cache.clock.now()
            if self._cache.not_ready_reason():
                self._doubted_until = self.blind_at = now
                continue
            heartbeats = self._cache.heartbeats.items()
            silence = {node: now - max(seen, self._doubted_until) for node, seen in heartbeats}
            limit = self._cache.policy.recovery.heartbeat_seconds or math.inf
            late = {node for node, seconds in silence.items() if seconds >= limit / 2}
            lapsed = {node for node in late if silence[node] >= limit}
            changed = (late ^ self._late) | (lapsed ^ self.lapsed)
            self._late, self.lapsed = late, lapsed
            for node in changed | (self.failing.keys() - self._cache.inventory.machines.keys()):
                self._changed(node)

    def _changed(self, node: str) -> None:
        before = self.failing.get(node), len(self.npu_nodes)
        self._observe(node)
        if before != (self.failing.get(node), len(self.npu_nodes)):
            self._set_brake()
        for listener in self.listeners:
            listener(node)

    def _observe(self, node: str, onset: float | None = None) -> None:
        health, now = self._cache.health(node), self._cache.clock.now()
        if health.ready and node in self._unready_since and node in self._cache.heartbeats:
            self._cache.heartbeats[node] = now  # its kubelet is back, perhaps ahead of its Lease
        _since(self._unready_since, node, health.exists and not health.ready, now)
        if health.has_capacity:
            self.npu_nodes.add(node)
        elif not health.exists and not self._cache.gang_ids_on(node):
            self.npu_nodes.discard(node)  # removing empty nodes is no failure
        view, counted = self.view(node), node in self.npu_nodes
        down = counted and brake.is_down(view, now, self._cache.policy.recovery)
        if down and node not in self._down:
            self.failing.pop(node, None)  # an old fault of a chip must not hide it from the brake
        (self._down.add if down else self._down.discard)(node)
        failing = down or (counted and bool(unhealthy_chips(view)))
        _since(self.failing, node, failing, min(onset or now, now))

    def _set_brake(self) -> None:
        onsets, nodes, now = self.failing.values(), len(self.npu_nodes), self._cache.clock.now()
        was_braked, self._brake_until = (
            self.braked(now),
            brake.engaged_until(onsets, nodes, self._cache.policy.recovery),
        )
        if was_braked != self.braked(now):
            verdict = "resuming" if was_braked else "pausing"
            log.warning("%d of %d NPU nodes are failing: %s restarts", len(onsets), nodes, verdict)
        if was_braked and not self.braked(now):
            # The nodes are returning, and each of the others gets its full time to follow.
            self._doubted_until = now
        if now >= self._burst_ends:
            self._burst_began = now
        self._burst_ends = brake.burst_until(onsets, nodes, self._cache.policy.recovery)
        self.burst_until = min(self._burst_ends, self._burst_began + LONGEST_BURST_SECONDS)


def _since(table: dict[str, float], node: str, holds: bool, now: float) -> None:
    if holds:
        table.setdefault(node, now)
    else:
        table.pop(node, None)
