"""The commands that answer "why?"."""

import json
import subprocess
import sys

import yaml

from npu_sandbox import manifests


def answer(cluster, *arguments):
    return json.loads(cluster.cli(*arguments, "-o", "json", check=False).stdout)


def test_status_and_explain_say_what_is_where_and_why(cluster):
    nodes = cluster.add_nodes(4, "a3", super_pod_size=2)
    cluster.nodes.fault(nodes[3], "chip", 5)
    cluster.job("placed", 2, 16, annotations={"sp-block": "32"})
    cluster.running("placed", 2)
    cluster.job("waiting", 2, 16, annotations={"sp-block": "32"})
    cluster.wait(lambda: cluster.events("waiting", "Waiting"), "the reason")

    shown = cluster.says("Waiting jobs (1)", "status")
    assert "super-pod 1" in shown and f"{nodes[3]} .....X.........." in shown
    assert f"{nodes[0]} {'#' * 16}" in shown
    assert "\x1b" not in shown
    view = answer(cluster, "status")
    assert (view["chips"]["used"], view["chips"]["faulty"]) == (32, 1)

    advice = f"Heal Ascend910-5 on {nodes[3]}."
    why = cluster.shows(lambda view: view.get("advice") == advice, "explain", "waiting")
    assert why["state"] == "waiting"
    rows = answer(cluster, "explain", f"{cluster.namespace}/placed")["placements"]
    assert [(row["rank"], row["node"]) for row in rows] == [(0, nodes[0]), (1, nodes[1])]
    assert "pressure" in cluster.cli("explain", "placed").stdout
    typo = cluster.cli("explain", "plced", check=False)
    assert typo.returncode == 1 and "Did you mean placed?" in typo.stderr


def test_status_stays_live(cluster):
    (node,) = cluster.add_nodes(1)
    command = [sys.executable, "-m", "npu_cli", "status", "--watch"]
    command += ["--kubeconfig", cluster.sandbox.kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watching:
        try:
            assert any("........" in line for line in watching.stdout)
            cluster.nodes.fault(node, "chip", 2)
            assert any("..X....." in line for line in watching.stdout)
        finally:
            watching.terminate()


def test_plan_creates_nothing(cluster, tmp_path):
    nodes = cluster.add_nodes(3)
    jobs = [manifests.indexed_job({"name": name}, 2, manifests.template()) for name in "ab"]
    file = tmp_path / "jobs.yaml"
    file.write_text("\ufeff" + yaml.safe_dump_all(jobs).replace("\n", "\r\n"))
    first, second = answer(cluster, "plan", "-f", file)
    assert [row["node"] for row in first["placements"]] == nodes[:2]
    assert (second["fits"], second["placements"]) == (False, [])
    shown = cluster.cli("plan", "-f", file, check=False)
    assert shown.returncode == 3 and "default/b would not fit" in shown.stdout
    assert not cluster.api.items("/apis/batch/v1/namespaces/default/jobs")
