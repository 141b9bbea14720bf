"""Writes a node's root folder: the settings of its kubelet, containerd and pod network."""

import json
import resource
import shutil
import uuid
from pathlib import Path

from npu_sandbox import kubeconfig
from npu_sandbox.client import Json
from npu_sandbox.real import gateway
from npu_sandbox.real.images import PAUSE
from npu_sandbox.real.needs import CNI_FOLDER, SYSTEM_PATH
from npu_sandbox.real.node import NETWORK_FILE, RUNNING_FOLDER, SHARED_FOLDER, STOPPED_FOLDER, Node

SERVICE_PATH = f"/usr/local/bin:{SYSTEM_PATH}"
_FOLDERS = (
    "dev",
    "proc",
    "sys",
    "tmp",
    "var/log",
    STOPPED_FOLDER,
    RUNNING_FOLDER,
    SHARED_FOLDER[1:],
)

# Without restrict_oom_score_adj, runc needs CAP_SYS_RESOURCE. An AppArmor profile would be
# loaded into the machine's kernel, and stay there.
_CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{CNI_FOLDER}"
  conf_dir = "/{Path(NETWORK_FILE).parent}"
"""


def commands(node: Node) -> dict[str, list[str]]:
    """The node's services, with paths as the node sees them."""
    kubelet = [
        "kubelet",
        "--config=/etc/kubernetes/kubelet.json",
        "--kubeconfig=/etc/kubernetes/kubeconfig",
        f"--node-ip={node.address}",
        "--node-labels=workerselector=dls-worker-node",  # Huawei's DaemonSets select it
        "--v=2",
    ]
    return {"containerd": ["containerd"], "kubelet": kubelet}


def write(node: Node, authority: Path, token: str) -> None:
    root = node.root
    files = {
        "etc/containerd/config.toml": _CONTAINERD,
        "etc/kubernetes/kubelet.json": json.dumps(_kubelet(node)),
        "etc/kubernetes/ca.crt": authority.read_text(),
        NETWORK_FILE: json.dumps(_pod_network(node)),
        "etc/hosts": f"127.0.0.1 localhost\n{node.address} {node.name}\n",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/passwd": "root:x:0:0::/:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/resolv.conf": "",
        "etc/vnpu.cfg": "",  # the plugin's manifest mounts it
        "usr/local/bin/kubelet": "",  # a mount point
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in _FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("../run")
    for name in ("etc/localtime", "etc/os-release"):
        shutil.copyfile(Path("/", name) if Path("/", name).exists() else "/dev/null", root / name)
    server = "https://{}:{}".format(*gateway.API_ADDRESS)
    kubeconfig.write(root / "etc/kubernetes/kubeconfig", server, Path("ca.crt"), token)


def _kubelet(node: Node) -> Json:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        # The nodes share one network namespace, and nothing outside it can reach them.
        "address": node.address,
        "healthzPort": 0,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        # These keep the kubelet from changing the machine.
        "protectKernelDefaults": True,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        # The disk and the memory are the machine's, and an image cannot be pulled again.
        "failSwapOn": False,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }


def _pod_network(node: Node) -> Json:
    addresses = {"type": "host-local", "subnet": node.pod_subnet, "routes": [{"dst": "0.0.0.0/0"}]}
    plugin = {"type": "ptp", "ipMasq": False, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin]}
