"""A 910B node: its kubelet, its device plugin, and what the node controller makes of them."""

import json
import math
from dataclasses import dataclass

from tests.system.models.api_server import is_finished, is_terminating, key_of
from tests.system.models.patches import Refused, dig
from tests.system.virtual_time import EPOCH, later, now, timestamp

NPU = "huawei.com/Ascend910"
USUAL, OTHER = "910b-module-x8", "other-x8"  # hardware kinds, of two chip families
EVEN = "even"  # a pool: the nodes with even numbers
CHIPS = 8
CONSUMED = "18446744073709551615"
ADMIT_SECONDS = 0.3
REPORT_SECONDS = 1.0  # until the plugin's ConfigMap shows a change
STATUS_SECONDS = 4.0  # until the Node does
LEASE_SECONDS = 10
SILENCE_SECONDS = 45  # until the node controller gives up on a kubelet
LEAST_GRACE = 2


def chips_asked(pod):
    return int(dig(pod["spec"]["containers"][0], "resources", "limits", NPU) or 0)


def cpus_asked(pod):
    return int(dig(pod["spec"]["containers"][0], "resources", "limits", "cpu") or 0)


def reaches_volumes(server, pod, node):
    """Every volume of a script names its nodes, and has the name of its claim."""
    for volume in pod["spec"].get("volumes", ()):
        found = server.find("persistentvolumes", ("", volume["persistentVolumeClaim"]["claimName"]))
        terms = dig(found, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
        if not terms or node not in terms[0]["matchExpressions"][0]["values"]:
            return False
    return True


def chips_given(pod):
    names = dig(pod, "metadata", "annotations", NPU) or ""
    return {int(name.rpartition("-")[2]) for name in names.split(",") if name}


def seconds(pod, name, default):
    """How a pod behaves, in the annotations that the sandbox's nodes read too."""
    notes = pod["metadata"].get("annotations", {})
    return float(notes.get(f"sandbox.npusched.io/{name}-seconds", default))


def _names(chips):
    return ",".join(f"Ascend910-{chip}" for chip in sorted(chips))


@dataclass
class Container:
    pod: dict
    chips: frozenset = frozenset()  # those that it has open
    admitted: bool = False
    grace: int | None = None  # once it has been told to stop
    restarts: int = 0
    expired: bool = False  # it is past its pod's deadline
    hung: bool = False


class Kubelet:
    """It learns of pods from the API server, except while the node is dead."""

    def __init__(self, server, name, number, started, other=False):
        """`started(kubelet, container)` is called when a container is about to open its chips."""
        self._server, self.name, self._started = server, name, started
        self.containers = {}  # by pod UID
        self.faults = {}  # `dead`, `not-ready`, `plugin` or a chip's number -> since when
        self._missed, self._report_due = [], False
        self._lists_free_chips = number % 2 == 1  # the plugin is retiring that list
        labels = {"accelerator-type": "module-910b-8", "kubernetes.io/hostname": name}
        labels |= {"kind": OTHER if other else USUAL, "parity": str(number % 2)}
        labels |= {"accelerator-type": OTHER, "servertype": "Ascend910A3"} if other else {}
        self.kind, self.pools = labels["kind"], {labels["kind"], *([] if number % 2 else [EVEN])}
        status = {
            "addresses": [{"type": "InternalIP", "address": f"10.0.0.{number}"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3", "bootID": "first"},
        }
        meta = {"name": name, "labels": labels}
        self._node = server.create("nodes", {"metadata": meta, "spec": {}, "status": status})
        meta = {"name": name, "namespace": "kube-node-lease"}
        self._lease = server.create("leases", {"metadata": meta})
        meta = {"name": f"mindx-dl-deviceinfo-{name}", "namespace": "kube-system"}
        meta["labels"] = {"mx-consumer-cim": "true"}
        self._config_map = server.create("configmaps", {"metadata": meta})
        self._write_node()
        self._report()
        self._renew()

    @property
    def broken(self):
        return {fault for fault in self.faults if isinstance(fault, int)}

    def set_fault(self, fault, present):
        if present == (fault in self.faults):
            return
        if present:
            self.faults[fault] = now()
        else:
            del self.faults[fault]
        self._report_soon()
        slow = SILENCE_SECONDS if present and fault == "dead" else 0
        later(slow if fault in ("dead", "not-ready") else STATUS_SECONDS, self._write_node)
        missed, self._missed = self._missed, []
        for call in missed:
            self._after(0, *call)

    def set_hung(self, container, hung):
        if container.hung != hung:
            container.hung = hung
            self._report_soon()

    def pod_changed(self, change):
        self._after(0.005, self._learn, change.item, change.new is None)

    def end(self, pod, code):
        """End a pod's container. Under `Always` the kubelet starts it again."""
        container = self.containers.get(pod["metadata"]["uid"])
        if not container or not container.chips or "dead" in self.faults:
            return False
        ended = {"terminated": {"exitCode": code, "finishedAt": timestamp()}}
        if pod["spec"]["restartPolicy"] == "Always" and container.grace is None:
            container.restarts += 1
            restarted = {"restartCount": container.restarts, "lastState": ended}
            self._write(pod, containerStatuses=[restarted])
        else:
            container.chips = frozenset()
            self._write(pod, False, phase="Failed" if code else "Succeeded")
            self._write(pod, containerStatuses=[{"state": ended}])
            self._report_soon()
        return True

    def _after(self, delay, function, *arguments):
        def call():
            if "dead" in self.faults:
                self._missed.append((function, *arguments))
            else:
                function(*arguments)

        later(delay, call)

    def _learn(self, pod, gone):
        uid = pod["metadata"]["uid"]
        if uid not in self.containers:
            if is_finished(pod):
                return
            self.containers[uid] = Container(pod)
            self._after(ADMIT_SECONDS, self._admit, self.containers[uid])
        container = self.containers[uid]
        # The first deletion fixes the grace period. A later one only removes the object.
        if container.grace is None and (gone or is_terminating(pod)):
            container.grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
            if container.admitted:
                self._terminate(container)
        if pod["spec"].get("activeDeadlineSeconds") and not container.expired:
            container.expired = True  # the only deadline that scripts meet is that of one second
            grace = pod["spec"].get("terminationGracePeriodSeconds", 30)
            self._after(1 + min(seconds(pod, "terminate", 0), grace), self.end, pod, 143)
        if gone:
            self._report_soon()

    def _admit(self, container):
        pod, container.admitted = container.pod, True
        chips, others = chips_given(pod), self.containers.values()
        in_use = sum(len(each.chips) for each in others if self._exists(each.pod))
        if "plugin" in self.faults or in_use + len(chips) > CHIPS - len(self.broken):
            self._write(pod, phase="Failed", reason="UnexpectedAdmissionError")
        else:
            self._started(self, pod)
            container.chips = frozenset(chips)
            notes = {"predicate-time": CONSUMED, "huawei.com/AscendReal": _names(chips)}
            self._server.patch("pods", pod, {"metadata": {"annotations": notes}})
            self._write(pod, False, phase="Running")
            self._after(
                seconds(pod, "ready", 0), lambda: container.chips and self._write(pod, True)
            )
            if (run := seconds(pod, "run", math.inf)) < math.inf:
                self._after(run, lambda: container.grace is None and self.end(pod, 0))
            self._report_soon()
        if container.grace is not None:
            self._terminate(container)

    def _terminate(self, container):
        chosen, grace = seconds(container.pod, "terminate", 0), max(container.grace, LEAST_GRACE)
        delay = min(chosen, grace) if container.chips else 0
        self._after(delay + 0.05, self._remove, container, 143 if chosen <= grace else 137)

    def _remove(self, container, code):
        self.end(container.pod, code)
        try:
            self._server.delete("pods", key_of(container.pod), 0, container.pod["metadata"]["uid"])
        except Refused as error:
            assert error.status in (404, 409)

    def _exists(self, pod):
        found = self._server.find("pods", key_of(pod))
        return found and found["metadata"]["uid"] == pod["metadata"]["uid"]

    def _write(self, pod, ready=None, **status):
        if ready is not None:
            status["conditions"] = [{"type": "Ready", "status": str(ready)}]
        self._server.patch("pods", pod, {"status": status})

    def _renew(self):
        if "dead" not in self.faults:
            self._server.patch("leases", self._lease, {"spec": {"renewTime": timestamp(".0")}})
        later(LEASE_SECONDS, self._renew)

    def _write_node(self):
        if "dead" in self.faults and now() < self.faults["dead"] + SILENCE_SECONDS:
            return
        ready = "Unknown" if "dead" in self.faults else str("not-ready" not in self.faults)
        usable = 0 if "plugin" in self.faults else CHIPS - len(self.broken)
        status = {
            "capacity": {NPU: str(CHIPS)},
            "allocatable": {NPU: str(usable), "pods": "110", "cpu": "64"},
        }
        known = dig(self._server.get("nodes", ("", self.name)), "status", "conditions")
        if not known or known[0]["status"] != ready:
            condition = {"type": "Ready", "status": ready, "lastTransitionTime": timestamp()}
            status["conditions"] = [condition]
        taint = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
        spec = {"taints": None if ready == "True" else [taint]}
        self._server.patch("nodes", self._node, {"spec": spec, "status": status})

    def _report_soon(self):
        if not self._report_due:
            self._report_due = True
            self._after(REPORT_SECONDS, self._report)

    def _report(self):
        """The free list follows pod objects, and not containers."""
        self._report_due = False
        if "plugin" in self.faults:
            return
        used = {
            c for each in self.containers.values() if self._exists(each.pod) for c in each.chips
        }
        free = {NPU: _names(set(range(CHIPS)) - used - self.broken)}
        lists = {
            **(free if self._lists_free_chips else {}),
            f"{NPU}-Unhealthy": _names(self.broken),
            f"{NPU}-NetworkUnhealthy": "",
        }
        if hung := sorted(c for each in self.containers.values() if each.hung for c in each.chips):
            fault = {"fault_code": "200001002", "fault_handling": "NotHandleFault"}
            lists[f"{NPU}-Fault"] = json.dumps([fault | {"npu_name": _names([c])} for c in hung])
        report = {"DeviceInfo": {"DeviceList": lists, "UpdateTime": int(EPOCH + now())}}
        change = {"data": {"DeviceInfoCfg": json.dumps(report)}}
        self._server.patch("configmaps", self._config_map, change)
