"""Gangs that are short of pods without a fault of ours to handle: completed, or released.

A gang gets that way when its Bindings were cut short, or when someone else removed one of its
pods, as `kubectl drain` does.
"""

from dataclasses import replace

from npu_core.recovery import reservations
from npu_core.recovery.judging import is_whole, member_of
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.scope import (
    clusterd_recovers,
    never_widens,
    replacements,
    restarts_in_part,
    runs_around,
    widenings,
)
from npu_core.recovery.situation import Situation
from npu_core.recovery.state import INCOMPLETE, ROLLED_BACK, GangState
from npu_core.workloads import Gang, Pod

GANG_BIND = "npusched.io/gang-bind"  # `<when its newest pod was created>/<how many there were>`

Release = tuple[float, dict[str, str]]  # when, and pod UID -> cause


def lost_pods(situation: Situation) -> list[Pod]:
    """Those that someone has removed since the last decision."""
    gang, before = situation.gang, situation.before
    if not before or before.uid != gang.uid:
        return []
    staying = {pod.uid for pod in gang.pods if pod.phase == "Succeeded" or not pod.terminating}
    return [pod for pod in before.bound if pod.uid not in staying]


def after_loss(state: GangState, situation: Situation, policy: RecoveryPolicy) -> GangState:
    """Remember where the ranks were and whether a drain took them."""
    gang, before = situation.gang, situation.before
    if not before or not gang.owner or state.incident or not (lost := lost_pods(situation)):
        return state
    members = [member_of(pod, before) for pod in before.bound]
    drained = any(situation.is_cordoned(pod.node) for pod in lost)
    if drained and gang.bound and not (is_whole(gang) or gang.suspended):
        state = replace(state, displaced=True)
    # A service's replicas come and go all day, and that should cost no writes.
    return reservations.remembering(state, gang, members, policy) if gang.alone else state


def releases(state: GangState, gang: Gang, policy: RecoveryPolicy) -> list[Release]:
    """Which pods to stop, and when, if the gang stays short. Needs `state.short_since`."""
    everyone = [pod.uid for pod in gang.bound]
    # Times are whole seconds, so a drained pod's quick replacement can look left behind too.
    if not state.displaced and is_half_bound(gang):
        return [(state.short_since + policy.rollback_after, dict.fromkeys(everyone, ROLLED_BACK))]
    options, waiting = gang.options, replacements(gang)
    if never_widens(options) or clusterd_recovers(options):
        return []
    watched = options.fault_scheduling != "off"
    if not (state.displaced or (watched and _was_larger(gang))):
        return [
            (state.short_since + policy.release_after_seconds, dict.fromkeys(everyone, INCOMPLETE))
        ]
    found, ranks = [], [gang.ranks.get(pod.uid, -1) for pod in waiting]
    for step in widenings(gang, policy):
        pods = runs_around(gang, ranks, step.run) if restarts_in_part(gang, waiting) else None
        if pods or not step.run:
            uids = [pod.uid for pod in pods] if pods else everyone
            found.append((state.short_since + step.after, dict.fromkeys(uids, INCOMPLETE)))
    return found


def is_short(state: GangState, gang: Gang) -> bool:
    """Whether some pods have chips that they cannot use, because other pods of the gang wait.

    A gang that was scaled up has lost nothing, so its running pods are left in peace.
    """
    if not gang.bound or not replacements(gang) or is_whole(gang):
        return False
    if any(pod.terminating and pod.node for pod in gang.pods):
        return False  # their chips may be just what the replacements wait for
    staged = any(role.stage or role.stagger > 1 for role in gang.roles)
    return staged or state.displaced or _was_larger(gang)


def _was_larger(gang: Gang) -> bool:
    present = len(gang.bound) + sum(pod.phase == "Succeeded" for pod in gang.pods)
    return any(size > present for _, size in _batches(gang))


def is_half_bound(gang: Gang) -> bool:
    """Whether the gang has had one batch of Bindings, and pods of that batch still wait."""
    if len(batches := _batches(gang)) != 1:
        return False
    ((began, size),) = batches
    left_behind = sum(pod.waiting and pod.created <= began for pod in gang.pods)
    bound = sum(bool(pod.node) for pod in gang.pods)
    return left_behind > 0 and bound + left_behind == size


def _batches(gang: Gang) -> set[tuple[int, int]]:
    texts = {pod.annotations.get(GANG_BIND, "") for pod in gang.pods if pod.node}
    pairs = (text.partition("/")[::2] for text in texts)
    return {(_number(began), _number(size)) for began, size in pairs}


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= 12 else 0
