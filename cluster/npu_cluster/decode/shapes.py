"""Turns a pod or a pod template into a Shape."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from functools import lru_cache
from typing import cast

from npu_cluster.decode.objects import amount, conditions, dig, expressions, label_selector, strings
from npu_cluster.kube.api import Json
from npu_core.options import LabelReader
from npu_core.shapes import (
    Group,
    GroupPolicy,
    HostPort,
    PodTerm,
    Requirement,
    Shape,
    Spread,
    Toleration,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_WHOLE_POD = "/"  # no container has this name
_NO_POD = (Requirement("", "Exists"),)


def read_shape(
    spec: Json, namespace: str, labels: Mapping[str, str], npu_resources: Set[str]
) -> tuple[Shape, str]:
    """The shape, and why such a pod cannot be placed, if it cannot."""
    reader = LabelReader(labels)
    requests = _requests(spec)
    wanted = [name for name in requests if name in npu_resources]
    affinity = spec.get("affinity")
    shape = Shape(
        resource=wanted[0] if wanted else "",
        count=requests[wanted[0]] if wanted else 0,
        requests=tuple(sorted(requests.items())),
        selector=tuple(sorted(strings(spec, "nodeSelector").items())),
        affinity=tuple(
            map(_node_term, dig(affinity, "nodeAffinity", REQUIRED, "nodeSelectorTerms") or ())
        ),
        preferred=tuple(
            (max(int(entry["weight"]), 1), _node_term(entry.get("preference") or {}))
            for entry in dig(affinity, "nodeAffinity", PREFERRED) or ()
        ),
        tolerations=tuple(map(_toleration, spec.get("tolerations") or ())),
        anti_affinity=tuple(
            _pod_term(term, namespace, labels)
            for term in dig(affinity, "podAntiAffinity", REQUIRED) or ()
        ),
        group=_group(reader, namespace),
        vnpu_level=reader.choice("vnpu-level", ("low", "high"), "low"),
        vnpu_dvpp=reader.choice("vnpu-dvpp", ("yes", "no", "null"), "null"),
        pod_affinity=tuple(
            _pod_term(term, namespace, labels)
            for term in dig(affinity, "podAffinity", REQUIRED) or ()
        ),
        spread=tuple(
            _spread(constraint, namespace, labels)
            for constraint in spec.get("topologySpreadConstraints") or ()
            if constraint.get("whenUnsatisfiable") != "ScheduleAnyway"
        ),
        host_ports=tuple(_host_ports(spec)),
        related=_related(affinity),
        claims=bool(spec.get("resourceClaims")),
    )
    return shared(shape), _container_problem(spec, wanted) or "; ".join(reader.problems)


def resized(shape: Shape, pod: Json) -> Shape:
    """A bound pod's shape, with the requests that it has after any resize in place."""
    if pod["metadata"].get("generation", 1) == 1:  # a resize is a change of its spec
        return shape
    status = pod.get("status") or {}
    infeasible = dig(conditions(pod), "PodResizePending", "reason") == "Infeasible"
    statuses = (
        *(status.get("containerStatuses") or ()),
        *(status.get("initContainerStatuses") or ()),
    )
    granted = {
        each["name"]: _amounts(dig(each, "resources", "requests"))
        | _amounts(each.get("allocatedResources"))
        for each in statuses
        if each.get("resources") is not None
    }
    if status.get("resources") is not None:
        actual = _amounts(dig(status, "resources", "requests"))
        granted[_WHOLE_POD] = actual | _amounts(status.get("allocatedResources"))
    requests = tuple(sorted(_requests(pod["spec"], granted, infeasible).items()))
    return shape if requests == shape.requests else shared(replace(shape, requests=requests))


def has_preferences(spec: Json) -> bool:
    """Whether it has soft rules that only kube-scheduler scores."""
    soft = any(
        dig(spec, "affinity", kind, PREFERRED) for kind in ("podAffinity", "podAntiAffinity")
    )
    return soft or bool(spec.get("topologySpreadConstraints"))


def uses_npus(shape: Shape) -> bool:
    """Also true of a static vNPU, whose chip the kubelet picks."""
    return bool(shape.resource) or any(
        name.startswith("huawei.com/Ascend") for name, _ in shape.requests
    )


@lru_cache(maxsize=2048)
def shared(shape: Shape) -> Shape:
    """One object for equal shapes: it saves memory, and makes comparing them quick."""
    return shape


def _amounts(quantities: Json | None) -> Counter[str]:
    return +Counter({name: amount(name, each) for name, each in (quantities or {}).items()})


