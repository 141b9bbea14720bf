"""Queues, reclaim, backfill and estimates."""

import time
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from e2e.test_queue import reason
from npu_sandbox.client import path_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "three-teams"
QUEUE = ("scheduling.volcano.sh/v1beta1", "Queue")
NPU = "huawei.com/Ascend910"
SCHEDULE = ("npusched", "npusched-schedule", "schedule.json")


def limit(text):
    return {"npusched.io/time-limit": text}


def seconds_until(text):
    return datetime.fromisoformat(text).timestamp() - time.time()


def test_the_example_of_three_teams(cluster):
    settings = yaml.safe_load((EXAMPLE / "settings.yaml").read_text())
    # A test has one namespace, so here each job names its team's queue.
    for queue in settings["queues"].values():
        del queue["namespaces"]
    cluster.configure(settings | {"queue": {"minRunSeconds": 1}})
    cluster.add_nodes(6)

    def submit(file):
        for item in yaml.safe_load_all((EXAMPLE / file).read_text()):
            if item["kind"] == "Job":
                item["metadata"]["labels"] = {
                    "npusched.io/queue": item["metadata"].pop("namespace")
                }
                cluster.create(item)

    def flood():
        return {pod["metadata"]["uid"] for pod in cluster.bound("sweep")}

    submit("flood.yaml")
    before = cluster.wait(lambda: len(found := flood()) == 6 and found, "vision to borrow all")
    submit("others.yaml")
    cluster.running("asr", 2)
    cluster.running("sft", 2)
    assert len(flood() & before) == 2
    assert "on borrowed NPUs" in reason(cluster, "asr", kind="Preempting")

    def recent():
        return (cluster.config_map(*SCHEDULE) or {})["recent"]["mean"].get(NPU, {}).get("vision")

    stored = cluster.wait(recent, "recent use to be stored")
    cluster.extender.kill()
    cluster.start()
    cluster.finish(cluster.layout("asr")[0].pod, 0)
    cluster.wait(lambda: len(flood()) == 3, "vision to borrow again")
    cluster.wait(lambda: recent() > stored, "recent use to go on from what was stored")


@pytest.fixture
def volcano_queue(cluster):
    cluster.standins()
    path = path_of(*QUEUE, "", cluster.prefix)

    def create(**spec):
        head = {"apiVersion": QUEUE[0], "kind": QUEUE[1], "metadata": {"name": cluster.prefix}}
        cluster.api.request("POST", path_of(*QUEUE), head | {"spec": spec})
        return path

    yield create
    cluster.api.delete(path)


def test_a_volcano_queue_limits_its_jobs_and_shows_their_use(cluster, volcano_queue):
    cluster.add_nodes(3)
    cluster.start()
    path = volcano_queue(capability={NPU: "16"})
    cluster.wait(lambda: cluster.api.get(path).get("status"), "the operator to see the queue")
    named = {"scheduling.volcano.sh/queue-name": cluster.prefix}
    cluster.job("first", 2, annotations=named | limit("1h"))
    cluster.running("first", 2)
    cluster.job("second", annotations=named)
    cluster.job("lost", annotations={"npusched.io/queue": "typo"})
    assert "create it, or set npusched.io/queue" in reason(cluster, "lost", "'typo' does not exist")
    assert "capability of 16 NPUs" in reason(cluster, "second", "should start by")
    cluster.wait(lambda: cluster.api.get(path)["status"].get("allocated") == {NPU: "16"})

    found = cluster.shows(
        lambda view: len(view["waiting"]) == 2 and view["waiting"][0]["estimatedStart"], "queue"
    )
    (queue,) = (each for each in found["queues"] if each["name"] == cluster.prefix)
    assert (queue["share"], queue["used"], queue["wanted"]) == (16, 16, 8)
    second, lost = found["waiting"]
    assert (second["name"], second["position"], lost["estimatedStart"]) == ("second", 1, None)
    assert 3300 < seconds_until(second["estimatedStart"]) < 3661

    cluster.api.patch(f"{path}/status", {"status": {"state": "Closed"}})
    reason(cluster, "second", "is closed")
    cluster.api.patch(path, {"spec": {"capability": {NPU: "24", "memory": "3Gi"}}})
    cluster.api.patch(f"{path}/status", {"status": {"state": "Open"}})
    cluster.running("second")

    hungry = {
        "containers": [{"name": "c", "image": "c", "resources": {"limits": {"memory": "2Gi"}}}]
    }
    cluster.pod("without-npus", 0, annotations=named, spec=hungry)
    cluster.wait(lambda: cluster.bound("without-npus"))
    cluster.pod("another", 0, annotations=named, spec=hungry)
    cluster.wait(lambda: "capability of 3 GiB of memory" in cluster.refusals("another"))
    cluster.says("uses 2 GiB of memory, and may use 3 GiB", "queue")


def test_reserved_nodes_are_lent_and_taken_back(cluster):
    cluster.add_nodes(3)
    cluster.job("long", annotations=limit("2h"))
    (long,) = cluster.running("long").values()
    cluster.job("big", 3, annotations=limit("1h"))
    reason(cluster, "big", "held for it")
    cluster.job("a-slow", annotations=limit("3h"))
    cluster.job("brief", annotations=limit("10m"))
    cluster.job("spot", annotations={"npusched.io/preemptible": "true"})
    (brief,) = cluster.running("brief").values()
    cluster.running("spot")

    def follows_big(view):
        start = view.get("estimatedStart")
        return start and 3 * 3600 - 300 < seconds_until(start) < 3 * 3600 + 1000

    cluster.shows(follows_big, "explain", "a-slow")
    cluster.finish(long.pod, 0)
    cluster.finish(brief.pod, 0)
    cluster.running("big", 3)
    assert not cluster.bound("a-slow")
    assert cluster.state("spot")["charged"] == 0


def test_only_jobs_that_end_in_time_start_on_a_node_that_will_be_drained(cluster):
    (node,) = cluster.add_nodes(1)
    cluster.start()
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
    cluster.cli("drain", node, "--at", at)
    cluster.job("slow", chips=4, annotations=limit("2h"))
    reason(cluster, "slow")
    cluster.job("brief", chips=4, annotations=limit("10m"))
    cluster.running("brief")
    assert not cluster.bound("slow")
    cluster.cli("undrain", node)
    cluster.running("slow")
