"""Growing cool-downs for chips and nodes that flap, and for nodes that crash jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from npu_core.health import Barred
from npu_core.masks import ids_of, mask_of
from npu_core.recovery.node_check import ALL_CHIPS, Check, failed, owed, passed
from npu_core.recovery.policy import RecoveryPolicy, doubled
from npu_core.recovery.state import RELATION_FAULT, GangState
from npu_core.recovery.track_record import FAILED_CHECK, FAULT, Mark, marked, remembered

LINK_COOL_OFF_SECONDS = 20.0
_NO_CHECK = Check()

# Why a whole node is down. Only its own fault counts against it, and an outage needs no check.
Down = Literal["", "fault", "maintenance", "outage"]


@dataclass(frozen=True, slots=True)
class Chip:
    faults: tuple[float, ...] = ()
    down: bool = False  # stored, so that a restart never counts one fault twice
    level: int = 0  # quarantines so far
    until: float = 0.0


@dataclass(frozen=True, slots=True)
class QuarantineRecord:
    """One node's recent offences."""

    chips: Mapping[int, Chip] = field(default_factory=dict)
    crashes: Mapping[str, float] = field(default_factory=dict)  # job -> when it crashed here
    level: int = 0
    until: float = 0.0
    whole: Chip = Chip()  # the faults of the node and its switch, which count as a chip's do
    down: Down = ""
    # Stored while it is still down, or a job could take it between its return and our next write.
    held: bool = False
    marks: tuple[Mark, ...] = ()
    check: Check = _NO_CHECK

    @property
    def barred(self) -> Barred:
        return Barred(
            max(self.until, self.whole.until),
            {n: chip.until for n, chip in self.chips.items() if chip.until},
            held=self.held,
            untested=self.check.chips,
            marks=tuple(mark.at for mark in self.marks),
        )


@dataclass(frozen=True, slots=True)
class Quarantine:
    chip: int | None  # None: the whole node
    until: float
    reason: str

    @property
    def subject(self) -> str:
        return "the node" if self.chip is None else f"chip {self.chip}"


def in_force(record: QuarantineRecord, now: float) -> list[Quarantine]:
    found = [Quarantine(None, record.until, "different jobs kept crashing on it")]
    found.append(Quarantine(None, record.whole.until, "it kept failing and recovering"))
    found += (
        Quarantine(number, chip.until, "it kept failing and recovering")
        for number, chip in sorted(record.chips.items())
    )
    return [each for each in found if each.until > now]


def observe(
    record: QuarantineRecord, unhealthy: int, now: float, policy: RecoveryPolicy
) -> QuarantineRecord:
    """Follow the node's list of unhealthy chips. Seeing the same list again changes nothing."""
    chips, before = dict(record.chips), mask_of(n for n, c in record.chips.items() if c.down)
    for number in {*chips, *ids_of(unhealthy)}:
        chip, down = chips.get(number, Chip()), bool(unhealthy >> number & 1)
        if not policy.chip_faults:
            chips[number] = Chip(down=down)
        elif down and not chip.down:
            chips[number] = _failed(chip, policy.chip_faults, now, policy)
        elif chip.down and not down:
            chips[number] = _recovered(chip, now, policy)
    check = owed(record.check, unhealthy & ~before, now, policy)
    record = replace(record, chips=chips, check=check)
    return mark(record, FAULT, now) if before & ~unhealthy else record


def observe_node(
    record: QuarantineRecord, down: Down, now: float, policy: RecoveryPolicy
) -> QuarantineRecord:
    """Follow the whole node. A fault is counted when it ends, as it may prove part of an outage."""
    if down:
        return replace(record, down=down) if down == "outage" or not record.down else record
    if record.down in ("fault", "maintenance"):
        record = doubt(record, now, policy)
    if record.down == "fault":
        record = replace(mark(record, FAULT, now), whole=_after_return(record, now, policy))
    return replace(record, down="")


def _after_return(record: QuarantineRecord, now: float, policy: RecoveryPolicy) -> Chip:
    if not policy.node_faults:
        return Chip()
    return _recovered(_failed(record.whole, policy.node_faults, now, policy), now, policy)


def mark(record: QuarantineRecord, cause: str, now: float) -> QuarantineRecord:
    return replace(record, marks=marked(record.marks, cause, now))


def doubt(record: QuarantineRecord, now: float, policy: RecoveryPolicy) -> QuarantineRecord:
    """Make the whole node owe the node check, if the site has one."""
    return replace(record, check=owed(record.check, ALL_CHIPS, now, policy))


