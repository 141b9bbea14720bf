"""Checks that this machine can run real nodes."""

import os
import shutil
import sys
from pathlib import Path

from npu_sandbox.errors import SandboxError
from npu_sandbox.real import cgroups, daemonsets

CNI_FOLDER = Path("/usr/lib/cni")
# A node sees only /usr of this machine, without /usr/local.
SYSTEM_PATH = "/usr/sbin:/usr/bin"
_PACKAGES = {
    "containerd": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "busybox": "busybox-static",
    "gcc": "gcc",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "ptp": "containernetworking-plugins",
}


def missing() -> str | None:
    """One line that says what is missing and how to supply it, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "real nodes need root on Linux; simulated nodes need neither"
    if not daemonsets.folder_of(daemonsets.PLUGIN):
        return (
            f"real nodes need Huawei's plugin: put device-plugin and {daemonsets.MANIFEST} in "
            f"$NPUSCHED_PEER_DIR/{daemonsets.PLUGIN}/ (see docs/real-nodes.md)"
        )
    path = f"{SYSTEM_PATH}:{CNI_FOLDER}"
    absent = {name for tool, name in _PACKAGES.items() if not shutil.which(tool, path=path)}
    if absent:
        return f"real nodes need more programs: apt-get install {' '.join(sorted(absent))}"
    if unmounted := set(cgroups.CONTROLLERS) - cgroups.own().keys():
        return (
            f"real nodes need cgroup v1, which lacks {', '.join(sorted(unmounted))} here; "
            "boot with systemd.unified_cgroup_hierarchy=0"
        )
    return None


def require() -> None:
    if reason := missing():
        raise SandboxError(reason)


if __name__ == "__main__":
    sys.exit(missing())
