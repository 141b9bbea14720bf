"""What `sandbox` and `demo` say about real nodes, without starting any."""

import os

import pytest
from typer.testing import CliRunner

from npu_cli.main import app
from npu_sandbox import background
from npu_sandbox.real import driver
from npu_sandbox.real.control import NodeControl
from npu_sandbox.real.node import DRIVER_FOLDER, Node


def refusal(*words):
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 1
    [line] = result.output.splitlines()
    return line


@pytest.mark.parametrize("words", ["sandbox up --real-nodes 2", "demo --real-nodes"])
@pytest.mark.parametrize(("user", "need"), [(1000, "need root"), (0, "need Huawei's plugin")])
def test_what_is_missing_is_said_in_one_line(monkeypatch, words, user, need):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.delenv("NPUSCHED_PEER_DIR", raising=False)
    assert need in refusal(*words.split())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--real-nodes 2 --nodes a3=4", "--nodes is for simulated nodes"),
        ("--real-nodes 2 --prometheus", "--prometheus is for simulated nodes"),
        ("--real-nodes 2 --real-hardware 310", "310 should be 910b or a3"),
        ("--real-hardware a3", "add --real-nodes N"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, cause):
    assert cause in refusal("sandbox", "up", *options.split())


@pytest.fixture
def driver_folder(tmp_path, monkeypatch):
    """Of the only node of a sandbox that is no more than files."""
    node = Node("node-00", 0, "910b", -1, -1, tmp_path / "node-00", {"freezer": tmp_path})
    (node.root / DRIVER_FOLDER).mkdir(parents=True)
    driver.write_faults(node.root / DRIVER_FOLDER, set())
    node.save()
    monkeypatch.setattr(background, "nodes", lambda: NodeControl(tmp_path))
    return node.root / DRIVER_FOLDER


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fault node-07", "there is no node node-07; use one of: node-00"),
        ("fault node-00 --chip 8", "node-00 has no chip 8; use 0 to 7"),
        ("fault node-00 --kind switch", "cannot have the fault switch; use one of: chip, "),
        ("fault node-00 --kind plugin", "cannot have the fault plugin; use one of: chip, "),
        ("fault node-00 --kind plugin-restart", "cannot have the fault plugin-restart; use "),
        ("crash train", "default/train is a real pod"),
    ],
)
def test_what_a_real_node_cannot_do_is_refused(driver_folder, words, cause):
    assert cause in refusal("sandbox", *words.split())


def test_healing_clears_only_the_faults_that_match(driver_folder):
    for words, left in [
        ("fault node-00 --chip 1 --chip 2", "1 80E3A201\n2 80E3A201\n"),
        ("fault node-00 --kind chip-network", "0 81078603\n1 80E3A201\n2 80E3A201\n"),
        ("heal node-00 --chip 2", "0 81078603\n1 80E3A201\n"),
        ("heal node-00 --kind dead", "0 81078603\n1 80E3A201\n"),
        ("heal --kind chip", "0 81078603\n"),
        ("heal", ""),
    ]:
        assert CliRunner().invoke(app, ["sandbox", *words.split()]).exit_code == 0
        assert (driver_folder / "faults").read_text() == left
