"""Whether a gang starts now. The cycle and the extender's newcomers both ask this."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_core.nodes import Node, Reservation, chips_of
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.queues.accounts import Accounts
from npu_core.scheduling.queues.ceilings import Ceilings
from npu_core.scheduling.queues.terms import why_too_long
from npu_core.scheduling.reasons import Reason
from npu_core.snapshot import Waiting

# Finds nodes for a request. Callers differ in which nodes they search, and how quickly.
Place = Callable[[Request], Plan | Refusal]


def admit(
    waiting: Waiting, ceilings: Ceilings, nodes: Mapping[str, Node], place: Place, now: float
) -> Start | Reason:
    """Changes nothing. Whoever acts on a `Start` assumes its plan and charges its queue."""
    accounts, gang = ceilings.accounts, waiting.gang
    reservation = accounts.reservation_for(gang.id)
    if waiting.cannot_start:
        return waiting.cannot_start
    # A gang that is coming back was admitted before, so it returns even to a closed queue.
    admitted = reservation and reservation.is_allocation and not _is_anew(waiting, reservation)
    # No queue holds up a node check, since the node serves none of them until it has passed.
    exempt = waiting.request.checks_node
    if not (admitted or exempt) and (problem := _why_refused(waiting, accounts)):
        return reasons.WrongQueue(problem)
    if waiting.pause and not (exempt or (reservation and reservation.is_allocation)):
        return reasons.Paused(waiting.pause)
    if now < waiting.not_before:
        return reasons.BackingOff(waiting.not_before)
    if reservation and _is_still_releasing(reservation, nodes):
        return reasons.Releasing()
    answer = place(waiting.request) if exempt else _place_in_quota(waiting, ceilings, nodes, place)
    if isinstance(answer, Plan):
        return Start(waiting, answer, accounts.queue_of(waiting) if accounts.tree.defined else "")
    return reasons.NoRoom(answer) if isinstance(answer, Refusal) else answer


def _why_refused(waiting: Waiting, accounts: Accounts) -> str | None:
    refusal = accounts.refusal(waiting.queue, waiting.gang.namespace)
    return refusal.reason if refusal else why_too_long(waiting.gang, accounts.tree)


def _place_in_quota(
    waiting: Waiting, ceilings: Ceilings, nodes: Mapping[str, Node], place: Place
) -> Plan | Refusal | Reason:
    """Plan outside the pools that are full for its queue, and first on its booked nodes."""
    if reason := ceilings.blocking(waiting):
        return reason
    request, accounts = waiting.request, ceilings.accounts
    if full := ceilings.full_pools(waiting):
        request = replace(request, options=replace(request.options, full_pools=frozenset(full)))
    booked = accounts.booked.nodes_of.get(accounts.queue_of(waiting))
    if not booked or not waiting.resource:
        return place(request)
    answer = None
    if not accounts.reservation_for(waiting.gang.id):  # else it has chips to go to
        answer = place(replace(request, options=replace(request.options, only_booked=True)))
        request = replace(request, avoid=request.avoid | (nodes.keys() - booked))
    answer = answer if isinstance(answer, Plan) else place(request)
    return (ceilings.blocking(waiting, answer) or answer) if isinstance(answer, Plan) else answer


def _is_anew(waiting: Waiting, reservation: Reservation) -> bool:
    """Whether these are a service's new pods, which may be unlike the old ones in any way."""
    return reservation.purpose == "replacement" and not waiting.admitted_to


def _is_still_releasing(reservation: Reservation, nodes: Mapping[str, Node]) -> bool:
    """Whether old pods still have chips that the gang's ranks are to go to.

    Planning meanwhile would scatter healthy ranks over other nodes.
    """
    for name in set(reservation.layout.values()).difference(reservation.avoid):
        node, kept = nodes.get(name), reservation.chips.get(name, 0)
        if node and not node.withheld:
            leaving = chips_of(tenant for tenant in node.tenants if tenant.terminating)
            if (leaving | node.draining) & kept:
                return True
    return False
