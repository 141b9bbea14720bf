"""What the daemons publish for people: their settings, answers and readings, and that they run."""

import logging
from collections.abc import Callable

from npu_cluster.clock import Clock
from npu_cluster.decode.objects import dig, seconds
from npu_cluster.kube.api import Json
from npu_cluster.kube.leases import ALIVE_SECONDS
from npu_cluster.store import answers, settings, utilisation
from npu_cluster.store.documents import StateError
from npu_core.scheduling.answers import Answers

log = logging.getLogger(__name__)

NAMES = (settings.NAME, answers.NAME, utilisation.NAME)


class Published:
    """No decision reads these, so they are decoded only when they are asked for."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.config_maps: dict[str, Json] = {}
        self.listeners: list[Callable[[str], None]] = []  # with the ConfigMap's name
        self.is_blind: Callable[[], bool] = lambda: False  # the Leases may not be read
        self._renewed: dict[str, float] = {}  # by the Lease's name
        self._answers: Answers | None = None

    def apply(self, item: Json) -> None:
        """Take in a ConfigMap. A deleted one arrives without data."""
        self.config_maps.pop(name := item["metadata"]["name"], None)
        self.config_maps |= {name: item} if "data" in item else {}
        if name == answers.NAME:
            self._answers = None
        # Listeners are not told of readings: those change at every poll, and alter no status.
        for listener in self.listeners if name != utilisation.NAME else ():
            listener(name)

    def learn_lease(self, item: Json) -> None:
        self._renewed[item["metadata"]["name"]] = seconds(dig(item, "spec", "renewTime"))

    def last_heard(self, daemon: str) -> float | None:
        """When the `extender` or the `operator` was last at work, by the API server's clock."""
        return self._renewed.get(f"npusched-{daemon}") or None

    def is_running(self, daemon: str) -> bool:
        """True unless it is known not to be."""
        silence = self._clock.now() - (self.last_heard(daemon) or 0.0)
        return silence < ALIVE_SECONDS or self.is_blind()

    def answers(self) -> Answers | None:
        """None if no extender has published any that this release can read."""
        if not self._answers and (item := self.config_maps.get(answers.NAME)):
            try:
                self._answers = answers.read_answers(item)
            except StateError as error:
                del self.config_maps[answers.NAME]
                log.warning("%s", error)
        return self._answers
