"""Turns a pod's JSON into the little that is kept of it."""

import re
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.crashes import read_crashes
from npu_cluster.decode.known_fields import has_unknown_fields
from npu_cluster.decode.objects import (
    conditions,
    controller_of,
    dig,
    seconds,
    strings,
    whole_number,
)
from npu_cluster.decode.refusals import read_scheduler_refusal
from npu_cluster.decode.shapes import has_preferences, read_shape, resized, uses_npus
from npu_cluster.decode.volumes import read_claim_uses
from npu_cluster.kube.api import Json
from npu_core.options import OPTION_KEYS, SOFT_SHARE, OptionPairs, option_values, quoted
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.workloads import Pod, Ref, SchedulerRefusal

MAX_MESSAGE = 300
MAX_ANNOTATION = 4096  # the names of 64 chips take a quarter of this

_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_KEPT_PREFIXES = ("npusched", "npu-sched", "huawei.com/")
_KEPT = OPTION_KEYS | {
    keys.RANK,
    keys.PREDICATE_TIME,
    keys.POD_GROUP,
    keys.GROUP_SIZE,
    keys.SAFE_TO_EVICT,
    "batch.kubernetes.io/job-completion-index",
    "volcano.sh/task-spec",
    "volcano.sh/task-index",
    "isSharedTor",
    "isHealthy",
    "sharedTorIp",
    "super-pod-rank",
    "super-pod-id",
    "reschedule-in-place",
    # A hot switch, which ClusterD and Ascend Operator drive.
    "inHotSwitchFlow",
    "needOperatorOpe",
    "needVolcanoOpe",
    "podType",
    "backupSourcePodName",
    "backupNewPodName",
}


def read_pod(
    item: Json, npu_resources: Set[str], before: Pod | None = None, now: float = 0.0
) -> Pod:
    meta, spec, status = item["metadata"], item["spec"], item.get("status") or {}
    namespace, labels = meta.get("namespace") or "default", meta.get("labels") or {}
    annotations = {
        key: value[:MAX_ANNOTATION]
        for key, value in (meta.get("annotations") or {}).items()
        if key in _KEPT or key in npu_resources or key.startswith(_KEPT_PREFIXES)
    }
    node, phase = spec.get("nodeName") or "", status.get("phase") or "Pending"
    chips, template = 0, ""
    if node and before and not before.gated:
        shape = before.shape  # fixed once bound, but for its size
    else:
        shape, problem = read_shape(spec, namespace, labels, npu_resources)
    if node:
        shape = resized(shape, item)
        chips, template, problem = _held(shape, annotations, phase)
        if before and before.node and (problem or keys.REAL in before.annotations):
            chips |= before.chips  # editing an annotation does not give a chip back
    elif shape.resource and keys.REAL in annotations:
        problem = f"only the device plugin may set the annotation {keys.REAL}: remove it"
    group = annotations.pop(keys.POD_GROUP, "") or labels.get(keys.POD_GROUP_LABEL, "")
    if group and not _OBJECT_NAME.fullmatch(group):
        if not node:
            problem = f"{quoted(group)} cannot be the name of a PodGroup: correct {keys.POD_GROUP}"
        group = ""
    elif group:
        annotations[keys.POD_GROUP] = group
    # A spent JobSet's pods are kept when its controller deletes their Job, and stay in its gang.
    known, owner = conditions(item), controller_of(item, heir="JobSet")
    scheduled = known.get("PodScheduled") or {}
    containers = status.get("containerStatuses") or ()
    restarts, exit_code, crashed, sidecar_crashed = read_crashes(spec, status)
    # A sidecar's crash from before we watched has been lived with, as has any under another
    # scheduler.
    witnessed = before and (before.crashed or before.restarts < restarts)
    crashed = (crashed or sidecar_crashed) if witnessed else crashed and keys.FORMAT in annotations
    bound_at = seconds(scheduled.get("lastTransitionTime")) if node else 0.0
    started = (before.started or now) if node and before else min(bound_at, now or bound_at)
    grace = spec.get("terminationGracePeriodSeconds", 30)
    deleted, stop_grace = _deletion(meta, grace, before, now)
    # A Binding adds the condition, and a scheduler that chooses chips adds the annotation.
    unplaced = not scheduled or keys.PREDICATE_TIME not in annotations
    return Pod(
        uid=meta["uid"],
        name=meta["name"],
        namespace=namespace,
        shape=shape,
        node=node,
        phase=phase,
        reason=status.get("reason") or "",
        created=seconds(meta.get("creationTimestamp")),
        terminating=bool(meta.get("deletionTimestamp")),
        disrupted=dig(known, "DisruptionTarget", "status") == "True",
        chips=chips,
        template=template,
        problem=problem,
        labels=labels,
        annotations=annotations,
        owner=before.owner if before and before.owner == owner else _bounded(owner),
        task_index=before.task_index if before else _task_index(spec),
        priority=spec.get("priority") or 0,
        may_preempt=spec.get("preemptionPolicy") != "Never",
        scheduler=spec.get("schedulerName") or "default-scheduler",
        gated=bool(spec.get("schedulingGates")),
        unschedulable=(scheduled.get("message") or "refused")
        if not node and scheduled.get("status") == "False"
        else "",
        has_preferences=not node and has_preferences(spec),
        has_unknown_fields=not node and has_unknown_fields(spec),
        claims=before.claims if before else read_claim_uses(spec, meta["name"]),
        scheduler_refusal=SchedulerRefusal.NONE if node else read_scheduler_refusal(scheduled),
        block=whole_number(annotations.get(keys.BLOCK)),
        hardware=annotations.get(keys.KIND, ""),
        restart_policy=spec.get("restartPolicy") or "Always",
        bound_at=bound_at,
        started=started,
        queue=annotations.get(keys.ADMITTED_TO, "") if node else "",
        user=annotations.get(keys.ADMITTED_FOR, "") if node else "",
        restarts=restarts,
        exit_code=exit_code,
        message=(status.get("message") or "")[:MAX_MESSAGE],
        ready=dig(known, "Ready", "status") == "True",
        crashed=restarts + 1 if crashed else 0,
        ended=_ended(containers) if phase in ("Succeeded", "Failed") else 0.0,
        group=group,
        native_group=dig(spec, "schedulingGroup", "podGroupName") or "",
        options=_pairs(labels, annotations),
        deadline=spec.get("activeDeadlineSeconds") or 0,
        grace=grace,
        deleted=deleted,
        stop_grace=stop_grace,
        bypassed=before.bypassed
        if before and before.node
        else bool(node and shape.resource and unplaced),
    )


