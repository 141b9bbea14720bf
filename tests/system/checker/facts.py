"""What has happened in a run, as seen from outside the daemons."""

import asyncio
import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tests.system.models.api_server import is_finished, is_live, is_terminating, key_of, node_of
from tests.system.models.controllers import has_failed, holds
from tests.system.models.kubelet import NPU, chips_asked, chips_given
from tests.system.models.patches import dig
from tests.system.models.prometheus import Meters
from tests.system.steps import QUEUE, USER, workload_of
from tests.system.virtual_time import EPOCH, now

# After trouble, an operator must wait out the last one's Lease, and kube-scheduler a back-off.
RECOVERY_SECONDS = 20
KINDS = ("jobs", "deployments", "statefulsets")


class Violation(NamedTuple):
    invariant: int | str  # its number, or `error` or `expectation`
    detail: str


@dataclass
class Life:
    """One bound pod."""

    pod: dict  # its latest version
    workload: str
    bound: float
    queue: str
    user: str
    gone: float = math.inf
    faulty: bool = False  # it has crashed, or its hardware has failed
    ordered: bool = False
    evicted: bool = False  # for another gang, so that its allocation has ended
    written_off: bool = False

    @property
    def chips(self):
        return {(node_of(self.pod), chip) for chip in chips_given(self.pod)}

    @property
    def holds_chips(self):
        return self.gone == math.inf and not is_finished(self.pod)

    @property
    def live(self):
        return self.gone == math.inf and is_live(self.pod)


def chips_of(reservation):
    masks = reservation["chips"].items()
    return {(node, chip) for node, mask in masks for chip in range(8) if mask >> chip & 1}


