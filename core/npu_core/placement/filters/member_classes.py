"""Members that are alike are judged once against each node."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from npu_core.nodes import Node, Reservation, chips_of
from npu_core.placement.filters.affinity import Repulsion, domain, group_count
from npu_core.placement.filters.company import Attraction, Balance, Constraint, SharedDisk
from npu_core.placement.filters.kubernetes import (
    lack_of_room,
    mismatch,
    port_in_use,
    taint_rejection,
)
from npu_core.placement.filters.queues import (
    closed_by_queue,
    is_confined,
    is_own_booking,
    why_booked,
)
from npu_core.placement.hardware import sharing, vnpu
from npu_core.placement.hardware.families import family_of, is_tied
from npu_core.placement.hardware.fit import Fit, filled
from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.placement.hardware.selection import Build, build_of, named_kind
from npu_core.placement.hardware.whole_chips import HELD, SUB_HEALTHY, Demand, fit_chips
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import NodeRejection, PodSize, Why
from npu_core.placement.topology.levels import label_level, levels_needed
from npu_core.placement.topology.rules import SERVICE
from npu_core.placement.topology.runs import block_pods
from npu_core.plans import Member, Request
from npu_core.shapes import Shape

ANTI_AFFINITY = Why.ANTI_AFFINITY.of()

Verdict = Fit | NodeRejection


def barring_reservations(request: Request, node: Node) -> list[Reservation]:
    if node.untested and request.checks_node:
        return []  # their holders cannot use the node until it has passed
    return [
        reservation
        for reservation in node.reservations
        if request.ends > reservation.needed and reservation.bars(request.job, request.priority)
        if not _admits(reservation, request, node)
    ]


def _admits(reservation: Reservation, request: Request, node: Node) -> bool:
    """Whether a spare or a booking leaves its node open to a gang that will not end in time."""
    if reservation.purpose != "booking":
        return request.borrows and reservation.purpose == "spare"
    if reservation.is_drain:
        return request.borrows and not reservation.has_begun
    returns = any(each.is_allocation and each.serves(request.job) for each in node.reservations)
    return request.borrows or returns or is_own_booking(reservation, request.options)


def reserved_from(request: Request, node: Node) -> int:
    """The node's chips that are kept for others."""
    held = 0
    for reservation in barring_reservations(request, node):
        held |= reservation.chips.get(node.name, 0)
    return held


