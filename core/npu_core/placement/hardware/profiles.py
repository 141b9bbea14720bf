"""Hardware profiles, as data. Settings can add more."""

from dataclasses import dataclass, replace
from typing import Literal

ASCEND_910 = "huawei.com/Ascend910"
ASCEND_310 = "huawei.com/Ascend310"
ASCEND_310P = "huawei.com/Ascend310P"
ANY_NPU = "huawei.com/npu"

# Chip families, as they begin the label `servertype`. They share one resource.
FAMILY_910, FAMILY_910B, FAMILY_A3 = "Ascend910", "Ascend910B", "Ascend910A3"

Layout = Literal["any", "ring", "whole-groups", "mesh"]


@dataclass(frozen=True, slots=True, eq=False)
class HardwareProfile:
    """The rules of one sort of server. Compared by identity, which keeps cache keys cheap.

    Consecutive chip ids form groups of `group_size`: rings, cards, pairs or meshes. By layout,
    a pod takes
    - any: any chips;
    - ring: chips of one group or, if it is larger, an equal part of every group;
    - whole-groups: as many whole groups as it can fill, and the rest from one more;
    - mesh: chips of one group, or whole groups if it fills them exactly, or else any chips.
    """

    name: str
    resource: str
    chips: int  # the most that a node has
    sizes: tuple[int, ...]
    distributed_sizes: tuple[int, ...] | None = None  # None: the same as `sizes`
    layout: Layout = "any"
    group_size: int = 0
    accelerator_type: str = ""
    schedule_policy: str = ""
    mode: str = ""  # what a job's strategy and duo labels must spell to select it
    card_type: str = ""  # the `infer-card-type` that its nodes must have
    unlabelled: bool = False  # assumed for a node that has no `accelerator-type`
    family: str = ""  # the chip family by which the device plugin's labels identify it
    super_pod: bool = False
    needs_network: bool = False  # distributed jobs cannot use network-unhealthy chips
    one_pod_per_node: bool = False  # of a distributed job
    minds_sub_health: bool = True
    policy_alias: str = ""
    rack_nodes: int = 0  # nodes in a rack, where `ra-block` applies
    multilevel: bool = False  # the job's levels apply, and a pod takes all of a node's usable chips
    soft_share: bool = False  # a pod takes a percentage of one chip

    def valid_sizes(self, distributed: bool) -> tuple[int, ...]:
        if distributed and self.distributed_sizes is not None:
            return self.distributed_sizes
        return self.sizes


def up_to(most: int) -> tuple[int, ...]:
    return tuple(range(1, most + 1))


def _pairs(most: int) -> tuple[int, ...]:
    return tuple(range(2, most + 1, 2))


_SERVER = HardwareProfile("", ASCEND_910, 8, up_to(8), needs_network=True, one_pod_per_node=True)
_CARD = HardwareProfile("", ASCEND_910, 2, (1, 2), one_pod_per_node=True, minds_sub_health=False)
_A3_X16 = replace(
    _SERVER, chips=16, sizes=(1, *_pairs(16)), layout="whole-groups", group_size=2, family=FAMILY_A3
)
_A3_X8 = replace(_A3_X16, chips=8, sizes=(1, *_pairs(8)))
_ATLAS_X8 = replace(_SERVER, resource=ANY_NPU)
_ATLAS_X16 = replace(_ATLAS_X8, chips=16, sizes=up_to(16))
_310 = HardwareProfile("", ASCEND_310, 64, up_to(64), group_size=4, minds_sub_health=False)
_DUO = HardwareProfile("", ASCEND_310P, 16, up_to(16), group_size=2, card_type="card-300i-duo")

