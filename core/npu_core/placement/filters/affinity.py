"""Required pod anti-affinity, and groups with a limit per node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from npu_core.nodes import Node
from npu_core.placement.reasons import NotNow
from npu_core.plans import Member, Refusal, Request
from npu_core.shapes import Group, PodTerm

HOSTNAME = "kubernetes.io/hostname"


def domain(node: Node, key: str) -> str | None:
    """A node that lacks the label is in no domain, so the term does not bind it."""
    return node.labels.get(key, node.name if key == HOSTNAME else None)


class Repulsion:
    """What the anti-affinity of a request's members and of the nodes' tenants rules out."""

    def __init__(self, request: Request, nodes: Iterable[Node]) -> None:
        self._namespace = request.namespace
        shapes = {id(member.shape): member.shape for member in request.members}.values()
        own = {term for shape in shapes for term in shape.anti_affinity}
        self._matched: dict[PodTerm, set[str | None]] = {term: set() for term in own}
        self._claimed: dict[PodTerm, set[str | None]] = {}
        for node in nodes:
            for tenant in node.tenants:
                for term in tenant.shape.anti_affinity:
                    self._claimed.setdefault(term, set()).add(domain(node, term.topology_key))
                for term in own:
                    if term.matches(tenant.namespace, tenant.labels):
                        self._matched[term].add(domain(node, term.topology_key))
        self._terms = own.union(
            self._claimed,
            (term for shape in shapes for term in shape.pod_affinity),
            (spread.term for shape in shapes for spread in shape.spread),
        )
        self._keys = sorted({r.key for term in self._terms for r in term.selector})
        self._seen: dict[tuple[str | None, ...], frozenset[PodTerm]] = {}

    def terms_matching(self, labels: Mapping[str, str]) -> frozenset[PodTerm]:
        """Of every kind of term. Labels that none reads, such as a pod's index, are left out."""
        view = tuple(labels.get(key) for key in self._keys)
        if view not in self._seen:
            matching = (term for term in self._terms if term.matches(self._namespace, labels))
            self._seen[view] = frozenset(matching)
        return self._seen[view]

    def closed_to(self, member: Member) -> dict[str, set[str | None]]:
        """Topology key -> the domains that the member must stay out of."""
        found = [(term, self._matched[term]) for term in member.shape.anti_affinity]
        found += [(t, self._claimed.get(t, set())) for t in self.terms_matching(member.labels)]
        closed: dict[str, set[str | None]] = {}
        for term, domains in found:
            if domains:
                closed.setdefault(term.topology_key, set()).update(domains - {None})
        return closed

    def keys_between(self, one: Member, other: Member) -> set[str]:
        return {
            term.topology_key
            for owner, target in ((one, other), (other, one))
            for term in owner.shape.anti_affinity
            if term in self.terms_matching(target.labels)
        }


def group_count(group: Group, node: Node, job: str) -> int:
    """Members of the group on a node, with those that another job's move is bringing."""
    present = [t.job for t in node.tenants if t.shape.group and t.shape.group.name == group.name]
    coming = sum(
        max(
            0,
            reservation.groups.get(node.name, ()).count(group.name)
            - present.count(reservation.holder),
        )
        for reservation in node.reservations
        if reservation.holder != job
    )
    return len(present) + coming


def disagreement(members: Sequence[Member], nodes: Mapping[str, Node]) -> Refusal | None:
    """Without one policy for the whole group, no member's limit would mean anything."""
    groups: dict[str, Group] = {}
    for member in members:
        group = member.shape.group
        if group and groups.setdefault(group.name, group) != group:
            return _disagree(group, groups[group.name], permanent=True)
    for node in nodes.values() if groups else ():
        for tenant in node.tenants:
            group = tenant.shape.group
            if group and not tenant.terminating and groups.get(group.name, group) != group:
                return _disagree(groups[group.name], group, permanent=False)
    return None


def _disagree(ours: Group, theirs: Group, permanent: bool) -> Refusal:
    return replace(NotNow.GROUP_CONFLICT.of(ours.name, ours, theirs), permanent=permanent)
