"""The planner against a search that shares none of its code."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from npu_core.masks import ids_of
from npu_core.nodes import Switch
from npu_core.options import Options
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Plan
from npu_core.shapes import Group, PodTerm, Requirement
from tests.placement.builders import NPU, cluster, job, node, shape

QUICK = settings(max_examples=250, derandomize=True, deadline=None, database=None)
CARDS = "huawei.com/Ascend310"
ZONE = (PodTerm((Requirement("app", "Exists"),), (), "zone"),)
WIDTH = 2


def legal_chips(pod, ids):
    """Both kinds under test keep a pod within four chips, unless it takes the whole node."""
    return len(ids) == pod.count and (pod.count >= 8 or len({chip // 4 for chip in ids}) <= 1)


def chips_exist(pods, free):
    if not pods:
        return True
    return any(
        legal_chips(pods[0], ids) and chips_exist(pods[1:], free - set(ids))
        for ids in combinations(sorted(free), pods[0].count)
    )


def topology_holds(request, pairs, policy):
    pairs = [(member, host) for member, host in pairs if member.shape.count]
    if size := request.options.sp_block // 16:
        homes = {(member.rank // size, host.super_pod) for member, host in pairs}
        return len(homes) == len(pairs) // size
    if not request.options.tor_affinity or len({host.switch.ip for _, host in pairs}) == 1:
        return True
    rows = {(member.rank // WIDTH, host.switch.position) for member, host in pairs}
    return len(pairs) >= 4 and (policy.nslb_version == "2.0" or len(rows) == len(pairs))


def nodes_allowed(request, chosen, policy):
    pairs = list(zip(request.members, chosen, strict=True))
    for member, host in pairs:
        if host.name in member.refused or set(member.shape.selector) - set(host.labels.items()):
            return False
        here = [other.shape for other, there in pairs if there is host]
        if sum(dict(pod.requests)["cpu"] for pod in here) > host.room["cpu"]:
            return False
        if sum(pod.resource == NPU for pod in here) > 1 or sum(bool(p.group) for p in here) > 2:
            return False
    for (one, here), (other, there) in combinations(pairs, 2):
        repelled = one.shape.anti_affinity or other.shape.anti_affinity
        if repelled and here.labels["zone"] == there.labels["zone"]:
            return False
    return topology_holds(request, pairs, policy)


def exists(request, nodes, policy):
    return any(
        nodes_allowed(request, chosen, policy)
        and all(
            chips_exist(
                [m.shape for m, at in zip(request.members, chosen, strict=True) if at is host],
                set(ids_of(host.free)),
            )
            for host in nodes.values()
        )
        for chosen in product(nodes.values(), repeat=len(request.members))
    )


def check(request, nodes, policy):
    before = deepcopy(nodes)
    result = plan(request, nodes, policy)
    assert nodes == before
    assert result == plan(request, dict(reversed(nodes.items())), policy)
    assert isinstance(result, Plan) == exists(request, nodes, policy), result
    if isinstance(result, Plan):
        assert nodes_allowed(request, [nodes[p.node] for p in result.placements], policy)
        uses = Counter((p.node, chip) for p in result.placements for chip in ids_of(p.chips))
        assert all(n == 1 and nodes[name].free >> chip & 1 for (name, chip), n in uses.items())
        assert all(legal_chips(p.member.shape, ids_of(p.chips)) for p in result.placements)


def draw_nodes(random, count, **fields):
    return [
        node(
            f"n{index}",
            labels={"zone": random.choice("abcde"), "disk": random.choice("ffs")},
            cpu=random.randint(2, 6),
            **fields,
        )
        for index in range(count)
    ]


def draw_request(random, names, counts, resource=NPU, **fields):
    def pod(count):
        return shape(
            count,
            resource,
            cpu=random.choice([1, 1, 2, 3]),
            selector=(("disk", "f"),) if random.random() < 0.2 else (),
            anti_affinity=ZONE if random.random() < 0.1 else (),
            group=Group("ns/g", "anti-affinity", 2) if random.random() < 0.3 else None,
        )

    pods = [pod(counts[0])] * len(counts) if random.random() < 0.3 else map(pod, counts)
    layout = {rank: random.choice(names) for rank in range(4) if random.random() < 0.2}
    avoid = frozenset(name for name in names if random.random() < 0.1)
    request = job(*pods, labels={"app": "x"}, layout=layout, avoid=avoid, **fields)
    members = tuple(
        replace(member, refused=frozenset(name for name in names if random.random() < 0.1))
        for member in request.members
    )
    return replace(request, members=members)


RANDOMS = st.randoms(use_true_random=True)


@QUICK
@given(RANDOMS, st.sampled_from([(NPU, [0, 1, 2, 4, 8]), (CARDS, [0, 1, 2, 3, 4])]))
def test_flat_clusters(random, hardware):
    resource, sizes = hardware
    nodes = cluster(
        *(
            replace(each, free=random.getrandbits(8) | random.getrandbits(8))
            for each in draw_nodes(random, random.randint(1, 4), resource=resource)
        )
    )
    counts = random.choices(sizes, k=random.randint(1, 4))
    options = Options(strategy_310="card")
    check(
        draw_request(random, list(nodes), counts, resource, options=options),
        nodes,
        PlacementPolicy(),
    )


@QUICK
@given(RANDOMS, st.sampled_from([1, 2, 2, 4]))
def test_super_pods(random, size):
    drawn = draw_nodes(random, 6, chips=16)
    nodes = cluster(*(replace(each, super_pod=random.choice([0, 0, 1, 1, 2])) for each in drawn))
    options = Options(sp_block=16 * size)
    check(draw_request(random, list(nodes), [16] * 4, options=options), nodes, PlacementPolicy())


@QUICK
@given(RANDOMS, st.sampled_from(["1.0", "2.0"]), st.sampled_from([2, 4, 4]))
def test_switches(random, version, pods):
    slots = random.sample([Switch(f"t{t}", at, WIDTH) for t in range(4) for at in range(WIDTH)], 5)
    drawn = zip(draw_nodes(random, 5), slots, strict=True)
    nodes = cluster(*(replace(each, switch=slot) for each, slot in drawn))
    options = Options(tor_affinity="large-model-schema")
    request = draw_request(random, list(nodes), [8] * pods, options=options)
    check(request, nodes, PlacementPolicy(nslb_version=version))