def checked(
    record: QuarantineRecord,
    attempt: float,
    problem: str,
    left_out: int,
    now: float,
    policy: RecoveryPolicy,
) -> QuarantineRecord:
    """Take in the result of an attempt, unless a later fault has voided it. No problem: a pass."""
    if record.down or not record.check.chips or attempt != record.check.since:
        return record
    if not problem:
        return replace(record, check=passed(record.check, left_out, now))
    check = failed(record.check, problem, now, policy)
    return replace(mark(record, FAILED_CHECK, now), check=check)


def _failed(chip: Chip, limit: int, now: float, policy: RecoveryPolicy) -> Chip:
    recent = [time for time in chip.faults if time > now - policy.strike_window]
    faults = (*recent, now)[-limit:]
    if len(faults) < limit and not chip.level:
        return Chip(faults, down=True)
    # Barred already, or a job could take it between its recovery and our next write.
    return Chip(faults, True, chip.level + 1, now + _cool_down(chip.level, policy))


def _recovered(chip: Chip, now: float, policy: RecoveryPolicy) -> Chip:
    until = now + _cool_down(chip.level - 1, policy) if chip.level else 0.0
    return replace(chip, down=False, until=until)


def _cool_down(level: int, policy: RecoveryPolicy) -> float:
    return doubled(policy.cool_down, level, policy.max_cool_down)


def blame(
    record: QuarantineRecord, job: str, now: float, policy: RecoveryPolicy, *, may_bar: bool
) -> QuarantineRecord:
    """Count jobs, not crashes: one faulty program says nothing about the node."""
    if not policy.node_crashes or record.until > now:
        return record
    recent = {j: time for j, time in record.crashes.items() if time > now - policy.strike_window}
    crashes = dict(list((recent | {job: now}).items())[-policy.node_crashes :])
    if len(crashes) < policy.node_crashes or not may_bar:
        return replace(record, crashes=crashes)
    until = now + _cool_down(record.level, policy)
    return replace(doubt(record, now, policy), crashes={}, level=record.level + 1, until=until)


def lifted(record: QuarantineRecord, chip: int | None) -> QuarantineRecord:
    """Pardon one chip or, with None, the node and all its chips. A broken chip stays broken.

    The node's record stays, and so does a check that it owes, which is tried again at once.
    """
    chips = {
        number: Chip(down=each.down) if chip in (None, number) else each
        for number, each in record.chips.items()
    }
    if chip is not None:
        return replace(record, chips=chips)
    check = replace(record.check, retry=0.0)
    return QuarantineRecord(chips, down=record.down, marks=record.marks, check=check)


def may_bar_another(
    records: Mapping[str, QuarantineRecord], nodes: int, now: float, policy: RecoveryPolicy
) -> bool:
    """Anyone can submit crashing jobs, so they may close only a small share of the cluster."""
    barred = sum(record.until > now for record in records.values())
    return nodes > 1 and barred < max(1, int(nodes * policy.max_barred_share))


def forgiven(record: QuarantineRecord, now: float, policy: RecoveryPolicy) -> QuarantineRecord:
    """Forget whatever has behaved for a whole window since its last offence or quarantine.

    It also works out `held`, which depends on what is left.
    """
    since = now - policy.strike_window

    def is_recent(chip: Chip) -> bool:
        return chip.down or max((chip.until, *chip.faults)) > since

    chips = {number: chip for number, chip in record.chips.items() if is_recent(chip)}
    crashes = {job: time for job, time in record.crashes.items() if time > since}
    level, until = (record.level, record.until) if record.until > since else (0, 0.0)
    whole = record.whole if is_recent(record.whole) else Chip()
    marks, check = remembered(record.marks, now), record.check if policy.checks_nodes else Check()
    kept = QuarantineRecord(chips, crashes, level, until, whole, record.down, False, marks, check)
    closes = kept.down == "fault" and _after_return(kept, now, policy).until > now
    return replace(kept, held=closes or (policy.checks_nodes and kept.down not in ("", "outage")))


def link_cool_offs(state: GangState, now: float) -> dict[str, float]:
    """Until when chips with a link down count as network-unhealthy, by node.

    It follows from the incident, which is stored before any pod is deleted. So no replacement
    can be placed before the cool-off is known.
    """
    incident = state.incident
    if not incident or (until := incident.detected + LINK_COOL_OFF_SECONDS) <= now:
        return {}
    return {member.node: until for member in incident.members if member.reason == RELATION_FAULT}
