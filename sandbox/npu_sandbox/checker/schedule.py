"""Judges the extender's stored reservations and eviction orders against the pods that existed.

Each check allows for what cannot be seen from outside. In particular a daemon may be down, so
time that passes counts against the extender only while it can be seen to act.
"""

import base64
import bisect
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import orjson

from npu_sandbox.checker import facts
from npu_sandbox.checker.pods import Moment, Pod, Pods, Violation
from npu_sandbox.client import Json

NAME = "npusched-schedule"
# How far the extender's view, or ours, may be behind the API server on a busy machine.
LAG_SECONDS = 15.0


@dataclass
class _Kept:
    """One gang's reservation, for as long as it stayed stored with the same deadline."""

    gang: str
    until: float
    since: float
    waits: bool  # else the gang is coming back, and its new pods need not exist yet
    removed: float = math.inf


@dataclass(frozen=True)
class _Eviction:
    """A gang's orders and reservation, when one of the orders was new."""

    at: Moment
    beneficiary: str
    new: list[Json]
    chips: dict[str, int]


class Schedule:
    def __init__(self, pods: Pods) -> None:
        self._pods = pods
        self.ordered: dict[str, float] = {}  # pod UID -> when it was first to be evicted
        self._found: list[Violation] = []
        self._orders: list[Json] = []
        self._evictions: list[_Eviction] = []
        self._kept: list[_Kept] = []
        self._standing: dict[str, _Kept] = {}
        self._acts: list[float] = []

    def saw_extender_act(self, now: float) -> None:
        self._acts.append(now)

    def update(self, config_map: Json, at: Moment) -> None:
        stored = read(config_map)
        reservations = {each["gang"]: each for each in stored.get("reservations", ())}
        self.saw_extender_act(at.time)
        returning = {each["gang"]: each for each in stored.get("kept", ())}
        every = returning | reservations
        for gang, kept in list(self._standing.items()):
            if every.get(gang, {}).get("until") != kept.until:
                self._standing.pop(gang).removed = at.time
        for gang, reservation in every.items():
            until = reservation.get("until")
            if not isinstance(until, int | float):
                self._found.append(Violation(5, f"the reservation of {gang} has no end"))
            elif gang not in self._standing:
                self._standing[gang] = _Kept(gang, until, at.time, gang in reservations)
                self._kept.append(self._standing[gang])
        orders, new = stored.get("orders", ()), defaultdict(list)
        for order in orders:
            if not self.ordered.keys() >= set(order["pods"]):
                self._orders.append(order)
                new[order.get("beneficiary")].append(order)
        for uid in (uid for order in orders for uid in order["pods"]):
            self.ordered.setdefault(uid, at.time)
        for gang in filter(None, new):
            chips = reservations.get(gang, {}).get("chips", {})
            self._evictions.append(_Eviction(at, gang, new[gang], chips))

    def violations(self, now: float) -> Iterator[Violation]:
        yield from self._found
        for kept in self._kept:
            yield from self._judge_reservation(kept, now)
        for order in self._orders:
            for pod in self._victims(order):
                if pod.namespace != order["gang"].partition("/")[0]:
                    yield Violation(7, f"the order for {order['gang']} names {_named(pod)}")
        for eviction in self._evictions:
            # An order for pods that we never saw was made before we began to watch.
            if any(map(self._victims, eviction.new)):
                yield from self._judge_eviction(eviction)

    def _judge_reservation(self, kept: _Kept, now: float) -> Iterator[Violation]:
        end = min(kept.removed, now)
        if self._acted_throughout(max(kept.until, kept.since), kept.removed):
            yield Violation(5, f"the reservation of {kept.gang} did not end (until: {kept.until})")
        pods = self._pods.of_gang(kept.gang)
        times = [until for pod in pods for start, until in pod.placeable if start <= end]
        # Between its stages, a gang's chips are kept for pods that do not exist yet.
        staged = any(pod.job and pod.job.staged for pod in pods)
        idle = self._acted_throughout(max([kept.since, *times]), kept.removed)
        if kept.waits and idle and not staged:
            yield Violation(5, f"chips were kept for {kept.gang}, which had no pod to place")

    def _acted_throughout(self, since: float, until: float) -> bool:
        """Whether the extender acted twice in this time, far enough apart to have noticed."""
        acts = self._acts[bisect.bisect(self._acts, since) : bisect.bisect_left(self._acts, until)]
        return bool(acts) and acts[-1] - acts[0] > LAG_SECONDS

    def _judge_eviction(self, eviction: _Eviction) -> Iterator[Violation]:
        gang, at = eviction.beneficiary, eviction.at
        around = at.time - LAG_SECONDS, at.time + LAG_SECONDS
        waiting = [pod for pod in self._pods.of_gang(gang) if pod.was_placeable(*around)]
        if not waiting:
            yield Violation(6, f"pods were evicted for {gang}, which had no pod to place")
            return
        if not eviction.chips:
            if not all(pod.plain for pod in waiting):
                return  # it may need no NPUs
            yield Violation(6, f"pods were evicted for {gang}, but no chips were kept for it")
        for pod in (pod for node in eviction.chips for pod in self._pods.on_node[node]):
            there = pod.bound.version < at.version < pod.left.version
            stayed = pod.bound.time < at.time and pod.left.time > around[1]
            higher = pod.priority > max(each.priority for each in waiting)
            spared = pod.uid not in self.ordered and not (higher and pod.bound.time > around[0])
            if there and stayed and spared and _is_in_the_way(pod, eviction.chips):
                yield Violation(6, f"{gang} evicted others, but {_named(pod)} keeps its chips")
        for order in eviction.new:
            if order["cause"] == "Preempted":
                yield from self._judge_victim(order, eviction, waiting)

    def _judge_victim(
        self, order: Json, eviction: _Eviction, waiting: list[Pod]
    ) -> Iterator[Violation]:
        gang, victims = eviction.beneficiary, self._victims(order)
        if victims and min(p.priority for p in victims) >= max(p.priority for p in waiting):
            yield Violation(6, f"{gang} preempted {order['gang']}, whose priority is no lower")
        if not victims or not all(pod.plain for pod in (*waiting, *victims)):
            return  # it may have had to go for its CPUs, or for an anti-affinity
        others = (each for each in eviction.new if each is not order)
        freed = sum(len(pod.chips) for each in others for pod in self._victims(each))
        # Else it may have had to go to bring a queue below its capability.
        enough = freed >= sum(mask.bit_count() for mask in eviction.chips.values()) > 0
        if enough and not any(_is_in_the_way(pod, eviction.chips) for pod in victims):
            yield Violation(
                6, f"{order['gang']} was evicted, though {gang} needs none of its chips"
            )

    def _victims(self, order: Json) -> list[Pod]:
        return [pod for uid in order["pods"] if (pod := self._pods.by_uid.get(uid))]


def _is_in_the_way(pod: Pod, chips: dict[str, int]) -> bool:
    mask = chips.get(pod.node, 0)
    return any(mask >> chip & 1 and cores == facts.WHOLE for chip, cores in pod.chips.items())


def _named(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"


def read(config_map: Json) -> Json:
    data = config_map.get("data") or {}
    try:
        packed = data.get("schedule.json.zlib.base64")
        text = zlib.decompress(base64.b64decode(packed)) if packed else data["schedule.json"]
        stored = orjson.loads(text)
    except (KeyError, ValueError, zlib.error):
        return {}
    return stored if isinstance(stored, dict) and stored.get("version") == 1 else {}
