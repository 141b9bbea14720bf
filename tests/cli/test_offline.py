"""Commands that need no cluster."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from rich.console import Console
from typer.testing import CliRunner

from npu_cli.completion import completions
from npu_cli.main import app
from npu_cli.views.status_map import draw
from npu_cluster.settings.reference import reference


def run(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert result.exception is None or isinstance(result.exception, SystemExit)
    return result


def check(tmp_path, content, *arguments):
    path = tmp_path / "settings.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return run("config", "check", path, *arguments)


def test_settings_are_read_as_people_write_them(tmp_path):
    text = '\ufeffgraceOverTime: " 30 "\t\r\nrebalance:\r\n  enabled: on\r\n'
    text += "holds:\r\nhealth: {source: ClusterD}\r\n"
    for content in (text, text[1:].encode("utf-16")):
        read = json.loads(check(tmp_path, content, "-o", "json").stdout)["settings"]
        assert (read["graceOverTime"], read["rebalance"]["enabled"]) == (30, True)
        assert (read["holds"]["seconds"], read["health"]["source"]) == (600, "clusterd")
    assert check(tmp_path, "# nothing yet\n").exit_code == 0


BAD_SETTINGS = {
    "a typo": (
        "barrier: {timeoutSecond: 3}",
        "barrier.timeoutSecond is not a setting. Did you mean timeoutSeconds?",
    ),
    "out of range": (
        "graceOverTime: 1",
        "graceOverTime is '1', but it should be greater than or equal to 2",
    ),
    "not a section": ("claims: 60", "claims is '60', but it should be a mapping"),
    "twice": ("namespace: a\nnamespace: b", "line 2: the key 'namespace' appears twice"),
    "not YAML": ("a: [", "line 1"),
    "a list": ("- 1", "must hold one mapping"),
    "not text": (b"\xe9\x00\xff", "not UTF-8"),
    "no such module": ("weighers: {mine: {path: 'nowhere:weigh'}}", "weighers.mine.path"),
    "no such function": ("weighers: {mine: {path: 'json:weigh'}}", "weigh"),
}


@pytest.mark.parametrize(("content", "message"), BAD_SETTINGS.values(), ids=list(BAD_SETTINGS))
def test_bad_settings_stop_every_command_with_the_cause(tmp_path, content, message):
    checked = check(tmp_path, content)
    assert checked.exit_code == 1 and message in checked.stderr
    for daemon in ("extender", "operator"):
        started = run(
            daemon, "--config", tmp_path / "settings.yaml", "--kubeconfig", tmp_path / "none"
        )
        assert (started.exit_code, started.stderr) == (1, checked.stderr)


def test_the_settings_page_is_current():
    assert (Path(__file__).parents[2] / "docs" / "settings.md").read_text() == reference(), (
        "make docs"
    )


def test_scheduler_config():
    names = ["--scheduler-name", "volcano", "--scheduler-name", "npu"]
    url = ["--extender-url", "http://127.0.0.1:8888/"]
    config = yaml.safe_load(run("scheduler-config", *url, *names, "--kubeconfig", "k").stdout)
    assert [profile["schedulerName"] for profile in config["profiles"]] == ["volcano", "npu"]
    assert config["clientConnection"]["kubeconfig"] == "k"
    assert "managedResources" not in config["extenders"][0]
    assert "is not a URL" in run("scheduler-config", "--extender-url", "localhost:1").stderr


def test_a_missing_kubeconfig_is_one_line(tmp_path):
    result = run("status", "--kubeconfig", tmp_path / "none")
    assert result.exit_code == 1 and "no such file. Pass --kubeconfig" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [("kind: Job", "lacks apiVersion"), ("{apiVersion: v1, kind: Service}", "holds no workload")],
)
def test_plan_refuses_a_file_without_a_job(tmp_path, content, message):
    (tmp_path / "job.yaml").write_text(content)
    assert message in run("plan", "-f", tmp_path / "job.yaml").stderr


def test_kubectl_completes_commands_and_flags():
    assert completions(["ex"]) == ["extender", "explain", ":4"]
    assert completions(["sandbox", "d"]) == ["down", ":4"]
    assert completions(["status", "--w"]) == ["--watch", ":4"]
    assert completions(["plan", "-f", ""]) == [":0"]


def test_a_thousand_nodes_fit_one_screen_without_colour():
    nodes = [
        {"name": f"n{i}", "superPod": i // 48, "rack": None, "withheld": ""}
        | {"chips": {"0": "used", "1": "free"}, "impaired": {}, "remarks": []}
        for i in range(1000)
    ]
    nodes[50]["chips"]["1"] = "faulty"
    waiting = [{"job": "ml/a", "name": "a", "reason": "[red]\x1b[2J"}]
    view = {"chips": {}, "nodes": nodes, "waiting": waiting, "holds": [], "incidents": []}
    view |= {"paused": None, "bookings": [], "utilisation": None}
    console = Console(width=80, record=True, no_color=True, quiet=False)
    console.print(draw(view, every_chip=False))
    lines = console.export_text().splitlines()
    assert len(lines) <= 32 and lines[-1] == r"  ml/a: [red]\x1b[2J"
    assert any(line.startswith("super-pod 1  ++X+") for line in lines)


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (trace := tmp_path / "jobs.csv").write_text(
        "submit,duration,npus,queue\n0,60,8,Zo\xeb\n5,60,8,b\n", encoding="utf-8"
    )
    command = [sys.executable, "-m", "npu_cli", "simulate", trace]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"Zo\xeb" in subprocess.run(command, env=env, capture_output=True, check=True).stdout
