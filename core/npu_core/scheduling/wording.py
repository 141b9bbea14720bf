"""The words for every reason to wait, shared by Events, pod conditions and the CLI."""

from collections.abc import Sequence

from npu_core.placement.filters.verdicts import counted
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Wait
from npu_core.text import utc
from npu_core.workloads import Gang

NAMED_VICTIMS = 5
_SMALL_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def describe(reason: reasons.Reason) -> str:
    match reason:
        case reasons.Invalid(problem):
            return problem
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
        case reasons.Obstructed(pod, message):
            return f"Whatever NPUs are free, kube-scheduler refuses pod {pod}. {message}".strip()
        case reasons.Evicting(gangs):
            who = counted(gangs, "preempted job") if gangs else "stopping pods"
            return f"It waits for the NPUs of {who} to be released."
        case reasons.NoRoom(refusal, hold):
            if not hold:
                return refusal.reason
            nodes = counted(len(hold.chips), "node")
            return f"{refusal.reason} NPUs on {nodes} are held for it until {utc(hold.until)}."


def describe_wait(wait: Wait) -> str:
    """The reason, and the gang's place in the line if that is why it waits."""
    text = describe(wait.reason)
    return f"{text} {jobs_ahead(wait.ahead).capitalize()}." if wait.ahead else text


def jobs_ahead(count: int) -> str:
    number = _SMALL_NUMBERS[count] if count < len(_SMALL_NUMBERS) else str(count)
    return f"{number} {'job is' if count == 1 else 'jobs are'} ahead of it"


def preempting(beneficiary: Gang, victims: Sequence[Gang]) -> str:
    """Jobs of other namespaces are counted but not named, since their names are private."""
    own = [victim.name for victim in victims if victim.namespace == beneficiary.namespace]
    names = [f"{beneficiary.namespace}/{name}" for name in dict.fromkeys(own)]
    text = f"Stopping {counted(len(victims), 'job')} of lower priority"
    more = ", ..." if len(names) > NAMED_VICTIMS or len(own) < len(victims) else ""
    return f"{text}: {', '.join(names[:NAMED_VICTIMS])}{more}" if names else text
