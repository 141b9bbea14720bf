"""Records, suspect nodes, and the spare nodes of a super-pod."""

from dataclasses import replace

import pytest

from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.planner import rank_nodes
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs, replay
from npu_core.simulation.strategies import ours
from npu_core.simulation.traces import Fault, TraceJob
from tests.placement.builders import DEFAULT, cluster, hosts, job, node, super_pods


def offered(request, nodes):
    return [each.node for each in rank_nodes(request, nodes, DEFAULT, nodes).placements]


def test_only_a_large_gang_minds_the_record():
    nodes = cluster(node("a", fault_score=8), node("b", fault_score=1), node("c"))
    assert hosts(job(8, 8), nodes) == ["c", "b"]
    assert hosts(job(8), nodes) == ["a"]


def test_a_suspect_node_is_the_last_resort_even_of_its_own_rank():
    nodes = cluster(node("a", suspect=True), node("b"))
    assert hosts(job(8, layout={0: "a"}), nodes) == offered(job(8), nodes) == ["b"]
    assert hosts(job(8, 8), nodes) == ["b", "a"]


@pytest.mark.parametrize(
    ("sizes", "pods", "want"),
    [((2, 3), 1, "1"), ((2, 2), 1, "0"), ((3, 4), 3, "011"), ((3, 3), 3, "001")],
)
def test_small_jobs_leave_a_super_pods_spares_while_they_can(sizes, pods, want):
    found = hosts(job(*[16] * pods), super_pods(*sizes))
    assert "".join(sorted(name[1] for name in found)) == want


def test_kube_scheduler_is_not_offered_the_spares():
    assert offered(job(2), super_pods(2, 3)) == ["s1-0", "s1-1", "s1-2"]


def test_the_cycles_shortlist_sees_the_spares():
    kind = next(each for each in BUILT_IN if each.name == "a3-super-pod")
    used = []

    def note(playback, *_):
        used.append([each.super_pod for each in playback.nodes.values() if each.tenants])

    jobs, hardware = [TraceJob(second, 100, 16) for second in range(4)], Hardware([(kind, 8)], 4)
    replay(jobs, [], hardware, ours(SchedulingPolicy()), Costs(), note)
    assert max(used, key=len) == [0, 0, 1, 1]


@pytest.mark.parametrize(("weighers", "interruptions"), [(DEFAULT.weighers, 0), ((), 1)])
def test_a_replay_learns_only_from_the_past(weighers, interruptions):
    strategy = ours(SchedulingPolicy(replace(PlacementPolicy(), weighers=weighers)))
    past, future = Fault(0, 0xFF, -20, -10), Fault(0, 0xFF, 100, 200)

    def run(*faults):
        return replay(
            [TraceJob(0, 1000, 16)], faults, Hardware([(BUILT_IN[0], 3)]), strategy, Costs()
        )

    assert (run(past, future).interruptions, run(future).interruptions) == (interruptions, 1)
