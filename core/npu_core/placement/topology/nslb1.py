"""NSLB 1.0: a switch carries one cross-switch job, whose ranks form rows of distinct positions."""

from collections.abc import Iterator, Sequence

from npu_core.placement.reasons import NotNow
from npu_core.placement.search.seating import MemberCandidates, Seating
from npu_core.placement.topology.switch_tree import Arrangement
from npu_core.placement.topology.switches import Switches
from npu_core.plans import Refusal


class Nslb1(Switches):
    def __init__(self, seating: Seating) -> None:
        super().__init__(seating)
        self._width = max(1, self.switch.width if self.switch else 1)
        ranks = {member.rank for member, _ in self.tree.members}  # a backup takes over its rank
        self._taken = {
            (placed.member.rank // self._width, self.position(placed.node))
            for placed in self.tree.placed
            if placed.node in seating.nodes and placed.member.rank not in ranks
        }
        seating.marks.update(self._taken)

    def wear(self, ip: str) -> int:
        """A switch that already has a cross-switch job is of no use to another."""
        return ip not in self.traffic

    def across(self) -> Iterator[Arrangement]:
        switches = self._open()
        if sum(map(self.room, switches)) < self.needed:
            return
        names = self.under(switches)
        wants = [
            want._replace(row=want.member.rank // self._width)
            for want in self.tree.wants(self.tree.members, names)
        ]
        if len(wants) == 1 and self.own:
            yield Arrangement([self._in_former_position(wants[0])])
            return
        homes = self._rows(wants, names, keep=True) if self.own or self.former else None
        homes = homes or self._whole_switches(switches) or self._rows(wants, names, keep=False)
        if homes:
            yield Arrangement([w._replace(home=home) for w, home in zip(wants, homes, strict=True)])
        elif self.own:
            yield Arrangement(wants)

    def overflow(self) -> Iterator[Arrangement]:
        return self.over(self._open(), None)

    def obstacle(self) -> Refusal:
        usable = sum(map(self.room, self._open()))
        if usable < self.needed:
            return NotNow.OPEN_SWITCHES.of(self.needed, usable)
        return NotNow.NO_ROWS.of(self.needed, usable, self._width)

    def _open(self) -> list[str]:
        if len(self.own) == 1 and self.own[0] in self.traffic:
            return []  # reaching out would make it that switch's second cross-switch job
        known = {*self.own, *self.former}
        idle = self.roomiest(ip for ip in self.leaves if ip not in self.traffic)
        return sorted(idle, key=lambda ip: ip not in known)

    def _in_former_position(self, want: MemberCandidates) -> MemberCandidates:
        former = self.seating.nodes.get(self.seating.request.layout.get(want.member.rank, ""))
        if not former or not former.switch or (want.row, former.switch.position) in self._taken:
            return want
        position = former.switch.position
        return want._replace(nodes=[name for name in want.nodes if self.position(name) == position])

    def _whole_switches(self, switches: Sequence[str]) -> list[str] | None:
        """The last, partial row goes under the tightest switch, not under another whole one."""
        rows, rest = divmod(self.needed, self._width)
        whole = [ip for ip in switches if self.room(ip) == self._width][:rows]
        others = [ip for ip in switches if self.room(ip) >= rest and ip not in whole]
        if self.own or len(whole) < rows or (rest and not others):
            return None
        return self.under([*whole, *sorted(others, key=self.room)[:1]])[: self.needed]

    def _rows(
        self, wants: Sequence[MemberCandidates], names: Sequence[str], keep: bool
    ) -> list[str] | None:
        """Each row draws on the longest columns, which succeeds whenever any choice would."""
        homes = [want.home if keep else "" for want in wants]
        taken = self._taken | {
            (want.row, self.position(home)) for want, home in zip(wants, homes, strict=True) if home
        }
        kept = set(homes)
        columns: dict[int, list[str]] = {}
        for name in reversed(names):
            if name not in kept:
                columns.setdefault(self.position(name), []).append(name)
        rows: dict[int, list[int]] = {}
        for index, want in enumerate(wants):
            if not homes[index]:
                rows.setdefault(want.row, []).append(index)
        for row, indexes in rows.items():
            usable = [at for at in columns if columns[at] and (row, at) not in taken]
            if len(usable) < len(indexes):
                return None
            longest = sorted(usable, key=lambda at: (-len(columns[at]), at))[: len(indexes)]
            for index, at in zip(indexes, sorted(longest), strict=True):
                homes[index] = columns[at].pop()
        return homes
