"""A lone pod gets as good a place from the shortlist as from all the nodes."""

import random
from dataclasses import replace

import pytest

from npu_core.nodes import CORDON
from npu_core.placement.planner import rank_nodes
from npu_core.placement.topology.reserve import Reserve
from npu_core.shapes import Taint
from npu_extender.shortlist import Shortlist
from tests.placement.builders import DEFAULT, job, super_pods

FLAWS = (
    {"taints": (Taint(CORDON, "", "NoSchedule"),)},
    {"room": {"cpu": 0}},
    {"suspect": True},
    {"sub_healthy": True},
    {"free": 0},
    {"free": 0xFF},
)


def best_among(names, request, nodes):
    placements = rank_nodes(request, nodes, DEFAULT, names).placements
    if not placements:
        return None
    node = nodes[placements[0].node]
    spare = node in Reserve(nodes.values(), 1, DEFAULT)
    return node.suspect or node.sub_healthy, spare, placements[0].score


@pytest.mark.parametrize("seed", range(60))
def test_it_has_a_best_node(seed):
    chance = random.Random(seed)
    nodes = super_pods(*(chance.choice((1, 2, 3, 12)) for _ in range(4)))
    shortlist, usual = Shortlist(nodes), chance.choice(FLAWS[:2])
    for name, node in nodes.items():
        if chance.random() < (0.9 if node.super_pod == 0 else 0.4):
            nodes[name] = replace(node, **chance.choice((usual, usual, chance.choice(FLAWS))))
            shortlist.update(name, nodes[name])
    offered = {name for name in nodes if chance.random() < 0.9}
    request = job(chance.choice((2, 16)))
    few = shortlist.among(request.members[0].shape, offered, DEFAULT.spare_nodes)
    assert best_among(few, request, nodes) == best_among(sorted(offered), request, nodes)


def test_it_does_not_grow_with_the_super_pods():
    nodes = super_pods(2, *[32] * 20)
    few = Shortlist(nodes).among(job(2).members[0].shape, nodes.keys(), DEFAULT.spare_nodes)
    assert few == ["s0-0", "s0-1", "s1-0", "s1-1", "s1-2", "s1-3"]
