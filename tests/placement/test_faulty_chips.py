"""A refusal blames faulty or quarantined chips exactly when mending them would help."""

from dataclasses import replace

import pytest

from npu_core.masks import mask_of
from tests.placement.builders import cluster, job, node, refused, run
from tests.placement.test_chips import cores, cuttable
from tests.placement.test_new_hardware import share, shared

BLAME = ", because NPUs are faulty or quarantined"


def broken(host, *ids):
    return replace(host, free=host.free & ~mask_of(ids), unhealthy=mask_of(ids))


def busy(*ids):
    return run(cluster(node("n")), "ns/other", {"n": ids})["n"]


CASES = {
    "a whole node": (job(8), broken(node("n"), 0), True),
    "the last chip": (job(1), broken(busy(*range(7)), 7), True),
    "one in each ring": (job(4), broken(node("n"), 0, 4), True),
    "a slice": (job(cores(2)), broken(cuttable(), 0, 1), True),
    "uncut chips": (job(cores(16)), broken(cuttable(), 0), True),
    "a share": (share(50), broken(shared(chips=1), 0), True),
    "others are in use": (job(8), broken(busy(1), 0), False),
    "the faulty one is in use": (job(8), broken(busy(0), 0), False),
    "nothing is faulty": (job(8), busy(0), False),
    "too little CPU": (job(1), broken(node("n", cpu=0), 0), False),
}


@pytest.mark.parametrize(("request_", "host", "blamed"), CASES.values(), ids=list(CASES))
def test_blame(request_, host, blamed):
    refusal = refused(request_, cluster(host))
    assert (BLAME in refusal.reason, BLAME in refusal.nodes["n"]) == (blamed, blamed)


def test_one_such_node_stands_out_of_a_full_cluster():
    nodes = cluster(broken(node("n"), 0), node("a", []), node("b", []))
    assert refused(job(8), nodes).reason.endswith(
        f"Blocked by: fewer than 8 free NPUs (2 nodes); fewer than 8 free NPUs{BLAME} (1 node)."
    )
