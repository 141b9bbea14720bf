"""What the daemons write for Kubernetes' own PodGroups and for Cluster Autoscaler."""

from tests.system.cluster import SimulatedCluster, run
from tests.system.models.patches import dig
from tests.system.scenarios import MARK, RESTARTS, running, wait
from tests.system.steps import Script, Step

DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
GUARDED = "npusched.io/guarded"


def play(monkeypatch, nodes, *steps):
    """A function among the steps is called with the API server."""
    monkeypatch.setattr(SimulatedCluster, "call", lambda c, f: f(c._server), raising=False)
    played = [Step("call", step) if callable(step) else step for step in steps]
    outcome = run(Script(nodes, played))
    assert outcome.violation is None, "\n".join(outcome.story)


def on_node(number, change):
    return Step("patch_node", f"node-{number}", change)


def test_a_pod_group_holds_its_job_to_one_domain_and_says_how_it_fares(monkeypatch):
    def hosts(*numbers):
        def check(server):
            nodes = sorted(filter(None, (p["spec"].get("nodeName") for p in server.all("pods"))))
            assert nodes == [f"node-{number}" for number in numbers]

        return check

    def written(*statuses):
        def check(server):
            found = (dig(c.new, "status", "conditions") for c in server.history["podgroups"])
            conditions = [each[0] for each in found if each]
            assert {each["type"] for each in conditions} == {"PodGroupInitiallyScheduled"}
            assert [each["status"] for each in conditions][-len(statuses) :] == list(statuses)

        return check

    def rack(number, name):
        return on_node(number, {"metadata": {"labels": {"rack": name}}})

    play(
        monkeypatch,
        4,
        *(rack(0, "a"), rack(1, "b"), rack(3, "c")),
        *(Step("job", "train", 2, group="train", **RESTARTS), wait(5), hosts()),
        *(Step("pod_group", "train", 2, "rack"), wait(5), hosts(), written("False")),
        *(rack(3, "b"), running(train=2), wait(3), hosts(1, 3), written("False", "True")),
        *(MARK, Step("crash", "train"), Step("expect", "returned", "train"), wait(5)),
        written("False", "True"),
    )


def test_the_autoscaler_is_kept_off_gangs_and_reservations_and_nothing_is_left(monkeypatch):
    def notes(*wanted):
        def check(server):
            found = (dig(node, "metadata", "annotations") or {} for node in server.all("nodes"))
            assert [(each.get(DISABLED), GUARDED in each) for each in found] == list(wanted)

        return check

    def pods(server):
        safe = {
            p["metadata"]["name"][:3]: p["metadata"]["annotations"].get(SAFE)
            for p in server.all("pods")
        }
        assert safe == {"old": "false", "web": None}

    def own_value(server):
        for pod in server.all("pods"):
            if pod["metadata"]["name"].startswith("big"):
                server.patch("pods", pod, {"metadata": {"annotations": {SAFE: "true"}}})

    def end(server):
        assert {pod["metadata"]["annotations"][SAFE] for pod in server.all("pods")} == {"true"}
        assert sum(change.writer == "operator" for change in server.history["nodes"]) == 4

    def administrator(number, value):
        return on_node(number, {"metadata": {"annotations": {DISABLED: value}}})

    ours, none = ("true", True), (None, False)
    play(
        monkeypatch,
        4,
        *(administrator(0, "true"), administrator(1, "false")),
        *(Step("job", "old", 2), Step("service", "web"), running(old=2, web=1), pods),
        *(Step("delete", "web"), Step("job", "big", 4), wait(40), own_value),
        notes(("true", False), ("false", False), ours, ours),
        *(administrator(2, "false"), Step("restart", "operator", 1), wait(30)),
        *(Step("finish", "old"), running(big=4), Step("delete", "old"), wait(10)),
        notes(("true", False), ("false", False), ("false", False), none),
        end,
    )


def test_a_restarts_nodes_are_guarded_only_once_it_is_slow(monkeypatch):
    def writes(count):
        def check(server):
            assert sum(change.writer == "operator" for change in server.history["nodes"]) == count

        return check

    start = Step("job", "train", 2, **RESTARTS), running(train=2)
    play(monkeypatch, 2, *start, Step("fault", "train"), wait(25), writes(0), wait(25), writes(2))
