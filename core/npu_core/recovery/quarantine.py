"""Growing cool-downs for chips that flap and for healthy-looking nodes that crash jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from npu_core.health import Barred
from npu_core.masks import ids_of
from npu_core.recovery.rules import Rules, doubled


@dataclass(frozen=True, slots=True)
class Chip:
    faults: tuple[float, ...] = ()
    down: bool = False  # stored, so that a restart never counts one fault twice
    level: int = 0  # quarantines so far
    until: float = 0.0


@dataclass(frozen=True, slots=True)
class Dossier:
    """One node's recent offences."""

    chips: Mapping[int, Chip] = field(default_factory=dict)
    crashes: Mapping[str, float] = field(default_factory=dict)  # job -> when it crashed here
    level: int = 0
    until: float = 0.0

    @property
    def barred(self) -> Barred:
        return Barred(self.until, {n: chip.until for n, chip in self.chips.items() if chip.until})


def observe(dossier: Dossier, unhealthy: int, now: float, rules: Rules) -> Dossier:
    """Follow the node's list of unhealthy chips. Seeing the same list again changes nothing."""
    if not rules.chip_faults:
        return replace(dossier, chips={})
    chips = dict(dossier.chips)
    for number in {*chips, *ids_of(unhealthy)}:
        chip, down = chips.get(number, Chip()), bool(unhealthy >> number & 1)
        if down != chip.down:
            chips[number] = (_failed if down else _recovered)(chip, now, rules)
    return replace(dossier, chips=chips)


def _failed(chip: Chip, now: float, rules: Rules) -> Chip:
    recent = [time for time in chip.faults if time > now - rules.strike_window]
    faults = (*recent, now)[-rules.chip_faults :]
    if len(faults) < rules.chip_faults and not chip.level:
        return Chip(faults, down=True)
    # Barred already, or a job could take it between its recovery and our next write.
    return Chip(faults, True, chip.level + 1, now + _cool_down(chip.level, rules))


def _recovered(chip: Chip, now: float, rules: Rules) -> Chip:
    until = now + _cool_down(chip.level - 1, rules) if chip.level else 0.0
    return replace(chip, down=False, until=until)


def _cool_down(level: int, rules: Rules) -> float:
    return doubled(rules.cool_down, level, rules.max_cool_down)


def blame(dossier: Dossier, job: str, now: float, rules: Rules, *, may_bar: bool) -> Dossier:
    """Count jobs, not crashes: one faulty program says nothing about the node."""
    if not rules.node_crashes or dossier.until > now:
        return dossier
    recent = {j: time for j, time in dossier.crashes.items() if time > now - rules.strike_window}
    crashes = dict(list((recent | {job: now}).items())[-rules.node_crashes :])
    if len(crashes) < rules.node_crashes or not may_bar:
        return replace(dossier, crashes=crashes)
    until = now + _cool_down(dossier.level, rules)
    return replace(dossier, crashes={}, level=dossier.level + 1, until=until)


def may_bar_another(dossiers: Mapping[str, Dossier], nodes: int, now: float, rules: Rules) -> bool:
    """Anyone can submit crashing jobs, so they may close only a small share of the cluster."""
    barred = sum(dossier.until > now for dossier in dossiers.values())
    return nodes > 1 and barred < max(1, int(nodes * rules.max_barred_share))


def forgiven(dossier: Dossier, now: float, rules: Rules) -> Dossier:
    """Forget whatever has behaved for a whole window since its last offence or quarantine."""
    since = now - rules.strike_window
    chips = {
        number: chip
        for number, chip in dossier.chips.items()
        if chip.down or max((chip.until, *chip.faults)) > since
    }
    crashes = {job: time for job, time in dossier.crashes.items() if time > since}
    if dossier.until > since:
        return Dossier(chips, crashes, dossier.level, dossier.until)
    return Dossier(chips, crashes)
