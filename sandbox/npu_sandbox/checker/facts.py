"""Reads pods and ConfigMaps for the checker. Unreadable data says nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from npu_sandbox.client import Json

Lookup = Callable[[str, str, str, str], Json | None]
"""Fetches an object by API version, kind, namespace and name."""

WHOLE = 0
NODE = -1
_KINDS = ("AscendReal", "Ascend910", "Ascend310P", "Ascend310", "npu-core", "npu")
_SOFT_SHARE = "huawei.com/scheduler.softShareDev."
_LWS = "leaderworkerset.sigs.k8s.io/"
_RESTARTED = ("grace", "force", "external-grace", "external-force")
_STAGES = re.compile(rb'"(dependsOn|LeaderReady|InOrder|WaitForWorkersReady)"|exclusive-topology')
# Marks by which a pod may need others gone that hold none of its chips.
_EXCLUSIVE = ("tor-affinity", "npusched.io/group", "inferserviceid")


@dataclass(frozen=True)
class Job:
    key: str
    size: int
    restartable: bool
    staged: bool = False  # some of its pods are created only once others run


def chips(pod: Json) -> dict[int, int]:
    """The pod's chips, each with the cores of its slice, or WHOLE.

    AscendReal comes first: on Atlas 950 it alone has the physical ids that reports use.
    """
    notes = pod["metadata"].get("annotations", {})
    value = next((notes[key] for kind in _KINDS if (key := f"huawei.com/{kind}") in notes), "")
    if cut := re.fullmatch(r"(\d+)-vir(\d+)\w*", value):
        return {int(cut[1]): int(cut[2])}
    if cut := re.fullmatch(r"\w+-(\d+)c[\w.]*-\d+-(\d+)(_\d+)?", value):
        return {int(cut[2]): int(cut[1])}
    share = soft_share(pod)
    return dict.fromkeys(_ids(value), share[0] if share else WHOLE)


def soft_share(pod: Json) -> tuple[int, str] | None:
    """The percentage of a chip's cores that the pod has, and its policy."""
    notes = pod["metadata"].get("annotations", {})
    cores = notes.get(f"{_SOFT_SHARE}aicoreQuota", "")
    return (int(cores), notes.get(f"{_SOFT_SHARE}policy", "")) if cores.isdecimal() else None


def is_blocked(pod: Json) -> bool:
    """Whether something other than a lack of room keeps it from being placed."""
    said = " ".join(c.get("message", "") for c in pod.get("status", {}).get("conditions", ()))
    no_claim = re.search(r'persistentvolumeclaim "[^"]*" not found', said)
    return bool(no_claim or pod["spec"].get("schedulingGates"))


def crashes(container: Json) -> int:
    """A number that grows both when the container stops and when it starts again."""
    stopped = "running" not in container.get("state", {"running": {}})
    return 2 * int(container.get("restartCount", 0)) + stopped


def is_plain(pod: Json) -> bool:
    """Whether whole chips are all that it competes for."""
    spec, meta = pod["spec"], pod["metadata"]
    resources = [each.get("resources", {}) for each in spec.get("containers", ())]
    asked = {
        name for each in resources for key in ("limits", "requests") for name in each.get(key, ())
    }
    marks = meta.get("labels", {}) | meta.get("annotations", {})
    rules = "affinity" in spec or "topologySpreadConstraints" in spec
    whole = bool(asked) and all(re.fullmatch(r"huawei.com/(Ascend\d+P?|npu)", n) for n in asked)
    return whole and not rules and not any(m in _EXCLUSIVE or _SOFT_SHARE in m for m in marks)


def aliases(pod: Json) -> set[str]:
    """Names that its gang may go by, apart from its owner's."""
    meta = pod["metadata"]
    marks = meta.get("labels", {}) | meta.get("annotations", {})
    keys = ("scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group", "npusched.io/gang")
    return {meta["uid"], *(marks[key] for key in keys if key in marks)}


def _ids(names: str) -> set[int]:
    return {int(number) for number in re.findall(r"(\d+)(?:,|$)", names)}


