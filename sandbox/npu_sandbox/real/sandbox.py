"""A sandbox whose nodes are real."""

import secrets
import sys
from pathlib import Path

import yaml

from npu_sandbox.client import path_of
from npu_sandbox.plane import ControlPlane
from npu_sandbox.real import cgroups, gateway, needs
from npu_sandbox.real.janitor import Janitor
from npu_sandbox.real.nodes import RealNodes
from npu_sandbox.sandbox import BaseSandbox


class RealSandbox(BaseSandbox):
    """A context manager. It has a `default-scheduler`, and no nodes until `nodes.add` is called."""

    nodes: RealNodes

    def __init__(self, folder: Path, kubernetes: str | None = None) -> None:
        needs.require()
        super().__init__(folder, kubernetes)
        self._door = self.folder / "gateway.sock"
        self._janitor: Janitor | None = None

    def _make_plane(self) -> ControlPlane:
        egress = self.folder / "egress.yaml"
        egress.write_text(yaml.safe_dump(gateway.egress_configuration(self._door)))
        return ControlPlane(self.folder, self.binaries, self.processes, egress)

    def _prepare_nodes(self) -> None:
        assert self.plane
        kubelet = self.binaries.path("kubelet")
        self._door.unlink(missing_ok=True)
        command = [sys.executable, "-m", gateway.__name__, self._door, self.plane.port]
        network = self.processes.define("gateway", command, self._door.exists)
        network.start()
        self.start_plain_scheduler()
        account = path_of("v1", "ServiceAccount", "default", "default")
        # No pod is accepted in a namespace until this controller has made its account.
        self.plane.controller_manager.probe = lambda: self.api.find(account)
        self.plane.controller_manager.wait_ready()
        # The names are unique, so the janitor of a killed sandbox cannot touch its successor.
        token = secrets.token_hex(4)
        folder = self.folder / f"nodes-{token}"
        groups = cgroups.children(cgroups.own(), f"npusched-{token}")
        self._janitor = Janitor(folder, groups.values())
        folder.mkdir(mode=0o700)
        cgroups.create(groups)
        self.network = Path(f"/proc/{network.pid}/ns/net")
        self.nodes = RealNodes(folder, groups, self.network, kubelet, self.plane, self.processes)

    def _close(self) -> None:
        """The janitor goes first, since only it can end a frozen node."""
        try:
            if self._janitor:
                self._janitor.finish()
        finally:
            super()._close()
