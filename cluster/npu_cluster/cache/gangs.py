"""Files each pod under its workload and its gang, and keeps that right as they change."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from itertools import chain

from npu_cluster.cache.buckets import Buckets
from npu_cluster.cache.lineage import Lineage
from npu_cluster.cache.references import References
from npu_cluster.cache.roster import Roster
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import whole_number
from npu_cluster.kube.api import POD_GROUPS, Json, Resource
from npu_cluster.workloads import native_group
from npu_cluster.workloads.assemble import Members, Site, assemble
from npu_cluster.workloads.base import Part, Place
from npu_cluster.workloads.blueprint import Blueprint, names_its_workload
from npu_cluster.workloads.native_group import NativeGroup
from npu_cluster.workloads.owner import Owner, read_owner
from npu_cluster.workloads.pod_group import PLUGIN_POD_GROUPS, PodGroup
from npu_cluster.workloads.priorities import Priorities
from npu_core.ledger.entries import namespace_of
from npu_core.nodes import workload_of
from npu_core.scheduling.queues.terms import under_queue
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.workloads import Gang, Pod, Ref


def _sorted_by(pod: Pod) -> tuple[object, ...]:
    """All that decides where the index files a pod. Most changes of its status touch none of it."""
    rank = pod.annotations.get(keys.RANK)
    return pod.owner, pod.group, pod.node, pod.live, pod.gated, rank, pod.options, pod.labels


class GangIndex(Mapping[str, Gang]):
    """Gangs by id, each built when it is first asked for after a change.

    A workload exists while it has pods, or an owner whose template asks for NPUs. Any of its
    replicas can be looked up, but iteration passes over those without pods, except the first.
    """

    def __init__(
        self, npu_resources: Set[str], max_gang: int, changed: Callable[[str], None]
    ) -> None:
        self.npu_resources, self._changed = npu_resources, changed
        self.pods: dict[str, Pod] = {}
        self.gang_id_of: dict[str, str] = {}  # pod UID -> gang id
        self.waiting = Buckets()  # gang id -> pods that are not bound yet
        self.lineage = lineage = Lineage()
        self.owners, self.groups, self.native = lineage.owners, lineage.groups, lineage.native
        self.grouped = Buckets()  # a PodGroup's namespace/name -> the pods that name it
        self._priorities = Priorities()
        self.references = References()
        self.references.listeners.append(self._reference_changed)
        self._site = Site(npu_resources, max_gang, self._priorities, self.references.complete)
        self._members, self._on_node = Buckets(), Buckets()
        self._owned = Buckets()  # an owner's namespace/UID -> its own pods
        self._led = Buckets()  # a top owner's UID -> the workloads that have pods of it
        self._anchored = Buckets()  # owner UID -> workload ids
        self._rosters: dict[str, Roster] = {}  # by workload id
        self._home: dict[str, tuple[Roster, Ref | None]] = {}  # pod UID -> with its top owner
        self._retired: dict[str, str] = {}  # workload id -> a deleted owner that will be made anew
        self._awaited = Buckets()  # workload id -> its gangs whose stored state shows a restart
        self._built: dict[str, Gang] = {}
        self._queues = QueueTree()

    def __getitem__(self, gang_id: str) -> Gang:
        if gang_id not in self._built:
            if not (found := self._locate(gang_id)):
                raise KeyError(gang_id)
            self._built[gang_id] = under_queue(self._build(gang_id, *found), self._queues)
        return self._built[gang_id]

    def __contains__(self, gang_id: object) -> bool:
        return gang_id in self._members or (
            isinstance(gang_id, str) and bool(self._locate(gang_id))
        )

    def __iter__(self) -> Iterator[str]:
        anchored = (name for name, roster in self._rosters.items() if roster.anchor)
        current = (name for name in anchored if name not in self._retired)
        return iter(dict.fromkeys(chain(self._members, current)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def of(self, pod: Pod) -> Gang:
        return self[self.gang_id_of[pod.uid]]

    def of_workload(self, workload_id: str) -> list[str]:
        """The ids of its gangs that have pods."""
        roster = self._rosters.get(workload_id)
        return sorted(gang for gang in roster.gangs if gang in self._members) if roster else []

    def replicas_of(self, gang: Gang) -> Iterator[Gang]:
        """Every gang that the gang's workload wants, with pods or without."""
        roster = self._rosters[gang.workload.id]
        ids = roster.wanted() if roster.anchor else self.of_workload(gang.workload.id)
        return map(self.__getitem__, ids)

    def blueprint(self, gang: Gang) -> Blueprint:
        roster = self._rosters.get(gang.workload.id)
        return roster.blueprint if roster else Blueprint(gang.workload.id)

    def seat_of(self, pod: Pod) -> str:
        """The pod's seat key, if it has one, without the cost of building its whole gang."""
        home = self._home.get(pod.uid)
        role, index, _ = home[0].places[pod.uid] if home else ("", -1, None)
        if index < 0 and not role and pod.shape.resource:
            index = whole_number(pod.annotations.get(keys.RANK))
        return f"{role}/{index}" if index >= 0 else ""

    def is_endless(self, pod: Pod) -> bool:
        """Whether the pod's workload is endless, without the cost of building its gang."""
        return self._home[pod.uid][0].blueprint.outline.endless

    def pods_on(self, node: str) -> list[Pod]:
        return [self.pods[uid] for uid in self._on_node[node]]

    def is_plain_pod(self, gang_id: str) -> bool:
        """Whether the gang is one bare pod that sets no option, without the cost of building it."""
        roster = self._rosters.get(gang_id)
        if not roster or len(roster.places) != 1 or roster.blueprint.ref or roster.blueprint.group:
            return False
        return not self.pods[next(iter(roster.places))].options

    def unfinished(self, uids: Iterable[str]) -> list[Pod]:
        """Those of these pods that still exist and have not ended."""
        return [pod for pod in map(self.pods.get, uids) if pod and not pod.finished]

    def missing_owner(self, pod: Pod) -> Ref | None:
        """An owner of a kind that we follow, which its watch has not delivered yet."""
        return self.owners.missing(pod.namespace, pod.owner) if pod.owner else None

    def lacks_group(self, pod: Pod) -> bool:
        """Whether the pod names a PodGroup that its watch has not delivered yet."""
        return bool(pod.group) and f"{pod.namespace}/{pod.group}" not in self.groups

    def set_pod(self, uid: str, pod: Pod | None) -> None:
        before, home = self.pods.get(uid), self._home.get(uid)
        if pod and before and _sorted_by(pod) == _sorted_by(before):
            self.pods[uid] = pod
            self._invalidate(self.gang_id_of[uid])
        elif pod and before and home and before.owner and self.missing_owner(before):
            # Pods outlive their owners briefly, and stay in their workload meanwhile.
            self._move(uid, pod, (home[0].blueprint.id, home[1]))
        else:
            self._move(uid, pod, self.lineage.identify(pod) if pod else None)

    def set_owner(self, item: Json) -> None:
        before = self.owners.by_uid.get(item["metadata"]["uid"])
        if before and before.takes_status(item):
            return
        owner = read_owner(item, self.npu_resources)
        if not before:
            self._forget_owner(self._retired.pop(f"{owner.namespace}/{owner.pod_group}", ""))
        self.owners.put(owner)
        if not before or before.parent != owner.parent:
            for each in list(self.owners.family(owner)):
                if each is not owner and not each.adapter.wraps:
                    self._anchor(each)
                self._identify_again(self._owned[f"{each.namespace}/{each.ref.uid}"])
        self._anchor(owner)
        self.owner_changed(owner.ref.uid)

    def owner_changed(self, uid: str) -> None:
        owner = self.owners.by_uid.get(uid)
        wrapped = self.owners.family(owner, 1) if owner and owner.adapter.wraps else ()
        for each in {uid, *(child.ref.uid for child in wrapped)}:
            for workload_id in {*self._anchored[each], *self._led[each]}:
                self._redraw(self._rosters[workload_id])

    def remove_owner(self, uid: str) -> None:
        """An instance keeps its gang, and so its hold, while Infer Operator makes it anew."""
        owner = self.owners.by_uid.get(uid)
        key = f"{owner.namespace}/{owner.pod_group}" if owner and owner.instance_of else ""
        if key in self.groups and key not in self._retired:
            self._retired[key] = uid
        else:
            self._forget_owner(uid)

    def set_group(self, key: str, group: PodGroup | None) -> None:
        before = self.groups.pop(key, None)
        if group:
            self.groups[key] = group
        else:
            self._forget_owner(self._retired.pop(key, ""))
        if group == before:
            return
        if group and not (before and before.minimum == group.minimum):
            self._identify_again(self.grouped[key])
        if roster := self._rosters.get(key):
            self._redraw(roster)
        for gang_id in {self.gang_id_of[uid] for uid in self.grouped[key]}:
            self._invalidate(gang_id)

    def set_native_group(self, key: str, group: NativeGroup | None) -> None:
        before = self.native.put(key, group)
        if group == before:
            return
        if group and not before:
            self._identify_again(self.native.pods[key])
            for uid in self.owners.naming[key]:
                self._anchor(self.owners.by_uid[uid])
        if roster := self._rosters.get(key):
            self._redraw(roster)
        for each in (before, group):
            if each and each.controller:
                self.owner_changed(each.controller.uid)
        for gang_id in {self.gang_id_of[uid] for uid in self.native.pods[key]}:
            self._invalidate(gang_id)

    def set_awaited(self, gang_id: str, awaited: bool) -> None:
        """A replica that is restarting gets the next pod that has no number of its own."""
        workload_id = workload_of(gang_id)
        news = awaited and gang_id not in self._awaited[workload_id]
        (self._awaited.add if awaited else self._awaited.discard)(workload_id, gang_id)
        if news and (roster := self._rosters.get(workload_id)):
            for pod in [self.pods[uid] for uid in sorted(roster.guessed) if self.pods[uid].waiting]:
                self._unseat(roster, pod)
                self._seat(roster, pod, None)

    def set_priority_class(self, name: str, value: int | None) -> None:
        if self._priorities.values.pop(name, None) != value:
            for gang_id in list(self._built):
                self._invalidate(gang_id)
        if value is not None:
            self._priorities.values[name] = value

    def set_quota(self, item: Json) -> None:
        """Take in a ResourceQuota. Its status changes with each pod, and that rebuilds no gang."""
        if self._priorities.apply_quota(item):
            for gang_id in list(self._built):
                if namespace_of(gang_id) == item["metadata"]["namespace"]:
                    self._invalidate(gang_id)

    def set_queues(self, tree: QueueTree) -> None:
        before, self._queues = self._queues, tree
        for gang_id in list(self._built) if tree.queues != before.queues else ():
            self._invalidate(gang_id)

    def configure(self, max_gang: int, sub_healthy: str) -> None:
        if (max_gang, sub_healthy) != (self._site.max_gang, self.lineage.sub_healthy):
            self._site, self.lineage.sub_healthy = (
                replace(self._site, max_gang=max_gang),
                sub_healthy,
            )
            self._redraw_all()

    def set_unreadable(self, resource: Resource, cause: str | None) -> None:
        self.lineage.unreadable.pop(resource, None)
        if cause:
            self.lineage.unreadable[resource] = cause
        self._redraw_all()

    def _redraw_all(self) -> None:
        for roster in list(self._rosters.values()):
            self._redraw(roster)
        for gang_id in list(self._built):
            self._invalidate(gang_id)

    def _forget_owner(self, uid: str) -> None:
        self.owners.remove(uid)
        for workload_id in self._anchored[uid]:
            self._unanchor(self._rosters[workload_id])
        self.owner_changed(uid)

    def _identify_again(self, uids: Iterable[str]) -> None:
        for pod in [self.pods[uid] for uid in uids]:
            self._move(pod.uid, pod, self.lineage.identify(pod))

    def _move(self, uid: str, pod: Pod | None, to: tuple[str, Ref | None] | None) -> None:
        before, home, earlier = self.pods.get(uid), self._home.get(uid), None
        stays = bool(home and to and (home[0].blueprint.id, home[1]) == to)
        if before and home:
            earlier = self._unseat(home[0], before)
            if not stays:
                self._leave(uid)
        if pod and to:
            roster = self._home[uid][0] if stays else self._join(pod, *to)
            self._seat(roster, pod, earlier if stays else None)

    def _join(self, pod: Pod, workload_id: str, top: Ref | None) -> Roster:
        roster = self._roster(workload_id)
        self._home[pod.uid] = roster, top
        if top:
            roster.tops[top] += 1
            if roster.tops[top] > 1:
                return roster
            self._led.add(top.uid, workload_id)
            if owner := self.owners.get(pod.namespace, top):
                self._anchor_to(workload_id, owner)
        if top or not roster.places:
            self._redraw(roster)
        return roster

    def _leave(self, uid: str) -> None:
        roster, top = self._home.pop(uid)
        if top:
            roster.tops[top] -= 1
            if not roster.tops[top]:
                del roster.tops[top]
                if all(other.uid != top.uid for other in roster.tops):
                    self._led.discard(top.uid, roster.blueprint.id)
                self._redraw(roster)
        self._drop_if_idle(roster)

    def _seat(self, roster: Roster, pod: Pod, earlier: Place | None) -> None:
        displaced = roster.seat(pod, earlier, self._awaited[roster.blueprint.id])
        gang_id = roster.gang_id(roster.places[pod.uid].part)
        self.pods[pod.uid], self.gang_id_of[pod.uid] = pod, gang_id
        roster.gangs.add(gang_id)
        for buckets, key in self._buckets(pod, gang_id):
            buckets.add(key, pod.uid)
        self._invalidate(gang_id)
        for other in [self.pods[uid] for uid in displaced]:
            self._unseat(roster, other)
            self._seat(roster, other, None)

    def _unseat(self, roster: Roster, pod: Pod) -> Place:
        del self.pods[pod.uid]
        gang_id = self.gang_id_of.pop(pod.uid)
        for buckets, key in self._buckets(pod, gang_id):
            buckets.discard(key, pod.uid)
        place = roster.unseat(pod)
        self._invalidate(gang_id)
        return place

    def _buckets(self, pod: Pod, gang_id: str) -> Iterator[tuple[Buckets, str]]:
        yield self._members, gang_id
        if pod.node:
            yield self._on_node, pod.node
        if pod.waiting:
            yield self.waiting, gang_id
        if pod.owner:
            yield self._owned, f"{pod.namespace}/{pod.owner.uid}"
        if pod.group:
            yield self.grouped, f"{pod.namespace}/{pod.group}"
        if pod.native_group:
            yield self.native.pods, f"{pod.namespace}/{pod.native_group}"

    def _roster(self, workload_id: str) -> Roster:
        if workload_id not in self._rosters:
            self._rosters[workload_id] = Roster(Blueprint(workload_id))
        return self._rosters[workload_id]

    def _drop_if_idle(self, roster: Roster) -> None:
        if not (roster.places or roster.tops or roster.anchor):
            del self._rosters[roster.blueprint.id]
            for gang_id in roster.gangs:
                self._invalidate(gang_id)

    def _anchor(self, owner: Owner) -> None:
        """Let a workload exist before its pods do, under the id that they give or likely will."""
        namespace, ref = owner.namespace, owner.ref
        if self.owners.top(namespace, ref).uid != ref.uid:
            for workload_id in self._anchored[ref.uid]:
                self._unanchor(self._rosters[workload_id])
            return
        joined = [name for name in self._led[ref.uid] if name.startswith(f"{namespace}/")]
        for workload_id in joined:
            self._anchor_to(workload_id, owner)
        if not joined and self.lineage.native_names(namespace, owner.native_group, ref):
            self._anchor_to(f"{namespace}/{owner.native_group}", owner)
        elif not joined and ref.uid not in self._anchored:
            grouped = names_its_workload(owner.pod_group, owner)
            name = owner.pod_group if grouped else f"{ref.name}-{ref.uid}"
            self._anchor_to(f"{namespace}/{name}", owner)

    def _anchor_to(self, workload_id: str, owner: Owner) -> None:
        """An owner keeps one workload alive without pods: the one that its pods last joined."""
        known, name = self._rosters.get(workload_id), workload_id.partition("/")[2]
        if not owner.uses_npus or owner.set_name or owner.adapter.wraps:
            return
        if self.lineage.is_anothers(owner.namespace, name, owner.ref):
            return
        for other in [self._rosters[other] for other in self._anchored[owner.ref.uid]]:
            if other is not known and not other.places:
                self._unanchor(other)
        if known and known.anchor:
            return
        roster = self._roster(workload_id)
        roster.anchor = owner.ref.uid
        self._anchored.add(owner.ref.uid, workload_id)
        self._redraw(roster)

    def _unanchor(self, roster: Roster) -> None:
        self._anchored.discard(roster.anchor, roster.blueprint.id)
        roster.anchor = ""
        self._redraw(roster)
        self._drop_if_idle(roster)

    def _redraw(self, roster: Roster) -> None:
        """An owner's status changes with each of its pods, and that must not touch the others."""
        before, drawn = roster.blueprint, self.lineage.draw(roster)
        if drawn == before:
            roster.blueprint = drawn
        else:
            pods = [self.pods[uid] for uid in roster.places]
            places = [self._unseat(roster, pod) for pod in pods]
            roster.start_over(drawn)
            for pod, place in zip(pods, places, strict=True):
                self._seat(roster, pod, place)
            for gang_id in [gang for gang in roster.gangs if gang not in self._members]:
                self._invalidate(gang_id)
        self._invalidate(before.id)

    def _reference_changed(self, reader: str) -> None:
        if reader in self._built:
            self._invalidate(reader)

    def _invalidate(self, gang_id: str) -> None:
        if self._built.pop(gang_id, None):
            self.references.forget(gang_id)
        self._changed(gang_id)

    def _locate(self, gang_id: str) -> tuple[Roster, Part | None] | None:
        if uid := self._members.first(gang_id):
            home = self._home[uid][0]
            return home, home.places[uid].part
        if (roster := self._rosters.get(gang_id)) and roster.anchor:
            return roster, roster.first_part()
        roster = self._rosters.get(gang_id.rpartition(":")[0])
        part = roster.part_named(gang_id) if roster and roster.anchor else None
        return (roster, part) if roster and part else None

    def _build(self, gang_id: str, roster: Roster, part: Part | None) -> Gang:
        roster.gangs.add(gang_id)
        pods, group = [self.pods[uid] for uid in self._members[gang_id]], roster.blueprint.group
        native = self.native.named_by(pods)
        if isinstance(group, NativeGroup):
            native, group = native or [group], self.groups.get(roster.blueprint.id)
        if not group and (named := next((pod for pod in reversed(pods) if pod.group), None)):
            group = self.groups.get(f"{named.namespace}/{named.group}")
        members = Members(
            gang_id, part, pods, roster.places, group, bool(part) and roster.is_full(), native
        )
        gang = assemble(roster.blueprint, members, self._site)
        refused = filter(None, map(self.lineage.unreadable.get, native_group.RESOURCES.values()))
        if problem := self.native.problem(pods, next(refused, "")):
            return replace(gang, problem=problem)
        if self.lineage.unreadable and not group and gang.workload.id in self.grouped:
            # Its size may be in a PodGroup that we may not read, so it must not start as it is.
            causes = filter(None, map(self.lineage.unreadable.get, (POD_GROUPS, PLUGIN_POD_GROUPS)))
            return replace(gang, problem=next(causes, gang.problem))
        return gang
