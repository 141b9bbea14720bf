"""The extender, the CLI and the simulator make the same decisions from the same events."""

import random
from dataclasses import dataclass

import pytest

from npu_cli.views.outlook import outlook
from npu_cluster.settings import Settings
from npu_cluster.settings.scheduling import scheduling_policy
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.strategies import ours
from npu_core.simulation.traces import TraceJob
from tests.extender.driver import Extender


def trace(seed):
    """Round gaps and odd durations keep an arrival from falling at the moment of an end."""
    chance, clock = random.Random(seed), 0
    for _ in range(14):
        clock += 1000 * chance.randint(1, 20)
        duration, npus = (
            1000 * chance.randint(1, 80) + 7,
            chance.choice([1, 2, 4, 8, 8, 16, 24, 32]),
        )
        yield TraceJob(clock, duration, npus, chance.choice([0, 0, 0, 5]))


@dataclass
class Step:
    """One cycle of the simulator, and the cluster after it."""

    at: float
    arrived: list
    placed: dict
    reserved: dict
    victims: list


def number(gang_id):
    return gang_id.partition("/")[2][:7]


def summary(memory):
    reserved = {number(gang): dict(hold.chips) for gang, hold in memory.reservations.items()}
    return reserved, sorted(number(order.gang) for order in memory.orders)


def simulate(jobs, hardware, config):
    steps = []

    def observe(cluster, now, arrived):
        placed = {}
        for node in cluster.nodes.values():
            for tenant in node.tenants:
                placed.setdefault(number(tenant.job), []).append((node.name, tenant.chips))
        steps.append(Step(now, list(arrived), placed, *summary(cluster.memory)))

    replay(jobs, [], hardware, ours(scheduling_policy(config)), Costs(), observe)
    return steps


@pytest.mark.parametrize("preemption", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_all_three_agree(seed, preemption):
    config = Settings.model_validate({"queue": {"preemption": preemption}})
    (profile,) = (kind for kind in config.policy().profiles if kind.name == "910b-module-x8")
    hardware, jobs = Hardware([(profile, 4)]), list(trace(seed))
    extender = Extender(config, {name: node.labels for name, node in hardware.nodes.items()})
    placed, evicted, steps = {}, set(), simulate(jobs, hardware, config)
    for step in steps:
        extender.time = now = 1_800_000_000 + step.at
        for name in [name for name in placed if placed[name] != step.placed.get(name)]:
            if name in evicted:
                extender.replace_pods(name, now)
            else:
                extender.finish(name)
            del placed[name]
        evicted &= placed.keys()
        for run in step.arrived:
            extender.create(run.gang.name, run.cut.pods, run.cut.shape.count, run.job.priority, now)
        foreseen = {
            start.waiting.gang.name: sorted(
                (each.node, each.chips) for each in start.plan.placements
            )
            for start in outlook(extender.cache).decisions.starts
        }
        extender.cycle(now)
        started = extender.bind()
        for run in step.arrived:
            extender.offer(run.gang.name, now)
        started |= extender.bind()
        extender.cycle(now)
        started |= extender.bind()
        assert started == foreseen
        placed |= started
        assert placed == step.placed
        assert summary(extender.cache.schedule.memory) == (step.reserved, step.victims)
        for name in step.victims:
            extender.stop(name)
            evicted.add(name)
    assert steps[-1].at >= jobs[-1].submitted
