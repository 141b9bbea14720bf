"""Finds the installation that a command is about, and the settings that are in force there."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

from npu_cluster.cache.answers import unjudged
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.published import Published
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import CONFIG_MAPS, LEASES, Api, ApiError, Json
from npu_cluster.settings import Settings, SettingsError, check_settings, read_settings
from npu_cluster.store import answers, settings
from npu_cluster.store.documents import StateError
from npu_core.ledger.entries import Ledger

log = logging.getLogger(__name__)

# The extender has published its answer for a new job within this time.
CATCH_UP_SECONDS = 4.0
POLL_SECONDS = 0.2


async def find_settings(api: Api, config: Path | None) -> Settings:
    """Those of the file, if any. Else those in force, or before an install the defaults."""
    given = read_settings(config)
    home = given.get("namespace") or await _find_namespace(api)
    if config:
        return check_settings(given | {"namespace": home}, str(config))
    return _in_force(await _read(api, home, settings.NAME)) or Settings(namespace=home)


async def load_cache(api: Api, config: Path | None, *, for_operator: bool = False) -> ClusterCache:
    """Without a file, a cache that is then kept current also follows the settings in force."""
    cache = ClusterCache(api, await find_settings(api, config), for_operator=for_operator)
    cache.follow_daemons()

    def follow(name: str) -> None:
        found = name == settings.NAME and _in_force(cache.published.config_maps.get(name))
        if found and found != cache.settings:
            cache.configure(found)

    if not config:
        cache.published.listeners.append(follow)
    await cache.load()
    if unread := [watch.name for watch in cache.watches if watch.unreadable]:
        log.warning("warning: cannot read %s, so the answer may be wrong", ", ".join(unread))
    return cache


def is_what_if(cache: ClusterCache) -> bool:
    """Whether the cache has other settings than the daemons, or no daemon has published any."""
    in_force = _in_force(cache.published.config_maps.get(settings.NAME))
    ours = _harmless(cache.settings.model_dump(by_alias=True))
    return not in_force or _harmless(in_force.model_dump(by_alias=True)) != ours


async def catch_up(api: Api, cache: ClusterCache) -> None:
    """Give a running extender a moment to answer for the jobs that have only just come."""
    began, deadline = cache.clock.now(), time.monotonic() + CATCH_UP_SECONDS
    while cache.published.is_running("extender") and time.monotonic() < deadline:
        if found := cache.published.answers():
            new = (each for each in unjudged(cache, found) if each.since > began - CATCH_UP_SECONDS)
            if not found.estimating and (found.decided > began or not any(new)):
                return
        await asyncio.sleep(POLL_SECONDS)
        if item := await api.get(CONFIG_MAPS, cache.settings.namespace, answers.NAME):
            cache.published.apply(item)


async def read_daemons(api: Api, home: str) -> Published | None:
    """Whether they run. None if their Leases may not be read."""
    daemons = Published(api.clock)
    try:
        for name in settings.DAEMONS:
            if lease := await api.get(LEASES, home, f"npusched-{name}"):
                daemons.learn_lease(lease)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return daemons


def with_present_gap(ledger: Ledger, daemons: Published | None, now: float) -> Ledger:
    """Only the next operator records the time since the last one stopped."""
    if daemons and not daemons.is_running("operator"):
        since = min(daemons.last_heard("operator") or now, ledger.until)
    else:
        since = ledger.until if daemons else now
    return ledger._replace(gaps=(*ledger.gaps, (since, now))) if since < now else ledger


async def _find_namespace(api: Api) -> str:
    signpost = await _read(api, *settings.SIGNPOST)
    return str(dig(signpost, "metadata", "annotations", settings.HOME) or Settings().namespace)


async def _read(api: Api, namespace: str, name: str) -> Json | None:
    """As a list, which whoever may follow the namespace's ConfigMaps is allowed too."""
    try:
        found = await api.list(CONFIG_MAPS, namespace, fieldSelector=f"metadata.name={name}")
    except ApiError as error:
        if error.status != 403:
            raise
        return None  # a command that needs more than this says which right it lacks
    return next(iter(found), None)


def _in_force(config_map: Json | None) -> Settings | None:
    if not (published := list(settings.read_published_settings(config_map).values())):
        return None
    try:
        return check_settings(_harmless(published[-1].settings), f"ConfigMap {settings.NAME}")
    except SettingsError as error:
        raise StateError(f"{error} Use the daemons' release of this command.") from None


def _harmless(given: dict[str, Any]) -> dict[str, Any]:
    """Without what would make this machine import code, or send a local file to a URL."""
    weighers = (given.get("weighers") or {}).items()
    built_in = {name: each for name, each in weighers if not dig(each, "path")}
    return given | {"metrics": {}, "weighers": built_in}
