"""Who may use the chips that a waiting gang has gathered."""

from collections.abc import Container, Mapping
from dataclasses import replace

from npu_core.nodes import Node, Reservation, Tenant, chips_of, occupy, vacate
from npu_core.shapes import Shape
from npu_core.snapshot import Snapshot
from npu_core.workloads import Gang


def may_borrow(gang: Gang, gathered: Reservation, now: float) -> bool:
    """A preemptible gang may at any time. Another may if it ends before the chips are needed."""
    return gang.preemptible or 0 < gang.time_limit <= gathered.needed - now


def standing_loans(
    loans: Mapping[str, str], snapshot: Snapshot, waiting: Container[str]
) -> dict[str, str]:
    """A loan outlives its reservation, for as long as the lender waits and the borrower stays."""
    standing = {borrower: lender for borrower, lender in loans.items() if lender in waiting}
    if standing.keys() <= snapshot.running.keys():
        return standing
    # A gang that has been promised chips is on the nodes before it runs.
    present = {tenant.job for node in snapshot.nodes.values() for tenant in node.tenants}
    return {borrower: lender for borrower, lender in standing.items() if borrower in present}


def as_occupied(node: Node, viewer: str) -> Node:
    """The node with a tenant on the reserved chips of each other gang that is coming back.

    The gang `viewer` then waits for those chips, or evicts their holder, just as if it ran.
    """
    away = [each for each in node.reservations if each.is_allocation and not each.serves(viewer)]
    if not away:
        return node
    # The holders' old pods are about to end, which must not make the chips look nearly free.
    holders = {each.holder for each in away}
    node = vacate(node, [t for t in node.tenants if t.terminating and t.job in holders])
    usable = node.free | node.draining | chips_of(node.tenants)
    stand_ins = (
        Tenant(f"{each.holder} (away)", each.holder, Shape(), each.chips[node.name] & usable)
        for each in away
    )
    others = tuple(each for each in node.reservations if each not in away)
    return replace(occupy(node, stand_ins), reservations=others)
