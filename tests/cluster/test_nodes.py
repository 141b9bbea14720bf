"""Which chips of a node are free, as pods end, vanish and are rejected."""

import json

import pytest

from npu_cluster.clock import Clock
from npu_cluster.decode.annotations import write_chips
from npu_cluster.settings import Settings
from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.hardware.selection import build_of, is_guessed, own_kind
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.requests import request_for
from tests.cluster.objects import NPU, new_cache, pod
from tests.extender.driver import Extender

SCHEDULED = [{"type": "PodScheduled", "status": "True"}]


class OneNode:
    def __init__(self, monkeypatch, kubelet="v1.34.3", listed=None, chips=8, labels=None):
        self.now, self.kubelet, self.chips, self.labels = 1000.0, kubelet, chips, labels or {}
        monkeypatch.setattr(Clock, "now", lambda _: self.now)
        self.cache = new_cache()
        self.status()
        self.report(listed)

    def status(self, ready="True", boot="first"):
        status = {
            "allocatable": {NPU: str(self.chips)},
            "conditions": [{"type": "Ready", "status": ready}],
            "nodeInfo": {"kubeletVersion": self.kubelet, "bootID": boot},
        }
        meta = {"name": "n", "labels": self.labels}
        self.cache.inventory.learn_node({"metadata": meta, "status": status})

    def report(self, listed, faults=(), super_pod=-2):
        lists = {f"{NPU}-Unhealthy": "", f"{NPU}-Fault": json.dumps(faults)}
        lists |= {} if listed is None else {NPU: write_chips(NPU, listed, "")}
        text = json.dumps({"DeviceInfo": {"DeviceList": lists}, "SuperPodID": super_pod})
        meta = {"name": "mindx-dl-deviceinfo-n", "namespace": "kube-system"}
        self.cache.reports.apply({"metadata": meta, "data": {"DeviceInfoCfg": text}}, self.now)

    def pod(self, phase="Running", deletion=None, **status):
        notes = {NPU: "Ascend910-0,Ascend910-1", "predicate-time": "1"}
        spec = {"nodeName": "n", "terminationGracePeriodSeconds": 30}
        item = pod("a", 2, phase, spec, annotations=notes)
        item["status"] |= {"conditions": SCHEDULED, **status}
        if deletion is not None:
            item["metadata"] |= {"deletionTimestamp": "2001-01-01T00:00:00Z"}
            item["metadata"]["deletionGracePeriodSeconds"] = deletion
        self.cache.learn_pod(item)
        return item["metadata"]["uid"]

    @property
    def node(self):
        return self.cache.nodes()["n"]

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.cache.inventory.tick(self.now)

    def seconds_until_free(self):
        start = self.now
        while self.node.free != 0xFF and self.now < start + 200:
            self.wait(1)
        return self.now - start


# The deletions seen, the seconds until the object goes, the kubelet, and the seconds kept after.
VANISHING = {
    "by force": ([0], 0, "v1.34.3", 5),
    "by force, on an older kubelet": ([0], 0, "v1.28.2-eks", 33),
    "by force, in the middle of its grace period": ([30, 0], 10, "v1.34.3", 23),
    "by force, after a short grace period": ([1, 0], 1, "v1.28.2", 4),
    "by force, long after its grace period": ([30, 0], 45, "v1.34.3", 60),
    "unseen": ([], 0, "v1.34.3", 33),
}


@pytest.mark.parametrize(
    ("deletions", "later", "kubelet", "kept"), VANISHING.values(), ids=VANISHING
)
def test_chips_are_kept_until_the_containers_must_have_ended(
    monkeypatch, deletions, later, kubelet, kept
):
    one = OneNode(monkeypatch, kubelet)
    uid = one.pod()
    for grace in deletions:
        one.pod(deletion=grace)
    one.wait(later)
    one.cache.forget_pod(uid)
    assert one.node.draining == 0b11
    assert one.seconds_until_free() == kept


@pytest.mark.parametrize(("boot", "kept"), [("first", 33), ("second", 1)])
def test_the_wait_starts_when_a_silent_node_returns_unless_it_rebooted(monkeypatch, boot, kept):
    one = OneNode(monkeypatch)
    one.pod()
    one.status("Unknown")
    one.cache.forget_pod(one.pod(deletion=0))
    one.wait(500)
    one.status(boot=boot)
    assert one.seconds_until_free() == kept


@pytest.mark.parametrize("listed", [None, 0xFC])
def test_chips_are_free_once_the_kubelet_says_that_the_pod_has_ended(monkeypatch, listed):
    one = OneNode(monkeypatch, listed=listed)
    one.pod()
    assert one.node.free == 0xFC
    one.pod("Succeeded")
    assert one.node.free == 0xFF


@pytest.mark.parametrize(("later", "free"), [(1, 0xFF), (11, 0xFC)])
def test_a_late_report_from_while_a_pod_ran_does_not_take_its_chips(monkeypatch, later, free):
    one = OneNode(monkeypatch, listed=0xFF)  # from before the pod began
    one.pod()
    one.pod("Failed")
    assert one.node.free == 0xFF
    one.wait(later)
    assert one.node.free == 0xFF
    one.report(0xFC)
    assert one.node.free == free


