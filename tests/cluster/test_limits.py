"""Input that is too deep, too large or too repetitive to be taken as it comes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from npu_cluster.decode.objects import MAX_AMOUNT, amount
from npu_cluster.files import FileError, read_documents
from npu_cluster.kube.deep_json import bounded, decode, is_too_deep

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def item(name, depth=0, opening='{"f:a":', closing="}", note=""):
    deep = opening * depth + "{}" + closing * depth
    meta = f'"name":"{name}","annotations":{json.dumps({"note": note})},"managedFields":[{deep}]'
    return f'{{"metadata":{{{meta}}},"spec":{{"nodeName":"n1"}}}}'


@seeded
@given(st.sampled_from([1100, 9990]), st.booleans(), st.text('[]{}"\\\n a\u4e2d', max_size=12))
def test_only_the_deep_item_of_a_list_is_flagged(depth, as_list, note):
    brackets = ("[", "]") if as_list else ('{"[":', "}")
    items = [item("a", 50, note=note), item("b", depth, *brackets, note), item("c", note=note)]
    before, deep, after = decode(f'{{"items":[{",".join(items)}]}}'.encode())["items"]
    assert [before, after] == [json.loads(items[0]), json.loads(items[2])]
    assert is_too_deep(deep)
    assert (deep["spec"], deep["metadata"]["annotations"]) == ({"nodeName": "n1"}, {"note": note})


def test_events_single_objects_and_custom_resources_are_flagged_too():
    event = decode(f'{{"type":"ADDED","object":{item("a", 1100)}}}'.encode())
    assert is_too_deep(event["object"])
    assert is_too_deep(decode(item("a", 1100).encode()))
    cut = bounded(decode(item("a", 1000).encode()))
    assert is_too_deep(cut) and json.loads(json.dumps(cut)) == cut
    assert not is_too_deep(bounded(decode(item("a", 100).encode())))


@pytest.mark.parametrize("text", ["", "<html>", '{"a":"b', item("a", 1100)[:-900]], ids=len)
def test_a_broken_answer_is_still_an_error(text):
    with pytest.raises(json.JSONDecodeError):
        decode(text.encode())


AMOUNTS = [
    ("memory", "1e999000", MAX_AMOUNT),
    ("cpu", "1e9223372036854775807", MAX_AMOUNT),
    ("memory", "9" * 100_000, MAX_AMOUNT),
    ("memory", "8Ei", MAX_AMOUNT),
    ("memory", "1e-999000", 1),
    ("memory", "0e999000", 0),
    ("memory", "-1e999000", 0),
    ("memory", "1E", 10**18),
    ("cpu", "100u", 1),
    ("cpu", 0.5, 500),
]


@pytest.mark.parametrize(("resource", "quantity", "counted"), AMOUNTS, ids=lambda v: str(v)[:12])
def test_quantities_are_clamped(resource, quantity, counted):
    assert amount(resource, quantity) == counted


@seeded
@given(st.decimals(0, 4000, places=3), st.sampled_from(["", "m", "k", "Ki", "Ti", "e3", "E-2"]))
def test_ordinary_quantities_agree_with_the_official_client(number, suffix):
    exact = parse_quantity(f"{number}{suffix}")
    assert 0 <= amount("memory", f"{number}{suffix}") - exact < 1
    assert 0 <= amount("cpu", f"{number}{suffix}") - 1000 * exact < 1


def bomb(level):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {level(n)}\n" for n in range(60))


BAD_FILES = {
    "aliases in lists": (bomb(lambda n: f"[*a{n}, *a{n}]"), "aliases"),
    "aliases in merges": (bomb(lambda n: f"{{<<: [*a{n}, *a{n}]}}"), "aliases"),
    "a long text, many times": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 100}]", "aliases"),
    "an alias inside itself": ("a: &a [*a]", "aliases"),
    "deep": ("[" * 200 + "]" * 200, "nested over 100"),
    "a tab": ("a:\n\tb: 1", "Replace the tab"),
    "a no-break space": ("a:\n  b:\xc2\xa01\n  c: 2", "no-break space"),  # its bytes in UTF-8
    "a wrong tag": ("a: !!bool maybe", "tag"),
    "Latin-1": ("a: caf\xe9", "UTF-8"),
}


@pytest.mark.parametrize(("text", "cause"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_bad_files_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "f").write_text(text, encoding="latin-1")
    with pytest.raises(FileError, match=cause):
        read_documents(tmp_path / "f")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "BOM"])
def test_files_are_read_as_editors_save_them(tmp_path, encoding, mark):
    text = "a: &shared {name: \u6607\u817e}\t\r\n\t\r\nb: {<<: *shared, size: 2}\r\n"
    (tmp_path / "f").write_bytes((mark + text).encode(encoding))
    name = {"name": "\u6607\u817e"}
    assert read_documents(tmp_path / "f") == [{"a": name, "b": name | {"size": 2}}]
