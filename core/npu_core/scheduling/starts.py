"""Step 2 of the cycle: put a gang to `admit`, with a search that spares the planner most calls."""

from collections.abc import Set
from dataclasses import replace
from functools import partial

from npu_core.placement.planner import depends_on_neighbours, plan
from npu_core.plans import Plan, Refusal, Request
from npu_core.scheduling.admit import admit
from npu_core.scheduling.classes import QueuedGang
from npu_core.scheduling.decisions import Start
from npu_core.scheduling.free_chips import is_local
from npu_core.scheduling.reasons import Blocked, Reason
from npu_core.scheduling.search_budget import quick
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Waiting

# How long a complete gang leaves chips to one whose pods may still be arriving.
PATIENCE_SECONDS = 1.0
# Stands for the planner's own refusal when nobody will read it.
TOO_FEW = Refusal("no-room", "Too few NPUs are free.")


class Starter:
    def __init__(self, state: CycleState, explain: bool) -> None:
        self._state, self._explaining, policy = state, explain, state.policy
        self._index, self._tentative = state.index, set(state.snapshot.tentative)
        # A weigher of the site's own may tell apart nodes that look alike to us.
        self._opaque = policy.placement.has_custom_weighers or policy.planner is not plan
        self._explained: dict[object, Refusal] = {}
        self._displacing: Set[str] = frozenset()
        self.refused = dict(state.memory.refused)
        self.displaced = False  # a gang has lost the chips that it was promised

    def is_patient(self, waiting: Waiting) -> bool:
        """Whether the gang still leaves promised chips alone, and so may not evict either."""
        return bool(self._tentative) and not self._state.has_come(waiting.since + PATIENCE_SECONDS)

    def start(self, queued: QueuedGang) -> Reason | None:
        """Start the gang, or say why it does not start."""
        state, self._displacing = self._state, frozenset()
        nodes = state.snapshot.nodes
        waiting = queued.waiting
        answer = admit(waiting, state.ceilings, nodes, partial(self._place, queued), state.now)
        if not isinstance(answer, Start):
            state.has_come(waiting.not_before)
            if isinstance(answer, Blocked):
                route = state.routes[queued.gang] = state.ceilings.route(waiting)
                same = route.options is waiting.request.options
                request = (
                    waiting.request if same else replace(waiting.request, options=route.options)
                )
                self._index.narrow(queued, request)
            return answer
        if self._displacing:
            answer, self.displaced = replace(answer, displaces=self._displacing), True
            state.transaction.forget(self._displacing)
            self._tentative -= self._displacing
        state.starts.append(replace(answer, turn=state.turn))
        state.transaction.assume(answer.request, answer.plan)
        state.accounts.start(waiting, answer.plan)
        if lender := self._index.lender(answer.plan):
            state.loans[queued.gang] = lender
        return None

    def _place(self, queued: QueuedGang, request: Request) -> Plan | Refusal:
        state, gang, waiting = self._state, queued.gang, queued.waiting
        self._index.narrow(queued, request)
        if request.options.only_booked:  # a first try, whose refusal nobody reads
            return self._plan(queued)
        apart = gang in state.earlier or state.accounts.reservation_for(gang)
        if not apart and gang in self.refused and state.budget.is_skipped(gang):
            return self.refused[gang]
        if isinstance(answer := self._plan(queued), Plan):
            return answer
        # Refusals that depend on other pods cannot be cached by signature, so they count against
        # the search budget.
        if not apart and answer is not TOO_FEW and depends_on_neighbours(waiting.request):
            self.refused[gang] = answer
            state.budget.note_failure(gang)
        if self._explaining:
            key = (
                gang if apart else (waiting.signature, request.priority, request.options.full_pools)
            )
            if answer is TOO_FEW:
                answer = self._explained.get(key) or self._search(queued)
            if isinstance(answer, Plan):
                return answer
            answer = self._explained.setdefault(key, answer)
        if self._tentative and not answer.permanent and not self.is_patient(waiting):
            return self._displace(queued) or answer
        return answer

    def _plan(self, queued: QueuedGang) -> Plan | Refusal:
        index, policy = self._index, self._state.policy
        if not index.may_fit(queued):
            return TOO_FEW
        names = None if self._opaque else index.shortlist(queued, policy.placement.spare_nodes)
        if names is None:
            return self._among_free(queued) or self._search(queued)
        answer = policy.planner(index.request(queued), index.view(queued, names), policy.placement)
        return answer if isinstance(answer, Plan) else TOO_FEW

    def _among_free(self, queued: QueuedGang) -> Plan | None:
        """Plan without the full nodes, which are most of a busy cluster, if they cannot matter."""
        request, policy = self._index.request(queued), self._state.policy
        if self._opaque or request.placed or not is_local(queued):
            return None
        names = [name for name, node in self._index.nodes.items() if node.free]
        answer = plan(request, self._index.view(queued, names), quick(policy.placement))
        return answer if isinstance(answer, Plan) else None

    def _search(self, queued: QueuedGang) -> Plan | Refusal:
        """Plan on all nodes: briefly, and then at length if the search budget allows."""
        request, nodes = self._index.request(queued), self._index.view(queued)
        policy, budget = self._state.policy, self._state.budget
        answer = policy.planner(request, nodes, quick(policy.placement))
        if isinstance(answer, Refusal) and answer.gave_up and budget.request_search(queued.gang):
            answer = policy.planner(request, nodes, policy.placement)
            if isinstance(answer, Refusal):
                budget.note_failure(queued.gang, exhausted=answer.gave_up)
        return answer

    def _displace(self, queued: QueuedGang) -> Plan | None:
        """Plan on the chips that were promised to incomplete gangs, and note whose they are."""
        transaction = self._state.transaction
        with transaction.what_if():
            transaction.forget(self._tentative)
            answer = self._plan(queued)
        if isinstance(answer, Refusal):
            return None
        used = (transaction.nodes[placement.node] for placement in answer.placements)
        self._displacing = self._tentative & {t.job for node in used for t in node.tenants}
        return answer
