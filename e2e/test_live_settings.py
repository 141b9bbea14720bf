"""The daemons follow their settings file, and commands follow the daemons."""

import json

import yaml

from e2e.test_queue import reason
from e2e.test_shares import QUEUE
from npu_sandbox.client import path_of

DAEMONS = ("extender", "operator")


def told(cluster, namespace, kind, words):
    def found():
        events = cluster.api.items(path_of("v1", "Event", namespace))
        return [each for each in events if each["reason"] == kind and words in each["message"]]

    return cluster.wait(found, f"an Event {kind} about {words}")


def test_an_edit_takes_effect_and_a_mistake_is_named(cluster):
    name = cluster.prefix
    cluster.standins()
    cluster.configure({"queues": {name: {"capability": 8}}})
    cluster.add_nodes(2)
    for job in ("first", "second"):
        cluster.job(job, labels={"npusched.io/queue": name})
        cluster.running("first")
    reason(cluster, "second", "capability of 8 NPUs")
    file = cluster.sandbox.product.settings_file

    def ignoring():
        return [cluster.metric(daemon, "npusched_settings_ignored") for daemon in DAEMONS]

    def in_force():
        keys = (f"{daemon}.json" for daemon in DAEMONS)
        return [cluster.config_map("npusched", "npusched-settings", key) or {} for key in keys]

    file.write_text(yaml.safe_dump({"queues": {name: {"capability": 16, "wieght": 2}}}))
    told(cluster, "npusched", "InvalidSettings", f"{name}.wieght")
    cluster.wait(lambda: ignoring() == [1, 1], "both daemons to refuse the edit")

    def names_the_mistake(report):
        return any("wieght" in c["message"] for c in report["checks"] if c["check"] == "settings")

    cluster.shows(names_the_mistake, "doctor")
    assert not cluster.bound("second")

    wanted = {"queues": {name: {"capability": 16}}}
    cluster.monitor.checker.queues = wanted["queues"]
    file.write_text(yaml.safe_dump(wanted))
    cluster.running("second")
    cluster.wait(lambda: [each.get("settings") for each in in_force()] == [wanted] * 2)
    assert ignoring() == [0, 0]

    def shown():
        view = json.loads(cluster.cli("queue", "-o", "json").stdout)
        used = [each["used"] for each in view["queues"] if each["name"] == name]
        return view["source"]["published"], used

    cluster.wait(lambda: shown() == (True, [16]), "the command to show the daemons' queue")

    head = {"apiVersion": QUEUE[0], "kind": QUEUE[1], "metadata": {"name": name}}
    cluster.create(head | {"spec": {"capability": {"huawei.com/Ascend910": "64"}}})
    told(cluster, "default", "Overridden", f"queues.{name}.capability")
    cluster.extender.kill()  # the next test's daemons start with its own settings
    cluster.operator.kill()
