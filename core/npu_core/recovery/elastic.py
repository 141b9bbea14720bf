"""How large an elastic gang can be, on the hardware that is there."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cache

from npu_core.nodes import Node
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.placement.topology.runs import runs_of
from npu_core.plans import Member, Plan, Request
from npu_core.recovery.moves import without_pods
from npu_core.recovery.situation import OwnerStatus
from npu_core.workloads import Gang


def is_elastic(gang: Gang, owner: OwnerStatus) -> bool:
    """Under `elastic-training`, ClusterD does without the missing ranks and needs their pods."""
    options = gang.options
    in_place = "elastic-training" in options.recover_strategies
    return options.elastic and owner.resizable and not in_place


def largest_fit(gang: Gang, nodes: Mapping[str, Node], policy: Policy, sizes: range) -> Plan | None:
    """The plan for the largest of these sizes that could start afresh, in whole blocks."""
    if not gang.seats:
        return None
    seat, nodes = gang.seats[0], without_pods(nodes, {pod.uid for pod in gang.pods})
    layout = {gang.ranks[pod.uid]: pod.node for pod in gang.bound if pod.uid in gang.ranks}

    @cache
    def attempt(size: int) -> Plan | None:
        members = (Member(f"{gang.id}#{r}", r, seat.shape, seat.labels) for r in range(size))
        request = Request(
            gang.id, tuple(members), (), size, gang.options, gang.priority, gang.created, layout
        )
        answer = plan(request, nodes, policy)
        return answer if isinstance(answer, Plan) else None

    def is_legal(size: int) -> bool:
        return all(
            size % run.pods == 0 for run in runs_of(gang.options, seat.shape, size, policy.kinds)
        )

    legal = list(filter(is_legal, sizes))
    if legal and attempt(legal[-1]):
        return attempt(legal[-1])
    fitting = bisect_left(legal, True, key=lambda size: not attempt(size))
    return attempt(legal[fitting - 1]) if fitting else None
