"""One cluster that grows, on which npusched and plain kube-scheduler take turns."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import orjson
import yaml

from bench import standard, usage, workloads
from bench.timeline import Pods, Timeline
from bench.workloads import OURS, PLAIN
from npu_cluster.store import lingering
from npu_sandbox import manifests
from npu_sandbox.client import Json, path_of
from npu_sandbox.errors import SandboxError
from npu_sandbox.processes import Process
from npu_sandbox.product import Setup
from npu_sandbox.sandbox import Sandbox

WAIT_SECONDS = 150  # for each thousand nodes
QUIET_CORES = 0.25
_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "agent")
# What one run would leave to the next: faults of the one chip that all of them break, and chips
# that are kept for the containers of erased pods.
_CARRIED_OVER = ("npusched-quarantine", lingering.NAME)
_OWNERS = (
    ("batch/v1", "Job"),
    *(("apps/v1", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet")),
)


@dataclass(frozen=True)
class Start:
    """Times count from the first pod's creation."""

    namespace: str
    seconds: float  # until the last pod is bound
    until_running: float
    cpu: dict[str, float]  # seconds, by process
    writes: Counter[str]  # ours, by verb and resource


class Rig:
    def __init__(self, sandbox: Sandbox, timeline: Timeline) -> None:
        assert sandbox.plane
        self.sandbox, self.timeline, self.nodes = sandbox, timeline, 0
        self.plane = sandbox.plane
        self._audited = 0
        daemons = dict.fromkeys(("extender", "operator"), sandbox.plane.audited_kubeconfig)
        self._setup = Setup(standard.SETTINGS, kubeconfigs=daemons)
        self._numbers = itertools.count()
        self._plain: Process | None = None

    def grow(self, nodes: int) -> None:
        self.use()
        for first in range(self.nodes, nodes, workloads.SUPER_POD_NODES * 32):
            names = self.sandbox.nodes.add(
                min(nodes - first, workloads.SUPER_POD_NODES * 32),
                prefix=f"node-{first:05}-",
                super_pod_size=workloads.SUPER_POD_NODES,
                super_pod=-(-first // workloads.SUPER_POD_NODES),
                kubelet_picks=True,
            )
            self.timeline.create("", map(manifests.csi_node, names))
        self.nodes = nodes

    def use(self, *schedulers: str, settings: Json | None = None) -> None:
        """Run only these, so that neither side pays for the other's watches."""
        if OURS not in schedulers:
            self.sandbox.product.kill()
            for name in _CARRIED_OVER:
                self.sandbox.api.delete(path_of("v1", "ConfigMap", "npusched", name))
        if PLAIN not in schedulers and self._plain:
            self._plain.kill()
        if OURS in schedulers:
            given = standard.SETTINGS | (settings or {})
            self.sandbox.product.run(replace(self._setup, settings=given))
        if PLAIN in schedulers:
            config = yaml.safe_load(self.sandbox.product.scheduler_config(self._setup))
            rates = config["clientConnection"]
            self._plain = self.sandbox.start_plain_scheduler(rates["qps"], rates["burst"])
        for scheduler in schedulers:
            # Only a decision shows that a kube-scheduler has filled its caches.
            pods = self.pods(namespace := self.submit(workloads.bare_pods(1, scheduler)))
            self.wait(lambda pods=pods: pods.running or pods.refused, f"{scheduler} to start")
            self.clear(namespace)

    def start_product(self, scheduler: str) -> None:
        """Run npusched under another scheduler name."""
        settings = standard.SETTINGS | {"schedulerNames": [scheduler]}
        self.sandbox.product.run(
            replace(self._setup, settings=settings, scheduler_names=[scheduler])
        )

    def pods(self, namespace: str) -> Pods:
        return self.timeline.pods[namespace]

    def prepare(self, jobs: Sequence[Json]) -> tuple[str, list[Json]]:
        """A new namespace with its volume, and the jobs as the standard case has them."""
        namespace = f"bench-{(number := next(self._numbers))}"
        self.sandbox.api.ensure_namespace(namespace)
        self.timeline.create(namespace, standard.volume_for(namespace))
        return namespace, list(standard.in_standard_case(jobs, number))

    def submit(self, jobs: Sequence[Json]) -> str:
        """Returns their new namespace."""
        namespace, jobs = self.prepare(jobs)
        self.timeline.create(namespace, jobs)
        return namespace

    def start(self, jobs: Sequence[Json], count: int) -> Start:
        namespace, jobs = self.prepare(jobs)
        self.settle()
        self.writes()
        before, machine = self._cpu(), usage.machine_cpu_seconds()
        pods = self.pods(namespace)
        self.timeline.create(namespace, jobs)
        self.wait(lambda: len(pods.bound) >= count, f"{count} pods to be bound")
        seconds = max(pods.bound.values()) - min(pods.created.values())
        self.wait(lambda: len(pods.running) >= count, f"{count} pods to run")
        running = time.monotonic() - min(pods.created.values())
        cpu = {name: round(used - before[name], 2) for name, used in self._cpu().items()}
        cpu["other work"] = round(usage.machine_cpu_seconds() - machine - sum(cpu.values()), 2)
        self.settle()
        return Start(namespace, seconds, running, cpu, self.writes())

    def clear(self, namespace: str) -> None:
        for kind in _OWNERS:
            self.sandbox.api.delete(path_of(*kind, namespace))
        for custom in ("batch.volcano.sh/jobs", "scheduling.volcano.sh/podgroups"):
            self.plane.erase(custom, namespace)

        def is_empty() -> bool:
            self.plane.erase("pods", namespace)  # again, in case a controller was still making some
            time.sleep(0.2)
            return not self.pods(namespace).present

        self.wait(is_empty, "pods to go")
        del self.timeline.pods[namespace]

    def reset(self) -> None:
        """Remove whatever a measure that failed has left."""
        for name, process in self.sandbox.processes.all.items():
            if name not in _PLANE:
                process.kill()
        self.timeline.rejections.clear()
        self.sandbox.nodes.heal()
        for namespace in list(self.timeline.pods):
            self.clear(namespace)

    def writes(self) -> Counter[str]:
        """The daemons' writes since the last call, Events and Leases aside, failed ones too."""
        with self.plane.audit_log.open("rb") as log:
            log.seek(self._audited)
            text = log.read().rpartition(b"\n")[0]
        self._audited += len(text) + bool(text)
        return Counter(
            f"{entry['verb']} {_written(target)}"
            for entry in map(orjson.loads, text.splitlines())
            if (target := entry["objectRef"])["resource"] not in ("events", "leases")
        )

    def wait(self, condition: Callable[..., object], what: str) -> None:
        patience = WAIT_SECONDS * max(1, round(self.nodes / 1000))
        deadline = time.monotonic() + patience
        while not condition():
            for process in self.sandbox.processes.all.values():
                if process.died:
                    raise SandboxError(f"{process.name} died:\n{process.tail()}")
            for pod, message in dict(self.timeline.rejections).items():
                raise SandboxError(f"{pod}: {message}")
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {patience} s for {what}")
            time.sleep(0.02)

    def settle(self, at_most: float = 20) -> None:
        """Let the last step's work end. The pause also outlasts a force-deleted pod's chips."""
        deadline, busy = time.monotonic() + at_most, 1.0
        while busy > QUIET_CORES and time.monotonic() < deadline:
            before = sum(self._cpu().values())
            time.sleep(0.6)
            busy = (sum(self._cpu().values()) - before) / 0.6

    def pids(self) -> dict[str, int]:
        return {name: p.pid for name, p in self.sandbox.processes.all.items() if p.pid}

    def _cpu(self) -> dict[str, float]:
        pids = self.pids() | {"bench": os.getpid()}
        return {name: usage.cpu_seconds(pid) for name, pid in pids.items()}


def _written(target: Json) -> str:
    """The resource, with the name if it is one of the ConfigMaps that there is only one of."""
    name = target.get("name", "") if target["resource"] == "configmaps" else ""
    single = name.startswith("npusched-") and name.count("-") == 1
    return f"{target['resource']}/{name if single else target.get('subresource', '')}".rstrip("/")
