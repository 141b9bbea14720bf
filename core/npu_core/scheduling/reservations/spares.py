"""Keeps spare nodes for the running gangs that ask for them.

A spare is chosen before any waiting gang is tried, so one that has been used is soon replaced. If
no node is free, the one with the fewest batch jobs takes no new ones, and becomes a spare in time.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from npu_core.nodes import Node, Reservation, Tenant, workload_of
from npu_core.placement.filters.kubernetes import taint_rejection
from npu_core.placement.hardware.families import family_of, is_tied
from npu_core.placement.topology.levels import confining_levels
from npu_core.plans import Member, Request
from npu_core.scheduling.state import CycleState
from npu_core.snapshot import Lifetime, Running, running_with
from npu_core.workloads import Gang


class Spares:
    def __init__(self, state: CycleState) -> None:
        self._state, self._nodes = state, state.transaction.nodes
        self._gangs = state.snapshot.running

    def review(self) -> None:
        state, asking = self._state, self._state.snapshot.with_spares
        for holder in state.spares.keys() - asking.keys():
            self._release(holder)
        for gang in sorted(asking.values(), key=lambda g: (-g.priority, g.created, g.id)):
            self.keep_for(gang)

    def keep_for(self, gang: Gang, *, starting: bool = False) -> None:
        """The spares of a workload with several gangs are kept in the name of the first."""
        if not gang.options.spares or gang.id != gang.workload.id:
            return
        state, homes = self._state, self._homes(gang)
        earlier, self._gangs = self._release(gang.id), state.running()
        if earlier and not starting and gang.id in map(workload_of, state.returning):
            # Where it will run is open, so its spares stay as they are.
            unused = {n: m for n, m in earlier.chips.items() if n in self._nodes and n not in homes}
            self._keep(_with_chips(earlier, unused), state.memory.missing_spares.get(gang.id, 0))
        elif homes:
            self._choose(gang, homes, earlier)

    def _homes(self, gang: Gang) -> dict[str, Tenant]:
        """The nodes on which its pods have whole chips, each with one of those pods."""
        return {
            name: tenant
            for name, node in self._nodes.items()
            for tenant in node.tenants
            if tenant.job.startswith(gang.id) and workload_of(tenant.job) == gang.id
            if tenant.shape.in_chips and not (tenant.terminating or node.soft_shared)
        }

    def _choose(self, gang: Gang, homes: dict[str, Tenant], earlier: Reservation | None) -> None:
        state, tree = self._state, self._state.accounts.tree
        levels = confining_levels(gang.options, state.policy.placement)

        def domain(name: str) -> Hashable:
            return tuple(level.locate(self._nodes[name]) for level in levels)

        largest = max(homes.values(), key=lambda tenant: tenant.shape.count)
        kept = earlier.chips if earlier else {}
        offers: dict[Hashable, list[str]] = defaultdict(list)
        for name in self._candidates(gang, largest, homes, kept):
            offers[domain(name)].append(name)
        queue = tree.charged(largest.queue or gang.queue, gang.namespace)
        chips: dict[str, int] = {}
        missing = 0
        for key, pods in Counter(map(domain, homes)).items():
            wanted = min(gang.options.spares, pods)
            for name in offers[key][:wanted]:
                more = {**chips, name: self._nodes[name].chips}
                if self._queue_allows(gang, queue, more, name in kept):
                    chips, wanted = more, wanted - 1
            missing += wanted
        # The end moves on in large steps, so that a quiet cluster costs no writes.
        longest = state.policy.longest_hold_seconds
        fresh = earlier and earlier.until > state.now + longest / 2
        found = Reservation(
            gang.id,
            "spare",
            earlier.until if earlier and fresh else state.now + longest,
            since=earlier.since if earlier else state.now,
            busy=sum(bool(self._in_the_way(self._nodes[name])) for name in chips),
            queue=queue,
            resource=largest.shape.resource,
        )
        # Priorities rank gangs only within a queue, so with several it yields to nobody.
        found = found if tree.defined else replace(found, priority=gang.priority)
        self._keep(_with_chips(found, chips), missing)

    def _candidates(
        self, gang: Gang, pod: Tenant, homes: dict[str, Tenant], kept: Iterable[str]
    ) -> list[str]:
        """The sound nodes that suit the pod and will come free, nearest to being free first."""
        member = Member(pod.key, 0, pod.shape, pod.labels)
        request = Request(gang.id, (member,), npu_pods=gang.npu_pods, options=gang.options)
        policy, ranked = self._state.policy.placement, []
        families = {family_of(self._nodes[name], policy) for name in homes} - {""}
        for name in self._state.waiting.suitability.of(request) - homes.keys():
            node = self._nodes[name]
            flawed = node.withheld or node.unhealthy or node.network_unhealthy or node.sub_healthy
            if flawed or taint_rejection(pod.shape, node) or self._is_taken(node):
                continue
            if (
                families
                and is_tied(pod.shape, request)
                and family_of(node, policy) not in {"", *families}
            ):
                continue
            others = self._in_the_way(node)
            if all(each.lifetime is Lifetime.FINITE for each in others):
                nearness = len(others), name not in kept, -node.free.bit_count()
                ranked.append((node.suspect, nearness, node.fault_score, name))
        return [name for *_, name in sorted(ranked)]

    def _is_taken(self, node: Node) -> bool:
        """A borrower that restarts there is still only a borrower."""
        return any(
            not (each.is_allocation and (away := self._gangs.get(each.holder)) and away.preemptible)
            for each in node.reservations
        )

    def _in_the_way(self, node: Node) -> list[Running]:
        jobs = {t.job: t for t in node.tenants if t.chips and not t.terminating}
        every = (running_with(tenant, self._gangs) for tenant in jobs.values())
        return [each for each in every if not each.preemptible]

    def _queue_allows(self, gang: Gang, queue: str, nodes: dict[str, int], kept: bool) -> bool:
        """Spares stay under the ceilings, and within the share while another queue has a claim."""
        accounts = self._state.accounts
        if not accounts.tree.defined:
            return True
        asked = accounts.allocations.by_key((n, mask.bit_count()) for n, mask in nodes.items())
        for key, amount in accounts.with_user(asked, gang.user).items():
            ceiling = accounts[key].exceeded(queue, amount, {})
            if ceiling and not (kept and ceiling.guarantees):
                return False
        resource, chips = next(iter(asked.items()))
        shares = accounts[resource]
        waiting = (alike.sample for alike in self._state.waiting.classes.values())
        return shares.used[queue] + chips <= shares.entitled[queue] or not any(
            shares.has_claim(accounts.queue_of(each), each.chips)
            for each in waiting
            if each.resource == resource and accounts.queue_of(each) != queue
            if not (each.cannot_start or accounts.refusal(each.queue, each.gang.namespace))
        )

    def _keep(self, reservation: Reservation, missing: int) -> None:
        self._state.spares[reservation.holder] = reservation
        self._state.transaction.reserve(reservation)
        self._state.accounts.reserve(reservation)
        self._state.missing_spares |= {reservation.holder: missing} if missing else {}

    def _release(self, holder: str) -> Reservation | None:
        self._state.missing_spares.pop(holder, None)
        if earlier := self._state.spares.pop(holder, None):
            self._state.transaction.release(earlier)
            self._state.accounts.charge_spares(earlier, -1)
        return earlier


def _with_chips(reservation: Reservation, chips: dict[str, int]) -> Reservation:
    return replace(
        reservation, chips=chips, amount=float(sum(mask.bit_count() for mask in chips.values()))
    )
