"""What each daemon's account must be allowed to do. A test holds the chart to this list."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from npu_cluster import workloads
from npu_cluster.kube.api import Api
from npu_cluster.kube.reviews import review_access

Account = Literal["scheduler", "operator"]

_LEASES = "leases.coordination.k8s.io"


@dataclass(frozen=True, slots=True)
class Access:
    verb: str
    resource: str  # as in `kubectl auth can-i`: plural[.group][/subresource]
    namespace: str = ""  # empty: in every namespace
    name: str = ""

    def __str__(self) -> str:
        words = [self.verb, self.resource, self.name, self.namespace and f"in {self.namespace}"]
        return " ".join(filter(None, words))


def needs(account: Account, home: str, name: str, checks_nodes: bool = False) -> Iterator[Access]:
    """`home` is the release's namespace, and `name` the service account's."""
    read, lease = "list watch", _LEASES
    rows: list[tuple[str, ...]] = [
        ("get list watch", "pods"),
        ("get list watch", "nodes"),
        (read, "poddisruptionbudgets.policy"),
        (read, "queues.scheduling.volcano.sh"),
        (read, "hypernodes.topology.volcano.sh"),
        (read, "resourceslices.resource.k8s.io"),
        (read, "deviceclasses.resource.k8s.io"),
        (read, "namespaces"),
        (read, "resourcequotas"),
        ("get list watch", "persistentvolumeclaims"),
        ("get list watch", "persistentvolumes"),
        (read, "storageclasses.storage.k8s.io"),
        (read, "csidrivers.storage.k8s.io"),
        ("get list watch", "podgroups.scheduling.k8s.io"),
        ("create", "tokenreviews.authentication.k8s.io"),
        ("create", "subjectaccessreviews.authorization.k8s.io"),
        ("create patch", "events"),
        ("patch", "pods/status"),
        *((read, "configmaps", namespace) for namespace in ("kube-system", "mindx-dl", home)),
    ]
    if account == "scheduler":
        rows += [
            ("create", "pods/binding"),
            ("create", "configmaps", home),
            *(
                ("get update", "configmaps", home, f"npusched-{each}")
                for each in ("schedule", "answers", "settings")
            ),
            ("get update", lease, home, "npusched-extender"),
            *_kube_scheduler_rows(home, name),
        ]
    else:
        rows += [
            ("patch delete", "pods"),
            ("patch", "nodes"),
            ("patch", "queues.scheduling.volcano.sh/status"),
            ("patch", "podgroups.scheduling.k8s.io/status"),
            ("get create update", "configmaps"),
            ("delete", "configmaps", home),
            ("list watch delete", "configmaps", "", "npusched-status"),
            (read, "configmaps", "volcano-system"),
            (read, lease, "kube-node-lease"),
            ("create list watch", lease, home),
            ("get update", lease, home, "npusched-operator"),
        ]
        rows += [("create", "pods", home)] if checks_nodes else []
    for right in workloads.rights():
        if account == "operator" or not right.operator_only:
            plural, slash, part = right.resource.partition("/")
            resource = f"{plural}.{right.group}".rstrip(".") + slash + part
            rows.append((" ".join(right.verbs), resource))
    yield from dict.fromkeys(Access(verb, *row[1:]) for row in rows for verb in row[0].split())


def _kube_scheduler_rows(home: str, lease: str) -> list[tuple[str, ...]]:
    """What kube-scheduler needs besides, up to 1.37. Its Lease has the name of its account."""
    storage = ("csidrivers", "csinodes", "csistoragecapacities", "storageclasses")
    claims = "resourceclaims.resource.k8s.io"
    return [
        ("list watch", "services"),
        ("list watch", "replicationcontrollers"),
        ("list watch", "devicetaintrules.resource.k8s.io"),
        *(("get list watch", f"{kind}.storage.k8s.io") for kind in (*storage, "volumeattachments")),
        ("get update patch", "persistentvolumes"),
        ("get update patch", "persistentvolumeclaims"),
        ("get list watch create update patch delete", claims),
        ("update patch", f"{claims}/status"),
        ("update patch", f"{claims}/binding"),
        ("update", "pods/finalizers"),
        ("create patch", "events.events.k8s.io"),
        ("create", _LEASES, home),
        ("get list watch update", _LEASES, home, lease),
    ]


async def is_allowed(api: Api, namespace: str, service_account: str, access: Access) -> bool:
    """Ask the API server. A review is not stored, so this changes nothing."""
    whole, _, subresource = access.resource.partition("/")
    plural, _, group = whole.partition(".")
    accounts = "system:serviceaccounts"
    spec = {
        "user": f"system:serviceaccount:{namespace}:{service_account}",
        "groups": [accounts, f"{accounts}:{namespace}", "system:authenticated"],
        "resourceAttributes": {
            "verb": access.verb,
            "group": group,
            "resource": plural,
            "subresource": subresource,
            "namespace": access.namespace,
            "name": access.name,
        },
    }
    return await review_access(api, spec)
