"""Starts and stops peers, each with the files that its pod would have."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import yaml

from npu_sandbox.client import Client, Json, path_of
from npu_sandbox.errors import ApiError, SandboxError
from npu_sandbox.kubeconfig import Endpoint
from npu_sandbox.peers import catalog, install
from npu_sandbox.peers.catalog import PEERS
from npu_sandbox.plane import ControlPlane
from npu_sandbox.processes import Process, Processes, free_port

_ENCLOSURE = Path(__file__).with_name("enclosure.py")
_ACCOUNT = "var/run/secrets/kubernetes.io/serviceaccount"


class Peers:
    def __init__(
        self, folder: Path, plane: ControlPlane | None, api: Client, processes: Processes
    ) -> None:
        self.running: set[str] = set()
        self._folder = folder
        self._plane = plane
        self._api = api
        self._processes = processes
        self._installed: set[str] = set()

    def root(self, name: str) -> Path:
        """What the peer sees as `/`."""
        return self._folder / name

    def run(self, names: Collection[str]) -> None:
        """Start these peers and stop all others. Their CRDs stay once they are installed."""
        folders = {name: _folder(name, names) for name in names}
        for name in sorted(self.running):
            if name not in names or not self._processes.all[name].running:
                self._stop(name)
        if not (starting := [name for name in PEERS if name in folders.keys() - self.running]):
            return
        if not self._plane:
            raise SandboxError("real controllers run only on the sandbox's own control plane")
        if new := [name for name in starting if name not in self._installed]:
            for name in new:
                install.install_crds(self._api, folders[name])
            self._installed.update(new)
            # Left alone, the garbage collector needs up to 30 s to notice a new CRD.
            self._plane.controller_manager.restart()
        for name in starting:
            self._start(name, folders[name], self._plane)

    def configure_huawei_scheduler(self, init_params: Json) -> None:
        """Its next start uses its shipped configuration, with these `init-params` added."""
        name, file = catalog.HUAWEI_SCHEDULER, "volcano-scheduler.conf"
        config = yaml.safe_load((_folder(name, PEERS) / file).read_text())
        for each in config["configurations"]:
            if each["name"] == "init-params":
                each["arguments"] |= init_params
        _write(self.root(name) / "scheduler" / file, yaml.safe_dump(config))
        if name in self.running:
            self._stop(name)

    def _stop(self, name: str) -> None:
        install.remove_webhooks(self._api, name)
        self._processes.all[name].kill()
        self.running.remove(name)

    def _start(self, name: str, folder: Path, plane: ControlPlane) -> None:
        peer, port = PEERS[name], free_port()
        for each in peer.objects:
            self._api.ensure(each)
        # A peer that was killed still holds its lease, which the next would have to wait out.
        self._api.delete(path_of("coordination.k8s.io/v1", "Lease", "default", name))
        if (folder / "files").is_dir():
            shutil.copytree(folder / "files", self.root(name), dirs_exist_ok=True)
        self._furnish(name, plane)
        command = [sys.executable, "-I", "-S", _ENCLOSURE, self.root(name), folder]
        command += [
            str(plane.port),
            str(port * peer.listens),
            f"/peer/{peer.program}",
            *peer.arguments,
        ]
        process = self._processes.define(name, command + ["--config=/config"] * bool(peer.config))
        url = f"https://127.0.0.1:{port}"
        logged = _logs(process, peer.ready)
        hooks = Client(Endpoint(url, self._api.endpoint.tls), timeout=2)
        process.probe = lambda: logged() and (not install.has_webhooks(folder) or _answers(hooks))
        self.running.add(name)
        process.start()
        install.install_webhooks(self._api, name, folder, url, plane.certificate, peer.pod_label)

    def _furnish(self, name: str, plane: ControlPlane) -> None:
        """The API server's certificate is for loopback, so it serves for webhooks too."""
        certificate = plane.certificate.read_text()
        files = {
            f"{_ACCOUNT}/token": self._api.endpoint.headers["Authorization"].split()[-1],
            f"{_ACCOUNT}/ca.crt": certificate,
            f"{_ACCOUNT}/namespace": "default",
            "config": yaml.safe_dump(PEERS[name].config),
        }
        for each in PEERS[name].certificate_folders:
            files |= {f"{each}/tls.crt": certificate, f"{each}/tls.key": plane.key.read_text()}
        for relative, text in files.items():
            _write(self.root(name) / relative, text)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _folder(name: str, together: Collection[str]) -> Path:
    if name not in PEERS:
        raise SandboxError(f"no peer {name!r}; choose from {', '.join(PEERS)}")
    peer = PEERS[name]
    if not (folder := catalog.folder_of(name)):
        raise SandboxError(f"NPUSCHED_PEER_DIR has no {name}/{peer.program}")
    if missing := [each for each in peer.needs if each not in together]:
        raise SandboxError(f"{name} runs only together with {missing[0]}")
    return folder


def _logs(process: Process, text: str) -> Callable[[], bool]:
    """Whether `text` has been logged since this call."""
    start = process.log.stat().st_size if process.log.exists() else 0
    return lambda: text.encode() in process.log.read_bytes()[start:]


def _answers(server: Client) -> bool:
    with contextlib.suppress(ApiError):
        server.get("/")
    return True
