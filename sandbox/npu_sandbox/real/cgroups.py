"""Makes, freezes and removes the nodes' cgroups, which are all children of the caller's."""

import contextlib
import os
import signal
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from npu_sandbox.errors import SandboxError

CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")
_MOUNTS = Path("/sys/fs/cgroup")
_REMOVAL_SECONDS = 60


def own() -> dict[str, Path]:
    """This process's cgroup v1 folders, by controller."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for name in set(names.split(",")) & set(CONTROLLERS):
            if (folder := _MOUNTS / names / path.lstrip("/")).is_dir():
                found[name] = folder
    return found


def children(parents: Mapping[str, Path], name: str) -> dict[str, Path]:
    return {controller: folder / name for controller, folder in parents.items()}


def create(folders: Mapping[str, Path]) -> None:
    for folder in set(folders.values()):
        folder.mkdir()
    # A new cpuset is empty, and no process can join an empty one.
    for name in ("cpuset.cpus", "cpuset.mems"):
        (folders["cpuset"] / name).write_text((folders["cpuset"].parent / name).read_text())


def freeze(folder: Path, frozen: bool) -> None:
    (folder / "freezer.state").write_text("FROZEN" if frozen else "THAWED")


def remove(folders: Collection[Path]) -> None:
    """Kill every process in these cgroups and their descendants, and remove them all."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while left := [folder for folder in folders if folder.exists()]:
        if time.monotonic() > deadline:
            raise SandboxError(f"the cgroup {left[0]} is still busy; remove it with rmdir")
        for top in left:
            for folder, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):  # it is busy, or gone, so the next pass decides
                    _remove_one(Path(folder))
        time.sleep(0.02)


def _remove_one(folder: Path) -> None:
    for pid in (folder / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    if (folder / "freezer.state").exists():  # a frozen process outlives SIGKILL
        freeze(folder, False)
    folder.rmdir()
