import json
from dataclasses import replace

import pytest

from npu_core.masks import ids_of, mask_of
from npu_core.options import Options
from npu_core.placement.planner import plan
from npu_core.plans import Plan
from npu_core.shapes import DYNAMIC_VNPU
from tests.placement.builders import (
    DEFAULT,
    SHARED,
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

KINDS = {kind.name: kind for kind in DEFAULT.profiles}
SAMPLES = SHARED / "samples" / "chip-cases.jsonl"
CASES = list(map(json.loads, SAMPLES.read_text().splitlines())) if SAMPLES.exists() else []
MODES = {
    "310-card": Options(strategy_310="card"),
    "310p-duo-card": Options(duo=True, strategy_310="card"),
    "310p-duo-chip": Options(duo=True),
    "310p-duo-whole": Options(duo=True, duo_distributed=True),
}
DUO = {"infer-card-type": "card-300i-duo"}
ANY = "huawei.com/npu"
P310 = "huawei.com/Ascend310P"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_cases(case):
    kind, count = KINDS[case["kind"]], case["request"]
    options, label = MODES.get(kind.name, Options()), kind.accelerator_type
    if kind.super_pod:
        options, label = Options(sp_block=16 if case["distributed"] else count), ""
    host = node(
        "n",
        case["free"],
        kind.chips,
        label,
        DUO if "duo" in kind.name else {},
        kind.resource,
        network_unhealthy=mask_of(case["network_unhealthy"]),
        super_pod=0 if kind.super_pod else -1,
    )
    pod = shape(count, kind.resource, selector=(("accelerator-type", label),) if label else ())
    result = plan(
        job(pod, options=options, npu_pods=1 + case["distributed"]), cluster(host), DEFAULT
    )
    assert isinstance(result, Plan) == case["fits"], result
    if case["fits"]:
        assert result.placements[0].kind == kind.name
    if case["reference_chips"]:
        # The one case where we differ: the reference breaks a whole ring, and we keep it.
        differs = (kind.name, case["free"], count) == ("910-module-x8", [0, 1, 2, 4, 5, 6, 7], 2)
        wanted = (0, 1) if differs else tuple(case["reference_chips"])
        assert ids_of(result.placements[0].chips) == wanted


MESH = Options(schedule_policy="chip4-node8")
CHOICES = {
    "keeps a whole ring": (job(2), node("n", [0, 1, 2, 3, 5, 6, 7]), (5, 6)),
    "a lone pod takes unlinked chips": (job(1), node("n", network_unhealthy=1 << 6), (6,)),
    "a mesh holds up to four": (
        job(shape(3, ANY), options=MESH),
        node("n", [0, 1, 4, 5, 6], resource=ANY),
        (4, 5, 6),
    ),
    "five go anywhere": (
        job(shape(5, ANY), options=MESH),
        node("n", [0, 1, 4, 5, 6], resource=ANY),
        (0, 1, 4, 5, 6),
    ),
    "the mesh policy also names the 910 module": (
        job(2, options=MESH),
        node("n", kind="module"),
        (0, 1),
    ),
    "a policy's alias": (
        job(2, options=Options(schedule_policy="module-a3-16")),
        node("n", range(1, 16), 16),
        (2, 3),
    ),
    "no kind named, so the node's applies": (job(3), node("n", kind="module-910b-8"), (0, 1, 2)),
    "a policy on an unlabelled node": (
        job(3, options=Options(schedule_policy="chip8-node8")),
        node("n"),
        (0, 1, 2),
    ),
    "distributed duo takes whole cards under strategy card": (
        job(shape(8, P310), options=Options(duo=True, duo_distributed=True, strategy_310="card")),
        node("n", labels=DUO, resource=P310),
        tuple(range(8)),
    ),
}


@pytest.mark.parametrize(("request_", "host", "want"), CHOICES.values(), ids=list(CHOICES))
def test_choice(request_, host, want):
    assert chips(request_, cluster(host)) == [want]


IMPOSSIBLE = {
    "3 chips": (job(3), "allows 1, 2, 4 or 8"),
    "9 on x16": (
        job(shape(9, selector=(("accelerator-type", "module-910b-16"),))),
        "allows 1-8, 10, 12, 14 or 16",
    ),
    "unknown type": (job(shape(1, selector=(("accelerator-type", "x\n"),))), r"'x\n' is not known"),
    "unknown policy": (job(1, options=Options(schedule_policy="x")), "chip8-node8"),
    "sp-block that does not divide": (job(*[16] * 4, options=Options(sp_block=48)), "16, 32 or 64"),
    "sp-block of a lone pod": (job(2, options=Options(sp_block=16)), "equal the request, 2"),
    "sp-block of odd size": (job(16, 16, options=Options(sp_block=24)), "multiple of 16"),
    "a bad label": (job(1, options=Options(errors=("sp-block 'x' is not valid",))), "'x'"),
}


@pytest.mark.parametrize("free", [None, []], ids=["idle", "full"])
@pytest.mark.parametrize(("request_", "text"), IMPOSSIBLE.values(), ids=list(IMPOSSIBLE))
def test_impossible_jobs_are_told_the_valid_values(request_, text, free):
    refusal = refused(request_, cluster(node("n", free)))
    assert refusal.permanent
    assert text in refusal.reason


def test_a_size_that_some_busy_node_allows_only_waits():
    nodes = cluster(node("a"), node("b", [], kind="module-910b-8"))
    assert not refused(job(3), nodes).permanent


def test_a_policy_cannot_override_a_labelled_nodes_rings():
    request = job(3, options=Options(schedule_policy="chip8-node8"))
    assert "910-module-x8" in refused(request, cluster(node("n", kind="module"))).reason


def cores(count, **fields):
    return shape(count, DYNAMIC_VNPU, **fields)


def cuttable(name="n", chips=2):
    return node(name, chips=chips, resource=DYNAMIC_VNPU, labels={"servertype": "Ascend310P-8"})


SLICES = {
    "one core": ([cores(1)], [(1, "vir01")]),
    "low takes fewer CPUs": ([cores(2)], [(1, "vir02_1c")]),
    "high": ([cores(4, vnpu_level="high")], [(1, "vir04")]),
    "whole chips": ([cores(16)], [(3, "")]),
    "slices share a chip": ([cores(4), cores(4)], [(1, "vir04_3c"), (1, "vir04_3c")]),
    "CPUs run out first": ([cores(4, vnpu_level="high")] * 2, [(1, "vir04"), (2, "vir04")]),
    "the media engine is not shared": (
        [cores(4, vnpu_dvpp="yes"), cores(2)],
        [(1, "vir04_4c_dvpp"), (2, "vir02_1c")],
    ),
}


@pytest.mark.parametrize(("pods", "want"), SLICES.values(), ids=list(SLICES))
def test_dynamic_slices(pods, want):
    assert [(p.chips, p.template) for p in planned(job(*pods), cluster(cuttable()))] == want


NAME = "node.kubernetes.io/npu.chip.name"
TEMPLATES = {
    "910B4": ({NAME: "910B4"}, 5, "vir05_1c_8g"),
    "910B4-1": ({NAME: "910B4-1"}, 5, "vir05_1c_16g"),
    "910B2C": ({NAME: "910B2C"}, 3, "vir03_1c_8g"),
    "A3 with 20 cores": ({NAME: "Ascend910", "servertype": "Ascend910A3-20"}, 10, "vir10_3c_32g"),
    "A3 with 24 cores": ({"servertype": "Ascend910A3-24"}, 6, "vir06_1c_16g"),
}


@pytest.mark.parametrize(("labels", "count", "want"), TEMPLATES.values(), ids=list(TEMPLATES))
def test_templates_follow_the_exact_chip(labels, count, want):
    nodes = cluster(node("n", resource=DYNAMIC_VNPU, labels=labels))
    assert planned(job(cores(count)), nodes)[0].template == want


@pytest.mark.parametrize("pod", [cores(3), cores(6, vnpu_level="high"), cores(6, vnpu_dvpp="yes")])
def test_a3_slices_have_two_sizes_and_no_variants(pod):
    nodes = cluster(node("n", resource=DYNAMIC_VNPU, labels={"servertype": "Ascend910A3-24"}))
    refusal = refused(job(pod), nodes)
    assert refusal.permanent
    assert "6 or 12 cores, or a multiple of 24, with vnpu-level low" in refusal.reason


def test_a_slice_size_without_a_template_is_permanent():
    refusal = refused(job(cores(3)), cluster(cuttable()))
    assert refusal.permanent
    assert "1, 2 or 4 cores, or a multiple of 8" in refusal.reason


def test_three_used_groups_exclude_a_four_core_slice():
    nodes = cluster(cuttable(chips=1))
    for name in "abc":
        nodes = started(job(cores(1), name=f"ns/{name}"), nodes)
    assert refused(job(cores(4)), nodes).code == "chips"


def test_a_static_slice_is_only_counted():
    pod = replace(shape(0), requests=(("huawei.com/Ascend310P-2c", 1),))
    nodes = cluster(node("a"), replace(node("b"), room={"huawei.com/Ascend310P-2c": 1}))
    assert hosts(job(pod), nodes) == ["b"]
    assert refused(job(pod, pod), nodes).code == "room"
