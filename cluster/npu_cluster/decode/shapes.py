"""Turns a pod or a pod template into a Shape."""

from collections import Counter
from collections.abc import Mapping, Set
from functools import lru_cache
from typing import cast

from npu_cluster.decode.objects import amount, dig, expressions, label_selector, strings
from npu_cluster.kube.api import Json
from npu_core.options import LabelReader
from npu_core.shapes import Group, GroupPolicy, PodTerm, Requirement, Shape, Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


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
            expressions(term.get("matchExpressions")) + expressions(term.get("matchFields"))
            for term in dig(affinity, "nodeAffinity", REQUIRED, "nodeSelectorTerms") or ()
        ),
        tolerations=tuple(map(_toleration, spec.get("tolerations") or ())),
        anti_affinity=tuple(
            _pod_term(term, namespace, labels)
            for term in dig(affinity, "podAntiAffinity", REQUIRED) or ()
            if term.get("labelSelector") is not None
        ),
        group=_group(reader, namespace),
        vnpu_level=reader.choice("vnpu-level", ("low", "high"), "low"),
        vnpu_dvpp=reader.choice("vnpu-dvpp", ("yes", "no", "null"), "null"),
    )
    return _shared(shape), _container_problem(spec, wanted) or "; ".join(reader.problems)


def has_preferences(spec: Json) -> bool:
    soft = any(rules and rules.get(PREFERRED) for rules in (spec.get("affinity") or {}).values())
    return soft or bool(spec.get("topologySpreadConstraints"))


def uses_npus(shape: Shape) -> bool:
    """Also true of a static vNPU, whose chip the kubelet picks."""
    return bool(shape.resource) or any(
        name.startswith("huawei.com/Ascend") for name, _ in shape.requests
    )


@lru_cache(maxsize=2048)
def _shared(shape: Shape) -> Shape:
    """One object for equal shapes: it saves memory, and makes comparing them quick."""
    return shape


def _asked(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    given = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
    return +Counter({name: amount(name, quantity) for name, quantity in given.items()})


def _requests(spec: Json) -> Counter[str]:
    """What kube-scheduler counts: sidecars run throughout, other init containers one by one."""
    running, peak = Counter({"pods": 1}), Counter[str]()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            running += _asked(container)
        else:
            peak |= running + _asked(container)
    for container in spec.get("containers") or ():
        running.update(_asked(container))
    running |= peak
    running.update({name: amount(name, q) for name, q in (spec.get("overhead") or {}).items()})
    return running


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
    value = None if entry.get("operator") == "Exists" else entry.get("value", "")
    return Toleration(entry.get("key", ""), value, entry.get("effect", ""))


def _pod_term(term: Json, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    selector = label_selector(term["labelSelector"]) + tuple(
        Requirement(key, operator, (labels[key],))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.get(field) or ()
        if key in labels
    )
    # Namespace labels are not mirrored. For a selector on them, kube-scheduler's offer decides.
    everywhere = term.get("namespaceSelector") == {}
    namespaces = () if everywhere else tuple(term.get("namespaces") or (namespace,))
    return PodTerm(selector, namespaces, term["topologyKey"])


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
