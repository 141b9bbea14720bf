"""The smallest change that would let a waiting job start, found by trying changes on a copy."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from npu_core.masks import chip_names
from npu_core.nodes import (
    CORDON,
    UNITS_PER_SHARED_CHIP,
    Node,
    Reservation,
    chips_of,
    occupy,
    settled,
    vacate,
    workload_of,
)
from npu_core.options import ONE_POD_PER_NODE, quoted
from npu_core.placement.filters.affinity import HOSTNAME
from npu_core.placement.filters.claims import unusable_claims
from npu_core.placement.filters.member_classes import barring_reservations
from npu_core.placement.filters.validity import invalid
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.reasons import counted
from npu_core.placement.search.clearing import VictimSearch, fewest
from npu_core.plans import Member, Plan, Request
from npu_core.scheduling.preemption.search import choose_victims
from npu_core.snapshot import Running
from npu_core.text import utc

SHOWN = 4
# To plan on more new nodes than this would take long, and a count says nearly as much.
MOST_IMAGINED = 256
_UID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Change(NamedTuple):
    node: Node
    advice: list[str]


Remedy = Callable[[Node, Request], _Change]


def smallest_change(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str:
    # For a job that is larger than the cluster, every plan is costly and none can succeed.
    too_large = request.whole_chips > sum(node.chips.bit_count() for node in nodes.values())
    result = (invalid if too_large else plan)(request, nodes, policy)
    if isinstance(result, Plan):
        return "Nothing: the job fits now."
    if result and (result.permanent or result.code == "group-conflict" or unusable_claims(request)):
        return f"More free NPUs would not help. {result.reason}"
    if any(member.refused for member in request.members):
        members = tuple(replace(member, refused=frozenset()) for member in request.members)
        request = replace(request, members=members)
        if isinstance(plan(request, nodes, policy), Plan):
            return (
                "Satisfy kube-scheduler: it refuses the nodes that fit, "
                "as the pods' Events explain."
            )
    nodes = {name: settled(node) for name, node in nodes.items()}
    for change in (
        *(() if too_large else _CHANGES),
        _purchase,
    ):
        if advice := change(request, nodes, policy):
            return f"{advice[0].upper()}{advice[1:]}."
    return "Change the job, or add nodes that suit it."


def _releases(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    fits = isinstance(plan(request, nodes, policy), Plan)
    return "wait for pods that are already stopping to release their NPUs" if fits else None


def _sharing(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    if request.npu_pods < 2 or request.options.one_pod_per_node is not None:
        return None
    sharing = replace(request, options=replace(request.options, one_pod_per_node=False))
    if request.options.has_rank_table or not isinstance(plan(sharing, nodes, policy), Plan):
        return None
    return f"if its pods can share nodes, set {ONE_POD_PER_NODE} to off"


def _end_holds(node: Node, request: Request) -> _Change:
    def remedy(kept: Reservation) -> str:
        if kept.is_drain:
            return f"undrain {node.name}"
        if kept.purpose != "booking":
            return f"wait for the {kept.purpose} hold of {_named([kept.holder], request)} to end"
        if kept.has_begun:
            return f"make it preemptible, or wait for a booking to end at {utc(kept.until)}"
        return f"make it preemptible, or give it a time limit that ends by {utc(kept.since)}"

    advice = [remedy(each) for each in barring_reservations(request, node)]
    return _Change(replace(node, reservations=()), advice)


def _named(jobs: Collection[str], request: Request) -> str:
    """Only the request's own namespace is shown by name."""
    own = [job for job in jobs if job.startswith(f"{request.namespace}/") or "/" not in job]
    names = [quoted(_UID.sub("", job)) for job in own]
    if others := len(set(jobs)) - len(own):
        where = "another namespace" if others == 1 else "other namespaces"
        names.append(f"{counted(others, 'job')} of {where}")
    return _listed(names)


def _uncordon(node: Node, request: Request) -> _Change:
    taints = tuple(taint for taint in node.taints if taint.key != CORDON)
    return _Change(
        replace(node, taints=taints), [f"uncordon {node.name}"] * (taints != node.taints)
    )


def _heal_chips(node: Node, request: Request) -> _Change:
    healed = node.unhealthy & ~chips_of(node.tenants)
    room = dict(node.room)
    units = UNITS_PER_SHARED_CHIP if node.soft_shared else 1
    room[node.resource] = room.get(node.resource, 0) + node.unhealthy.bit_count() * units
    names = ", ".join(chip_names(node.resource, node.unhealthy))
    after = replace(node, free=node.free | healed, unhealthy=0, room=room)
    return _Change(after, [f"heal {names} on {node.name}"] if names else [])


def _heal_links(node: Node, request: Request) -> _Change:
    if node.network_unhealthy == 0 or request.npu_pods < 2:
        return _Change(node, [])
    names = ", ".join(chip_names(node.resource, node.network_unhealthy or 0))
    what = f"repair the network of {names}" if names else "have NPU network health reported"
    return _Change(replace(node, network_unhealthy=0), [f"{what} on {node.name}"])


def _heal_node(node: Node, request: Request) -> _Change:
    cause = node.withheld or ("" if node.ready else "node is not Ready")
    advice = [f"bring back {node.name} ({cause})"] if cause else []
    if node.sub_healthy and request.options.sub_healthy != "ignore":
        advice.append(f"heal sub-healthy {node.name} or set subHealthyStrategy to ignore")
    # The node controller takes its own taints off a node that recovers.
    taints = tuple(t for t in node.taints if not t.key.endswith(("/not-ready", "/unreachable")))
    return _Change(replace(node, ready=True, withheld="", sub_healthy=False, taints=taints), advice)


