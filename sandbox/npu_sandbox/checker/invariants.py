"""The first eight invariants, as a function of observed changes and the time.

1. No chip belongs to two live pods, and no pod is given a chip known to be unhealthy.
2. A gang binds whole or not at all; a half-bound one is completed or rolled back in time.
3. An incident spends at most one retry and writes one record.
4. A job that did not ask for fault handling never loses a pod to it.
5. Chips are kept idle only for a gang that can use them, and every reservation and hold ends.
   (Assumptions are not stored, so the test harness checks them by their gauge.)
6. Nothing is evicted unless its beneficiary can then start, and no more gangs than that takes.
7. Nothing in one namespace stops another's pods, except by an eviction order.
8. No admission takes a queue over its ceiling.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import orjson

from npu_sandbox.checker import facts, schedule
from npu_sandbox.checker.pods import Moment, Pod, Pods, Violation
from npu_sandbox.client import Json

# A fault counts as known once the daemons have had this long to see it.
NOTICE_SECONDS = 3.0
HALF_BOUND_SECONDS = 45.0
HOLD_SLACK_SECONDS = 15.0
EXCUSE_SECONDS = 5.0
# Causes for which any job may be stopped, whatever its fault labels.
_NOT_FAULTS = (
    *("Preempted", "Reclaimed", "Yielded", "Overran", "Idle", "Rebalanced", "RolledBack"),
    *("Drained", "Moved", "Updated", "Grown", "Incomplete", "Cleared", "Restarted"),
)


@dataclass
class _Binding:
    """A gang that has begun to bind."""

    since: float
    job: facts.Job
    pods: set[str] = field(default_factory=set)


class Checker:
    """Without `chips_by_pod`, it leaves it to `containers` to find a chip that is used twice."""

    def __init__(self, lookup: facts.Lookup = lambda *_: None, chips_by_pod: bool = True) -> None:
        self._chips_by_pod = chips_by_pod
        self._lookup = lookup
        self._found: list[Violation] = []
        self.half_bound_seconds = HALF_BOUND_SECONDS
        self.queues: Json = {}  # the setting of that name
        self.pods = Pods()
        self.schedule = schedule.Schedule(self.pods)
        self._unbound: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._protected: set[str] = set()
        self._losses: list[tuple[Pod, Violation]] = []
        self._targets: dict[str, str] = {}  # pod UID -> the job whose incident stops it
        self.evicted: set[str] = set()  # those of them whose incident is no fault
        self._workloads: dict[str, str] = {}  # by job
        self._on_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._members: dict[str, dict[str, Pod]] = defaultdict(dict)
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

    def protect(self, namespace: str) -> None:
        """Nothing will happen in this namespace, so only a fault or an order may cost it a pod."""
        self._protected.add(namespace)

    def pod(self, raw: Json, now: float, deleted: bool = False) -> None:
        meta = raw["metadata"]
        pod = self.pods.by_uid.get(meta["uid"])
        if pod and pod.job and not pod.leaving and (deleted or "deletionTimestamp" in meta):
            self._note_loss(pod, pod.job, now)
        if deleted:
            if pod:
                self._drop(pod, now)
            return
        before, pod = pod and replace(pod), self.pods.update(raw, now)
        if not pod.node:
            self._unbound[pod.key][pod.uid] = pod
            return
        if before and not before.node:
            self._unbound[before.key].pop(pod.uid, None)
        pod.job = pod.job or facts.job(raw, self._lookup)
        self._on_node[pod.node][pod.uid] = self._members[pod.job.key][pod.uid] = pod
        if clash := meta.get("annotations", {}).get("sandbox.npusched.io/clash"):
            self._flag(1, f"{pod.name} started on {pod.node} while {clash}")
        arrived = not (before and before.node)
        crashed = before and (before.crashes < pod.crashes or before.phase != pod.phase == "Failed")
        if arrived or (crashed and not pod.leaving):
            self._causes[pod.namespace].append(int(meta["resourceVersion"]))
        if pod.live and (arrived or (before and before.chips != pod.chips)):
            self._check_chips(pod, now if arrived else -math.inf)
        if arrived and before and raw["spec"].get("schedulerName") != "default-scheduler":
            self._binding.setdefault(pod.job.key, _Binding(now, pod.job)).pods.add(pod.uid)
            if pod.chips:
                self.schedule.saw_extender_act(now)
                self._check_ceiling(pod)
        self._check_gang(pod.job.key, now)

    def config_map(self, raw: Json, now: float, deleted: bool = False) -> None:
        meta = raw["metadata"]
        name = meta["name"]
        if name == schedule.NAME:
            at = Moment(now, int(meta.get("resourceVersion", 0)))
            self.schedule.update({} if deleted else raw, at)
        elif deleted:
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
        found = [*self._found, *self.schedule.violations(now), *self._judge_losses()]
        for job, versions in self._charges.items():
            causes = self._causes[job.partition("/")[0]]
            for first, second in itertools.pairwise(versions):
                if not any(first < cause < second for cause in causes):
                    found.append(Violation(3, f"{job} paid twice with no new pod or failure"))
        totals: Counter[str] = Counter()  # Huawei's records are by workload
        for job, total in self._totals.items():
            totals[self._workloads[job]] += total
        for job, count in self._published.items():
            if count > (total := totals.get(job, count)):
                found.append(Violation(3, f"{job} has {count} records of {total} incidents"))
        return list(dict.fromkeys(found))

    def _flag(self, invariant: int, detail: str) -> None:
        self._found.append(Violation(invariant, detail))

    def _drop(self, pod: Pod, now: float) -> None:
        self.pods.remove(pod, now)
        self._unbound[pod.key].pop(pod.uid, None)
        if pod.job:
            self._on_node[pod.node].pop(pod.uid, None)
            self._members[pod.job.key].pop(pod.uid, None)
            self._check_gang(pod.job.key, now)

    def _faults(self, node: str) -> dict[int, float]:
        return {chip: t for source in self._broken[node].values() for chip, t in source.items()}

    def _check_chips(self, pod: Pod, bound_at: float) -> None:
        faults = self._faults(pod.node)
        others = [
            each for each in self._on_node[pod.node].values() if each.live and each is not pod
        ]
        for chip, cores in pod.chips.items():
            where = f"chip {chip} of {pod.node}"
            if bound_at - faults.get(chip, math.inf) > NOTICE_SECONDS and not pod.logical_ids:
                self._flag(1, f"{pod.name} was given {where}, which was known to be unhealthy")
            if not self._chips_by_pod:
                continue
            # Slices may share a chip; the node agent reports one that oversubscribes it.
            for other in others:
                if chip in other.chips and facts.WHOLE in (cores, other.chips[chip]):
                    self._flag(1, f"{where} belongs to both {other.name} and {pod.name}")
            shares = [each.share for each in (pod, *others) if each.share and chip in each.chips]
            if sum(part for part, _ in shares) > 100 or len({policy for _, policy in shares}) > 1:
                self._flag(1, f"{where} cannot be shared as {sorted(shares)}")

    def _check_ceiling(self, pod: Pod) -> None:
        """Pods that are leaving are not counted, since their node may be down."""
        most = (self.queues.get(pod.queue) or {}).get("capability")
        if isinstance(most, int):
            pods = (each for here in self._on_node.values() for each in here.values())
            staying = [p for p in pods if p.queue == pod.queue and p.live and not p.leaving]
            whole = sum(cores == facts.WHOLE for p in staying for cores in p.chips.values())
            if whole > most:
                self._flag(8, f"{pod.name} brought queue {pod.queue} to {whole} of {most} chips")

    def _check_gang(self, key: str, now: float) -> None:
        if not (binding := self._binding.get(key)):
            return
        members = self._members[key]
        overdue = now - binding.since > self.half_bound_seconds
        staying = {uid for uid, pod in members.items() if pod.live and not pod.leaving}
        bound = len(staying | binding.pods)
        # The later stages of a staged gang have no pods yet, and may take any time to come.
        waiting = (pod for pod in self._unbound[key].values() if not pod.leaving)
        whole = bound >= binding.job.size or (binding.job.staged and not any(waiting))
        if overdue:
            self._flag(2, f"{key} stayed half-bound for more than {self.half_bound_seconds:g} s")
        if overdue or whole or not staying & binding.pods:
            del self._binding[key]

    def _note_loss(self, pod: Pod, job: facts.Job, now: float) -> None:
        """It is judged later, since the other stream may yet bring the order that explains it."""
        if not pod.live or job.key in self._binding or now < self._excused.get(pod.namespace, 0):
            return
        members = self._members[job.key].values()
        faulty = any(self._faults(each.node).keys() & {facts.NODE, *each.chips} for each in members)
        if faulty and not job.restartable:
            detail = f"{pod.name} was deleted after a fault, without fault-scheduling"
            self._losses.append((pod, Violation(4, detail)))
        elif not faulty and pod.namespace in self._protected:
            detail = f"{pod.namespace}/{pod.name} was deleted, for nothing in its own namespace"
            self._losses.append((pod, Violation(7, detail)))

    def _judge_losses(self) -> Iterator[Violation]:
        for pod, violation in self._losses:
            explained = self.evicted if violation.invariant == 4 else self._targets
            if pod.uid not in explained and pod.uid not in self.schedule.ordered:
                yield violation
        for uid, job in self._targets.items():
            target = self.pods.by_uid.get(uid)
            if target and target.namespace != job.partition("/")[0]:
                yield Violation(7, f"an incident of {job} stops {target.namespace}/{target.name}")

    def _note_incident(self, job: str, incident: Json) -> None:
        targets = [each["uid"] for each in incident.get("members", ()) if each.get("target")]
        self._targets |= dict.fromkeys(targets, job)
        if incident.get("cause") in _NOT_FAULTS:
            self.evicted.update(targets)

    def _check_state(self, meta: Json, state: Json) -> None:
        if not all(isinstance(state.get(key), int) for key in ("total", "charged")):
            return
        job = str(state.get("job_id", meta["name"]))
        old, self._states[meta["uid"]] = self._states.get(meta["uid"], state), state
        self._workloads[job] = state.get("workload") or job
        self._note_incident(job, state.get("incident") or {})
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