def test_a_free_list_still_tells_of_other_processes(monkeypatch):
    one = OneNode(monkeypatch, listed=0x7C)
    one.pod()
    one.cache.forget_pod(one.pod(deletion=0))
    one.wait(20)
    assert (one.node.free, one.node.draining) == (0x7C, 0b11)
    one.report(0x7F)
    one.wait(1)
    assert (one.node.free, one.node.draining) == (0x7F, 0)


@pytest.mark.parametrize("level", ["PreSeparateNPU", "FreeRestartNPU"])
def test_a_chip_that_the_plugin_will_withdraw_is_not_given_out_again(monkeypatch, level):
    one = OneNode(monkeypatch)
    one.pod()
    one.report(None, [{"npu_name": "Ascend910-1", "fault_handling": level}])
    one.pod("Succeeded")
    assert one.node.free == 0xFD


def plugin_pod(one, ready=True, restarts=0, namespace="kube-system"):
    item = pod(
        "plugin", 0, "Running", {"nodeName": "n"}, labels={"name": "ascend-device-plugin-ds"}
    )
    item["metadata"]["namespace"] = namespace
    item["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
    item["status"]["containerStatuses"] = [{"restartCount": restarts}]
    one.cache.learn_pod(item)


SIGNS = {
    "a rejected pod": lambda one: one.pod("Failed", reason="UnexpectedAdmissionError"),
    "too few NPUs": lambda one: one.pod("Failed", reason=f"OutOf{NPU}"),
    "the plugin stops": lambda one: plugin_pod(one, ready=False),
    "the plugin has restarted": lambda one: plugin_pod(one, restarts=1),
}


@pytest.mark.parametrize("sign", SIGNS.values(), ids=SIGNS)
def test_a_node_is_withheld_until_its_status_can_show_a_restart(monkeypatch, sign):
    one = OneNode(monkeypatch)
    one.pod("Pending")
    plugin_pod(one)
    assert not one.node.withheld
    sign(one)
    assert "restarting" in one.node.withheld
    one.wait(11)
    assert not one.node.withheld


def test_a_tenant_cannot_pose_as_the_plugin(monkeypatch):
    one = OneNode(monkeypatch)
    plugin_pod(one, namespace="ml")
    plugin_pod(one, ready=False, namespace="ml")
    assert not one.node.withheld


# servertype, the chip's name, chips, the super-pod; the kind, and whether it is a guess.
KINDS = [
    ("Ascend910B-20", "910B3", 8, -2, "910b-module-x8", False),
    ("", "910B4-1", 8, -2, "910b-module-x8", False),
    ("Ascend910B-24", "", 16, -2, "910b-module-x16", False),
    ("Ascend910B-20", "A2G3", 2, -2, "910b-card-x2", False),
    ("Ascend910B-20", "910B3", 6, -2, "910b-module-x8", True),
    ("Ascend910-32", "910B", 8, -2, "910-module-x8", False),
    ("Ascend910-32", "910ProB", 4, -2, "910-half-x4", False),
    ("Ascend910-32", "910B2", 8, -2, "910b-module-x8", False),
    ("Ascend910A3-24", "Ascend910", 16, 3, "a3-super-pod", False),
    ("Ascend910A3-24", "910_9391", 8, 0, "a3-super-pod-x8", False),
    ("", "910_9382", 16, -2, "a3-x16", False),
    ("Ascend910A3-20", "910_9362", 8, -2, "a3-x8", False),
    ("", "", 8, -2, "910-module-x8", True),
    ("", "", 16, 0, "a3-super-pod", True),
]


@pytest.mark.parametrize(("server", "chip", "chips", "super_pod", "kind", "guess"), KINDS)
def test_the_plugins_labels_tell_the_kind(monkeypatch, server, chip, chips, super_pod, kind, guess):
    labels = {"servertype": server, "node.kubernetes.io/npu.chip.name": chip}
    one = OneNode(monkeypatch, chips=chips, labels=labels)
    one.report(None, super_pod=super_pod)
    build = build_of(one.node)
    assert (own_kind(build, BUILT_IN).name, is_guessed(build, BUILT_IN)) == (kind, guess)


def test_a_node_that_the_autoscaler_is_removing_takes_no_plan():
    site, tolerant = Extender(Settings(), {"n": {}}), {"tolerations": [{"operator": "Exists"}]}
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}
    item = {"metadata": {"name": "n"}, "status": {"allocatable": {NPU: "8", "pods": "9"}}}
    site.cache.inventory.learn_node(item | {"spec": {"taints": [taint]}})
    assert "Cluster Autoscaler" in site.cache.nodes()["n"].withheld
    for chips in (0, 8):
        site.cache.learn_pod(pod(f"p{chips}", chips, spec=tolerant))
        request = request_for(site.cache.gangs[f"ml/p{chips}"])
        assert "Cluster Autoscaler" in plan(request, site.cache.nodes(), PlacementPolicy()).reason