class MemberClass:
    """Members with one shape that the same affinity and spread terms match."""

    def __init__(
        self, first: Member, request: Request, policy: PlacementPolicy, near: Repulsion
    ) -> None:
        self.shape = shape = first.shape
        self.members: list[Member] = []
        self.rivals: list[tuple[MemberClass, str]] = []  # never in one domain of that topology key
        self.obeys: list[Constraint] = []  # those that depend on where other members go
        self.counted_by: list[Constraint] = []
        self.settled: list[Constraint] = []  # those that it obeys and no member can change
        self.fits: dict[str, Fit] = {}
        self.rejections: dict[str, NodeRejection] = {}
        self._request, self._policy, options = request, policy, request.options
        self._closed = near.closed_to(first)
        self._known: dict[tuple[Build, int, int, int | None, bool, int], Verdict] = {}
        self._absent = Why.NO_NPUS.of(shape.resource)
        self._keys = [
            t.topology_key for t in (*shape.pod_affinity, *(s.term for s in shape.spread))
        ]
        self._sociable = bool(self._closed or shape.group or shape.minds_neighbours)
        self._confined = bool(shape.resource) and is_confined(options) and not shape.checks_node
        self._family = request.family if is_tied(shape, request) else ""
        whole_chips = shape.in_chips
        named = named_kind(options, shape, policy.profiles) if whole_chips else None
        self.named = kind = named if isinstance(named, HardwareProfile) else None
        self._share = options.soft_share if kind and kind.soft_share else None
        self.chips = shape.count if whole_chips and not self._share else 0  # that it takes whole
        self.annotations = sharing.annotations_for(self._share) if self._share else {}
        self.block_pods = 0  # in a logical super-pod, if the job has them
        if kind and kind.super_pod:
            self.block_pods = block_pods(options, kind, request.npu_pods)
            self.annotations = {SERVICE: options.service} if options.service else {}
        pods, reserved = request.npu_pods, policy.reserved_npus
        leaves_block = pods > max(1, self.block_pods)
        distributed = request.is_distributed(shape.count)
        self._demand = Demand(
            self.chips, kind, distributed, leaves_block, reserved, policy.profiles
        )
        self._apart = distributed and options.one_pod_per_node  # on any hardware
        levels = levels_needed(options, kind, policy)
        self._levels = levels if levels and follows_topology(shape, request) else []

    @property
    def size(self) -> PodSize:
        return PodSize(self.shape, bool(self._share))

    def keep_to_domain(self, nodes: Mapping[str, Node]) -> None:
        """Under a PodGroup's topology key, the members that are placed decide for all others."""
        if label := self._request.options.domain_label:
            hosts = (nodes[each.node] for each in self._request.placed if each.node in nodes)
            value = next((host.labels[label] for host in hosts if label in host.labels), None)
            self._levels = [*self._levels, label_level(label, value)]

    def screen(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            verdict = self.judge(node)
            if isinstance(verdict, Fit):
                self.fits[node.name] = verdict
            else:
                self.rejections[node.name] = verdict

    def judge(self, node: Node) -> Verdict:
        shape = self.shape
        if shape.resource and node.resource != shape.resource:
            # A node loses its resource with its device data, and then that is the better reason.
            if not node.withheld or node.resource:
                return self._absent
            return mismatch(shape, node) or Why.WITHHELD.of(node.withheld)
        if rejection := mismatch(shape, node) or taint_rejection(shape, node):
            return rejection
        if self._confined and (rejection := closed_by_queue(self._request.options, node)):
            return rejection
        if self._family and family_of(node, self._policy) not in ("", self._family):
            return Why.OTHER_FAMILY.of(self._family)
        verdict = self._npus(node) if shape.resource else Fit(filled=filled(node.chips, node.free))
        if isinstance(verdict, NodeRejection):
            return self._with_faults(verdict, node) if node.unhealthy else verdict
        for level in self._levels:
            if isinstance(place := level.locate(node), NodeRejection):
                return place
        return lack_of_room(shape, node) or (self._sociable and self._company(node)) or verdict

    def linked(self, node: Node) -> bool:
        """Whether the chips that a member would take there all have a working network."""
        unlinked = node.network_unhealthy
        return unlinked is not None and not self.fits[node.name].chips & unlinked

    def _company(self, node: Node) -> NodeRejection | None:
        for key, domains in self._closed.items():
            if domain(node, key) in domains:
                return ANTI_AFFINITY
        for key in self._keys:
            if domain(node, key) is None:
                return Why.NO_LABEL.of(key)
        for rule in self.settled:
            if rejection := rule.rejection(node, counted=False):
                return rejection
        group = self.shape.group
        limited = group and group.policy == "anti-affinity"
        if group and limited and group_count(group, node, self._request.job) >= group.max_per_node:
            return Why.GROUP_FULL.of(group.name, group.max_per_node)
        return port_in_use(self.shape, node) if self.shape.host_ports else None

    def _npus(self, node: Node) -> Verdict:
        if node.withheld and node.withheld_from(self.shape):
            return Why.WITHHELD.of(node.withheld)
        held = reserved_from(self._request, node) if node.reservations else 0
        shunned = node.sub_healthy and self._request.options.sub_healthy != "ignore"
        if self.chips:
            key = (build_of(node), node.chips, node.free, node.network_unhealthy, shunned, held)
            verdict = self._known.get(key)
            if verdict is None:
                verdict = self._known[key] = fit_chips(self._demand, *key)
        elif shunned:
            return SUB_HEALTHY
        else:
            verdict = self._part_of_chip(node, held)
            if held and isinstance(verdict, NodeRejection):
                unheld = self._part_of_chip(node, 0)
                verdict = HELD if isinstance(unheld, Fit) else unheld
        if verdict is HELD:
            barring = barring_reservations(self._request, node)
            return next((why_booked(each) for each in barring if each.purpose == "booking"), HELD)
        if node.undescribed and self.chips == node.chips.bit_count():
            return Why.UNDESCRIBED.of()  # for such a pod, only we can write the rank table's entry
        return verdict._replace(alone=True) if self._apart and isinstance(verdict, Fit) else verdict

    def _with_faults(self, rejection: NodeRejection, node: Node) -> NodeRejection:
        """A node that looks idle and is refused needs a better reason than too few free chips."""
        unused = node.unhealthy & ~chips_of(node.tenants)
        mended = replace(node, unhealthy=0, free=node.free | unused)
        decisive = rejection.code == "chips" and isinstance(self._npus(mended), Fit)
        return Why.FAULTY.of(rejection.text) if decisive else rejection

    def _part_of_chip(self, node: Node, held: int) -> Verdict:
        held |= node.draining  # how much of such a chip is still in use is unknown
        if self._share:
            return sharing.fit_share(self._share, node, held, self._policy.reserved_npus)
        return vnpu.fit_cores(self.shape, node, held, self._policy.reserved_npus)


def follows_topology(shape: Shape, request: Request) -> bool:
    """Topology rules bind a job's NPU pods, or all its pods if it has none."""
    everyone = chain(request.members, (placed.member for placed in request.placed))
    return bool(shape.resource) or not any(member.shape.resource for member in everyone)


def classes_of(
    request: Request, policy: PlacementPolicy, neighbours: Sequence[Node]
) -> list[MemberClass]:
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


def add_constraints(
    classes: Sequence[MemberClass], namespace: str, nodes: Collection[Node], *, offered: bool
) -> None:
    """Tie the classes to the rules that count pods all over the cluster.

    For nodes that it has `offered`, kube-scheduler has checked pod affinity and spread itself.
    """
    checked = () if offered else _affinity_and_spread(classes, nodes)
    for rule, obeying in chain(_shared_disks(classes, namespace, nodes), checked):
        counted = [each for each in classes if rule.counts(namespace, each.members[0])]
        # Pods that must themselves be near a running one open no further domain.
        anchored = isinstance(rule, Attraction) and rule.pods and set(counted) <= set(obeying)
        settled = anchored or not counted
        for each in obeying:
            (each.settled if settled else each.obeys).append(rule)
        for each in () if settled else counted:
            each.counted_by.append(rule)


def _shared_disks(
    classes: Sequence[MemberClass], namespace: str, nodes: Collection[Node]
) -> Iterator[tuple[Constraint, list[MemberClass]]]:
    users: dict[str, list[MemberClass]] = {}
    for each in classes:
        for claim in each.shape.attached_claims:
            users.setdefault(claim, []).append(each)
    attached_to: dict[str, dict[str, Node]] = {claim: {} for claim in users}
    for node in nodes if users else ():
        for claim in (claim for tenant in node.tenants for claim in tenant.shape.attached_claims):
            attached_to.get(claim, {})[node.name] = node
    for claim, obeying in users.items():
        if attached_to[claim] or sum(len(each.members) for each in obeying) > 1:
            yield SharedDisk(namespace, claim, attached_to[claim].values()), obeying


def _affinity_and_spread(
    classes: Sequence[MemberClass], nodes: Collection[Node]
) -> Iterator[tuple[Constraint, list[MemberClass]]]:
    attracted: dict[Hashable, list[MemberClass]] = {}
    spread: dict[Hashable, list[MemberClass]] = {}
    for each in classes:
        shape = each.shape
        if shape.pod_affinity:
            attracted.setdefault(shape.pod_affinity, []).append(each)
        if shape.spread:
            tolerations = any(one.honours_taints for one in shape.spread) and shape.tolerations
            key = shape.spread, shape.selector, shape.affinity, tolerations
            spread.setdefault(key, []).append(each)
    for obeying in attracted.values():
        yield Attraction(obeying[0].shape.pod_affinity, nodes), obeying
    for obeying in spread.values():
        for one in obeying[0].shape.spread:
            yield Balance(one, obeying[0].shape, nodes), obeying
