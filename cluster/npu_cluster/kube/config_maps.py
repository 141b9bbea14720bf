"""Writing ConfigMaps that others write too: on change only, and by compare-and-swap."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable

from npu_cluster.kube.api import CONFIG_MAPS, NAMESPACES, Api, ApiError, Json
from npu_cluster.store.job_state import StateError

log = logging.getLogger(__name__)

CONFLICT_ATTEMPTS = 5
GATHER_SECONDS = 0.05
REST_SECONDS = 0.25
RETRY_SECONDS = 2.0

# Changes a ConfigMap in place. It runs again on a fresh copy after each conflict.
Edit = Callable[[Json], None]


async def ensure_namespace(api: Api, name: str) -> None:
    """We may lack the right, and then the namespace is the installer's to create."""
    try:
        if await api.get(NAMESPACES, "", name) is None:
            await api.create(NAMESPACES, "", {"metadata": {"name": name}})
    except ApiError as error:
        if error.status not in (403, 409):
            raise


async def edit_config_map(api: Api, namespace: str, name: str, edit: Edit, *, create: bool) -> str:
    """Returns the resulting resourceVersion. A ConfigMap without data is not created."""
    attempt = 0
    while True:
        attempt += 1
        found = await api.get(CONFIG_MAPS, namespace, name)
        if found is None and not create:
            return ""
        before = {"metadata": {"name": name}, "data": {}} | (found or {})
        after: Json = copy.deepcopy(before)
        edit(after)
        if after == before or not (found or after["data"]):
            return str(after["metadata"].get("resourceVersion", ""))
        try:
            written = await (api.replace if found else api.create)(CONFIG_MAPS, namespace, after)
            return str(written["metadata"]["resourceVersion"])
        except ApiError as error:
            if error.status not in (404, 409) or attempt == CONFLICT_ATTEMPTS:
                raise
            if error.status == 404 and create:
                await ensure_namespace(api, namespace)


class SharedMap:
    """Keeps one ConfigMap up to date. A burst of changes costs one write."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        edit: Edit,
        saved: Callable[[], None] = lambda: None,
    ) -> None:
        self._api, self._namespace, self.name = api, namespace, name
        self._edit, self._saved = edit, saved
        self._dirty = asyncio.Event()
        self._cost = 0.0
        self.version = ""

    def touch(self) -> None:
        self._dirty.set()

    async def run(self) -> None:
        complaint = ""
        while True:
            await self._dirty.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._dirty.clear()
            try:
                self.version = await edit_config_map(
                    self._api, self._namespace, self.name, self._timed, create=True
                )
            except (ApiError, StateError) as error:
                if str(error) != complaint:
                    log.warning("cannot update ConfigMap %s, retrying: %s", self.name, error)
                complaint = str(error)
                self.touch()
                await asyncio.sleep(RETRY_SECONDS)
            else:
                complaint = ""
                self._saved()
                # Rendering a full ConfigMap must leave most of the time to recovery itself.
                await asyncio.sleep(max(REST_SECONDS, 10 * self._cost))

    def _timed(self, config_map: Json) -> None:
        started = time.monotonic()
        self._edit(config_map)
        self._cost = time.monotonic() - started
