"""The smallest change that would start a waiting gang."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from npu_core.nodes import Node, vacate
from npu_core.options import quoted
from npu_core.placement.explain.advice import smallest_change
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.plans import Plan
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Decisions, Wait
from npu_core.scheduling.queues import keys
from npu_core.scheduling.requests import what_if
from npu_core.scheduling.search_budget import quick
from npu_core.scheduling.wording import describe_amount, jobs_ahead
from npu_core.snapshot import Snapshot, Transaction


def advise(
    snapshot: Snapshot,
    decisions: Decisions,
    waits: Iterable[Wait],
    policy: PlacementPolicy,
    most: float = math.inf,
) -> dict[str, str]:
    """By gang id. It searches for at most `most` sorts of gang, and leaves the others out."""
    transaction = Transaction(snapshot)
    for start in decisions.starts:
        transaction.assume(start.request, start.plan)
    searched: dict[tuple[int, bool, str], str] = {}
    advice = {}
    for wait in waits:
        gang, reason = wait.waiting.gang, wait.reason
        key = wait.waiting.signature, bool(wait.ahead), "" if wait.ahead else gang.id
        if isinstance(reason, reasons.AtCeiling):
            advice[gang.id] = _under_ceiling(reason)
        elif isinstance(reason, reasons.NoRoom):
            if key not in searched and len(searched) < most:
                searched[key] = _for_room(wait, transaction.nodes, policy)
            turn = f"Wait for its turn: {jobs_ahead(wait.ahead)}." if wait.ahead else ""
            advice[gang.id] = searched.get(key) or turn
    return advice


def _for_room(wait: Wait, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str:
    """Empty if others are ahead, and it would fit once they and all running gangs had ended."""
    request = wait.waiting.request
    if wait.ahead:
        emptied = {
            name: vacate(node, [each for each in node.tenants if each.job != request.job])
            for name, node in nodes.items()
        }
        emptied = {name: replace(node, reservations=()) for name, node in emptied.items()}
        if isinstance(plan(what_if(request), emptied, quick(policy)), Plan):
            return ""
    return smallest_change(request, nodes, policy)


def _under_ceiling(reason: reasons.AtCeiling) -> str:
    queue, most, guarantees, key = reason.ceiling
    if reason.behind:
        return "Wait for its turn: an earlier job has been waiting for the same room."
    if guarantees:
        return "Wait for other jobs to end, or ask an administrator for a guarantee."
    user = keys.split(key)[1]
    setting = "perUser" if user else "capability"
    if reason.chips > most:
        amount = describe_amount(key, reason.chips)
        return f"Ask an administrator to raise the {setting} of {quoted(queue)} to {amount}."
    whose = f"{quoted(user)} in {quoted(queue)}" if user else quoted(queue)
    return f"Wait for jobs of {whose} to end, or ask an administrator to raise its {setting}."
