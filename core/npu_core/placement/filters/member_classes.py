"""Members that are alike are judged once against each node."""

from collections.abc import Iterable, Sequence

from npu_core.nodes import Hold, Node
from npu_core.options import quoted
from npu_core.placement.filters.affinity import Repulsion, domain, fellows
from npu_core.placement.filters.kubernetes import lack_of_room, mismatch, taint_rejection
from npu_core.placement.filters.verdicts import Fit, NodeRejection, counted
from npu_core.placement.hardware import vnpu
from npu_core.placement.hardware.chips import choose_chips, shortage, whole_groups
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import Build, build_of, kind_on, named_kind
from npu_core.placement.policy import Policy
from npu_core.placement.topology.runs import block_pods
from npu_core.plans import Member, Request
from npu_core.shapes import DYNAMIC_VNPU

ANTI_AFFINITY = NodeRejection("anti-affinity", "pod anti-affinity keeps it from a pod nearby")
SUB_HEALTHY = NodeRejection(
    "sub-health", "node is sub-healthy, and subHealthyStrategy is not ignore"
)
HELD = NodeRejection("held", "NPUs are held for another job")
NO_NETWORK_LIST = NodeRejection("network", "the device plugin does not report NPU network health")
NO_NETWORK = NodeRejection("network", "a distributed job cannot use its network-unhealthy NPUs")


def barring_holds(request: Request, node: Node) -> list[Hold]:
    return [
        hold
        for hold in node.holds
        if request.ends > hold.needed and hold.bars(request.job, request.priority, request.created)
    ]


def held_from(request: Request, node: Node) -> int:
    """The node's chips that are kept for others."""
    held = 0
    for hold in barring_holds(request, node):
        held |= hold.chips.get(node.name, 0)
    return held


