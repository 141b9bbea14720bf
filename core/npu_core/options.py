"""A job's labels and annotations, read once into typed values."""

from collections.abc import Mapping
from dataclasses import dataclass

MAX_SHOWN = 64


@dataclass(frozen=True, slots=True)
class Options:
    sp_block: int = 0
    schedule_policy: str = ""
    ring_controller: str = ""  # lower case
    tor_affinity: str = ""  # large-model-schema, normal-schema or empty
    strategy_310: str = "chip"
    duo: bool = False
    duo_distributed: bool = False
    gang_size: int = 0
    movable: bool = False
    fault_scheduling: str = "off"  # grace, force or off
    retry_times: int = 0  # negative counts as spent
    sub_healthy: str = "graceExit"  # ignore, graceExit or forceExit
    pod_rescheduling: bool = False
    process_recover: str = "off"  # on, pause or off
    elastic: bool = False
    min_replicas: int = 1
    errors: tuple[str, ...] = ()  # these stop placement
    warnings: tuple[str, ...] = ()  # the job runs, with the default in place of the bad value


def quoted(text: str) -> str:
    """Show a user's text in a message: bounded, with control characters escaped."""
    return repr(text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "...")


_ON = dict.fromkeys(("on", "true", "yes"), "on")
_OFF = dict.fromkeys(("off", "false", "no", ""), "off")


class LabelReader:
    """Reads values as people type them, and collects what it cannot read."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.problems: list[str] = []

    def text(self, key: str) -> str:
        return self._values.get(key, "").strip()

    def choice(self, key: str, valid: tuple[str, ...], default: str) -> str:
        text = self.text(key).lower()
        if not text:
            return default
        spellings = {text, (_ON | _OFF).get(text)}
        for value in valid:
            if value.lower() in spellings:
                return value
        self._complain(key, "use " + ", ".join(valid[:-1]) + " or " + valid[-1])
        return default

    def switch(self, key: str) -> bool:
        return self.choice(key, ("on", "off"), "off") == "on"

    def number(self, key: str, default: int, least: int | None = 1) -> int:
        text = self.text(key)
        if not text:
            return default
        digits = text[1:] if text[0] in "+-" else text
        readable = digits.isascii() and digits.isdigit() and len(digits) < 10
        if readable and (least is None or int(text) >= least):
            return int(text)
        self._complain(key, "use a whole number" + ("" if least is None else f" from {least} up"))
        return default

    def _complain(self, key: str, fix: str) -> None:
        value = self._values[key]
        cause = "differs within the job" if "|" in value else "is not valid"
        self.problems.append(f"{key} {quoted(value)} {cause}: {fix}")


OPTION_KEYS = frozenset(
    {
        "sp-block",
        "huawei.com/schedule_policy",
        "ring-controller.atlas",
        "tor-affinity",
        "npu-310-strategy",
        "duo",
        "distributed",
        "npusched.io/gang-size",
        "npusched.io/movable",
        "fault-scheduling",
        "fault-retry-times",
        "subHealthyStrategy",
        "pod-rescheduling",
        "process-recover-enable",
        "elastic-scheduling",
        "minReplicas",
    }
)


def read_options(values: Mapping[str, str]) -> Options:
    """Values that disagree within the job arrive joined by `|`, and so are invalid."""
    placing, faults = LabelReader(values), LabelReader(values)
    tor = placing.choice("tor-affinity", ("large-model-schema", "normal-schema", "null"), "null")
    return Options(
        sp_block=placing.number("sp-block", 0),
        schedule_policy=placing.text("huawei.com/schedule_policy").lower(),
        ring_controller=placing.text("ring-controller.atlas").lower(),
        tor_affinity="" if tor == "null" else tor,
        strategy_310=placing.choice("npu-310-strategy", ("card", "chip"), "chip"),
        duo=placing.switch("duo"),
        duo_distributed=placing.switch("distributed"),
        gang_size=placing.number("npusched.io/gang-size", 0),
        movable=faults.switch("npusched.io/movable"),
        fault_scheduling=faults.choice("fault-scheduling", ("grace", "force", "off"), "off"),
        retry_times=faults.number("fault-retry-times", 0, least=None),
        sub_healthy=faults.choice(
            "subHealthyStrategy", ("ignore", "graceExit", "forceExit"), "graceExit"
        ),
        pod_rescheduling=faults.switch("pod-rescheduling"),
        process_recover=faults.choice("process-recover-enable", ("on", "pause", "off"), "off"),
        elastic=faults.switch("elastic-scheduling"),
        min_replicas=faults.number("minReplicas", 1),
        errors=tuple(placing.problems),
        warnings=tuple(faults.problems),
    )
