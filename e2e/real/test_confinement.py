"""Real nodes change nothing outside their own namespaces and cgroups, and leave nothing behind."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from npu_sandbox import manifests
from npu_sandbox.client import Client, path_of
from npu_sandbox.layout import layout
from npu_sandbox.product import NPUSCHED
from npu_sandbox.real import cgroups, images, needs
from npu_sandbox.real.node import nodes_in

pytestmark = pytest.mark.skipif(bool(needs.missing()), reason=needs.missing() or "")

# The kernel changes these itself.
COUNTERS = ("ns_last_pid", "nr_hugepages", "perf_event_max_sample_rate", "tainted")
CGROUP_LIMITS = ("*.shares", "*.cfs_quota_us", "*.limit_in_bytes", "*.cpus", "pids.max", "*.list")
NAMESPACES = ("net", "mnt", "pid", "uts", "ipc", "cgroup")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def contents(files):
    found = {}
    for file in files:
        with contextlib.suppress(OSError):
            found[str(file)] = file.read_bytes()
    return found


def machine():
    """What a kubelet, containerd or a network plugin could change."""
    settings = (file for file in Path("/proc/sys").rglob("*") if file.name not in COUNTERS)
    limits = (f for top in cgroups.own().values() for name in CGROUP_LIMITS for f in top.glob(name))
    firewalls = (("iptables-save",), ("nft", "list", "ruleset"))
    rules = "".join(output(*each) for each in firewalls if shutil.which(each[0]))
    return {
        **contents(file for file in settings if file.stat().st_mode & 0o600 == 0o600),
        **contents(limits),
        "firewall": [line for line in rules.splitlines() if line.startswith(("-", "\t"))],
        "addresses": output("ip", "-brief", "address"),
        "routes": output("ip", "route"),
    }


def processes():
    """Each live process's parent, by its id."""
    parents = {}
    for name, text in contents(Path("/proc").glob("[0-9]*/stat")).items():
        state, parent = text.rpartition(b")")[2].split()[:2]
        if state != b"Z":
            parents[int(Path(name).parent.name)] = int(parent)
    return parents


def family(pid):
    parents, found = processes(), {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def namespaces(pids):
    found = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            found |= {os.readlink(f"/proc/{pid}/ns/{kind}") for kind in NAMESPACES}
    return found


def listening_addresses(pids):
    """In this network namespace."""
    lines = output("ss", "--listening", "--tcp", "--udp", "--numeric", "--processes").splitlines()
    ours = (line for line in lines if any(f"pid={pid}," in line for pid in pids))
    return {line.split()[4].rpartition(":")[0] for line in ours}


def wait(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"waited 90 s for {what}"
        time.sleep(0.1)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUSCHED_SANDBOX_DIR", str(tmp_path))
    yield lambda *words: output(*NPUSCHED, "sandbox", *words)
    output(*NPUSCHED, "sandbox", "down")


@pytest.mark.parametrize("ending", ["down", "kill -9"])
def test_a_sandbox_with_a_frozen_node_and_a_pod_leaves_no_trace(command, tmp_path, ending):
    before = machine()
    command("up", "--real-nodes", "1")
    state = json.loads((tmp_path / "sandbox/state.json").read_text())
    api = Client.from_kubeconfig(Path(state["kubeconfig"]))
    pod = manifests.template(8, container=images.trainer(images.IGNORES_SIGTERM))
    api.create(manifests.bare_pod({"name": "busy"}, pod), "default")
    wait(lambda: layout(api.items(path_of("v1", "Pod", "default"))), "the pod to run")

    [node] = nodes_in(Path(state["real_nodes"])).values()
    pids = family(state["pid"])
    private = namespaces(pids) - namespaces([os.getpid()])
    assert {name.partition(":")[0] for name in private} == set(NAMESPACES)
    assert machine() == before
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()
    assert listening_addresses(pids) == {"127.0.0.1"}
    first = min(map(int, (node.cgroups["pids"] / "cgroup.procs").read_text().split()))
    assert output("nsenter", f"--target={first}", "--net", "ip", "route", "show", "default") == ""
    own = cgroups.own()
    assert all(folder.parents[1] == own[name] for name, folder in node.cgroups.items())

    command("fault", node.name, "--kind", "dead")
    if ending == "down":
        command("down")
    else:
        os.kill(state["pid"], signal.SIGKILL)
    wait(lambda: not pids & processes().keys(), "every process to end")
    assert not private & namespaces(processes())
    assert [folder for folder in node.cgroups.values() if folder.parent.exists()] == []
    assert not Path(state["real_nodes"]).exists()
    assert machine() == before
