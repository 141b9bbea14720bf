"""Reads the few facts about API objects that every stand-in needs."""

from collections.abc import Iterable

from npu_sandbox.client import Json, path_of
from npu_sandbox.standins.crds import Kind

POD = ("v1", "Pod")
CONFIG_MAP = ("v1", "ConfigMap")
JOB = ("batch/v1", "Job")
STATEFUL_SET = ("apps/v1", "StatefulSet")
DEPLOYMENT = ("apps/v1", "Deployment")


def kind_of(item: Json) -> Kind:
    return item["apiVersion"], item["kind"]


def address(item: Json, named: bool = True) -> str:
    meta = item["metadata"]
    return path_of(*kind_of(item), meta.get("namespace"), meta["name"] * named)


def label(item: Json, key: str) -> str:
    return str((item["metadata"].get("labels") or {}).get(key, ""))


def annotation(item: Json, key: str) -> str:
    return str((item["metadata"].get("annotations") or {}).get(key, ""))


def leaving(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def phase(item: Json) -> str:
    return str(item.get("status", {}).get("phase", ""))


def ended(pod: Json) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def holds(item: Json, *conditions: str) -> bool:
    """Whether any of these conditions is true."""
    found = item.get("status", {}).get("conditions") or []
    return any(each["type"] in conditions and each["status"] == "True" for each in found)


def restarts(pod: Json) -> int:
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", []))


def exit_code(pod: Json) -> int:
    statuses = pod.get("status", {}).get("containerStatuses") or [{"state": {}}]
    return int(statuses[0]["state"].get("terminated", {}).get("exitCode", 0))


def admitted(groups: Iterable[Json]) -> bool:
    """Whether a scheduler has moved the PodGroup on, which several controllers wait for."""
    return any(phase(group) not in ("", "Pending") for group in groups)


def uses_npus(template: Json) -> bool:
    return any(
        name.startswith("huawei.com/") and int(count)
        for container in template["spec"]["containers"]
        for amounts in (container.get("resources") or {}).values()
        for name, count in amounts.items()
    )
