"""Puts the parts together: control plane, node agent, and on demand everything else."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Self

import yaml

from npu_sandbox.binaries import Binaries
from npu_sandbox.client import Client, Json
from npu_sandbox.control import AgentControl
from npu_sandbox.peers import catalog
from npu_sandbox.peers.runner import Peers
from npu_sandbox.plane import ControlPlane
from npu_sandbox.processes import Process, Processes, Spawn, free_port, spawn
from npu_sandbox.product import Product
from npu_sandbox.standins import crds


class BaseSandbox(ABC):
    """What a sandbox has whether its nodes are simulated or real."""

    api: Client
    kubeconfig: Path
    product: Product
    processes: Processes
    peers: Peers

    def __init__(
        self,
        folder: Path,
        kubernetes: str | None = None,
        kubeconfig: Path | None = None,
        spawn: Spawn = spawn,
    ) -> None:
        self.folder = folder.absolute()
        self.binaries = Binaries(kubernetes)
        self.plane: ControlPlane | None = None
        self._given = kubeconfig
        self._spawn = spawn

    def __enter__(self) -> Self:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.processes = Processes(self.folder / "logs", self._spawn)
        try:
            self._start()
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        self.processes.close()

    def _make_plane(self) -> ControlPlane:
        return ControlPlane(self.folder, self.binaries, self.processes)

    @abstractmethod
    def _prepare_nodes(self) -> None:
        """Start whatever must run before a node can be added."""

    def _start(self) -> None:
        if self._given:
            self.kubeconfig = self._given.absolute()
        else:
            self.plane = self._make_plane()
            self.plane.start()
            self.kubeconfig = self.plane.kubeconfig
        self.api = Client.from_kubeconfig(self.kubeconfig)
        for namespace in ("default", "mindx-dl"):
            self.api.ensure_namespace(namespace)
        self._prepare_nodes()
        self.product = self.replica("")
        self.peers = Peers(self.folder / "peers", self.plane, self.api, self.processes)

    def replica(self, suffix: str) -> Product:
        """Another extender, operator and kube-scheduler, not yet running."""
        return Product(self.folder, self.kubeconfig, self.binaries, self.processes, suffix)

    def start_plain_scheduler(self, qps: int = 5000, burst: int = 5000) -> Process:
        """A stock `default-scheduler`: the baseline for benchmarks."""
        program = self.binaries.path("kube-scheduler")
        flags = ["--leader-elect=false", "--secure-port=0", f"--kubeconfig={self.kubeconfig}"]
        rates = [f"--kube-api-qps={qps}", f"--kube-api-burst={burst}"]
        process = self.processes.define("plain-scheduler", [program, *flags, *rates])
        process.start()
        return process

    def start_standins(self) -> None:
        """Run a stand-in for every workload controller."""
        self.start_controllers(())

    def start_controllers(self, peers: Collection[str]) -> None:
        """Run exactly these real controllers, and stand-ins for the others."""
        crds.install(self.api)
        self.peers.run(peers)
        command = [sys.executable, "-m", "npu_sandbox.standins", self.kubeconfig, *sorted(peers)]
        process = self.processes.all.get("standins")
        if process and process.command != command:
            process.kill()
        self.processes.define("standins", command).start()

    def start_huawei_scheduler(self, init_params: Json | None = None) -> None:
        """Volcano's scheduler with Huawei's plugin, named `volcano`, to compare with."""
        self.peers.configure_huawei_scheduler(init_params or {})
        self.start_controllers(self.peers.running | {"volcano", catalog.HUAWEI_SCHEDULER})


class Sandbox(BaseSandbox):
    """A context manager. Given a `kubeconfig`, it adds simulated nodes to that cluster."""

    nodes: AgentControl
    _prometheus_url = ""

    def _prepare_nodes(self) -> None:
        port = free_port()
        self.nodes = AgentControl(f"http://127.0.0.1:{port}")
        command = [sys.executable, "-m", "npu_sandbox.agent", self.kubeconfig, port]
        self.processes.define("agent", command, self.nodes.ready).start()

    def start_prometheus(self) -> str:
        """Scrape every node each second. Returns Prometheus's URL."""
        self._prometheus_url = url = self._prometheus_url or f"http://127.0.0.1:{free_port()}"
        job = {
            "job_name": "npu-exporter",
            "http_sd_configs": [{"url": f"{self.nodes.url}/targets", "refresh_interval": "1s"}],
            "relabel_configs": [{"source_labels": ["__meta_node"], "target_label": "node"}],
        }
        config = self.folder / "prometheus.yaml"
        config.write_text(
            yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
        )
        command = [
            self.binaries.path("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'prometheus'}",
            f"--web.listen-address={url.removeprefix('http://')}",
        ]
        self.processes.define("prometheus", command, lambda: Client(url).get("/-/ready")).start()
        return url
