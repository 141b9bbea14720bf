"""The kinds of node that the sandbox simulates."""

from dataclasses import dataclass, field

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

    @property
    def resource(self) -> str:
        return CORE_RESOURCE if self.dynamic_vnpu else f"huawei.com/{self.kind}"

    @property
    def trains(self) -> bool:
        """The 910 family has HBM and a network port on each chip."""
        return self.kind == "Ascend910"


def _910(chips: int, layout: str) -> Hardware:
    return Hardware("Ascend910", chips, "910A", "Ascend910", 32, {"accelerator-type": layout})


def _910b(chips: int, layout: str, dynamic: bool = False) -> Hardware:
    labels = {"accelerator-type": layout}
    return Hardware("Ascend910", chips, "910B3", "Ascend910B", 20, labels, dynamic_vnpu=dynamic)


_310P = ("310P3", "Ascend310P", 8)

HARDWARE = {
    "910": _910(8, "module"),
    "910-half": _910(4, "half"),
    "910-card": _910(2, "card"),
    "910b": _910b(8, "module-910b-8"),
    "910b-16": _910b(16, "module-910b-16"),
    "910b-card": _910b(2, "card-910b-2"),
    "910b-infer": _910b(2, "card-910b-infer"),
    "910b-dynamic": _910b(8, "module-910b-8", dynamic=True),
    "a3": Hardware("Ascend910", 16, "910_9391", "Ascend910A3", 24, super_pod=True),
    "310": Hardware("Ascend310", 16, "310", "Ascend310", 2),
    "310p": Hardware("Ascend310P", 8, *_310P),
    "310p-duo": Hardware("Ascend310P", 8, *_310P, {"infer-card-type": "card-300i-duo"}),
    "310p-soc": Hardware("Ascend310P", 1, *_310P, {"servertype": "soc"}),
    "310p-static": Hardware("Ascend310P", 4, *_310P, static_vnpus={"4c": 1, "2c": 2}),
    "310p-dynamic": Hardware("Ascend310P", 4, *_310P, dynamic_vnpu=True),
    "cpu": Hardware(),
}
