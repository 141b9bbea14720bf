"""Growing cool-downs for chips that flap and for healthy-looking nodes that crash jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from npu_core.health import Barred
from npu_core.masks import ids_of
from npu_core.recovery.policy import RecoveryPolicy, doubled
from npu_core.recovery.state import RELATION_FAULT, GangState

LINK_COOL_OFF_SECONDS = 20.0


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

    @property
    def barred(self) -> Barred:
        return Barred(self.until, {n: chip.until for n, chip in self.chips.items() if chip.until})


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
    found += (
        Quarantine(number, chip.until, "it kept failing and recovering")
        for number, chip in sorted(record.chips.items())
    )
    return [each for each in found if each.until > now]


def observe(
    record: QuarantineRecord, unhealthy: int, now: float, policy: RecoveryPolicy
) -> QuarantineRecord:
    """Follow the node's list of unhealthy chips. Seeing the same list again changes nothing."""
    if not policy.chip_faults:
        return replace(record, chips={})
    chips = dict(record.chips)
    for number in {*chips, *ids_of(unhealthy)}:
        chip, down = chips.get(number, Chip()), bool(unhealthy >> number & 1)
        if down != chip.down:
            chips[number] = (_failed if down else _recovered)(chip, now, policy)
    return replace(record, chips=chips)


def _failed(chip: Chip, now: float, policy: RecoveryPolicy) -> Chip:
    recent = [time for time in chip.faults if time > now - policy.strike_window]
    faults = (*recent, now)[-policy.chip_faults :]
    if len(faults) < policy.chip_faults and not chip.level:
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
    return replace(record, crashes={}, level=record.level + 1, until=until)


def lifted(record: QuarantineRecord, chip: int | None) -> QuarantineRecord:
    """Pardon one chip or, with None, the node and all its chips. A broken chip stays broken."""
    chips = {
        number: Chip(down=each.down) if chip in (None, number) else each
        for number, each in record.chips.items()
    }
    return QuarantineRecord(chips) if chip is None else replace(record, chips=chips)


def may_bar_another(
    records: Mapping[str, QuarantineRecord], nodes: int, now: float, policy: RecoveryPolicy
) -> bool:
    """Anyone can submit crashing jobs, so they may close only a small share of the cluster."""
    barred = sum(record.until > now for record in records.values())
    return nodes > 1 and barred < max(1, int(nodes * policy.max_barred_share))


def forgiven(record: QuarantineRecord, now: float, policy: RecoveryPolicy) -> QuarantineRecord:
    """Forget whatever has behaved for a whole window since its last offence or quarantine."""
    since = now - policy.strike_window
    chips = {
        number: chip
        for number, chip in record.chips.items()
        if chip.down or max((chip.until, *chip.faults)) > since
    }
    crashes = {job: time for job, time in record.crashes.items() if time > since}
    if record.until > since:
        return QuarantineRecord(chips, crashes, record.level, record.until)
    return QuarantineRecord(chips, crashes)


def link_cool_offs(state: GangState, now: float) -> dict[str, float]:
    """Until when chips with a link down count as network-unhealthy, by node.

    It follows from the incident, which is stored before any pod is deleted. So no replacement
    can be placed before the cool-off is known.
    """
    incident = state.incident
    if not incident or (until := incident.detected + LINK_COOL_OFF_SECONDS) <= now:
        return {}
    return {member.node: until for member in incident.members if member.reason == RELATION_FAULT}
