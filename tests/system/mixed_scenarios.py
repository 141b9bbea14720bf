"""Named scripts for a mixed cluster: quotas by hardware, bookings, limits, steering, idle chips."""

from tests.system.models.kubelet import EVEN, OTHER, USUAL
from tests.system.scenarios import MARK, RESTARTS, now, running, wait
from tests.system.scripts import METERED
from tests.system.steps import MIXED, Script, Step

QUICK = {"queue": {"minRunSeconds": 1}}


def expect(*arguments, **options):
    return Step("expect", *arguments, **options)


def _mixed(*steps, **queues):
    """Nodes 0 to 3 are of the usual kind, and 4 and 5 of the other."""
    return Script(6, list(steps), MIXED | QUICK | {"queues": {"a": {}, "b": {}} | queues}, others=2)


def _plain(nodes, *steps, settings=None, **queues):
    given = QUICK | {"queues": {"a": {}, "b": {}} | queues} | (settings or {})
    return Script(nodes, list(steps), given)


def _flood(count, queue="b", **options):
    return [Step("job", f"f{number}", queue=queue, **options) for number in range(count)]


def _flood_runs(count, of):
    return expect("sizes", [f"f{n}" for n in range(of)], [0] * (of - count) + [1] * count)


def _idle(*steps, **options):
    """A notebook has the only node, in a queue with an `idleTimeout` of 20 s."""
    start = [
        Step("service", "book", kind="StatefulSet", queue="a", **options),
        running(book=1),
        MARK,
    ]
    return _plain(1, *start, *steps, settings=METERED, a={"idleTimeout": 20, "deserved": 8})


BOOK_TWO = Step("reserve", "run", "a", 2, 60, 120)
NEXT = Step("job", "next", queue="b")

