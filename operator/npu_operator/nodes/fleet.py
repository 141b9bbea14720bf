"""What the operator has seen of the nodes over time: who is failing, and since when."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from npu_cluster.cache.mirror import Mirror
from npu_core.recovery import brake
from npu_core.recovery.rules import Rules
from npu_core.recovery.situation import NodeView

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5


class Fleet:
    def __init__(self, mirror: Mirror, rules: Rules, known_onsets: Mapping[str, float]) -> None:
        """`known_onsets` keeps old faults from looking, after a restart, like a mass failure."""
        self._mirror, self._rules = mirror, rules
        self.listeners: list[Callable[[str], None]] = []
        self.npu_nodes: set[str] = set()
        self.lapsed: set[str] = set()
        self._late: set[str] = set()  # their Leases are halfway to lapsing
        self._onsets: dict[str, float] = {}
        self._bare_since: dict[str, float] = {}
        self._blind_at = 0.0
        self._braked = False
        self._brake_until: float | None = None  # None: a node has changed since
        for node in mirror.inventory.machines:
            self._observe(node, known_onsets.get(node))
        mirror.health_listeners.append(self._changed)

    def view(self, node: str) -> NodeView:
        # While we could not reach the API server, kubelets may not have either.
        renewed = self._mirror.leases.get(node, 0.0)
        heartbeat = max(renewed, self._blind_at) if renewed else 0.0
        return NodeView(self._mirror.health(node), heartbeat, self._bare_since.get(node, 0.0))

    def braked(self) -> bool:
        onsets, nodes = self._onsets.values(), len(self.npu_nodes)
        if self._brake_until is None:
            self._brake_until = brake.engaged_until(onsets, nodes, self._rules)
        braked = time.time() < self._brake_until
        if braked != self._braked:
            verdict = "pausing" if braked else "resuming"
            log.warning("%d of %d NPU nodes are failing: %s restarts", len(onsets), nodes, verdict)
        self._braked = braked
        return braked

    async def run(self) -> None:
        """Nothing announces a Lease that is not renewed, or the last pod on a deleted node."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._mirror.problem():
                self._blind_at = time.time()
                continue
            limit = self._rules.heartbeat_seconds
            late, lapsed = self._silent_for(limit / 2), self._silent_for(limit)
            changed = (late ^ self._late) | (lapsed ^ self.lapsed)
            self._late, self.lapsed = late, lapsed
            for node in changed:
                self._changed(node)
            for node in [n for n in self._onsets if n not in self._mirror.inventory.machines]:
                self._observe(node)

    def _silent_for(self, seconds: float) -> set[str]:
        since = time.time() - seconds
        if not seconds or self._blind_at > since:
            return set()
        return {node for node, renewed in self._mirror.leases.items() if renewed <= since}

    def _changed(self, node: str) -> None:
        self._observe(node)
        for listener in self.listeners:
            listener(node)

    def _observe(self, node: str, onset: float | None = None) -> None:
        health, now = self._mirror.health(node), time.time()
        self._brake_until = None
        if health.has_capacity or not health.exists:
            self._bare_since.pop(node, None)
        else:
            self._bare_since.setdefault(node, now)
        if health.has_capacity:
            self.npu_nodes.add(node)
        elif not health.exists and not self._mirror.jobs_on(node):
            self.npu_nodes.discard(node)  # removing empty nodes is no failure
        if node in self.npu_nodes and brake.is_failing(self.view(node), now, self._rules):
            self._onsets.setdefault(node, onset or health.not_ready_since or now)
        else:
            self._onsets.pop(node, None)
