"""Writing ConfigMaps that others write too: on change only, and by compare-and-swap."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable

from npu_cluster.kube.api import CONFIG_MAPS, NAMESPACES, Api, ApiError, Json
from npu_cluster.kube.retry import retry
from npu_cluster.store.documents import StateError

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


async def edit_config_map(
    api: Api, namespace: str, name: str, edit: Edit, *, create: bool
) -> str | None:
    """The resulting resourceVersion, or None if there is no such ConfigMap and none was made.

    A ConfigMap without data is not created.
    """

    async def once() -> str | None:
        found = await api.get(CONFIG_MAPS, namespace, name)
        if found is None and not create:
            return None
        before: Json = {"metadata": {"name": name}, "data": {}} | (found or {})
        before["metadata"].pop("managedFields", None)  # the server keeps them if we send none
        after = copy.deepcopy(before)
        edit(after)
        try:
            if after != before and (found or after["data"]):
                after = await (api.replace if found else api.create)(CONFIG_MAPS, namespace, after)
        except ApiError as error:
            if error.status == 404 and create:
                await ensure_namespace(api, namespace)
            raise
        version: str | None = after["metadata"].get("resourceVersion")
        return version

    return await retry(
        once, ApiError, when=lambda e: e.status in (404, 409), attempts=CONFLICT_ATTEMPTS, first=0
    )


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
        self.version: str | None = None
        self.refusal: ApiError | None = None  # why the last write failed

    def touch(self) -> None:
        self._dirty.set()

    async def run(self) -> None:
        while True:
            await self._dirty.wait()
            await asyncio.sleep(GATHER_SECONDS)
            doing = f"update ConfigMap {self.name}"
            await retry(self._write, (ApiError, StateError), first=RETRY_SECONDS, doing=doing)
            self._saved()
            # Rendering a full ConfigMap must leave most of the time to recovery itself.
            await asyncio.sleep(max(REST_SECONDS, 10 * self._cost))

    async def _write(self) -> None:
        self._dirty.clear()
        try:
            self.version = await edit_config_map(
                self._api, self._namespace, self.name, self._timed, create=True
            )
        except ApiError as error:
            self.refusal = error
            raise
        self.refusal = None

    def _timed(self, config_map: Json) -> None:
        started = time.monotonic()
        self._edit(config_map)
        self._cost = time.monotonic() - started
