"""What `npusched queue` shows, as plain data."""

import math

from npu_cli.accounting.periods import rfc3339
from npu_cli.views.outlook import Outlook, why_waiting
from npu_cluster.kube.api import Json
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start, Wait
from npu_core.scheduling.queues.accounts import Accounts, accounts_of
from npu_core.scheduling.queues.shares import Shares
from npu_core.scheduling.queues.tree import ROOT, chips_in
from npu_core.scheduling.wording import next_minute

TOTALS = ("share", "used", "borrowed", "wanted")


def queue_view(outlook: Outlook) -> Json:
    snapshot, tree = outlook.snapshot, outlook.snapshot.queues
    recent = outlook.memory.recent.advanced(outlook.now, {}, outlook.policy.half_life_seconds)
    accounts = accounts_of(snapshot, recent)
    # Parents come before their children, and those whose parent is missing come last.
    names = sorted(tree.queues, key=lambda name: tree.lineage.get(name, (name, "~"))[::-1])
    line = sorted(outlook.line, key=_needs_more_than_its_turn)
    return {
        "queues": [_queue(name, accounts) for name in names if name != ROOT],
        "waiting": [_waiting(place, each, outlook) for place, each in enumerate(line, 1)],
    }


def estimated_start(decision: Start | Wait, outlook: Outlook) -> str | None:
    """In RFC 3339, or None if it is unknown."""
    if isinstance(decision, Start):
        start = outlook.now
    elif (
        not reasons.is_in_line(decision.reason)
        or (found := outlook.forecast.starts.get(decision.waiting.gang.id)) is None
    ):
        return None
    else:
        start = next_minute(found)
    return rfc3339(start)


def _needs_more_than_its_turn(decision: Start | Wait) -> bool:
    return isinstance(decision, Wait) and not reasons.is_in_line(decision.reason)


def _queue(name: str, accounts: Accounts) -> Json:
    tree, kinds = accounts.tree, [accounts[resource] for resource in accounts.resources]
    queue, lineage = tree.queues[name], tree.lineage.get(name, ())
    resources = {shares.resource: _amounts(name, shares) for shares in kinds if lineage}
    closed = any(tree.queues[each].closed for each in lineage)
    return {
        "name": name,
        "parent": queue.parent,
        "state": "detached" if not lineage else "closed" if closed else "open",
        "weight": queue.weight,
        "priority": queue.priority,
        **{key: _plain(sum(each[key] for each in resources.values())) for key in TOTALS},
        "resources": resources,
        "ceilings": {
            resource: {"capability": most, "used": accounts[resource].used[name]}
            for resource, most in queue.capability.items()
            if resource in tree.host_limits
        },
    }


def _amounts(name: str, shares: Shares) -> Json:
    queue = shares.tree.queues[name]
    return {
        "deserved": chips_in(queue.deserved, shares.resource),
        "guarantee": chips_in(queue.guarantee, shares.resource),
        "capability": chips_in(queue.capability, shares.resource),
        "share": _plain(shares.entitled[name]),
        "used": _plain(shares.used[name]),
        "borrowed": _plain(shares.borrowed(name)),
        "wanted": _plain(shares.waiting[name]),
        "recentUse": _plain(shares.recent[name]),
    }


def _waiting(position: int, decision: Start | Wait, outlook: Outlook) -> Json:
    gang = decision.waiting.gang
    return {
        "job": gang.id,
        "namespace": gang.namespace,
        "name": gang.name,
        "queue": outlook.snapshot.queues.resolve(decision.waiting.queue, gang.namespace),
        "position": position,
        "estimatedStart": estimated_start(decision, outlook),
        "priority": gang.priority,
        "chips": _plain(decision.waiting.chips),
        "timeLimit": gang.time_limit or None,
        "reason": why_waiting(decision),
    }


def _plain(chips: float) -> float:
    return math.floor(chips) if chips == math.floor(chips) else round(chips, 1)