class Facts:
    def __init__(self, server, kubelets, settings):
        self.server, self.kubelets, self.settings = server, kubelets, settings
        self.failure = asyncio.get_running_loop().create_future()
        self.story, self.counts = [], Counter()
        self.lives, self.crashes = {}, Counter()  # by pod UID; by workload
        self.workloads = {}  # by name
        self.schedule, self.states = {}, {}
        self.meters = Meters(kubelets)
        self.down, self.in_outage = set(), False
        self.trouble_until = self.pods_changed = self.last_step = 0.0

    def setting(self, *path, default):
        found = dig(self.settings, *path)
        return default if found is None else found

    def flag(self, invariant, detail):
        if not self.failure.done():
            self.tell(f"VIOLATION {invariant}: {detail}")
            self.failure.set_result(Violation(invariant, detail))

    def tell(self, line):
        self.story.append(f"{now():8.3f}  {line}")

    def note_step(self, step):
        self.tell(f"> {step}")
        if step.name not in ("wait", "expect"):
            self.last_step = now()

    def note_crash(self, pod):
        life = self.lives[pod["metadata"]["uid"]]
        life.faulty = True
        self.crashes[life.workload] += 1

    def note_hang(self, pod):
        """A hang may cost a job what a crash does, but only if the job asks for that."""
        workload = self.lives[pod["metadata"]["uid"]].workload
        if self.is_job(workload) and self.label(workload, "npusched.io/hang-timeout"):
            self.note_crash(pod)

    def note_trouble(self, seconds):
        self.trouble_until = max(self.trouble_until, now() + seconds)

    def is_calm(self, seconds=RECOVERY_SECONDS):
        """Whether both daemons have been working for so long. Their first start does not count."""
        return not self.down and (not self.trouble_until or now() > self.trouble_until + seconds)

    def is_overdue(self, since, seconds):
        """Whether so many seconds have passed since then, in which the daemons could act."""
        return now() > since + seconds and self.is_calm(RECOVERY_SECONDS + seconds)

    def label(self, workload, key):
        return dig(self.workloads.get(workload), "metadata", "labels", key)

    def is_job(self, workload):
        return dig(self.workloads.get(workload), "kind") == "Job"

    def is_gang(self, workload):
        """Whether it is a Job whose pods start and stop together, which a sweep's do not."""
        spec = dig(self.workloads.get(workload), "spec")
        return self.is_job(workload) and spec["parallelism"] in (1, spec["completions"])

    def cpu_ceiling(self, queue):
        found = dig(self.server.find("queues", ("", queue)), "spec", "capability", "cpu")
        return found or math.inf

    def is_active(self, workload):
        """Whether it exists, has not ended, and has been suspended by nobody but us."""
        item = self.workloads.get(workload)
        if not item or holds(item, "Complete") or has_failed(item):
            return False
        ours = dig(item, "metadata", "annotations", "npusched.io/suspended-for-restart")
        return bool(ours) or not item["spec"].get("suspend")

    def live(self, workload=None):
        return [x for x in self.lives.values() if x.live and workload in (None, x.workload)]

    def waiting(self, workload=None):
        pods = (pod for pod in self.server.all("pods") if not node_of(pod) and is_live(pod))
        return [pod for pod in pods if workload in (None, workload_of(key_of(pod)[1]))]

    def is_whole(self, workload):
        item = self.workloads[workload]
        done = len([*filter(None, item["status"].get("completedIndexes", "").split(","))])
        size = item["spec"].get("completions") or item["spec"]["replicas"]
        size = min(size, done + item["spec"].get("parallelism", size))
        return len(self.live(workload)) + done >= size and not self.waiting(workload)

    def user_of(self, workload):
        return self.label(workload, USER) or dig(
            self.workloads.get(workload), "metadata", "namespace"
        )

    def time_limit(self, workload):
        """In seconds: its own, or else its queue's. 0 if it has none."""
        if own := self.label(workload, "npusched.io/time-limit"):
            return int(own[:-1])
        spec = self.setting("queues", self.queue_of(workload), default={})
        default = spec.get("defaultTimeLimit") or spec.get("maxTimeLimit") or 0
        return default if self.is_job(workload) else 0

    def ceilings(self, queue, node):
        """The queue's capabilities that count the node's chips, by pool. None is for all nodes."""
        given = self.setting("queues", queue, "capability", default={})
        amounts = given if isinstance(given, dict) else {NPU: given}
        counted = {None if key == NPU else key: most for key, most in amounts.items()}
        return {k: most for k, most in counted.items() if k in (None, *self.kubelets[node].pools)}

    def may_use(self, queue, node):
        pools = self.setting("queues", queue, "pools", default=())
        return not pools or not self.kubelets[node].pools.isdisjoint(pools)

    def queue_use(self, queue, asked=chips_asked, pool=None, user=None):
        """Chips of pods that have not ended, and that have not been `written_off`."""
        self.write_off()
        return sum(
            asked(life.pod)
            for life in self.lives.values()
            if life.queue == queue and life.holds_chips and user in (None, life.user)
            if pool in (None, *self.kubelets[node_of(life.pod)].pools)
            if not life.written_off
        )

    def write_off(self):
        """A deleted pod on a node that is down has ended, even if that node then comes back."""
        for life in self.lives.values():
            if life.holds_chips and is_terminating(life.pod):
                life.written_off |= not self.is_ready(node_of(life.pod))

    def is_ready(self, node):
        return not self.server.get("nodes", ("", node))["spec"].get("taints")

    def reservations(self):
        """Every stored reservation. Its end is in the run's own time."""
        stored = [*self.schedule.get("reservations", ()), *self.schedule.get("kept", ())]
        stored += (s["hold"] | {"gang": s["job_id"]} for s in self.states.values() if s.get("hold"))
        return [each | {"until": each["until"] - EPOCH} for each in stored]

    def spares(self):
        return self.schedule.get("spares", ())

    def observe(self, change):
        name = key_of(change.item)[1]
        if change.plural == "pods":
            self._observe_pod(change, name)
        elif change.plural in KINDS:
            self.workloads.pop(name, None)
            self.workloads |= {name: change.new} if change.new else {}
        elif change.plural == "events":
            about = change.item["involvedObject"]["name"]
            self.counts[change.item["reason"]] += 1
            self.tell(f"Event {about} {change.item['reason']}: {change.item['message']}")
        elif name == "npusched-schedule":
            self.schedule = json.loads(dig(change.new, "data", "schedule.json") or "{}")
            self._tell_reservations(self.schedule.get("orders", ()))
        elif name.startswith("job-"):
            self.states.pop(name, None)
            if text := dig(change.new, "data", "state.json"):
                self.states[name] = json.loads(text)
                self._tell_reservations(())

    def _tell_reservations(self, orders):
        kept = (
            f"{workload_of(r['gang'])} {r['reason']} "
            + ",".join(f"{node}:{mask:02x}" for node, mask in r["chips"].items())
            for r in (*self.reservations(), *self.spares(), *self.schedule.get("bookings", ()))
        )
        ordered = (f"{workload_of(each['gang'])} {each['cause']}" for each in orders)
        self.tell(f"reserved [{'; '.join(kept)}] ordered [{'; '.join(ordered)}]")

    def _observe_pod(self, change, name):
        pod, uid, workload = change.item, change.item["metadata"]["uid"], workload_of(name)
        if _progress(change.old) != _progress(change.new):
            self.pods_changed = now()
            self.tell(f"{name} {_progress(change.new)} {change.writer}")
        if node_of(pod) and uid not in self.lives:
            self.lives[uid] = Life(
                pod, workload, now(), self.queue_of(workload), self.user_of(workload)
            )
            self.counts["bound"] += 1
        if life := self.lives.get(uid):
            life.pod, life.gone = pod, math.inf if change.new else now()

    def queue_of(self, workload):
        """The queue that a Job was admitted to, if it still runs or restarts. Else its label."""
        earlier = [life for life in self.lives.values() if life.workload == workload]
        reserved = any(workload_of(each["gang"]) == workload for each in self.reservations())
        if earlier and self.is_gang(workload) and (self.live(workload) or reserved):
            return earlier[-1].queue
        return self.label(workload, QUEUE) or "default"


def _progress(pod):
    if not pod:
        return "gone"
    where = f" on {node_of(pod)} {sorted(chips_given(pod))}" if node_of(pod) else ""
    return pod["status"]["phase"] + where + " terminating" * is_terminating(pod)
