"""A job's labels and annotations, read once into typed values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache

MAX_SHOWN = 64
MAX_VALUE = 256

# Keys with their values. A key appears twice if two sources disagree.
OptionPairs = frozenset[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class SoftShare:
    """The part of one chip that each pod gets under the policy `chip1-softShareDev`."""

    cores: int  # percent
    memory: int  # MB
    policy: str  # fixed-share, elastic or best-effort


@dataclass(frozen=True, slots=True)
class NetworkTopology:
    """Volcano's `networkTopology`: the highest tier of HyperNodes that a gang may span."""

    hard: bool = True
    tier: int | None = None
    tier_name: str = ""


@dataclass(frozen=True, slots=True)
class Options:
    """Requests with equal options may share an answer, so nothing here names a single gang."""

    sp_block: int = 0
    schedule_policy: str = ""
    ring_controller: str = ""  # lower case
    tor_affinity: str = ""  # large-model-schema, normal-schema or empty
    strategy_310: str = "chip"
    duo: bool = False
    duo_distributed: bool = False
    gang_size: int = 0
    movable: bool = False
    spares: int = 0  # nodes to keep for it, in each domain that it needs them in
    fault_scheduling: str = "off"  # grace, force, external-grace, external-force or off
    retry_times: int = 0  # negative counts as spent
    hang_timeout: float = 0.0  # seconds; 0 if a hang is only to be reported
    sub_healthy: str = "graceExit"  # ignore, graceExit, forceExit or hotSwitch
    pod_rescheduling: bool = False
    process_recover: str = "off"  # on, pause or off
    elastic: bool = False
    min_replicas: int = 1
    errors: tuple[str, ...] = ()  # these stop placement
    warnings: tuple[str, ...] = ()  # the job runs, with the default in place of the bad value
    min_available: int = 0  # huawei.com/schedule_minAvailable, or Volcano's group-min-member
    ra_block: int = 0  # chips; 0 if not given
    soft_super_pod: bool = False  # super-pod-affinity: soft
    levels: tuple[int, ...] = ()  # huawei.com/affinity-config: pods to a domain, from level 1 up
    ub_memory: bool = False
    sp_fit_idlest: bool = False
    service: str = ""  # inferserviceid
    soft_share: SoftShare | None = None
    network_topology: NetworkTopology | None = None
    domain_label: str = ""  # a native PodGroup's topology key: all its pods share one value
    pod_only: bool = False  # only faulty pods ever restart, even rank 0
    recover_strategies: frozenset[str] = frozenset()  # ClusterD's, such as elastic-training
    platform_recovers: bool = False  # ProcessRecoverStrategy: an outside platform is in charge
    dequeue: bool = False  # gives up its reservation after a long wait
    mindie: bool = False  # it has the labels `app` and `jobID`, as MindIE Motor's jobs do
    one_pod_per_node: bool | None = None  # None: as the hardware and `collective_from` say
    collective_from: int = 0  # pods with fewer chips join no rank table and no collective
    # The rest come from its queue and its allocation, and not from its labels.
    hardware: tuple[str, ...] = ()  # the kinds that it was admitted on, and must come back to
    queue: str = "default"  # whose bookings it may use
    pools: tuple[tuple[str, ...], ...] = ()  # its nodes must be in one pool of each of these lists
    full_pools: frozenset[str] = frozenset()  # in these, its queue has no room for it now
    only_booked: bool = False  # it is to use only nodes that are booked for its queue

    @property
    def spans_pods(self) -> bool:
        """Whether its blocks, levels or switches are planned for all its pods together."""
        by_policy = self.schedule_policy.endswith("-sp") or self.schedule_policy == "multilevel"
        return bool(self.sp_block or self.tor_affinity or by_policy)

    @property
    def has_rank_table(self) -> bool:
        return bool(self.ring_controller) or self.spans_pods

    @property
    def external(self) -> bool:
        """Whether the workload's own operator does the restarting, once we mark faulty pods."""
        return self.fault_scheduling.startswith("external-")


