"""Joins machines, health, pods, assumptions and reservations into the planner's nodes."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from operator import or_

from npu_cluster.cache.gangs import GangIndex
from npu_cluster.cache.health import HealthIndex
from npu_cluster.cache.hyper_nodes import HYPER_NODES, HyperNodeIndex
from npu_cluster.cache.lingering import Lingering, leftover_of
from npu_cluster.cache.reservations import ReservationIndex
from npu_cluster.clock import Clock
from npu_cluster.decode import annotations as keys
from npu_cluster.decode.machines import Machine, read_machine
from npu_cluster.decode.objects import MAX_AMOUNT, dig, whole_number
from npu_cluster.decode.reports import read_switches
from npu_cluster.kube.api import CONFIG_MAPS, NODES, Json, Resource
from npu_cluster.kube.deep_json import TOO_DEEP
from npu_cluster.kube.watch import NewWatch, Watch
from npu_core.health import SLOW_NETWORK_CODES, Barred, Devices, Health
from npu_core.masks import mask_of
from npu_core.nodes import (
    DRAIN_LABEL,
    SCALING_DOWN,
    SOFT_SHARE_LABEL,
    UNITS_PER_SHARED_CHIP,
    Node,
    Reservation,
    Switch,
    Tenant,
    booked,
    chips_of,
    room_after,
)
from npu_core.placement.hardware.pools import with_pools
from npu_core.placement.policy import PlacementPolicy
from npu_core.recovery.track_record import score
from npu_core.shapes import DYNAMIC_VNPU
from npu_core.workloads import Pod

log = logging.getLogger(__name__)

SWITCH_MAP = "basic-tor-node-cm"
# After this long, a released chip that is still not listed free is taken to be in other use.
LISTING_SECONDS = 60.0
# Until then the list may be from before the pod began, and the next one from while it ran.
LIST_LAG_SECONDS = 10.0
# A kubelet updates its Node every 10 s. Until then it may offer NPUs that it cannot give.
STATUS_SECONDS = 11.0
PLUGIN_POD = ("kube-system", "ascend-device-plugin-ds")  # its namespace, and its label `name`
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "resourceslices")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "deviceclasses")
DRA_DRIVER = "npu.huawei.com"

_NOT_BARRED = Barred()
_UNTESTED = "it has yet to pass the node check"


class _OnNodes:
    """Objects that each lie on one node. `in` tells whether a node has any."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._node_of: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def __contains__(self, node: str) -> bool:
        return self._counts[node] > 0

    def put(self, key: str, node: str | None) -> None:
        if before := self._node_of.pop(key, None):
            self._counts[before] -= 1
            self._changed(before)
        if node:
            self._node_of[key] = node
            self._counts[node] += 1
            self._changed(node)


