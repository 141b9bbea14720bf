"""Starts a gang if it fits now."""

import math
from collections.abc import Mapping

from npu_core.placement.planner import depends_on_neighbours, plan
from npu_core.plans import Plan, Refusal
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.effort import Effort, quick
from npu_core.scheduling.lanes import Ticket
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.room import Room
from npu_core.snapshot import Snapshot, Waiting

# How long a complete gang leaves chips to one whose pods may still be arriving.
PATIENCE_SECONDS = 1.0
# Stands for the planner's own refusal when nobody will read it.
TOO_FEW = Refusal("no-room", "Too few NPUs are free.")


class Admission:
    def __init__(
        self,
        snapshot: Snapshot,
        refused: Mapping[str, Refusal],
        room: Room,
        effort: Effort,
        policy: SchedulingPolicy,
        now: float,
    ) -> None:
        self._holds, self._tentative = snapshot.holds, set(snapshot.tentative)
        self._transaction, self._room, self._effort = room.transaction, room, effort
        self._policy, self._now = policy, now
        # A weigher of the site's own may tell apart nodes that look alike to us.
        self._opaque = policy.placement.has_custom_weighers or policy.planner is not plan
        self._refusals: dict[object, Refusal] = {}
        self.refused = dict(refused)
        self.displaced = False
        self.due = math.inf

    def is_patient(self, waiting: Waiting) -> bool:
        return bool(self._tentative) and self._now < waiting.since + PATIENCE_SECONDS

    def attempt(self, ticket: Ticket, apart: bool, explain: bool) -> Start | Refusal:
        if not apart and ticket.gang in self.refused and self._effort.is_resting(ticket.gang):
            return self.refused[ticket.gang]
        waiting, answer = ticket.waiting, self._plan(ticket)
        # No two such gangs share an answer, so a crowd of them that cannot fit is made to rest.
        personal = not apart and answer is not TOO_FEW and depends_on_neighbours(waiting.request)
        if personal and isinstance(answer, Refusal):
            self.refused[ticket.gang] = answer
            self._effort.in_vain(ticket.gang)
        if not isinstance(answer, Plan) and explain:
            key = ticket.gang if apart else self._question(waiting)
            if key not in self._refusals:
                answer = answer if answer is not TOO_FEW else self._search(ticket)
                if isinstance(answer, Refusal):
                    self._refusals[key] = answer
            answer = self._refusals.get(key, answer)
        if isinstance(answer, Plan):
            return self._start(Start(waiting, answer))
        if self._tentative and not answer.permanent:
            if not self.is_patient(waiting):
                return self._displace(ticket) or answer
            self.due = min(self.due, waiting.since + PATIENCE_SECONDS)
        return answer

    def _question(self, waiting: Waiting) -> object:
        """Equal for gangs whose refusals would read alike, given the holds that each may pass."""
        request = waiting.request
        holds = self._holds.values()
        barring = sum(hold.bars(request.job, request.priority, request.created) for hold in holds)
        return waiting.signature, request.priority, barring

    def _plan(self, ticket: Ticket) -> Plan | Refusal:
        if not self._room.may_fit(ticket):
            return TOO_FEW
        names = None if self._opaque else self._room.shortlist(ticket)
        if names is None:
            return self._search(ticket)
        nodes = self._room.view(ticket, names)
        answer = self._policy.planner(self._room.request(ticket), nodes, self._policy.placement)
        return answer if isinstance(answer, Plan) else TOO_FEW

    def _search(self, ticket: Ticket) -> Plan | Refusal:
        request, nodes, policy = self._room.request(ticket), self._room.view(ticket), self._policy
        answer = policy.planner(request, nodes, quick(policy.placement))
        if isinstance(answer, Refusal) and answer.gave_up and self._effort.allows(request.job):
            answer = policy.planner(request, nodes, policy.placement)
            if isinstance(answer, Refusal):
                self._effort.in_vain(request.job, exhausted=answer.gave_up)
        return answer

    def _start(self, start: Start) -> Start:
        self._transaction.assume(start.waiting.request, start.plan)
        return start

    def _displace(self, ticket: Ticket) -> Start | None:
        """Take the chips promised to incomplete gangs, if that starts this one."""
        transaction, before = self._transaction, self._transaction.checkpoint()
        transaction.forget(self._tentative)
        answer = self._plan(ticket)
        transaction.roll_back(before)
        if isinstance(answer, Refusal):
            return None
        used = (transaction.nodes[placement.node] for placement in answer.placements)
        displaced = self._tentative & {tenant.job for node in used for tenant in node.tenants}
        transaction.forget(displaced)
        self._tentative -= displaced
        self.displaced = True
        return self._start(Start(ticket.waiting, answer, displaced))