def health(config_map: Json) -> dict[tuple[str, str], set[int]]:
    """Unhealthy chips (or NODE), by node and source."""
    name, data = config_map["metadata"]["name"], config_map.get("data", {})
    try:
        if name.startswith("cluster-info-"):
            entries = orjson.loads(data[name])
        elif name.startswith("mindx-dl-deviceinfo-"):
            entries = {name: orjson.loads(data["DeviceInfoCfg"])["DeviceInfo"]}
        else:
            entries = {name: orjson.loads(data["NodeInfo"])["NodeInfo"]}
        found = {}
        for key, entry in entries.items():
            source, node = key.split("info-", 1)
            lists = entry.get("DeviceList", {}).items()
            broken = _ids(",".join(value for k, value in lists if k.endswith("-Unhealthy")))
            found[node, source] = {NODE} if entry.get("NodeStatus") == "UnHealthy" else broken
        return found
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _pod_group(pod: Json) -> str | None:
    """Volcano's automatic groups are left out, since they say nothing about the job."""
    name: str = pod["metadata"].get("annotations", {}).get("scheduling.k8s.io/group-name", "")
    return None if re.fullmatch(r"podgroup-[0-9a-f-]{36}", name) else name


def job_key(pod: Json) -> str:
    meta = pod["metadata"]
    group = _pod_group(pod)
    labels = meta.get("labels", {})
    sets = labels.get("jobset.sigs.k8s.io/jobset-uid")
    sets = sets or labels.get(f"{_LWS}group-key")
    owner = next((each["uid"] for each in meta.get("ownerReferences", [])), None)
    name = group or sets or owner or labels.get("npusched.io/gang") or meta["name"]
    return f"{meta['namespace']}/{name}"


def job(pod: Json, lookup: Lookup) -> Job:
    namespace = pod["metadata"]["namespace"]
    family = [pod]
    while len(family) < 6 and (owners := family[-1]["metadata"].get("ownerReferences")):
        first = owners[0]
        if not (owner := lookup(first["apiVersion"], first["kind"], namespace, first["name"])):
            break
        family.append(owner)
    name = _pod_group(pod)
    if name and (group := lookup("scheduling.volcano.sh/v1beta1", "PodGroup", namespace, name)):
        family.append(group)
    marks = [m["metadata"].get("labels", {}) | m["metadata"].get("annotations", {}) for m in family]
    sizes = [m["npusched.io/gang-size"] for m in marks if "npusched.io/gang-size" in m]
    together = any("sp-block" in m or "ring-controller.atlas" in m for m in marks)
    size = int(sizes[0]) if sizes and sizes[0].isdecimal() else _size(family, together)
    restartable = any(m.get("fault-scheduling") in _RESTARTED for m in marks)
    staged = _STAGES.search(orjson.dumps([marks, [item.get("spec") for item in family]]))
    return Job(job_key(pod), size, restartable, bool(staged))


def _size(family: list[Json], together: bool) -> int:
    """From the outermost object that states one."""
    for item in reversed(family):
        kind, spec = item.get("kind"), item.get("spec", {})
        if kind == "PodGroup":
            return int(spec.get("minMember", 1))
        if kind == "LeaderWorkerSet":
            group = spec["leaderWorkerTemplate"]
            return int(group.get("subGroupPolicy", {}).get("subGroupSize") or group.get("size", 1))
        if kind == "PyTorchJob":
            return sum(role.get("replicas", 1) for role in spec["pytorchReplicaSpecs"].values())
        if kind == "JobSet":
            jobs = spec["replicatedJobs"]
            return sum(j.get("replicas", 1) * _width(j["template"]["spec"]) for j in jobs)
        if kind == "Job" and (together or spec.get("completionMode") == "Indexed"):
            left = spec.get("completions", _width(spec)) - item.get("status", {}).get(
                "succeeded", 0
            )
            return min(_width(spec), int(left))
        if kind in ("Deployment", "StatefulSet") and together:
            return int(spec["replicas"])
    return 1


def _width(spec: Json) -> int:
    return int(spec.get("parallelism", 1))
