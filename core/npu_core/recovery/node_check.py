"""The check that a node owes after a fault, a quarantine or a drain."""

from dataclasses import dataclass, replace

from npu_core.recovery.policy import RecoveryPolicy, doubled

ALL_CHIPS = -1


@dataclass(frozen=True, slots=True)
class Check:
    chips: int = 0  # the node is withheld while one of these would otherwise be fit for use
    since: float = 0.0  # tells attempts apart: only a pod that was made for this one counts
    failures: int = 0  # in a row
    retry: float = 0.0  # no new attempt before then
    problem: str = ""  # why the last one failed


def owed(check: Check, chips: int, now: float, policy: RecoveryPolicy) -> Check:
    """A new doubt voids the attempt that is under way."""
    if not (chips and policy.checks_nodes):
        return check
    return replace(check, chips=check.chips | chips, since=now)


def passed(check: Check, left_out: int, now: float) -> Check:
    """Chips that were faulty or quarantined during the attempt still owe one."""
    return Check(left, now) if (left := check.chips & left_out) else Check()


def failed(check: Check, problem: str, now: float, policy: RecoveryPolicy) -> Check:
    pause = doubled(policy.cool_down, check.failures, policy.max_cool_down)
    return Check(check.chips, now, check.failures + 1, now + pause, problem)