def quoted(text: str) -> str:
    """Show a user's text in a message: bounded, with control characters escaped."""
    return repr(text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "...")


_ON = dict.fromkeys(("on", "true", "yes"), "on")
_OFF = dict.fromkeys(("off", "false", "no", ""), "off")

_SPAN = r"([0-9]+(?:\.[0-9]+)?)([smhdw])"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LONGEST = 3660 * _UNITS["d"]
A_DURATION = "a time such as 90s, 4h or 2d, of at most ten years"
_LEVEL = re.compile(r"\s*level([0-9]{1,2})\s*=\s*([0-9]{1,9})\s*")
_MOST_LEVELS = 16


def read_duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `4h` or `1d12h`. 0 if the text is not `A_DURATION`."""
    text = text.strip().lower()
    text += "s" if text.isdigit() else ""
    if len(text) > MAX_SHOWN or not re.fullmatch(f"(?:{_SPAN})+", text):
        return 0.0
    total = sum(float(n) * _UNITS[unit] for n, unit in re.findall(_SPAN, text))
    return total if total <= _LONGEST else 0.0


def write_duration(seconds: float) -> str:
    """In the largest unit that divides it."""
    unit = next((each for each in "dhm" if seconds % _UNITS[each] == 0), "s")
    return f"{seconds / _UNITS[unit]:.10g}{unit}"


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

    def duration(self, key: str) -> float:
        """Seconds. 0 if the key is absent."""
        if (text := self.text(key)) and not read_duration(text):
            self._complain(key, f"use {A_DURATION}")
        return read_duration(text)

    def levels(self, key: str) -> tuple[int, ...]:
        """The numbers in `level1=2,level2=4`, by level."""
        text = self.text(key)
        if not text:
            return ()
        parts = [_LEVEL.fullmatch(part) for part in text.split(",", _MOST_LEVELS)]
        given = sorted((int(part[1]), int(part[2])) for part in parts if part)
        numbered = [level for level, _ in given] == list(range(1, len(parts) + 1))
        if numbered and all(pods for _, pods in given):
            return tuple(pods for _, pods in given)
        self._complain(key, "use level1=2,level2=4: levels without gaps, and numbers from 1 up")
        return ()

    def _complain(self, key: str, fix: str) -> None:
        value = self._values[key]
        cause = "differs within the job" if "|" in value else "is not valid"
        self.problems.append(f"{key} {quoted(value)} {cause}: {fix}")


SOFT_SHARE = "huawei.com/scheduler.softShareDev."
SUB_HEALTHY_STRATEGIES = ("ignore", "graceExit", "forceExit", "hotSwitch")
QUEUE_KEYS = ("npusched.io/queue", "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
TIME_LIMIT = "npusched.io/time-limit"
PREEMPTIBLE = "npusched.io/preemptible"
USER = "npusched.io/user"
SPARES = "npusched.io/spares"
HANG_TIMEOUT = "npusched.io/hang-timeout"
ONE_POD_PER_NODE = "npusched.io/one-pod-per-node"
GROUP_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
_NETWORK = "volcano.sh/network-topology-"
# Pods whose label `app` has one of these values restart alone.
_MINDIE_APPS = ("mindie-ms-controller", "mindie-ms-coordinator")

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
        SPARES,
        HANG_TIMEOUT,
        "fault-scheduling",
        "fault-retry-times",
        "subHealthyStrategy",
        "pod-rescheduling",
        "process-recover-enable",
        "elastic-scheduling",
        "minReplicas",
        "huawei.com/schedule_minAvailable",
        "ra-block",
        "super-pod-affinity",
        "huawei.com/affinity-config",
        "huawei.com/schedule_ubmemory",
        "sp-fit",
        "inferserviceid",
        *(SOFT_SHARE + name for name in ("aicoreQuota", "hbmQuota", "policy")),
        "huawei.com/recover_policy_path",
        "ome.io/inferenceservice",
        "recover-strategy",
        "ProcessRecoverStrategy",
        "huawei.com/schedule_enable_dequeue",
        _NETWORK + "mode",
        _NETWORK + "highest-tier",
        GROUP_MIN_MEMBER,
        *QUEUE_KEYS,
        TIME_LIMIT,
        PREEMPTIBLE,
        USER,
        ONE_POD_PER_NODE,
    }
)
# Our keys that are not options: labels that are read from single pods, and what we write ourselves.
_POD_LABELS = {f"npusched.io/{key}" for key in ("gang", "group", "group-policy", "max-per-node")}
_WRITTEN = {
    f"npusched.io/{key}"
    for key in (
        *("admitted-to", "block", "format", "gang-bind", "hardware", "move"),
        *("service", "shares", "shrunk", "suspended-for-restart", "tor-affinity", "woken"),
        *("admitted-for", "left-out", "node-check", "restart"),
    )
}
_OUR_PREFIX = re.compile(r"npu-?sched[\w.-]*/", re.IGNORECASE)  # also where it is misspelt
MOST_UNKNOWN_KEYS = 5

# Huawei's keys of this family that are not options: its own components write them.
# Any other is misspelt, or newer than this code.
_FAMILY = ("huawei.com/schedule_", "huawei.com/scheduler.softShareDev.")
_HARMLESS = (
    "huawei.com/schedule_dequeue_frequency",
    "huawei.com/schedule_enqueue_time",
    SOFT_SHARE + "vnpuId",
)


def option_values(marks: Mapping[str, str]) -> dict[str, str]:
    """Those of an object's labels, or of its annotations, that `read_options` takes."""
    values = {
        key: value.strip()[:MAX_VALUE]
        for key, value in marks.items()
        if key in OPTION_KEYS or (key.startswith(_FAMILY) and key not in _HARMLESS)
    }
    values |= dict.fromkeys(filter(_is_misspelt, marks), "")
    # The values of these two may differ within a job, so only what follows from them is kept.
    if "app" in marks:
        if marks["app"] in _MINDIE_APPS:
            values["app"] = "mindie"
        if "jobID" in marks:
            values["jobID"] = "given"
    return values


