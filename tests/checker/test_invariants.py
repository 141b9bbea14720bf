"""Each of the checker's verdicts, beside the nearest history that deserves none."""

import pytest

from npu_sandbox.checker.invariants import Checker
from tests.checker.steps import NPU, pod, schedule, stored

SHARE = "huawei.com/scheduler.softShareDev."
NO_CLAIM = {"conditions": [{"message": 'persistentvolumeclaim "dta" not found'}]}


def state(job, cause="", target="", total=0, **more):
    incident = cause and {"cause": cause, "members": [{"uid": target, "target": True}]}
    value = {"job_id": job, "total": total, "charged": 0, "incident": incident, **more}
    return stored(job, "state.json", value, {"npusched.io/job-state": "true"})


def share(name, cores, policy="elastic"):
    return pod(name, "n", notes={f"{SHARE}aicoreQuota": str(cores), f"{SHARE}policy": policy})


def cap_default_at_one_chip(checker, _):
    checker.queues = {"default": {"capability": 1}}


def protect(checker, _):
    checker.protect("a")


WAITS = pod("b/new-0", priority=9)
KEPT = schedule({"n": 0b1})
OLD, BESIDE = pod("a/old-0", "n"), pod("a/other-0", "n", (1,))
OLD_GOES = pod("a/old-0", "n", gone=True)
BROKEN = stored(
    "mindx-dl-deviceinfo-n",
    "DeviceInfoCfg",
    {"DeviceInfo": {"DeviceList": {f"{NPU}-Unhealthy": "Ascend910-0"}}},
)
RECORDS = stored(
    "job-reschedule-reason", "recent-reschedule-records", {"a/web": {"TotalRescheduleTimes": 2}}
)
PAIR = {"npusched.io/gang-size": "2"}
STAGED = PAIR | {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
BOTH = ["a/old-0", "a/other-0"]

HISTORIES = {
    "soft shares that fit": ([share("a/x", 60), share("a/y", 40)], []),
    "soft shares that do not": ([share("a/x", 60), share("a/y", 41)], [1]),
    "soft shares of two policies": ([share("a/x", 10), share("a/y", 10, "best-effort")], [1]),
    "a soft share of a whole pod's chip": ([OLD, share("a/y", 10)], [1]),
    "physical ids count, not logical ones": (
        [
            pod(name, "n", notes={"huawei.com/npu": logical, "huawei.com/AscendReal": "npu-9"})
            for name, logical in (("a/x", "npu-0"), ("a/y", "npu-1"))
        ],
        [1],
    ),
    "a first stage binds alone": (
        [pod("a/x-0", notes=STAGED), pod("a/x-0", "n", notes=STAGED)],
        [],
    ),
    "half a gang binds alone": ([pod("a/x-0", notes=PAIR), pod("a/x-0", "n", notes=PAIR)], [2]),
    "half a stage binds alone": (
        [pod("a/x-0", notes=STAGED), pod("a/x-1", notes=STAGED), pod("a/x-0", "n", notes=STAGED)],
        [2],
    ),
    "replicas' incidents add up": (
        [state("a/web", total=1), state("a/web:1", total=1, workload="a/web"), RECORDS],
        [],
    ),
    "replicas' incidents fall short": ([state("a/web", total=1), RECORDS], [3]),
    "an unlabelled job is restarted": (
        [OLD, BROKEN, state("a/old", "CardUnhealthy", "a/old-0"), OLD_GOES],
        [4],
    ),
    "it is drained from a broken node": (
        [OLD, BROKEN, OLD_GOES, state("a/old", "Drained", "a/old-0")],
        [],
    ),
    "it is preempted there": ([OLD, BROKEN, WAITS, schedule({"n": 1}, ["a/old-0"]), OLD_GOES], []),
    "chips are kept for a waiting gang": ([WAITS, KEPT, KEPT, KEPT, KEPT], []),
    "for a gang that has gone": ([WAITS, KEPT, pod("b/new-0", gone=True), KEPT, KEPT, KEPT], [5]),
    "while the extender is down": ([WAITS, KEPT, pod("b/new-0", gone=True), OLD, BESIDE], []),
    "for one without its volume": ([pod("b/new-0", status=NO_CLAIM), *[KEPT] * 4], [5]),
    "although only another gang waits": (
        [pod("b/new-0", "n"), pod("b/else-0"), *[KEPT] * 4],
        [5],
    ),
    "past their end": ([WAITS, *[schedule({"n": 1}, until=15)] * 4], [5]),
    "without an end": ([WAITS, schedule({"n": 1}, until=None)], [5]),
    "the one in the way is preempted": ([OLD, BESIDE, WAITS, schedule({"n": 1}, BOTH[:1])], []),
    "and its neighbour too": ([OLD, BESIDE, WAITS, schedule({"n": 1}, BOTH)], [6]),
    "whose CPUs may be needed": (
        [OLD, BESIDE, pod("b/new-0", priority=9, cpu=8), schedule({"n": 1}, BOTH)],
        [],
    ),
    "both are in the way": ([OLD, BESIDE, WAITS, schedule({"n": 0b11}, BOTH)], []),
    "and one stays": ([OLD, BESIDE, WAITS, schedule({"n": 0b11}, BOTH[:1])], [6]),
    "no chips are kept": ([OLD, WAITS, schedule(None, BOTH[:1])], [6]),
    "for a gang without its volume": (
        [OLD, pod("b/new-0", priority=9, status=NO_CLAIM), schedule({"n": 1}, BOTH[:1])],
        [6],
    ),
    "by an equal": ([OLD, pod("b/new-0"), schedule({"n": 1}, BOTH[:1])], [6]),
    "an equal reclaims": (
        [OLD, pod("b/new-0"), schedule({"n": 1}, BOTH[:1], cause="Reclaimed")],
        [],
    ),
    "an order reaches into another namespace": (
        [OLD, WAITS, schedule({"n": 1}, BOTH[:1], gang="c/old")],
        [7],
    ),
    "an incident does": ([OLD, state("c/old", "pod-failed", "a/old-0")], [7]),
    "a queue at its ceiling": ([cap_default_at_one_chip, pod("a/x-0"), pod("a/x-0", "n")], []),
    "over it": ([cap_default_at_one_chip, OLD, pod("a/x-0"), pod("a/x-0", "m")], [8]),
    "a bystander loses a pod": ([protect, OLD, OLD_GOES], [7]),
    "to a preemption": ([protect, OLD, WAITS, OLD_GOES, schedule({"n": 1}, BOTH[:1])], []),
    "to its own incident": ([protect, OLD, state("a/old", "pod-failed", "a/old-0"), OLD_GOES], []),
}


@pytest.mark.parametrize(("steps", "broken"), HISTORIES.values(), ids=list(HISTORIES))
def test_verdict(steps, broken):
    checker = Checker()
    for number, step in enumerate(steps):
        step(checker, 10 * number)
    assert [each.invariant for each in checker.violations(1000)] == broken
