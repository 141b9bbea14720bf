"""Named scripts, for places where features meet. Settings are the defaults unless given."""

from tests.system.steps import Script, Step

RESTARTS = {"faults": "grace", "retries": 5, "terminate": 3}
MARK = Step("expect", "mark")


def running(**counts):
    return Step("expect", "running", **counts)


def wait(seconds):
    return Step("wait", seconds)


def now(state, *arguments, **options):
    """The state must hold at once."""
    return Step("expect", state, *arguments, within=0, **options)


def _ceiling(*disturbance):
    steps = [
        Step("job", "first", 2, queue="team", **RESTARTS),
        running(first=2),
        Step("job", "second", 2, queue="team", **RESTARTS),
        wait(2),
        MARK,
        *disturbance,
        Step("expect", "replaced", "first"),
        now("running", second=0),
    ]
    return Script(6, steps, {"queues": {"team": {"capability": 16}}})


def _shares(**deserved):
    queues = {name: {"deserved": chips} for name, chips in deserved.items()}
    return {"queues": queues, "queue": {"minRunSeconds": 1}}


def _singles(prefix, count, **options):
    names = [f"{prefix}{number}" for number in range(count)]
    return [*(Step("job", name, **options) for name in names), running(**dict.fromkeys(names, 1))]


def _fragmented(*steps, terminate=0, **rebalance):
    """Two nodes, each with a movable job of two chips."""
    before = []
    for name in ("left", "right"):
        job = Step("job", name, chips=2, movable=True, terminate=terminate)
        before += [job, running(**{name: 1}), *_singles(f"{name}fill", 1, chips=6)]
    emptied = [MARK, Step("finish", "leftfill0"), Step("finish", "rightfill0")]
    settings = {"enabled": True, "intervalSeconds": 5, "cooldownSeconds": 0} | rebalance
    return Script(2, [*before, *emptied, *steps], {"rebalance": settings})


def _outage(*before):
    jobs = _singles("j", 4, faults="grace")
    steps = [*before, *jobs, MARK, Step("outage", 65, 10), wait(70)]
    return Script(6, [*steps, now("kept", "j0", "j1", "j2", "j3")])


def _big_run_loses_a_node(nodes, before, *after, settings=None, **options):
    """The run has two nodes. Whatever is `before` is in place when one of them breaks."""
    big = Step("job", "big", 2, priority="high", queue="a", **RESTARTS | options)
    steps = [big, running(big=2), wait(3), *before, MARK, Step("fault", "big"), *after]
    return Script(nodes, steps, {"queues": {"a": {}, "b": {}}} | (settings or {}))


def _scattered(**options):
    """Two nodes, each with a job of one chip."""
    steps = []
    for name in ("left", "right"):
        steps += [Step("job", name, chips=1, **options), running(**{name: 1})]
        steps += _singles(f"{name}fill", 1, chips=7, queue=options.get("queue"))
    return [*steps, Step("finish", "leftfill0"), Step("finish", "rightfill0"), wait(2)]


def _spent(*disturbance):
    steps = [
        Step("job", "train", 3, faults="grace", retries=1, terminate=20),
        running(train=3),
        Step("job", "next", 3),
        MARK,
        Step("crash", "train"),
        Step("expect", "replaced", "train"),
        MARK,
        Step("crash", "train", 1),
        *disturbance,
        Step("expect", "failed", "train"),
        running(next=3, train=0),
    ]
    return Script(3, steps)


