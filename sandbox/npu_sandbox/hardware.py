"""The kinds of node that the sandbox simulates."""

from dataclasses import dataclass, field, replace

CORE_RESOURCE = "huawei.com/npu-core"


@dataclass(frozen=True)
class Hardware:
    kind: str = ""
    chips: int = 0
    chip_name: str = ""
    server_type: str = ""
    cores: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    super_pod: bool = False
    dynamic_vnpu: bool = False
    static_vnpus: dict[str, int] = field(default_factory=dict)
    """Pre-cut slices for each chip, by template."""
    racked: bool = False
    """Its nodes stand in racks, and a rack numbers its chips from 0 to 63."""
    soft_share: bool = False
    """Each chip is offered as 100 units, which several pods may share."""
    memory_gb: int = 64

    @property
    def resource(self) -> str:
        return CORE_RESOURCE if self.dynamic_vnpu else f"huawei.com/{self.kind}"

    @property
    def is_950(self) -> bool:
        """This family gives each chip a logical id beside its physical one."""
        return self.kind == "npu"

    @property
    def trains(self) -> bool:
        """The 910 and 950 families have HBM and a network port on each chip."""
        return self.kind == "Ascend910" or self.is_950

    @property
    def shares_chips(self) -> bool:
        return self.dynamic_vnpu or self.soft_share

    @property
    def units(self) -> int:
        """What a whole chip amounts to, where pods may hold a part of one."""
        return 100 if self.soft_share else self.cores


def _910(chips: int, layout: str) -> Hardware:
    return Hardware(
        "Ascend910", chips, "910A", "Ascend910", 32, {"accelerator-type": layout}, memory_gb=32
    )


def _910b(chips: int, layout: str, dynamic: bool = False) -> Hardware:
    labels = {"accelerator-type": layout}
    return Hardware("Ascend910", chips, "910B3", "Ascend910B", 20, labels, dynamic_vnpu=dynamic)


def _950(chips: int, super_pod: bool = False, racked: bool = False) -> Hardware:
    chip = ("npu", chips, "Ascend950PR", "Ascend950", 32)
    return Hardware(*chip, super_pod=super_pod, racked=racked)


_SOFT_SHARE = {"huawei.com/scheduler.chip1softsharedev.enable": "true"}
_310P = ("310P3", "Ascend310P", 8)

HARDWARE = {
    "910": _910(8, "module"),
    "910-half": _910(4, "half"),
    "910-card": _910(2, "card"),
    "910b": _910b(8, "module-910b-8"),
    "910b-unlabelled": replace(_910b(8, ""), labels={}),
    "910b-16": _910b(16, "module-910b-16"),
    "910b-card": _910b(2, "card-910b-2"),
    "910b-infer": _910b(2, "card-910b-infer"),
    "910b-dynamic": _910b(8, "module-910b-8", dynamic=True),
    "a3": Hardware("Ascend910", 16, "910_9391", "Ascend910A3", 24, super_pod=True),
    "350": _950(8),
    "350x16": _950(16),
    "850": _950(8, super_pod=True),
    "950": _950(8, super_pod=True, racked=True),
    "soft-share": replace(_910b(8, ""), labels=_SOFT_SHARE, soft_share=True, memory_gb=32),
    "310": Hardware("Ascend310", 16, "310", "Ascend310", 2),
    "310p": Hardware("Ascend310P", 8, *_310P),
    "310p-duo": Hardware("Ascend310P", 8, *_310P, {"infer-card-type": "card-300i-duo"}),
    "310p-soc": Hardware("Ascend310P", 1, *_310P, {"servertype": "soc"}),
    "310p-static": Hardware("Ascend310P", 4, *_310P, static_vnpus={"4c": 1, "2c": 2}),
    "310p-dynamic": Hardware("Ascend310P", 4, *_310P, dynamic_vnpu=True),
    "cpu": Hardware(),
}
