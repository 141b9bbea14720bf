"""NSLB 2.0: a controller routes traffic, so only how switches are shared matters."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from npu_core.placement.reasons import NotNow
from npu_core.placement.topology import traffic as tor
from npu_core.placement.topology.switch_tree import Annotate, Arrangement
from npu_core.placement.topology.switches import Switches
from npu_core.plans import Placement, Refusal


class Nslb2(Switches):
    def wear(self, ip: str) -> int:
        """Use up first what cross-switch jobs can use least."""
        state = self.traffic.get(ip)
        return 3 if state is None else 0 if state.exclusive else 1 if state.unhealthy else 2

    def annotate_single(self) -> Annotate:
        return lambda placements: {
            each.node: {tor.SHARING: tor.IDLE, tor.HEALTH: tor.HEALTHY} for each in placements
        }

    def across(self) -> Iterator[Arrangement]:
        if not self._may_reach_out():
            return
        idle, shared, limit = self._idle(), self._shared(), self._limit()
        base = [*self.own, *(ip for ip in self.former if ip in idle)]
        returning = [ip for ip in self.former if ip in shared][:limit]
        if self.own or self.former:
            yield from self.over([*base, *returning, *idle], self._annotate)
        else:
            yield from self.over(self._preferred(idle, shared, limit), self._annotate)
        # Only unequal members get past the first of these.
        for extra in combinations(shared, min(limit, len(shared))):
            if self.seating.steps <= 0 or self._capacity() < self.needed:
                return
            self.seating.steps -= len(self.tree.members) + len(idle)
            yield from self.over([*base, *idle, *extra], self._annotate)

    def overflow(self) -> Iterator[Arrangement]:
        if any(self.traffic[ip].exclusive for ip in self.own if ip in self.traffic):
            return iter(())
        return self.over(
            [*self.own, *self._idle(), *self._spillways()],
            lambda placements: self._annotate(placements, spilled=True),
        )

    def obstacle(self) -> Refusal:
        if not self._may_reach_out():
            return NotNow.CLOSED_SWITCH.of(self.needed)
        return NotNow.SHARED_SWITCHES.of(self.needed, self._capacity(), self._limit())

    def _may_reach_out(self) -> bool:
        state = self.traffic.get(self.own[0]) if len(self.own) == 1 else None
        return not state or not (state.exclusive or state.unhealthy)

    def _idle(self) -> list[str]:
        return self.roomiest(
            ip for ip in self.leaves if ip not in self.traffic and ip not in self.own
        )

    def _shared(self) -> list[str]:
        return self.roomiest(
            ip
            for ip, state in sorted(self.traffic.items())
            if not (state.exclusive or state.unhealthy or ip in self.own)
        )

    def _spillways(self) -> list[str]:
        states = self.traffic
        usable = [
            ip for ip, s in states.items() if not s.exclusive and (s.unhealthy or not s.large)
        ]
        return sorted(usable, key=lambda ip: (not states[ip].unhealthy, self.room(ip), ip))

    def _marked(self) -> dict[str | None, Mapping[str, str]]:
        """What the job's running pods say about their switches."""
        return {
            self.tree.branch(placed.node): placed.annotations
            for placed in self.tree.placed
            if placed.annotations.get(tor.SHARING, tor.IDLE) != tor.IDLE
        }

    def _limit(self) -> int:
        marked = self._marked()
        used = sum(
            ip in self.traffic or marked.get(ip, {}).get(tor.SHARING) == tor.SHARED
            for ip in self.own
        )
        return max(0, self.seating.policy.shared_tor_num - used)

    def _capacity(self) -> int:
        return sum(map(self.room, [*self.own, *self._idle(), *self._shared()[: self._limit()]]))

    def _preferred(self, idle: Sequence[str], shared: Sequence[str], limit: int) -> list[str]:
        """Idle switches whole, then the tightest place for what is left."""
        left, count = self.needed, 0
        while count < len(idle) and self.room(idle[count]) <= left:
            left -= self.room(idle[count])
            count += 1
        ascending = sorted(shared, key=self.room)
        endings = [
            *([ip] for ip in ascending),
            *(ascending[at : at + 2] for at in range(len(ascending) if limit > 1 else 0)),
            *([ip] for ip in sorted(idle[count:], key=self.room)),
        ]
        enough = (ending for ending in endings if sum(map(self.room, ending)) >= left)
        return [*idle[:count], *(next(enough, []) if left else [])]

    def _annotate(
        self, placements: Sequence[Placement], spilled: bool = False
    ) -> Mapping[str, Mapping[str, str]]:
        used = Counter(self.tree.branch(each.node) or "" for each in placements)
        if len({*used, *self.own}) == 1:
            return self.annotate_single()(placements)
        allowance = self._limit() - sum(ip in self.traffic and ip not in self.own for ip in used)
        marked, states = self._marked(), {}
        for ip, pods in used.items():
            state = self.traffic.get(ip)
            shared = state is not None
            if ip in marked:
                shared = shared or marked[ip][tor.SHARING] == tor.SHARED
            elif not shared and pods < len(self.tree.leaves[ip]) and allowance > 0:
                shared, allowance = True, allowance - 1
            unhealthy = state is not None and (spilled or state.unhealthy)
            states[ip] = {
                tor.SHARING: tor.SHARED if shared else tor.EXCLUSIVE,
                tor.HEALTH: tor.UNHEALTHY if unhealthy else tor.HEALTHY,
                tor.SCHEMA: self.seating.request.options.tor_affinity,
                **({tor.SHARED_IP: ip} if shared else {}),
            }
        return {each.node: states[self.tree.branch(each.node) or ""] for each in placements}
