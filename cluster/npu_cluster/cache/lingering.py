"""Containers that may still run although their pods' objects are gone.

A deletion without a grace period removes the object at once, and Kubernetes and the device plugin
then count its chips as free. Nothing reports when the containers end. So their chips are kept from
new pods until the kubelet must have killed them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from npu_cluster.decode.machines import Machine
from npu_core.workloads import KILL_SECONDS, LEAST_GRACE, Pod

# A kubelet hears of a deletion a little later than we do, and a killed process takes a moment.
MARGIN_SECONDS = 3.0
# A kubelet that has let a grace period pass may be down. Its node is NotReady within this time.
UNRESPONSIVE_SECONDS = 60.0
# How much longer the chips are kept while the device plugin's free list leaves them out.
UNLISTED_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Leftover:
    """The containers of one such pod."""

    node: str
    chips: int
    seconds: float  # for how long they could still run when the object went
    grace: int  # the pod's own grace period, which a kubelet that missed the deletion gives it
    boot_id: str  # of the node
    until: float = 0.0
    unadmitted: Pod | None = None  # the pod, if the kubelet may have yet to ask for its chips


def leftover_of(pod: Pod, chips: int, machine: Machine, now: float) -> Leftover:
    if not pod.terminating or not (pod.stop_grace or machine.obeys_force):
        seconds = max(pod.grace, LEAST_GRACE) + MARGIN_SECONDS
    elif now >= pod.stops_by + KILL_SECONDS:
        seconds = UNRESPONSIVE_SECONDS
    else:
        seconds = max(pod.stops_by - now, 0) + MARGIN_SECONDS
    unadmitted = pod if pod.phase == "Pending" else None
    return Leftover(pod.node, chips, seconds, pod.grace, machine.boot_id, unadmitted=unadmitted)


class Lingering:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """`changed` is called with the node of each leftover that begins or ends."""
        self._changed = changed
        self._by_node: dict[str, dict[str, Leftover]] = {}  # node -> pod UID -> leftover
        self._stored: Mapping[str, Leftover] = {}
        self.listeners: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[tuple[str, Leftover]]:
        return (item for leftovers in self._by_node.values() for item in leftovers.items())

    def on(self, node: str) -> list[Leftover]:
        return list(self._by_node.get(node, {}).values())

    def add(self, uid: str, leftover: Leftover, now: float) -> None:
        timed = replace(leftover, until=now + leftover.seconds)
        self._by_node.setdefault(leftover.node, {})[uid] = timed
        self._announce(leftover.node)

    def adopt(self, stored: Mapping[str, Leftover], now: float) -> None:
        """Take in the stored leftovers, of pods whose end this process may not have seen."""
        before, self._stored = self._stored, stored
        for uid in stored.keys() - before.keys():
            if uid not in self._by_node.get(stored[uid].node, ()):
                self.add(uid, stored[uid], now)

    def tick(
        self, machines: Mapping[str, Machine], unlisted: Callable[[str], int], now: float
    ) -> None:
        """`unlisted` gives the chips that a node's free list leaves out, and no pod has."""
        for uid, leftover in list(self):
            machine = machines.get(leftover.node)
            if machine and machine.boot_id != leftover.boot_id:
                self._remove(leftover.node, uid)
            elif machine and not machine.ready:
                # The kubelet may kill nothing until it is Ready again, so the wait starts then.
                grace = max(leftover.grace if machine.silent else 0, LEAST_GRACE)
                until = max(leftover.until, now + grace + MARGIN_SECONDS)
                self._by_node[leftover.node][uid] = replace(leftover, until=until)
            elif now >= leftover.until + UNLISTED_SECONDS or (
                now >= leftover.until and not leftover.chips & unlisted(leftover.node)
            ):
                self._remove(leftover.node, uid)

    def _remove(self, node: str, uid: str) -> None:
        if self._by_node.get(node, {}).pop(uid, None):
            if not self._by_node[node]:
                del self._by_node[node]
            self._announce(node)

    def _announce(self, node: str) -> None:
        self._changed(node)
        for listener in self.listeners:
            listener()
