"""The latest health reports of each node, from per-node ConfigMaps or ClusterD's shards."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace

from npu_cluster.decode import reports
from npu_cluster.kube.api import CONFIG_MAPS, Json
from npu_cluster.kube.watch import NewWatch, Watch
from npu_cluster.settings import HealthSettings
from npu_core.health import Devices

log = logging.getLogger(__name__)

_PER_NODE = re.compile(r"mindx-dl-(device|node|switch)info-(.+)")
_SHARD = re.compile(r"cluster-info-(device|node|switch)-(\d+|cm)")
_HOME = {"device": "kube-system", "node": "mindx-dl"}

# ClusterD moves nodes between shards on every rewrite, about every 5 s.
RESHUFFLE_SECONDS = 12.0


@dataclass(frozen=True, slots=True)
class Unreadable:
    reason: str


Report = Devices | str | Unreadable


def node_of_report(name: str) -> str:
    match = _PER_NODE.fullmatch(name)
    return match[2] if match else ""


def _is_older(report: Report | None, known: Report | None) -> bool:
    """While shards are rewritten, a node can be in two of them."""
    if isinstance(report, Devices) and isinstance(known, Devices):
        return report.updated < known.updated
    return False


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
        self._reports: dict[tuple[str, str], Report] = {}
        self._shards: dict[str, set[tuple[str, str]]] = {}
        self._missing: dict[tuple[str, str], float] = {}
        self._stale: set[str] = set()
        self._next_lapse = math.inf  # no fresh report goes stale before this

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        def follow(namespace: str, label: str) -> Watch:
            return watch(
                CONFIG_MAPS,
                lambda item: self.apply(item, time.time()),
                namespace=namespace,
                labelSelector=f"{label}=true",
            )

        if self._settings.source == "clusterd":
            yield follow("mindx-dl", "mx-consumer-volcano")
        else:
            yield from (follow(home, "mx-consumer-cim") for home in _HOME.values())

    def devices(self, node: str) -> Devices | None:
        report = self._reports.get(("device", node))
        return report if isinstance(report, Devices) else None

    def status(self, source: str, node: str) -> str:
        report = self._reports.get((source, node))
        return report if isinstance(report, str) else "Healthy"

    def problem(self, node: str, noded_enabled: bool) -> str:
        for source in ("device", "switch", "node") if noded_enabled else ("device", "switch"):
            if isinstance(report := self._reports.get((source, node)), Unreadable):
                return report.reason
        if not self.devices(node):
            return "no device data: check that the Ascend device plugin runs there"
        if node in self._stale:
            limit = self._settings.max_age_seconds
            return f"device data is over {limit:g} s old: check the Ascend device plugin"
        return ""

    def oldest_update(self) -> float:
        times = (r.updated for r in self._reports.values() if isinstance(r, Devices) and r.updated)
        return min(times, default=0.0)

    def apply(self, item: Json, now: float) -> None:
        """Take in a ConfigMap. A deleted one arrives without data."""
        meta, data = item["metadata"], item.get("data") or {}
        if match := _SHARD.fullmatch(meta["name"]):
            self._apply_shard(match[1], meta["name"], data.get(meta["name"]) or "{}", now)
        match = _PER_NODE.fullmatch(meta["name"])
        if not match or _HOME.get(match[1]) != meta["namespace"]:
            return
        keys = (
            {"device": "DeviceInfoCfg", "switch": "SwitchInfoCfg"}
            if match[1] == "device"
            else {"node": "NodeInfo"}
        )
        for source, key in keys.items():
            text = data.get(key)
            report = self._read(source, text, f"{meta['namespace']}/{meta['name']}", key)
            self._set((source, match[2]), report, now)

    def tick(self, now: float) -> None:
        for key, since in list(self._missing.items()):
            if now - since > RESHUFFLE_SECONDS:
                del self._missing[key]
                self._set(key, None, now)
        if now <= self._next_lapse:
            return
        self._next_lapse = math.inf
        for (source, node), report in self._reports.items():
            if source == "device" and self._judge_age(node, report, now):
                self._changed(node)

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

    def _apply_shard(self, source: str, name: str, text: str, now: float) -> None:
        before, origin = self._shards.get(name, set()), f"mindx-dl/{name}"
        try:
            entries = reports.read_object(text)
        except ValueError as error:
            for key in before:
                self._set(key, Unreadable(f"unreadable ConfigMap {origin}: {error}"), now)
            return
        listed = self._shards[name] = set()
        for entry, given in entries.items():
            key = (source, node_of_report(entry) or entry)
            listed.add(key)
            self._missing.pop(key, None)
            report, known = self._read(source, given, origin), self._reports.get(key)
            if key in before or not _is_older(report, known):
                self._set(key, report, now)
        for key in before.difference(*self._shards.values()):
            self._missing[key] = now

    def _set(self, key: tuple[str, str], report: Report | None, now: float) -> None:
        before = self._reports.pop(key, None)
        if report is not None:
            self._reports[key] = report
        aged = key[0] == "device" and self._judge_age(key[1], report, now)
        if not aged and _only_use_differs(report, before):
            self._use_changed(key[1])
        elif aged or report != before:
            if isinstance(report, Unreadable):
                log.warning("withholding node %s: %s", key[1], report.reason)
            self._changed(key[1])

    def _judge_age(self, node: str, report: Report | None, now: float) -> bool:
        """Note whether the node's device data is stale, and say whether that is news."""
        updated = report.updated if isinstance(report, Devices) else 0
        stale = bool(updated) and now - updated > self._settings.max_age_seconds
        if updated and not stale:
            self._next_lapse = min(self._next_lapse, updated + self._settings.max_age_seconds)
        if stale == (node in self._stale):
            return False
        self._stale ^= {node}
        return True