BUILT_IN = (
    replace(
        _SERVER,
        name="910-module-x8",
        family=FAMILY_910,
        sizes=(1, 2, 4, 8),
        layout="ring",
        group_size=4,
        accelerator_type="module",
        schedule_policy="chip4-node8",
        unlabelled=True,
    ),
    replace(
        _SERVER,
        name="910-half-x4",
        family=FAMILY_910,
        chips=4,
        sizes=(1, 2, 4),
        accelerator_type="half",
        schedule_policy="chip4-node4",
    ),
    replace(_CARD, name="910-card-x2", family=FAMILY_910, accelerator_type="card"),
    replace(_CARD, name="910-card-x8", chips=8, sizes=up_to(8), schedule_policy="chip1-node2"),
    replace(
        _SERVER,
        name="910b-module-x8",
        family=FAMILY_910B,
        accelerator_type="module-910b-8",
        schedule_policy="chip8-node8",
    ),
    replace(
        _SERVER,
        name="910b-module-x16",
        family=FAMILY_910B,
        chips=16,
        sizes=(*up_to(8), 10, 12, 14, 16),
        layout="ring",
        group_size=8,
        accelerator_type="module-910b-16",
        schedule_policy="chip8-node16",
        unlabelled=True,
    ),
    replace(_CARD, name="910b-card-x2", family=FAMILY_910B, accelerator_type="card-910b-2"),
    replace(
        _CARD, name="910b-card-x2-infer", distributed_sizes=(), accelerator_type="card-910b-infer"
    ),
    replace(
        _A3_X16,
        name="a3-super-pod",
        distributed_sizes=(16,),
        accelerator_type="module-a3-16-super-pod",
        schedule_policy="chip2-node16-sp",
        unlabelled=True,
        super_pod=True,
    ),
    replace(
        _A3_X8,
        name="a3-super-pod-x8",
        distributed_sizes=(8,),
        accelerator_type="module-a3-8-super-pod",
        schedule_policy="chip2-node8-sp",
        super_pod=True,
    ),
    replace(
        _A3_X16,
        name="a3-x16",
        distributed_sizes=_pairs(16),
        accelerator_type="module-a3-16",
        schedule_policy="chip2-node16",
        policy_alias="module-a3-16",
    ),
    replace(_A3_X8, name="a3-x8", distributed_sizes=_pairs(8), schedule_policy="chip2-node8"),
    replace(
        _ATLAS_X8, name="350-mesh-x8", layout="mesh", group_size=4, schedule_policy="chip4-node8"
    ),
    replace(
        _ATLAS_X16, name="350-mesh-x16", layout="mesh", group_size=4, schedule_policy="chip4-node16"
    ),
    replace(_ATLAS_X8, name="350-x8", schedule_policy="chip1-node8"),
    replace(_ATLAS_X16, name="350-x16", schedule_policy="chip1-node16"),
    replace(_ATLAS_X8, name="850-x8", schedule_policy="chip8-node8"),
    replace(
        _ATLAS_X8,
        name="850-super-pod",
        distributed_sizes=(8,),
        schedule_policy="chip8-node8-sp",
        super_pod=True,
    ),
    replace(
        _ATLAS_X8,
        name="950-super-pod",
        distributed_sizes=(8,),
        schedule_policy="chip8-node8-ra64-sp",
        super_pod=True,
        rack_nodes=8,
    ),
    # These two serve any resource and any node size.
    replace(
        _SERVER,
        name="multilevel",
        chips=64,
        sizes=up_to(64),
        schedule_policy="multilevel",
        multilevel=True,
    ),
    HardwareProfile(
        "soft-share",
        ASCEND_910,
        64,
        up_to(100),
        schedule_policy="chip1-softsharedev",
        soft_share=True,
    ),
    replace(_310, name="310-card", sizes=up_to(4), layout="ring", mode="card"),
    replace(_310, name="310-chip", unlabelled=True),
    HardwareProfile("310p-chip", ASCEND_310P, 64, up_to(64), unlabelled=True),
    replace(
        _DUO,
        name="310p-duo-card",
        chips=32,
        sizes=(1, 2),
        layout="ring",
        mode="duo-card",
        card_type="",
    ),
    replace(_DUO, name="310p-duo-chip", mode="duo-chip", unlabelled=True),
    replace(
        _DUO, name="310p-duo-whole", distributed_sizes=(), layout="whole-groups", mode="duo-whole"
    ),
)
