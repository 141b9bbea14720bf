"""A mixed cluster on a real control plane: its example, the commands that steer it, idle chips."""

import json
from pathlib import Path

import yaml

from e2e.test_queue import reason
from e2e.test_tenant_view import acting_as

EXAMPLE = Path(__file__).parents[1] / "examples" / "mixed-cluster"
B, A3 = "910b-module-x8", "a3-super-pod"


def in_queue(name):
    return {"npusched.io/queue": name}


def shown(cluster):
    return json.loads(cluster.cli("queue", "-o", "json").stdout)


def test_the_example_of_four_teams(cluster):
    settings = yaml.safe_load((EXAMPLE / "settings.yaml").read_text())
    # A test has one namespace, so here each job names its team's queue.
    for queue in settings["queues"].values():
        del queue["namespaces"]
    cluster.configure(settings)
    a3, _, small = (cluster.add_nodes(*each) for each in ((4, "a3"), (6, "910b"), (2, "310p")))

    def submit(file):
        for item in yaml.safe_load_all((EXAMPLE / file).read_text()):
            if item["kind"] != "Namespace":
                item["metadata"]["labels"] = in_queue(item["metadata"].pop("namespace"))
                yield cluster.create(item)

    (chat,) = submit("serving.yaml")
    cluster.running("chat")
    list(submit("others.yaml"))
    assert {seat.node for seat in cluster.running("base-model", 2).values()} <= set(a3)
    assert cluster.running("notebook")[0].node in small
    cluster.wait(lambda: len(cluster.bound("sweep") + cluster.bound("ablation")) == 4, "research")

    def is_settled(view):
        used = {q["name"]: (q["pools"][B]["used"], q["pools"][A3]["used"]) for q in view["queues"]}
        teams = used.get("research"), used.get("pretraining")
        return teams == ((32, 0), (0, 32)) and len(view["waiting"]) == 3

    found = cluster.shows(is_settled, "queue")
    assert {each["timeLimit"] for each in found["waiting"]} == {4 * 3600}
    assert len(cluster.bound("sweep")) <= 3

    cluster.patch(chat, {"spec": {"replicas": 2}})
    cluster.running("chat", 2)
    assert not cluster.events(reason="Preempting")


def test_bookings_top_and_pause(cluster, tmp_path):
    cluster.configure({"queues": {"a": {}, "b": {}}})
    nodes = set(cluster.add_nodes(3))
    cluster.job("endless", labels=in_queue("b"))
    second, third = sorted(nodes - {cluster.running("endless")[0].node})
    book = ["reserve", "run", "--queue", "a", "--at", "1h", "--for", "1d", "--nodes"]
    refused = cluster.cli(*book, "3", check=False)
    assert (refused.returncode, "may run past" in refused.stderr) == (1, True)
    cluster.cli(*book, second)
    cluster.nodes.fault(second, "chip", 0)
    cluster.wait(
        lambda: [b["nodes"] for b in shown(cluster)["bookings"]] == [[third]], "a new node"
    )

    cluster.job("old", labels=in_queue("b"))
    reason(cluster, "old", "is booked from")
    cluster.job("recent", labels=in_queue("b"))
    reason(cluster, "recent")
    tenant = ["--kubeconfig", acting_as(cluster, tmp_path / "tenant", "tenant")]
    role = ["rolebinding", "admin", "--clusterrole=admin", "--user=tenant", "-n", cluster.namespace]
    cluster.tool("kubectl", "create", *role)
    assert "more rights" in cluster.cli("top", "recent", *tenant, check=False).stderr
    cluster.cli("top", "recent")
    assert "put it first in line" in reason(cluster, "recent", kind="PutFirst")

    cluster.cli("pause", "--reason", "firmware")
    reason(cluster, "recent", "'firmware'")
    cluster.says("npusched resume", "doctor")
    cluster.cli("unreserve", "run")
    cluster.wait(lambda: not shown(cluster)["bookings"], "the booking to end")
    assert not cluster.bound("recent")
    cluster.cli("resume")
    assert (cluster.running("recent")[0].node, cluster.bound("old")) == (third, [])
    record = [each["text"].split()[0].rstrip(":") for each in shown(cluster)["record"]]
    assert record == ["booked", "put", "paused", "ended", "resumed"]


def test_an_idle_job_makes_way_and_one_without_readings_does_not(cluster):
    nodes = cluster.add_nodes(2)
    for node, utilization in zip(nodes, (-1, 0), strict=True):  # -1 is a failed reading
        cluster.nodes.load(node, *range(8), hbm=50, utilization=utilization, temperature=50)
    metrics = {"prometheusUrl": cluster.prometheus(), "intervalSeconds": 0.3}
    cluster.configure({"metrics": metrics, "queues": {"default": {"idleTimeout": "1s"}}})
    names = {}
    for name in ("one", "two"):
        cluster.job(name)
        names[cluster.running(name)[0].node] = name
    unknown, idle = map(names.get, nodes)
    assert "unused since" in reason(cluster, idle, kind="Unused")
    cluster.job("next")
    assert cluster.running("next")[0].node == nodes[1]
    assert cluster.events(idle, "Idle") and not cluster.events(unknown, "Unused")
