"""Runs npusched and its kube-scheduler as a user would: by their command lines."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from npu_sandbox.binaries import Binaries
from npu_sandbox.client import Client, Json
from npu_sandbox.errors import SandboxError
from npu_sandbox.processes import Process, Processes, free_port

NPUSCHED = (sys.executable, "-m", "npu_cli")


@dataclass(frozen=True)
class Setup:
    """How to run the three programs. The mappings are keyed by program name."""

    settings: Json = field(default_factory=dict)
    scheduler_names: Sequence[str] = ("npu-scheduler",)
    leader_elect: bool = False
    scheduler_overrides: Json = field(default_factory=dict)
    kubeconfigs: Mapping[str, Path] = field(default_factory=dict)
    arguments: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Product:
    """One extender, operator and kube-scheduler. A `suffix` names a further replica."""

    def __init__(
        self,
        folder: Path,
        kubeconfig: Path,
        binaries: Binaries,
        processes: Processes,
        suffix: str = "",
    ) -> None:
        self.settings_file = folder / f"settings{suffix}.yaml"
        self.urls = {name: f"http://127.0.0.1:{free_port()}" for name in ("extender", "operator")}
        self.daemons: dict[str, Process] = {
            name: processes.define(name + suffix, ())
            for name in ("extender", "operator", "kube-scheduler")
        }
        self._scheduler_file = folder / f"kube-scheduler{suffix}.yaml"
        self._kubeconfig = kubeconfig
        self._binaries = binaries
        self._processes = processes
        self._launched: dict[str, object] = {}
        self._printed: dict[str, str] = {}

    def run(self, setup: Setup) -> None:
        """Bring all three to `setup`, restarting only those that differ or are down."""
        settings = self._write_settings(setup)
        for name, url in self.urls.items():
            command = [*NPUSCHED, name, "--listen", url.removeprefix("http://")]
            command += self._common(name, setup)
            if name == "operator" and not setup.leader_elect:
                command.append("--no-leader-elect")
            # A standby replica need not be ready until it leads.
            check = "/healthz" if setup.leader_elect else "/readyz"
            self.daemons[name].probe = _probe(url, check)
            self._launch(name, [*command, *setup.arguments.get(name, ())], settings)
        config = self.scheduler_config(setup)
        self._scheduler_file.write_text(config)
        self.daemons["extender"].wait_ready()
        scheduler = str(self._binaries.path("kube-scheduler"))
        command = [scheduler, f"--config={self._scheduler_file}", "--secure-port=0"]
        self._launch(
            "kube-scheduler", [*command, *setup.arguments.get("kube-scheduler", ())], config
        )
        self.daemons["operator"].wait_ready()

    def kill(self) -> None:
        for daemon in self.daemons.values():
            daemon.kill()

    def _write_settings(self, setup: Setup) -> str:
        """The file is replaced whole, since a daemon may be reading it."""
        settings, new = yaml.safe_dump(setup.settings), self.settings_file.with_suffix(".new")
        new.write_text(settings)
        new.replace(self.settings_file)
        return settings

    def _common(self, name: str, setup: Setup) -> list[str]:
        kubeconfig = setup.kubeconfigs.get(name, self._kubeconfig)
        return ["--kubeconfig", str(kubeconfig), "--config", str(self.settings_file)]

    def _launch(self, name: str, command: list[str], config: str) -> None:
        daemon = self.daemons[name]
        if self._launched.get(name) != (command, config):
            daemon.kill()
        self._launched[name] = (command, config)
        daemon.command = command
        daemon.start(wait=False)

    def scheduler_config(self, setup: Setup) -> str:
        settings = self._write_settings(setup)
        command = [*NPUSCHED, "scheduler-config", "--extender-url", self.urls["extender"]]
        command += self._common("kube-scheduler", setup)
        command += [f"--scheduler-name={name}" for name in setup.scheduler_names]
        if not setup.leader_elect:
            command.append("--no-leader-elect")
        key = repr((command, settings))
        if key not in self._printed:
            done = self._processes.run(command)
            if done.returncode:
                raise SandboxError(f"npusched scheduler-config failed:\n{done.stderr.strip()}")
            self._printed[key] = done.stdout
        return yaml.safe_dump(yaml.safe_load(self._printed[key]) | setup.scheduler_overrides)


def _probe(url: str, path: str) -> Callable[[], bool]:
    return lambda: Client(url, timeout=2).get(path) is not None
