"""The stand-in controller: `python -m npu_sandbox.standins KUBECONFIG`."""

import asyncio
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from npu_sandbox import kubeconfig
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json, path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.standins import crds, sets, training

log = logging.getLogger("standins")

_OWNERS = {
    crds.VOLCANO_JOB: training.volcano_job,
    crds.ASCEND_JOB: training.ascend_job,
    crds.PYTORCH_JOB: training.pytorch_job,
    crds.JOB_SET: sets.job_set,
    crds.LEADER_WORKER_SET: sets.leader_worker_set,
}
_CHILDREN = (crds.POD_GROUP, ("v1", "Pod"), ("batch/v1", "Job"), ("apps/v1", "StatefulSet"))
_FOLLOWED_FIELDS = ("minMember", "replicas", "suspend")
_RACES = (404, 409)


def _path(item: Json, named: bool = True) -> str:
    meta = item["metadata"]
    return path_of(item["apiVersion"], item["kind"], meta["namespace"], meta["name"] * named)


class Controller:
    """Level-triggered: after any change, each owner's children are compared with its wishes."""

    def __init__(self, api: AsyncClient) -> None:
        self._api = api
        self._objects: dict[str, Json] = {}
        self._parents: set[str] = set()
        self._dirty = asyncio.Event()

    async def follow(self, kind: tuple[str, str]) -> None:
        def changed(item: Json) -> None:
            self._objects[item["metadata"]["uid"]] = item | {"apiVersion": kind[0], "kind": kind[1]}
            self._dirty.set()

        def deleted(item: Json) -> None:
            self._objects.pop(item["metadata"]["uid"], None)
            self._dirty.set()

        while not await self._api.request("GET", f"{path_of(*kind)}?limit=1", tolerate=(404,)):
            await asyncio.sleep(0.1)
        await self._api.follow(path_of(*kind), changed, deleted)

    async def run(self) -> None:
        while await self._dirty.wait():
            await asyncio.sleep(0.03)
            self._dirty.clear()
            owned: dict[str, list[Json]] = defaultdict(list)
            for item in self._objects.values():
                for reference in item["metadata"].get("ownerReferences", []):
                    owned[reference["uid"]].append(item)
            # The garbage collector needs up to 30 s to notice a new CRD.
            for uid in self._parents - self._objects.keys():
                self._parents.discard(uid)
                await self._converge([], owned[uid])
            for uid, item in list(self._objects.items()):
                try:
                    if uid in self._objects and "deletionTimestamp" not in item["metadata"]:
                        await self._reconcile(item, owned[uid])
                except (ApiError, AttributeError, KeyError, TypeError, ValueError) as error:
                    log.warning("cannot act on %s: %r", _path(item), error)

    async def _reconcile(self, item: Json, children: list[Json]) -> None:
        meta = item["metadata"]
        labels = meta.get("labels", {})
        if wishes := _OWNERS.get((item["apiVersion"], item["kind"])):
            self._parents.add(meta["uid"])
            await self._converge(wishes(item, children), children)
        elif item["kind"] != "Pod":
            return
        elif sets.GATE in item["spec"].get("schedulingGates", []):
            await self._api.request("PATCH", _path(item), sets.webhook_patch(item), _RACES)
        elif labels.get(f"{sets.LWS}/worker-index") == "0":
            path = path_of(*crds.LEADER_WORKER_SET, meta["namespace"], labels[f"{sets.LWS}/name"])
            for owner in [o for o in self._objects.values() if _path(o) == path]:
                await self._converge(sets.workers(owner, item), children)

    async def _converge(self, wanted: Iterable[Json], children: list[Json]) -> None:
        surplus = {_path(each): each for each in children}
        for each in list(wanted):
            if not (found := surplus.pop(_path(each), None)):
                await self._api.request("POST", _path(each, named=False), each, _RACES)
            elif change := {
                key: each["spec"][key]
                for key in _FOLLOWED_FIELDS
                if key in each["spec"] and each["spec"][key] != found["spec"].get(key)
            }:
                await self._api.request("PATCH", _path(each), {"spec": change}, _RACES)
        for path, each in surplus.items():
            if "deletionTimestamp" not in each["metadata"]:
                same = {"uid": each["metadata"]["uid"]}
                options = {"propagationPolicy": "Background", "preconditions": same}
                await self._api.request("DELETE", path, options, _RACES)


async def main(config: Path) -> None:
    controller = Controller(AsyncClient(kubeconfig.read(config)))
    await asyncio.gather(controller.run(), *map(controller.follow, (*_OWNERS, *_CHILDREN)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
