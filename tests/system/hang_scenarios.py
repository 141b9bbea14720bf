"""Named scripts for hangs, and for restarts by hand."""

from tests.system.scenarios import MARK, RESTARTS, now, running, wait
from tests.system.steps import Script, Step

QUICK = {"hangs": {"startUpSeconds": 20}}
TIMED = RESTARTS | {"hang": 30}


def _run(*steps, nodes=3, settings=QUICK, **options):
    """A job of two nodes is past its start-up."""
    start = [Step("job", "big", 2, **options), running(big=2), wait(30), MARK]
    return Script(nodes, [*start, *steps], settings)


def _recorded(*causes, charged):
    return Step("expect", "recorded", "big", causes, charged)


HANG, KEPT, RETURNED = Step("hang", "big"), now("kept", "big"), Step("expect", "returned", "big")

SCENARIOS = {
    "a-hung-gang-restarts-on-its-chips-and-fails-when-its-budget-is-spent": _run(
        Step("job", "next", 2),
        *(HANG, wait(29), KEPT, RETURNED, _recorded("Hung", charged=1), now("running", next=0)),
        *(MARK, HANG, Step("expect", "failed", "big", within=90), running(next=2)),
        **TIMED | {"retries": 1},
    ),
    "a-hang-without-a-timeout-is-only-told": _run(
        HANG, Step("expect", "told", "big", "Hung"), wait(60), KEPT, **RESTARTS
    ),
    "a-hang-timeout-without-retries-is-told-and-ignored": _run(
        now("told", "big", "HangTimeoutIgnored"), HANG, wait(60), KEPT, faults="grace", hang=10
    ),
    "ranks-that-wait-for-a-checkpoint-are-not-hung": _run(
        Step("hang", "big", waiting_for=0), wait(90), KEPT, **TIMED
    ),
    "a-hang-that-passes-starts-its-timeout-anew": _run(
        *(HANG, wait(20), Step("heal"), Step("expect", "told", "big", "HangOver")),
        *(HANG, wait(29), KEPT, RETURNED),
        **TIMED,
    ),
    "a-new-operator-restarts-a-hung-gang-no-sooner": _run(
        HANG, wait(20), Step("restart", "operator", 1), wait(45), KEPT, RETURNED, **TIMED
    ),
    "an-idle-server-is-not-hung": Script(
        1,
        [
            *(Step("service", "web", **TIMED), running(web=1), MARK),
            *(Step("hang", "web"), wait(90), now("kept", "web")),
        ],
        QUICK,
    ),
    "a-hung-trial-with-no-retry-left-ends-alone": Script(
        1,
        [
            Step("job", "sweep", 2, 2, trials=4, **TIMED | {"retries": -1}),
            *(running(sweep=2), MARK, Step("hang", "sweep", waiting_for=0)),
            Step("expect", "replaced", "sweep", pods=1, within=120),
        ],
        QUICK,
    ),
    "a-restart-by-hand-keeps-the-chips-that-another-gang-waits-for": _run(
        *(Step("job", "next", 2), wait(5), Step("restart_job", "big"), RETURNED),
        *(_recorded("Restarted", charged=0), now("running", next=0)),
        nodes=2,
        partial=True,
        **RESTARTS,
    ),
    "a-restart-by-hand-avoids-a-node-by-taking-a-spare": _run(
        *(Step("job", "next"), wait(5), Step("restart_job", "big", avoid=1)),
        *(Step("expect", "replaced", "big"), now("left", "big", 1)),
        Step("expect", "avoided", 1),
        spares=1,
    ),
    "a-move-keeps-the-chips-that-another-gang-waits-for": _run(
        *(Step("job", "next"), wait(5), Step("move", "big", 1)),
        *(Step("expect", "replaced", "big"), now("left", "big", 1)),
        spares=1,
    ),
    "a-restart-with-nowhere-to-go-is-withdrawn": _run(
        *(Step("job", "other"), running(other=1), Step("restart_job", "big", avoid=1)),
        *(_recorded("Restarted", charged=0), wait(5), Step("finish", "other"), wait(30), KEPT),
    ),
}
