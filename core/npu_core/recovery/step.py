"""One level-triggered decision about one gang.

Everything follows from the stored state and the cluster as it is now, so a decision that was
lost in a crash is simply made again.
"""

from collections.abc import Mapping
from dataclasses import replace

from npu_core.orders import GROWN
from npu_core.recovery import incidents, incomplete, notices, reservations
from npu_core.recovery.judging import (
    HARDWARE,
    POD_STATUS,
    faulty_members,
    is_rejected,
    is_whole,
    next_verdict,
)
from npu_core.recovery.policy import GIVE_UP_SECONDS, RecoveryPolicy
from npu_core.recovery.scope import fall_backs
from npu_core.recovery.situation import (
    Action,
    Announce,
    Decision,
    Delete,
    End,
    GracefulExit,
    Halt,
    Notice,
    Resize,
    Resume,
    Situation,
)
from npu_core.recovery.state import HUNG, POD_FAILED, GangState, Incident, IncidentPod
from npu_core.recovery.stopping import fail_actions, name_ranks, stop_actions, stuck_from, too_slow
from npu_core.workloads import Pod

BRAKE_POLL_SECONDS = 2.0
FAIL_POLL_SECONDS = 5.0


def step(
    state: GangState | None, situation: Situation, now: float, policy: RecoveryPolicy
) -> Decision:
    gang = situation.gang
    if state is None or state.uid != gang.uid:
        state = GangState.of(gang)
    elif not state.workload:
        state = replace(state, workload=gang.workload.id)
    return _Step(state, situation, now, policy).decide()


def after_gang(
    state: GangState, now: float, policy: RecoveryPolicy
) -> tuple[GangState | None, float | None]:
    """What to keep of a gang that is gone, and until when.

    Bare pods vanish with their own restart, and would take its record with them.
    """
    until = max((record.detected for record in state.records), default=0.0) + policy.hold_seconds
    if state.owner or not state.records or now >= until:
        return None, None
    if record := state.unfolding:
        state = state.amended(deleted=record.deleted or now, outcome="bare pods are not re-created")
    return replace(state, reservation=None, incident=None, halting=False, handled=()), until


