"""Invariants 1, 2, 8 and the first half of 9: what a Binding may do."""

import math

from tests.system.checker.facts import chips_of
from tests.system.models.api_server import is_live, key_of, node_of
from tests.system.models.kubelet import REPORT_SECONDS, chips_given, cpus_asked, reaches_volumes
from tests.system.steps import workload_of
from tests.system.virtual_time import now

BINDING_SECONDS = 5


class Placing:
    def __init__(self, facts):
        self._facts = facts
        self._binding = {}  # Job -> when its first pod was bound
        self._short = {}  # Job -> since when some pods wait while others have chips
        self._homes = {}  # restarting Job -> since when, and the chips that are its own

    def container_started(self, kubelet, pod):
        for other in kubelet.containers.values():
            if shared := other.chips & chips_given(pod):
                names = f"{key_of(pod)[1]} and {key_of(other.pod)[1]}"
                self._facts.flag(1, f"{names} both have chip {min(shared)} of {kubelet.name} open")

    def observe(self, change):
        facts = self._facts
        if change.plural == "pods" and (life := facts.lives.get(change.item["metadata"]["uid"])):
            if not node_of(change.old):
                self._judge_binding(life)
            elif is_live(change.old) and not life.live:
                self._note_loss(life)
        for order in facts.schedule.get("orders", ()) if change.plural == "configmaps" else ():
            self._homes.pop(workload_of(order["gang"]), None)

    def _note_loss(self, lost):
        """A Job that asked for restarts keeps the chips of its healthy pods through one."""
        facts, job = self._facts, lost.workload
        lives = [lost, *facts.live(job)]
        crashed = lost.faulty and lost.pod["status"]["phase"] == "Failed"
        if "activeDeadlineSeconds" in lost.pod["spec"]:
            return  # its job is being failed, and `Stopping` judges that
        stopped = facts.server.writer == "operator" or facts.workloads.get(job, {}).get(
            "spec", {}
        ).get("suspend")
        restarts = facts.label(job, "fault-retry-times") if crashed else stopped
        by_fault = any(life.faulty for life in lives) and not any(life.ordered for life in lives)
        if restarts and by_fault and facts.is_gang(job) and facts.label(job, "fault-scheduling"):
            sound = (x for x in lives if not facts.kubelets[node_of(x.pod)].faults)
            self._homes.setdefault(job, (now(), {chip for x in sound for chip in x.chips}))

    def _judge_binding(self, life):
        facts, name = self._facts, key_of(life.pod)[1]
        faults = facts.kubelets[node_of(life.pod)].faults
        for chip in chips_given(life.pod) & faults.keys():
            reporting = not {"plugin", "dead"} & faults.keys()
            if reporting and facts.is_overdue(
                max(faults[chip], facts.last_step), REPORT_SECONDS + 1
            ):
                facts.flag(1, f"{name} was given chip {chip}, which was known to be unhealthy")
        if life.workload != "check":
            self._judge_quota(life, name)
        ranks = facts.live(life.workload) if facts.is_gang(life.workload) else ()
        if len({facts.kubelets[node_of(each.pod)].kind for each in ranks}) > 1:
            facts.flag(2, f"{name} was bound to another chip family than its gang")
        if not reaches_volumes(facts.server, life.pod, node_of(life.pod)):
            facts.flag(1, f"{name} was bound where its volume cannot be used")
        self._forget_homes()
        # A gang may take back its own spares, also from a borrower that is restarting.
        own = (each for each in facts.spares() if workload_of(each["gang"]) == life.workload)
        lent = set().union(*map(chips_of, own))
        for job, (_, chips) in self._homes.items():
            # A node's check comes before the job for which the node is kept.
            if life.workload not in (job, "check") and chips & life.chips - lent:
                facts.flag(9, f"{name} took chips of {job}, which is restarting")
        if facts.is_gang(life.workload) and len(facts.live(life.workload)) == 1:
            self._binding[life.workload] = now()

    def _judge_quota(self, life, name):
        facts, queue, node = self._facts, life.queue, node_of(life.pod)
        for pool, most in facts.ceilings(queue, node).items():
            if (use := facts.queue_use(queue, pool=pool)) > most:
                facts.flag(8, f"{name} takes queue {queue} to {use} of {most} chips on {pool}")
        most = facts.setting("queues", queue, "perUser", default=math.inf)
        if (use := facts.queue_use(queue, user=life.user)) > most:
            facts.flag(8, f"{name} takes user {life.user} to {use} chips, over {most}")
        use = facts.queue_use(queue, cpus_asked)
        if cpus_asked(life.pod) and use > facts.cpu_ceiling(queue):
            facts.flag(8, f"{name} takes queue {queue} to {use} CPUs, over its ceiling")
        if not facts.may_use(queue, node):
            facts.flag(8, f"{name} was bound outside the pools of queue {queue}")
        longest = facts.setting("queues", queue, "maxTimeLimit", default=math.inf)
        if facts.time_limit(life.workload) > longest:
            facts.flag(8, f"{name} was bound, though its time limit is over {longest} s")

    def _forget_homes(self):
        facts, kept = self._facts, self._facts.setting("holds", "seconds", default=600)
        for job, (since, _) in list(self._homes.items()):
            if not facts.is_active(job) or facts.is_whole(job) or now() > since + kept - 1:
                del self._homes[job]

    def tick(self):
        facts = self._facts
        facts.write_off()
        self._forget_homes()
        for job, began in list(self._binding.items()):
            if facts.last_step > began - BINDING_SECONDS or not (
                facts.waiting(job) and facts.live(job)
            ):
                del self._binding[job]
            elif facts.is_overdue(began, BINDING_SECONDS) and facts.trouble_until < began - 1:
                facts.flag(2, f"only a part of {job} was bound")
        short = {workload_of(key_of(pod)[1]) for pod in facts.waiting()}
        self._short = {
            job: self._short.get(job, now())
            for job in sorted(short)
            if facts.is_gang(job) and facts.live(job) and not facts.in_outage
            if all(
                life.live
                for life in facts.lives.values()
                if life.workload == job and life.holds_chips
            )
        }
        limit = max(
            facts.setting("barrier", "rollbackSeconds", default=120),
            facts.setting("restarts", "releaseAfterSeconds", default=300),
        ) + facts.setting("restarts", "maxBackOffSeconds", default=300)
        for job, since in self._short.items():
            if facts.is_overdue(max(since, facts.last_step), limit + 15):
                facts.flag(2, f"{job} has been neither completed nor released")
