"""One level-triggered decision about one job.

Everything follows from the stored state and the cluster as it is now, so a decision that was
lost in a crash is simply made again.
"""

from dataclasses import replace

from npu_core.recovery import holds, incidents, notices
from npu_core.recovery.judging import HARDWARE, faulty_members, is_whole, next_verdict
from npu_core.recovery.rules import GIVE_UP_SECONDS, Rules
from npu_core.recovery.scope import fall_backs
from npu_core.recovery.situation import (
    Action,
    Announce,
    Decision,
    Delete,
    GracefulExit,
    Halt,
    Notice,
    Resize,
    Resume,
    Situation,
)
from npu_core.recovery.state import Incident, IncidentPod, JobState
from npu_core.recovery.stopping import name_ranks, stop_actions

BRAKE_POLL_SECONDS = 2.0


def step(state: JobState | None, situation: Situation, now: float, rules: Rules) -> Decision:
    job = situation.job
    if state is None or state.uid != job.uid:
        state = JobState.of(job)
    return _Step(state, situation, now, rules).decide()


def after_job(state: JobState, now: float, rules: Rules) -> tuple[JobState | None, float | None]:
    """What to keep of a job that is gone, and until when.

    Bare pods vanish with their own restart, and would take its record with them.
    """
    until = max((record.detected for record in state.records), default=0.0) + rules.hold_seconds
    if state.owner or not state.records or now >= until:
        return None, None
    if record := state.unfolding:
        state = state.amended(deleted=record.deleted or now, outcome="bare pods are not re-created")
    return replace(holds.released(state), incident=None, halting=False, handled=()), until


