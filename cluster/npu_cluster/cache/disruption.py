"""PodDisruptionBudgets, with our own count of their healthy pods."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from npu_cluster.decode.objects import dig, key_of, label_selector
from npu_cluster.kube.api import Json
from npu_core.scheduling.disruption import Budget, Budgets
from npu_core.workloads import Pod


class BudgetIndex:
    """A budget's status lags behind its pods, and knows nothing of our orders. So we count too."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self._pods = pods
        self._by_namespace: dict[str, dict[str, tuple[Budget, Json]]] = {}
        self._healthy: Counter[str] = Counter()

    def apply(self, item: Json) -> None:
        """Take in a budget. One that is deleted, or has no selector, covers no pod."""
        name, namespace = key_of(item), item["metadata"]["namespace"]
        known = self._by_namespace.setdefault(namespace, {}).pop(name, None)
        if (selector := dig(item, "spec", "selector")) is None:
            del self._healthy[name]
            return
        budget = Budget(name, label_selector(selector))
        self._by_namespace[namespace][name] = budget, item
        if not known or known[0] != budget:
            self._healthy[name] = sum(_counts(budget, pod) for pod in self._pods.values())

    def pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        for pod, sign in ((before, -1), (after, 1)):
            for budget, _ in self._by_namespace.get(pod.namespace, {}).values() if pod else ():
                self._healthy[budget.name] += sign * _counts(budget, pod)

    def left(self, ordered: Iterable[str]) -> Budgets:
        """What the budgets allow, once the pods with these UIDs have gone."""
        leaving, found = [self._pods.get(uid) for uid in ordered], []
        for budget, item in chain(*(each.values() for each in self._by_namespace.values())):
            status, gone = item.get("status") or {}, sum(_counts(budget, pod) for pod in leaving)
            desired = status.get("desiredHealthy") or 0
            spare = self._healthy[budget.name] - gone - desired
            current = status.get("observedGeneration") == item["metadata"].get("generation")
            allowed = min((status.get("disruptionsAllowed") or 0) - gone, spare) if current else 0
            always = dig(item, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow"
            frees_unready = always or spare >= 0 < desired
            found.append(replace(budget, allowed=max(allowed, 0), frees_unready=frees_unready))
        return Budgets(found)


def _counts(budget: Budget, pod: Pod | None) -> bool:
    return bool(pod and pod.live and pod.ready and budget.covers(pod.namespace, pod.labels))
