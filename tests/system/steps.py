"""What users, administrators and hardware do in a script.

`Steps` needs only a few primitives from its `site`, so the same script runs on the simulation and
on the sandbox. A step that finds nothing to act on does nothing, so any step can be left out.
"""

import json
from dataclasses import dataclass, field

from npu_sandbox import manifests
from tests.system.models.api_server import is_live, key_of, node_of
from tests.system.models.kubelet import EVEN, OTHER, USUAL, chips_given

QUEUE = "npusched.io/queue"
USER = "npusched.io/user"
MIXED = {
    "hardware": [{"name": OTHER, "chips": 8, "acceleratorType": OTHER}],
    "pools": {EVEN: {"nodeSelector": {"parity": "0"}}},
}
PRIORITIES = {"low": -10, "high": 100}


@dataclass(frozen=True, init=False)
class Step:
    """A call of a method of `Steps`, or else of the cluster that plays the script."""

    name: str
    arguments: tuple
    options: dict

    def __init__(self, name, /, *arguments, **options):
        vars(self).update(name=name, arguments=arguments, options=options)

    def __repr__(self):
        words = [*map(repr, (self.name, *self.arguments))]
        words += (f"{key}={value!r}" for key, value in self.options.items())
        return f"Step({', '.join(words)})"


@dataclass(frozen=True)
class Script:
    nodes: int  # of eight chips each
    steps: list
    settings: dict = field(default_factory=dict)
    others: int = 0  # so many of the last nodes are of the kind OTHER


def workload_of(name):
    """The workload of a pod's name or a gang's id. Workloads have no hyphen in their names."""
    return name.rpartition("/")[2].partition("-")[0]


def rank_of(pod):
    return int(pod["metadata"]["annotations"]["hccl/rankIndex"])


def _labels(queue=None, faults=None, retries=0, preemptible=False, movable=False, **more):
    labels = {
        QUEUE: queue,
        "fault-scheduling": faults,
        "fault-retry-times": retries and str(retries),
        "npusched.io/preemptible": preemptible and "true",
        "npusched.io/movable": movable and "true",
        "npusched.io/time-limit": more.get("limit") and f"{more['limit']}s",
        "npusched.io/spares": more.get("spares") and str(more["spares"]),
        "npusched.io/hang-timeout": more.get("hang") and f"{more['hang']}s",
        USER: more.get("user"),
        "elastic-scheduling": more.get("elastic") and "on",
        "pod-rescheduling": more.get("partial") and "on",
    }
    return {key: value for key, value in labels.items() if value}


def _template(chips, priority=None, **options):
    timings = {name: options.get(name) for name in ("run", "terminate", "ready")}
    notes = {f"sandbox.npusched.io/{k}-seconds": str(v) for k, v in timings.items() if v}
    spec = {"priorityClassName": priority} if priority else {}
    spec |= manifests.claiming(options["claim"]) if options.get("claim") else {}
    spec |= {"nodeSelector": {"kind": options["on"]}} if options.get("on") else {}
    template = manifests.template(chips, pod_annotations=notes, spec=spec)
    if cpus := options.get("cpus"):
        template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = str(cpus)
    return template


def node_check(seconds, **settings):
    """Settings for a check that passes after so long. Its pods are the workload `check`."""
    return {"nodeCheck": {"template": _template(0, run=seconds)} | settings}


