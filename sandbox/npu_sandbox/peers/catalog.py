"""The peers that the sandbox knows, how each is configured, and which are at hand."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from npu_sandbox.client import Json

SCHEDULER = "volcano"
HUAWEI_SCHEDULER = "volcano-scheduler"
_WEBHOOK_CERTIFICATES = "tmp/k8s-webhook-server/serving-certs"
_NO_ELECTION = {"leaderElection": {"leaderElect": False}}


@dataclass(frozen=True)
class Peer:
    program: str
    ready: str
    """What it logs once it works. One with webhooks must also answer on their port."""
    arguments: tuple[str, ...] = ()
    config: Json = field(default_factory=dict)
    """Written to a file, which `--config` then names."""
    needs: tuple[str, ...] = ()
    """Peers whose CRDs or webhooks it cannot start without."""
    objects: tuple[Json, ...] = ()
    """What its own manifests would have created."""
    pod_label: str = ""
    """Its pod webhooks see only pods with this label, as when it is installed."""
    certificate_folders: tuple[str, ...] = (_WEBHOOK_CERTIFICATES,)
    on_request: bool = False
    """It runs only when named."""
    listens: bool = True
    """False if it opens no port. It then reaches the API server directly, as npusched does."""


def _named(kind: str, name: str, namespace: str | None = None) -> Json:
    meta = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": meta}


def _config(api_version: str, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": "Configuration", **_NO_ELECTION, **fields}


_OUR_CERTIFICATE = {"internalCertManagement": {"enable": False}}

# In the order in which they start.
PEERS = {
    "volcano": Peer(
        "vc-controller-manager",
        "JobController is running",
        ("--leader-elect=false", "--kube-api-qps=800", "--kube-api-burst=800", "-v=2"),
        listens=False,
    ),
    "ascend-operator": Peer(
        "ascend-operator", "starting manager", ("--kubeApiQps=800", "--kubeApiBurst=800")
    ),
    "clusterd": Peer(
        "clusterd", "clusterd starts to serve", objects=(_named("Namespace", "cluster-system"),)
    ),
    "infer-operator": Peer("infer-operator", "starting infer-controller manager"),
    "lws": Peer(
        "lws",
        "Starting workers",
        config=_config("config.lws.x-k8s.io/v1alpha1", **_OUR_CERTIFICATE),
        pod_label="leaderworkerset.sigs.k8s.io/name",
    ),
    "jobset": Peer(
        "jobset",
        "Starting workers",
        config=_config("config.jobset.x-k8s.io/v1alpha1", **_OUR_CERTIFICATE),
        pod_label="jobset.sigs.k8s.io/jobset-name",
    ),
    "training-operator": Peer(
        "training-operator",
        "Starting workers",
        (
            "--enable-scheme=pytorchjob",
            "--enable-scheme=tfjob",
            f"--gang-scheduler-name={SCHEDULER}",
            "--kube-api-qps=800",
            "--kube-api-burst=800",
        ),
        objects=(
            _named("Namespace", "kubeflow"),
            _named("Secret", "training-operator-webhook-cert", "kubeflow"),
        ),
    ),
    "mpi-operator": Peer(
        "mpi-operator",
        "Started workers",
        (f"--gang-scheduling={SCHEDULER}", "--lock-namespace=default", "--kube-api-qps=800"),
    ),
    "kuberay": Peer(
        "kuberay",
        "Starting workers",
        ("--enable-leader-election=false", f"--batch-scheduler={SCHEDULER}"),
    ),
    "trainer": Peer(
        "trainer",
        "Starting workers",
        config=_config("config.trainer.kubeflow.org/v1alpha1", certManagement={"enable": False}),
        needs=("jobset",),
    ),
    "kueue": Peer(
        "kueue",
        "Starting workers",
        config=_config(
            "config.kueue.x-k8s.io/v1beta2",
            integrations={"frameworks": ["batch/job", "jobset.x-k8s.io/jobset"]},
            featureGates={"VisibilityOnDemand": False},  # it needs an aggregated API server
            **_OUR_CERTIFICATE,
        ),
        certificate_folders=(_WEBHOOK_CERTIFICATES, "etc/kueue/metrics/certs"),
    ),
    HUAWEI_SCHEDULER: Peer(
        "vc-scheduler",
        "Scheduler completes Initialization",
        (
            "--leader-elect=false",
            "--scheduler-conf=/scheduler/volcano-scheduler.conf",
            "--plugins-dir=/peer/plugins",
            "--kube-api-qps=2000",
            "--kube-api-burst=2000",
            "--percentage-nodes-to-find=100",  # as in Huawei's manifest; Volcano alone would sample
            "-v=2",
        ),
        needs=("volcano",),
        objects=(_named("Namespace", "volcano-system"),),
        on_request=True,
        listens=False,
    ),
}


def folder_of(name: str) -> Path | None:
    """The peer's folder in NPUSCHED_PEER_DIR, if its program is there."""
    root = os.environ.get("NPUSCHED_PEER_DIR")
    if root and name in PEERS and (Path(root, name) / PEERS[name].program).is_file():
        return Path(root, name).resolve()
    return None


def found() -> list[str]:
    """Every peer that can run, less those that run only on request."""
    return [
        name
        for name, peer in PEERS.items()
        if not peer.on_request and all(map(folder_of, (name, *peer.needs)))
    ]