class NodeIndex:
    """Views are rebuilt on demand, and only for nodes that changed."""

    def __init__(
        self,
        health: HealthIndex,
        gangs: GangIndex,
        changed: Callable[[str], None],
        machine_changed: Callable[[str], None],
        gang_changed: Callable[[str], None],
        clock: Clock,
    ) -> None:
        self._machine_changed, self._clock = machine_changed, clock
        self.switch_problem = ""
        self.placement = PlacementPolicy()  # whoever replaces it must touch every node
        self._health, self._gangs, self._changed = health, gangs, changed
        self.machines: dict[str, Machine] = {}
        self.reservations = ReservationIndex(self.touch, gang_changed)
        self.rebuilt: list[Callable[[str, Node | None], None]] = []
        self._views: dict[str, Node] = {}
        self._dirty: set[str] = set()
        self._assumed_on: dict[str, dict[str, Tenant]] = {}
        self.lingering = Lingering(self.touch)
        self._released: dict[str, tuple[int, float]] = {}  # chips that the free list may still lack
        self.freed_at: dict[str, float] = {}  # node -> when a pod last left chips there
        self._unsettled: dict[str, float] = {}  # node -> until when its plugin may be restarting
        self._switches: Mapping[str, Switch] = {}
        self._barred: Mapping[str, Barred] = {}
        self._loads: Mapping[str, float] = {}
        self._review: dict[str, float] = {}  # node -> when its view lapses
        self._hyper_nodes = HyperNodeIndex(lambda: self._touch_all(self.machines))
        self._slices = _OnNodes(self.touch)  # the ResourceSlices of Huawei's DRA driver
        self._unread_pods = _OnNodes(self.touch)
        self._device_classes: dict[str, set[str]] = {}  # the resources that each stands for
        self.from_drivers: dict[str, int] = {}  # those resources, which nodes do not list

    def watches(self, watch: NewWatch) -> Iterator[Watch]:
        self.node_watch = watch(NODES, self.learn_node)
        yield self.node_watch
        selector = f"metadata.name={SWITCH_MAP}"
        yield watch(CONFIG_MAPS, self._on_switches, namespace="kube-system", fieldSelector=selector)
        yield watch(HYPER_NODES, self._hyper_nodes.learn, optional=True)
        driver = f"spec.driver={DRA_DRIVER}"
        yield watch(RESOURCE_SLICES, self._on_slice, optional=True, fieldSelector=driver)
        yield watch(DEVICE_CLASSES, self.learn_device_class, optional=True)

    def learn_device_class(self, item: Json) -> None:
        """Only kube-scheduler can tell where a class has devices, so no node lacks its resource."""
        self._device_classes.pop(name := item["metadata"]["name"], None)
        if "spec" in item:
            given = {dig(item, "spec", "extendedResourceName")} - {None, *self._gangs.npu_resources}
            self._device_classes[name] = {f"deviceclass.resource.kubernetes.io/{name}", *given}
        resources = (each for names in self._device_classes.values() for each in names)
        if (found := dict.fromkeys(resources, MAX_AMOUNT)) != self.from_drivers:
            self.from_drivers = found
            self._touch_all(self.machines)

    def set_aside(self, uid: str, node: str | None) -> None:
        """Withhold the node of a pod that cannot be read, since it may hold any chip there."""
        self._unread_pods.put(uid, node)

    def _on_slice(self, item: Json) -> None:
        node = dig(item, "spec", "nodeName") if dig(item, "spec", "devices") else None
        self._slices.put(item["metadata"]["name"], node)

    def learn_node(self, item: Json) -> None:
        name = item["metadata"]["name"]
        machine = read_machine(item, self._gangs.npu_resources) if "status" in item else None
        if machine != self.machines.get(name):
            self.set_machine(name, machine)
            self._machine_changed(name)

    def _on_switches(self, item: Json) -> None:
        switches, self.switch_problem = {}, ""
        try:
            switches = read_switches(item["data"]) if "data" in item else {}
        except ValueError as error:
            self.switch_problem = f"ConfigMap kube-system/{SWITCH_MAP} is unreadable: {error}"
            log.warning("%s", self.switch_problem)
        self.set_switches(switches)

    def touch(self, name: str) -> None:
        self._dirty.add(name)
        self._changed(name)

    def views(self) -> Mapping[str, Node]:
        """Valid until the next `await`. Copy it to keep it."""
        now = self._clock.now()
        while self._dirty:
            name = self._dirty.pop()
            if machine := self.machines.get(name):
                self._views[name] = with_pools(self._build(machine, now), self.placement)
            else:
                self._views.pop(name, None)
                self._released.pop(name, None)
                self._unsettled.pop(name, None)
                self.freed_at.pop(name, None)
            for listener in self.rebuilt:
                listener(name, self._views.get(name))
        return self._views

    def health(self, name: str) -> Health:
        if not (machine := self.machines.get(name)):
            return Health(exists=False, ready=False, has_capacity=False)
        devices = self._health.devices(name)
        noded, switch = self._health.status("node", name), self._health.status("switch", name)
        return Health(
            ready=machine.ready,
            has_capacity=machine.advertises,
            devices=devices,
            noded_enabled=machine.labels.get("nodeDEnable", "").lower() in ("on", "true"),
            noded=noded.verdict,
            switch=switch.verdict,
            node_faults=switch.faults + noded.faults,
            problem=self._health.problem(name) if machine.resource or devices else None,
            condemned=machine.condemned,
        )

    def set_machine(self, name: str, machine: Machine | None) -> None:
        if machine != self.machines.get(name):
            if machine:
                self.machines[name] = machine
            else:
                del self.machines[name]
            self._hyper_nodes.forget_node(name)
            self.touch(name)

    def set_assumption(self, name: str, key: str, tenant: Tenant | None) -> None:
        assumed = self._assumed_on.pop(name, {})
        assumed.pop(key, None)
        if assumed := assumed | ({key: tenant} if tenant else {}):
            self._assumed_on[name] = assumed
        self._dirty.add(name)

    def set_switches(self, switches: Mapping[str, Switch]) -> None:
        if switches != self._switches:
            self._switches = switches
            self._touch_all(self.machines)

    def set_barred(self, barred: Mapping[str, Barred]) -> None:
        before, self._barred = self._barred, barred
        self._touch_all(n for n in {*before, *barred} if before.get(n) != barred.get(n))

    def set_loads(self, loads: Mapping[str, float]) -> None:
        """Load only ranks nodes, so nobody needs to hear of it."""
        before, self._loads = self._loads, loads
        self._dirty.update(n for n in {*before, *loads} if before.get(n) != loads.get(n))

    def pod_changed(self, before: Pod | None, after: Pod | None, now: float) -> None:
        """Note the chips that a pod has left, and any sign that its node cannot admit pods."""
        if not before or before.finished or not (machine := self.machines.get(before.node)):
            return
        if _shows_plugin_trouble(before, after):
            self._unsettled[machine.name] = now + STATUS_SECONDS
        if (after and not after.finished) or not (chips := self._physical_chips(before)):
            return
        self.freed_at[machine.name] = now
        # Only a kubelet's word shows that the containers have ended, and a silent one gave none.
        if after and not machine.silent:
            earlier, _ = self._released.get(machine.name, (0, 0.0))
            self._released[machine.name] = (earlier | chips, now + LISTING_SECONDS)
        else:
            self.lingering.add(before.uid, leftover_of(before, chips, machine, now), now)

    def _unlisted(self, name: str) -> int:
        devices = self._health.devices(name)
        if not devices or devices.free is None:
            return 0
        used = (self._physical_chips(pod) for pod in self._gangs.pods_on(name) if not pod.finished)
        return ~reduce(or_, used, devices.free | devices.unhealthy | devices.recovering)

    def tick(self, now: float) -> None:
        self.lingering.tick(self.machines, self._unlisted, now)
        self.reservations.tick(now)
        for name in [name for name, when in self._review.items() if when <= now]:
            del self._review[name]
            self.touch(name)

    def _touch_all(self, names: Iterable[str]) -> None:
        for name in names:
            self.touch(name)

    def _build(self, machine: Machine, now: float) -> Node:
        name, health = machine.name, self.health(machine.name)
        devices = health.devices or Devices()
        pods = [pod for pod in self._gangs.pods_on(name) if not pod.finished]
        # A tenant's chips also depend on the node's logical ids, which can change.
        reusable = name in self._views and machine.logical_ids is None
        known = {t.key: t for t in self._views[name].tenants} if reusable else {}
        tenants = [self._tenant(pod, known.get(pod.uid)) for pod in pods]
        used = chips_of(tenants)
        barred = self._barred.get(name) or _NOT_BARRED
        quarantined = mask_of(chip for chip, until in barred.chips_until.items() if until > now)
        unhealthy = devices.unhealthy | devices.recovering | devices.withdrawn | quarantined
        lingering = reduce(or_, (each.chips for each in self.lingering.on(name)), 0)
        # Where the device plugin publishes a free list, a chip that it leaves out is used by some
        # process. The list lags, so that does not hold for a chip whose pod has just ended.
        listed = -1 if devices.free is None else devices.free
        released, until = self._released.pop(name, (0, 0.0))
        trusted = until - LISTING_SECONDS + LIST_LAG_SECONDS
        confirmed = listed if now >= trusted or devices.free is None else 0
        if released := released & ~(confirmed | used) if until > now else 0:
            self._released[name] = (released, until)
        lapses = [*((trusted, until) if released else ()), self._unsettled.get(name, 0.0)]
        fault_score, falls = score(barred.marks, now)
        lapses += (barred.node_until, barred.links_until, falls)
        lapses += (*barred.chips_until.values(), drain_due(machine) or 0.0)
        if future := [when for when in lapses if now < when < math.inf]:
            self._review[name] = min(future)
        unlinked = devices.network_unhealthy
        if unlinked is not None and barred.links_until > now:
            unlinked |= devices.link_down
        chips = _inventory(machine, devices, used | lingering | released)
        tenants += self._assumed_on.get(name, {}).values()
        room = machine.allocatable
        if self.from_drivers:
            room = {**room, **{k: n for k, n in self.from_drivers.items() if not room.get(k)}}
        taken = unhealthy | lingering | chips_of(tenants)
        withheld = health.withheld or self._doubt(machine, pods, barred, now) or ""
        if barred.held and not (withheld or health.faulty):
            withheld = "it has only just returned from a fault"
        untested = (
            not withheld and bool(barred.untested & chips & ~unhealthy) and _testable(machine)
        )
        return Node(
            name=name,
            resource=machine.resource,
            chips=chips,
            free=chips & (listed | released) & ~taken if health.devices else 0,
            unhealthy=unhealthy,
            network_unhealthy=unlinked,
            draining=chips & lingering & ~unhealthy,
            sub_healthy=health.sub_healthy,
            withheld=_UNTESTED if untested else withheld,
            ready=machine.ready,
            labels=machine.labels,
            taints=machine.taints,
            room=room_after(room, tenants) if tenants else room,
            super_pod=devices.super_pod,
            switch=self._switches.get(machine.address),
            load=self._loads.get(name),
            tenants=tuple(tenants),
            reservations=(*self.reservations.on(name), *_drain(machine, chips, now)),
            rack=devices.rack,
            hyper_nodes=self._hyper_nodes.path(machine),
            undescribed=bool(machine.device_infos and chips & ~machine.chips),
            fault_score=fault_score,
            suspect=machine.suspect is not None or health.reports(SLOW_NETWORK_CODES),
            untested=untested,
        )

    def _doubt(self, machine: Machine, pods: list[Pod], barred: Barred, now: float) -> str | None:
        """Every namespace is shown this, so it names no pod."""
        if barred.node_until > now:
            return "quarantined after repeated faults or crashes"
        if any(taint.key == SCALING_DOWN for taint in machine.taints):
            return "Cluster Autoscaler is removing it"
        if machine.too_deep:
            return TOO_DEEP
        if machine.lacks_logical_ids:
            return "annotation baseDeviceInfos does not give each chip its own DeviceID"
        if machine.resource and machine.name in self._slices:
            return "its chips are offered both by the device plugin and through DRA: stop one"
        if machine.name in self._unread_pods:
            return "a pod there cannot be read, so its chips are unknown"
        if any(pod.problem or (pod.shape.resource and not pod.chips) for pod in pods):
            return "the chips of a pod there are unknown"
        if self._unsettled.get(machine.name, 0.0) > now:
            return "its device plugin or kubelet seems to be restarting"
        return None

    def _physical_chips(self, pod: Pod) -> int:
        """Until a pod has `AscendReal`, only its logical ids are known."""
        machine = self.machines.get(pod.node)
        if not machine or pod.annotations.get(keys.REAL):
            return pod.chips
        return machine.physical(pod.chips)

    def _tenant(self, pod: Pod, known: Tenant | None) -> Tenant:
        job = self._gangs.gang_id_of[pod.uid]
        # Each version of a pod has annotations of its own.
        if (
            known
            and known.annotations is pod.annotations
            and known.shape is pod.shape
            and known.job == job
        ):
            return known
        return Tenant(
            key=pod.uid,
            job=job,
            shape=pod.shape,
            chips=self._physical_chips(pod),
            template=pod.template,
            namespace=pod.namespace,
            labels=pod.labels,
            annotations=pod.annotations,
            terminating=pod.terminating,
            queue=pod.queue,
            user=pod.user,
            started=pod.started,
            stops_by=pod.stops_by if pod.terminating else 0.0,
        )


