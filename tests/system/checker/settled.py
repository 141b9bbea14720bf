"""Invariant 12 and the second half of 9: what must be true once faults have ceased."""

import math
from collections import Counter

from tests.system.checker.facts import chips_of
from tests.system.models.api_server import is_terminating, key_of
from tests.system.models.controllers import has_failed, holds
from tests.system.models.kubelet import CHIPS, chips_asked, cpus_asked, reaches_volumes
from tests.system.models.patches import dig
from tests.system.steps import workload_of
from tests.system.virtual_time import now


class Settled:
    def __init__(self, facts):
        self._facts, self._before = facts, []

    @property
    def longest_timer(self):
        """After so long without a change, no timer in the settings or the jobs will cause one."""
        facts = self._facts
        growth = facts.setting("restarts", "growAfterSeconds", default=300)
        elastic = any(facts.label(name, "elastic-scheduling") for name in facts.workloads)
        return 5 + max(20, 2 * growth * elastic, *map(facts.time_limit, facts.workloads))

    def running_jobs(self):
        return sorted({x.workload for x in self._facts.live() if self._facts.is_job(x.workload)})

    def unsettled(self):
        """The number of an invariant, and what has yet to happen for it to hold."""
        facts = self._facts
        for life in facts.lives.values():
            name, present = key_of(life.pod)[1], life.gone > now()
            if present and (is_terminating(life.pod) or life.pod["status"]["phase"] == "Pending"):
                return 12, f"{name} neither runs nor is gone"
            statuses = dig(life.pod, "status", "containerStatuses") or [{}]
            crashed = statuses[0].get("restartCount") or life.pod["status"]["phase"] == "Failed"
            watched = facts.is_active(life.workload) and self._retries(life.workload)
            # Once a sweep's retries are spent, a trial that crashes is left as it is.
            sweep = facts.is_job(life.workload) and not facts.is_gang(life.workload)
            left = sweep and facts.crashes[life.workload] > self._retries(life.workload)
            if present and crashed and watched and not left:
                return 3, f"the crash of {name} has not been acted on"
        for name, workload in facts.workloads.items():
            if workload["spec"].get("suspend") and not holds(workload, "Complete"):
                return 12, f"{name} has been left suspended"
            if has_failed(workload) and facts.live(name):
                return 5, f"{name} has failed, and keeps its chips"
            if facts.is_gang(name) and facts.live(name) and facts.waiting(name):
                return 2, f"only a part of {name} runs"
        # A gang that is coming back keeps its own chips for as long as it gathers the rest.
        gathering = {each["gang"] for each in facts.reservations() if each["reason"] == "waiting"}
        for reservation in facts.reservations():
            if reservation["gang"] not in gathering:
                return 5, f"chips are still kept for {workload_of(reservation['gang'])}"
        return self._idle_beside_waiting()

    def _retries(self, name):
        label = self._facts.label
        return int(label(name, "fault-retry-times") or 0) if label(name, "fault-scheduling") else 0

    def _idle_beside_waiting(self):
        facts, asks = self._facts, {}
        for pod in facts.waiting():
            name = workload_of(key_of(pod)[1])
            asks[name] = chips_asked(pod), len(facts.waiting(name)) if facts.is_gang(name) else 1
        # Room under a ceiling may be kept for the first gang that waits for it.
        capped = {
            name
            for name, (chips, pods) in asks.items()
            if not (self._admits(name, chips * pods) and self._has_cpus(name, pods))
            or not all(self._is_under_ceilings(name, chips * pods, node) for node in facts.kubelets)
        }
        guarantees = any("guarantee" in q for q in facts.setting("queues", default={}).values())
        for name, (chips, pods) in asks.items():
            if any(guarantees or facts.queue_of(each) == facts.queue_of(name) for each in capped):
                continue
            spares = () if facts.label(name, "npusched.io/preemptible") else facts.spares()
            others = (r for r in (*facts.reservations(), *spares) if workload_of(r["gang"]) != name)
            taken = {chip for life in facts.live() for chip in life.chips}
            taken = taken.union(*map(chips_of, others))
            used = Counter(node for node, _ in taken)
            first = facts.waiting(name)[0]
            usable = (node for node in facts.kubelets if self._suits(name, first, node))
            kinds = Counter(facts.kubelets[n].kind for n in usable if CHIPS - used[n] >= chips)
            if max(kinds.values(), default=0) >= pods:
                return 12, f"{name} fits, and waits"
        return None

    def _suits(self, name, pod, node):
        facts, wanted = self._facts, dig(pod, "spec", "nodeSelector", "kind")
        selected = wanted in (None, facts.kubelets[node].kind)
        allowed = facts.may_use(facts.queue_of(name), node)
        return selected and allowed and reaches_volumes(facts.server, pod, node)

    def _is_under_ceilings(self, name, chips, node):
        facts, queue = self._facts, self._facts.queue_of(name)
        chips += sum(spare["amount"] for spare in facts.spares() if spare["queue"] == queue)
        most = facts.setting("queues", queue, "perUser", default=math.inf)
        ceilings = facts.ceilings(queue, node).items()
        return facts.queue_use(queue, user=facts.user_of(name)) + chips <= most and all(
            facts.queue_use(queue, pool=pool) + chips <= most for pool, most in ceilings
        )

    def _has_cpus(self, name, pods):
        facts, queue = self._facts, self._facts.queue_of(name)
        more = pods * cpus_asked(facts.waiting(name)[0])
        return facts.queue_use(queue, cpus_asked) + more <= facts.cpu_ceiling(queue)

    def _admits(self, name, chips):
        facts = self._facts
        queues, queue = facts.setting("queues", default={}), facts.queue_of(name)
        use = {each: facts.queue_use(each) for each in (*queues, "default")}
        use[queue] += chips
        for spare in facts.spares():
            use[spare["queue"]] += spare["amount"]
        if facts.time_limit(name) > queues.get(queue, {}).get("maxTimeLimit", math.inf):
            return False
        guarantees = {q: spec["guarantee"] for q, spec in queues.items() if "guarantee" in spec}
        # On several sorts of node, where a guarantee is kept depends on what its queue has run.
        mixed = facts.setting("pools", default=None)
        if mixed and guarantees.keys() - {queue}:
            return False
        kept = sum(max(use[q], 0 if mixed else guarantees.get(q, 0)) for q in use)
        return not guarantees or kept <= CHIPS * len(facts.kubelets)

    def choose_restart(self):
        """A gang that will restart if it crashes, and whose restart resets no timer."""
        facts, self._before = self._facts, self._facts.live()
        # A gang that has overrun its limit gets a longer turn each time, so any may end now.
        limits = any(facts.time_limit(life.workload) for life in self._before)
        if facts.setting("queue", "turnSeconds", default=None) or (limits and facts.waiting()):
            return None
        for life in self._before:
            retries = self._retries(life.workload)
            timed = facts.time_limit(life.workload)
            ending = any(map(_ends_by_itself, self._before))
            # During a rollout, a service's surplus pod need not come back.
            wanted = facts.workloads[life.workload]["spec"].get("replicas", math.inf)
            surplus = len(facts.live(life.workload)) > wanted
            if retries > facts.crashes[life.workload] + 1 and not (timed or ending or surplus):
                return life.workload
        return None

    def judge_restart(self, name):
        facts, after = self._facts, self._facts.live()
        both = self._before, after
        had, has = ({c for x in lives if x.workload == name for c in x.chips} for lives in both)
        if len(has) < len(had):
            facts.flag(9, f"{name} has not returned at its size")
        # A gang may leave the node that it crashed on, and what it leaves is free for others.
        if had == has:
            facts.counts["quiet restart"] += 1
            old, new = ({key_of(x.pod)[1] for x in lives if x.workload != name} for lives in both)
            if old != new:
                facts.flag(9, f"the restart of {name} started or stopped {min(old ^ new)}")


def _ends_by_itself(life):
    return "sandbox.npusched.io/run-seconds" in life.pod["metadata"]["annotations"]