SCENARIOS = {
    "a-guarantee-is-kept-on-the-hardware-that-its-service-uses": _mixed(
        *(Step("service", "web", queue="a", on=USUAL), running(web=1)),
        *(*_flood(5, on=USUAL), _flood_runs(2, of=5), wait(5), _flood_runs(2, of=5), MARK),
        *(Step("scale", "web", 2), expect("running", web=2, within=5), _flood_runs(2, of=5)),
        a={"guarantee": 16},
    ),
    "a-guarantee-takes-its-hardware-back-for-a-first-service": _mixed(
        *(*_flood(4, on=USUAL), _flood_runs(4, of=4), wait(3)),
        *(Step("service", "web", 2, queue="a", on=USUAL), running(web=2), _flood_runs(2, of=4)),
        a={"guarantee": 16},
    ),
    "a-ceiling-on-one-kind-sends-jobs-to-the-other": _mixed(
        *(*_flood(5), _flood_runs(3, of=5), wait(5), _flood_runs(3, of=5)),
        expect("said", "f4", "on 910b-module-x8"),
        b={"capability": {USUAL: 8}},
    ),
    "a-ceiling-on-a-kind-holds-through-a-fault": _mixed(
        *(Step("job", "first", 2, queue="a", on=USUAL, **RESTARTS), running(first=2)),
        *(Step("job", "second", 2, queue="a", on=USUAL), wait(3), MARK, Step("fault", "first")),
        *(expect("replaced", "first"), now("running", second=0)),
        a={"capability": {USUAL: 16}},
    ),
    "a-restart-waits-for-the-kind-that-it-was-admitted-on": _mixed(
        *(*_flood(3, on=USUAL), _flood_runs(3, of=3), Step("drain", 4), Step("drain", 5)),
        *(wait(3), Step("job", "train", queue="a", **RESTARTS), running(train=1), Step("undrain")),
        *(Step("fault", "train"), running(train=0), wait(20), now("running", train=0)),
        *(expect("said", "train", "on which it was admitted"), Step("finish", "f0")),
        *(running(train=1), expect("on", "train", 0)),
    ),
    "a-move-does-not-change-the-kind": _mixed(
        *(*_flood(4, on=USUAL), _flood_runs(4, of=4), Step("finish", "f0")),
        *(Step("drain", 4), Step("drain", 5), wait(3), Step("job", "train", queue="a", **RESTARTS)),
        *(running(train=1), Step("undrain"), wait(3), MARK, Step("move", "train")),
        *(expect("told", "train", "CannotMove"), expect("kept", "train")),
    ),
    "priority-lifts-a-ceiling-on-a-kind": _mixed(
        *(
            Step("job", "low", queue="a"),
            running(low=1),
            Step("job", "urgent", queue="a", priority="high"),
        ),
        running(urgent=1, low=0),
        a={"capability": {USUAL: 8, OTHER: 0}},
    ),
    "a-queue-reclaims-the-kind-that-it-deserves": _mixed(
        *(*_flood(6), _flood_runs(6, of=6), wait(3), Step("job", "mine", 2, queue="a")),
        *(expect("on", "mine", 4, 5), wait(40), now("on", "mine", 4, 5)),
        a={"deserved": {OTHER: 16}},
        b={"deserved": 48},
    ),
    "a-confined-queue-stays-in-its-pool-through-a-drain": _mixed(
        *(Step("job", "big", 2, queue="a", on=USUAL), expect("on", "big", 0, 2)),
        *(Step("drain", 2), running(big=0), wait(20), now("running", big=0)),
        a={"pools": [EVEN]},
    ),
    "a-gang-is-not-split-between-chip-families": _mixed(
        *(Step("job", "first", 3, queue="a"), running(first=3), Step("job", "next", 3, queue="a")),
        *(expect("said", "next", "one chip family"), Step("finish", "first"), running(next=3)),
    ),
    "one-user-cannot-fill-a-queue": _plain(
        4,
        *(Step("job", "first", 2, queue="a", user="ann", **RESTARTS), running(first=2)),
        *(Step("job", "more", queue="a", user="ann"), Step("job", "his", queue="a", user="bob")),
        *(running(his=1), expect("said", "more", "allows user 'ann' 16 NPUs"), MARK),
        *(Step("crash", "first"), expect("replaced", "first"), now("running", more=0)),
        *(Step("finish", "first"), running(more=1)),
        a={"perUser": 16},
    ),
    "a-default-limit-is-warned-of-and-a-long-one-refused": _plain(
        1,
        *(Step("job", "long", queue="a", limit=500), expect("said", "long", "maxTimeLimit of 2m")),
        *(Step("job", "plain", queue="a"), running(plain=1), NEXT, wait(25)),
        *(expect("told", "plain", "NearTimeLimit", within=10), now("running", plain=1)),
        running(next=1, plain=0),
        a={"defaultTimeLimit": 60, "maxTimeLimit": 120},
    ),
    "a-booking-takes-only-work-that-makes-way-and-survives-restarts": _plain(
        3,
        *(BOOK_TWO, expect("booked", "run", 0, 1), *_flood(2), _flood_runs(1, of=2)),
        *(
            Step("job", "short", queue="b", limit=20, run=15),
            Step("job", "soft", queue="b", preemptible=True),
        ),
        *(running(short=1, soft=1), Step("restart", "extender", 5), Step("restart", "operator", 5)),
        *(Step("job", "big", 2, queue="a"), wait(45), now("running", big=0, soft=1)),
        *(expect("on", "big", 0, 1, within=25), _flood_runs(1, of=2)),
    ),
    "idle-booked-nodes-are-charged-lent-and-given-back": _plain(
        4,
        *(Step("reserve", "run", "a", 2, 0, 60), expect("uses", "a", 16)),
        *(Step("job", "mine", queue="a"), expect("on", "mine", 0), wait(2), now("uses", "a", 16)),
        *(*_flood(3), _flood_runs(2, of=3), Step("job", "soft", queue="b", preemptible=True)),
        *(expect("on", "soft", 1), expect("uses", "a", 8), Step("delete", "soft")),
        *(expect("booked", "run", within=70), _flood_runs(3, of=3)),
        a={"capability": 16},
    ),
    "a-booked-node-that-breaks-is-replaced-or-the-risk-is-told": _plain(
        3,
        *(BOOK_TWO, expect("booked", "run", 0, 1), Step("fault", 0), expect("booked", "run", 1, 2)),
        *(Step("fault", 1), expect("booked", "run", 1, 2, at_risk=True)),
        *(expect("told", "npusched-steering", "BookingAtRisk"), Step("heal")),
        expect("booked", "run", 1, 2),
    ),
    "a-planned-drain-is-a-booking-for-nobody": _plain(
        1,
        *(Step("plan_drain", 0, 40), wait(1), Step("job", "long", chips=2)),
        *(Step("job", "short", chips=2, limit=20), Step("job", "soft", chips=2, preemptible=True)),
        *(running(long=0, short=1, soft=1), running(short=0, soft=0), wait(20)),
        now("running", long=0, short=0, soft=0),
    ),
    "a-job-that-is-put-first-passes-older-and-more-urgent-ones": _plain(
        1,
        *(Step("job", "first", queue="a", priority="high"), running(first=1)),
        *(Step("job", "old", queue="b", priority="high"), wait(5), Step("job", "new", queue="a")),
        *(wait(3), Step("top", "new"), expect("told", "new", "PutFirst"), Step("finish", "first")),
        expect("running", new=1, old=0, within=5),
        settings={"queue": {"preemption": False}},
    ),
    "a-pause-starts-nothing-new-while-recovery-goes-on": _plain(
        4,
        *(Step("job", "big", 2, queue="a", **RESTARTS), Step("service", "web", chips=2, queue="a")),
        *(running(big=2, web=1), MARK, Step("pause"), wait(1), NEXT),
        *(expect("said", "next", "paused scheduling"), Step("restart", "extender", 2), wait(5)),
        *(Step("crash", "big"), expect("replaced", "big"), Step("delete_pod", "web")),
        *(expect("replaced", "web"), now("running", next=0), Step("resume"), running(next=1)),
    ),
    "a-pause-holds-for-a-job-that-kube-scheduler-is-backing-off-from": _plain(
        1,
        *(Step("job", "first", queue="a"), running(first=1), Step("job", "next", queue="a")),
        # Each change of the node earns the pod another refusal, and so a longer back-off.
        *(step for n in range(4) for step in (wait(2**n + 0.5), Step("suspect", 0, str(n)))),
        *(wait(1), Step("finish", "first"), wait(1), Step("pause")),
        *(wait(30), now("running", next=0), Step("resume"), running(next=1)),
    ),
    "an-idle-job-is-warned-and-makes-way-only-when-someone-waits": _idle(
        *(Step("idle", "book"), expect("told", "book", "Unused"), wait(60), now("kept", "book")),
        *(NEXT, running(next=1), MARK, wait(60), now("kept", "next")),
        *(Step("finish", "next"), running(book=1)),
    ),
    "missing-readings-make-no-job-idle": _idle(
        *(NEXT, Step("idle", "book"), wait(15), Step("lose_readings", 300), wait(320)),
        *(now("kept", "book"), running(next=1)),
    ),
    "a-job-that-works-again-is-not-idle": _idle(
        *(Step("idle", "book"), expect("told", "book", "Unused"), wait(20), Step("work"), wait(3)),
        *(NEXT, wait(40), now("kept", "book")),
    ),
}
