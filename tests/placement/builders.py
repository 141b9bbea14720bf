"""Small clusters and requests, described in a line."""

from dataclasses import replace
from pathlib import Path

from npu_core.masks import ids_of, mask_of
from npu_core.nodes import Node, Switch, Tenant, occupy
from npu_core.options import Options
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Member, Plan, Refusal, Request
from npu_core.shapes import Shape

NPU = "huawei.com/Ascend910"
ANY = "huawei.com/npu"
ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
DEFAULT = PlacementPolicy()


def node(name, free=None, chips=8, kind="", labels=(), resource=NPU, cpu=64, **fields):
    everything = (1 << chips) - 1
    labels = {"kubernetes.io/hostname": name, **dict(labels)}
    if kind:
        labels["accelerator-type"] = kind
    mask = everything if free is None else mask_of(free)
    return Node(name, resource, everything, mask, labels=labels, room={"cpu": cpu}, **fields)


def cluster(*nodes):
    return {each.name: each for each in nodes}


def super_pods(*sizes):
    return cluster(
        *(
            node(f"s{pod}-{index}", chips=16, super_pod=pod)
            for pod, size in enumerate(sizes)
            for index in range(size)
        )
    )


def racks(*positions, width=4, single_layer=False):
    """One argument for each switch: the positions that have a node."""
    return cluster(
        *(
            node(f"t{rack}-{at}", switch=Switch(f"t{rack}", at, width, single_layer))
            for rack, present in enumerate(positions)
            for at in present
        )
    )


def shape(count, resource=NPU, cpu=1, **fields):
    return Shape(resource if count else "", count, (("cpu", cpu),), **fields)


def job(*shapes, name="ns/job", labels=(), options=None, **fields):
    """Each argument is a member: its shape, or just its number of chips."""
    members, rank = [], 0
    for index, each in enumerate(shapes):
        each = shape(each) if isinstance(each, int) else each
        members.append(Member(f"{name}-{index}", rank if each.resource else -1, each, dict(labels)))
        rank += bool(each.resource)
    fields.setdefault("npu_pods", rank)
    return Request(name, tuple(members), options=options or Options(), **fields)


def run(nodes, name, where, **fields):
    """The cluster with one more job on it. `where` maps nodes to chip ids."""
    nodes = dict(nodes)
    for host, ids in where.items():
        chips = mask_of(ids)
        details = {"shape": shape(chips.bit_count()), "namespace": "ns", **fields}
        tenant = Tenant(f"{name}@{host}", name, chips=chips, **details)
        nodes[host] = occupy(nodes[host], [tenant])
    return nodes


def planned(request, nodes, policy=DEFAULT):
    result = plan(request, nodes, policy)
    assert isinstance(result, Plan), result
    return result.placements


def refused(request, nodes, policy=DEFAULT):
    result = plan(request, nodes, policy)
    assert isinstance(result, Refusal), result
    return result


def hosts(request, nodes, policy=DEFAULT):
    return [placement.node for placement in planned(request, nodes, policy)]


def chips(request, nodes, policy=DEFAULT):
    return [ids_of(placement.chips) for placement in planned(request, nodes, policy)]


def bound(request, placements, nodes):
    nodes = dict(nodes)
    for each in placements:
        nodes[each.node] = occupy(nodes[each.node], [request.tenant(each)])
    return nodes


def started(request, nodes, policy=DEFAULT):
    return bound(request, planned(request, nodes, policy), nodes)


def replacing(request, nodes, rank, policy=DEFAULT):
    """The job running, but for one rank whose node has failed."""
    placements = planned(request, nodes, policy)
    lost, others = placements[rank], placements[:rank] + placements[rank + 1 :]
    nodes = bound(request, others, nodes)
    nodes[lost.node] = replace(nodes[lost.node], ready=False)
    layout = {each.member.rank: each.node for each in placements}
    return replace(request, members=(lost.member,), placed=others, layout=layout), nodes
