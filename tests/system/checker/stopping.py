"""Invariants 3, 4, 6, 7 and 11: why a pod may be stopped, and what that may cost."""

import json
import math
from collections import Counter

from tests.system.checker.facts import chips_of
from tests.system.models.api_server import is_live, is_ready, key_of, node_of
from tests.system.models.controllers import covers, is_healthy
from tests.system.models.kubelet import chips_given
from tests.system.steps import workload_of
from tests.system.virtual_time import now

NOTICE_SECONDS = 2  # a decision may rest on what was true this long ago
START_SECONDS = 25  # for a beneficiary to be bound, once its victims have gone


def _has_deadline(item):
    return "activeDeadlineSeconds" in ((item or {}).get("spec") or {})


class Stopping:
    def __init__(self, facts):
        self._facts = facts
        self._waited = {}  # workload -> when it last had a waiting pod
        self._short = {}  # Job -> when some of its pods last waited while others had chips
        self._owed = {}  # beneficiary -> when its victims were ordered out, and those victims
        self._recorded = {}  # workload -> the most incidents that its states have counted
        self._healthy_until = {}  # pod UID -> when it was last healthy

    def observe(self, change):
        facts, name = self._facts, key_of(change.item)[1]
        if change.writer == "operator" and _has_deadline(change.new) > _has_deadline(change.old):
            self._judge_failure(workload_of(name))
        if change.plural == "pods":
            self._observe_pod(change, workload_of(name))
        elif change.plural == "jobs" and change.writer == "operator":
            if change.new["spec"].get("suspend") and not change.old["spec"].get("suspend"):
                for life in facts.live(name):
                    self._judge_stop(life)
        elif name == "npusched-schedule":
            self._judge_orders(facts.schedule.get("orders", ()))
        elif name == "job-reschedule-reason" and change.new:
            self._judge_totals(change.new["data"].get("recent-reschedule-records") or "{}")
        elif name.startswith("job-") and name in facts.states:
            self._judge_charges(workload_of(facts.states[name]["job_id"]))

    def _observe_pod(self, change, workload):
        facts, old, uid = self._facts, change.old, change.item["metadata"]["uid"]
        if old and not node_of(old):
            self._waited[workload] = now()
            if node_of(change.item):
                self._owed.pop(workload, None)
        if old and is_healthy(old):
            self._healthy_until[uid] = now()
        life = facts.lives.get(uid)
        if life and change.writer == "operator" and is_live(old) and not life.live:
            self._judge_stop(life)

    def _judge_failure(self, workload):
        facts = self._facts
        retries = float(facts.label(workload, "fault-retry-times") or math.inf)
        if workload in facts.workloads and facts.crashes[workload] <= retries:
            facts.flag(3, f"{workload} is failed, though it has retries left")

    def _note_faults(self):
        """A node that is down counts once it has been for as long as the settings allow."""
        facts = self._facts
        patience = facts.setting("faults", "notReadySeconds", default=60) - NOTICE_SECONDS
        for life in facts.lives.values():
            if life.gone == math.inf and (faults := facts.kubelets[node_of(life.pod)].faults):
                down = min(faults.get(kind, math.inf) for kind in ("dead", "not-ready"))
                if facts.in_outage and down >= facts.last_step:
                    down = math.inf
                life.faulty |= now() > down + patience or bool(
                    chips_given(life.pod) & faults.keys()
                )

    def _judge_stop(self, life):
        """A Job's pods share each other's causes, for as long as they overlap."""
        facts, workload = self._facts, life.workload
        self._note_faults()
        if workload not in facts.workloads:
            return
        lag = NOTICE_SECONDS if facts.is_calm() else math.inf
        fellows = [life]
        if facts.is_gang(workload):
            same = (each for each in facts.lives.values() if each.workload == workload)
            fellows = [each for each in same if each.gone + lag > life.bound]
        faulty, asked = any(x.faulty for x in fellows), facts.label(workload, "fault-scheduling")
        short = self._short.get(workload, -math.inf) > life.bound
        if (faulty and asked) or short or any(each.ordered for each in fellows):
            return
        name = key_of(life.pod)[1]
        if faulty:
            facts.flag(4, f"{name} was stopped after a fault, without fault-scheduling")
        else:
            facts.flag(11, f"{name} was stopped with no order, though its hardware is sound")

    def _judge_charges(self, workload):
        facts = self._facts
        self._note_faults()
        states = [s for s in facts.states.values() if workload_of(s["job_id"]) == workload]
        charged, recorded = (sum(s.get(key, 0) for s in states) for key in ("charged", "total"))
        self._recorded[workload] = max(recorded, self._recorded.get(workload, 0))
        faulty = sum(life.faulty for life in facts.lives.values() if life.workload == workload)
        if charged > facts.crashes[workload]:
            facts.flag(
                3, f"{workload} paid {charged} retries for {facts.crashes[workload]} crashes"
            )
        if recorded > faulty and not facts.in_outage:
            facts.flag(3 if faulty else 11, f"{workload} has {recorded} records of {faulty} faults")

    def _judge_totals(self, text):
        for job_id, entry in json.loads(text).items():
            workload, total = workload_of(job_id), entry["TotalRescheduleTimes"]
            if total > (stored := self._recorded.get(workload, 0)):
                self._facts.flag(3, f"{workload} is published with {total} of {stored} records")

    def _judge_orders(self, orders):
        facts, new = self._facts, []
        for order in orders:
            lives = [facts.lives[uid] for uid in order["pods"] if uid in facts.lives]
            if not all(life.ordered for life in lives):
                new.append((order, lives))
            for life in lives:
                if key_of(life.pod)[0] != order["gang"].partition("/")[0]:
                    facts.flag(7, f"the order for {order['gang']} names {key_of(life.pod)}")
        for order, lives in new:
            facts.counts["order " + order["cause"]] += 1
            if facts.is_calm() and now() > facts.last_step + NOTICE_SECONDS:
                self._judge_order(order, lives)
            for life in lives:
                life.ordered, life.evicted = True, bool(order.get("beneficiary"))
        if facts.is_calm():
            self._judge_budgets([life for _, lives in new for life in lives], orders)

    def _judge_order(self, order, victims):
        facts, victim = self._facts, workload_of(order["gang"])
        if not (beneficiary := workload_of(order.get("beneficiary") or "")):
            return self._judge_move(order["cause"], victim, victims)
        waiting = facts.waiting(beneficiary)
        if not waiting and now() > self._waited.get(beneficiary, 0) + NOTICE_SECONDS:
            facts.flag(6, f"{victim} is evicted for {beneficiary}, which has no pod to place")
        priority = max((pod["spec"]["priority"] for pod in waiting), default=math.inf)
        if order["cause"] == "Preempted" and victims[0].pod["spec"]["priority"] >= priority:
            facts.flag(6, f"{beneficiary} preempts {victim}, whose priority is no lower")
        if order["cause"] == "Idle":
            self._judge_idle(victim, victims)
        kept = [r for r in facts.reservations() if r["gang"] == order["beneficiary"]]
        chips = {chip for each in kept for chip in chips_of(each)}
        specs = facts.setting("queues", default={}).values()
        limited = any({"capability", "guarantee", "perUser"} & spec.keys() for spec in specs)
        limited = limited or facts.server.all("queues")
        nodes = {node for node, _ in chips}
        # An eviction takes the whole gang, also a pod that was being bound when it was decided.
        stopped = [*victims, *(facts.live(victim) if facts.is_gang(victim) else ())]
        if not limited and not any(node_of(life.pod) in nodes for life in stopped):
            facts.flag(6, f"{victim} is evicted, though {beneficiary} needs none of its nodes")
        earlier = self._owed.get(beneficiary, (0, []))[1]
        self._owed[beneficiary] = now(), [*earlier, *victims]
        return None

    def _judge_idle(self, workload, lives):
        facts = self._facts
        since = max(facts.meters.unused.get(x.pod["metadata"]["uid"], math.inf) for x in lives)
        timeout = facts.setting("queues", lives[0].queue, "idleTimeout", default=math.inf)
        events = facts.server.all("events")
        warned = any(
            (e["involvedObject"]["name"], e["reason"]) == (workload, "Unused") for e in events
        )
        if since + timeout > now() or not (warned or facts.trouble_until):
            facts.flag(11, f"{workload} is evicted as idle, too early or without a warning")

    def _judge_move(self, cause, workload, lives):
        facts = self._facts
        nodes = (facts.server.get("nodes", ("", node_of(life.pod))) for life in lives)
        asked = {
            "Drained": any("npusched.io/drain" in node["metadata"]["labels"] for node in nodes),
            "Moved": any("npusched.io/move" in x.pod["metadata"]["annotations"] for x in lives),
            "Restarted": any(
                "npusched.io/restart" in x.pod["metadata"]["annotations"] for x in lives
            ),
            "Rebalanced": facts.label(workload, "npusched.io/movable"),
            "Cleared": facts.label(workload, "npusched.io/movable") or self._is_outranked(lives),
            "Grown": facts.label(workload, "elastic-scheduling"),
        }
        if not asked.get(cause):
            facts.flag(7, f"{workload} is stopped as {cause}, which nobody asked for")

    def _is_outranked(self, lives):
        """Whether a gang of higher priority is coming back."""
        facts, priority = self._facts, lives[0].pod["spec"]["priority"]
        away = (workload_of(r["gang"]) for r in facts.reservations() if r["reason"] != "waiting")
        return any(pod["spec"]["priority"] > priority for x in away for pod in facts.waiting(x))

    def _judge_budgets(self, victims, orders):
        """As the Eviction API would judge them, one after another."""
        facts, ordered = self._facts, {uid for order in orders for uid in order["pods"]}
        for budget in facts.server.all("poddisruptionbudgets") if victims else ():
            left = Counter(
                uid in ordered
                for uid, life in facts.lives.items()
                if covers(budget, life.pod)
                if (life.live and is_ready(life.pod))
                or now() < self._healthy_until.get(uid, 0) + NOTICE_SECONDS
            )
            # A pod that has only just started was still Pending when its eviction was decided.
            settled = (x.pod for x in victims if now() > x.bound + 1)
            hit = any(
                covers(budget, pod) and pod["status"]["phase"] == "Running" for pod in settled
            )
            known = budget["status"] and now() > facts.last_step + NOTICE_SECONDS
            if hit and known and left[False] < budget["spec"]["minAvailable"]:
                facts.flag(6, f"an eviction leaves {key_of(budget)[1]} below its disruption budget")

    def tick(self):
        facts = self._facts
        self._note_faults()
        for workload in {workload_of(key_of(pod)[1]) for pod in facts.waiting()}:
            if facts.is_gang(workload) and facts.live(workload):
                self._short[workload] = now()
        for beneficiary, (ordered, victims) in list(self._owed.items()):
            # A node can have died some time before anyone could know it.
            broken = any(facts.kubelets[node_of(life.pod)].faults for life in victims)
            overtaken = broken or facts.last_step > ordered or not facts.is_calm()
            if overtaken or not facts.waiting(beneficiary):
                del self._owed[beneficiary]
            elif facts.is_overdue(max(life.gone for life in victims), START_SECONDS):
                facts.flag(6, f"pods were evicted for {beneficiary}, which has not started")
                del self._owed[beneficiary]
