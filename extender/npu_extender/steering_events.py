"""Events for what administrators have ordered: jobs that go first, and bookings at risk."""

from collections.abc import Mapping

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.events import Recorder
from npu_core.nodes import Reservation
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.wording import describe_top


class SteeringEvents:
    def __init__(self, cache: ClusterCache, recorder: Recorder) -> None:
        self._cache, self._recorder = cache, recorder
        self._bookings: Mapping[str, Reservation] = {}
        self._at_risk: Mapping[str, str] = {}

    def announce(self, memory: Memory) -> None:
        """Call this after a cycle, while the gangs that it has started are still waiting."""
        gangs = self._cache.gangs
        for top in self._cache.steering.current.tops:
            if pod := next((pod for pod in gangs.unfinished(top.pods) if pod.waiting), None):
                self._recorder.emit(gangs.of(pod), "PutFirst", describe_top(top), warning=False)
        for name, booking in memory.bookings.items():
            self._announce_booking(booking, memory.at_risk.get(name))
        self._bookings, self._at_risk = memory.bookings, memory.at_risk

    def _announce_booking(self, booking: Reservation, risk: str | None) -> None:
        cache, name = self._cache, booking.holder
        if not (ref := cache.steering.ref):
            return

        def say(reason: str, message: str) -> None:
            self._recorder.emit_on(
                cache.settings.namespace, ref, reason, message, warning=bool(risk), about=name
            )

        before = self._bookings.get(name, booking)
        lost, new = before.chips.keys() - booking.chips, booking.chips.keys() - before.chips
        if lost and new and before.since == booking.since:
            names = (", ".join(sorted(each)) for each in (new, lost))
            say("BookingChanged", "Booking {} now has {} in place of {}.".format(name, *names))
        if risk:
            say("BookingAtRisk", f"Booking {name} is at risk. {risk}")
        elif name in self._at_risk:
            say("BookingAtRisk", f"Booking {name} is no longer at risk.")
