"""The five invariants, as a function of observed changes and the time.

1. No chip belongs to two live pods, and no pod is given a chip known to be unhealthy.
2. A gang binds whole or not at all; a half-bound one is completed or rolled back in time.
3. An incident spends at most one retry and writes one record.
4. A job that did not ask for fault handling never loses a pod to it.
5. Every hold ends. (Claims are not stored, so the test harness checks them by their gauge.)
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

import orjson

from npu_sandbox.checker import facts
from npu_sandbox.client import Json

# A fault counts as known once the daemons have had this long to see it.
NOTICE_SECONDS = 3.0
HALF_BOUND_SECONDS = 45.0
HOLD_SLACK_SECONDS = 15.0
EXCUSE_SECONDS = 5.0


@dataclass(frozen=True)
class Violation:
    invariant: int
    detail: str

    def __str__(self) -> str:
        return f"invariant {self.invariant}: {self.detail}"


@dataclass
class _Pod:
    name: str
    namespace: str
    node: str
    chips: dict[int, int]
    phase: str
    leaving: bool
    job: facts.Job | None = None

    @property
    def live(self) -> bool:
        return bool(self.node) and self.phase not in ("Succeeded", "Failed")


@dataclass
class _Binding:
    """A gang that has begun to bind."""

    since: float
    size: int
    pods: set[str] = field(default_factory=set)


class Checker:
    def __init__(self, lookup: facts.Lookup = lambda *_: None) -> None:
        self._lookup = lookup
        self._found: list[Violation] = []
        self._pods: dict[str, _Pod] = {}
        self._on_node: dict[str, dict[str, _Pod]] = defaultdict(dict)
        self._members: dict[str, dict[str, _Pod]] = defaultdict(dict)
        self._broken: dict[str, dict[str, dict[int, float]]] = defaultdict(dict)
        self._binding: dict[str, _Binding] = {}
        self._excused: dict[str, float] = {}
        self._states: dict[str, Json] = {}
        self._totals: dict[str, int] = {}
        self._published: dict[str, int] = {}
        # Resource versions order events across the two streams.
        self._charges: dict[str, list[int]] = defaultdict(list)
        self._causes: dict[str, list[int]] = defaultdict(list)

    @property
    def half_bound(self) -> bool:
        return bool(self._binding)

    @property
    def incidents(self) -> int:
        return sum(self._totals.values())

    def excuse(self, namespace: str, now: float, seconds: float = EXCUSE_SECONDS) -> None:
        """Someone else is changing this namespace, so its next deletions are not the product's."""
        self._excused[namespace] = now + seconds

    def pod(self, raw: Json, now: float, deleted: bool = False) -> None:
        meta = raw["metadata"]
        uid, old = meta["uid"], self._pods.get(meta["uid"])
        if old and old.job and not old.leaving and (deleted or "deletionTimestamp" in meta):
            self._check_loss(old, old.job, now)
        if deleted:
            self._drop(uid, now)
            return
        node, phase = raw["spec"].get("nodeName", ""), raw.get("status", {}).get("phase", "")
        leaving = "deletionTimestamp" in meta
        pod = _Pod(meta["name"], meta["namespace"], node, facts.chips(raw), phase, leaving)
        self._pods[uid] = pod
        if not node:
            return
        pod.job = (old and old.job) or facts.job(raw, self._lookup)
        self._on_node[node][uid] = self._members[pod.job.key][uid] = pod
        arrived = not (old and old.node)
        if arrived or (old and old.phase != phase == "Failed" and not leaving):
            self._causes[pod.namespace].append(int(meta["resourceVersion"]))
        if pod.live and (arrived or (old and old.chips != pod.chips)):
            self._check_chips(pod, now if arrived else -math.inf)
        if arrived and old and raw["spec"].get("schedulerName") != "default-scheduler":
            self._binding.setdefault(pod.job.key, _Binding(now, pod.job.size)).pods.add(uid)
        self._check_gang(pod.job.key, now)

    def config_map(self, raw: Json, now: float, deleted: bool = False) -> None:
        meta = raw["metadata"]
        name = meta["name"]
        if deleted:
            self._states.pop(meta["uid"], None)
            source, _, node = name.partition("info-")
            self._broken.get(node, {}).pop(source, None)
        elif meta.get("labels", {}).get("npusched.io/job-state") == "true":
            self._check_state(meta, _parsed(raw, "state.json"))
        elif name == "job-reschedule-reason":
            self._check_records(_parsed(raw, "recent-reschedule-records"))
        elif name.startswith(("mindx-dl-", "cluster-info-")):
            for (node, source), chips in facts.health(raw).items():
                before = self._broken[node].get(source, {})
                self._broken[node][source] = {chip: before.get(chip, now) for chip in chips}

    def violations(self, now: float) -> list[Violation]:
        """Call this with both streams caught up."""
        for key in list(self._binding):
            self._check_gang(key, now)
        for state in self._states.values():
            self._check_hold(state, now)
        found = list(self._found)
        for job, versions in self._charges.items():
            causes = self._causes[job.partition("/")[0]]
            for first, second in itertools.pairwise(versions):
                if not any(first < cause < second for cause in causes):
                    found.append(Violation(3, f"{job} paid twice with no new pod or failure"))
        for job, count in self._published.items():
            if count > (total := self._totals.get(job, count)):
                found.append(Violation(3, f"{job} has {count} records of {total} incidents"))
        return list(dict.fromkeys(found))

    def _flag(self, invariant: int, detail: str) -> None:
        self._found.append(Violation(invariant, detail))

    def _drop(self, uid: str, now: float) -> None:
        pod = self._pods.pop(uid, None)
        if pod and pod.job:
            del self._on_node[pod.node][uid], self._members[pod.job.key][uid]
            self._check_gang(pod.job.key, now)

    def _faults(self, node: str) -> dict[int, float]:
        return {chip: t for source in self._broken[node].values() for chip, t in source.items()}

    def _check_chips(self, pod: _Pod, bound_at: float) -> None:
        faults = self._faults(pod.node)
        others = [
            each for each in self._on_node[pod.node].values() if each.live and each is not pod
        ]
        for chip, cores in pod.chips.items():
            where = f"chip {chip} of {pod.node}"
            if bound_at - faults.get(chip, math.inf) > NOTICE_SECONDS:
                self._flag(1, f"{pod.name} was given {where}, which was known to be unhealthy")
            # Slices may share a chip; the node agent fails one that oversubscribes it.
            for other in others:
                if chip in other.chips and facts.WHOLE in (cores, other.chips[chip]):
                    self._flag(1, f"{where} belongs to both {other.name} and {pod.name}")

    def _check_gang(self, key: str, now: float) -> None:
        if not (binding := self._binding.get(key)):
            return
        members = self._members[key]
        overdue = now - binding.since > HALF_BOUND_SECONDS
        staying = {uid for uid, pod in members.items() if pod.live and not pod.leaving}
        bound = len(staying | binding.pods)
        if overdue:
            self._flag(2, f"{key} stayed half-bound for more than {HALF_BOUND_SECONDS:g} s")
        if overdue or bound >= binding.size or not staying & binding.pods:
            del self._binding[key]

    def _check_loss(self, pod: _Pod, job: facts.Job, now: float) -> None:
        if job.restartable or not pod.live or job.key in self._binding:
            return
        if now < self._excused.get(pod.namespace, 0):
            return
        for member in self._members[job.key].values():
            if self._faults(member.node).keys() & {facts.NODE, *member.chips}:
                self._flag(4, f"{pod.name} was deleted after a fault, without fault-scheduling")

    def _check_state(self, meta: Json, state: Json) -> None:
        if not all(isinstance(state.get(key), int) for key in ("total", "charged")):
            return
        job = str(state.get("job_id", meta["name"]))
        old, self._states[meta["uid"]] = self._states.get(meta["uid"], state), state
        self._totals[job] = max(state["total"], self._totals.get(job, 0))
        incidents, retries = (state[key] - old[key] for key in ("total", "charged"))
        # A crash that turns out to be a hardware fault gets its retry back.
        allowed = (0, 1) if incidents else (-1, 0, 1)
        if incidents not in (0, 1) or retries not in allowed or state["charged"] > state["total"]:
            counts = [
                f"{each['charged']} retries for {each['total']} incidents" for each in (old, state)
            ]
            self._flag(3, f"{job} went from {counts[0]} to {counts[1]}")
        if retries > 0 or (old is state and state["charged"]):
            self._charges[job].append(int(meta["resourceVersion"]))

    def _check_records(self, jobs: Json) -> None:
        for job, entry in jobs.items():
            if isinstance(entry, dict):
                records = len(entry.get("RescheduleRecords") or ())
                count = max(records, entry.get("TotalRescheduleTimes", 0))
                self._published[job] = max(count, self._published.get(job, 0))

    def _check_hold(self, state: Json, now: float) -> None:
        if hold := state.get("hold"):
            until = hold.get("until")
            if not isinstance(until, int | float) or now > until + HOLD_SLACK_SECONDS:
                self._flag(5, f"the hold of {state.get('job_id')} did not end (until: {until})")


def _parsed(config_map: Json, key: str) -> Json:
    try:
        value = orjson.loads(config_map["data"][key])
    except (KeyError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
