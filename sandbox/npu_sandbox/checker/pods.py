"""What the checker remembers of every pod, also after it has gone."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

from npu_sandbox.checker import facts
from npu_sandbox.client import Json

_UID = r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_GENERATED_NAME_KEEPS = 40  # of its owner's name, at least


@dataclass(frozen=True)
class Violation:
    invariant: int
    detail: str

    def __str__(self) -> str:
        return f"invariant {self.invariant}: {self.detail}"


@dataclass(frozen=True)
class Moment:
    """The two streams can lag each other, so resource versions order their events too."""

    time: float
    version: float


NEVER = Moment(math.inf, math.inf)


@dataclass
class Pod:
    uid: str
    name: str
    namespace: str
    key: str  # of its job
    aliases: set[str]
    priority: int
    plain: bool
    node: str = ""
    queue: str = ""
    chips: dict[int, int] = field(default_factory=dict)
    share: tuple[int, str] | None = None
    logical_ids: bool = False  # its chips are not numbered as in health reports
    crashes: int = 0  # grows as its containers stop and start in place
    phase: str = ""
    leaving: bool = False
    job: facts.Job | None = None
    bound: Moment = NEVER
    left: Moment = NEVER  # when it finished, or began to be deleted
    running: float = math.inf  # since when
    ended: float = math.inf  # when it finished or was gone, and so gave up its chips
    placeable: list[tuple[float, float]] = field(default_factory=list)  # from, until

    @property
    def live(self) -> bool:
        return bool(self.node) and self.phase not in ("Succeeded", "Failed")

    def was_placeable(self, since: float, until: float) -> bool:
        return any(start <= until and since <= end for start, end in self.placeable)

    def set_placeable(self, placeable: bool, now: float) -> None:
        was = bool(self.placeable) and self.placeable[-1][1] == math.inf
        if placeable and not was:
            self.placeable.append((now, math.inf))
        elif was and not placeable:
            self.placeable[-1] = self.placeable[-1][0], now


class Pods:
    def __init__(self) -> None:
        self.by_uid: dict[str, Pod] = {}
        self.on_node: dict[str, list[Pod]] = defaultdict(list)
        self._in_namespace: dict[str, list[Pod]] = defaultdict(list)

    def update(self, raw: Json, now: float) -> Pod:
        meta, spec = raw["metadata"], raw["spec"]
        if not (pod := self.by_uid.get(meta["uid"])):
            names = meta["uid"], meta["name"], meta["namespace"], facts.job_key(raw)
            pod = Pod(*names, facts.aliases(raw), spec.get("priority", 0), facts.is_plain(raw))
            self.by_uid[pod.uid] = pod
            self._in_namespace[pod.namespace].append(pod)
        moment = Moment(now, int(meta["resourceVersion"]))
        if not pod.node:
            pod.key, pod.aliases = facts.job_key(raw), pod.aliases | facts.aliases(raw)
        if not pod.node and (node := spec.get("nodeName")):
            pod.node, pod.bound = node, moment
            self.on_node[node].append(pod)
        pod.chips, pod.share = facts.chips(raw), facts.soft_share(raw)
        notes, status = meta.get("annotations", {}), raw.get("status", {})
        pod.queue = notes.get("npusched.io/admitted-to", "default")
        pod.logical_ids = "huawei.com/npu" in notes and "huawei.com/AscendReal" not in notes
        pod.crashes = sum(map(facts.crashes, status.get("containerStatuses", ())))
        pod.phase, pod.leaving = status.get("phase", ""), "deletionTimestamp" in meta
        if pod.left is NEVER and (pod.leaving or pod.phase in ("Succeeded", "Failed")):
            pod.left = moment
        if pod.phase == "Running":
            pod.running = min(pod.running, now)
        elif pod.phase in ("Succeeded", "Failed"):
            pod.ended = min(pod.ended, now)
        pod.set_placeable(not pod.node and pod.left is NEVER and not facts.is_blocked(raw), now)
        return pod

    def remove(self, pod: Pod, now: float) -> None:
        pod.set_placeable(False, now)
        pod.ended = min(pod.ended, now)
        if pod.left is NEVER:
            pod.left = Moment(now, math.inf)

    def chip_hours(self, since: float, until: float) -> float:
        """That pods had in this time. A slice counts as a whole chip."""
        seconds = (
            len(pod.chips) * max(min(pod.ended, until) - max(pod.bound.time, since), 0)
            for pod in list(self.by_uid.values())
        )
        return sum(seconds) / 3600

    def of_gang(self, gang: str) -> list[Pod]:
        """At least the gang's pods: all that bear its workload's name, else its whole namespace."""
        namespace, _, name = gang.partition("/")
        name = name.partition(":")[0]
        stem = re.sub(f"{_UID}$", "", name)[:_GENERATED_NAME_KEEPS]
        every = self._in_namespace.get(namespace, [])
        return [p for p in every if name in p.aliases or p.name.startswith(stem)] or every
