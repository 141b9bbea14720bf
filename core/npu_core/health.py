"""What is known about a node's health, from every reporter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

LINK_DOWN_CODE = "81078603"
SLOW_NODE_CODES = ("110001010",)
SLOW_NETWORK_CODES = ("200001010", "200001011", "200001012")
HANG_CODE = "200001002"  # the process on the chip makes no progress; the chip itself is sound
_WHEN_IDLE = ("PreSeparateNPU", "FreeRestartNPU")


@dataclass(frozen=True, slots=True)
class ChipFault:
    """An entry of the device plugin's `-Fault` list. Healthy chips can have one."""

    chip: int
    fault_type: str = ""
    npu_name: str = ""
    fault_level: str = ""
    fault_handling: str = ""
    large_model_fault_level: str = ""
    fault_code: str = ""


@dataclass(frozen=True, slots=True)
class NodeFault:
    """A fault that NodeD or the switch reports. It is only shown: their verdict decides."""

    level: str
    codes: str  # joined by commas


@dataclass(frozen=True, slots=True)
class Devices:
    """The device plugin's report. Chip sets are masks."""

    resource: str = ""
    free: int | None = None  # None: the list is not published
    unhealthy: int = 0
    network_unhealthy: int | None = 0  # None: the list is not published
    recovering: int = 0
    faults: tuple[ChipFault, ...] = ()
    super_pod: int = -1
    updated: float = field(default=0.0, compare=False)
    rack: int = -1

    @property
    def sub_healthy(self) -> int:
        return sum({1 << f.chip for f in self.faults if f.fault_handling == "SubHealthFault"})

    @property
    def withdrawn(self) -> int:
        """Chips that the device plugin will call unhealthy, or reset, as soon as they are idle."""
        faults = (f for f in self.faults if f.fault_type != "CardNetworkUnhealthy")
        return sum({1 << f.chip for f in faults if f.fault_handling in _WHEN_IDLE})

    @property
    def link_down(self) -> int:
        return sum({1 << f.chip for f in self.faults if LINK_DOWN_CODE in f.fault_code})

    @property
    def hung(self) -> int:
        return sum({1 << f.chip for f in self.faults if HANG_CODE in f.fault_code})


@dataclass(frozen=True, slots=True)
class Health:
    exists: bool = True
    ready: bool = True
    not_ready_since: float = 0.0  # when the operator saw it become so
    has_capacity: bool = True  # it advertises NPUs
    devices: Devices | None = None  # None: absent or unreadable
    noded_enabled: bool = False  # the label nodeDEnable, which is only published
    noded: str = "Healthy"  # or PreSeparate, UnHealthy
    switch: str = "Healthy"  # or SubHealthy, PreSeparate, UnHealthy
    node_faults: tuple[NodeFault, ...] = ()  # the switch's, then NodeD's
    problem: str | None = None  # its data is absent, unreadable or stale: withhold, never restart
    condemned: bool = False  # by the annotation NodeHealthyStatus, after a failed stress test

    @property
    def reported_down(self) -> str | None:
        """Who says that the whole node is unhealthy."""
        if self.condemned:
            return "ClusterD marks it UnHealthy"
        if self.noded == "UnHealthy":
            return "NodeD reports UnHealthy"
        return "its switch reports UnHealthy" if self.switch == "UnHealthy" else None

    @property
    def faulty(self) -> bool:
        """Whether the node or its switch has a fault of any level. Chips have their own."""
        return not self.ready or self.condemned or not self.noded == self.switch == "Healthy"

    def reports(self, codes: tuple[str, ...]) -> bool:
        """Whether any reporter lists one of these fault codes, at whatever level."""
        listed = [fault.codes for fault in self.node_faults]
        listed += (fault.fault_code for fault in (self.devices.faults if self.devices else ()))
        return any(code in text for text in listed for code in codes)

    @property
    def sub_healthy(self) -> bool:
        return self.switch == "SubHealthy" or bool(self.devices and self.devices.sub_healthy)

    @property
    def withheld(self) -> str | None:
        """Why the node takes no new NPU pod."""
        if not self.ready:
            return "node is not Ready"
        if self.reported_down:
            return self.reported_down
        if self.noded != "Healthy":
            return f"NodeD reports {self.noded}"
        if self.switch not in ("Healthy", "SubHealthy"):
            return f"its switch reports {self.switch}"
        return self.problem if self.has_capacity else "node advertises no NPUs"


@dataclass(frozen=True, slots=True)
class Barred:
    """What its past keeps from new pods on one node, and until when."""

    node_until: float = 0.0
    chips_until: Mapping[int, float] = field(default_factory=dict)
    links_until: float = 0.0  # a link was down, so gangs that span nodes keep away
    held: bool = False  # once its fault ends, it waits for the operator's verdict
    untested: int = 0  # chips that owe the node check
    marks: tuple[float, ...] = ()  # the times of those in its record