class _Step:
    def __init__(
        self, state: GangState, situation: Situation, now: float, policy: RecoveryPolicy
    ) -> None:
        self.state, self.situation, self.now, self.policy = state, situation, now, policy
        self.gang, self.owner = situation.gang, situation.owner
        self.pods = {pod.uid: pod for pod in self.gang.pods}
        self.dormant = self.gang.finished or (self.gang.suspended and not self.owner.paused)
        self.watched = self.gang.options.fault_scheduling != "off"
        self.actions: list[Action] = []
        self.first: list[Action] = []
        self.notices: list[Notice] = []
        self.times: list[float | None] = []

    def decide(self) -> Decision:
        self._forget()
        self._abandon()
        self._see_targets_go()
        if not self.dormant and not self.state.halting:
            self._evict(self.situation.evicted)
            self._judge()
            self._judge_hang()
            self._fall_back()
            self._release_if_short()
        self._judge_failed_job()
        self._leave_behind()
        self._stop()
        self._clear_rejected()
        self._halt()
        self._end_hung()
        self._resume()
        self._come_back()
        self._shrink()
        self._end_reservation()
        due = min((time for time in self.times if time and time > self.now), default=None)
        return Decision(
            self.state, tuple(self.actions), tuple(self.first), tuple(self.notices), due
        )

    @property
    def stopping(self) -> Incident | None:
        incident = self.state.incident
        return incident if incident and not incident.gone else None

    def _forget(self) -> None:
        state = self.state
        if state.displaced and not self.gang.bound:
            state = replace(state, displaced=False)
        if state.handled:
            state = replace(state, handled=tuple(uid for uid in state.handled if uid in self.pods))
        if state.retired is not None and self.owner.fails:
            state = replace(state, retired=None)  # or the job could never end
        if state.retired is not None and self.pods:
            newest = max(self.gang.pods, key=lambda pod: pod.created)
            if newest.revision != state.retired:  # a new version may well have cured the crash
                state = incidents.reinstated(state)
        if not self.gang.finished:
            state = incomplete.after_loss(state, self.situation, self.policy)
        self.state = state

    def _abandon(self) -> None:
        incident, options = self.state.incident, self.gang.options
        if self.gang.finished:
            self._close("the job ended")
        elif self.dormant and not self.stopping:
            self._close("suspended by its owner")
        elif not incident or not self.pods:
            return
        elif incident.is_fault and not self.watched:
            self._close("fault-scheduling was turned off")
        elif incident.is_fault and options.platform_recovers:
            self._close("left to the platform")
        elif self.now >= incident.deadline and self._awaits_others(incident):
            self._close("its controller did not restart it")

    def _awaits_others(self, incident: Incident) -> bool:
        if incident.cause == GROWN:
            return self.gang.replicas != incident.resized
        return any(m.delegated and m.uid in self.pods for m in incident.members)

    def _close(self, outcome: str) -> None:
        if self.state.unfolding or self.state.incident:
            self.state = replace(
                self.state.amended(outcome=outcome), incident=None, reservation=None
            )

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
        if (kept := self.state.reservation) and incident.is_fault:
            kept = replace(kept, until=reservations.reservation_end(incident, self.policy))
        self.state = replace(
            reservations.remembering(self.state, self.gang, incident.members, self.policy),
            # An evicted gang may wait for days, and that is no longer an incident.
            incident=incident if incident.is_fault else None,
            reservation=kept,
            handled=(*self.state.handled, *(member.uid for member in remaining)),
        ).amended(deleted=self.now)

    def _evict(self, ordered: Mapping[str, str]) -> None:
        targets = self.stopping.targets if self.stopping and ordered else {}
        evicted = {
            uid: cause
            for uid, cause in ordered.items()
            if (pod := self.pods.get(uid)) and pod.node and pod.live
            if uid not in targets or targets[uid].delegated
        }
        if not evicted:
            return
        state, gang, now, policy = self.state, self.gang, self.now, self.policy
        if self.stopping:
            scope = incidents.eviction_scope(gang, evicted)
            self.state = incidents.widen(state, gang, now, policy, evicted=evicted, scope=scope)
        elif gang.eviction_would_fail_job:
            self.notices.append(notices.WOULD_FAIL)
        else:
            size, notice = self.situation.ordered_size, self.situation.notice
            self._open(incidents.open_eviction(state, gang, evicted, size, now, policy, notice))

    def _open(self, state: GangState) -> None:
        assert state.incident
        self.state = state
        self.notices.append(notices.opened(self.gang, state, state.incident))

    def _judge(self) -> None:
        self.times.append(next_verdict(self.situation, self.now, self.policy))
        state, gang, faulty = self.state, self.gang, self._new_faults()
        if not faulty:
            return
        if not self.watched or gang.options.platform_recovers:
            self.notices += notices.not_restarting(gang, list(faulty.values()))
        elif self._is_braked():
            return
        elif state.incident and (
            self.stopping or faulty.keys() <= {member.uid for member in state.incident.members}
        ):
            self.state = incidents.widen(state, gang, self.now, self.policy, faulty=faulty)
        elif self.owner.paused:
            return
        elif self._is_spent_by(faulty):
            self._refuse(faulty)
        else:
            self._open(incidents.open_fault(state, gang, faulty, self.now, self.policy))

    def _judge_hang(self) -> None:
        state = self.state
        if not self.situation.hung or state.incident or state.halting or self.owner.paused:
            return
        if self._spent_hung_pods() or self._new_faults() or self._is_braked():
            return
        if self._retries_left():
            self._open(incidents.open_hang(state, self.gang, self.now, self.policy))
        else:
            self._refuse({})

    def _spent_hung_pods(self) -> list[Pod]:
        """The pods that hung with no retry left, and still run."""
        last = self.state.records[0] if self.state.records else None
        spent = last and last.cause == HUNG and not last.restarted
        return [pod for pod in self.gang.bound if pod.uid in self.state.handled] if spent else []

    def _end_hung(self) -> None:
        """A job of independent pods is not halted, so its hung pod fails as if it had crashed."""
        if not self.state.halting:
            self.actions += (End(pod.uid, pod.name) for pod in self._spent_hung_pods())

    def _judge_failed_job(self) -> None:
        """Ascend Operator fails a spent job by itself, and leaves its other pods on their chips."""
        owner, state = self.owner, self.state
        left_running = owner.failed and owner.fails and owner.fails_first and self.gang.bound
        if left_running and self.watched and not state.halting:
            faulty = self._new_faults()
            if faulty and self._is_spent_by(faulty):
                self._refuse(faulty)

    def _is_spent_by(self, faulty: Mapping[str, IncidentPod]) -> bool:
        chargeable = incidents.is_chargeable(self.state, self.gang, faulty.values())
        return chargeable and not self._retries_left()

    def _refuse(self, faulty: Mapping[str, IncidentPod]) -> None:
        fails = self.owner.fails
        self.state = incidents.refuse(self.state, self.gang, faulty, self.now, fails=fails)
        self.notices.append(notices.spent(self.state, list(faulty.values()), fails=fails))

    def _is_braked(self) -> bool:
        if self.situation.braked:
            self.notices.append(notices.BRAKED)
            self.times.append(self.now + BRAKE_POLL_SECONDS)
        self.times.append(self.situation.burst_until)
        return self.situation.braked or self.now < self.situation.burst_until

    def _retries_left(self) -> int:
        return self.state.remaining(self.gang.options.retry_times)

    def _new_faults(self) -> dict[str, IncidentPod]:
        """A target that dies while we stop it is no news, unless its hardware is to blame."""
        if not self.situation.nodes:
            return {}
        targets = self.state.incident.targets if self.state.incident else {}
        handled, external = set(self.state.handled), self.gang.options.external

        def is_news(member: IncidentPod) -> bool:
            pod = self.pods[member.uid]
            if known := targets.get(member.uid):
                return member.reason in HARDWARE and known.reason not in HARDWARE
            if external:
                return POD_STATUS not in pod.annotations and not pod.terminating
            return member.uid not in handled or (pod.live and member.reason != POD_FAILED)

        faulty = faulty_members(self.situation, self.now, self.policy)
        return {uid: member for uid, member in faulty.items() if is_news(member)}

    def _fall_back(self) -> None:
        incident = self.state.incident
        if not incident or not incident.gone or incidents.is_replaced(self.gang, incident):
            return
        options = self.gang.options
        if options.ra_block and options.process_recover == "pause" and not incident.unpaused:
            incident = replace(incident, unpaused=self.now)
            self.state = replace(self.state, incident=incident)
        steps = fall_backs(self.gang, incident, self.policy)
        self.times += [time for time, _ in steps]
        reached = [widening for time, widening in steps if time <= self.now]
        if reached and not self._is_braked():
            self.state = incidents.fall_back(
                self.state, self.gang, reached[-1], self.now, self.policy
            )
            assert self.state.incident
            self.notices.append(notices.widened(self.state.incident))
            self._see_targets_go()  # if the whole run had failed, there is no new target
            self._fall_back()

    def _release_if_short(self) -> None:
        state, gang = self.state, self.gang
        if state.incident or not incomplete.is_short(state, gang):
            self.state = replace(state, short_since=0.0) if state.short_since else state
            return
        waited = replace(state, short_since=state.short_since or self.now)
        if releases := incomplete.releases(waited, gang, self.policy):
            self.state = waited
            self.times += [time for time, _ in releases]
            reached = [pods for time, pods in releases if time <= self.now]
            if reached and not self._is_braked():
                self._evict(reached[-1])
                self.state = replace(self.state, short_since=0.0)

    def _leave_behind(self) -> None:
        """Go on without the targets that their kubelets will not stop in time."""
        if incident := self.stopping:
            times = {pod.uid: time for pod, time in too_slow(incident, self.gang, self.now)}
            self.times += times.values()
            if late := {uid for uid, time in times.items() if time <= self.now}:
                self.state = incidents.strand(self.state, self.gang, late, self.policy)

    def _stop(self) -> None:
        if incident := self.stopping:
            self.actions += stop_actions(incident, self.situation, self.now, self.policy)
            self.times += [incident.deadline, incident.deadline + GIVE_UP_SECONDS]
            self.times += (stuck_from(p) for p in self.gang.pods if p.terminating and p.finished)
            if self.now >= incident.deadline and not incident.force:
                self.notices.append(notices.escalated(incident))
        if self.state.incident and self.gang.alone:
            self.actions += name_ranks(self.state.incident)

    def _clear_rejected(self) -> None:
        """Delete them whatever the job's labels, and quickly, before its controller counts them."""
        for pod in filter(is_rejected, self.gang.pods):
            if not (pod.terminating or (self.stopping and pod.uid in self.stopping.targets)):
                self.first.append(Delete(pod.uid, pod.name, 0))
                self.notices.append(notices.rejected(pod))

    def _halt(self) -> None:
        if not self.state.halting:
            return
        if self.owner.fails:
            since = max((record.detected for record in self.state.records), default=0.0)
            owed = fail_actions(self.situation, since, self.now)
            self.times.append(self.now + FAIL_POLL_SECONDS if owed else None)
        elif not self.gang.owner:
            live = (pod for pod in self.gang.pods if pod.live)
            owed = [(End if pod.node else Delete)(pod.uid, pod.name) for pod in live]
        elif self.gang.alone:
            owed = [] if self.owner.halted or self.gang.finished else [Halt()]
        else:
            # A retired replica's new pods stay, and wait: deleting them would only make more.
            retired = (pod for pod in self.gang.bound if pod.revision == self.state.retired)
            owed = [Delete(pod.uid, pod.name) for pod in retired]
        self.actions += owed
        self.state = replace(self.state, halting=bool(owed))

    def _resume(self) -> None:
        """Follows the mark on the owner rather than the incident, so nothing is left suspended."""
        if not self.owner.marked or self.stopping or self.state.halting:
            return
        self.times.append(self.state.not_before)
        ready = self.owner.stopped and self.now >= self.state.not_before
        if ready or self.gang.finished or not self.owner.paused:
            self.actions.append(Resume())

    def _come_back(self) -> None:
        gang, options, state = self.gang, self.gang.options, self.state
        targets = state.incident.targets if state.incident else ()
        if self.stopping or gang.suspended or gang.finished or not is_whole(gang, targets):
            return
        if state.exit_signalled:
            self.first.append(GracefulExit(False))
        if state.incident or state.exit_signalled or state.reservation or state.displaced:
            back_to_normal = replace(state, incident=None, reservation=None, displaced=False)
            state = replace(back_to_normal, exit_signalled=False)
        placed = [p for p in gang.pods if p.node and (p.live or p.phase == "Succeeded")]
        if state.previous:
            back = {gang.ranks.get(pod.uid) for pod in placed}
            state = replace(
                state, previous={r: n for r, n in state.previous.items() if r not in back}
            )
        if record := state.unfolding:
            state = state.amended(placed=record.placed or self.now)
            if all(pod.phase != "Pending" for pod in placed):
                state = state.amended(running=self.now, outcome="running again")
                self.notices.append(notices.running(self.now - record.detected))
        self.state = state
        partial = options.pod_rescheduling and options.process_recover != "on"
        if partial and self.watched and gang.alone:
            placed.sort(key=lambda pod: (gang.ranks.get(pod.uid, -1), pod.uid))
            self.actions.append(Announce(tuple(pod.uid for pod in placed)))

    def _shrink(self) -> None:
        gang, size = self.gang, self.situation.ordered_size
        if 0 < size < gang.replicas and self.owner.resizable and not (gang.bound or self.dormant):
            self.notices.append(notices.shrunk(gang.replicas, size))
            self.actions.append(Resize(size, self.owner.full_size or gang.replicas))

    def _end_reservation(self) -> None:
        kept, incident = self.state.reservation, self.state.incident
        if kept and (self.dormant or self.situation.revoked or self.now >= kept.until):
            self.state = replace(self.state, reservation=None)
            if not self.dormant and kept.chips:
                self.notices.append(
                    notices.REVOKED if self.situation.revoked else notices.HOLD_EXPIRED
                )
        elif kept:
            kept = reservations.prolonged(kept, self.situation.awaited_until, self.now, self.policy)
            self.state = replace(self.state, reservation=kept)
            self.times += [kept.until, reservations.review_time(kept, self.policy)]
        if incident and incident.gone:
            end = max(
                reservations.reservation_end(incident, self.policy), kept.until if kept else 0
            )
            self.times.append(end)
            if self.now >= end or self.situation.revoked:
                self.state = replace(self.state, incident=None)
