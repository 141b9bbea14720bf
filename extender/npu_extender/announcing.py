"""Tells each waiting job why it waits, in one Event that is kept up to date."""

from collections import defaultdict
from collections.abc import Sequence

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.events import Recorder
from npu_core.orders import REBALANCED, UPDATED, EvictionOrder
from npu_core.scheduling import reasons, wording
from npu_core.scheduling.decisions import Decisions, Move, Wait
from npu_core.scheduling.eligibility import incomplete
from npu_core.snapshot import Snapshot
from npu_core.workloads import Gang
from npu_extender.assumptions import Assumptions
from npu_extender.estimates import Estimates

# On a busy cluster the figures in every reason change all the time.
UPDATES_PER_SECOND = 10
# Most gangs are incomplete for a moment, while their controller creates the pods.
INCOMPLETE_SECONDS = 2.0
# These pass by themselves, and the Events of the restart or the preemption tell of them.
_PASSING = (reasons.Restarting, reasons.Releasing, reasons.BackingOff, reasons.Evicting)


class Announcer:
    def __init__(
        self,
        recorder: Recorder,
        cache: ClusterCache,
        assumptions: Assumptions,
        estimates: Estimates,
    ) -> None:
        self._recorder, self._cache, self._assumptions = recorder, cache, assumptions
        self._said: dict[str, tuple[object, float]] = {}  # gang id -> the gist, and when
        self._orders: set[EvictionOrder] = set()
        self._waits: Sequence[Wait] = ()
        self._estimates = estimates
        estimates.listeners.append(lambda: self._announce_waits(cache.clock.now()))

    def announce(self, snapshot: Snapshot, decisions: Decisions, now: float) -> None:
        self._waits = decisions.waits
        self._announce_waits(now)
        self._announce_preemptions(snapshot, decisions)
        for move in decisions.moves:
            self._announce_move(move)
        if any(isinstance(wait.reason, reasons.Blocked | reasons.Evicting) for wait in self._waits):
            self._estimates.refresh(snapshot, decisions)

    def _announce_waits(self, now: float) -> None:
        said, self._said = self._said, {}
        interval = len(self._waits) / UPDATES_PER_SECOND
        for wait in self._waits:
            gang = wait.waiting.gang
            estimated = gang.id in self._estimates.current.forecast.starts
            gist = _gist(wait.reason), estimated, wait.waiting.top
            young = now < wait.waiting.since + INCOMPLETE_SECONDS
            if isinstance(wait.reason, _PASSING) or (young and gist[0] is reasons.Incomplete):
                continue
            last, when = said.get(gang.id, (None, 0.0))
            if last != gist or now - when >= interval:
                self._say(wait)
                when = now
            self._said[gang.id] = (gist, when)

    def announce_incomplete(self, now: float) -> None:
        """These gangs have a plan, so they are not in line, but they cannot start either."""
        for gang_id in self._assumptions.tentative():
            assumption = self._assumptions.gang_of(gang_id)
            if assumption and now > assumption.last_arrival + INCOMPLETE_SECONDS:
                gang = self._cache.gangs.get(gang_id)
                if gang and (reason := incomplete(gang)):
                    self._recorder.emit(gang, "Waiting", wording.describe(reason))

    def _say(self, wait: Wait) -> None:
        gang, message = wait.waiting.gang, wording.describe_wait(wait)
        message = f"{message} {self._estimates.current.estimate(wait)}".strip()
        if gang.options.tor_affinity and (problem := self._cache.inventory.switch_problem):
            message += f" {problem}."
        kind = "CannotFit" if reasons.is_permanent(wait.reason) else "Waiting"
        self._recorder.emit(gang, kind, message)

    def _announce_move(self, move: Move) -> None:
        gang, cause, sources = move.request.gang, move.request.cause, ", ".join(move.sources)
        if move.refused and not move.refused.is_busy and cause != UPDATED:
            self._recorder.emit(gang, "CannotMove", f"It cannot leave {sources}: {move.why_not}.")
        elif move.order and cause == REBALANCED:
            route, gain = f"from {sources} to {', '.join(move.targets)}", sum(move.gains.values())
            self._recorder.emit(
                gang, "Moving", f"Moving {route}, for a gain of {gain:g}", warning=False
            )
        elif move.order and (beneficiary := move.request.beneficiary):
            message = f"Moving smaller jobs off {sources}, to make room for it."
            self._recorder.emit(beneficiary, "Clearing", message, warning=False)
        elif move.order and cause == UPDATED:
            message = (
                f"Replacing {gang.name} now, since the update has no room for a further group."
            )
            self._recorder.emit(gang, "UpdateAdvanced", message, warning=False)

    def _announce_preemptions(self, snapshot: Snapshot, decisions: Decisions) -> None:
        known, self._orders = self._orders, set(decisions.memory.orders)
        victims: dict[str, list[Gang]] = defaultdict(list)
        causes: dict[str, set[str]] = defaultdict(set)
        for order in decisions.memory.orders:
            if (
                order.beneficiary
                and order not in known
                and (victim := self._cache.gangs.get(order.gang))
            ):
                victims[order.beneficiary].append(victim)
                causes[order.beneficiary].add(order.cause)
        for waiting in snapshot.waiting if victims else ():
            if stopped := victims.get(waiting.gang.id):
                message = wording.preempting(waiting.gang, stopped, causes[waiting.gang.id])
                self._recorder.emit(waiting.gang, "Preempting", message, warning=False)


def _gist(reason: reasons.Reason) -> object:
    """Differs when there is news, and not merely a new figure."""
    if isinstance(reason, reasons.NoRoom):
        return reason.refusal.code, bool(reason.reservation)
    return type(reason)
