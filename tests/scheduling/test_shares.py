from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_cluster.cache.queues import read_queue
from npu_cluster.settings import SettingsError, load_settings
from npu_core.scheduling.queues.shares import Counts, RecentUse, Shares
from npu_core.scheduling.queues.tree import Queue, QueueTree

NPU = "huawei.com/Ascend910"


def queue(name, **fields):
    amounts = {
        key: {NPU: fields[key]} for key in fields.keys() & {"deserved", "capability", "guarantee"}
    }
    return Queue(name, **fields | amounts)


def shares(queues, used=None, waiting=None, recent=None, capacity=96):
    counts = Counts(capacity, 1, used or {}, {}, waiting or {}, recent or {})
    return Shares(QueueTree(queues), NPU, counts)


FLOOD = {"a": 999, "b": 999, "c": 999}
ENTITLEMENTS = {
    "by weight": ([queue("a", weight=2), queue("b"), queue("c")], FLOOD, (48, 24, 24)),
    "a surplus is shared again": ([*map(queue, "abc")], FLOOD | {"a": 6}, (6, 45, 45)),
    "cut to the ceiling": ([queue("a", capability=16), *map(queue, "bc")], FLOOD, (16, 40, 40)),
    "at least the guarantee": ([queue("a", guarantee=64), *map(queue, "bc")], FLOOD, (64, 16, 16)),
    "an idle guarantee is kept": (
        [queue("a", guarantee=32), *map(queue, "bc")], FLOOD | {"a": 0}, (32, 32, 32),
    ),
    "idle deserved chips are lent": (
        [queue("a", deserved=32), *map(queue, "bc")], FLOOD | {"a": 0}, (32, 48, 48),
    ),
    "too much is promised": ([queue(n, deserved=64) for n in "abc"], FLOOD, (32, 32, 32)),
    "children divide their parent's": (
        [queue("p"), queue("a", parent="p"), queue("b", parent="p", weight=3), queue("c")],
        FLOOD, (12, 36, 48),
    ),
    "another kind of chip is not limited": (
        [Queue("a", capability={"huawei.com/npu": 1}), *map(queue, "bc")], FLOOD, (32, 32, 32),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("queues", "waiting", "want"), ENTITLEMENTS.values(), ids=ENTITLEMENTS)
def test_entitlements(queues, waiting, want):
    assert tuple(shares(queues, waiting=waiting).entitled[name] for name in "abc") == want


FAMILY = [queue("p", capability=32), queue("a", parent="p"), queue("b", parent="p")]
KEPT = [queue("a"), queue("b"), queue("c", guarantee=32)]
CEILINGS = {
    "up to the capability": ([queue("a", capability=16)], {"a": 8}, None),
    "past it": ([queue("a", capability=16)], {"a": 9}, ("a", 16, False)),
    "an ancestor's": (FAMILY, {"b": 32}, ("p", 32, False)),
    "two borrowers leave a guarantee idle": (KEPT, {"a": 32, "b": 32}, ("root", 64, True)),
    "a guarantee in use keeps nothing more": (KEPT, {"a": 32, "b": 32, "c": 32}, None),
    "its own guarantee": ([queue("a", guarantee=16), queue("b")], {"b": 96}, None),
}


@pytest.mark.parametrize(("queues", "used", "want"), CEILINGS.values(), ids=CEILINGS)
def test_ceilings_on_eight_more_chips(queues, used, want):
    assert shares(queues, used).exceeded("a", 8) == (want and (*want, NPU))


def test_recent_use_counts_only_above_the_share():
    queues, recent = [queue(name, deserved=16) for name in "ab"], {"a": 90}
    below, above = (shares(queues, {"a": n, "b": n + 1}, FLOOD, recent) for n in (8, 24))
    assert below.rank("a") < below.rank("b")
    assert above.rank("b") < above.rank("a")


def test_recent_use_halves():
    use = RecentUse().advanced(0, {NPU: {"a": 64}}, 100).advanced(100, {}, 100)
    assert use.mean[NPU] == {"a": 32}
    assert use.advanced(300, {}, 100).mean[NPU] == {"a": 8}


AMOUNT = st.integers(0, 64)
SPECS = st.fixed_dictionaries(
    {"weight": st.integers(1, 4), "parent": st.sampled_from(["root", "p"])},
    optional={"deserved": AMOUNT, "capability": AMOUNT, "guarantee": st.integers(0, 16)},
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.tuples(SPECS, SPECS, SPECS), st.lists(st.integers(1, 32), min_size=6, max_size=6))
def test_who_has_claimed_cannot_be_claimed_from_in_turn(specs, chips):
    queues = [queue("p"), *(queue(n, **spec) for n, spec in zip("abc", specs, strict=True))]
    found = shares(
        queues, dict(zip("abc", chips, strict=False)), dict(zip("abc", chips[3:], strict=True))
    )
    claimed, lost = chips[3], min(chips[1], chips[4])
    if reclaims(found, "a", claimed, "b", lost):
        found.charge("a", claimed)
        found.charge("b", -lost)
        assert not any(reclaims(found, "b", back, "a", claimed) for back in range(1, lost + 1))


def reclaims(found, claimant, chips, lender, lost):
    return (
        found.may_claim(claimant, chips, lender, by_weight=True)
        and found.may_lose(lender, claimant, lost)
        and found.is_fairer(claimant, chips, lender, {lender: lost})
    )


TREE = QueueTree(
    [
        Queue("ml", namespaces=("vision",)),
        Queue("shut", closed=True),
        Queue("below", parent="shut"),
        Queue("loop", parent="loop"),
    ]
)
REFUSALS = {
    "typo": "does not exist. Ask an administrator to create it, or set npusched.io/queue to one "
    "of: default.",
    "ml": "is not for namespace 'speech'. Ask an administrator to add it to queues.ml.namespaces",
    "shut": "has queues below it",
    "below": "is closed. Ask an administrator to open 'shut'",
    "loop": "does not descend from the root queue",
}


@pytest.mark.parametrize(("name", "words"), REFUSALS.items())
def test_a_refusal_names_the_fix(name, words):
    assert words in TREE.refusal(name, "speech").reason


def test_which_queue_a_gang_is_in():
    assert [TREE.resolve(named, "vision") for named in ("", "default", "x")] == ["ml", "ml", "x"]
    assert (TREE.resolve("", "speech"), TREE.charged("gone", "speech")) == ("default", "default")
    assert QueueTree().resolve("anything", "speech") == "default"


def test_a_volcano_queue_is_read():
    spec = {
        "weight": 3,
        "reclaimable": False,
        "capability": {"cpu": "2", "memory": "0", "pods": 3, NPU: "1k"},
        "guarantee": {"resource": {NPU: 8}},
    }
    item = {"metadata": {"name": "a"}, "spec": spec, "status": {"state": "Closing"}}
    want = queue("a", weight=3, reclaimable=False, capability=1000, guarantee=8, closed=True)
    assert read_queue(item) == replace(want, capability={NPU: 1000, "cpu": 2000})


MISTAKES = {
    "{a: {parent: b}, b: {parent: a}}": "queues.a.parent leads back to a",
    "{a: {deserved: 9, capability: 8}}": "capability is 8, which is less than the deserved of 9",
    "{p: {deserved: 8}, a: {parent: p, deserved: 9}}": "children's add up to 9",
    "{a: {deserved: {huawei.com/ascend910: 8}}}": "Use one of: huawei.com/Ascend310",
    "{a: {deserved: {cpu: 8}}}": "only chips are shared",
    "{a: {deserved: 50%}}": "queues.a.deserved is '50%', but it should be a number of chips",
}


@pytest.mark.parametrize(("queues", "words"), MISTAKES.items())
def test_mistakes_in_the_setting_are_named(queues, words, tmp_path):
    (path := tmp_path / "settings.yaml").write_text(f"queues: {queues}")
    with pytest.raises(SettingsError, match=words):
        load_settings(path).check_queues(frozenset({NPU, "huawei.com/Ascend310"}))