SCENARIOS = {
    "a-spent-job-fails-and-keeps-its-pods": _spent(),
    "a-spent-job-fails-through-a-crash-of-the-operator": _spent(
        wait(1), Step("restart", "operator", 5)
    ),
    "a-spent-job-fails-through-lost-replies": _spent(Step("trouble", "operator", "losing", 5)),
    "ceiling-through-a-fault": _ceiling(Step("fault", "first")),
    "ceiling-through-a-crash": _ceiling(Step("crash", "first")),
    "ceiling-through-a-drain": _ceiling(Step("drain", "first")),
    "ceiling-through-a-move": _ceiling(Step("move", "first", 1)),
    "ceiling-through-a-crash-with-no-operator": _ceiling(
        Step("kill", "operator"), Step("crash", "first"), wait(5), Step("start", "operator")
    ),
    "ceiling-while-a-deleted-job-stops": Script(
        4,
        [
            Step("job", "first", 2, queue="team", terminate=10),
            running(first=2),
            Step("job", "second", 2, queue="team"),
            wait(2),
            Step("delete", "first"),
            running(second=2),
        ],
        {"queues": {"team": {"capability": 16}}},
    ),
    "a-container-that-outlives-its-pod-keeps-its-chips": Script(
        1,
        [
            Step("service", "web", terminate=20),
            running(web=1),
            wait(40),
            MARK,
            Step("delete_pod_twice", "web"),
            Step("expect", "replaced", "web"),
        ],
    ),
    "a-newcomer-goes-round-reserved-chips": Script(
        3,
        [
            Step("job", "first", 2, **RESTARTS),
            running(first=2),
            Step("kill", "operator"),
            Step("crash", "first"),
            wait(2),
            Step("job", "next"),
            Step("expect", "running", next=1, within=3),
        ],
    ),
    "a-crash-at-the-share-evicts-nobody": Script(
        4,
        [
            Step("job", "first", 2, queue="a", **RESTARTS),
            running(first=2),
            *_singles("b", 2, queue="b"),
            Step("job", "second", 2, queue="a"),
            wait(3),
            MARK,
            Step("crash", "first"),
            Step("expect", "returned", "first"),
            now("kept", "b0", "b1"),
        ],
        _shares(a=16, b=0),
    ),
    "another-queue-cannot-take-a-restarting-gangs-chips": Script(
        4,
        [
            Step("job", "first", 2, queue="a", **RESTARTS),
            running(first=2),
            Step("job", "big", 2, queue="b", priority="high"),
            running(big=2),
            Step("job", "urgent", 2, queue="b", priority="high"),
            wait(3),
            MARK,
            Step("crash", "first"),
            Step("expect", "returned", "first"),
        ],
        _shares(a=16, b=8),
    ),
    "an-urgent-job-preempts-a-gang-that-waits-for-a-spare": Script(
        2,
        [
            Step("job", "first", 2, **RESTARTS),
            running(first=2),
            Step("fault", "first"),
            running(first=0),
            Step("job", "urgent", priority="high"),
            running(urgent=1),
        ],
    ),
    "chips-count-where-they-were-admitted": Script(
        4,
        [
            Step("job", "first", 2, queue="team", **RESTARTS),
            running(first=2),
            Step("relabel", "first", None),
            Step("job", "second", 2, queue="team"),
            wait(3),
            MARK,
            Step("crash", "first"),
            Step("expect", "replaced", "first"),
            wait(2),
            now("running", second=0),
        ],
        {"queues": {"team": {"capability": 16}}},
    ),
    "a-broken-chip-shuts-no-queue-out": Script(
        8,
        [
            Step("fault", 7),
            wait(3),
            *_singles("b", 7, queue="b"),
            Step("job", "whole", 4, queue="a"),
            running(whole=4),
            MARK,
            wait(8),
            now("kept", "whole"),
        ],
        _shares(a=32, b=32),
    ),
    "a-preempted-elastic-job-goes-on-smaller": Script(
        4,
        [
            Step("job", "elastic", 4, elastic=True, **RESTARTS),
            running(elastic=4),
            Step("job", "urgent", priority="high"),
            running(urgent=1, elastic=3),
            Step("finish", "urgent"),
            running(elastic=4),
        ],
        {"restarts": {"shrinkAfterSeconds": 2, "growAfterSeconds": 2}},
    ),
    "a-reclaimed-elastic-job-goes-on-smaller": Script(
        4,
        [
            Step("job", "elastic", 4, queue="b", elastic=True, **RESTARTS),
            running(elastic=4),
            Step("job", "owed", 2, queue="a"),
            running(owed=2, elastic=2),
        ],
        _shares(a=16, b=16),
    ),
    "an-urgent-job-takes-the-unready-pod-of-a-rollout": Script(
        2,
        [
            Step("service", "web"),
            running(web=1),
            MARK,
            Step("rollout", "web", 600),
            running(web=2),
            Step("job", "urgent", priority="high"),
            running(urgent=1),
            now("kept", "web"),
        ],
    ),
    "a-budget-lets-an-unready-pod-go": Script(
        2,
        [
            Step("service", "web"),
            Step("budget", "web", 1),
            running(web=1),
            MARK,
            Step("rollout", "web", 600),
            running(web=2),
            Step("job", "urgent", priority="high"),
            running(urgent=1),
            Step("job", "second", priority="high"),
            wait(5),
            now("kept", "web"),
        ],
    ),
    "a-rollout-keeps-its-chips-and-its-ceiling": Script(
        3,
        [
            Step("service", "web", 2, queue="team", surge=0, terminate=2),
            running(web=2),
            Step("job", "other", queue="team", priority="low"),
            wait(2),
            MARK,
            Step("rollout", "web"),
            Step("expect", "replaced", "web"),
            now("running", other=0),
        ],
        {"queues": {"team": {"capability": 16}}},
    ),
    "a-refused-binding-keeps-no-node-idle": Script(
        1,
        [
            Step("job", "first"),
            running(first=1),
            Step("refuse_bindings", "refused"),
            Step("job", "refused"),
            wait(2),
            Step("job", "next"),
            wait(2),
            Step("finish", "first"),
            Step("expect", "running", next=1, within=15),
        ],
    ),
    "nobody-is-evicted-for-a-gang-whose-bindings-are-refused": Script(
        1,
        [
            Step("job", "first"),
            running(first=1),
            Step("expect", "mark"),
            Step("refuse_bindings", "refused"),
            Step("job", "refused", priority="high"),
            wait(20),
            Step("expect", "kept", "first"),
            Step("expect", "said", "refused", "a policy denied"),
            Step("allow_bindings"),
            Step("expect", "running", refused=1, within=60),
        ],
    ),
    "a-clock-step-stops-nothing": Script(
        3,
        [
            *_singles("j", 3, faults="grace"),
            MARK,
            wait(15),
            Step("step_clock", "operator", 300),
            Step("step_clock", "extender", -300),
            wait(30),
            now("kept", "j0", "j1", "j2"),
        ],
    ),
    "nodes-that-return-one-by-one-lose-nothing": _outage(),
    "old-chip-faults-do-not-hide-an-outage": _outage(Step("fault", 4), Step("fault", 5), wait(90)),
    "a-crash-while-no-operator-runs-is-acted-on": Script(
        2,
        [
            Step("service", "web", **RESTARTS),
            running(web=1),
            MARK,
            Step("kill", "operator"),
            Step("crash", "web"),
            wait(700),
            Step("start", "operator"),
            Step("expect", "replaced", "web"),
        ],
    ),
    "a-new-operator-publishes-each-replicas-restarts-once": Script(
        3,
        [
            # So many gangs are a burst, in which those without a state are judged last.
            *(Step("job", f"crowd{number}", 4) for number in range(70)),
            *(Step("service", "web", 3, **RESTARTS), running(web=3)),
            *(Step("crash", "web", 1), wait(10), Step("crash", "web", 2), wait(10)),
            *(Step("restart", "operator", 5), wait(60)),
        ],
    ),
    "a-replica-keeps-its-number-when-the-daemons-restart": Script(
        3,
        [
            Step("service", "web", 3, **RESTARTS),
            running(web=3),
            Step("fault", 0, "not-ready"),
            Step("delete_pod", "web", 0),
            wait(5),
            Step("scale", "web", 2),
            wait(5),
            now("ranks", "web", 1, 2),
            Step("kill", "extender"),
            Step("crash", "web", 1),
            running(web=1),
            Step("kill", "operator"),
            wait(5),
            Step("start", "extender", "operator"),
            running(web=2),
            now("ranks", "web", 1, 2),
        ],
    ),
    "the-rebalancer-makes-the-best-move-that-is-allowed": Script(
        3,
        [
            Step("service", "guarded", chips=1, movable=True),
            Step("budget", "guarded", 1),
            running(guarded=1),
            Step("job", "fill0", chips=7),
            running(fill0=1),
            Step("job", "free", chips=2, movable=True),
            running(free=1),
            Step("job", "fill1", chips=6),
            running(fill1=1),
            Step("job", "anchor", chips=4),
            running(anchor=1),
            MARK,
            Step("finish", "fill0"),
            Step("finish", "fill1"),
            Step("expect", "replaced", "free"),
            now("kept", "guarded"),
        ],
        {"rebalance": {"enabled": True, "intervalSeconds": 2, "cooldownSeconds": 0}},
    ),
    "rebalancing-comes-to-rest": _fragmented(
        Step("job", "whole"),
        running(whole=1, left=1, right=1),
        Step("finish", "whole"),
        MARK,
        wait(120),
        now("kept", "left", "right"),
    ),
    "a-move-survives-a-restart-of-both-daemons": _fragmented(
        Step("expect", "sizes", ("left", "right"), [0, 1]),
        Step("kill", "extender", "operator"),
        wait(5),
        Step("start", "extender", "operator"),
        running(left=1, right=1),
        Step("job", "whole"),
        Step("expect", "running", whole=1, within=3),
        terminate=10,
    ),
    "nothing-is-preempted-in-vain-or-against-a-budget": Script(
        2,
        [
            Step("service", "guarded", 2),
            Step("budget", "guarded", 2),
            running(guarded=2),
            MARK,
            Step("job", "toobig", 3, priority="high"),
            Step("job", "urgent", 2, priority="high"),
            wait(120),
            now("kept", "guarded"),
        ],
    ),
    "a-partial-restart-widens-and-keeps-its-nodes": Script(
        2,
        [
            Step("job", "train", 2, partial=True, **RESTARTS),
            running(train=2),
            MARK,
            Step("job", "other"),
            Step("fault", "train"),
            running(train=0),
            wait(120),
            now("running", other=0),
            Step("heal"),
            Step("expect", "returned", "train"),
        ],
    ),
    "a-big-job-keeps-what-it-has-gathered-through-a-crash": Script(
        3,
        [
            Step("job", "long"),
            running(long=1),
            Step("job", "big", 3),
            wait(5),
            Step("job", "small"),
            Step("restart", "extender", 5),
            wait(700),
            now("running", small=0),
            Step("finish", "long"),
            running(big=3),
        ],
    ),
    "a-stale-report-stops-no-new-pod": Script(
        1,
        [
            Step("job", "train", **RESTARTS),
            running(train=1),
            Step("fault", "train"),
            running(train=0),
            wait(5),
            Step("trouble", "operator", "configmaps", 40),
            Step("heal"),
            running(train=1),
            MARK,
            wait(60),
            now("kept", "train"),
        ],
    ),
    "reclaims-by-rounding-come-to-an-end": Script(
        4,
        [
            Step("job", "small", chips=2, queue="c"),
            Step("service", "web", 3, 4, queue="c"),
            Step("service", "big", 2, queue="b", kind="StatefulSet", terminate=20),
            Step("job", "wide", 3, queue="b"),
            wait(200),
            MARK,
            wait(200),
            now("kept", "small", "web", "big"),
        ],
        {
            "queues": {"a": {"guarantee": 8}, "b": {"deserved": 16}, "c": {"deserved": 16}},
            "queue": {"minRunSeconds": 5},
        },
    ),
    "a-new-operator-does-not-adopt-its-own-records": Script(
        3,
        [
            Step("service", "web", 2, **RESTARTS),
            running(web=2),
            MARK,
            Step("fault", "web"),
            Step("expect", "replaced", "web", 1),
            wait(5),
            Step("restart", "operator", 2),
            wait(40),
        ],
    ),
    "a-node-that-returns-ahead-of-its-lease-takes-pods": Script(
        1,
        [
            wait(12),
            Step("fault", 0, "dead"),
            wait(150),
            Step("job", "train", **RESTARTS),
            Step("heal"),
            running(train=1),
            MARK,
            wait(20),
            now("kept", "train"),
        ],
    ),
    "a-budget-protects-a-replica-through-its-restart": Script(
        1,
        [
            Step("service", "web", **RESTARTS),
            Step("budget", "web", 1),
            running(web=1),
            Step("job", "urgent", priority="high"),
            wait(5),
            MARK,
            Step("crash", "web"),
            Step("expect", "returned", "web"),
            wait(10),
            now("running", urgent=0),
        ],
    ),
    "a-restart-does-not-move-anothers-reservation": Script(
        5,
        [
            Step("job", "train", 3, **RESTARTS),
            running(train=3),
            Step("service", "web", chips=1),
            running(web=1),
            Step("job", "wide", 2),
            wait(5),
            Step("job", "later"),
            wait(2),
            MARK,
            Step("crash", "train"),
            Step("expect", "replaced", "train"),
            wait(15),
            now("running", later=0),
        ],
    ),
    "a-moving-gang-arrives": Script(
        3,
        [
            Step("job", "stays", priority="high"),
            Step("job", "mover", terminate=5, queue="a"),
            running(stays=1, mover=1),
            MARK,
            Step("move", "mover"),
            running(mover=0),
            Step("job", "wide", 2, priority="high", queue="b"),
            Step("expect", "replaced", "mover", within=20),
        ],
        {"queues": {"a": {"deserved": 8}, "b": {}}},
    ),
    "freed-chips-go-to-the-gang-that-evicted-for-them": Script(
        3,
        [
            Step("job", "stays", priority="high"),
            Step("job", "victim", 2, priority="low", terminate=6),
            running(stays=1, victim=2),
            Step("job", "evictor", 2),
            wait(1),
            Step("job", "wide", 3, priority="high"),
            Step("expect", "running", evictor=2, within=10),
        ],
    ),
    "a-borrower-makes-way-for-its-lender": Script(
        2,
        [
            Step("job", "first"),
            running(first=1),
            Step("job", "wide", 2),
            wait(4),
            Step("job", "borrower", preemptible=True, terminate=3),
            Step("job", "later"),
            running(borrower=1),
            Step("finish", "first"),
            Step("expect", "running", wide=2, within=15),
        ],
    ),
    "a-job-with-a-local-volume-preempts-on-its-node": Script(
        2,
        [
            Step("volume", "near", 1),
            Step("job", "resident", claim="near"),
            Step("job", "younger"),
            running(resident=1, younger=1),
            MARK,
            Step("job", "urgent", claim="near", priority="high"),
            running(urgent=1, resident=0),
            now("kept", "younger"),
        ],
    ),
    "a-sweep-loses-one-trial-to-a-fault": Script(
        1,
        [
            Step("job", "sweep", 4, 1, trials=9, **RESTARTS),
            running(sweep=4),
            MARK,
            Step("fault", "sweep"),
            Step("expect", "replaced", "sweep", pods=1),
            Step("finish", "sweep"),
            Step("expect", "ranks", "sweep", 4, 5, 6, 7),
        ],
    ),
    "a-ceiling-of-cpus-holds-through-a-restart": Script(
        4,
        [
            Step("cpu_ceiling", "team", 16),
            wait(1),
            Step("job", "first", 2, queue="team", cpus=8, **RESTARTS),
            running(first=2),
            Step("job", "second", queue="team", cpus=8),
            wait(2),
            MARK,
            Step("crash", "first"),
            Step("expect", "replaced", "first"),
            now("running", second=0),
        ],
    ),
    "an-edit-of-the-settings-loses-no-incident-or-reservation": Script(
        4,
        [
            Step("job", "first", 2, queue="team", **RESTARTS),
            running(first=2),
            Step("job", "second", 2, queue="team"),
            Step("job", "third", 2, queue="team"),
            wait(2),
            MARK,
            Step("crash", "first"),
            wait(1),
            Step("configure", queues={"team": {"capability": 32}}),
            Step("expect", "running", second=2, within=5),
            Step("expect", "returned", "first"),
            Step("configure", queues={"team": {"capability": 16}}),
            wait(1),
            Step("finish", "second"),
            wait(5),
            now("running", first=2, third=0),
        ],
        {"queues": {"team": {"capability": 16}}},
    ),
    "a-spare-is-lent-and-taken-back-on-short-notice": _big_run_loses_a_node(
        3,
        [
            Step("job", "plain", queue="b"),
            Step("job", "guest", queue="b", preemptible=True, terminate=600),
            running(guest=1),
            now("running", plain=0),
        ],
        Step("expect", "replaced", "big", within=20),
        Step("heal"),
        Step("expect", "running", guest=1),
        now("running", plain=0),
        Step("finish", "big"),
        running(plain=1),
        spares=1,
        # Queue `b` deserves nothing, so it has no claim to the spare.
        settings={"queues": {"a": {"deserved": 24}, "b": {}}},
    ),
    "a-spare-makes-way-for-a-queue-with-a-claim": Script(
        3,
        [
            Step("job", "big", 2, queue="a", spares=1),
            running(big=2),
            wait(3),
            Step("job", "owed", queue="b"),
            Step("expect", "running", big=2, owed=1, within=5),
        ],
        _shares(a=16, b=8),
    ),
    "a-job-does-not-wait-for-its-spares-and-gathers-them-later": Script(
        3,
        [
            *_singles("resident", 1),
            Step("job", "big", 2, spares=1),
            running(big=2),
            Step("job", "next"),
            wait(5),
            Step("finish", "resident0"),
            wait(5),
            now("running", next=0),
        ],
    ),
    "a-returning-gang-takes-preemptible-work-of-another-queue": _big_run_loses_a_node(
        3,
        _singles("guest", 1, queue="b", preemptible=True),
        Step("expect", "replaced", "big", within=15),
        settings=_shares(a=16, b=8),
    ),
    "a-returning-gang-clears-a-node-by-moving-a-small-job": _big_run_loses_a_node(
        4,
        _scattered(queue="b"),
        Step("expect", "replaced", "big", within=15),
        running(left=1, right=1),
    ),
    "a-waiting-gang-moves-only-what-is-movable": Script(
        2,
        [
            *_scattered(),
            MARK,
            Step("job", "whole"),
            wait(60),
            now("kept", "left", "right"),
        ],
    ),
    "a-waiting-gang-clears-a-movable-fragment": Script(
        2, [*_scattered(movable=True), Step("job", "whole"), running(whole=1, left=1, right=1)]
    ),
    "a-gang-keeps-its-chips-while-it-can-foreseeably-restart": Script(
        3,
        [
            Step("job", "big", 2, **RESTARTS),
            running(big=2),
            *_singles("resident", 1, run=200),
            MARK,
            Step("fault", "big"),
            Step("job", "guest", preemptible=True),
            wait(150),
            now("running", big=0, guest=0),
            Step("expect", "replaced", "big"),
        ],
        {"holds": {"seconds": 30}},
    ),
}
