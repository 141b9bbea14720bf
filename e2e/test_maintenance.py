"""Taking hardware out of service: drain, undrain, move, node, and plain `kubectl drain`."""

import json
from pathlib import Path

import pytest

from e2e.test_shares import SCHEDULE
from npu_sandbox.client import path_of

DRAINED_BLOCK = Path(__file__).parents[2] / "shared/cases/drained-block.yaml"
RECOVERS = {"fault-scheduling": "grace", "fault-retry-times": "2"}
IN_PART = RECOVERS | {"pod-rescheduling": "on"}


@pytest.fixture(autouse=True)
def _settings(cluster):
    cluster.standins()
    settings = {"restarts": {"jobAfterSeconds": 2}, "quarantine": {"chipFaults": 1}}
    cluster.configure(settings, scheduler_names=("npu-scheduler", "volcano"))


def node(cluster, name):
    return cluster.api.get(path_of("v1", "Node", name=name))


def node_events(cluster, name):
    events = cluster.api.items(path_of("v1", "Event", "default"))
    return {e["reason"]: e["message"] for e in events if e["involvedObject"].get("name") == name}


def test_a_drain_moves_whole_gangs_for_free_and_outlives_the_operator(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 2, labels=RECOVERS)
    before = cluster.running("train", 2)
    leaving = before[1].node
    preview = json.loads(cluster.cli("drain", leaving, "--dry-run", "-o", "json").stdout)
    [job] = preview["jobs"]
    assert (len(job["restarts"]), node(cluster, leaving)["spec"].get("unschedulable")) == (2, None)

    cluster.operator.kill()
    cluster.cli("drain", leaving, "--no-wait")
    cluster.operator.start()
    after = cluster.running("train", 2, replacing=before)
    assert [after[0].node, after[1].node] == [before[0].node, *job["to"]]
    assert (cluster.state("train")["charged"], cluster.records("train")) == (0, None)
    cluster.says("Drained", "history", "train")
    cluster.wait(lambda: "Drained" in node_events(cluster, leaving))

    cluster.job("next", 1)
    cluster.wait(lambda: cluster.refusals("next"))
    cluster.cli("undrain", leaving)
    assert cluster.running("next")[0].node == leaving


def test_draining_a_super_pod_moves_only_the_blocks_in_it(cluster):
    cluster.add_nodes(6, "a3", super_pod_size=2)
    cluster.job("train", 4, 16, IN_PART, {"sp-block": "32"})
    before = cluster.running("train", 4)
    shown = json.loads(cluster.cli("node", before[3].node, "-o", "json").stdout)
    said = cluster.cli("drain", "--super-pod", shown["superPod"]).stdout
    assert all(words in said for words in ("2 of its 4 pods", "running again", "Drained"))
    after = cluster.running("train", 4, replacing={rank: before[rank] for rank in (2, 3)})
    assert (after[0], after[1]) == (before[0], before[1])


