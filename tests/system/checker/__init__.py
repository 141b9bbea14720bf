"""Judges the twelve invariants of docs/architecture.md: at every write, and once a second."""

import asyncio

from tests.system.checker.facts import Facts
from tests.system.checker.placing import Placing
from tests.system.checker.reserving import Reserving
from tests.system.checker.settled import Settled
from tests.system.checker.steering import Steering
from tests.system.checker.stopping import Stopping
from tests.system.checker.tenants import judge_status


class Checker:
    def __init__(self, server, kubelets, settings):
        self.facts = facts = Facts(server, kubelets, settings)
        self._judges = placing, *_ = (
            Placing(facts),
            Stopping(facts),
            Reserving(facts),
            Steering(facts),
        )
        self.settled, self.container_started = Settled(facts), placing.container_started
        server.observers.append(self._observe)

    def _observe(self, change):
        self.facts.observe(change)
        judge_status(self.facts, change)
        for judge in self._judges:
            judge.observe(change)

    async def run(self):
        while True:
            await asyncio.sleep(1)
            for judge in self._judges:
                judge.tick()
