"""Who owns whom. The API server checks no owner reference, so none is followed out of its
namespace."""

from collections.abc import Iterator

from npu_cluster.cache.buckets import Buckets
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.owner import Owner
from npu_core.workloads import Ref

LONGEST_CHAIN = 6


class Owners:
    def __init__(self) -> None:
        self.by_uid: dict[str, Owner] = {}
        self._sets: dict[str, Owner] = {}  # LeaderWorkerSets by namespace/name
        self._children = Buckets()  # by namespace/UID, or by a LeaderWorkerSet's namespace/name
        self.naming = Buckets()  # by the namespace/name of the native PodGroup in their template

    def __contains__(self, uid: object) -> bool:
        return uid in self.by_uid

    def get(self, namespace: str, ref: Ref | None) -> Owner | None:
        owner = self.by_uid.get(ref.uid) if ref else None
        return owner if owner and owner.namespace == namespace else None

    def put(self, owner: Owner) -> None:
        self.remove(owner.ref.uid)
        self.by_uid[owner.ref.uid] = owner
        self._children.add(_parent_key(owner), owner.ref.uid)
        if owner.native_group:
            self.naming.add(f"{owner.namespace}/{owner.native_group}", owner.ref.uid)
        if owner.ref.kind == "LeaderWorkerSet":
            self._sets[f"{owner.namespace}/{owner.ref.name}"] = owner

    def remove(self, uid: str) -> None:
        if owner := self.by_uid.pop(uid, None):
            self._children.discard(_parent_key(owner), uid)
            self.naming.discard(f"{owner.namespace}/{owner.native_group}", uid)
            if self._sets.get(key := f"{owner.namespace}/{owner.ref.name}") is owner:
                del self._sets[key]

    def family(self, owner: Owner, depth: int = LONGEST_CHAIN) -> Iterator[Owner]:
        """The owner and all below it."""
        yield owner
        names = [owner.ref.uid, *([owner.ref.name] if owner.ref.kind == "LeaderWorkerSet" else ())]
        for name in names if depth else ():
            for uid in self._children[f"{owner.namespace}/{name}"]:
                yield from self.family(self.by_uid[uid], depth - 1)

    def top(self, namespace: str, ref: Ref) -> Ref:
        """The highest ancestor that describes pods. A CronJob's runs stay separate workloads."""
        for _ in range(LONGEST_CHAIN):
            if not (owner := self.get(namespace, ref)):
                break
            group_of = self._sets.get(_parent_key(owner)) if owner.set_name else None
            parent = group_of.ref if group_of else owner.parent
            adapter = adapter_for(parent.api_version, parent.kind) if parent else None
            if not parent or not adapter or adapter.wraps:
                return owner.ref
            ref = parent
        return ref

    def updating_sets(self) -> Iterator[tuple[Owner, Owner]]:
        """Each LeaderWorkerSet that is being updated, with the StatefulSet of its leaders."""
        for owner in self._sets.values():
            for uid in self._children[f"{owner.namespace}/{owner.ref.uid}"]:
                if owner.outline.updating and self.by_uid[uid].ref.kind == "StatefulSet":
                    yield owner, self.by_uid[uid]

    def wrapper(self, owner: Owner | None) -> Owner | None:
        parent = self.get(owner.namespace, owner.parent) if owner else None
        return parent if parent and parent.adapter.wraps else None

    def missing(self, namespace: str, ref: Ref) -> Ref | None:
        """An ancestor of a kind that we follow, which its watch has not delivered."""
        top: Ref | None = self.top(namespace, ref)
        if owner := self.get(namespace, top):
            top = owner.parent
            if owner.set_name:
                return Ref("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", owner.set_name, "")
        followed = top and adapter_for(top.api_version, top.kind)
        return top if followed and not self.get(namespace, top) else None


def _parent_key(owner: Owner) -> str:
    return f"{owner.namespace}/{owner.set_name or (owner.parent.uid if owner.parent else '')}"
