"""Adds real nodes to a sandbox, loads their images, and runs Huawei's DaemonSets on them."""

import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import SandboxError
from npu_sandbox.plane import ControlPlane
from npu_sandbox.processes import Processes
from npu_sandbox.real import cgroups, daemonsets, driver, images, node_files
from npu_sandbox.real.control import NodeControl
from npu_sandbox.real.node import DRIVER_FOLDER, Node

RESOURCE = "huawei.com/Ascend910"
_START_SECONDS = 180


class RealNodes(NodeControl):
    """`shared` is a folder of this machine that every node has as `node.SHARED_FOLDER`."""

    def __init__(
        self,
        folder: Path,
        groups: dict[str, Path],
        network: Path,
        kubelet: Path,
        plane: ControlPlane,
        processes: Processes,
    ) -> None:
        super().__init__(folder)
        self.shared = folder / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o1777)
        self._plugin = daemonsets.DaemonSet(daemonsets.PLUGIN)
        self._in_network = ["nsenter", f"--net={network}"]
        self._groups, self._kubelet, self._plane = groups, kubelet, plane
        self._processes = processes
        self._api = Client.from_kubeconfig(plane.kubeconfig)
        self._library = driver.build(folder)
        self._archives = [*images.write_basics(folder), self._plugin.write_image(folder)]

    def add(self, count: int, hardware: str = "910b", super_pod_size: int = 4) -> list[str]:
        """Add nodes, and return their names once each offers all its chips.

        A3 nodes fill new super-pods of `super_pod_size`.
        """
        present = self.all.values()
        first_super_pod = max((node.super_pod for node in present), default=-1) + 1
        added = []
        for index in range(count):
            super_pod, position = divmod(index, super_pod_size)
            place = (first_super_pod + super_pod, position) if hardware == "a3" else (-1, -1)
            added.append(self._start(len(present) + index, hardware, *place))
        for archive in self._archives:
            self._load(archive, added)
        for manifest in self._plugin.objects:
            self._api.ensure(manifest)
        for node in added:
            self._wait(node, f"offer {node.model.chips} chips", self.is_ready)
        return [node.name for node in added]

    def load_image(self, archive: Path) -> None:
        """Import an image archive on every node, now and later. Repeating it does nothing."""
        if archive not in self._archives:
            self._load(archive, list(self.all.values()))
            self._archives.append(archive)

    def run_daemonset(self, name: str) -> None:
        """Run another of Huawei's programs from NPUSCHED_PEER_DIR, and wait for its pods."""
        program = daemonsets.DaemonSet(name)
        self.load_image(program.write_image(self.folder))
        for manifest in program.objects:
            self._api.ensure(manifest)
        for node in self.all.values():
            self._wait(node, f"run {name}", lambda on: on.name in program.ready_nodes(self._api))

    def is_ready(self, node: Node) -> bool:
        """Whether the node is Ready, has no taint, and offers all its chips."""
        found = self._api.find(path_of("v1", "Node", name=node.name))
        if not found or found["spec"].get("taints"):
            return False
        status = found["status"]
        report = path_of("v1", "ConfigMap", "kube-system", f"mindx-dl-deviceinfo-{node.name}")
        return (
            any(c["type"] == "Ready" and c["status"] == "True" for c in status["conditions"])
            and status["allocatable"].get(RESOURCE) == str(node.model.chips)
            and self._api.find(report) is not None
        )

    def _start(self, number: int, hardware: str, super_pod: int, server_index: int) -> Node:
        name = f"node-{number:02}"
        groups = cgroups.children(self._groups, name)
        node = Node(name, number, hardware, super_pod, server_index, self.folder / name, groups)
        cgroups.create(groups)
        node_files.write(node, self._plane.certificate, self._plane.token)
        place = (number, super_pod, server_index)
        driver.install(node.root / DRIVER_FOLDER, self._library, node.model, *place)
        node.save()
        _run([*self._in_network, "ip", "address", "add", f"{node.address}/32", "dev", "lo"])
        boot = [sys.executable, "-m", "npu_sandbox.real.boot", node.folder, self._kubelet]
        command = [*self._in_network, *boot, self.shared, self._processes.logs]
        self._processes.define(name, command).start()
        return node

    def _load(self, archive: Path, nodes: list[Node]) -> None:
        def load(node: Node) -> None:
            socket = node.root / "run/containerd/containerd.sock"
            self._wait(node, "start containerd", lambda _: socket.exists())
            # A socket's address holds only 107 bytes, which the full path may exceed.
            address = f"--address=/proc/self/cwd/{socket.name}"
            command = ["ctr", address, "--namespace=k8s.io", "images", "import"]
            _run([*command, str(archive.absolute())], socket.parent)

        with ThreadPoolExecutor() as pool:
            list(pool.map(load, nodes))

    def _wait(self, node: Node, what: str, done: Callable[[Node], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        process = self._processes.all[node.name]
        while not done(node):
            if not process.running:
                raise SandboxError(f"{node.name} exited while starting:\n{process.tail()}")
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"{node.name} did not {what} in {_START_SECONDS} s:\n{self._last_words(node)}"
                )
            time.sleep(0.2)

    def _last_words(self, node: Node) -> str:
        """The ends of the node's logs and of its pods', since its folder is about to go."""
        logs = [*self._processes.logs.glob(f"{node.name}-*.log")]
        logs += node.root.glob("var/log/pods/*/*/*.log")
        ends = ((log, log.read_text(errors="replace").splitlines()[-8:]) for log in logs)
        return "\n".join(line for log, end in ends for line in (f"--- {log}", *end))


def _run(command: list[str], folder: Path | None = None) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
