"""Whether a pod that takes whole chips fits a node, and which it would get."""

from functools import lru_cache
from typing import NamedTuple

from npu_core.placement.hardware.chips import choose_chips, shortage, whole_groups
from npu_core.placement.hardware.fit import Fit, filled
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import Build, kind_on
from npu_core.placement.reasons import NodeRejection, Why

SUB_HEALTHY, HELD = Why.SUB_HEALTHY.of(), Why.HELD.of()


class Demand(NamedTuple):
    chips: int
    named: HardwareProfile | None  # the kind that the job asks for
    distributed: bool
    leaves_block: bool  # some of its traffic does not stay on a super-pod's own fabric
    reserved: int
    profiles: tuple[HardwareProfile, ...]


@lru_cache(maxsize=1 << 14)
def fit_chips(
    demand: Demand,
    build: Build,
    chips: int,
    free: int,
    unlinked: int | None,
    shunned: bool,
    held: int,
) -> Fit | NodeRejection:
    count, distributed = demand.chips, demand.distributed
    kind = kind_on(build, demand.named, demand.profiles)
    if isinstance(kind, NodeRejection):
        return kind
    if count not in kind.valid_sizes(distributed):
        return Why.SIZE.of(kind.name, count)
    if shunned and kind.minds_sub_health:
        return SUB_HEALTHY
    # With racks, the fabric joins the whole super-pod, so there the nested rules decide.
    leaves_fabric = kind.multilevel or (demand.leaves_block and not kind.rack_nodes)
    networked = kind.needs_network and leaves_fabric
    if networked and unlinked is None:
        return Why.NO_NETWORK_LIST.of()
    unlinked = (unlinked or 0) if kind.needs_network else 0
    linked = free & ~unlinked if networked else free
    if kind.multilevel and linked.bit_count() > count:
        return Why.NOT_ALL_CHIPS.of(linked.bit_count())
    taken = choose_chips(kind, linked & ~held, count, distributed, unlinked)
    if not taken:
        if choose_chips(kind, linked, count, distributed):
            return HELD
        if choose_chips(kind, free, count, distributed):
            return Why.NO_NETWORK.of()
        return shortage(kind, free, count)
    left = free & ~held & ~taken
    if left.bit_count() < demand.reserved:
        return Why.RESERVED.of(demand.reserved)
    broken = whole_groups(kind, free) - whole_groups(kind, free & ~taken)
    tidy = broken * (kind.group_size or kind.chips) <= count
    snug = (tidy + bool(taken & unlinked)) / 2
    alone = distributed and kind.one_pod_per_node
    return Fit(taken, "", kind.name, alone, filled(chips, left), snug)
