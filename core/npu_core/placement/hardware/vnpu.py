"""Dynamic virtual NPUs: a pod asks for AI cores, and we choose the chip and the template."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npu_core.masks import ids_of, mask_of
from npu_core.nodes import Node, Tenant
from npu_core.placement.hardware.fit import Fit
from npu_core.placement.reasons import NodeRejection, Why, spelled
from npu_core.shapes import Shape

KIND = "dynamic-vnpu"
REAL_CHIPS = "huawei.com/AscendReal"
SERVER_TYPE = "servertype"
CHIP_NAME = "node.kubernetes.io/npu.chip.name"


@dataclass(frozen=True, slots=True)
class Template:
    name: str
    cores: int
    cpus: int
    dvpp: str = "null"  # the media engine: all of it (yes), none (no) or a share


@dataclass(frozen=True, slots=True)
class Model:
    cores: int
    cpus: int
    templates: tuple[Template, ...]
    group_cores: int = 0  # slices are cut along groups of this many cores
    plain_only: bool = False  # `vnpu-level` must be low, and `vnpu-dvpp` null

    def allows(self, shape: Shape) -> bool:
        if self.plain_only and (shape.vnpu_level, shape.vnpu_dvpp) != ("low", "null"):
            return False
        cores = shape.count
        return cores % self.cores == 0 or any(cores == each.cores for each in self.templates)

    @property
    def sizes(self) -> str:
        slices = spelled([template.cores for template in self.templates])
        labels = ", with vnpu-level low and vnpu-dvpp null" if self.plain_only else ""
        return f"{slices} cores, or a multiple of {self.cores}{labels}"


_B1 = (
    Template("vir03_1c_8g", 3, 1),
    Template("vir06_1c_16g", 6, 1),
    Template("vir12_3c_32g", 12, 3),
)
_B3 = (Template("vir05_1c_16g", 5, 1), Template("vir10_3c_32g", 10, 3))
# By the node's chip name or, failing that, its `servertype`.
MODELS = {
    "310P": Model(
        8,
        7,
        (
            Template("vir01", 1, 1),
            Template("vir02", 2, 2),
            Template("vir02_1c", 2, 1),
            Template("vir04", 4, 4),
            Template("vir04_3c", 4, 3),
            Template("vir04_4c_dvpp", 4, 4, "yes"),
            Template("vir04_3c_ndvpp", 4, 3, "no"),
        ),
        group_cores=2,
    ),
    "910B1": Model(25, 6, _B1),
    "910B2": Model(24, 6, _B1),
    "910B2C": Model(24, 6, _B1),
    "910B3": Model(20, 6, _B3),
    "910B4": Model(
        20,
        6,
        (
            Template("vir05_1c_8g", 5, 1),
            Template("vir10_3c_16g", 10, 3),
            Template("vir10_4c_16g_m", 10, 4, "yes"),
            Template("vir10_3c_16g_nm", 10, 3, "no"),
        ),
    ),
    "910B4-1": Model(20, 6, _B3, plain_only=True),
    "Ascend910B-25": Model(25, 6, _B1),
    "Ascend910B-24": Model(24, 6, _B1),
    "Ascend910A3-20": Model(20, 6, _B3, plain_only=True),
    "Ascend910A3-24": Model(24, 6, _B1[1:], plain_only=True),
}


def model_of(labels: Mapping[str, str]) -> Model | None:
    """910B3 and 910B4 have the same `servertype`, so only the chip's name tells them apart."""
    chip, server = labels.get(CHIP_NAME, "").removeprefix("Ascend"), labels.get(SERVER_TYPE, "")
    if chip.startswith("310P") or server.startswith("Ascend310P"):
        return MODELS["310P"]
    return MODELS.get(chip) or MODELS.get(server)


def fit_cores(shape: Shape, node: Node, held: int, reserved: int) -> Fit | NodeRejection:
    model = model_of(node.labels)
    if model is None:
        return Why.UNCUTTABLE.of(SERVER_TYPE, CHIP_NAME)
    if not model.allows(shape):
        return Why.SLICE_SIZE.of(model.sizes)
    untouched = ids_of(node.free & ~held)[: -reserved or None]
    used = shape.count + sum(t.shape.count for t in node.tenants if t.chips)
    filled = min(1.0, used / max(1, model.cores * node.chips.bit_count()))
    whole, part = divmod(shape.count, model.cores)
    if not part:
        if len(untouched) < whole:
            return Why.FEW_UNCUT.of(shape.count)
        return Fit(mask_of(untouched[:whole]), "", KIND, False, filled)
    template = _template(model, shape)
    slices: dict[int, list[Tenant]] = {}
    for tenant in node.tenants:
        if tenant.chips and not tenant.chips & (held | node.unhealthy):
            slices.setdefault(tenant.chips, []).append(tenant)
    cut = [chip for chip, tenants in slices.items() if _has_room(model, template, tenants)]
    if cut:
        fullest = min(cut, key=lambda chip: (-sum(t.shape.count for t in slices[chip]), chip))
        return Fit(fullest, template.name, KIND, False, filled, 1.0)
    if untouched:
        return Fit(1 << untouched[0], template.name, KIND, False, filled)
    return Why.NO_SLICE.of(template.name)


def _template(model: Model, shape: Shape) -> Template:
    sized = [template for template in model.templates if template.cores == shape.count]
    wanted = [template for template in sized if template.dvpp == shape.vnpu_dvpp]
    choices = wanted or [template for template in sized if template.dvpp == "null"]
    return (max if shape.vnpu_level == "high" else min)(choices, key=lambda each: each.cpus)


def _has_room(model: Model, template: Template, tenants: Sequence[Tenant]) -> bool:
    known = {each.name: each for each in model.templates}
    if any(tenant.template not in known for tenant in tenants):
        return False
    together = [template, *(known[tenant.template] for tenant in tenants)]
    engines = [each.dvpp for each in together if each.dvpp != "no"]
    if (
        sum(each.cores for each in together) > model.cores
        or sum(each.cpus for each in together) > model.cpus
        or ("yes" in engines and len(engines) > 1)
    ):
        return False
    if not model.group_cores:
        return True
    free_groups = model.cores // model.group_cores - _groups_used(model, tenants)
    return template.cores // model.group_cores <= max(0, free_groups)


def _groups_used(model: Model, tenants: Sequence[Tenant]) -> int:
    """Until the device plugin says where a slice lies, assume that it shares no group."""
    named: set[str] = set()
    unknown = 0
    for tenant in tenants:
        groups = -(-tenant.shape.count // model.group_cores)
        found = re.search(r"_(\d+(?:,\d+)*)$", tenant.annotations.get(REAL_CHIPS, ""))
        listed = found[1].split(",") if found else []
        named.update(listed)
        unknown += max(0, groups - len(listed))
    return len(named) + unknown
