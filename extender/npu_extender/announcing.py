"""Tells each waiting job why it waits, in one Event that is kept up to date."""

from collections import defaultdict

from npu_cluster.cache.mirror import Mirror
from npu_cluster.kube.events import Recorder
from npu_core.orders import EvictionOrder
from npu_core.scheduling import reasons, wording
from npu_core.scheduling.decisions import Decisions, Wait
from npu_core.scheduling.eligibility import incomplete
from npu_core.snapshot import Snapshot
from npu_core.workloads import Gang
from npu_extender.binding.assumptions import Assumptions

# On a busy cluster the figures in every reason change all the time.
UPDATES_PER_SECOND = 10
# Most gangs are incomplete for a moment, while their controller creates the pods.
INCOMPLETE_SECONDS = 2.0
# These pass by themselves, and the Events of the restart or the preemption tell of them.
_PASSING = (reasons.Restarting, reasons.Releasing, reasons.BackingOff, reasons.Evicting)


class Announcer:
    def __init__(self, recorder: Recorder, mirror: Mirror, assumptions: Assumptions) -> None:
        self._recorder, self._mirror, self._assumptions = recorder, mirror, assumptions
        self._said: dict[str, tuple[object, float]] = {}  # gang id -> the gist, and when
        self._orders: set[EvictionOrder] = set()

    def announce(self, snapshot: Snapshot, decisions: Decisions, now: float) -> None:
        said, self._said = self._said, {}
        interval = len(decisions.waits) / UPDATES_PER_SECOND
        for wait in decisions.waits:
            gang, gist = wait.waiting.gang, _gist(wait.reason)
            young = now < wait.waiting.since + INCOMPLETE_SECONDS
            if isinstance(wait.reason, _PASSING) or (young and gist is reasons.Incomplete):
                continue
            last, when = said.get(gang.id, (None, 0.0))
            if last != gist or now - when >= interval:
                self._say(wait)
                when = now
            self._said[gang.id] = (gist, when)
        self._announce_preemptions(snapshot, decisions)

    def announce_incomplete(self, now: float) -> None:
        """These gangs have a plan, so they are not in line, but they cannot start either."""
        for gang_id in self._assumptions.tentative():
            assumption = self._assumptions.gang_of(gang_id)
            if assumption and now > assumption.last_arrival + INCOMPLETE_SECONDS:
                gang = self._mirror.gangs.get(gang_id)
                if gang and (reason := incomplete(gang)):
                    self._recorder.emit(gang, "Waiting", wording.describe(reason))

    def _say(self, wait: Wait) -> None:
        gang, message = wait.waiting.gang, wording.describe_wait(wait)
        if gang.options.tor_affinity and (problem := self._mirror.inventory.switch_problem):
            message += f" {problem}."
        kind = "CannotFit" if reasons.is_permanent(wait.reason) else "Waiting"
        self._recorder.emit(gang, kind, message)

    def _announce_preemptions(self, snapshot: Snapshot, decisions: Decisions) -> None:
        known, self._orders = self._orders, set(decisions.memory.orders)
        victims: dict[str, list[Gang]] = defaultdict(list)
        for order in decisions.memory.orders:
            if order not in known and (victim := self._mirror.gangs.get(order.gang)):
                victims[order.beneficiary].append(victim)
        for waiting in snapshot.waiting if victims else ():
            if stopped := victims.get(waiting.gang.id):
                message = wording.preempting(waiting.gang, stopped)
                self._recorder.emit(waiting.gang, "Preempting", message, warning=False)


def _gist(reason: reasons.Reason) -> object:
    """Differs when there is news, and not merely a new figure."""
    if isinstance(reason, reasons.NoRoom):
        return reason.refusal.code, bool(reason.hold)
    return type(reason)
