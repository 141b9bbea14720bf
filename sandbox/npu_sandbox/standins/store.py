"""What the stand-ins know of the cluster, and the writes that they make to it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json, path_of
from npu_sandbox.standins.crds import Kind
from npu_sandbox.standins.objects import POD, address, holds, kind_of, leaving, phase

_FOLLOWED_FIELDS = ("minMember", "replicas", "suspend")
# The object is gone or has changed, and a watch event will bring another try.
_RACES = (404, 409)


class Store:
    def __init__(self, api: AsyncClient) -> None:
        self.api = api
        self.changed = asyncio.Event()
        self.objects: dict[str, Json] = {}
        self.memory: dict[str, Json] = defaultdict(dict)
        """What a controller keeps about an object outside the API server, by its UID."""
        self._by_address: dict[str, Json] = {}
        self._owned: dict[str, dict[str, Json]] = defaultdict(dict)
        self._events: dict[str, list[tuple[str, Json]]] = defaultdict(list)

    async def follow(self, kind: Kind, listed: asyncio.Event) -> None:
        def changed(item: Json) -> None:
            self._put(item | {"apiVersion": kind[0], "kind": kind[1]})

        await self.api.follow(path_of(*kind), changed, self._drop, listed.set)

    def find(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        return self._by_address.get(path_of(*kind, namespace, name))

    def all(self, kind: Kind) -> list[Json]:
        return [each for each in self.objects.values() if kind_of(each) == kind]

    def children(self, owner: Json, kind: Kind | None = None) -> list[Json]:
        owned = self._owned.get(owner["metadata"]["uid"], {}).values()
        return [each for each in owned if kind in (None, kind_of(each))]

    def take_events(self, owner: Json) -> list[tuple[str, Json]]:
        """The owner's pods that were "Deleted", or entered a phase, since the last call."""
        return self._events.pop(owner["metadata"]["uid"], [])

    async def converge(self, owner: Json, wanted: Iterable[Json]) -> None:
        """Create the children that are missing, resize the others, and delete the rest."""
        surplus = {address(each): each for each in self.children(owner)}
        for each in list(wanted):
            if not (found := surplus.pop(address(each), None)):
                await self.api.request("POST", address(each, named=False), each, _RACES)
            elif change := {
                key: each["spec"][key]
                for key in _FOLLOWED_FIELDS
                if key in each["spec"] and each["spec"][key] != found["spec"].get(key)
            }:
                await self.patch(found, {"spec": change})
        for each in surplus.values():
            await self.delete(each)

    async def delete(self, item: Json, propagation: str = "Background") -> None:
        if not leaving(item):
            same = {"uid": item["metadata"]["uid"]}
            options = {"propagationPolicy": propagation, "preconditions": same}
            await self.api.request("DELETE", address(item), options, _RACES)

    async def patch(self, item: Json, change: Json, subresource: str = "") -> None:
        """The reply is stored at once, so that the next pass does not repeat the decision."""
        reply = await self.api.request("PATCH", address(item) + subresource, change, _RACES)
        if reply and reply["metadata"]["uid"] in self.objects:
            self._put(reply)

    async def set_status(self, item: Json, **fields: object) -> None:
        if any(item.get("status", {}).get(key) != value for key, value in fields.items()):
            await self.patch(item, {"status": fields}, "/status")

    async def set_condition(self, item: Json, condition: str, **fields: object) -> None:
        """Make this the only condition, which is all that a reader needs of the history."""
        if not holds(item, condition):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            entry = {"type": condition, "status": "True", "reason": condition, "message": ""}
            await self.update_status(
                item, conditions=[entry | {"lastTransitionTime": now}], **fields
            )

    async def update_status(self, item: Json, **fields: object) -> None:
        """Like a real controller's update, this is refused if the object has changed meanwhile."""
        meta = {"resourceVersion": item["metadata"]["resourceVersion"]}
        await self.patch(item, {"metadata": meta, "status": fields}, "/status")

    def _put(self, item: Json) -> None:
        meta = item["metadata"]
        old = self.objects.get(meta["uid"])
        if old and int(old["metadata"]["resourceVersion"]) >= int(meta["resourceVersion"]):
            return
        self.objects[meta["uid"]] = self._by_address[address(item)] = item
        for owner in _owners(old) if old else ():
            self._owned[owner].pop(meta["uid"], None)
        for owner in _owners(item):
            self._owned[owner][meta["uid"]] = item
        if old and phase(old) != phase(item):
            self._note(phase(item), item)
        self.changed.set()

    def _drop(self, last: Json) -> None:
        uid = last["metadata"]["uid"]
        if not (item := self.objects.pop(uid, None)):
            return
        del self._by_address[address(item)]
        for owner in _owners(item):
            self._owned[owner].pop(uid, None)
        for table in (self.memory, self._events):
            table.pop(uid, None)
        self._note("Deleted", item)
        self.changed.set()

    def _note(self, event: str, item: Json) -> None:
        for owner in _owners(item) if kind_of(item) == POD else ():
            if owner in self.objects:
                self._events[owner].append((event, item))


def _owners(item: Json) -> list[str]:
    """A controller leaves alone what it owns but does not control."""
    owners = item["metadata"].get("ownerReferences", [])
    return [each["uid"] for each in owners if each.get("controller")]
