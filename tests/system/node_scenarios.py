"""Named scripts in which nodes earn their way back."""

from tests.system.scenarios import RESTARTS, now, running, wait
from tests.system.steps import Script, Step, node_check


def on(name, *nodes, **options):
    return Step("expect", "on", name, *nodes, **options)


def _checked(*disturbance):
    """The job's only node returns from a fault, with its chips still kept for the job."""
    steps = [
        Step("job", "train", **RESTARTS),
        running(train=1),
        Step("fault", 0),
        running(train=0),
        wait(10),
        *disturbance,
        running(check=1, train=0),
        wait(15),
        now("running", check=1, train=0),
        running(check=0, train=1),
    ]
    return Script(1, steps, node_check(30))


SCENARIOS = {
    "a-flapping-node-is-quarantined": Script(
        2,
        [
            Step("flap", 0, 2),
            Step("fault", 0, "not-ready"),
            Step("job", "train", 2),
            wait(3),
            Step("restart", "operator", 20),
            Step("heal"),
            wait(100),
            now("running", train=0),
            Step("expect", "running", train=2, within=60),
        ],
        {"quarantine": {"seconds": 100}},
    ),
    "outages-quarantine-and-check-nothing": Script(
        3,
        [
            *(step for _ in range(3) for step in (Step("outage", 10, 3), wait(70))),
            Step("job", "train", 3),
            Step("expect", "running", train=3, within=5),
        ],
        node_check(1000),
    ),
    "a-large-gang-takes-the-best-records-and-a-suspect-node-last": Script(
        5,
        [
            Step("flap", 0, 1),
            Step("suspect", 1),
            wait(1),
            Step("job", "big", 2, **RESTARTS),
            on("big", 2, 3),
            Step("move", "big"),
            on("big", 3, 4),
            Step("finish", "big"),
            wait(3),
            Step("job", "next", 2),
            on("next", 3, 4),
            Step("job", "rest", 2),
            on("rest", 0, 2),
            Step("job", "last"),
            on("last", 1),
        ],
    ),
    "a-brief-slow-node-report-is-remembered": Script(
        3, [Step("report_code", 0, "110001010"), wait(2), Step("job", "big", 2), on("big", 1, 2)]
    ),
    "a-node-that-returns-unseen-is-checked-first": _checked(
        Step("kill", "operator"),
        Step("heal"),
        wait(20),
        now("running", train=0),
        Step("start", "operator"),
        running(check=1),
        Step("restart", "operator", 1),
        Step("restart", "extender", 1),
    ),
    "only-a-pass-returns-a-node": Script(
        1,
        [
            Step("flap", 0, 1, 1),
            Step("job", "train"),
            running(check=1),
            Step("crash", "check"),
            wait(50),
            now("running", check=0, train=0),
            running(check=1, train=0),
            running(train=1),
        ],
        node_check(10) | {"quarantine": {"seconds": 60}},
    ),
    "a-check-that-hangs-fails": Script(
        1,
        [
            Step("flap", 0, 1, 1),
            Step("job", "train"),
            running(check=1),
            running(check=0),
            wait(30),
            now("running", train=0),
            Step("configure", nodeCheck=None),
            running(train=1),
        ],
        node_check(1000, timeoutSeconds=20),
    ),
    "drained-nodes-are-checked-in-turn-whatever-the-queues-allow": Script(
        3,
        [
            *(Step("drain", node) for node in range(3)),
            Step("job", "train", 3, queue="team"),
            wait(5),
            now("running", check=0),
            Step("undrain"),
            running(check=2),
            wait(10),
            now("running", check=2),
            running(check=1, train=0),
            running(train=3),
        ],
        node_check(20, maxConcurrent=2) | {"queues": {"team": {"guarantee": 24}}},
    ),
}
