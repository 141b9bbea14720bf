"""Starts one node: `python -m npu_sandbox.real.boot NODE_FOLDER KUBELET SHARED LOGS`.

It joins the node's cgroups, enters new namespaces, and forks the node's first process. That one
mounts the node's file system, moves into it, and keeps containerd and the kubelet running.
When it ends, the kernel ends every other process of the node, and with them its mounts.
"""

import os
import signal
import socket
import stat
import sys
import time
from pathlib import Path

from npu_sandbox.real import linux
from npu_sandbox.real.node import RUNNING_FOLDER, SHARED_FOLDER, STOPPED_FOLDER, Node
from npu_sandbox.real.node_files import SERVICE_PATH, commands

# A kubelet sets these on its machine unless they have these values, so files stand in for them.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_NULL = (1, 3)
_DEVICES = {
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
    **dict.fromkeys(("null", "kmsg", "davinci_manager", "devmm_svm", "hisi_hdc"), _NULL),
}
_SET_PARENT_DEATH_SIGNAL, _DETACH = 1, 2


def _mount_programs(root: Path, kubelet: Path) -> None:
    """The node gets this machine's /usr, read-only, with its own /usr/local on top."""
    own = os.open(root / "usr/local", os.O_PATH)
    linux.bind(Path("/usr"), root / "usr", read_only=True)
    linux.bind(Path(f"/proc/self/fd/{own}"), root / "usr/local")
    os.close(own)
    linux.bind(kubelet, root / "usr/local/bin/kubelet", read_only=True)


def _mount_proc(root: Path) -> None:
    """Of /proc/sys only net/ is writable, since it belongs to the sandbox's network namespace."""
    linux.mount("proc", root / "proc", "proc")
    settings = root / "proc/sys"
    linux.bind(settings, settings)
    linux.bind(settings / "net", settings / "net")
    linux.mount("none", settings, flags=linux.BIND | linux.REMOUNT | linux.READ_ONLY)
    for name, value in _KERNEL_SETTINGS.items():
        cover = root / "run" / name.replace("/", ".")
        cover.write_text(f"{value}\n")
        linux.bind(cover, settings / name, read_only=True)


def _mount_sys(node: Node) -> None:
    """In a cgroup namespace, a new mount of a hierarchy shows only the node's own cgroup."""
    linux.mount("sysfs", node.root / "sys", "sysfs", linux.READ_ONLY)
    top = node.root / "sys/fs/cgroup"
    linux.mount("tmpfs", top, "tmpfs", options="mode=755")
    for name, folder in node.cgroups.items():
        together = ",".join(each for each, other in node.cgroups.items() if other == folder)
        (top / name).mkdir()
        linux.mount("cgroup", top / name, "cgroup", options=together)


def _mount_dev(node: Node) -> None:
    dev = node.root / "dev"
    linux.mount("tmpfs", dev, "tmpfs", options="mode=755")
    chips = {f"davinci{chip}": _NULL for chip in range(node.model.chips)}
    for name, numbers in (_DEVICES | chips).items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
        (dev / name).chmod(0o666)
    for name, kind in (("shm", "tmpfs"), ("pts", "devpts"), ("mqueue", "mqueue")):
        (dev / name).mkdir()
        linux.mount(kind, dev / name, kind)
    (dev / "ptmx").symlink_to("pts/ptmx")
    (dev / "fd").symlink_to("/proc/self/fd")


def _enter(node: Node, kubelet: Path, shared: Path) -> None:
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    linux.bind(node.root, node.root)
    _mount_programs(node.root, kubelet)
    _mount_proc(node.root)
    _mount_sys(node)
    _mount_dev(node)
    linux.bind(shared, node.root / SHARED_FOLDER.lstrip("/"))
    os.chdir(node.root)
    linux.call("pivot_root", ".", ".")
    linux.call("umount2", ".", _DETACH)
    os.chdir("/")
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.SHARED)
    socket.sethostname(node.name)


def _supervise(services: dict[str, list[str]], logs: dict[str, int]) -> None:
    """Start each service that should run, kill each that should not, and reap all orphans."""
    running: dict[str, int] = {}
    while True:
        for name, command in services.items():
            stopped = os.path.exists(f"/{STOPPED_FOLDER}/{name}")
            if stopped and name in running:
                os.kill(running[name], signal.SIGKILL)
            elif not stopped and name not in running:
                output = [(os.POSIX_SPAWN_DUP2, logs[name], stream) for stream in (1, 2)]
                environment = {"PATH": SERVICE_PATH}
                running[name] = os.posix_spawnp(
                    command[0], command, environment, file_actions=output
                )
                Path("/", RUNNING_FOLDER, name).touch()
        time.sleep(0.2)
        ended = _reap()
        for name in [name for name, pid in running.items() if pid in ended]:
            del running[name]
            Path("/", RUNNING_FOLDER, name).unlink()


def _reap() -> set[int]:
    ended = set()
    try:
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    except ChildProcessError:
        pass
    return ended


def main(folder: Path, kubelet: Path, shared: Path, log_folder: Path) -> None:
    node = Node.load(folder)
    for group in node.cgroups.values():
        (group / "cgroup.procs").write_text("0")
    spaces = linux.NEW_MOUNTS | linux.NEW_PIDS | linux.NEW_HOSTNAME | linux.NEW_IPC
    linux.call("unshare", spaces | linux.NEW_CGROUPS)
    if first := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(first, 0)[1]))
    linux.call("prctl", _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))
    os.umask(0o022)
    services = commands(node)
    mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    logs = {name: os.open(log_folder / f"{node.name}-{name}.log", mode, 0o600) for name in services}
    _enter(node, kubelet, shared)
    os.environ["PATH"] = SERVICE_PATH
    _supervise(services, logs)


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except OSError as error:
        sys.exit(f"cannot give the node namespaces of its own: {error}")
