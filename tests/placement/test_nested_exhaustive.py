"""Nested rules on small seeded clusters, against trying every assignment of ranks to nodes."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from npu_core.nodes import HyperNode, Switch
from npu_core.options import NetworkTopology, Options
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy, Topology
from npu_core.plans import Placement, Plan
from tests.placement.builders import ANY, bound, cluster, job, node, shape

CASES = 300
LEVELS = ("l1", "l2", "l3")
POLICY = PlacementPolicy(topologies={"default": Topology(LEVELS, 1), "other": Topology(LEVELS[:2])})
WIDTH = 3


def draw_node(random, index):
    """Labels are drawn independently, so the levels need not form a tree."""
    labels = {
        "l1": random.choice("aab"),
        "l2": random.choice("aab"),
        "l3": random.choice("aaaab"),
        "disk": random.choice("fffs"),
        "huawei.com/topotree": random.choice(["default"] * 8 + ["other"]),
    }
    if random.random() < 0.05:
        del labels[random.choice(LEVELS)]
    leaf = random.choice([0, 0, 1, 2])
    return node(
        f"n{index}",
        resource=ANY,
        labels=labels,
        super_pod=random.choice([0, 0, 0, 1]),
        rack=random.choice([0, 0, 0, 0, 1, 1, 1, 16, 16, -1]),
        network_unhealthy=int(random.random() < 0.08),
        switch=Switch(f"t{index // WIDTH}", index % WIDTH, WIDTH),
        hyper_nodes=(HyperNode(f"leaf{leaf}", 1), HyperNode(f"spine{leaf // 2}", 2)),
    )


def divisor(random, number):
    return random.choice([each for each in range(1, number + 1) if number % each == 0])


def draw_options(random, family, pods):
    block = divisor(random, pods)
    if family == "multilevel":
        sizes = [block]
        for _ in range(random.randrange(3)):
            sizes.insert(0, divisor(random, sizes[0]))
        options = Options(schedule_policy="multilevel", levels=tuple(sizes))
    elif family == "racks":
        options = Options(
            schedule_policy="chip8-node8-ra64-sp",
            sp_block=8 * block,
            ra_block=8 * random.choice([each for each in (1, 2, 2, 4) if block % each == 0]),
            ub_memory=random.random() < 0.2,
            service=random.choice(["", "", "", "web"]),
        )
    else:
        options = Options(schedule_policy="chip8-node8-sp", sp_block=8 * block)
    if random.random() < 0.2:
        options = replace(options, network_topology=NetworkTopology(True, random.choice([1, 2])))
    if random.random() < 0.2:
        options = replace(options, tor_affinity="large-model-schema")
    return options


def rules_of(options, pods):
    """Pairs of a run's length and what its nodes must agree on, which may not be None."""
    rules = []
    if options.levels:
        rules.append((pods, lambda n: tree_of(n, len(options.levels))))
        pairs = zip(options.levels, LEVELS, strict=False)
        rules += [(size, lambda n, label=label: n.labels.get(label)) for size, label in pairs]
    else:
        rules.append((options.sp_block // 8, lambda n: n.super_pod))
    if options.ra_block:
        size = (options.sp_block if options.service else options.ra_block) // 8
        rules.append((size, lambda n: (n.super_pod, n.rack) if n.rack >= 0 else None))
    if options.ub_memory:
        rules.append((pods, lambda n: (n.super_pod, n.rack // 16)))
    if options.network_topology:
        rules.append((pods, lambda n: n.hyper_nodes[options.network_topology.tier - 1]))
    return rules


def tree_of(host, depth):
    name = host.labels["huawei.com/topotree"]
    labels = POLICY.topologies[name].labels
    return name if len(labels) >= depth and set(labels) <= set(host.labels) else None


def keeps_rules(request, hosts):
    """`hosts` maps some of the ranks to nodes. What breaks a rule still does with more ranks."""
    options, pods = request.options, request.npu_pods
    for size, domain in rules_of(options, pods):
        seen = {(rank // size, domain(host)) for rank, host in hosts.items()}
        if len(seen) > len(dict(seen)) or None in dict(seen).values():
            return False
    if options.levels:
        networked = True
    elif options.ra_block:
        networked = len({host.super_pod for host in hosts.values()}) > 1
    else:
        networked = options.sp_block < 8 * pods
    if networked and any(
        hosts[m.rank].network_unhealthy for m in request.members if m.rank in hosts
    ):
        return False
    if options.tor_affinity and len({host.switch.ip for host in hosts.values()}) > 1:
        rows = {(rank // WIDTH, host.switch.position) for rank, host in hosts.items()}
        return pods >= 4 and len(rows) == len(hosts)
    return True


def suits(member, host):
    return host.name not in member.refused and set(member.shape.selector) <= set(
        host.labels.items()
    )


def exists(request, nodes, hosts, members):
    if not members:
        return True
    taken = {host.name for host in hosts.values()}
    return any(
        keeps_rules(request, more := hosts | {members[0].rank: host})
        and exists(request, nodes, more, members[1:])
        for host in nodes.values()
        if host.name not in taken and suits(members[0], host)
    )


def draw_case(random, family):
    nodes = cluster(*(draw_node(random, index) for index in range(random.randint(5, 9))))
    pods, uneven = random.choice([2, 4, 4, 6]), random.random() < 0.4
    shapes = [
        shape(8, ANY, selector=(("disk", "f"),) if uneven and random.random() < 0.3 else ())
        for _ in range(pods)
    ]
    request = job(*shapes, options=draw_options(random, family, pods))
    members = [
        replace(member, refused=frozenset(n for n in nodes if uneven and random.random() < 0.1))
        for member in request.members
    ]
    if random.random() < 0.2:  # a gang that starts with fewer than all its pods
        members.pop()
    layout = {rank: random.choice(list(nodes)) for rank in range(pods) if random.random() < 0.15}
    avoid = frozenset(name for name in nodes if random.random() < 0.1)
    return replace(request, members=tuple(members), layout=layout, avoid=avoid), nodes


def with_survivors(random, request, nodes):
    """Some ranks already run, wherever the rules allow."""
    hosts, placed = {}, []
    for member in request.members[1:]:
        host = random.choice([each for each in nodes.values() if each not in hosts.values()])
        fits = keeps_rules(request, hosts | {member.rank: host}) and not host.network_unhealthy
        if fits and random.random() < 0.6:
            hosts[member.rank] = host
            placed.append(Placement(member, host.name, host.chips))
    members = tuple(member for member in request.members if member.rank not in hosts)
    return replace(request, members=members, placed=tuple(placed)), bound(request, placed, nodes)


@pytest.mark.parametrize("family", ["super-pods", "racks", "multilevel"])
def test_a_placement_is_found_whenever_one_exists(family):
    outcomes = Counter()
    for seed in range(CASES):
        random = Random(f"{family} {seed}")
        request, nodes = draw_case(random, family)
        # Switches add a rule of their own for replacements: to keep the position.
        if random.random() < 0.3 and not request.options.tor_affinity:
            request, nodes = with_survivors(random, request, nodes)
        running = {each.member.rank: nodes[each.node] for each in request.placed}
        result = plan(request, nodes, POLICY)
        fits = isinstance(result, Plan)
        assert fits == exists(request, nodes, running, request.members), (seed, result)
        assert result == plan(request, dict(reversed(nodes.items())), POLICY), seed
        outcomes[fits] += 1
        if fits:
            hosts = running | {each.member.rank: nodes[each.node] for each in result.placements}
            assert keeps_rules(request, hosts), seed
            assert len({host.name for host in hosts.values()}) == len(hosts), seed
            assert all(suits(each.member, nodes[each.node]) for each in result.placements), seed
    assert min(outcomes[True], outcomes[False]) > CASES / 5
