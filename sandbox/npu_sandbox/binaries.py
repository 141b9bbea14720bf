"""Finds the control plane's programs, installing them from conda-forge on first use."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from npu_sandbox.errors import SandboxError

NEWEST_KUBERNETES = "1.34"
OLDEST_KUBERNETES = "1.29"

_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_EXTRAS = {"helm": "kubernetes-helm", "prometheus": "prometheus"}


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npusched"


class Binaries:
    """Helm, Prometheus and the kubelet install separately, so a first demo starts sooner."""

    def __init__(self, kubernetes: str | None = None) -> None:
        version = kubernetes or os.environ.get("NPUSCHED_KUBERNETES") or NEWEST_KUBERNETES
        if not re.fullmatch(r"v?1\.\d+(\.\d+)?", version):
            raise SandboxError(f"Kubernetes version {version!r} should look like 1.34 or 1.34.3")
        self.kubernetes = version.removeprefix("v")

    def path(self, program: str) -> Path:
        if given := os.environ.get("NPUSCHED_BIN_DIR"):
            found = Path(given).absolute() / program
            if not os.access(found, os.X_OK):
                raise SandboxError(f"NPUSCHED_BIN_DIR={given} holds no executable {program}")
            return found
        if program in _CONTROL_PLANE:
            specs = [f"kubernetes-{part} {self.kubernetes}.*" for part in ("server", "client")]
            return _ensure(f"kubernetes-{self.kubernetes}", [*specs, "etcd"]) / "bin" / program
        if program == "kubelet":
            specs = [f"kubernetes-node {self.kubernetes}.*"]
            return _ensure(f"kubelet-{self.kubernetes}", specs) / "bin" / program
        return _ensure(program, [_EXTRAS[program]]) / "bin" / program


def _ensure(name: str, specs: list[str]) -> Path:
    """Conda prefixes cannot be moved, so a marker written last makes the install atomic."""
    prefix = cache_dir() / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        lock = (prefix.parent / f"{name}.lock").open("w")
    except OSError as error:
        raise SandboxError(f"cannot write {prefix.parent} ({error}); set XDG_CACHE_HOME") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return prefix
        shutil.rmtree(prefix, ignore_errors=True)
        # In a child, rattler's native threads cannot delay Ctrl-C or outlive the install.
        command = [sys.executable, "-m", __name__, str(prefix), *specs]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(
                f"could not install {', '.join(specs)} from conda-forge: {done.stderr.strip()}\n"
                f"Kubernetes {OLDEST_KUBERNETES} to {NEWEST_KUBERNETES} are known to work. Without "
                "a network, set NPUSCHED_BIN_DIR to a folder that holds the programs."
            )
        complete.touch()
    return prefix


async def _install(prefix: str, specs: list[str]) -> None:
    import rattler

    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    except Exception as failure:  # rattler's errors share no base class
        print(failure, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
