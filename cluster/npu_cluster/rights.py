"""What each daemon's account must be allowed to do. A test holds the chart to this list."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from npu_cluster import workloads
from npu_cluster.kube.api import Api, Resource

Account = Literal["scheduler", "operator"]

_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews")


@dataclass(frozen=True, slots=True)
class Access:
    verb: str
    resource: str  # as in `kubectl auth can-i`: plural[.group][/subresource]
    namespace: str = ""  # empty: in every namespace
    name: str = ""

    def __str__(self) -> str:
        words = [self.verb, self.resource, self.name, self.namespace and f"in {self.namespace}"]
        return " ".join(filter(None, words))


def needs(account: Account, home: str) -> Iterator[Access]:
    """`home` is the release's namespace. kube-scheduler's own rights are not listed."""
    read, lease = "list watch", "leases.coordination.k8s.io"
    rows: list[tuple[str, ...]] = [
        ("get list watch", "pods"),
        ("get list watch", "nodes"),
        (read, "poddisruptionbudgets.policy"),
        (read, "queues.scheduling.volcano.sh"),
        (read, "hypernodes.topology.volcano.sh"),
        (read, "resourceslices.resource.k8s.io"),
        ("create patch", "events"),
        ("patch", "pods/status"),
        *((read, "configmaps", namespace) for namespace in ("kube-system", "mindx-dl", home)),
    ]
    if account == "scheduler":
        rows += [
            ("create", "pods/binding"),
            ("create", "configmaps", home),
            ("get update", "configmaps", home, "npusched-schedule"),
        ]
    else:
        rows += [
            ("patch delete", "pods"),
            ("patch", "nodes"),
            ("patch", "queues.scheduling.volcano.sh/status"),
            ("get create update", "configmaps"),
            ("delete", "configmaps", home),
            (read, "configmaps", "volcano-system"),
            (read, lease, "kube-node-lease"),
            ("create", lease, home),
            ("get update", lease, home, "npusched-operator"),
        ]
    for right in workloads.rights():
        if account == "operator" or not right.operator_only:
            plural, slash, part = right.resource.partition("/")
            resource = f"{plural}.{right.group}".rstrip(".") + slash + part
            rows.append((" ".join(right.verbs), resource))
    yield from dict.fromkeys(Access(verb, *row[1:]) for row in rows for verb in row[0].split())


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
    return bool((await api.create(_REVIEWS, "", {"spec": spec}))["status"]["allowed"])
