"""The cluster's claims, volumes and storage classes, and what they ask of a pod's node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from npu_cluster.cache.buckets import Buckets
from npu_cluster.decode.objects import key_of
from npu_cluster.decode.volumes import read_claim, read_storage_class, read_volume, read_wants
from npu_cluster.kube.api import Json, Resource
from npu_cluster.kube.watch import NewWatch, Watch
from npu_core.options import quoted
from npu_core.shapes import FreeVolumes, VolumeNeeds, VolumeRule
from npu_core.volumes import (
    ANYWHERE,
    Claim,
    ClaimUse,
    Storage,
    StorageClass,
    Volume,
    bound_rules,
    free_volumes,
    on_selected_node,
)
from npu_core.workloads import Pod

CLAIMS = Resource("v1", "persistentvolumeclaims")
VOLUMES = Resource("v1", "persistentvolumes")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
_ACCESS, _CLASSES, _DRIVERS = "access to storage", "storage classes", "CSI drivers"


class VolumeIndex:
    """Every answer tells `read` of the topics that it rests on, and `changed` hears of each."""

    def __init__(self, read: Callable[[str], None], changed: Callable[[str], None]) -> None:
        self._read, self._changed = read, changed
        self.claims: dict[str, Claim] = {}  # by namespace/name
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self._attaching: dict[str, bool] = {}  # by CSI driver
        self._driver_watch: Watch | None = None
        self._imagined: dict[str, Claim] = {}
        self._watches: dict[Resource, Watch] = {}
        self._in_class, self._kept_for = Buckets(), Buckets()  # of the volumes that are available
        self._free: dict[Storage, FreeVolumes] = {}
        self._restocked: set[str] = set()  # classes whose free volumes have changed
        self._users: dict[str, set[str]] = {}  # claim -> the UIDs of unfinished pods that name it
        self._holders: dict[str, dict[str, str]] = {}  # claim -> the bound ones, UID -> name

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        """They are optional, so that without the right to them only pods with claims wait."""
        handlers = {
            CLAIMS: self.learn_claim,
            VOLUMES: self.learn_volume,
            STORAGE_CLASSES: self.learn_class,
        }
        for resource, handler in handlers.items():
            self._watches[resource] = watch(
                resource, handler, optional=True, access_changed=lambda: self._changed(_ACCESS)
            )
        self._driver_watch = watch(
            CSI_DRIVERS,
            self.learn_driver,
            optional=True,
            access_changed=lambda: self._changed(_DRIVERS),
        )
        yield from (*self._watches.values(), self._driver_watch)

    async def fetch(self, pod: Pod) -> None:
        """Read the pod's claims and their volumes ahead of the watches."""
        for use in pod.claims:
            await self._watches[CLAIMS].fetch(pod.namespace, use.name)
            if (claim := self.claims.get(f"{pod.namespace}/{use.name}")) and claim.bound:
                await self._watches[VOLUMES].fetch("", claim.volume)

    def learn_claim(self, item: Json) -> None:
        key = key_of(item)
        before = self.claims.pop(key, None)
        if "spec" in item:
            self.claims[key] = read_claim(item)
        if self.claims.get(key) != before:
            self._changed(f"claim {key}")

    def imagine_claim(self, item: Json) -> None:
        """Take a claim that is not there yet to be created, and then bound where it can be."""
        if key_of(item) not in self.claims:
            claim = replace(read_claim(item), wants=read_wants(item))
            self._imagined[key_of(item)] = replace(claim, bound=bool(claim.volume))

    def learn_volume(self, item: Json) -> None:
        name = item["metadata"]["name"]
        before, after = self.volumes.pop(name, None), read_volume(item) if "spec" in item else None
        if after:
            self.volumes[name] = after
        if after == before:
            return
        for volume, file in ((before, Buckets.discard), (after, Buckets.add)):
            if volume and volume.claim:
                file(self._kept_for, volume.claim, name)
            elif volume and volume.available:
                file(self._in_class, volume.offers.storage_class or "", name)
                self._restocked.add(volume.offers.storage_class or "")
        self._changed(f"volume {name}")
        for key in {volume.claim for volume in (before, after) if volume and volume.claim}:
            self._changed(f"claim {key}")

    def learn_class(self, item: Json) -> None:
        self.classes.pop(name := item["metadata"]["name"], None)
        if "provisioner" in item:
            self.classes[name] = read_storage_class(item)
        self._changed(_CLASSES)

    def learn_driver(self, item: Json) -> None:
        self._attaching.pop(name := item["metadata"]["name"], None)
        if "spec" in item:
            self._attaching[name] = item["spec"].get("attachRequired") is not False
        self._changed(_DRIVERS)

    def tick(self) -> None:
        """Tell of free volumes in batches: each one concerns every unbound claim of its class."""
        if self._restocked:
            restocked, self._restocked, self._free = self._restocked, set(), {}
            for name in sorted(restocked):
                self._changed(f"free in {name}")

    def pod_changed(self, pod: Pod, *, exists: bool) -> None:
        for key in (f"{pod.namespace}/{use.name}" for use in pod.claims):
            before = self._use_of(key)
            users, holders = self._users.pop(key, set()), self._holders.pop(key, {})
            if exists and not pod.finished:
                users.add(pod.uid)
                holders |= {pod.uid: pod.name} if pod.node else {}
            else:
                users.discard(pod.uid)
                holders.pop(pod.uid, None)
            if users:
                self._users[key], self._holders[key] = users, holders
            if self._use_of(key) != before:
                self._changed(f"users of {key}")

    def needs(self, uses: Sequence[ClaimUse], namespace: str, pod: Pod | None) -> VolumeNeeds:
        """For a pod that waits. For a bound one, or without one: for the next pod in its place."""
        self._read(_ACCESS)
        if problem := next(filter(None, (w.unreadable for w in self._watches.values())), None):
            return VolumeNeeds(problem=problem)
        found = [self._needs_of(use, f"{namespace}/{use.name}", pod) for use in uses]
        return VolumeNeeds(
            tuple(rule for each in found for rule in each.rules),
            next((each.problem for each in found if each.problem), ""),
            tuple(name for each in found for name in each.exclusive),
            any(each.unbound for each in found),
            frozenset().union(*(each.drivers for each in found)),
            tuple(name for each in found for name in each.attached),
        )

    def _use_of(self, key: str) -> tuple[bool, tuple[str, str] | None]:
        """Whether several pods name the claim, and the first that has a node."""
        return len(self._users.get(key, ())) > 1, next(
            iter(self._holders.get(key, {}).items()), None
        )

    def _needs_of(self, use: ClaimUse, key: str, pod: Pod | None) -> VolumeNeeds:
        waits = bool(pod and not pod.node)
        self._read(f"claim {key}")
        claim = self.claims.get(key) if waits or not use.ephemeral else None
        if (claim := self._imagined.get(key, claim)) and key in self._imagined and not claim.bound:
            kept = self._kept_for.first(key)
            if not kept:
                attached = (use.name,) if self._attaches_to_one_node(claim) else ()
                return replace(self._as_new(claim.wants, shared=True), attached=attached)
            claim = replace(claim, volume=kept, bound=True)
        if not claim and use.template and not waits:
            return self._as_new(use.template, replacing=pod is not None)
        if not claim:
            return _wait(use, "is yet to be made" if use.ephemeral else "does not exist: create it")
        if claim.fault or (use.ephemeral and pod and claim.owner != pod.uid):
            return _wait(use, claim.fault or "belongs to another pod")
        needs = self._bound(use, claim) if claim.bound else self._unbound(use, key, claim, pod)
        if _may_be_shared(use, pod) and self._attaches_to_one_node(claim):
            needs = replace(needs, attached=(use.name,))
        if "ReadWriteOncePod" not in claim.wants.access_modes or use.ephemeral:
            return needs
        self._read(f"users of {key}")
        _, holder = self._use_of(key)
        if holder and not (pod and pod.node):
            needs = _wait(use, f"is ReadWriteOncePod, and pod {holder[1]} still uses it")
        return replace(needs, exclusive=(use.name,))

    def _attaches_to_one_node(self, claim: Claim) -> bool:
        """A driver that attaches nothing, such as one for NFS, serves every node all the same."""
        volume = self.volumes.get(claim.volume) if claim.bound else None
        if not (volume.offers if volume else claim.wants).is_for_one_node:
            return False
        if volume and volume.attaches is not None:
            return volume.attaches
        self._read(_DRIVERS)
        if not volume:
            its_class = self.classes.get(claim.wants.storage_class or "")
            return bool(its_class and self._attaching.get(its_class.provisioner))
        # Kubernetes attaches the volumes of a driver that has no CSIDriver object.
        known = not (self._driver_watch and self._driver_watch.unreadable)
        return self._attaching.get(volume.driver, known)

    def _bound(self, use: ClaimUse, claim: Claim) -> VolumeNeeds:
        self._read(f"volume {claim.volume}")
        if not (volume := self.volumes.get(claim.volume)):
            return _wait(use, "is bound to a volume that does not exist")
        rules = tuple(bound_rules(volume, ephemeral=use.ephemeral))
        return VolumeNeeds(rules, drivers=frozenset({volume.driver} - {""}))

    def _unbound(self, use: ClaimUse, key: str, claim: Claim, pod: Pod | None) -> VolumeNeeds:
        self._read(_CLASSES)
        storage_class = self.classes.get(claim.wants.storage_class or "")
        if claim.volume or not (storage_class and storage_class.waits_for_pod):
            return _wait(use, "is not bound to a volume yet")
        if claim.selected_node:
            return VolumeNeeds(
                (on_selected_node(claim.selected_node, storage_class),), unbound=True
            )
        if kept := self._kept_for.first(key):
            return VolumeNeeds((VolumeRule(self.volumes[kept].affinity),), unbound=True)
        self._read(f"users of {key}")
        shared = self._use_of(key)[0] if pod else not use.template
        return self._any_volume(claim.wants, storage_class, shared=shared)

    def _as_new(
        self, wants: Storage, *, replacing: bool = False, shared: bool = False
    ) -> VolumeNeeds:
        """For a claim that is yet to be made. A pod that it is `replacing` frees a volume first."""
        self._read(_CLASSES)
        if wants.storage_class is None:
            defaults = (name for name, each in reversed(self.classes.items()) if each.default)
            wants = replace(wants, storage_class=next(defaults, ""))
        storage_class = self.classes.get(wants.storage_class or "")
        if storage_class and storage_class.waits_for_pod and not replacing:
            return self._any_volume(wants, storage_class, shared=shared)
        terms = storage_class.provisions if storage_class else ()
        return VolumeNeeds(() if terms in ((), ANYWHERE) else (VolumeRule(terms),), unbound=True)

    def _any_volume(self, wants: Storage, its_class: StorageClass, *, shared: bool) -> VolumeNeeds:
        if its_class.provisions == ANYWHERE:
            return VolumeNeeds(unbound=True)
        name = wants.storage_class or ""
        self._read(f"free in {name}")
        if wants not in self._free:
            self._free[wants] = free_volumes(
                wants, map(self.volumes.__getitem__, self._in_class[name])
            )
        rule = VolumeRule(its_class.provisions, self._free[wants], shared)
        return VolumeNeeds((rule,), unbound=True)


def _may_be_shared(use: ClaimUse, pod: Pod | None) -> bool:
    """False for the claims that are made for one pod. A StatefulSet's end in the pod's name."""
    return not (use.template or (pod and use.name.endswith(f"-{pod.name}")))


def _wait(use: ClaimUse, cause: str) -> VolumeNeeds:
    return VolumeNeeds(problem=f"Its claim {quoted(use.name)} {cause}")
