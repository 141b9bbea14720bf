"""Sorts pods into jobs, following their PodGroups and owners."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace

import orjson

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import controller_of, dig, key_of, ref_to
from npu_cluster.kube.api import Json
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.assemble import Parts, assemble
from npu_core.options import OPTION_KEYS, Options, quoted
from npu_core.workloads import Gang, Pod, Ref

UID_LENGTH = 36
LONGEST_CHAIN = 6


class Buckets:
    """Sets by key, with no empty set left behind."""

    def __init__(self) -> None:
        self._sets: dict[str, dict[str, None]] = defaultdict(dict)

    def __getitem__(self, key: str) -> tuple[str, ...]:
        return tuple(self._sets.get(key, ()))

    def __contains__(self, key: object) -> bool:
        return key in self._sets

    def __iter__(self) -> Iterator[str]:
        return iter(self._sets)

    def add(self, key: str, value: str) -> None:
        self._sets[key][value] = None

    def discard(self, key: str, value: str) -> None:
        self._sets[key].pop(value, None)
        if not self._sets[key]:
            del self._sets[key]


def _parent_key(item: Json) -> str:
    """Its controller's UID. A LeaderWorkerSet's workers hang from a pod, so go by its name."""
    parent, meta = controller_of(item), item["metadata"]
    name = dig(meta, "labels", "leaderworkerset.sigs.k8s.io/name")
    if parent and parent.kind == "Pod" and name:
        return f"{meta['namespace']}/{name}"
    return parent.uid if parent else ""


class GangIndex(Mapping[str, Gang]):
    """Jobs by id, each built when it is first asked for after a change.

    A job exists while it has pods, or an owner whose template asks for NPUs.
    """

    def __init__(
        self, npu_resources: Set[str], max_gang: int, changed: Callable[[str], None]
    ) -> None:
        self.npu_resources, self._max_gang, self._changed = npu_resources, max_gang, changed
        self.sub_healthy = Options().sub_healthy  # for jobs that name no strategy
        self.pods: dict[str, Pod] = {}
        self.job_of: dict[str, str] = {}
        self.owners: dict[str, Json] = {}  # by UID
        self.groups: dict[str, Json] = {}  # by job id
        self.waiting = Buckets()  # job id -> pods that are not bound yet
        self._members, self._on_node, self._children = Buckets(), Buckets(), Buckets()
        self._anchored = Buckets()  # owner UID -> job ids
        self._anchor: dict[str, str] = {}  # job id -> owner UID
        self._sets: dict[str, Ref] = {}  # LeaderWorkerSets by namespace/name
        self._built: dict[str, Gang] = {}

    def __getitem__(self, job_id: str) -> Gang:
        if job_id not in self._built:
            if job_id not in self:
                raise KeyError(job_id)
            self._built[job_id] = self._build(job_id)
        return self._built[job_id]

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._members or job_id in self._anchor

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*self._members, *self._anchor)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def pods_on(self, node: str) -> list[Pod]:
        return [self.pods[uid] for uid in self._on_node[node]]

    def is_plain_pod(self, job_id: str) -> bool:
        """Whether the job is one bare pod that sets no option, without the cost of building it."""
        if len(members := self._members[job_id] if job_id not in self._anchor else ()) != 1:
            return False
        pod = self.pods[members[0]]
        unmarked = OPTION_KEYS.isdisjoint(pod.labels) and OPTION_KEYS.isdisjoint(pod.annotations)
        return unmarked and not pod.owner and job_id not in self.groups

    def of(self, pod: Pod) -> Gang:
        return self[self.job_of[pod.uid]]

    def unfinished(self, uids: Iterable[str]) -> list[Pod]:
        """Those of these pods that still exist and have not ended."""
        return [pod for pod in map(self.pods.get, uids) if pod and not pod.finished]

    def top_owner(self, pod: Pod) -> Json | None:
        return self.owners.get(self._chain(pod.owner)[-1].uid) if pod.owner else None

    def missing_owner(self, pod: Pod) -> Ref | None:
        """An owner of a kind that we follow, which its watch has not delivered yet."""
        ref = self._chain(pod.owner)[-1] if pod.owner else None
        followed = ref and adapter_for(ref.api_version, ref.kind)
        return ref if ref and followed and ref.uid not in self.owners else None

    def set_pod(self, uid: str, pod: Pod | None) -> None:
        job_id = self._identify(pod) if pod else ""
        if before := self.pods.pop(uid, None):
            old_id = self.job_of.pop(uid)
            # Pods outlive their owners briefly, and stay in their job meanwhile.
            if pod and before.owner and self.missing_owner(before):
                job_id = old_id
            for buckets, key in self._places(before, old_id):
                buckets.discard(key, uid)
            self._invalidate(old_id)
        if pod:
            self.pods[uid], self.job_of[uid] = pod, job_id
            for buckets, key in self._places(pod, job_id):
                buckets.add(key, uid)
            if pod.owner and job_id not in self._anchor:
                self._anchor_to(job_id, self._chain(pod.owner)[-1].uid)
            self._invalidate(job_id)

    def set_owner(self, item: Json) -> None:
        uid, parent = item["metadata"]["uid"], _parent_key(item)
        if not self.asks_for_npus(item):
            item.get("spec", {}).pop("template", None)  # most workloads are none of our business
        known, self.owners[uid] = uid in self.owners, item
        if not known:
            self._children.add(parent, uid)
            self._reassign(uid, LONGEST_CHAIN)
            if item["kind"] == "LeaderWorkerSet":
                self._sets[key_of(item)] = ref_to(item)
                self._reassign(key_of(item), LONGEST_CHAIN)
        if self._chain(ref_to(item))[-1].uid == uid:
            group = dig(item, "spec", "template", "metadata", "annotations", keys.POD_GROUP)
            name = group or f"{item['metadata']['name']}-{uid}"
            if not self._anchored[uid]:
                self._anchor_to(f"{item['metadata']['namespace']}/{name}", uid)
        for job_id in self._anchored[uid]:
            self._invalidate(job_id)

    def remove_owner(self, uid: str) -> None:
        if item := self.owners.pop(uid, None):
            self._children.discard(_parent_key(item), uid)
            if item["kind"] == "LeaderWorkerSet":
                del self._sets[key_of(item)]
        for job_id in self._anchored[uid]:
            self._unanchor(job_id)

    def set_group(self, job_id: str, item: Json | None) -> None:
        before = self.groups.pop(job_id, None)
        if item:
            self.groups[job_id] = item
            if not before:
                for uid in self._members[job_id]:
                    self.set_pod(uid, self.pods[uid])
        self._invalidate(job_id)

    def asks_for_npus(self, item: Json) -> bool:
        spec = orjson.dumps(item.get("spec"))
        return b"huawei.com/Ascend" in spec or any(r.encode() in spec for r in self.npu_resources)

    def _anchor_to(self, job_id: str, uid: str) -> None:
        """Let the job outlive its pods. An owner has one such job, the one its pods last joined."""
        owner = self.owners.get(uid)
        if not owner or job_id in self._anchor or not self.asks_for_npus(owner):
            return
        if self._taken_by(job_id) not in (None, uid) or "/" in _parent_key(owner):
            return
        for other in self._anchored[uid]:
            if other not in self._members:
                self._unanchor(other)
        self._anchor[job_id] = uid
        self._anchored.add(uid, job_id)

    def _unanchor(self, job_id: str) -> None:
        self._anchored.discard(self._anchor.pop(job_id), job_id)
        self._invalidate(job_id)

    def _invalidate(self, job_id: str) -> None:
        self._built.pop(job_id, None)
        self._changed(job_id)

    def _places(self, pod: Pod, job_id: str) -> Iterator[tuple[Buckets, str]]:
        yield self._members, job_id
        if pod.node:
            yield self._on_node, pod.node
        if pod.waiting:
            yield self.waiting, job_id
        if pod.owner:
            yield self._children, pod.owner.uid

    def _reassign(self, uid: str, depth: int) -> None:
        for child in self._children[uid] if depth else ():
            if pod := self.pods.get(child):
                self.set_pod(child, None)
                self.set_pod(child, pod)
            self._reassign(child, depth - 1)

    def _chain(self, ref: Ref) -> list[Ref]:
        """Climb to the top owner of a kind that we know. A CronJob's runs stay separate jobs."""
        chain = [ref]
        while len(chain) < LONGEST_CHAIN and (item := self.owners.get(chain[-1].uid)):
            parent = self._sets.get(_parent_key(item)) or controller_of(item)
            if not parent or not adapter_for(parent.api_version, parent.kind):
                break
            chain.append(parent)
        return chain

    def _taken_by(self, job_id: str) -> str | None:
        """The UID of the top owner whose job this is, if it is anyone's."""
        group = self.groups.get(job_id)
        ref = controller_of(group) if group else None
        if ref and ref.kind != "Pod":
            return self._chain(ref)[-1].uid
        return job_id[-UID_LENGTH:] if job_id[-UID_LENGTH:] in self.owners else None

    def _identify(self, pod: Pod) -> str:
        top = self._chain(pod.owner)[-1] if pod.owner else None
        own = f"{top.name}-{top.uid}" if top else pod.labels.get("npusched.io/gang") or pod.name
        for name in filter(None, (pod.annotations.get(keys.POD_GROUP), own)):
            job_id = f"{pod.namespace}/{name}"
            # Naming another job's PodGroup or id does not give a pod its holds or its budget.
            if self._taken_by(job_id) in (None, top and top.uid):
                return job_id
        return f"{pod.namespace}/{pod.uid}"

    def _build(self, job_id: str) -> Gang:
        pods = [self.pods[uid] for uid in self._members[job_id]]
        group = self.groups.get(job_id)
        tops = {self._chain(owner)[-1] for owner in {pod.owner for pod in pods} if owner}
        owner = self.owners.get(self._anchor.get(job_id, ""))
        ref = ref_to(owner) if owner else min(tops, key=lambda top: top.uid, default=None)
        if group and sum(top.uid in self.owners for top in tops) > 1:
            ref = ref_to(group)  # several workloads share it, so no one adapter speaks for them
        owner = self.owners.get(ref.uid) if ref else None
        parts = Parts(job_id, pods, ref, owner, group, self.sub_healthy)
        job = assemble(parts, self.npu_resources, self._max_gang)
        if ref and not owner and adapter_for(ref.api_version, ref.kind):
            return replace(job, finished=True)  # its owner is gone
        named = pods[0].annotations.get(keys.POD_GROUP) if pods else None
        if named and job_id != f"{job.namespace}/{named}":
            problem = f"PodGroup {quoted(named)} is another job's: remove {keys.POD_GROUP}"
            return replace(job, problem=problem)
        return job
