"""Taking gangs off nodes on purpose: what has to restart, and where it will go."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from enum import StrEnum

from npu_core.nodes import Hold, Node, occupy, settled, vacate
from npu_core.placement.planner import plan
from npu_core.placement.policy import Policy
from npu_core.plans import Plan, Refusal
from npu_core.recovery import holds
from npu_core.recovery.judging import member_of
from npu_core.recovery.rules import Rules
from npu_core.recovery.scope import never_widens, restarts_in_part, runs_around, widenings
from npu_core.recovery.state import JobState
from npu_core.scheduling.requests import placement_of, restart_request
from npu_core.workloads import Gang, Pod

MOVE = "npusched.io/move"  # on a pod, with the pod's own UID, so that no template can carry it


class Obstacle(StrEnum):
    """Why a gang cannot be moved now, in the words that Events and commands show."""

    BUSY = "it is being restarted already"
    BARE = "nothing would re-create its bare pods: delete them yourself"
    LAST_LIFE = "its controller would fail it at one more restart: raise its limit, or stop it"
    BUDGET = "a disruption budget allows no further eviction now"
    NO_ROOM = "there is no room for it elsewhere"

    @property
    def passes(self) -> bool:
        return self in (Obstacle.BUSY, Obstacle.BUDGET)


@dataclass(frozen=True, slots=True)
class Departure:
    gang: Gang
    leaving: frozenset[str]  # the nodes
    pods: tuple[Pod, ...]  # all that restart
    destination: Plan | None = None
    obstacle: Obstacle | None = None
    budgets: tuple[str, ...] = ()  # the disruption budgets in its way

    @property
    def why_not(self) -> str:
        names = ", ".join(name.partition("/")[2] for name in self.budgets)
        return f"{self.obstacle} ({names})" if names else str(self.obstacle)

    def hold(self) -> Hold:
        """Without a destination the gang keeps what it has, as it does after a fault."""
        if self.destination:
            return holds.destination_hold(self.gang, self.destination, self.leaving)
        members = [member_of(pod, self.gang) for pod in self.pods]
        return holds.keeping(self.gang, members, self.leaving, 0.0)


class Mover:
    """Plans one departure after another. Each sees the chips and budgets that earlier ones use."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        policy: Policy,
        rules: Rules,
        allowed: Mapping[str, int],
        covering: Callable[[Iterable[Pod]], Mapping[str, int]],
        closed: frozenset[str] = frozenset(),
    ) -> None:
        """`allowed` and `covering` count pods by disruption budget. Nothing goes to `closed`."""
        self._nodes, self._policy, self._rules = without_pods(nodes, set()), policy, rules
        self._allowed, self._covering, self._closed = Counter(allowed), covering, closed

    def drain(self, gangs: Iterable[tuple[Gang, JobState | None]]) -> Iterator[Departure]:
        """Take the gangs off the closed nodes, the most important first, even with no room."""
        for gang, state in sorted(gangs, key=lambda g: (-g[0].priority, g[0].created, g[0].id)):
            if pods := [pod for pod in gang.bound if pod.node in self._closed]:
                yield self._depart(gang, state, pods, needs_room=False)

    def move(self, gang: Gang, state: JobState | None, pod: Pod) -> Departure:
        return self._depart(gang, state, [pod], needs_room=True)

    def _depart(
        self, gang: Gang, state: JobState | None, pods: list[Pod], *, needs_room: bool
    ) -> Departure:
        leaving, choices = frozenset(pod.node for pod in pods), self._choices(gang, pods)
        departure = Departure(gang, leaving, choices[-1])
        if obstacle := _obstacle(gang, state):
            return replace(departure, obstacle=obstacle)
        # A budget that allows not even the smallest restart saves all the planning.
        if not self._in_the_way(choices[0]):
            for choice in choices:
                if isinstance(answer := self._plan(gang, choice, pods), Plan):
                    departure = Departure(gang, leaving, choice, answer)
                    break
        if budgets := self._in_the_way(departure.pods):
            return replace(departure, obstacle=Obstacle.BUDGET, budgets=budgets)
        if needs_room and not departure.destination:
            return replace(departure, obstacle=Obstacle.NO_ROOM)
        self._take(departure)
        return departure

    def _choices(self, gang: Gang, pods: list[Pod]) -> list[tuple[Pod, ...]]:
        """What could restart, smallest first: these pods, their racks, their blocks, the gang."""
        if gang.options.pod_only:
            # Its pods are instances of a service, so a tight budget lets them go one by one.
            return [tuple(pods[:1] if self._in_the_way(pods) else pods)]
        everyone = tuple(pod for pod in gang.bound if pod.uid not in gang.spared or pod in pods)
        if never_widens(gang.options) or not restarts_in_part(gang, pods):
            return [everyone]
        ranks = [gang.ranks.get(pod.uid, -1) for pod in pods]
        runs = (runs_around(gang, ranks, step.run) for step in widenings(gang, self._rules))
        return [tuple(pods), *(tuple(run) for run in runs if run), everyone]

    def _in_the_way(self, pods: Iterable[Pod]) -> tuple[str, ...]:
        return tuple(sorted(Counter(self._covering(pods)) - self._allowed))

    def _plan(self, gang: Gang, pods: tuple[Pod, ...], movers: list[Pod]) -> Plan | Refusal:
        uids, moving = {pod.uid for pod in pods}, {pod.uid for pod in movers}
        leaving, request = {pod.node for pod in movers}, restart_request(gang, pods)
        barred = self._closed | leaving
        # Two ranks that swapped nodes would have moved, and yet have freed nothing.
        beside = {pod.uid for pod in pods if pod.node in leaving} - moving
        request = replace(
            request,
            members=tuple(
                replace(member, refused=self._closed if member.key in beside else barred)
                for member in request.members
            ),
            placed=tuple(placement_of(gang, pod) for pod in gang.bound if pod.uid not in uids),
            layout={gang.ranks.get(p.uid, -1): p.node for p in pods if p.uid not in moving},
        )
        return plan(request, self._nodes | self._vacated(pods), self._policy)

    def _vacated(self, pods: tuple[Pod, ...]) -> dict[str, Node]:
        theirs = {pod.node: self._nodes[pod.node] for pod in pods if pod.node in self._nodes}
        return without_pods(theirs, {pod.uid for pod in pods})

    def _take(self, departure: Departure) -> None:
        self._allowed -= Counter(self._covering(departure.pods))
        if departure.destination:
            request = restart_request(departure.gang, departure.pods)
            # What it leaves stays taken: nobody is sent to chips that are not free yet.
            for placement in departure.destination.placements:
                node = self._nodes[placement.node]
                self._nodes[node.name] = occupy(node, [request.tenant(placement)])


def _obstacle(gang: Gang, state: JobState | None) -> Obstacle | None:
    if not gang.owner:
        return Obstacle.BARE
    if gang.last_life:
        return Obstacle.LAST_LIFE
    return Obstacle.BUSY if holds.is_busy(state) else None


def without_pods(nodes: Mapping[str, Node], uids: Set[str]) -> dict[str, Node]:
    """The nodes once these pods, and those that are leaving anyway, have gone."""
    result = {}
    for name, node in nodes.items():
        leaving = [tenant for tenant in node.tenants if tenant.key in uids]
        result[name] = settled(vacate(node, leaving) if leaving else node)
    return result