def _tolerate(node: Node, request: Request) -> _Change:
    advice = [
        f"tolerate taint {quoted(taint.key)}"
        for taint in node.taints
        if taint.effect != "PreferNoSchedule"
        and not all(any(t.tolerates(taint) for t in m.shape.tolerations) for m in request.members)
    ]
    return _Change(replace(node, taints=()), advice)


_REMEDIES: tuple[Remedy, ...] = (
    _end_holds,
    _uncordon,
    _heal_chips,
    _heal_links,
    _heal_node,
    _tolerate,
)


def _apply(
    remedies: Iterable[Remedy], request: Request, nodes: Mapping[str, Node]
) -> tuple[dict[str, Node], dict[str, list[str]]]:
    changed = dict(nodes)
    advice: dict[str, list[str]] = {}
    for remedy in remedies:
        for name in nodes:
            change = remedy(changed[name], request)
            if change.advice:
                changed[name] = change.node
                advice.setdefault(name, []).extend(change.advice)
    return changed, advice


def _needed(result: Plan, advice: Mapping[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(a for each in result.placements for a in advice.get(each.node, ())))


def _listed(items: list[str]) -> str:
    if len(items) > SHOWN:
        items = [*items[:SHOWN], f"{len(items) - SHOWN} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def _repairs(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    for remedies in (*((remedy,) for remedy in _REMEDIES), _REMEDIES):
        changed, advice = _apply(remedies, request, nodes)
        sparing = replace(request, avoid=frozenset(advice))
        if advice and isinstance(result := plan(sparing, changed, policy), Plan):
            return _listed(_needed(result, advice))
    return None


def _in_the_way(
    request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy
) -> tuple[str, Plan] | None:
    workload = workload_of(request.job)  # a replica gains nothing if other replicas end
    others = {t.job for n in nodes.values() for t in n.tenants if workload_of(t.job) != workload}
    jobs = {job: Running(job, request.priority - 1) for job in others}
    found = choose_victims(request, nodes, jobs, {}, policy)
    if found is None:
        return None
    return f"wait for {_named(found.victims, request)} to finish", found.plan


def _departures(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    found = _in_the_way(request, nodes, policy)
    return found[0] if found else None


def _moves(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    """Jobs of one pod each that are in the way, hold fewer chips, and have somewhere to go."""
    tenants = [tenant for node in nodes.values() for tenant in node.tenants]
    pods, workload = Counter(tenant.job for tenant in tenants), workload_of(request.job)
    small = {
        tenant.job: tenant
        for tenant in tenants
        if pods[tenant.job] == 1 and workload_of(tenant.job) != workload
        if tenant.shape.in_chips and tenant.shape.count < request.whole_chips
    }
    jobs = {job: Running(job, request.priority - 1) for job in small}
    if not (found := choose_victims(request, nodes, jobs, {}, policy)):
        return None
    moving, after = [small[job] for job in found.victims], dict(nodes)
    sources = [
        name for name, node in nodes.items() if any(t.job in found.victims for t in node.tenants)
    ]
    after |= {name: vacate(nodes[name], moving) for name in sources}
    for placement in found.plan.placements:
        after[placement.node] = occupy(after[placement.node], [request.tenant(placement)])
    for tenant in sorted(moving, key=lambda each: -each.shape.count):
        move = Request(tenant.job, (Member(tenant.key, 0, tenant.shape, tenant.labels),))
        if not isinstance(there := plan(move, after, policy), Plan):
            return None
        (placement,) = there.placements
        after[placement.node] = occupy(after[placement.node], [move.tenant(placement)])
    return f"move {_named(found.victims, request)} off {_listed(sources)}, with `npusched move`"


def _both(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    changed, advice = _apply(_REMEDIES, request, nodes)
    sparing = replace(request, avoid=frozenset(advice))
    found = _in_the_way(sparing, changed, policy) if advice else None
    return f"{_listed(_needed(found[1], advice))}, then {found[0]}" if found else None


def _purchase(request: Request, nodes: Mapping[str, Node], policy: PlacementPolicy) -> str | None:
    mended, _ = _apply(_REMEDIES, request, nodes)
    clearing = VictimSearch(request, mended, policy, lambda tenant: tenant.key)
    model = next((name for name in sorted(nodes) if clearing.suits(name)), None)
    if model is None:
        return None
    blank = vacate(mended[model], mended[model].tenants)

    def enough(count: int) -> bool:
        copies = (_copy(blank, index) for index in range(count))
        return isinstance(plan(request, {**nodes, **{n.name: n for n in copies}}, policy), Plan)

    lacking = request.whole_chips - sum(node.free.bit_count() for node in nodes.values())
    if (least := -(-lacking // blank.chips.bit_count())) > MOST_IMAGINED:
        return f"add at least {counted(least, 'node')} like {model}"
    most = min(len(request.members), 2 * MOST_IMAGINED)
    count = fewest(most, enough)
    if not count and most < len(request.members):
        return f"change the job, or add over {most} nodes like {model}"
    return f"add {counted(count, 'node')} like {model}" if count else None


# Least disturbing first.
_CHANGES = (_releases, _sharing, _moves, _repairs, _departures, _both)


def _copy(node: Node, index: int) -> Node:
    name, switch = f"new node {index}", node.switch
    if switch:
        rack, position = divmod(index, max(1, switch.width))
        switch = replace(switch, ip=f"new switch {rack}", position=position)
    return replace(node, name=name, labels={**node.labels, HOSTNAME: name}, switch=switch)
