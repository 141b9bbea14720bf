"""The words for every reason to wait, shared by Events, pod conditions and the CLI."""

import math
from collections.abc import Collection, Sequence

from npu_core.options import quoted
from npu_core.orders import IDLE, OVERRAN, PREEMPTED, RECLAIMED, YIELDED
from npu_core.placement.reasons import counted
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Wait
from npu_core.scheduling.forecast import Forecast
from npu_core.scheduling.queues import keys
from npu_core.steering import Pause, Top
from npu_core.text import utc
from npu_core.workloads import Gang

NAMED_VICTIMS = 5
_CAUSES = {
    PREEMPTED: "of lower priority",
    RECLAIMED: "on borrowed NPUs",
    OVERRAN: "past the time limit",
    YIELDED: "marked preemptible",
    IDLE: "with unused NPUs",
}
_UNITS = {"cpu": 1000, "memory": 2**30}
_SMALL_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def describe(reason: reasons.Reason) -> str:
    match reason:
        case (
            reasons.Invalid(problem) | reasons.WrongQueue(problem) | reasons.ClaimNotReady(problem)
        ):
            return problem
        case reasons.Paused(pause):
            return describe_pause(pause)
        case reasons.Stopped(suspended):
            return f"Its job is {'suspended' if suspended else 'over'}."
        case reasons.Restarting():
            return "Its old pods are being stopped."
        case reasons.Releasing():
            return "The NPUs held for it are still being released."
        case reasons.BackingOff(until):
            return f"It keeps crashing, so it waits until {utc(until)}."
        case reasons.Incomplete(existing, size, gated):
            more = f", and {gated} are gated" if gated else ""
            return f"The gang is incomplete: {existing} of {size} pods exist{more}."
        case reasons.RefusedByScheduler(pod, message):
            return f"Whatever NPUs are free, kube-scheduler refuses pod {pod}. {message}".strip()
        case reasons.Evicting(gangs):
            who = counted(gangs, "preempted job") if gangs else "stopping pods"
            return f"It waits for the NPUs of {who} to be released."
        case reasons.BindingRefused(message):
            return f"The API server refuses to bind its pods, so other jobs go first: {message}"
        case reasons.AtCeiling() | reasons.NoRoom():
            return _lack_of_room(reason)


def _lack_of_room(reason: reasons.AtCeiling | reasons.NoRoom) -> str:
    if isinstance(reason, reasons.NoRoom):
        if not (kept := reason.reservation):
            return reason.refusal.reason
        nodes = counted(len(kept.chips), "node")
        return f"{reason.refusal.reason} NPUs on {nodes} are held for it until {utc(kept.until)}."
    queue, most, guarantees, key = reason.ceiling
    amount, user = describe_amount(key, most), keys.split(key)[1]
    limit = f"Queue {quoted(queue)} has a capability of {amount}"
    if guarantees:
        limit = f"Other queues' guarantees leave {amount} to share"
    elif user:
        limit = f"Queue {quoted(queue)} allows user {quoted(user)} {amount} (perUser)"
    needs = _figure(key, reason.chips)
    if reason.chips > most:
        return f"{limit}, and it needs {needs}. Ask for fewer, or use another queue."
    if reason.behind:
        return f"{limit}, and what is left of them is kept for a job ahead of it."
    return f"{limit}, and too many of them are in use for its {needs}."


def describe_pause(pause: Pause) -> str:
    why = f": {quoted(pause.reason)}" if pause.reason else ""
    return (
        f"An administrator paused scheduling at {utc(pause.at)}{why}. "
        "No new job starts until `npusched resume`."
    )


def describe_top(top: Top) -> str:
    who = f"Administrator {quoted(top.by)}" if top.by else "An administrator"
    return f"{who} put it first in line."


def describe_amount(key: str, amount: float) -> str:
    figure, (base, _) = _figure(key, amount), keys.split(key)
    if key == "memory":
        return f"{figure} GiB of memory"
    where = f" on {base}" if keys.is_pool(base) else ""
    return f"{figure} {'CPU' if key == 'cpu' else 'NPU'}{'' if figure == '1' else 's'}{where}"


def _figure(key: str, amount: float) -> str:
    return f"{amount / _UNITS.get(key, 1):g}"


def describe_wait(wait: Wait, private: bool = True) -> str:
    """The reason, and the gang's place in the line if that is why it waits.

    If `private`, nothing of another namespace is named.
    """
    reason, text = wait.reason, describe(wait.reason)
    if isinstance(reason, reasons.NoRoom | reasons.AtCeiling) and reason.budgets:
        own = f"{wait.waiting.gang.namespace}/"
        names = [name for name in reason.budgets if not private or name.startswith(own)]
        which = f"Disruption budget {names[0]}" if names else "A disruption budget"
        text += f" {which} forbids the eviction that would make room."
    if wait.waiting.top:
        text += f" An administrator put it first in line at {utc(wait.waiting.top)}."
    return f"{text} {jobs_ahead(wait.ahead).capitalize()}." if wait.ahead else text


def describe_estimate(forecast: Forecast, gang: str) -> str:
    """For a gang that needs only its turn."""
    if (start := forecast.starts.get(gang)) is not None:
        return f"It should start by {utc(next_minute(start))}, unless more urgent jobs arrive."
    if gang in forecast.doubted:
        return (
            "Its start time is unknown: it also depends on rules that only kube-scheduler checks."
        )
    if not forecast.complete:
        return "Its start time is unknown: it is too far back in the line to work out."
    return "Its start time is unknown: no time limits say when enough NPUs will be free."


def next_minute(time: float) -> float:
    return math.ceil(time / 60) * 60.0


def jobs_ahead(count: int) -> str:
    number = _SMALL_NUMBERS[count] if count < len(_SMALL_NUMBERS) else str(count)
    return f"{number} {'job is' if count == 1 else 'jobs are'} ahead of it"


def preempting(
    beneficiary: Gang, victims: Sequence[Gang], causes: Collection[str] = (PREEMPTED,)
) -> str:
    """Jobs of other namespaces are counted but not named, since their names are private."""
    own = [victim.name for victim in victims if victim.namespace == beneficiary.namespace]
    names = [f"{beneficiary.namespace}/{name}" for name in dict.fromkeys(own)]
    grounds = " or ".join(words for cause, words in _CAUSES.items() if cause in causes)
    text = f"Stopping {counted(len(victims), 'job')} {grounds}"
    more = ", ..." if len(names) > NAMED_VICTIMS or len(own) < len(victims) else ""
    return f"{text}: {', '.join(names[:NAMED_VICTIMS])}{more}" if names else text