def _shows_plugin_trouble(before: Pod, after: Pod | None) -> bool:
    """Whether the device plugin's pod has stopped, or the kubelet found no NPUs for another."""
    if (before.namespace, before.labels.get("name")) == PLUGIN_POD:
        serves = after and after.live and after.ready and after.restarts == before.restarts
        return before.live and before.ready and not serves
    # A pod that names its node itself fails like this on a sound node too.
    return bool(after and after.lacks_devices and after.chips and not after.bypassed)


def _testable(machine: Machine) -> bool:
    """The node check takes whole chips, which a node that cuts or shares them does not give."""
    return machine.resource != DYNAMIC_VNPU and machine.labels.get(SOFT_SHARE_LABEL) != "true"


def drain_due(machine: Machine) -> float | None:
    due = whole_number(text, digits=12) if (text := machine.labels.get(DRAIN_LABEL)) else -1
    return due if due >= 0 else None


def _drain(machine: Machine, chips: int, now: float) -> tuple[Reservation, ...]:
    """A drain is a booking for nobody, and without an end."""
    due = drain_due(machine)
    return () if due is None else (booked("", "", {machine.name: chips}, due, math.inf, now),)


def _inventory(machine: Machine, devices: Devices, used: int) -> int:
    if not machine.resource:
        return 0
    chips = machine.chips | (devices.free or 0) | devices.unhealthy | devices.recovering | used
    # Chips that unknown processes use are in no list, so the capacity says how many there are.
    units = UNITS_PER_SHARED_CHIP if machine.labels.get(SOFT_SHARE_LABEL) == "true" else 1
    count = 0 if machine.resource == DYNAMIC_VNPU else min(machine.capacity // units, 1024)
    while chips.bit_count() < count:
        chips |= chips + 1
    return chips
