"""A real Kubernetes control plane on loopback."""

import base64
import secrets
from pathlib import Path

import yaml

from npu_sandbox import kubeconfig
from npu_sandbox.binaries import Binaries
from npu_sandbox.client import Client
from npu_sandbox.processes import Processes, free_port

# Node lifecycle is left out: it would need a Lease write per node every few seconds.
_CONTROLLERS = (
    "job,cronjob,deployment,replicaset,statefulset,garbagecollector,namespace,disruption,"
    "serviceaccount,serviceaccount-token,podgc,clusterrole-aggregation"
)
_CONTROLLERS_FOR_KUBELETS = (
    "daemonset,nodelifecycle,taint-eviction-controller,root-ca-certificate-publisher-controller"
)

# With Go's default, collecting garbage is a good part of the API server's work on a small machine.
_LAZY_COLLECTOR = ("env", "GOGC=300")

_WRITES = ["create", "update", "patch", "delete", "deletecollection"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "users": ["audited"], "verbs": _WRITES}],
}


class ControlPlane:
    """etcd, kube-apiserver and kube-controller-manager. Restarts keep data and ports.

    `egress` is a file that tells the API server how to reach real kubelets. With it, the plane
    also runs the controllers and admission plugins that real nodes and pods need.
    """

    def __init__(
        self, folder: Path, binaries: Binaries, processes: Processes, egress: Path | None = None
    ) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        # The API server makes this pair on first start. Signing ServiceAccount tokens with
        # the same key spares us a cryptography dependency.
        self.certificate = folder / "pki" / "apiserver.crt"
        self.key = folder / "pki" / "apiserver.key"
        self.token, audited = secrets.token_hex(16), secrets.token_hex(16)
        tokens = folder / "tokens.csv"
        tokens.touch(mode=0o600)
        users = {"admin": self.token, "audited": audited}
        tokens.write_text("".join(f"{t},{u},{u},system:masters\n" for u, t in users.items()))
        self.kubeconfig = self.write_kubeconfig("admin")
        # Every write made with this second kubeconfig adds a line to the audit log.
        self.audited_kubeconfig = self.write_kubeconfig("audited", token=audited)
        self.audit_log, policy = folder / "audit.log", folder / "audit.yaml"
        policy.write_text(yaml.safe_dump(_AUDIT_POLICY))

        server_flags = ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
        controller_flags = [f"--controllers={_CONTROLLERS}"]
        if egress:
            server_flags = [
                f"--egress-selector-config-file={egress}",
                "--kubelet-preferred-address-types=InternalIP",
            ]
            controller_flags = [
                f"--controllers={_CONTROLLERS},{_CONTROLLERS_FOR_KUBELETS}",
                f"--root-ca-file={self.certificate}",
            ]

        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._store = store
        self.etcd = processes.define(
            "etcd",
            [
                *_LAZY_COLLECTOR,
                binaries.path("etcd"),
                f"--data-dir={folder / 'etcd'}",
                f"--listen-client-urls={store}",
                f"--advertise-client-urls={store}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                "--unsafe-no-fsync",
                "--heartbeat-interval=100",
                "--election-timeout=500",
                f"--quota-backend-bytes={8 << 30}",
            ],
            lambda: Client(store, timeout=2).get("/health"),
        )
        self.apiserver = processes.define(
            "kube-apiserver",
            [
                *_LAZY_COLLECTOR,
                binaries.path("kube-apiserver"),
                f"--etcd-servers={store}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
                f"--cert-dir={self.key.parent}",
                f"--token-auth-file={tokens}",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={self.key}",
                f"--service-account-signing-key-file={self.key}",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--endpoint-reconciler-type=none",
                *server_flags,
                "--allow-privileged",
                "--profiling=false",
                f"--audit-policy-file={policy}",
                f"--audit-log-path={self.audit_log}",
            ],
            lambda: Client.from_kubeconfig(self.kubeconfig).get("/readyz"),
        )
        self.controller_manager = processes.define(
            "kube-controller-manager",
            [
                binaries.path("kube-controller-manager"),
                f"--kubeconfig={self.kubeconfig}",
                *controller_flags,
                f"--service-account-private-key-file={self.key}",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=5000",
                "--kube-api-burst=5000",
            ],
        )

    def start(self) -> None:
        for process in (self.etcd, self.apiserver, self.controller_manager):
            process.start()

    def erase(self, kind: str, namespace: str) -> None:
        """Remove objects straight from etcd. Deleting thousands through the API takes minutes.

        `kind` is a plural, after its API group if it is a custom resource: `example.com/things`.
        """
        prefix = f"/registry/{kind}/{namespace}"
        ends = {"key": f"{prefix}/", "range_end": f"{prefix}0"}  # "0" follows "/" in ASCII
        body = {name: base64.b64encode(text.encode()).decode() for name, text in ends.items()}
        store = Client(self._store)
        found = store.request("POST", "/v3/kv/range", body | {"keys_only": True})
        # One by one, since a watch cannot resume among changes that share a revision.
        for entry in found.get("kvs", ()):
            store.request("POST", "/v3/kv/deleterange", {"key": entry["key"]})

    def write_kubeconfig(self, name: str, url: str = "", token: str = "") -> Path:
        """A kubeconfig with another address (a proxy's) or token (a ServiceAccount's)."""
        path = self.folder / f"{name}.kubeconfig"
        return kubeconfig.write(path, url or self.url, self.certificate, token or self.token)

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        minted = Client.from_kubeconfig(self.kubeconfig).request("POST", path, {"spec": {}})
        return self.write_kubeconfig(f"{namespace}.{name}", token=minted["status"]["token"])