def _asked(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return _amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def _requests(
    spec: Json, granted: Mapping[str, Counter[str]] | None = None, infeasible: bool = False
) -> Counter[str]:
    """What kube-scheduler counts: sidecars run throughout, other init containers one by one.

    `granted` is what the kubelet has given each container, and the pod. During a resize the
    larger of that and the request counts, unless the kubelet has found the resize `infeasible`.
    """

    def counted(name: str, asked: Counter[str]) -> Counter[str]:
        if not granted or (given := granted.get(name)) is None:
            return asked
        return given if infeasible else given | asked

    running, peak = Counter({"pods": 1}), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += counted(container.get("name", ""), _asked(container))
        else:
            peak |= running + _asked(container)
    for container in spec.get("containers") or ():
        running.update(counted(container.get("name", ""), _asked(container)))
    running |= peak
    if whole_pod := spec.get("resources"):
        # The API server makes a pod-level limit the request, if no container asks for any.
        limits = {k: v for k, v in _amounts(whole_pod.get("limits")).items() if k not in running}
        asked = Counter({**limits, **_amounts(whole_pod.get("requests"))})
        stated = {name: n for name, n in counted(_WHOLE_POD, asked).items() if name in asked}
        running = Counter({**running, **stated})
    if overhead := spec.get("overhead"):
        running.update(_amounts(overhead))
    return running


def _host_ports(spec: Json) -> Iterator[HostPort]:
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    for container in (*sidecars, *(spec.get("containers") or ())):
        for entry in container.get("ports") or ():
            # Under `hostNetwork`, the API server copies the port into pods but not into templates.
            port = entry.get("hostPort") or (spec.get("hostNetwork") and entry.get("containerPort"))
            if port:
                address = entry.get("hostIP") or ""
                protocol = entry.get("protocol") or "TCP"
                yield HostPort(int(port), protocol, "" if address == "0.0.0.0" else address)


def _container_problem(spec: Json, wanted: list[str]) -> str:
    if len(wanted) > 1:
        return f"it requests both {wanted[0]} and {wanted[1]}: request one NPU resource"
    containers = spec.get("containers") or ()
    others = spec.get("initContainers") or ()
    if wanted and len(containers) + len(others) > 1:
        asking = sum(wanted[0] in _asked(container) for container in containers)
        if asking != 1 or any(wanted[0] in _asked(container) for container in others):
            return (
                "the device plugin serves one regular container a pod: "
                f"request {wanted[0]} in one container, and in no init container"
            )
    return ""


def _toleration(entry: Json) -> Toleration:
    key, effect, operator = entry.get("key", ""), entry.get("effect", ""), entry.get("operator")
    if operator == "Exists":
        return Toleration(key, None, effect)
    return Toleration(key, entry.get("value", ""), effect, operator or "Equal")


def _node_term(term: Json) -> tuple[Requirement, ...]:
    return expressions(term.get("matchExpressions")) + expressions(term.get("matchFields"))


def _selector(term: Json, labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    if term.get("labelSelector") is None:
        return _NO_POD
    return label_selector(term["labelSelector"]) + tuple(
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field) or ()
        if key in labels
    )


def _pod_term(term: Json, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    chosen, namespaces = term.get("namespaceSelector"), tuple(term.get("namespaces") or ())
    by_label = label_selector(chosen or {})
    if chosen is None:
        namespaces = namespaces or (namespace,)
    elif not by_label:
        namespaces = ()  # an empty selector selects all
    return PodTerm(_selector(term, labels), namespaces, term["topologyKey"], by_label)


def _spread(constraint: Json, namespace: str, labels: Mapping[str, str]) -> Spread:
    # Here, unlike in an affinity term, kube-scheduler counts no pod for an empty selector.
    selector = _selector(constraint, labels) or _NO_POD
    return Spread(
        PodTerm(selector, (namespace,), constraint["topologyKey"]),
        max_skew=int(constraint.get("maxSkew") or 1),
        min_domains=int(constraint.get("minDomains") or 1),
        honours_affinity=constraint.get("nodeAffinityPolicy") != "Ignore",
        honours_taints=constraint.get("nodeTaintsPolicy") == "Honor",
    )


def _related(affinity: Json | None) -> tuple[tuple[str, str], ...]:
    for term in dig(affinity, "podAffinity", PREFERRED) or ():
        return tuple(strings(term, "podAffinityTerm", "labelSelector", "matchLabels").items())
    return ()


def _group(reader: LabelReader, namespace: str) -> Group | None:
    policies = ("soft-anti-affinity", "soft-affinity", "anti-affinity")
    name = reader.text("npusched.io/group")
    policy = reader.choice("npusched.io/group-policy", policies, policies[0])
    limit = reader.number("npusched.io/max-per-node", 0)
    if not name and (limit or reader.text("npusched.io/group-policy")):
        reader.problems.append("it has a group rule but no group: add the label npusched.io/group")
    elif limit and policy != "anti-affinity":
        reader.problems.append(
            f"npusched.io/max-per-node does not apply to {policy}: "
            "set npusched.io/group-policy to anti-affinity, or remove it"
        )
    return Group(f"{namespace}/{name}", cast(GroupPolicy, policy), limit or 1) if name else None
