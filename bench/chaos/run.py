"""Plays a script on a sandbox, lets the cluster heal, and judges what is left."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from bench.chaos import accounts, isolation, services
from bench.chaos.jobs import (
    POOL_LABEL,
    POOLS,
    PRIORITIES,
    QUEUES,
    SERVING_NODES,
    SERVING_POOL,
    SUPER_POD_NODES,
    ZONE_LABEL,
    Job,
)
from bench.chaos.script import Step, script
from bench.chaos.stranded import Census, census
from bench.chaos.tenant import Tenant
from bench.rows import Row
from bench.timeline import Timeline
from npu_sandbox import manifests
from npu_sandbox.checker.monitor import Monitor
from npu_sandbox.client import Client, path_of
from npu_sandbox.hardware import HARDWARE
from npu_sandbox.product import Setup
from npu_sandbox.sandbox import Sandbox

# Longer than `barrier.rollbackSeconds`, which is 120 by default.
HALF_BOUND_SECONDS = 150
# Less than kube-scheduler's own retry after five minutes, which would hide a lost wake-up.
SETTLE_SECONDS = 90
BYSTANDER = "bystander"


@dataclass(frozen=True)
class Plan:
    probes: int  # timed starts and recoveries, without and with the unruly tenant
    tenant_scale: float = 1.0
    direct: bool = False  # the extender binds pods directly, as it does on a large cluster


@dataclass
class Outcome:
    steps: Counter[str] = field(default_factory=Counter)
    restarts: int = 0
    pods_bound: int = 0
    pods_evicted: int = 0
    jobs_at_end: int = 0
    problems: list[str] = field(default_factory=list)
    targets: list[Row] = field(default_factory=list)


class Chaos:
    def __init__(
        self, sandbox: Sandbox, timeline: Timeline, monitor: Monitor, say: Callable[[str], None]
    ) -> None:
        self._sandbox, self._timeline, self._monitor, self._say = sandbox, timeline, monitor, say
        self._jobs: dict[str, Job] = {}
        self._pools: dict[str, list[str]] = {}
        self._outcome = Outcome()
        self._submitted: list[str] = []
        self._drained: set[str] = set()
        self._faults: list[services.Fault] = []
        logs = {name: sandbox.product.daemons[name].log for name in ("extender", "operator")}
        self._log_starts = {log: log.stat().st_size if log.exists() else 0 for log in logs.values()}

    def run(self, seed: int, seconds: float, plan: Plan) -> Outcome:
        claims = {"bindDirectlyFromNodes": 1} if plan.direct else {}
        setup = Setup({"queues": QUEUES, "claims": claims})
        self._monitor.checker.queues = QUEUES
        self._monitor.checker.half_bound_seconds = HALF_BOUND_SECONDS
        nodes = self._prepare()
        self._sandbox.product.run(setup)
        since = time.time()
        tenant = Tenant(self._sandbox.api, self._timeline, plan.tenant_scale)
        try:
            self._start_services()
            self._let_in(tenant, plan.probes, len(nodes))
            began = time.monotonic()
            for step in script(seed, seconds, nodes):
                time.sleep(max(began + step.at - time.monotonic(), 0))
                self._say(f"{time.monotonic() - began:6.1f} s  {step}")
                self._play(step)
            self._calm_down(setup)
            self._give_every_job_a_turn()
        finally:
            tenant.stop()
        tenant.leave()
        self._await_services()
        until, checker = time.time(), self._monitor.checker
        self._judge()
        chips = sum(HARDWARE[pool].chips * count for pool, count in POOLS.items())
        chips += SERVING_NODES * HARDWARE["910b"].chips
        self._outcome.targets += services.verdicts(checker, self._faults, until)
        self._outcome.targets += accounts.compare(self._sandbox, checker, chips, since, until)
        return self._outcome

    def _prepare(self) -> list[str]:
        """Returns the nodes. Each super-pod is a zone."""
        add = self._sandbox.nodes.add
        self._sandbox.start_standins()
        for pool, count in POOLS.items():
            size, self._pools[pool] = SUPER_POD_NODES if pool == "a3" else count, []
            for zone, first in enumerate(range(0, count, size)):
                labels = {POOL_LABEL: pool, ZONE_LABEL: f"zone-{zone}"}
                where = {"super_pod_size": size, "super_pod": zone} if pool == "a3" else {}
                self._pools[pool] += add(size, pool, f"{pool}-", first, labels=labels, **where)
        for name, value in PRIORITIES.items():
            kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
            self._sandbox.api.ensure({**kind, "metadata": {"name": name}, "value": value})
        serving = add(SERVING_NODES, "910b", "serving-", labels={POOL_LABEL: SERVING_POOL})
        return [*(node for pool in self._pools.values() for node in pool), *serving]

    def _start_services(self) -> None:
        for service in services.SERVICES:
            self._sandbox.api.ensure_namespace(service.name)
            self._timeline.create(service.name, service.manifests())
        self._await_services()

    def _await_services(self) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        for service in services.SERVICES:
            while len(self._timeline.pods[service.name].running) != service.pods:
                if time.monotonic() > deadline:
                    problem = f"{service} is not whole:\n{self._describe(service.name)}"
                    self._outcome.problems.append(problem)
                    break
                time.sleep(0.1)

    def _let_in(self, tenant: Tenant, probes: int, nodes: int) -> None:
        """The bystander needs no NPUs, so no fault and no preemption can explain its loss."""
        api, meta = self._sandbox.api, {"name": BYSTANDER}
        pod = manifests.template(0, spec={"nodeName": self._pools["910"][0]})
        api.ensure_namespace(BYSTANDER)
        bystander = api.create(manifests.replicated("Deployment", meta, 1, pod), BYSTANDER)
        self._monitor.checker.protect(BYSTANDER)
        if not probes:
            return tenant.arrive(bystander)
        isolation.probe(self._sandbox, self._timeline, "warm-up", 1)
        quiet = isolation.probe(self._sandbox, self._timeline, "quiet", probes)
        self._say("the unruly tenant arrives")
        tenant.arrive(bystander)
        # Its arrival keeps the API server and Kubernetes' own controllers busy for a while.
        isolation.probe(self._sandbox, self._timeline, "arrival", 1)
        beside = isolation.probe(self._sandbox, self._timeline, "beside", probes)
        self._outcome.targets += isolation.compare(quiet, beside, nodes)
        return None

    def _calm_down(self, setup: Setup) -> None:
        self._note_deaths()
        self._sandbox.nodes.heal()
        for fault in self._faults:
            fault.end = min(fault.end, time.time())
        # A controller whose watch missed a pod's whole life waits five minutes to replace it.
        self._sandbox.processes.all["kube-controller-manager"].restart()
        self._sandbox.product.run(setup)
        for node in list(self._drained):
            self._set_drain(node, on=False)
        self._sandbox.api.delete(path_of("v1", "ConfigMap", "npusched", "npusched-quarantine"))
        for name in [name for name, job in self._jobs.items() if job.pool == SERVING_POOL]:
            self._delete(name)
            self._timeline.delete_pods(name)
        self._outcome.jobs_at_end = len(self._jobs)

    def _play(self, step: Step) -> None:
        processes, nodes = self._sandbox.processes.all, self._sandbox.nodes
        self._note_deaths()
        named = step.verb in ("kill", "restart")
        self._outcome.steps[f"{step.verb} {step.target}" if named else step.verb] += 1
        match step.verb:
            case "submit" if step.job:
                self._jobs[step.job.name] = step.job
                self._submitted.append(step.job.name)
                self._sandbox.api.ensure_namespace(step.job.name)
                self._timeline.create(step.job.name, step.job.manifests())
            case "delete" if step.job:
                self._delete(step.job.name)
            case "fault":
                self._faults.append(
                    services.Fault(step.target, step.fault, step.chips, time.time())
                )
                nodes.fault(step.target, step.fault, *step.chips)
            case "heal":
                nodes.heal(step.target, step.fault, *step.chips)
                for fault in self._faults:
                    if (fault.node, fault.kind, fault.chips) == (
                        step.target,
                        step.fault,
                        step.chips,
                    ):
                        fault.end = min(fault.end, time.time())
            case "drain" | "undrain":
                self._set_drain(step.target, on=step.verb == "drain")
            case "kill":
                processes[step.target].kill()
            case "start":
                processes[step.target].start(wait=False)
            case "restart":
                processes[step.target].restart()

    def _set_drain(self, node: str, *, on: bool) -> None:
        """As the commands do it. Starting one would hold the script up for seconds."""
        (self._drained.add if on else self._drained.discard)(node)
        labels = {"npusched.io/drain": "1", "npusched.io/cordoned": "true"}
        patch = {"metadata": {"labels": labels if on else dict.fromkeys(labels)}}
        self._sandbox.api.patch(f"/api/v1/nodes/{node}", patch | {"spec": {"unschedulable": on}})

    def _delete(self, name: str) -> None:
        job = self._jobs.pop(name)
        # After an outage the garbage collector may take long to get to the pods.
        self._monitor.excuse(name, seconds=float("inf"))
        version = {"Job": "batch/v1", "Pod": "v1"}.get(job.kind, "apps/v1")
        self._sandbox.api.delete(path_of(version, job.kind, name))

    def _give_every_job_a_turn(self) -> None:
        """All that fits must run. Those jobs then make way, until every job has had its turn."""
        while self._jobs:
            found = self._settled()
            self._say(str(found))
            if found.stranded or not (found.running or found.over):
                for name in found.stranded or found.queued:
                    self._outcome.problems.append(f"{name} is not running:\n{self._describe(name)}")
                return
            for name in (*found.running, *found.over):
                self._delete(name)
                self._timeline.delete_pods(name)

    def _settled(self) -> Census:
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            found = census(self._sandbox.api, self._jobs, self._pools)
            if time.monotonic() > deadline or (
                not found.stranded and (found.running or found.over)
            ):
                return found
            time.sleep(0.25)

    def _judge(self) -> None:
        outcome, problems = self._outcome, self._outcome.problems
        problems += map(str, self._monitor.violations())
        self._remove_services()
        for name in () if problems else self._submitted:
            self._timeline.delete_pods(name)
        deadline = time.monotonic() + (0 if problems else SETTLE_SECONDS)
        while (left := self._leftovers()) and time.monotonic() < deadline:
            time.sleep(0.25)
        problems += left if not problems else ()
        # A chip may break between a Binding and its admission. Nothing else may fail a pod.
        rejections = dict(self._timeline.rejections).items()
        problems += (f"{pod}: {why}" for pod, why in rejections if "is unhealthy" not in why)
        self._note_deaths()
        for path, offset in self._log_starts.items():
            log = path.read_bytes()[offset:].decode(errors="replace")
            if (start := log.find("Traceback (most recent call last)")) >= 0:
                problems.append(f"{path.name} has a traceback:\n{log[start : start + 3000]}")
        outcome.pods_bound = sum(len(pods.bound) for pods in [*self._timeline.pods.values()])
        outcome.pods_evicted = len(self._monitor.checker.schedule.ordered)
        outcome.restarts = self._monitor.checker.incidents

    def _remove_services(self) -> None:
        self._monitor.excuse(BYSTANDER, seconds=float("inf"))
        self._sandbox.api.delete(path_of("apps/v1", "Deployment", BYSTANDER))
        for service in services.SERVICES:
            self._monitor.excuse(service.name, seconds=float("inf"))
            for each in service.manifests():
                self._sandbox.api.delete(path_of(each["apiVersion"], each["kind"], service.name))
        self._submitted += [BYSTANDER, *(service.name for service in services.SERVICES)]

    def _leftovers(self) -> list[str]:
        found = []
        for daemon, gauge in (("extender", "npusched_claims"), ("operator", "npusched_holds")):
            text = Client(self._sandbox.product.urls[daemon]).get("/metrics")
            families = (f for f in text_string_to_metric_families(text) if f.name == gauge)
            if count := sum(sample.value for family in families for sample in family.samples):
                found.append(f"invariant 5: {gauge} is {count:g} with no job left")
        return found

    def _note_deaths(self) -> None:
        for process in self._sandbox.processes.all.values():
            if process.died:
                self._outcome.problems.append(f"{process.name} died:\n{process.tail()}")
                process.start()

    def _describe(self, name: str) -> str:
        api, lines = self._sandbox.api, [str(self._jobs.get(name, name))]
        for pod in api.items(path_of("v1", "Pod", name)):
            meta, status = pod["metadata"], pod["status"]
            said = [each["message"] for each in status.get("conditions", ()) if "message" in each]
            where = pod["spec"].get("nodeName", "-")
            lines.append(f"{meta['name']} {status['phase']} {where} {said}")
        events = api.items(path_of("v1", "Event", name))
        events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        lines += (f"{event['reason']}: {event['message']}" for event in events[-15:])
        return "\n".join(f"  {line}" for line in lines)
