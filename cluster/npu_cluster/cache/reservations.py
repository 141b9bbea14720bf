"""Every reservation, by gang and by node, wherever it is stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from npu_cluster.store.schedule import Schedule
from npu_core.nodes import Reservation


class ReservationIndex:
    def __init__(
        self, node_changed: Callable[[str], None], gang_changed: Callable[[str], None]
    ) -> None:
        self._node_changed, self._gang_changed = node_changed, gang_changed
        self.returning: dict[str, Reservation] = {}  # of the gangs that are coming back
        self._operators: dict[str, Reservation] = {}
        self._kept: Mapping[str, Reservation] = {}  # the extender's, for gangs that come back
        self._cycles: dict[tuple[str, str], Reservation] = {}  # by holder and purpose
        self._on_node: dict[str, dict[tuple[str, str], Reservation]] = {}

    def __iter__(self) -> Iterator[Reservation]:
        return chain(self.returning.values(), self._cycles.values())

    def on(self, node: str) -> Iterable[Reservation]:
        return self._on_node.get(node, {}).values()

    def set_operators(self, gang_id: str, reservation: Reservation | None) -> None:
        self._operators.pop(gang_id, None)
        if reservation:
            self._operators[gang_id] = reservation
        self._choose(gang_id)

    def set_extenders(self, schedule: Schedule) -> None:
        earlier = self._cycles
        self._cycles = {(each.holder, each.purpose): each for each in schedule.memory.all_kept()}
        for key in {*earlier, *self._cycles}:
            self._move(key, earlier.get(key), self._cycles.get(key))
        before, self._kept = self._kept, schedule.kept
        for gang_id in {*before, *self._kept}:
            self._choose(gang_id)

    def tick(self, now: float) -> None:
        """The operator's reservations end on time even while it is down."""
        for gang_id in [gang for gang, each in self._operators.items() if each.until <= now]:
            self.set_operators(gang_id, None)

    def _choose(self, gang_id: str) -> None:
        """A gang that has a fault while it moves still goes to its destination."""
        kept, before = self._kept.get(gang_id), self.returning.pop(gang_id, None)
        moving = kept and kept.purpose == "move"
        if chosen := kept if moving else self._operators.get(gang_id, kept):
            self.returning[gang_id] = chosen
        if chosen != before:
            self._move((gang_id, "returning"), before, chosen)
            self._gang_changed(gang_id)

    def _move(
        self, key: tuple[str, str], before: Reservation | None, after: Reservation | None
    ) -> None:
        if after == before:
            return
        for name in before.chips if before else ():
            del self._on_node[name][key]
            if not self._on_node[name]:
                del self._on_node[name]
            self._node_changed(name)
        for name in after.chips if after else ():
            assert after
            self._on_node.setdefault(name, {})[key] = after
            self._node_changed(name)