class _Step:
    def __init__(self, state: JobState, situation: Situation, now: float, rules: Rules) -> None:
        self.state, self.situation, self.now, self.rules = state, situation, now, rules
        self.job, self.workload = situation.job, situation.workload
        self.pods = {pod.uid: pod for pod in self.job.pods}
        self.dormant = self.job.finished or (self.job.suspended and not self.workload.paused)
        self.actions: list[Action] = []
        self.first: list[Action] = []
        self.notices: list[Notice] = []
        self.times: list[float | None] = []

    def decide(self) -> Decision:
        if handled := self.state.handled:
            self.state = replace(self.state, handled=tuple(u for u in handled if u in self.pods))
        self._abandon()
        self._see_targets_go()
        if not self.dormant and not self.state.halting:
            self._evict()
            self._judge()
            self._fall_back()
        self._stop()
        self._halt()
        self._resume()
        self._come_back()
        self._shrink()
        self._end_hold()
        due = min((time for time in self.times if time and time > self.now), default=None)
        return Decision(
            self.state, tuple(self.actions), tuple(self.first), tuple(self.notices), due
        )

    @property
    def stopping(self) -> Incident | None:
        incident = self.state.incident
        return incident if incident and not incident.gone else None

    def _abandon(self) -> None:
        incident = self.state.incident
        if self.job.finished:
            self._close("the job ended")
        elif self.dormant and not self.stopping:
            self._close("suspended by its owner")
        elif incident and incident.is_fault and self.pods and not self._watched():
            self._close("fault-scheduling was turned off")

    def _watched(self) -> bool:
        return self.job.options.fault_scheduling != "off"

    def _close(self, outcome: str) -> None:
        if self.state.unfolding or self.state.incident:
            state = replace(self.state.amended(outcome=outcome), incident=None)
            recovering = state.hold and state.hold.reason == "recovery"
            self.state = holds.released(state) if recovering else state

    def _see_targets_go(self) -> None:
        if not (incident := self.stopping):
            return
        remaining = [member for uid, member in incident.targets.items() if uid in self.pods]
        if remaining and self.now < incident.deadline + GIVE_UP_SECONDS:
            return
        if remaining and not all(self.pods[member.uid].terminating for member in remaining):
            return  # their deletion has yet to be accepted
        if remaining:
            self.notices.append(notices.stuck([member.name for member in remaining]))
        incident = replace(incident, gone=self.now)
        hold = self.state.hold
        if hold and hold.reason == "recovery":
            hold = replace(hold, until=holds.hold_end(incident, self.rules))
        self.state = replace(
            self.state.amended(deleted=self.now),
            # An evicted job may wait for days, and that is no longer an incident.
            incident=incident if incident.is_fault else None,
            hold=hold,
            handled=(*self.state.handled, *(member.uid for member in remaining)),
        )

    def _evict(self) -> None:
        targets = self.stopping.targets if self.stopping else {}
        evicted = {
            uid: cause
            for uid, cause in self.situation.evicted.items()
            if (pod := self.pods.get(uid)) and pod.node and pod.live and uid not in targets
        }
        if evicted and self.stopping:
            self.state = incidents.widen(
                self.state,
                self.job,
                self.now,
                self.rules,
                evicted=evicted,
                scope="job" if self.job.gang else "pods",
            )
        elif evicted:
            self._open(incidents.open_eviction(self.state, self.job, evicted, self.now, self.rules))

    def _open(self, state: JobState) -> None:
        assert state.incident
        self.state = state
        self.notices.append(notices.opened(self.job, state, state.incident))

    def _judge(self) -> None:
        if not self._watched():
            return
        self.times.append(next_verdict(self.situation, self.now, self.rules))
        incident, faulty = self.state.incident, self._new_faults()
        if not faulty:
            return
        if self.situation.braked:
            self.notices.append(notices.BRAKED)
            self.times.append(self.now + BRAKE_POLL_SECONDS)
        elif incident and (self.stopping or faulty.keys() <= {m.uid for m in incident.members}):
            self.state = incidents.widen(self.state, self.job, self.now, self.rules, faulty=faulty)
        elif self.workload.paused:
            return
        elif incidents.is_chargeable(faulty.values()) and not self._retries_left():
            self.state = incidents.refuse(self.state, faulty, self.now)
            self.notices.append(notices.spent(list(faulty.values())))
        else:
            self._open(incidents.open_fault(self.state, self.job, faulty, self.now, self.rules))

    def _retries_left(self) -> int:
        return self.state.remaining(self.job.options.retry_times)

    def _new_faults(self) -> dict[str, IncidentPod]:
        """A target that dies while we stop it is no news, unless its hardware is to blame."""
        targets = self.state.incident.targets if self.state.incident else {}
        handled = set(self.state.handled)

        def is_news(member: IncidentPod) -> bool:
            known = targets.get(member.uid)
            return not known or (member.reason in HARDWARE and known.reason not in HARDWARE)

        faulty = faulty_members(self.situation, self.now, self.rules)
        return {uid: m for uid, m in faulty.items() if uid not in handled and is_news(m)}

    def _fall_back(self) -> None:
        incident = self.state.incident
        if not incident or incidents.is_replaced(self.job, incident):
            return
        steps = fall_backs(self.job, incident, self.rules)
        self.times += [time for time, _ in steps]
        if not (reached := [scope for time, scope in steps if time <= self.now]):
            return
        if self.situation.braked:
            self.times.append(self.now + BRAKE_POLL_SECONDS)
            return
        self.state = incidents.widen(self.state, self.job, self.now, self.rules, scope=reached[-1])
        assert self.state.incident
        self.notices.append(notices.widened(self.state.incident))
        self._see_targets_go()  # a block of one pod adds no target
        self._fall_back()

    def _stop(self) -> None:
        if incident := self.stopping:
            actions = stop_actions(incident, self.situation, self.now)
            self.actions += actions
            self.times += [incident.not_before, incident.deadline]
            self.times.append(incident.deadline + GIVE_UP_SECONDS)
            if self.now >= incident.deadline and not incident.force:
                self.notices.append(notices.escalated(incident))
        if self.state.incident:
            self.actions += name_ranks(self.state.incident)

    def _halt(self) -> None:
        if not self.state.halting:
            return
        if self.job.owner:
            owed: list[Action] = [] if self.workload.halted or self.job.finished else [Halt()]
        else:
            owed = [Delete(pod.uid, pod.name, False) for pod in self.job.pods if pod.live]
        self.actions += owed
        self.state = replace(self.state, halting=bool(owed))

    def _resume(self) -> None:
        """Follows the mark on the owner rather than the incident, so nothing is left suspended."""
        if not self.workload.marked or self.stopping or self.state.halting:
            return
        not_before = self.state.incident.not_before if self.state.incident else 0.0
        self.times.append(not_before)
        ready = self.workload.stopped and self.now >= not_before
        if ready or self.job.finished or not self.workload.paused:
            self.actions.append(Resume())

    def _is_back(self) -> bool:
        incident = self.state.incident
        if self.stopping or self.job.suspended or self.job.finished:
            return False
        if incident:
            return incidents.is_replaced(self.job, incident)
        surging = not self.job.gang and any(pod.waiting for pod in self.job.pods)
        return is_whole(self.job) and not surging

    def _come_back(self) -> None:
        if not self._is_back():
            return
        job, options = self.job, self.job.options
        if self.state.exit_signalled:
            self.first.append(GracefulExit(False))
        if self.state.incident or self.state.exit_signalled or self.state.hold:
            self.state = replace(holds.released(self.state), incident=None, exit_signalled=False)
        placed = [p for p in job.pods if p.node and (p.live or p.phase == "Succeeded")]
        if record := self.state.unfolding:
            self.state = self.state.amended(placed=record.placed or self.now)
            if all(pod.phase != "Pending" for pod in placed):
                self.state = self.state.amended(running=self.now, outcome="running again")
                self.notices.append(notices.running(self.now - record.detected))
        partial = job.gang and options.pod_rescheduling and options.process_recover != "on"
        if partial and self._watched():
            placed.sort(key=lambda pod: (job.ranks.get(pod.uid, -1), pod.uid))
            self.actions.append(Announce(tuple(pod.uid for pod in placed)))

    def _shrink(self) -> None:
        incident, job = self.state.incident, self.job
        elastic = job.gang and job.options.elastic and self.workload.resizable
        if not (elastic and incident and incident.gone and incident.scope == "job"):
            return
        start = max(incident.gone, incident.not_before) + self.rules.shrink_after
        self.times.append(start if self.now < start else self.now + self.rules.shrink_after)
        if self.now < start or job.suspended:
            return
        if not incident.resized or incident.resized >= job.size:
            size = self.situation.largest_fit()
            if not job.options.min_replicas <= size < job.size:
                return
            incident = replace(incident, resized=size)
            self.state = replace(self.state, incident=incident)
            self.notices.append(notices.shrunk(job.size, size))
        self.actions.append(Resize(incident.resized))

    def _end_hold(self) -> None:
        if not self.situation.victims_remain:
            self.state = holds.start_clock(self.state, self.now, self.rules)
        hold, incident = self.state.hold, self.state.incident
        if hold and (self.dormant or self.now >= hold.until):
            self.state = holds.released(self.state)
            if not self.dormant:
                self.notices.append(notices.hold_expired(hold.reason))
        elif hold:
            self.times.append(hold.until)
        if incident and incident.gone:
            self.times.append(end := holds.hold_end(incident, self.rules))
            if self.now >= end:
                self.state = replace(self.state, incident=None)
