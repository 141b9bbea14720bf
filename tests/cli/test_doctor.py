import json
from dataclasses import replace

import pytest
import yaml
from typer.testing import CliRunner

from npu_cli.doctor.checks import examine
from npu_cli.doctor.survey import Program, Survey
from npu_cli.main import app
from npu_cluster.decode.pods import read_pod
from npu_cluster.rights import Access
from npu_cluster.settings import Settings, check_settings
from npu_cluster.store.settings import PublishedSettings
from npu_core.health import Health
from tests.cluster.objects import NPU, pod

OPERATOR = Program("npusched/npusched-operator", "npusched", "operator", component="operator")
VOLCANO = Program("volcano-system/volcano-scheduler", "mirror/x", "/bin/ash -c /vc-scheduler -v=2")
OURS = replace(read_pod(pod("p"), {NPU}), scheduler="npu-scheduler")
THEIRS = replace(OURS, scheduler="volcano")


def plugin(flags, namespace="kube-system"):
    name = f"{namespace}/ascend-device-plugin-daemonset"
    return {"daemon_sets": [Program(name, "image", f"/bin/bash -c -- device-plugin {flags}")]}


READY = Survey(
    Settings(),
    "v1.34.3",
    scheduler_names=frozenset({"npu-scheduler"}),
    deployments=[OPERATOR],
    missing_rights={"npusched-operator": []},
    has_queue_kind=True,
    queues={"default"},
    has_inventory=True,
    health={"n1": Health()},
    pods=[OURS],
    published={"extender": PublishedSettings({}, 0), "operator": PublishedSettings({}, 0)},
    **plugin("-volcanoType=true -logLevel=0"),
)

# What differs from a ready cluster, the one finding that follows, and words of it or of its fix.
CASES = {
    "too old": ({"version": "v1.27.9"}, "kubernetes error", "1.28"),
    "no policies": ({"version": "v1.29.3-r0-29.0.12"}, "kubernetes warning", "1.30"),
    "the resume bug": ({"version": "v1.33.5+k3s1"}, "kubernetes warning", "1.33.6"),
    "its fix": ({"version": "v1.32.10-eks-a737599"}, None, None),
    "untested": ({"version": "v1.36.0"}, "kubernetes warning", "newer"),
    "a refused read": ({"refusals": ["pods is forbidden"]}, "access error", "pods is forbidden"),
    "not installed": ({"deployments": []}, "daemons skipped", "not installed"),
    "crashing": ({"deployments": [replace(OPERATOR, ready=0)]}, "daemons error", "logs"),
    "an invalid edit": (
        {"published": {"operator": PublishedSettings({}, 0, problem="queues.a.wieght is unknown")}},
        "settings error",
        "wieght",
    ),
    "an edit that needs a restart": (
        {"published": {"operator": PublishedSettings({}, 0, waiting=("namespace",))}},
        "settings warning",
        "Restart",
    ),
    "an overridden Queue": ({"overridden": ["queues.a.weight"]}, "settings warning", "a.weight"),
    "a lost right": (
        {"missing_rights": {"npusched-operator": [Access("delete", "pods")]}},
        "rights error",
        "may not delete pods",
    ),
    "Volcano runs": ({"deployments": [OPERATOR, VOLCANO]}, "schedulers error", "--replicas 0"),
    "Volcano is stopped": ({"deployments": [OPERATOR, replace(VOLCANO, wanted=0)]}, None, None),
    "pods of another scheduler": ({"pods": [OURS, THEIRS]}, "schedulers error", "name volcano"),
    "two names, neither known": (
        {"pods": [OURS, THEIRS], "scheduler_names": frozenset()},
        "schedulers warning",
        "npu-scheduler, volcano",
    ),
    "no default Queue": ({"queues": {"root"}}, "queue error", "default"),
    "no Queues at all": ({"queues": None, "has_queue_kind": False}, None, None),
    "no plugin": ({"daemon_sets": []}, "device-plugin warning", "-volcanoType=true"),
    "no flag": (plugin("-logLevel=0"), "device-plugin error", "-volcanoType=true"),
    "the flag undone": (plugin("-volcanoType -volcanoType=false"), "device-plugin error", "Add"),
    "a bare flag": (plugin("--volcanoType -shareDevCount 1"), None, None),
    "shared chips": (plugin("-volcanoType -shareDevCount=4"), "device-plugin warning", "100"),
    "soft sharing": (
        plugin("-volcanoType -shareDevCount=100 -softShareDevConfigDir=/x"),
        None,
        None,
    ),
    "a plugin elsewhere": (plugin("-volcanoType", "npu"), "device-plugin warning", "npu:default"),
    "no NPUs": ({"health": {}}, "health error", "No node"),
    "one cause on many nodes": (
        {"health": {f"n{i}": Health(problem=f"unreadable deviceinfo-n{i}") for i in range(9)}},
        "health error",
        "n4 and 4 more",
    ),
}


