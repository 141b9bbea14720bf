"""The latest health reports of each node: ClusterD's copy where there is one, else its own."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from npu_cluster.cache.clusterd import SHARD, ClusterD, Key
from npu_cluster.clock import Clock
from npu_cluster.decode import reports
from npu_cluster.decode.objects import last_written
from npu_cluster.decode.reports import Report, Status, Unreadable
from npu_cluster.kube.api import CONFIG_MAPS, Json
from npu_cluster.kube.watch import NewWatch, Watch
from npu_cluster.settings import HealthSettings
from npu_core.health import Devices

log = logging.getLogger(__name__)

# A time stamp further behind is no slow clock: the report was restored from a backup.
MAX_SKEW_SECONDS = 86_400

_PER_NODE = re.compile(r"mindx-dl-(device|node)info-(.+)")
_HEALTHY = Status()
_HOME = {"device": "kube-system", "node": "mindx-dl"}
_DATA_KEYS = {
    "device": {"device": "DeviceInfoCfg", "switch": "SwitchInfoCfg"},
    "node": {"node": "NodeInfo"},
}


def _only_use_differs(report: Report | None, known: Report | None) -> bool:
    if isinstance(report, Devices) and isinstance(known, Devices) and not report.faults:
        return report.free != known.free and replace(report, free=known.free) == known
    return False


class HealthIndex:
    """Reports are keyed by source (`device`, `node` or `switch`) and node."""

    def __init__(
        self,
        settings: HealthSettings,
        npu_resources: Set[str],
        changed: Callable[[str], None],
        use_changed: Callable[[str], None],
    ) -> None:
        """Most reports differ only in which chips are free. Those go to `use_changed` instead."""
        self._use_changed = use_changed
        self._settings, self._npu_resources, self._changed = settings, npu_resources, changed
        self.clusterd = ClusterD(self._read, self._choose)
        self._own: dict[Key, Report] = {}
        self._reports: dict[Key, Report] = {}  # those that count
        self._refreshed: dict[str, float] = {}  # when each device plugin last wrote
        self._stale: set[str] = set()
        self._watches: dict[str, Watch] = {}  # of the reports that nodes write
        self._next_lapse = math.inf  # no fresh report goes stale before this

    def watches(self, watch: NewWatch, clock: Clock) -> Iterator[Watch]:
        def follow(namespace: str, label: str) -> Watch:
            return watch(
                CONFIG_MAPS,
                lambda item: self.apply(item, clock.now()),
                namespace=namespace,
                managed_fields=True,
                labelSelector=f"{label}=true",
            )

        if self._settings.source != "per-node":
            yield follow("mindx-dl", "mx-consumer-volcano")
        if self._settings.source != "clusterd":
            self._watches = {kind: follow(home, "mx-consumer-cim") for kind, home in _HOME.items()}
            yield from self._watches.values()

    async def reread(self, node: str) -> None:
        """Read the node's own reports ahead of their watches."""
        for kind, watch in self._watches.items():
            await watch.fetch(_HOME[kind], f"mindx-dl-{kind}info-{node}")

    def devices(self, node: str) -> Devices | None:
        report = self._reports.get(("device", node))
        return report if isinstance(report, Devices) else None

    def configure(self, settings: HealthSettings) -> None:
        self._settings, self._next_lapse = settings, 0.0
        self._stale.clear()  # the next tick judges every report's age again

    def status(self, source: str, node: str) -> Status:
        report = self._reports.get((source, node))
        return report if isinstance(report, Status) else _HEALTHY

    def problem(self, node: str) -> str | None:
        """Why the node's health is unknown."""
        for source in ("device", "switch", "node"):
            if isinstance(report := self._reports.get((source, node)), Unreadable):
                return report.reason
        if not self.devices(node):
            return "no device data: check that the Ascend device plugin runs there"
        if node in self._stale:
            limit = self._settings.max_age_seconds
            return f"device data is over {limit:g} s old: check the Ascend device plugin"
        return None

    def oldest_update(self) -> float:
        return min(self._refreshed.values(), default=0.0)

    def apply(self, item: Json, now: float) -> None:
        """Take in a ConfigMap. A deleted one arrives without data."""
        meta, data = item["metadata"], item.get("data") or {}
        if match := SHARD.fullmatch(name := meta["name"]):
            self.clusterd.apply(match[1], name, data.get(name), now)
        match = _PER_NODE.fullmatch(name)
        if not match or _HOME[match[1]] != meta["namespace"]:
            return
        node, origin = match[2], f"{meta['namespace']}/{name}"
        for source, key in _DATA_KEYS[match[1]].items():
            report = self._read(source, data.get(key), origin, key)
            if source == "device":
                self._note_refresh(node, report, item, now)
            self._set_own((source, node), report, now)

    def tick(self, now: float) -> None:
        self.clusterd.tick(now)
        if now > self._next_lapse:
            self._next_lapse = math.inf
            for node in self._refreshed:
                if self._judge_age(node, now):
                    self._changed(node)

    def _note_refresh(self, node: str, report: Report | None, item: Json, now: float) -> None:
        """Neither the node's clock nor ClusterD's copy, which skips refreshes, tells the age.

        It counts from when we saw the write, or from the API server's record of an earlier one.
        """
        known = self._refreshed.pop(node, None)
        if isinstance(report, Devices):
            seen = now if known else min(last_written(item) or now, now)
            self._refreshed[node] = min(seen, (report.updated or now) + MAX_SKEW_SECONDS)

    def _read(self, source: str, given: object, origin: str, key: str = "") -> Report | None:
        """`key` is set for a per-node ConfigMap, whose reports are wrapped in a check code."""
        if not given:
            return None
        try:
            if key and source != "switch":
                inner = "DeviceInfo" if source == "device" else key
                given = reports.unwrap(str(given), inner, self._settings.verify_check_code)
            if source == "device":
                return reports.read_devices(given, self._npu_resources)
            return reports.read_status(given)
        except ValueError as error:
            return Unreadable(f"unreadable {key or 'entry'} in ConfigMap {origin}: {error}")

    def _set_own(self, key: Key, report: Report | None, now: float) -> None:
        before = self._own.pop(key, None)
        if report is not None:
            self._own[key] = report
        if report != before and not isinstance(report, Unreadable):
            # NodeD deletes its report when the node is healthy again.
            first = before is None and key[0] == "device"
            self.clusterd.expect(key, report or _HEALTHY, now, first=first)
        self._choose(key, now)

    def _choose(self, key: Key, now: float) -> None:
        entry = None if self.clusterd.silent else self.clusterd.entries.get(key)
        report, before = entry or self._own.get(key), self._reports.pop(key, None)
        if report is not None:
            self._reports[key] = report
        aged = key[0] == "device" and self._judge_age(key[1], now)
        if not aged and _only_use_differs(report, before):
            self._use_changed(key[1])
        elif aged or report != before:
            if isinstance(report, Unreadable):
                log.warning("withholding node %s: %s", key[1], report.reason)
            self._changed(key[1])

    def _judge_age(self, node: str, now: float) -> bool:
        """Note whether the node's device data is stale, and say whether that is news."""
        lapse = self._refreshed.get(node, math.inf) + self._settings.max_age_seconds
        if not (stale := now > lapse):
            self._next_lapse = min(self._next_lapse, lapse)
        if stale == (node in self._stale):
            return False
        self._stale ^= {node}
        return True