def test_a_drain_keeps_to_a_disruption_budget(cluster):
    [old] = cluster.add_nodes(1)
    cluster.deployment("serve", 3, 1, pod_labels={"tier": "serve"})
    before = cluster.running("serve", 3)
    spec = {"minAvailable": 3, "selector": {"matchLabels": {"tier": "serve"}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    budget = cluster.create(kind | {"metadata": {"name": "tight"}, "spec": spec})
    [new] = cluster.add_nodes(1)
    assert "(tight)" in cluster.cli("drain", old, "--no-wait").stdout
    cluster.wait(lambda: cluster.events("serve", "CannotMove"))
    assert cluster.layout("serve") == before

    def moved():
        seats = cluster.layout("serve").values()
        assert len(seats) >= 2, "the budget was broken"
        return [seat.node for seat in seats] == [new] * 3

    cluster.patch(budget, {"spec": {"minAvailable": 2}})
    cluster.wait(moved, "every replica to move")


def test_a_planned_drain_admits_only_jobs_that_end_in_time(cluster):
    [name] = cluster.add_nodes(1)
    cluster.cli("drain", name, "--at", "1h")
    for job, limit in {"endless": "", "long": "2h", "short": "10m"}.items():
        cluster.job(job, 1, 1, annotations={"npusched.io/time-limit": limit} if limit else {})
    cluster.running("short")
    cluster.wait(lambda: cluster.refusals("long") and cluster.refusals("endless"))
    assert len(cluster.bound()) == 1

    cluster.cli("drain", name, "--at", "1s")
    cluster.wait(lambda: node(cluster, name)["spec"].get("unschedulable") and not cluster.bound())


def test_move_and_restart_take_one_rank_off_its_node_if_there_is_room(cluster):
    cluster.add_nodes(3)
    cluster.job("train", 3, labels=IN_PART)
    before = cluster.running("train", 3)
    assert "no room" in cluster.cli("move", before[1].pod, check=False).stderr
    [spare] = cluster.add_nodes(1)
    cluster.cli("move", before[1].pod, "-n", cluster.namespace)
    after = cluster.running("train", 3, replacing={1: before[1]})
    assert (after[0], after[1].node, after[2]) == (before[0], spare, before[2])

    cluster.wait(lambda: cluster.state("train")["records"][0]["running"], "the move to end")
    cluster.wait(lambda: not cluster.config_map(*SCHEDULE)["kept"], "its hold to end")
    cluster.cli("restart", "train", "-n", cluster.namespace, "--avoid", spare)
    again = cluster.running("train", 3, replacing=after)
    assert [again[rank].node for rank in range(3)] == [before[rank].node for rank in range(3)]
    state = cluster.state("train")
    causes = [record["cause"] for record in state["records"]]
    assert (state["charged"], causes) == (0, ["Restarted", "Moved"])


def test_a_node_tells_its_troubles_and_one_quarantine_is_lifted_alone(cluster):
    [name] = cluster.add_nodes(1)
    cluster.pod("plain", 1)
    [used] = cluster.running("plain")[0].chips
    other = (used + 1) % 8
    cluster.nodes.fault(name, "chip", used, other)
    cluster.nodes.fault(name, "node-preseparate")
    cluster.wait(
        lambda: {"ChipUnhealthy", "Quarantined", "Withheld"} <= {*node_events(cluster, name)}
    )
    assert f"Ascend910-{used}" in cluster.events("plain", "FaultIgnored")[0]["message"]
    cluster.nodes.heal()
    cluster.wait(lambda: {"ChipsHealthy", "Available"} <= {*node_events(cluster, name)})

    shown = cluster.cli("node", name, "--lift", "--chip", other).stdout
    assert f"Chip {used} is in quarantine until" in shown
    assert f"Chip {other} " not in shown
    cluster.job("rest", 1, 7)
    assert other in cluster.running("rest")[0].chips


@pytest.mark.skipif(not DRAINED_BLOCK.exists(), reason="needs ../shared")
@pytest.mark.parametrize("super_pods", [2, 1], ids=["room elsewhere", "the node returns"])
def test_kubectl_drain_strands_no_half_of_a_gang(cluster, super_pods):
    nodes = cluster.add_nodes(2 * super_pods, "a3", super_pod_size=2)
    # Ascend Operator fails a job whose schedulingPolicy names no queue.
    cluster.apply(
        DRAINED_BLOCK.read_text().replace("{minAvailable", "{queue: default, minAvailable")
    )
    before = cluster.running("train", 2)
    used, drained = {seat.node for seat in before.values()}, before[1].node
    cluster.tool("kubectl", "drain", drained, "--force", "--timeout=30s")
    if super_pods == 1:
        cluster.wait(lambda: cluster.events("train", "Incomplete"))
        cluster.pod("younger", 16)
        cluster.wait(lambda: cluster.refusals("younger"))
        cluster.tool("kubectl", "uncordon", drained)
    after = cluster.running("train", 2, replacing={1: before[1]})
    assert {seat.node for seat in after.values()} == (set(nodes) - used or used)
    assert cluster.state("train") is None or not cluster.state("train")["charged"]