@pytest.mark.parametrize(("change", "finding", "words"), CASES.values(), ids=list(CASES))
def test_each_fault_gives_one_finding(change, finding, words):
    found = [(name, f) for name, f in examine(replace(READY, **change)) if f.status != "ok"]
    assert [f"{name} {f.status}" for name, f in found] == ([finding] if finding else [])
    assert all(words in f"{f.message} {f.fix}" for _, f in found)


def test_what_could_not_be_read_is_never_called_fine():
    found = examine(Survey(Settings(), "v1.34.3", ["forbidden"], has_queue_kind=True))
    assert [name for name, finding in found if finding.status == "ok"] == ["kubernetes"]


LEVELS = {"default": {"level1": {"label": "rack", "reservedNode": 1}, "level2": {"label": "hall"}}}
ARGUMENTS = {
    "grace-over-time": "120",
    "useClusterInfoManager": "false",
    "super-pod-size": "64",
    "reserve-nodes": "3",
    "nslb-version": "2.0",
    "shared-tor-num": "7",
    "prefer-previous-node": "false",
    "resource-level-config": json.dumps(LEVELS),
    "our-own": "1",
}
CONF = yaml.safe_dump(
    {
        "actions": "enqueue, allocate, reclaim, shuffle",
        "tiers": [{"plugins": [{"name": n} for n in ("gang", "volcano-npu_v7_linux", "tdm")]}],
        "configurations": [{"name": "init-params", "arguments": ARGUMENTS}],
    }
)
CONFIG_MAP = {"kind": "ConfigMap", "data": {"volcano-scheduler.conf": CONF}}
FILES = {
    "its content": CONF,
    "among other objects": yaml.safe_dump_all([{"kind": "Namespace"}, CONFIG_MAP]),
    "a list in JSON": json.dumps({"items": [CONFIG_MAP]}),
}


def values_from(tmp_path, text, *options):
    (tmp_path / "given").write_text(text)
    return CliRunner().invoke(app, ["doctor", "--values", "-f", str(tmp_path / "given"), *options])


@pytest.mark.parametrize("text", FILES.values(), ids=list(FILES))
def test_volcanos_configuration_becomes_values(tmp_path, text):
    printed = values_from(tmp_path, text).stdout
    values = yaml.safe_load(printed)
    assert values == json.loads(values_from(tmp_path, text, "-o", "json").stdout)
    check_settings(values["settings"], "values")
    assert values == {
        "schedulerNames": ["volcano"],
        "settings": {
            "faults": {"subHealthyStrategy": "ignore"},
            "queue": {"preemption": False, "reclaim": True},
            "graceOverTime": 120,
            "health": {"source": "per-node"},
            "superPod": {"size": 64, "reserveNodes": 3},
            "tor": {"nslbVersion": "2.0"},
            "restarts": {"preferPreviousNode": False},
            "topologies": LEVELS,
        },
    }
    notes = [line for line in printed.splitlines() if line.startswith("#")]
    left_out = ("shuffle", "tdm", "our-own", "shared-tor-num")
    assert all(word in note for word, note in zip(left_out, notes, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("kind: Pod", "holds no configuration"), ("actions: a\ntiers: 3", "tiers"), ("[", "line 1")],
)
def test_a_file_that_is_not_volcanos_is_refused(tmp_path, text, cause):
    result = values_from(tmp_path, text)
    assert (result.exit_code, cause in result.stderr) == (1, True)