@lru_cache(maxsize=4096)
def _is_misspelt(key: str) -> bool:
    return bool(_OUR_PREFIX.match(key)) and key not in {*OPTION_KEYS, *_POD_LABELS, *_WRITTEN}


def _misspelling(key: str) -> str:
    """Names are compared without their prefixes, which all of ours share."""
    real = {each.rpartition("/")[2].lower(): each for each in sorted(OPTION_KEYS | _POD_LABELS)}
    (nearest,) = get_close_matches(key.rpartition("/")[2].lower(), real, n=1, cutoff=0)
    return f"{quoted(key)} is not a key that npusched knows: the nearest is {real[nearest]}"


def read_options(values: Mapping[str, str], sub_healthy: str = "graceExit") -> Options:
    """Values that disagree within the job arrive joined by `|`, and so are invalid.

    `sub_healthy` is the strategy of a job that names none.
    """
    placing, faults = LabelReader(values), LabelReader(values)
    tor = placing.choice("tor-affinity", ("large-model-schema", "normal-schema", "null"), "null")
    placing.problems += (
        f"{quoted(key)} is not a key that npusched honours: correct it, or remove it"
        for key in values
        if key.startswith(_FAMILY) and key not in OPTION_KEYS
    )
    faults.problems += map(_misspelling, sorted(filter(_is_misspelt, values))[:MOST_UNKNOWN_KEYS])
    apart = placing.choice(ONE_POD_PER_NODE, ("on", "off"), "")
    options = Options(
        sp_block=placing.number("sp-block", 0),
        schedule_policy=placing.text("huawei.com/schedule_policy").lower(),
        ring_controller=placing.text("ring-controller.atlas").lower(),
        tor_affinity="" if tor == "null" else tor,
        strategy_310=placing.choice("npu-310-strategy", ("card", "chip"), "chip"),
        duo=placing.switch("duo"),
        duo_distributed=placing.switch("distributed"),
        gang_size=placing.number("npusched.io/gang-size", 0),
        movable=faults.switch("npusched.io/movable"),
        spares=faults.number(SPARES, 0, least=0),
        fault_scheduling=faults.choice(
            "fault-scheduling", ("grace", "force", "external-grace", "external-force", "off"), "off"
        ),
        retry_times=faults.number("fault-retry-times", 0, least=None),
        hang_timeout=faults.duration(HANG_TIMEOUT),
        sub_healthy=faults.choice("subHealthyStrategy", SUB_HEALTHY_STRATEGIES, sub_healthy),
        pod_rescheduling=faults.switch("pod-rescheduling"),
        process_recover=faults.choice("process-recover-enable", ("on", "pause", "off"), "off"),
        elastic=faults.switch("elastic-scheduling"),
        min_replicas=faults.number("minReplicas", 1),
        min_available=placing.number("huawei.com/schedule_minAvailable", 0)
        or placing.number(GROUP_MIN_MEMBER, 0),
        ra_block=placing.number("ra-block", 0),
        # Huawei takes any other value of these two for the default, so it is only warned of.
        soft_super_pod=faults.choice("super-pod-affinity", ("soft", "hard"), "hard") == "soft",
        sp_fit_idlest=faults.choice("sp-fit", ("idlest", "busiest"), "") == "idlest",
        levels=placing.levels("huawei.com/affinity-config"),
        ub_memory=placing.switch("huawei.com/schedule_ubmemory"),
        service=placing.text("inferserviceid")[:MAX_SHOWN],
        soft_share=_soft_share(placing),
        pod_only=faults.choice("huawei.com/recover_policy_path", ("pod", "job"), "job") == "pod"
        or "ome.io/inferenceservice" in values
        or "app" in values,
        recover_strategies=frozenset(
            re.findall(r"[\w-]+", faults.text("recover-strategy").lower())
        ),
        platform_recovers="ProcessRecoverStrategy" in values,
        dequeue=faults.switch("huawei.com/schedule_enable_dequeue"),
        mindie="jobID" in values,
        network_topology=_network_topology(placing),
        one_pod_per_node=apart == "on" if apart else None,
    )
    if apart == "off" and options.spans_pods:
        placing.problems.append(
            f"{ONE_POD_PER_NODE} is off, but its topology rule needs a node for each pod: "
            "remove one of the two"
        )
    return replace(options, errors=tuple(placing.problems), warnings=tuple(faults.problems))


def _network_topology(reader: LabelReader) -> NetworkTopology | None:
    mode = reader.choice(_NETWORK + "mode", ("hard", "soft"), "")
    tier = reader.number(_NETWORK + "highest-tier", -1, least=0)
    if not mode and tier < 0:
        return None
    return NetworkTopology(mode != "soft", tier if tier >= 0 else None)


def _soft_share(reader: LabelReader) -> SoftShare | None:
    keys = [SOFT_SHARE + name for name in ("aicoreQuota", "hbmQuota", "policy")]
    absent = [key for key in keys if not reader.text(key)]
    if len(absent) == len(keys):
        return None
    if absent:
        reader.problems.append(f"sharing a chip takes three labels: add {' and '.join(absent)}")
    cores, memory = reader.number(keys[0], 0), reader.number(keys[1], 0)
    policy = reader.choice(keys[2], ("fixed-share", "elastic", "best-effort"), "")
    if cores > 100:
        reader.problems.append(f"{keys[0]} is {cores}: use a percentage from 1 to 100")
    return SoftShare(cores, memory, policy) if 0 < cores <= 100 and memory and policy else None