def _deletion(meta: Json, grace: int, before: Pod | None, now: float) -> tuple[float, int]:
    """When the pod's deletion was first seen, and the grace period that the kubelet goes by."""
    if not meta.get("deletionTimestamp"):
        return 0.0, 0
    if before and before.terminating:
        return before.deleted, before.stop_grace
    given = meta.get("deletionGracePeriodSeconds") or 0
    # On a pod that we have not seen before, a forced deletion may have followed a graceful one.
    return now, given if given or before else grace


def option_pairs(*items: Json | None) -> OptionPairs:
    """The options that these objects or templates set."""
    parts = ("labels", "annotations")
    return _pairs(*(strings(item, "metadata", part) for item in items for part in parts))


def _pairs(*sources: Mapping[str, str]) -> OptionPairs:
    return _shared(frozenset(pair for marks in sources for pair in option_values(marks).items()))


@lru_cache(maxsize=1024)
def _shared(pairs: OptionPairs) -> OptionPairs:
    return pairs


def _bounded(ref: Ref | None) -> Ref | None:
    """The API server limits no part of an owner reference, and ids are made from them."""
    if not ref or len(ref.api_version) + len(ref.kind) + len(ref.name) + len(ref.uid) <= 400:
        return ref
    return Ref(ref.api_version[:253], ref.kind[:63], ref.name[:253], ref.uid[:64])


def _ended(containers: Sequence[Json]) -> float:
    times = (seconds(dig(each, "state", "terminated", "finishedAt")) for each in containers)
    return max(times, default=0.0)


def _held(shape: Shape, annotations: Mapping[str, str], phase: str) -> tuple[int, str, str]:
    """A bound pod's chips and vNPU template, or why they cannot be told."""
    sliced = shape.resource == DYNAMIC_VNPU
    key = keys.REAL if annotations.get(keys.REAL) and not sliced else shape.resource
    if key not in annotations:
        # Another scheduler placed it. The device plugin names its chips soon after it starts.
        starting = shape.resource and phase == "Pending"
        return 0, "", "it has no chip annotation yet" if starting else ""
    try:
        chips, template = (
            keys.read_cores(annotations[key]) if sliced else (keys.read_chips(annotations[key]), "")
        )
    except ValueError as error:
        return 0, "", f"its annotation {key} is unreadable: {error}" if shape.resource else ""
    if not shape.resource:
        # A static vNPU is cut from one chip. A pod that asked for no NPU holds none.
        return chips if uses_npus(shape) and chips.bit_count() == 1 else 0, "", ""
    # A soft share's count is a percentage of one chip.
    count = 1 if SOFT_SHARE + "aicoreQuota" in annotations else shape.count
    if not sliced and chips.bit_count() not in (count, shape.count):
        return 0, "", f"its annotation {key} lists {chips.bit_count()} chips, not {count}"
    return chips, template, ""


def _task_index(spec: Json) -> int:
    for container in spec.get("containers") or ():
        for variable in container.get("env") or ():
            if variable.get("name") == "VC_TASK_INDEX":
                return whole_number(variable.get("value"))
    return -1