class MemberClass:
    """Members with one shape that the same anti-affinity terms match."""

    def __init__(self, first: Member, request: Request, policy: Policy, near: Repulsion) -> None:
        self.shape = shape = first.shape
        self.members: list[Member] = []
        self.rivals: list[tuple[MemberClass, str]] = []  # never in one domain of that topology key
        self.fits: dict[str, Fit] = {}
        self.bars: dict[str, NodeRejection] = {}
        self._request, self._policy = request, policy
        self._closed = near.closed_to(first)
        self._known: dict[tuple[Build, int, int, int | None, bool, int], Fit | NodeRejection] = {}
        self._absent = NodeRejection("no-npus", f"node has no {quoted(shape.resource)}")
        whole_chips = shape.resource not in ("", DYNAMIC_VNPU)
        named = named_kind(request.options, shape, policy.kinds) if whole_chips else None
        self.named = named if isinstance(named, HardwareProfile) else None
        self.block_nodes = 0  # nodes in a logical super-pod, if the job has them
        if self.named and self.named.super_pod:
            self.block_nodes = block_pods(request.options, self.named, request.npu_pods)

    def screen(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            verdict = self.judge(node)
            if isinstance(verdict, Fit):
                self.fits[node.name] = verdict
            else:
                self.bars[node.name] = verdict

    def judge(self, node: Node) -> Fit | NodeRejection:
        shape = self.shape
        if shape.resource and node.resource != shape.resource:
            # A node loses its resource with its device data, and then that is the better reason.
            if not node.withheld or node.resource:
                return self._absent
            return mismatch(shape, node) or NodeRejection("withheld", node.withheld)
        if bar := mismatch(shape, node) or taint_rejection(shape, node):
            return bar
        verdict = self._npus(node) if shape.resource else Fit(filled=_filled(node.chips, node.free))
        if isinstance(verdict, NodeRejection):
            return verdict
        return lack_of_room(shape, node) or self._company(node) or verdict

    def _company(self, node: Node) -> NodeRejection | None:
        for key, domains in self._closed.items():
            if domain(node, key) in domains:
                return ANTI_AFFINITY
        group = self.shape.group
        if group and group.policy == "anti-affinity":
            limit = group.max_per_node
            if fellows(group, node, self._request.job) >= limit:
                return NodeRejection(
                    "group", f"group {quoted(group.name)} is at max-per-node {limit}"
                )
        return None

    def _npus(self, node: Node) -> Fit | NodeRejection:
        if node.withheld:
            return NodeRejection("withheld", node.withheld)
        held = held_from(self._request, node) if node.holds else 0
        shunned = node.sub_healthy and self._request.options.sub_healthy != "ignore"
        if node.resource == DYNAMIC_VNPU:
            return SUB_HEALTHY if shunned else self._cores(node, held)
        key = (build_of(node), node.chips, node.free, node.network_unhealthy, shunned, held)
        verdict = self._known.get(key)
        if verdict is None:
            verdict = self._known[key] = self._chips(*key)
        return verdict

    def _cores(self, node: Node, held: int) -> Fit | NodeRejection:
        reserved = self._policy.reserved_npus
        verdict = vnpu.fit_cores(self.shape, node, held, reserved)
        if held and isinstance(verdict, NodeRejection):
            unheld = vnpu.fit_cores(self.shape, node, 0, reserved)
            return HELD if isinstance(unheld, Fit) else unheld
        return verdict

    def _chips(
        self, build: Build, chips: int, free: int, unlinked: int | None, shunned: bool, held: int
    ) -> Fit | NodeRejection:
        request, count, reserved = self._request, self.shape.count, self._policy.reserved_npus
        kind = kind_on(build, self.named, self._policy.kinds)
        if isinstance(kind, NodeRejection):
            return kind
        distributed = request.npu_pods > 1
        if count not in kind.valid_sizes(distributed):
            return NodeRejection(
                "size", f"{kind.name} does not allow {counted(count, 'NPU')} for this job"
            )
        if shunned and kind.minds_sub_health:
            return SUB_HEALTHY
        # Inside one block, traffic stays on the super-pod's own fabric.
        networked = kind.needs_network and request.npu_pods > max(1, self.block_nodes)
        if networked and unlinked is None:
            return NO_NETWORK_LIST
        unlinked = (unlinked or 0) if kind.needs_network else 0
        linked = free & ~unlinked if networked else free
        taken = choose_chips(kind, linked & ~held, count, distributed, unlinked)
        if not taken:
            if choose_chips(kind, linked, count, distributed):
                return HELD
            if choose_chips(kind, free, count, distributed):
                return NO_NETWORK
            return NodeRejection("chips", shortage(kind, free, count))
        left = free & ~held & ~taken
        if left.bit_count() < reserved:
            return NodeRejection(
                "reserved", f"reserved.npusPerNode keeps {counted(reserved, 'NPU')} free"
            )
        broken = whole_groups(kind, free) - whole_groups(kind, free & ~taken)
        tidy = broken * (kind.group_size or kind.chips) <= count
        snug = (tidy + bool(taken & unlinked)) / 2
        alone = distributed and kind.one_pod_per_node
        return Fit(taken, "", kind.name, alone, _filled(chips, left), snug)


def _filled(chips: int, free: int) -> float:
    return 1 - (free & chips).bit_count() / chips.bit_count() if chips else 1.0


def classes_of(request: Request, policy: Policy, neighbours: Sequence[Node]) -> list[MemberClass]:
    """Largest pods first: the order in which chips pack best."""
    near = Repulsion(request, neighbours)
    found: dict[object, MemberClass] = {}
    for member in sorted(request.members, key=lambda m: (-m.shape.count, m.rank, m.key)):
        key = (member.shape, near.terms_matching(member.labels))
        member_class = found.get(key)
        if member_class is None:
            member_class = found[key] = MemberClass(member, request, policy, near)
        member_class.members.append(member)
    classes = list(found.values())
    for one in classes:
        for other in classes:
            if one.shape.anti_affinity or other.shape.anti_affinity:
                keys = near.keys_between(one.members[0], other.members[0])
                one.rivals += [(other, key) for key in sorted(keys)]
    return classes
