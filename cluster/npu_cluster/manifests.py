"""Finds the workloads in a file, and adds them to a cache as if they had been created."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig, key_of, strings, timestamp
from npu_cluster.decode.shapes import read_shape
from npu_cluster.files import FileError
from npu_cluster.kube.api import Json
from npu_cluster.workloads import ADAPTERS, adapter_for, native_group
from npu_cluster.workloads.base import MALFORMED
from npu_cluster.workloads.owner import roles_in
from npu_cluster.workloads.pod_group import read_pod_group
from npu_core.options import quoted
from npu_core.workloads import Gang

# Younger than every job there is, as a new one would be.
_NEVER = timestamp(2**32)
MAX_REPLICAS = 20_000
_KINDS = ", ".join(dict.fromkeys(adapter.kind for adapter in ADAPTERS))


_SUPPORTING = ("PriorityClass", "StorageClass", "PersistentVolume", "PersistentVolumeClaim")


def workloads_in(path: Path, documents: list[Any], namespace: str) -> list[Json]:
    """The file's workloads, and those of its other objects that affect placement."""
    found = []
    for number, document in enumerate(documents, 1):
        items = dig(document, "items") if dig(document, "kind") == "List" else [document]
        for item in items if isinstance(items, list) else ():
            kind, version = dig(item, "kind"), dig(item, "apiVersion")
            if not (isinstance(kind, str) and isinstance(version, str)):
                raise FileError(f"{path}: document {number} lacks apiVersion or kind. Add both.")
            if kind in ("Pod", "PodGroup") or adapter_for(version, kind):
                found.append(_as_created(path, item, namespace))
            elif kind in _SUPPORTING:
                found.append(_as_created(path, {"spec": {}} | item, namespace))
            elif _asks_for_npus(item.get("spec")):
                raise FileError(
                    f"{path}: document {number} asks for NPUs, but plan cannot tell which pods a "
                    f"{quoted(kind)} of {quoted(version)} makes. Give a Pod or one of {_KINDS}."
                )
    if all(item["kind"] in _SUPPORTING for item in found):
        raise FileError(f"{path} holds no workload. It needs a Pod or one of {_KINDS}.")
    return found


def imagine(cache: ClusterCache, path: Path, workloads: list[Json]) -> list[Gang]:
    """Returns the first gang of each workload."""
    before, problems = set(cache.gangs), {}
    for item in sorted(workloads, key=lambda item: item["kind"] not in _SUPPORTING):
        try:
            problems[item["metadata"]["uid"]] = _add(cache, item)
        except MALFORMED as error:
            what = f"{item['kind']} {item['metadata']['name']}"
            raise FileError(f"{path}: {what} is malformed ({error!r}). Correct it.") from None
    cache.references.volumes.tick()
    changed = {cache.gangs.gang_id_of.get(uid) for uid in problems}
    gangs: dict[str, Gang] = {}
    for gang in (cache.gangs[i] for i in cache.gangs if i not in before or i in changed):
        problem = gang.problem or problems.get(gang.uid, "")
        if not problem and gang.workload.replicas > MAX_REPLICAS:
            problem = f"plan tries at most {MAX_REPLICAS} replicas of a workload: ask for fewer"
        gangs.setdefault(gang.workload.id, replace(gang, problem=problem) if problem else gang)
    if not gangs:
        raise FileError(f"{path} asks for no NPUs. Add a limit such as huawei.com/Ascend910: 8.")
    return list(gangs.values())


def _asks_for_npus(spec: object) -> bool:
    """A quota names NPUs too, but has no containers."""
    text = repr(spec)
    return "'containers'" in text and ("huawei.com/Ascend" in text or "huawei.com/npu" in text)


def _as_created(path: Path, item: Json, namespace: str) -> Json:
    name = dig(item, "metadata", "name") or dig(item, "metadata", "generateName")
    try:
        meta = {part: strings(item, "metadata", part) for part in ("labels", "annotations")}
    except MALFORMED:
        raise FileError(f"{path}: labels and annotations must be mappings.") from None
    if not name or not isinstance(item.get("spec"), dict):
        raise FileError(f"{path}: a {item['kind']} lacks metadata.name or spec. Add both.")
    given = {
        "name": str(name),
        "namespace": str(dig(item, "metadata", "namespace") or namespace),
        "uid": str(uuid.uuid4()),
        "creationTimestamp": _NEVER,
    }
    if item["kind"] == "StatefulSet":
        item["spec"].setdefault("podManagementPolicy", "OrderedReady")
    return item | {"metadata": meta | given, "status": {}}


def _add(cache: ClusterCache, item: Json) -> str:
    """Returns what is wrong with the pods that it would make, if anything."""
    if item["kind"] in _SUPPORTING:
        _add_supporting(cache, item)
    elif item["kind"] == "PodGroup" and item["apiVersion"] in native_group.RESOURCES:
        cache.gangs.set_native_group(key_of(item), native_group.read_native_group(item))
    elif item["kind"] == "PodGroup":
        cache.gangs.set_group(key_of(item), read_pod_group(item))
    elif item["kind"] == "Pod":
        item["spec"].pop("nodeName", None)
        cache.learn_pod(item)
    elif adapter := adapter_for(item["apiVersion"], item["kind"]):
        templates = [role.template for role in roles_in(adapter.outline(item))]
        if adapter.wraps:
            raise FileError(
                f"{item['kind']} {item['metadata']['name']} takes its pods from a runtime: "
                "plan the JobSet in that runtime's template instead."
            )
        cache.gangs.set_owner(item)
        for template in templates:
            labels, spec = strings(template, "metadata", "labels"), dig(template, "spec") or {}
            if problem := read_shape(spec, "", labels, cache.npu_resources)[1]:
                return problem
    return ""


def _add_supporting(cache: ClusterCache, item: Json) -> None:
    """Storage that exists already stays as it is, since applying the file would not unbind it."""
    name, volumes = item["metadata"]["name"], cache.references.volumes
    match item["kind"]:
        case "PriorityClass":
            cache.gangs.set_priority_class(name, int(item["value"]))
        case "StorageClass":
            volumes.learn_class(item)
        case "PersistentVolume" if name not in volumes.volumes:
            volumes.learn_volume(item | {"status": {"phase": "Available"}})
        case "PersistentVolumeClaim":
            volumes.imagine_claim(item)
