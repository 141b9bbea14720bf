"""The state of one simulated node and of the pods on it."""

import asyncio
from dataclasses import dataclass, field

from npu_sandbox.client import Json
from npu_sandbox.errors import SandboxError
from npu_sandbox.hardware import HARDWARE


@dataclass(frozen=True)
class NodeSpec:
    name: str
    hardware: str = "a3"
    chips: int | None = None
    super_pod: int | None = None
    server_index: int = 0
    rack: int = 0
    rack_slot: int = 0
    """The node's place in its rack, which sets its chips' physical ids."""
    ip: str = ""
    labels: dict[str, str | None] = field(default_factory=dict)
    """Added to the hardware's labels; None removes one."""
    annotations: dict[str, str] = field(default_factory=dict)
    taints: list[Json] = field(default_factory=list)
    cpu: str = "192"
    memory: str = "1536Gi"
    pods: int = 110
    noded: bool = True
    reports: bool = True
    """False leaves out the per-node ConfigMaps, so that only ClusterD speaks for the node."""
    newest: bool = False
    """Behave as the newest MindCluster release, not v6.0.0."""
    lease_seconds: int = 0
    """If set, keep a node Lease of this duration."""
    free_list: bool = True
    """False leaves the list of free chips out of its reports, as a future release may."""
    kubelet_picks: bool = False
    """Give any free chips to pods that name none, as a plain kube-scheduler's pods do."""


@dataclass(eq=False)
class Pod:
    """Only what the kubelet needs, since there may be ten thousand."""

    uid: str
    namespace: str
    name: str
    node: str
    annotations: dict[str, str]
    containers: list[tuple[str, str]]
    requests: list[int]
    """NPU counts, one for each container that asks, init containers first."""
    limit: int
    """The NPU count of the regular containers."""
    restart_policy: str = "Never"
    restarts: int = 0
    deadline: int = 0  # the activeDeadlineSeconds that the kubelet has seen
    last_state: Json = field(default_factory=dict)
    """How its containers ended before their latest restart."""
    phase: str = "Pending"
    consumed: bool = False
    grace: int = 30
    terminating: bool = False
    deleted: float = 0.0
    """When its first deletion was seen. That one also fixes `grace`."""
    admitted: bool = False
    holds: dict[int, int] = field(default_factory=dict)
    """AI cores held, by chip."""
    task: asyncio.Task[None] | None = None

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def quota(self, name: str) -> int:
        """A soft-share quota that the scheduler wrote on binding; 0 if it wrote none."""
        value = self.annotations.get(f"huawei.com/scheduler.softShareDev.{name}", "")
        return int(value) if value.isdecimal() else 0


class Node:
    def __init__(self, spec: NodeSpec, number: int) -> None:
        if spec.hardware not in HARDWARE:
            raise SandboxError(f"no hardware {spec.hardware!r}; choose from {', '.join(HARDWARE)}")
        self.spec = spec
        self.name = spec.name
        self.number = number
        self.hardware = HARDWARE[spec.hardware]
        count = self.hardware.chips if spec.chips is None else spec.chips
        first = count * spec.rack_slot if self.hardware.racked else 0
        self.chips = range(first, first + count)
        """Physical ids. A chip's logical id is its position here."""
        self.rack = spec.rack if self.hardware.racked else -1
        self.ip = spec.ip or f"10.0.{number // 250 % 256}.{number % 250 + 1}"
        unset = 0 if self.hardware.super_pod else -2 if spec.newest else -1
        self.super_pod = unset if spec.super_pod is None else spec.super_pod
        self.faults: dict[tuple[str, int | None], float] = {}
        """When each (kind, chip) began."""
        self.readings: dict[int, dict[str, float]] = {}
        self.pods: dict[str, Pod] = {}
        self.lingering: set[Pod] = set()
        """Pods whose objects are gone, and whose containers still run."""
        self.admitting = asyncio.Lock()
        """A kubelet admits one pod at a time."""
        self.paused = False
        self.awake = asyncio.Event()
        self.awake.set()

    def has(self, kind: str) -> bool:
        return (kind, None) in self.faults

    def faulty(self, kind: str) -> set[int]:
        return {chip for fault, chip in self.faults if fault == kind and chip is not None}

    @property
    def serves(self) -> bool:
        """Whether its device plugin runs."""
        return not (self.has("plugin") or self.has("plugin-restart"))

    def cores_in_use(self, *, lingering: bool = False) -> dict[int, int]:
        used: dict[int, int] = {}
        for pod in {*self.pods.values(), *(self.lingering if lingering else ())}:
            for chip, cores in pod.holds.items():
                used[chip] = used.get(chip, 0) + cores
        return used

    def unhealthy(self) -> set[int]:
        withdrawn = self.faulty("chip-preseparate")
        if withdrawn:
            withdrawn -= self.cores_in_use().keys()
        return self.faulty("chip") | self.faulty("chip-recovering") | withdrawn

    def free(self) -> set[int]:
        """The list follows pod objects, not containers. A chip that is only sliced stays in it."""
        used = self.cores_in_use()
        if self.hardware.dynamic_vnpu:
            pods = self.pods.values()
            whole = self.hardware.cores
            used = {chip: n for pod in pods for chip, n in pod.holds.items() if n == whole}
        elif self.hardware.soft_share:
            memory = self.hardware.memory_gb * 1024
            used = {
                chip: n
                for chip, n in used.items()
                if n >= 100 or self._memory_in_use(chip) >= memory
            }
        return set(self.chips) - used.keys() - self.unhealthy()

    def _memory_in_use(self, chip: int) -> int:
        return sum(pod.quota("hbmQuota") for pod in self.pods.values() if chip in pod.holds)

    def names(self, chips: set[int]) -> list[str]:
        return sorted(f"{self.hardware.kind}-{chip}" for chip in chips)

    def chip_ip(self, chip: int) -> str:
        if not self.hardware.trains:
            return ""
        return f"10.{128 + chip % 128}.{self.number // 250 % 256}.{self.number % 250 + 1}"

    def super_device_id(self, chip: int) -> int:
        logical = chip - self.chips.start
        return (self.spec.server_index << 22) + logical if self.hardware.super_pod else 0

    def levels(self, chip: int) -> list[Json]:
        """A 950 chip's network addresses, which the rank table repeats."""
        address = {"addr_type": "EID", "addr": f"{self.number:016x}{chip:016x}"}
        address_list = [address | {"ports": ["0/0"], "plane_id": "0"}]
        network = {"net_layer": 0, "net_instance_id": self.name, "net_type": "TOPO_FILE_DESC"}
        return [
            {"level": 0, "info": {"UB": network | {"net_attr": "", "rank_addr_list": address_list}}}
        ]
