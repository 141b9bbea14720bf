"""Jobs as sites write them: with volumes, as sweeps, and with several roles."""

from pathlib import Path

import pytest
import yaml

from e2e.test_queue import reason

CASES = Path(__file__).parents[2] / "shared" / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared")


def test_a_job_with_a_local_volume_preempts_on_its_node(cluster, tmp_path):
    nodes = cluster.add_nodes(2)
    cluster.job("low", spec={"nodeSelector": {"kubernetes.io/hostname": nodes[1]}})
    cluster.running("low")
    text = (CASES / "local-volume.yaml").read_text().replace("node-01", nodes[1])
    for name in ("scratch", "urgent"):
        text = text.replace(name, f"{cluster.prefix}-{name}")
    (file := tmp_path / "job.yaml").write_text(text)
    planned = cluster.cli("plan", "-f", file, "-n", cluster.namespace, check=False).stdout
    assert nodes[1] in planned
    assert nodes[0] not in planned
    cluster.apply(text)
    assert cluster.running("local")[0].node == nodes[1]


def test_a_sweep_and_a_mix_of_roles_share_nodes(cluster):
    cluster.standins()
    cluster.add_nodes(5)
    cluster.apply(CASES / "trainers-and-rollouts.yaml")
    cluster.wait(lambda: len(cluster.bound("rl")) == 11, "the head and its workers")
    sweep = yaml.safe_load((CASES / "sweep.yaml").read_text())
    sweep["metadata"]["labels"] = {"npusched.io/qeue": "a"}
    cluster.create(sweep)
    trials = cluster.running("sweep", 8)
    cluster.finish(trials[3].pod, 0)
    cluster.wait(lambda: sorted(cluster.layout("sweep")) == [0, 1, 2, 4, 5, 6, 7, 8], "trial 8")
    reason(cluster, "sweep", "the nearest is npusched.io/queue", "InvalidLabel")
    assert "'npusched.io/qeue' is not a key" in cluster.cli("doctor", check=False).stdout