class Steps:
    def __init__(self, site):
        self._site, self.workloads, self._versions = site, {}, 0
        self._steering, self._steering_map = {"version": 1, "bookings": []}, None

    def current(self, name):
        return self._site.get(self.workloads[name])

    def all_pods(self, name):
        return [pod for pod in self._site.pods() if workload_of(key_of(pod)[1]) == name]

    def pods(self, name):
        """The workload's live pods that have a node, by rank."""
        pods = self.all_pods(name)
        return sorted((pod for pod in pods if node_of(pod) and is_live(pod)), key=rank_of)

    def running(self, name):
        return [pod for pod in self.pods(name) if pod["status"]["phase"] == "Running"]

    def _pod(self, name, position):
        pods = self.running(name)
        return [pods[position % len(pods)]] if pods else []

    def _change(self, name, change):
        if name in self.workloads:
            self._site.patch(self.workloads[name], change)

    def job(self, name, pods=1, chips=8, **options):
        meta = {"name": name, "labels": _labels(**options)}
        job = manifests.indexed_job(meta, pods, _template(chips, **options))
        job["spec"]["completions"] = options.get("trials", pods)
        if group := options.get("group"):
            job["spec"]["template"]["spec"]["schedulingGroup"] = {"podGroupName": group}
        self.workloads[name] = self._site.create(job, options.get("queue"))

    def volume(self, name, *nodes, queue=None):
        """A claim of this name, bound to a volume that only these nodes can use."""
        names = [self._site.node_names[number] for number in nodes]
        hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": names}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}}
        for each in manifests.shared_volume(name, name, nodeAffinity=affinity):
            self._site.create(each, queue)

    def cpu_ceiling(self, queue, cpus):
        head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
        body = {"metadata": {"name": queue}, "spec": {"capability": {"cpu": cpus}}}
        self._site.create(head | body, None)

    def pod_group(self, name, minimum=0, key=None, queue=None):
        """Kubernetes' own, which only the simulation serves. The job of this name controls it."""
        spec = {"schedulingPolicy": {"gang": {"minCount": minimum}} if minimum else {"basic": {}}}
        if key:
            spec["schedulingConstraints"] = {"topology": [{"key": key}]}
        meta = {"name": name}
        if job := self.workloads.get(name):
            ref = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
            meta["ownerReferences"] = [ref | {"name": name, "uid": job["metadata"]["uid"]}]
        head = {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup"}
        self._site.create(head | {"metadata": meta, "spec": spec}, queue)

    def service(self, name, replicas=1, chips=8, kind="Deployment", surge=1, **options):
        """Without a `surge`, a Deployment's rollout first stops an old pod."""
        meta = {"name": name, "labels": _labels(**options)}
        service = manifests.replicated(kind, meta, replicas, _template(chips, **options))
        if kind == "Deployment":
            limits = {"maxSurge": surge, "maxUnavailable": 1 - surge}
            service["spec"]["strategy"] = {"rollingUpdate": limits}
        self.workloads[name] = self._site.create(service, options.get("queue"))

    def budget(self, name, available):
        if service := self.workloads.get(name):
            spec = {"minAvailable": available, "selector": {"matchLabels": {"app": name}}}
            head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
            budget = head | {"metadata": {"name": name}, "spec": spec}
            self._site.create(budget, service["metadata"].get("labels", {}).get(QUEUE))

    def delete(self, name):
        if workload := self.workloads.pop(name, None):
            self._site.delete(workload)

    def scale(self, name, replicas):
        self._change(name, {"spec": {"replicas": replicas}})

    def rollout(self, name, ready=0):
        self._versions += 1
        notes = {"version": str(self._versions), "sandbox.npusched.io/ready-seconds": str(ready)}
        self._change(name, {"spec": {"template": {"metadata": {"annotations": notes}}}})

    def relabel(self, name, queue):
        self._change(name, {"metadata": {"labels": {QUEUE: queue}}})

    def finish(self, name):
        for pod in self.running(name):
            self._site.end(pod, 0)

    def crash(self, name, position=0):
        for pod in self._pod(name, position):
            self._site.end(pod, 1)

    def delete_pod(self, name, position=0, force=False):
        for pod in self._pod(name, position):
            self._site.delete(pod, force)

    def delete_pod_twice(self, name, position=0):
        """Gracefully and then by force, which leaves its container running."""
        for pod in self._pod(name, position):
            self._site.delete(pod)
            self._site.delete(pod, True)

    def move(self, name, position=0):
        for pod in self._pod(name, position):
            notes = {"npusched.io/move": pod["metadata"]["uid"]}
            self._site.patch(pod, {"metadata": {"annotations": notes}})

    def restart_job(self, name, avoid=None):
        """`avoid` is the position of a pod whose node the gang is to leave."""
        nodes = [] if avoid is None else [*map(node_of, self._pod(name, avoid))]
        for pod in self._pod(name, 0):
            notes = {"npusched.io/restart": ",".join([pod["metadata"]["uid"], *nodes])}
            self._site.patch(pod, {"metadata": {"annotations": notes}})

    def _node(self, where):
        """`where` is a node's number, or a workload whose last pod is on the node."""
        if isinstance(where, int):
            return [(self._site.node_names[where], 0)]
        return [(node_of(pod), min(chips_given(pod))) for pod in self._pod(where, -1)]

    def fault(self, where, kind="chip"):
        for node, chip in self._node(where):
            self._site.fault(node, kind, chip)

    def heal(self, node=None):
        for name in self._site.node_names if node is None else [self._site.node_names[node]]:
            self._site.heal(name)

    async def flap(self, where, times, seconds=4):
        for node, _ in self._node(where):
            for _ in range(times):
                self._site.fault(node, "not-ready", 0)
                await self._site.wait(seconds)
                self._site.heal(node)
                await self._site.wait(seconds)

    async def report_code(self, number, code):
        """NodeD lists the code for 5 s, and still calls the node healthy."""
        fault = {"FaultLevel": "NotHandleFault", "FaultCode": [code]}
        info = {"NodeInfo": {"NodeStatus": "Healthy", "FaultDevList": [fault]}}
        name = f"mindx-dl-nodeinfo-{self._site.node_names[number]}"
        meta = {"name": name, "labels": {"mx-consumer-cim": "true"}}
        report = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}
        stored = self._site.create(report | {"data": {"NodeInfo": json.dumps(info)}}, "mindx-dl")
        await self._site.wait(5)
        self._site.delete(stored)

    def suspect(self, where, reason="slow"):
        for node, _ in self._node(where):
            self._site.patch_node(
                node, {"metadata": {"annotations": {"npusched.io/suspect": reason}}}
            )

    def drain(self, where):
        for node, _ in self._node(where):
            labels = {"npusched.io/drain": "1", "npusched.io/cordoned": "true"}
            change = {"metadata": {"labels": labels}, "spec": {"unschedulable": True}}
            self._site.patch_node(node, change)

    def plan_drain(self, where, seconds):
        for node, _ in self._node(where):
            labels = {"npusched.io/drain": str(int(self._site.time() + seconds))}
            self._site.patch_node(node, {"metadata": {"labels": labels}})

    def _steer(self, **change):
        """Writes what the commands would, but without their checks."""
        data = {"steering.json": json.dumps(self._steering | change)}
        if self._steering_map:
            self._site.patch(self._steering_map, {"data": data})
        else:
            head = {"apiVersion": "v1", "kind": "ConfigMap"}
            body = {"metadata": {"name": "npusched-steering"}, "data": data}
            self._steering_map = self._site.create(head | body, "npusched")
        self._steering |= change

    def reserve(self, name, queue, count, at, seconds, pool=USUAL):
        start = self._site.time() + at
        booking = {"name": name, "queue": queue, "count": count, "pool": pool}
        others = [each for each in self._steering["bookings"] if each["name"] != name]
        self._steer(bookings=[*others, booking | {"start": start, "end": start + seconds}])

    def unreserve(self):
        if self._steering["bookings"]:
            self._steer(bookings=[])

    def top(self, name):
        pods = [pod for pod in self.all_pods(name) if is_live(pod) and not node_of(pod)]
        if pods and (job := self.workloads.get(name)):
            workload = f"{key_of(job)[0]}/{name}-{job['metadata']['uid']}"
            uids = [pod["metadata"]["uid"] for pod in pods]
            self._steer(tops=[{"workload": workload, "pods": uids, "at": self._site.time()}])

    def pause(self):
        self._steer(pause={"at": self._site.time()})

    def resume(self):
        if self._steering.get("pause"):
            self._steer(pause=None)

    def undrain(self):
        labels = {"npusched.io/drain": None, "npusched.io/cordoned": None}
        for node in self._site.node_names:
            change = {"metadata": {"labels": labels}, "spec": {"unschedulable": None}}
            self._site.patch_node(node, change)
