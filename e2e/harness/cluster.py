"""One test's view of the shared sandbox."""

import json
import os
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.proxy import Proxy
from npu_sandbox import manifests
from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.layout import layout
from npu_sandbox.product import NPUSCHED, Setup

STATES = "/api/v1/namespaces/npusched/configmaps"
STATE_LABEL = "npusched.io/job-state=true"
POLL_SECONDS = 0.05
SLOWEST_POLL_SECONDS = 0.2
_SHARED = {"default", "kube-system", "mindx-dl", "npusched", "volcano-system"}


class Cluster:
    """A fresh namespace and no nodes.

    The daemons start at the first workload, wait or use of a daemon, so call `configure`,
    `proxy` and `standins` first. They are reused from the last test if nothing differs.

    `api` is a `npu_sandbox.client.Client`; what it creates is deleted after the test.
    `nodes` is a `npu_sandbox.control.AgentControl`: faults, load, pausing, ClusterD.
    `extender`, `operator`, `scheduler` and `plane.apiserver` have `kill()`, `stop()`,
    `start()`, `restart()`, `running` and `tail()`.
    `waived` holds the numbers of invariants that the test breaks on purpose; add "traceback"
    or "died" to allow those.
    """

    def __init__(self, sandbox, monitor, number, with_product=True):
        self.sandbox = sandbox
        self.monitor = monitor
        self.nodes = sandbox.nodes
        self.prefix = f"t{number}" if sandbox.plane else f"t{os.getpid()}-{number}"
        self.namespace = f"e2e-{self.prefix}"
        self.waived = set()
        self.created = []
        self.proxies = {}
        self.started = False
        self.api = Client(sandbox.api.endpoint)
        self.api.on_write = self._note_write
        self._with_product = with_product
        self._setup = {"scheduler_overrides": {"podMaxBackoffSeconds": 2}}
        self._node_count = 0
        processes = sandbox.processes.all.values()
        self._log_starts = {p.name: p.log.stat().st_size for p in processes if p.log.exists()}
        sandbox.api.ensure_namespace(self.namespace)
        if not with_product:
            sandbox.product.kill()

    # Setting up

    def configure(self, settings=None, **setup):
        """Choose settings and other fields of `Setup`, such as `scheduler_names`."""
        self._setup |= setup if settings is None else {"settings": settings, **setup}
        if self.started:
            self.start()

    def start(self):
        """Start whichever daemons are down or have other settings, and wait until ready."""
        self.started, setup = True, Setup(**self._setup)
        self.monitor.checker.queues = setup.settings.get("queues", {})
        self.sandbox.product.run(setup)

    def replica(self, suffix="-b"):
        """A second set of daemons, for use with `configure(leader_elect=True)`."""
        product = self.sandbox.replica(suffix)
        product.run(Setup(**self._setup | {"kubeconfigs": {}}))
        return product

    def proxy(self, daemon):
        """Send the traffic of "extender", "operator" or "kube-scheduler" through a `Proxy`."""
        if daemon not in self.proxies:
            self.proxies[daemon] = Proxy(self.plane, self.sandbox.api)
            self.configure(kubeconfigs={name: p.kubeconfig for name, p in self.proxies.items()})
        return self.proxies[daemon]

    def standins(self):
        """Install the stand-in CRDs and controller, which then stay for the session."""
        self.sandbox.start_standins()

    def prometheus(self):
        """Start Prometheus and return its URL. It takes some 5 s to find new nodes."""
        return self.sandbox.start_prometheus()

    def add_nodes(self, count, hardware="910b", **options):
        """Returns the names. Options: `super_pod_size` and the fields of `NodeSpec`."""
        if not self.sandbox.plane:  # a real node controller would give up on silent nodes
            options.setdefault("lease_seconds", 40)
        first, self._node_count = self._node_count, self._node_count + count
        return self.nodes.add(count, hardware, f"{self.prefix}-n", first, **options)

    @property
    def plane(self):
        return self.sandbox.plane or pytest.skip("needs a control plane of its own")

    @property
    def extender(self):
        return self._product().daemons["extender"]

    @property
    def operator(self):
        return self._product().daemons["operator"]

    @property
    def scheduler(self):
        return self._product().daemons["kube-scheduler"]

    # Workloads. Extra keywords go to `npu_sandbox.manifests.template`.

    def create(self, manifest):
        self._product()
        return self.api.create(manifest, self.namespace)

    def job(self, name, size=1, chips=8, labels=None, annotations=None, job_spec=None, **pod):
        """An Indexed Job."""
        meta = _meta(name, labels, annotations)
        job = manifests.indexed_job(meta, size, manifests.template(chips, **pod))
        job["spec"] |= job_spec or {}
        return self.create(job)

    def deployment(
        self, name, size=1, chips=8, labels=None, annotations=None, kind="Deployment", **pod
    ):
        """A Deployment, or with `kind` a StatefulSet."""
        meta = _meta(name, labels, annotations)
        return self.create(manifests.replicated(kind, meta, size, manifests.template(chips, **pod)))

    def pod(self, name, chips=1, labels=None, annotations=None, **pod):
        meta = _meta(name, labels, annotations)
        return self.create(manifests.bare_pod(meta, manifests.template(chips, **pod)))

    def gang(self, name, size, chips=8, labels=None, annotations=None, ranks=None, **pod):
        """Bare pods `<name>-<rank>`; `ranks` creates only some of them."""
        labels = {"npusched.io/gang": name, **(labels or {})}
        notes = {"npusched.io/gang-size": str(size), **(annotations or {})}
        return [
            self.pod(f"{name}-{rank}", chips, labels, {"hccl/rankIndex": str(rank), **notes}, **pod)
            for rank in (range(size) if ranks is None else ranks)
        ]

    def shared_volume(self, claim="data"):
        """Make a bound claim that any node can use. Returns the part of a pod's spec that does."""
        for each in manifests.shared_volume(claim, f"{self.prefix}-{claim}"):
            self.create(each)
        return manifests.claiming(claim)

    def apply(self, source):
        """Create the objects of a YAML text or Path, moved into the test's namespace."""
        text = source.read_text() if isinstance(source, Path) else source
        documents = [each for each in yaml.safe_load_all(text) if each]
        for each in documents:
            each["metadata"].pop("namespace", None)
        return [self.create(each) for each in documents]

    def path(self, item):
        """The API path of an object that `create` returned, or of a listed pod."""
        kind = item.get("apiVersion", "v1"), item.get("kind", "Pod")
        return path_of(*kind, item["metadata"].get("namespace"), item["metadata"]["name"])

    def get(self, item):
        return self.api.find(self.path(item))

    def patch(self, item, change):
        return self.api.patch(self.path(item), change)

    def delete(self, item, force=False):
        self.api.delete(self.path(item), force)

    def finish(self, pod_name, exit_code=1):
        """End a running pod: Failed, or Succeeded with exit code 0."""
        self.nodes.finish_pod(self.namespace, pod_name, exit_code)

    def crash(self, pod_name, exit_code=1):
        """End a pod's containers. Under `OnFailure` or `Always` they restart in place."""
        self.nodes.crash_pod(self.namespace, pod_name, exit_code)

    # Reading

    def pods(self, name=""):
        """The pods called `name` or `<name>-...`."""
        found = self.api.items(path_of("v1", "Pod", self.namespace))
        return [p for p in found if not name or f"{p['metadata']['name']}-".startswith(f"{name}-")]

    def bound(self, name=""):
        return [pod for pod in self.pods(name) if pod["spec"].get("nodeName")]

    def layout(self, name=""):
        """Rank -> Seat(node, chips, block, pod, uid), for running pods."""
        return layout(self.pods(name))

    def refusals(self, name=""):
        """The messages in the PodScheduled conditions of waiting pods, as one text."""
        conditions = (c for pod in self.pods(name) for c in pod["status"].get("conditions", []))
        return "\n".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")

    def events(self, name="", reason=None):
        """Events about objects whose name starts with `name`."""
        return [
            event
            for event in self.api.items(path_of("v1", "Event", self.namespace))
            if event["involvedObject"].get("name", "").startswith(name)
            and reason in (None, event.get("reason"))
        ]

    def config_map(self, namespace, name, key):
        """One key, parsed as JSON; None if it is absent."""
        found = self.api.find(path_of("v1", "ConfigMap", namespace, name)) or {}
        return json.loads(found.get("data", {}).get(key) or "null")

    def records(self, name):
        """The job's entry in job-reschedule-reason, or None."""
        key = "recent-reschedule-records"
        return self._entry(name, self.config_map("mindx-dl", "job-reschedule-reason", key))

    def budget(self, name):
        """The job's entry in remain-retry-times, or None."""
        key = "remain-retry-times"
        return self._entry(name, self.config_map("volcano-system", "vcjob-fault-npu-cm", key))

    def fault_nodes(self):
        found = self.config_map("volcano-system", "vcjob-fault-npu-cm", "fault-node") or []
        return {e["NodeName"]: e for e in found if e["NodeName"].startswith(f"{self.prefix}-")}

    def state(self, name):
        """The operator's stored state of the job, or None."""
        found = self.api.items(STATES, labelSelector=STATE_LABEL)
        states = [json.loads(each["data"]["state.json"]) for each in found]
        return self._entry(name, {state["job_id"]: state for state in states})

    def url(self, daemon):
        return self._product().urls[daemon]

    def metric(self, daemon, name, **labels):
        """The sum of the samples that match."""
        families = text_string_to_metric_families(Client(self.url(daemon)).get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def log(self, name):
        """What a process has logged during this test."""
        log = self.sandbox.processes.all[name].log
        data = log.read_bytes() if log.exists() else b""
        return data[self._log_starts.get(name, 0) :].decode(errors="replace")

    def cli(self, *arguments, check=True):
        """Run `npusched` against this cluster; returns the CompletedProcess."""
        return self._run([*NPUSCHED, *arguments], check)

    def says(self, words, *arguments):
        """Wait until `npusched` prints the words: what the daemons publish follows their Events."""
        __tracebackhide__ = True

        def printed():
            text = self.cli(*arguments, check=False).stdout
            return words in text and text

        return self.wait(printed, f"`npusched {' '.join(map(str, arguments))}` to say {words!r}")

    def shows(self, condition, *arguments):
        """Wait until the JSON that `npusched` prints meets the condition, and return it."""
        __tracebackhide__ = True

        def printed():
            view = json.loads(self.cli(*arguments, "-o", "json", check=False).stdout)
            return condition(view) and view

        return self.wait(printed, f"the answer of `npusched {' '.join(map(str, arguments))}`")

    def tool(self, program, *arguments, check=True):
        """Run the real `kubectl` or `helm`."""
        self.monitor.excuse(self.namespace)
        return self._run([self.sandbox.binaries.path(program), *arguments], check)

    # Waiting

    def wait(self, condition, what="", timeout=30):
        """Return the condition's first true value."""
        __tracebackhide__ = True
        self._product()
        began = time.monotonic()
        while not (value := condition()):
            dead = [p.name for p in self.sandbox.processes.all.values() if p.died]
            if dead and "died" not in self.waived:
                pytest.fail(f"{', '.join(dead)} died\n{self.describe()}")
            if (waited := time.monotonic() - began) > timeout:
                pytest.fail(f"waited {timeout} s for {what or 'a condition'}\n{self.describe()}")
            # A long wait asks less often, since each question costs the API server CPU.
            time.sleep(min(max(waited / 10, POLL_SECONDS), SLOWEST_POLL_SECONDS))
        return value

    def stays(self, condition, seconds=2, what=""):
        __tracebackhide__ = True
        self._product()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not condition():
                pytest.fail(f"{what or 'the condition'} did not hold\n{self.describe()}")
            time.sleep(POLL_SECONDS)

    def running(self, name, size=1, replacing=None, timeout=30):
        """Wait until `size` pods run, none of them from the layout `replacing`. Returns theirs."""
        __tracebackhide__ = True
        old = {seat.uid for seat in (replacing or {}).values()}

        def ready():
            seats = self.layout(name)
            return len(seats) == size and old.isdisjoint(s.uid for s in seats.values()) and seats

        return self.wait(ready, f"{size} pods of {name} to run", timeout)

    def describe(self):
        lines = ["--- pods"]
        try:
            for pod in self.pods()[:40]:
                meta, status = pod["metadata"], pod["status"]
                where = pod["spec"].get("nodeName", "-")
                leaving = "terminating" * ("deletionTimestamp" in meta)
                detail = f"{leaving} {status.get('message', '')} {meta.get('annotations', {})}"
                lines.append(f"{meta['name']} {status['phase']} {where} {detail[:300]}")
            lines.append("--- events")
            for event in self.events()[-25:]:
                about = event["involvedObject"].get("name")
                lines.append(f"{about} {event.get('reason')}: {event.get('message')}")
        except (OSError, ApiError) as error:
            lines.append(f"the API server did not answer: {error}")
        for name, process in self.sandbox.processes.all.items():
            if process.died or not name.startswith(("etcd", "kube-api", "kube-controller")):
                tail = self.log(name).splitlines()[-8 if name.startswith("kube-") else -25 :]
                lines += [f"--- {process.log}", *tail] if tail else []
        return "\n".join(lines)

    def _product(self):
        if self._with_product and not self.started:
            self.start()
        return self.sandbox.product

    def _entry(self, name, by_job_id):
        stem = f"{self.namespace}/{name}-"
        return next((v for key, v in (by_job_id or {}).items() if f"{key}-".startswith(stem)), None)

    def _run(self, command, check):
        env = {**os.environ, "KUBECONFIG": str(self.sandbox.kubeconfig), "COLUMNS": "200"}
        env["KUBECACHEDIR"] = str(self.sandbox.folder / "kubectl")
        done = self.sandbox.processes.run(command, env)
        assert not (check and done.returncode), f"{done.args} failed:\n{done.stdout}{done.stderr}"
        return done

    def _note_write(self, method, path, body):
        if method == "POST" and path.endswith("s") and "name" in body.get("metadata", {}):
            if not (path.endswith("/namespaces") and body["metadata"]["name"] in _SHARED):
                self.created.append(f"{path}/{body['metadata']['name']}")
        elif "/namespaces/" in path and "/configmaps" not in path:
            self.monitor.excuse(path.split("/namespaces/")[1].split("/")[0])


def _meta(name, labels, annotations):
    return {"name": name, "labels": labels or {}, "annotations": annotations or {}}
