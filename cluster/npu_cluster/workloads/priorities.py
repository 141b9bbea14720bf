"""The PriorityClasses, and which of them each namespace's ResourceQuotas limit."""

from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json
from npu_core.shapes import Requirement

_SCOPE = "PriorityClass"


class Priorities:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}  # by PriorityClass
        self._scopes: dict[str, dict[str, list[Requirement]]] = {}  # by namespace, then quota

    def apply_quota(self, item: Json) -> bool:
        """Take in a ResourceQuota or its deletion. Returns whether its priority scopes changed."""
        namespace, name = item["metadata"]["namespace"], item["metadata"]["name"]
        quotas, scopes = self._scopes.pop(namespace, {}), _priority_scopes(item)
        before = quotas.pop(name, [])
        if scopes:
            quotas[name] = scopes
        if quotas:
            self._scopes[namespace] = quotas
        return scopes != before

    def quota_on(self, namespace: str, value: int) -> str | None:
        """The name of a quota of the namespace that covers a class with this value.

        Classes go by value, since that is all that is kept of a pod's.
        """
        covering = (
            quota
            for quota, scopes in self._scopes.get(namespace, {}).items()
            for name, worth in self.values.items()
            if worth == value and all(scope.matches({_SCOPE: name}) for scope in scopes)
        )
        return min(covering, default=None)


def _priority_scopes(quota: Json) -> list[Requirement]:
    """A name under `scopes` means the same as a selector with the operator Exists."""
    scopes = [
        Requirement(_SCOPE, each["operator"], tuple(each.get("values") or ()))
        for each in dig(quota, "spec", "scopeSelector", "matchExpressions") or ()
        if each["scopeName"] == _SCOPE
    ]
    if _SCOPE in (dig(quota, "spec", "scopes") or ()):
        scopes.append(Requirement(_SCOPE, "Exists"))
    return scopes
