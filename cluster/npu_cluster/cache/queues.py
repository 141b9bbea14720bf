"""The queues: Volcano's Queue objects where they exist, overlaid with the `queues` setting."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from npu_cluster.decode.objects import amount, dig
from npu_cluster.kube.api import Json, Resource
from npu_cluster.kube.watch import NewWatch, Watch
from npu_cluster.settings import Settings
from npu_core.scheduling.queues.tree import ROOT, Amount, Queue, QueueTree
from npu_core.shapes import HOST_RESOURCES
from npu_core.workloads import Ref

QUEUES = Resource("scheduling.volcano.sh/v1beta1", "queues")


def read_queue(item: Json) -> Queue:
    spec = item.get("spec")
    capability = dig(spec, "capability")
    return Queue(
        item["metadata"]["name"],
        weight=max(1, _whole(dig(spec, "weight"))),
        deserved=_chips(dig(spec, "deserved")),
        capability={**_chips(capability), **_host(capability)},
        guarantee=_chips(dig(spec, "guarantee", "resource")),
        reclaimable=dig(spec, "reclaimable") is not False,
        priority=_whole(dig(spec, "priority")),
        parent=str(dig(spec, "parent") or ROOT),
        # Without Volcano's controller, nothing writes a state.
        closed=dig(item, "status", "state") not in (None, "", "Open"),
    )


def _whole(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _chips(resources: Any) -> Amount:
    listed = resources.items() if isinstance(resources, dict) else ()
    return {key: max(0, amount(key, str(n))) for key, n in listed if key.startswith("huawei.com/")}


def _host(resources: Any) -> Amount:
    """To Volcano, a capability of no CPU or no memory is no limit."""
    given = {key: amount(key, str(dig(resources, key) or 0)) for key in HOST_RESOURCES}
    return {key: most for key, most in given.items() if most}


def _overlaid(queue: Queue, given: Mapping[str, Any]) -> Queue:
    """Settings name only chips, so they leave a Queue's CPU and memory as they are."""
    host = {key: most for key, most in queue.capability.items() if key in HOST_RESOURCES}
    queue = replace(queue, **given)
    return replace(queue, capability={**queue.capability, **host})


class QueueIndex:
    def __init__(self, settings: Settings, changed: Callable[[], None]) -> None:
        self._settings, self._changed = settings, changed
        self._read: dict[str, Queue] = {}
        self._refs: dict[str, Ref] = {}
        self._tree: QueueTree | None = None
        self.statuses: dict[str, Json] = {}  # of the Queue objects, by name

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        yield watch(QUEUES, self._apply, self._remove, optional=True)

    def configure(self, settings: Settings) -> None:
        self._settings, self._tree = settings, None
        self._changed()

    def overridden(self) -> Iterator[tuple[Ref, list[str]]]:
        """Each Queue object that says something else than the settings do, with those fields."""
        for name, spec in self._settings.queues.items():
            if read := self._read.get(name):
                used, blank = self.tree.queues[name], Queue(name)
                differing = (k for k in spec.given() if getattr(read, k) != getattr(used, k))
                if found := sorted(k for k in differing if getattr(read, k) != getattr(blank, k)):
                    yield self._refs[name], found

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            listed = {
                name: _overlaid(self._read.get(name) or Queue(name), spec.given())
                for name, spec in self._settings.queues.items()
            }
            others = (queue for name, queue in self._read.items() if name not in listed)
            self._tree = QueueTree([*listed.values(), *others])
        return self._tree

    def _apply(self, item: Json) -> None:
        queue = read_queue(item)
        self._refs[queue.name] = Ref(
            QUEUES.api_version, "Queue", queue.name, item["metadata"]["uid"]
        )
        self.statuses[queue.name] = item.get("status") or {}
        if self._read.get(queue.name) != queue:
            self._read[queue.name], self._tree = queue, None
            self._changed()

    def _remove(self, item: Json) -> None:
        self.statuses.pop(name := item["metadata"]["name"], None)
        self._refs.pop(name, None)
        if self._read.pop(name, None):
            self._tree = None
            self._changed()
