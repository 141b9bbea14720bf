"""Follows a daemon's settings file, and publishes what is in force and what is wrong."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.kube.events import Recorder
from npu_cluster.settings import SettingsError, read_settings
from npu_cluster.settings.in_force import SettingsInForce
from npu_cluster.store.documents import StateError
from npu_cluster.store.settings import (
    NAME,
    PublishedSettings,
    read_published_settings,
    settings_data,
)
from npu_core.text import printable
from npu_core.workloads import Ref

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
LONGEST_PROBLEM = 500


async def follow_file(path: Path | None, in_force: SettingsInForce) -> None:
    """A version counts once it has been read twice, since an editor may be halfway through."""
    seen: object = None
    taken: object = None  # the file may have changed since the daemon read it
    while path:
        await asyncio.sleep(POLL_SECONDS)
        before, seen = seen, _stamp(path)
        if seen == before != taken:
            taken = seen
            try:
                in_force.offer(_read(path, in_force))
            except SettingsError as error:
                in_force.problem = str(error)


def _stamp(path: Path | None) -> object:
    try:
        found = path and path.stat()
    except OSError as error:
        return error.errno
    return found and (found.st_ino, found.st_mtime_ns, found.st_size)


def _read(path: Path, in_force: SettingsInForce) -> dict[str, Any]:
    given = read_settings(path)
    if in_force.given and not given and not path.stat().st_size:
        raise SettingsError(f"{path} is empty. To return to the defaults, write {{}} in it.")
    return given


class LiveSettings(Collector):
    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        in_force: SettingsInForce,
        daemon: str,
        leads: Callable[[], bool],
    ) -> None:
        """A daemon that stands by follows the settings too, but only one that `leads` says so."""
        self._cache, self._in_force, self._daemon, self._leads = cache, in_force, daemon, leads
        self._recorder = Recorder(api, f"npusched-{daemon}")
        self._map = SharedMap(api, cache.settings.namespace, NAME, self._edit)
        self._applied, self._since, self._told = in_force.settings, cache.clock.now(), ""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        ignored = GaugeMetricFamily(
            "npusched_settings_ignored",
            "1 while the settings file is invalid, or has a change that needs a restart",
            labels=["problem"],
        )
        if complaint := self._complaint():
            ignored.add_metric([printable(complaint[1])], 1)
        yield ignored

    async def run(self) -> None:
        await asyncio.gather(self._map.run(), self._keep_up())

    async def _keep_up(self) -> None:
        cache = self._cache
        while True:
            if self._in_force.settings != self._applied:
                self._applied, self._since = self._in_force.settings, cache.clock.now()
                cache.configure(self._applied)
                log.info("the settings have changed")
            complaint = self._complaint()
            if complaint and complaint[1] != self._told:
                log.warning("%s", complaint[1])
            self._told = complaint[1] if complaint else ""
            if self._leads():
                self._publish(complaint)
            await asyncio.sleep(POLL_SECONDS / 2)

    def _publish(self, complaint: tuple[str, str] | None) -> None:
        stored = self._cache.published.config_maps.get(NAME)
        if not (stored and self._is_said_in(stored)):
            self._map.touch()
        elif complaint:
            ref = Ref("v1", "ConfigMap", NAME, stored["metadata"]["uid"])
            self._recorder.emit_on(self._cache.settings.namespace, ref, *complaint)

    def _complaint(self) -> tuple[str, str] | None:
        """An Event's reason and message."""
        if problem := self._in_force.problem[:LONGEST_PROBLEM]:
            return "InvalidSettings", f"{problem} The earlier settings stay in force."
        if waiting := self._in_force.waiting:
            return "RestartNeeded", f"Restart both daemons for {', '.join(waiting)} to change."
        return None

    def _is_said_in(self, config_map: Json) -> bool:
        """A daemon that restarts with the same settings has nothing new to say."""
        stored: dict[str, str] = config_map["data"]
        try:
            said = read_published_settings(config_map).get(self._daemon)
        except StateError:
            return self._data(self._since).items() <= stored.items()
        return bool(said and self._data(said.since).items() <= stored.items())

    def _data(self, since: float) -> dict[str, str]:
        now = self._in_force
        published = PublishedSettings(now.given, since, now.problem[:LONGEST_PROBLEM], now.waiting)
        return settings_data(self._daemon, published)

    def _edit(self, config_map: Json) -> None:
        if self._leads():
            config_map["data"] |= self._data(self._since)
