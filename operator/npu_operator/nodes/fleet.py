"""What the operator has seen of the nodes over time: who is failing, and since when."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_core.recovery import brake
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import NodeView

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
# Nodes that flap could keep a burst going for ever, and a real outage is reported sooner.
LONGEST_BURST_SECONDS = 15.0


class Fleet:
    """Every age here counts from when we saw a change, since a node's own clock may be wrong."""

    def __init__(self, mirror: Mirror, rules: Rules, known_onsets: Mapping[str, float]) -> None:
        """`known_onsets` keeps old faults from looking, after a restart, like a mass failure."""
        self._mirror, self._rules = mirror, rules
        self.listeners: list[Callable[[str], None]] = []
        self.npu_nodes: set[str] = set()
        self.lapsed: set[str] = set()
        self.failing: dict[str, float] = {}  # node -> since when
        self._late: set[str] = set()  # their Leases are halfway to lapsing
        self._renewals: dict[str, tuple[float, float]] = {}  # node -> its stamp, and our time
        self._unready_since: dict[str, float] = {}
        self._blind_at = 0.0
        self._braked = False
        self._brake_until: float | None = None  # None: a node has changed since
        self._burst = (0.0, 0.0)  # when it began, and ends
        for node, machine in mirror.inventory.machines.items():
            self._observe(node, known_onsets.get(node) or machine.not_ready_since)
        mirror.health_listeners.append(self._changed)

    def view(self, node: str) -> NodeView:
        health = self._mirror.health(node)
        if node in self._unready_since:
            health = replace(health, not_ready_since=self._unready_since[node])
        # While we could not reach the API server, kubelets may not have either.
        renewed = self._renewed(node, time.time())
        heartbeat = max(renewed, self._blind_at) if renewed else 0.0
        return NodeView(health, heartbeat)

    def braked(self) -> bool:
        self._reckon()
        braked = time.time() < (self._brake_until or 0.0)
        if braked != self._braked:
            counts = len(self.failing), len(self.npu_nodes)
            verdict = "pausing" if braked else "resuming"
            log.warning("%d of %d NPU nodes are failing: %s restarts", *counts, verdict)
        self._braked = braked
        return braked

    def burst_until(self) -> float:
        self._reckon()
        began, ends = self._burst
        return min(ends, began + LONGEST_BURST_SECONDS)

    def _reckon(self) -> None:
        if self._brake_until is None:
            onsets, nodes, now = self.failing.values(), len(self.npu_nodes), time.time()
            self._brake_until = brake.engaged_until(onsets, nodes, self._rules)
            began, ends = self._burst
            self._burst = (
                began if now < ends else now,
                brake.burst_until(onsets, nodes, self._rules),
            )

    async def run(self) -> None:
        """Nothing announces a Lease that is not renewed, or the last pod on a deleted node."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = time.time()
            if self._mirror.problem():
                self._blind_at = now
                continue
            silence = {
                node: now - max(self._renewed(node, now), self._blind_at)
                for node in self._mirror.leases
            }
            limit = self._rules.heartbeat_seconds or math.inf
            late = {node for node, seconds in silence.items() if seconds >= limit / 2}
            lapsed = {node for node in late if silence[node] >= limit}
            changed = (late ^ self._late) | (lapsed ^ self.lapsed)
            self._late, self.lapsed = late, lapsed
            for node in changed:
                self._changed(node)
            for node in [n for n in self.failing if n not in self._mirror.inventory.machines]:
                self._observe(node)

    def _renewed(self, node: str, now: float) -> float:
        """When we saw the node's Lease change. 0 if it has none."""
        if not (stamp := self._mirror.leases.get(node)):
            return 0.0
        known = self._renewals.get(node)
        if not known or known[0] != stamp:
            known = self._renewals[node] = (stamp, now)
        return known[1]

    def _changed(self, node: str) -> None:
        self._observe(node)
        for listener in self.listeners:
            listener(node)

    def _observe(self, node: str, onset: float | None = None) -> None:
        health, now = self._mirror.health(node), time.time()
        self._brake_until = None
        _since(self._unready_since, node, health.exists and not health.ready, now)
        if health.has_capacity:
            self.npu_nodes.add(node)
        elif not health.exists and not self._mirror.jobs_on(node):
            self.npu_nodes.discard(node)  # removing empty nodes is no failure
            self._renewals.pop(node, None)
        failing = node in self.npu_nodes and brake.is_failing(self.view(node), now, self._rules)
        _since(self.failing, node, failing, min(onset or now, now))


def _since(table: dict[str, float], node: str, holds: bool, now: float) -> None:
    if holds:
        table.setdefault(node, now)
    else:
        table.pop(node, None)
