"""The sandbox judges the product, so it is tested first, with pods bound by hand."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from e2e.harness.proxy import Proxy
from npu_sandbox.checker.invariants import Checker
from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import ApiError, SandboxError
from npu_sandbox.hardware import HARDWARE
from npu_sandbox.sandbox import Sandbox

NPU = "huawei.com/Ascend910"


@pytest.fixture
def cluster(bare_cluster):
    return bare_cluster


def place(cluster, name, node, *chips, stamp=1, **seconds):
    notes = {NPU: ",".join(f"Ascend910-{chip}" for chip in chips), "predicate-time": str(stamp)}
    notes |= {f"sandbox.npusched.io/{key}-seconds": str(value) for key, value in seconds.items()}
    return cluster.pod(name, len(chips), annotations=notes, spec={"nodeName": node})


def reaches(cluster, pod, phase):
    return cluster.wait(lambda: (now := cluster.get(pod))["status"]["phase"] == phase and now)


def report(cluster, node):
    return cluster.config_map("kube-system", f"mindx-dl-deviceinfo-{node}", "DeviceInfoCfg")


def free(cluster, node):
    return report(cluster, node)["DeviceInfo"]["DeviceList"][NPU]


def test_every_kind_of_node_publishes_a_valid_report(cluster):
    for hardware in HARDWARE.keys() - {"cpu"}:
        found = report(cluster, *cluster.add_nodes(1, hardware))
        inner = json.dumps(found["DeviceInfo"], sort_keys=True, separators=(",", ":"))
        assert found["CheckCode"] == hashlib.sha256(inner.encode()).hexdigest()
    cluster.nodes.clusterd("newest", shard_size=len(HARDWARE) - 4)
    assert len(cluster.config_map("mindx-dl", *["cluster-info-device-1"] * 2)) == 3


def test_a_pod_takes_its_chips_and_gives_them_back(cluster):
    [node] = cluster.add_nodes(1, "910b-card")
    pod = place(cluster, "a", node, 1)
    notes = reaches(cluster, pod, "Running")["metadata"]["annotations"]
    assert notes["huawei.com/AscendReal"] == "Ascend910-1"
    assert notes["predicate-time"] == str(2**64 - 1)
    cluster.wait(lambda: free(cluster, node) == "Ascend910-0")
    cluster.delete(pod)
    cluster.wait(lambda: not cluster.pods() and free(cluster, node) == "Ascend910-0,Ascend910-1")
    reaches(cluster, place(cluster, "b", node, 0, 1, run=0.1), "Succeeded")


def test_a_950_pod_names_logical_ids_and_gets_physical_ones(cluster):
    node = cluster.add_nodes(4, "950", racks=[0, 1, 0, 1])[3]
    assert report(cluster, node)["RackID"] == 1
    notes = {"huawei.com/npu": "npu-0,npu-1", "predicate-time": "1"}
    pod = cluster.pod("a", 2, None, notes, resource="huawei.com/npu", spec={"nodeName": node})
    notes = reaches(cluster, pod, "Running")["metadata"]["annotations"]
    assert notes["huawei.com/AscendReal"] == "npu-8,npu-9"


def test_a_soft_share_chip_stays_listed_until_it_is_full(cluster):
    cluster.waived.add(1)
    [node] = cluster.add_nodes(1, "soft-share", chips=1)

    def share(name, units, quota):
        notes = {NPU: "Ascend910-0", "huawei.com/scheduler.softShareDev.aicoreQuota": quota}
        return cluster.pod(name, units, annotations=notes, spec={"nodeName": node})

    reaches(cluster, share("a", 60, "60"), "Running")
    reaches(cluster, share("no-quota", 40, ""), "Failed")
    assert free(cluster, node) == "Ascend910-0"
    reaches(cluster, share("b", 40, "40"), "Running")
    cluster.wait(lambda: free(cluster, node) == "")


def test_equal_pods_admitted_out_of_order_swap_chips(cluster):
    cluster.waived.add(1)
    [node] = cluster.add_nodes(1)
    place(cluster, "first", node, 0, stamp=1, admit=0.5)
    place(cluster, "second", node, 1, stamp=2)
    assert {s.pod: s.chips for s in cluster.running("", 2).values()} == {
        "first": (1,),
        "second": (0,),
    }


def test_a_container_outlives_a_forced_deletion_and_the_checker_sees_the_clash(cluster):
    cluster.waived.add(1)
    [node] = cluster.add_nodes(1, "910b-card")
    owner = reaches(cluster, place(cluster, "owner", node, 0, terminate="never"), "Running")
    cluster.delete(owner)
    cluster.delete(owner, force=True)
    cluster.wait(lambda: free(cluster, node) == "Ascend910-0,Ascend910-1")
    assert not cluster.monitor.violations()
    reaches(cluster, place(cluster, "next", node, 0), "Running")
    assert [each.invariant for each in cluster.monitor.violations()] == [1]


def test_a_pod_that_is_deleted_before_its_admission_takes_the_next_ones_turn(cluster):
    cluster.waived.add(1)
    [node] = cluster.add_nodes(1)
    cluster.delete(place(cluster, "deleted", node, 0, stamp=1, admit=0.5))
    failed = reaches(cluster, place(cluster, "next", node, 1, stamp=2, admit=0.7), "Failed")
    assert "not get valid pod" in failed["status"]["message"]


def test_pods_of_a_dead_node_stay_until_it_heals(cluster):
    [node] = cluster.add_nodes(1, lease_seconds=40)
    pod = reaches(cluster, place(cluster, "a", node, 0), "Running")
    cluster.nodes.fault(node, "dead")
    cluster.delete(pod)
    cluster.stays(cluster.pods, 0.4)
    cluster.nodes.heal()
    cluster.wait(lambda: not cluster.pods())
    with pytest.raises(SandboxError, match="no chip 8"):
        cluster.nodes.fault(node, "chip", 8)


def test_the_agent_survives_an_api_server_restart(cluster):
    [node] = cluster.add_nodes(1)
    cluster.plane.apiserver.restart()
    reaches(cluster, place(cluster, "a", node, 0), "Running")
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "guest"}})
    guest = cluster.plane.service_account_kubeconfig(cluster.namespace, "guest")
    with pytest.raises(ApiError, match="forbidden"):
        Client.from_kubeconfig(guest).get("/api/v1/nodes")


@pytest.mark.parametrize(
    ("policy", "code", "phase"),
    [
        ("Always", 0, "Running"),
        ("OnFailure", 7, "Running"),
        ("OnFailure", 0, "Succeeded"),
        ("Never", 7, "Failed"),
    ],
)
def test_the_restart_policy_decides_what_a_crash_does(cluster, policy, code, phase):
    [node] = cluster.add_nodes(1)
    pod = reaches(
        cluster, cluster.pod("a", 8, spec={"restartPolicy": policy, "nodeName": node}), "Running"
    )
    cluster.crash("a", code)
    status = cluster.get(pod)["status"]
    [container] = status["containerStatuses"]
    restarted = phase == "Running"
    assert (status["phase"], container["restartCount"]) == (phase, int(restarted))
    assert container["lastState" if restarted else "state"]["terminated"]["exitCode"] == code


def test_the_proxy_refuses_requests_and_loses_replies(cluster):
    proxy = cluster.proxies["test"] = Proxy(cluster.plane, cluster.api)
    api = Client.from_kubeconfig(proxy.kubeconfig)
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}}
    proxy.refuse(429)
    proxy.lose_reply()
    with pytest.raises(ApiError, match="injected"):
        api.create(note, cluster.namespace)
    with pytest.raises(OSError):
        api.create(note, cluster.namespace)
    for _ in range(2):
        assert api.get(path_of("v1", "ConfigMap", cluster.namespace, "note"))
    assert len(proxy.writes) == 2


def seen(name, node="", chip=0, size=1, version=1, **labels):
    notes = {NPU: f"Ascend910-{chip}", "npusched.io/gang-size": str(size)}
    meta = {"name": name, "uid": name, "namespace": "ml", "resourceVersion": str(version)}
    meta |= {"annotations": notes, "labels": {"npusched.io/gang": "g", **labels}}
    return lambda checker, now: checker.pod({"metadata": meta, "spec": {"nodeName": node}}, now)


def deleted(name):
    return lambda checker, now: checker.pod({"metadata": {"uid": name}}, now, deleted=True)


def stored(name, key, value, version=1, labels=None):
    meta = {"name": name, "uid": name, "resourceVersion": str(version), "labels": labels or {}}
    item = {"metadata": meta, "data": {key: json.dumps(value)}}
    return lambda checker, now: checker.config_map(item, now)


def state(version, total, charged, hold=None):
    value = {"job_id": "ml/g", "total": total, "charged": charged, "hold": hold}
    return stored("s", "state.json", value, version, {"npusched.io/job-state": "true"})


BROKEN = stored(
    "mindx-dl-deviceinfo-n",
    "DeviceInfoCfg",
    {"DeviceInfo": {"DeviceList": {f"{NPU}-Unhealthy": "Ascend910-0"}}},
)
TWO_RECORDS = stored(
    "job-reschedule-reason", "recent-reschedule-records", {"ml/g": {"TotalRescheduleTimes": 2}}
)
HALF = [seen("a", size=2), seen("b", size=2), seen("a", "n", size=2)]
HISTORIES = {
    "a shared chip": ([seen("a", "n"), seen("b", "n")], [1]),
    "a chip handed on": ([seen("a", "n"), deleted("a"), seen("b", "n")], []),
    "a broken chip": ([BROKEN, seen("a", "n")], [1]),
    "half a gang": (HALF, [2]),
    "a gang completed": ([*HALF, seen("b", "m", size=2)], []),
    "a gang rolled back": ([*HALF, deleted("a")], []),
    "two retries at once": ([state(1, 0, 0), state(2, 1, 2)], [3]),
    "one incident charged twice": ([state(1, 1, 1), state(2, 2, 2)], [3]),
    "two incidents": ([state(1, 1, 1), seen("a", "n", version=2), state(3, 2, 2)], []),
    "one incident recorded twice": ([state(1, 1, 1), TWO_RECORDS], [3]),
    "a restart unasked": ([seen("a", "n"), BROKEN, deleted("a")], [4]),
    "a restart": ([seen("a", "n", **{"fault-scheduling": "force"}), BROKEN, deleted("a")], []),
    "an overdue hold": ([state(1, 1, 1, {"until": 5})], [5]),
    "a hold": ([state(1, 1, 1, {"until": 5000})], []),
}


@pytest.mark.parametrize(("steps", "broken"), HISTORIES.values(), ids=list(HISTORIES))
def test_the_checker_judges(steps, broken):
    checker = Checker()
    for number, step in enumerate(steps):
        step(checker, 10 * number)
    assert [each.invariant for each in checker.violations(1000)] == broken


def alive(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


PARENT = """
import pathlib, sys, time
from npu_sandbox.processes import Processes
child = Processes(pathlib.Path(sys.argv[1])).define("child", ["sleep", "60"])
child.start()
print(child.pid, flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_its_parent(number, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, tmp_path], stdout=subprocess.PIPE
    ) as parent:
        child = int(parent.stdout.readline())
        assert alive(child)
        parent.send_signal(number)
    deadline = time.monotonic() + 5
    while alive(child):
        assert time.monotonic() < deadline


def test_a_failed_start_names_the_cause_and_leaves_nothing(sandbox, tmp_path, monkeypatch):
    os.symlink(sandbox.binaries.path("etcd"), tmp_path / "etcd")
    for name in ("kube-apiserver", "kube-controller-manager"):
        (tmp_path / name).write_text("#!/bin/sh\necho out of order\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("NPUSCHED_BIN_DIR", str(tmp_path))
    broken = Sandbox(tmp_path / "run")
    with pytest.raises(SandboxError, match=r"kube-apiserver exited.*\nout of order"), broken:
        pass
    assert not any(process.running for process in broken.processes.all.values())
