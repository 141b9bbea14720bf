"""Shrinking an elastic gang to the hardware that is left, and growing it back."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache

from npu_core.nodes import Node
from npu_core.options import Options
from npu_core.orders import GROWN, SHRUNK
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.topology.runs import runs_of
from npu_core.plans import Member, Plan, Request
from npu_core.recovery.judging import is_whole
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.situation import OwnerStatus
from npu_core.recovery.state import GangState
from npu_core.scheduling.queues.ceilings import Ceilings
from npu_core.shapes import host_amounts
from npu_core.snapshot import MoveRequest, Waiting
from npu_core.workloads import Gang, chips_for


def is_elastic(gang: Gang, owner: OwnerStatus) -> bool:
    """Under `elastic-training`, ClusterD does without the missing ranks and needs their pods."""
    in_place = "elastic-training" in gang.options.recover_strategies
    return gang.options.elastic and owner.resizable and not in_place and bool(gang.seats)


def shrink_request(
    waiting: Waiting, state: GangState, now: float, policy: RecoveryPolicy
) -> MoveRequest | None:
    """For a gang that was stopped, for whatever cause, and has waited long enough at its size."""
    gang, record = waiting.gang, state.unfolding
    if not (record and record.deleted) or gang.bound or waiting.cannot_start:
        return None
    if now < max(record.deleted, waiting.not_before) + policy.shrink_after_seconds:
        return None
    return MoveRequest(gang, SHRUNK, sizes=range(gang.options.min_replicas, gang.size))


def growth_request(
    gang: Gang, state: GangState, full_size: int, now: float, policy: RecoveryPolicy
) -> MoveRequest | None:
    """For a gang that was made smaller, and has run long enough since its last restart."""
    last = max((max(record.detected, record.running) for record in state.records), default=0.0)
    if full_size <= gang.replicas or state.unfolding or not is_whole(gang):
        return None
    sizes = range(gang.replicas + 1, full_size + 1)
    due = now >= last + policy.grow_after_seconds
    return MoveRequest(gang, GROWN, tuple(gang.bound), sizes=sizes) if due else None


def admitted_sizes(request: MoveRequest, named: str, ceilings: Ceilings) -> range:
    """Those of the request's sizes at which the gang stays under its queue's ceilings."""
    gang, accounts, shape = request.gang, ceilings.accounts, request.gang.seats[0].shape
    if not accounts.tree.defined:
        return request.sizes
    if request.cause == GROWN and accounts.refusal(named, gang.namespace):
        return range(0)
    queue = accounts.tree.charged(named, gang.namespace)
    each_pod = {shape.resource: chips_for(shape, gang.options), **host_amounts([shape])}

    def is_too_large(size: int) -> bool:
        for key, amount in accounts.with_user(accounts.tree.limited(each_pod), gang.user).items():
            paid, _ = accounts.paid_for(gang.id, key, queue)
            more = (size - len(request.pods)) * amount - paid
            saved = request.cause == GROWN and ceilings.saved_for_others(key, queue, more)
            if saved or accounts[key].exceeded(queue, more, {}):
                return True
        return False

    return request.sizes[: bisect_left(request.sizes, True, key=is_too_large)]


def largest_fit(
    gang: Gang,
    nodes: Mapping[str, Node],
    policy: PlacementPolicy,
    sizes: range,
    options_at: Callable[[int], Options],
) -> Plan | None:
    """The plan for the largest of these sizes that could start afresh, in whole blocks."""
    seat = gang.seats[0]
    layout = {gang.ranks[pod.uid]: pod.node for pod in gang.bound if pod.uid in gang.ranks}

    # Ranks can have claims of their own, which their pods show.
    shapes = {gang.ranks.get(pod.uid): pod.shape for pod in gang.pods if pod.live and pod.claims}

    @cache
    def attempt(size: int) -> Plan | None:
        members = (
            Member(f"{gang.id}#{rank}", rank, shapes.get(rank, seat.shape), seat.labels)
            for rank in range(size)
        )
        request = Request(
            gang.id, tuple(members), (), size, options_at(size), gang.priority, gang.created, layout
        )
        answer = plan(request, nodes, policy)
        return answer if isinstance(answer, Plan) else None

    def is_legal(size: int) -> bool:
        return all(
            size % run.pods == 0 for run in runs_of(gang.options, seat.shape, size, policy.profiles)
        )

    legal = list(filter(is_legal, sizes))
    if legal and attempt(legal[-1]):
        return attempt(legal[-1])
    fitting = bisect_left(legal, True, key=lambda size: not attempt(size))
    return attempt(legal[fitting - 1]) if fitting else None
