"""Atlas 350, 850 and 950, and soft-share devices."""

from dataclasses import replace

import pytest

from npu_core.masks import ids_of, mask_of
from npu_core.nodes import SOFT_SHARE_LABEL
from npu_core.options import Options, SoftShare
from npu_core.placement.planner import may_share
from tests.placement.builders import (
    ANY,
    chips,
    cluster,
    hosts,
    job,
    node,
    planned,
    refused,
    shape,
    started,
)


def atlas(first, free=range(8)):
    host = node("n", resource=ANY, super_pod=0, rack=0)
    return cluster(replace(host, chips=0xFF << first, free=mask_of(free) << first))


def under(policy, count):
    return job(shape(count, ANY), options=Options(schedule_policy=policy))


@pytest.mark.parametrize("first", [0, 8, 56])
@pytest.mark.parametrize(
    "policy", ["chip1-node8", "chip4-node8", "chip8-node8", "chip8-node8-sp", "chip8-node8-ra64-sp"]
)
def test_a_nodes_size_is_its_number_of_chips(policy, first):
    assert chips(under(policy, 8), atlas(first)) == [tuple(range(first, first + 8))]
    assert chips(under(policy, 3), atlas(first)) == [tuple(range(first, first + 3))]


@pytest.mark.parametrize(
    ("count", "want"), {1: (4,), 2: (4, 5), 4: None, 5: (1, 2, 3, 4, 5)}.items()
)
def test_meshes(count, want):
    nodes, request = atlas(0, [1, 2, 3, 4, 5]), under("chip4-node8", count)
    assert chips(request, nodes) == [want] if want else refused(request, nodes).code == "chips"


def shared(name="n", chips=4, memory="32G"):
    labels = {SOFT_SHARE_LABEL: "true"} | (
        {"mind-cluster/npu-chip-memory": memory} if memory else {}
    )
    return node(name, chips=chips, labels=labels)


def share(cores, memory=1000, policy="elastic", name="ns/job", pods=1, asks=None):
    options = Options(
        schedule_policy="chip1-softsharedev", soft_share=SoftShare(cores, memory, policy)
    )
    return job(*[asks or cores] * pods, name=name, options=options)


def in_use():
    nodes = started(share(60, 8000, name="ns/a"), cluster(shared()))
    return started(share(30, policy="fixed-share", name="ns/b"), nodes)


SHARES = {
    "fills a chip": (share(40, 4000), 0),
    "too many cores": (share(50, 4000), 2),
    "too much memory": (share(40, 30000), 2),
    "its own policy's chip": (share(10, policy="fixed-share"), 1),
}


@pytest.mark.parametrize(("request_", "chip"), SHARES.values(), ids=list(SHARES))
def test_soft_share(request_, chip):
    assert chips(request_, in_use()) == [(chip,)]


def test_a_jobs_pods_pack_onto_the_fullest_chips():
    nodes = cluster(shared("a"), shared("b"))
    places = [(p.node, *ids_of(p.chips)) for p in planned(share(40, pods=5), nodes)]
    assert places == [("a", 0), ("a", 0), ("a", 1), ("a", 1), ("a", 2)]
    assert hosts(share(40), cluster(shared("a")) | in_use()) == ["n"]
    assert "2 pods of 60 % of an NPU" in refused(share(60, pods=2), cluster(shared(chips=1))).reason


def test_an_unhealthy_chip_is_not_joined():
    nodes = {"n": replace(in_use()["n"], unhealthy=1)}
    assert chips(share(10), nodes) == [(2,)]


def test_only_pods_with_one_policy_may_share():
    nodes = in_use()
    (placement,) = planned(share(10), nodes)
    assert [may_share(placement, tenant) for tenant in nodes["n"].tenants] == [True, False]
    assert not may_share(planned(job(1), cluster(node("a")))[0], nodes["n"].tenants[0])


REFUSED = {
    "takes only soft-share jobs": (job(1), shared(), False),
    f"lacks label {SOFT_SHARE_LABEL}": (share(10), node("n"), False),
    "lacks label 'mind-cluster/npu-chip-memory'": (share(10), shared(memory=""), False),
    "unusable value 'lots'": (share(10), shared(memory="lots"), False),
    "must ask for its aicoreQuota, 10": (share(10, asks=1), shared(), True),
    "the largest shared NPU has 32768 MB": (share(10, 40000), shared(), True),
    "needs the labels": (
        job(1, options=Options(schedule_policy="chip1-softsharedev")),
        shared(),
        True,
    ),
}


@pytest.mark.parametrize("text", REFUSED)
def test_soft_share_refusals(text):
    request, host, permanent = REFUSED[text]
    refusal = refused(request, cluster(host))
    assert text in refusal.reason
    assert refusal.permanent == permanent
