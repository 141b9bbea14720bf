"""Breaks and heals real nodes. It works on their files and cgroups, so any process can use it."""

import time
from collections.abc import Sequence
from pathlib import Path

from npu_sandbox.errors import SandboxError
from npu_sandbox.real import cgroups, driver
from npu_sandbox.real.node import (
    DRIVER_FOLDER,
    NETWORK_FILE,
    RUNNING_FOLDER,
    STOPPED_FOLDER,
    Node,
    nodes_in,
)

_NODE_FAULTS = ("not-ready", "dead")
KINDS = (*driver.FAULT_CODES, *_NODE_FAULTS)


class NodeControl:
    """A fault is set at once. The kubelet and the plugin report it in their own time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def all(self) -> dict[str, Node]:
        return nodes_in(self.folder)

    def fault(self, node: str, kind: str = "chip", *chips: int) -> None:
        """`kind` is one of `KINDS`. Chip faults default to the first chip."""
        target = self._node(node, kind, chips)
        if kind in _NODE_FAULTS:
            _set_node_fault(target, kind, True)
            return
        folder = target.root / DRIVER_FOLDER
        new = {(chip, driver.FAULT_CODES[kind]) for chip in chips or (0,)}
        driver.write_faults(folder, driver.read_faults(folder) | new)

    def heal(self, node: str | None = None, kind: str | None = None, *chips: int) -> None:
        """Clear the matching faults; with no node, on all nodes."""
        for name in [node] if node else self.all:
            target = self._node(name, kind, chips)
            for each in _NODE_FAULTS:
                if kind == each or not (kind or chips):
                    _set_node_fault(target, each, False)
            folder = target.root / DRIVER_FOLDER
            codes = [code for each, code in driver.FAULT_CODES.items() if kind in (None, each)]
            healed = {(chip, code) for chip in chips or range(target.model.chips) for code in codes}
            driver.write_faults(folder, driver.read_faults(folder) - healed)

    def stop_kubelet(self, node: str) -> None:
        """Kill the kubelet and keep it down. Returns once it has ended. Its containers run on."""
        root = self._node(node).root
        (root / STOPPED_FOLDER / "kubelet").touch()
        deadline = time.monotonic() + 30
        while (root / RUNNING_FOLDER / "kubelet").exists():
            if time.monotonic() > deadline:
                raise SandboxError(f"the kubelet of {node} did not stop; heal the node first")
            time.sleep(0.05)

    def start_kubelet(self, node: str) -> None:
        (self._node(node).root / STOPPED_FOLDER / "kubelet").unlink(missing_ok=True)

    def crash_pod(self, namespace: str, name: str, exit_code: int = 1) -> None:
        raise SandboxError(
            f"{namespace}/{name} is a real pod, so only its own program can exit with code "
            f"{exit_code}; end that program with `kubectl exec`"
        )

    def _node(self, name: str, kind: str | None = None, chips: Sequence[int] = ()) -> Node:
        nodes = self.all
        if name not in nodes:
            raise SandboxError(f"there is no node {name}; use one of: {', '.join(nodes)}")
        if kind and kind not in KINDS:
            raise SandboxError(
                f"{name} is a real node, which cannot have the fault {kind}; "
                f"use one of: {', '.join(KINDS)}"
            )
        count = nodes[name].model.chips
        if wrong := [chip for chip in chips if not 0 <= chip < count]:
            raise SandboxError(f"{name} has no chip {wrong[0]}; use 0 to {count - 1}")
        return nodes[name]


def _set_node_fault(node: Node, kind: str, present: bool) -> None:
    """A dead node is frozen. One that is not ready has lost the settings of its pod network."""
    if kind == "dead":
        cgroups.freeze(node.cgroups["freezer"], present)
        return
    in_use, put_aside = node.root / NETWORK_FILE, node.folder / "network.json"
    source, target = (in_use, put_aside) if present else (put_aside, in_use)
    if source.exists():
        target.write_bytes(source.read_bytes())  # containerd does not notice a rename into place
        source.unlink()
