"""What to do for waiting jobs, taken in their turn: preempt, hold nodes, or just say why."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from npu_core.nodes import Hold, Node, occupy
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.reservations import accumulate, held_chips
from npu_core.scheduling.victims import Running, choose_victims


@dataclass(frozen=True, slots=True)
class Candidate:
    request: Request
    likeness: int  # equal for requests that are refused alike
    hold: Hold | None = None
    may_preempt: bool = True
    may_hold: bool = True  # False: it is first in line, perhaps, but too new or pausing
    stuck: bool = False  # it has long seemed to fit, so kube-scheduler knows better


@dataclass(frozen=True, slots=True)
class Verdict:
    candidate: Candidate
    refusal: Refusal | None = None  # None: it fits, and the extender will start it
    victims: tuple[str, ...] = ()
    chips: Mapping[str, int] | None = None  # to hold for it
    layout: Mapping[int, str] | None = None


Rivals = tuple[Mapping[str, Running], Mapping[str, int]]  # with the disruptions allowed


def review(
    candidates: Iterable[Candidate],
    nodes: Mapping[str, Node],
    rivals: Rivals,
    policy: Policy,
) -> Iterator[Verdict]:
    """`candidates` come by priority, then age. `rivals` are the jobs that may be preempted.

    The review ends at a preemption, since that changes what all later jobs can have.
    """
    nodes, first = dict(nodes), True
    refused: dict[int, Refusal] = {}
    powerless: set[int] = set()
    too_big: set[int] = set()
    for candidate in candidates:
        request, hold = candidate.request, candidate.hold
        # A job's own hold opens chips to it that its like cannot have.
        key = hash(request.job) if hold else candidate.likeness
        answer = refused.get(key) or plan(request, nodes, policy)
        if isinstance(answer, Plan):
            for placement in () if candidate.stuck else answer.placements:
                nodes[placement.node] = occupy(nodes[placement.node], [request.tenant(placement)])
            yield Verdict(candidate)
            continue
        refused[key], verdict = answer, Verdict(candidate, answer)
        if candidate.may_preempt and not answer.permanent and key not in powerless:
            if found := choose_victims(request, nodes, *rivals, policy):
                layout = {p.member.rank: p.node for p in found.plan.placements if p.chips}
                yield Verdict(candidate, answer, found.victims, held_chips(found.plan), layout)
                return
            powerless.add(key)
        if first and _accumulates(candidate) and not answer.permanent and key not in too_big:
            chips = accumulate(request, nodes, policy, hold.chips if hold else {})
            if chips is None:
                too_big.add(key)
            else:
                first = False
                verdict = replace(verdict, chips=chips if candidate.may_hold else None)
        yield verdict


def _accumulates(candidate: Candidate) -> bool:
    """One chip needs no saving up for, and a job that is coming back has its hold already."""
    several = sum(member.shape.count for member in candidate.request.members) > 1
    return several and (candidate.hold is None or candidate.hold.reason == "waiting")
