"""ClusterD's copy of the health reports, and whether ClusterD still keeps it up to date."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from npu_cluster.decode.reports import Report, Status, Unreadable, read_object
from npu_core.health import Devices

log = logging.getLogger(__name__)

SHARD = re.compile(r"cluster-info-(device|node|switch)-(\d+|cm)")

# ClusterD moves nodes between shards on every rewrite, about every 5 s.
RESHUFFLE_SECONDS = 12.0
# A running ClusterD passes a node's change on within about 6 s.
ECHO_SECONDS = 15.0

Key = tuple[str, str]  # the reporter (`device`, `node` or `switch`) and the node


@dataclass(frozen=True, slots=True)
class _Awaited:
    report: Report
    since: float
    first: bool  # it was there when we started, so it may be a mere refresh


class ClusterD:
    """A stopped ClusterD leaves its ConfigMaps behind, and a quiet one does not touch them.

    The two look alike until a node's own report changes. If ClusterD then writes nothing for
    ECHO_SECONDS, it counts as `silent` until its next write.
    """

    def __init__(
        self,
        read: Callable[[str, object, str], Report | None],
        changed: Callable[[Key, float], None],
    ) -> None:
        self._read, self._changed = read, changed
        self.entries: dict[Key, Report] = {}
        self.silent = False
        self._shards: dict[str, set[Key]] = {}
        self._digests: dict[Key, int] = {}  # one change rewrites a thousand entries
        self._missing: dict[Key, float] = {}
        self._awaited: dict[Key, _Awaited] = {}
        self._rewritten = -math.inf

    def apply(self, source: str, name: str, text: str | None, now: float) -> None:
        """Take in a shard. `text` is None once it has been deleted."""
        if name in self._shards or self.silent:
            self._rewritten = now
        before = self._shards.pop(name, set())
        if text is not None:
            self._shards[name] = self._read_shard(source, name, text, before, now)
            self._set_silent(False, now)
        for key in before.difference(*self._shards.values()):
            if text is None or name.endswith("-cm"):  # no other shard will take it over
                self._set(key, None, now)
            else:
                self._missing[key] = now

    def expect(self, key: Key, report: Report, now: float, *, first: bool) -> None:
        """Note that a node's own report has changed, or has been seen for the `first` time."""
        if first or self._shards:
            known = self._awaited.get(key)
            since = known.since if known and not known.first else now
            self._awaited[key] = _Awaited(report, since, first)

    def tick(self, now: float) -> None:
        for key in [key for key, since in self._missing.items() if now - since > RESHUFFLE_SECONDS]:
            self._set(key, None, now)
        for key in [key for key, each in self._awaited.items() if now - each.since > ECHO_SECONDS]:
            awaited = self._awaited.pop(key)
            if self._rewritten <= awaited.since and _lags(self.entries.get(key), awaited):
                self._set_silent(True, now)

    def _read_shard(
        self, source: str, name: str, text: str, before: set[Key], now: float
    ) -> set[Key]:
        origin, listed = f"mindx-dl/{name}", set()
        try:
            entries = read_object(text or "{}")
        except ValueError as error:
            for key in before:
                self._set(key, Unreadable(f"unreadable ConfigMap {origin}: {error}"), now)
            return before
        for entry, given in entries.items():
            key = (source, entry.removeprefix(f"mindx-dl-{source}info-"))
            listed.add(key)
            self._missing.pop(key, None)
            if (digest := hash(repr(given))) != self._digests.get(key):
                report = self._read(source, given, origin)
                if key in before or not _is_older(report, self.entries.get(key)):
                    self._set(key, report, now)
                    self._digests[key] = digest
        return listed

    def _set(self, key: Key, report: Report | None, now: float) -> None:
        for table in (self.entries, self._digests, self._missing):
            table.pop(key, None)
        if report is not None:
            self.entries[key] = report
        self._changed(key, now)

    def _set_silent(self, silent: bool, now: float) -> None:
        if silent != self.silent:
            self.silent = silent
            news = "is silent: reading the nodes' own reports" if silent else "is back"
            log.warning("ClusterD %s", news)
            for key in self.entries:
                self._changed(key, now)


def _is_older(report: Report | None, known: Report | None) -> bool:
    """While shards are rewritten, a node can be in two of them."""
    if isinstance(report, Devices) and isinstance(known, Devices):
        return report.updated < known.updated
    return False


def _lags(entry: Report | None, awaited: _Awaited) -> bool:
    """ClusterD may edit a report, but it keeps the device plugin's time stamp."""
    own = awaited.report
    if isinstance(entry, Status) and isinstance(own, Status):
        return entry.verdict != own.verdict and not awaited.first
    if not (isinstance(entry, Devices) and isinstance(own, Devices)):
        return False
    if entry.updated >= own.updated or entry == own:
        return False
    # ClusterD ignores refreshes, and keeps an old copy to which it has added faults of its own.
    only_adds = not (own.unhealthy | ((own.free or 0) ^ (entry.free or 0))) & ~entry.unhealthy
    return not (awaited.first and only_adds)
