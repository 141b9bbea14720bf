"""The batch Job.

Its controller backs off after a deleted pod, twice as long each time, and counts them all against
`backoffLimit`. So a whole Job is suspended and resumed. A pod that we delete ourselves, because it
restarts alone or must not get its whole grace period, first loses the finalizer by which the
controller counts it.
"""

from collections.abc import Iterator
from typing import ClassVar

from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import Adapter, Caution, Outline, Place, RoleSpec, count
from npu_core.spans import first, without
from npu_core.workloads import Gang, Pod

_STOP_CODES = {137, 143}  # of a process ended by SIGKILL or SIGTERM
# The first release of each line in which a Job that was resumed can still complete.
_RESUME_FIXED = {32: 10, 33: 6, 34: 2}


class Job(Adapter):
    kind = "Job"
    resource = Resource("batch/v1", "jobs")
    custom = False
    suspension = "/spec/suspend"
    fails = True
    free_marks: ClassVar = {
        "$deleteFromPrimitiveList/finalizers": ["batch.kubernetes.io/job-tracking"]
    }

    def outline(self, item: Json) -> Outline:
        spec, width = item["spec"], width_of(item["spec"])
        completions = count(spec.get("completions"), width)
        indexed = spec.get("completionMode") == "Indexed"
        if indexed:
            indexes = first(without([range(completions)], _ended_indexes(item)), width)
        else:
            left = completions - count(dig(item, "status", "succeeded"), 0)
            indexes = (range(min(width, left)),)
        return Outline(
            [RoleSpec("", width, spec.get("template"))],
            coupled=indexed and not is_sweep(spec),
            repeats=not indexed,
            indexes=indexes,
            suspended=bool(spec.get("suspend")),
            finished=holds_true(item, "Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"),
            deadline=count(spec.get("activeDeadlineSeconds"), 0),
            doomed=fatal_rule(spec),
        )

    def place(self, outline: Outline, pod: Pod) -> Place:
        return Place("", completion_index(pod))

    def is_delegated(self, item: Json) -> bool:
        return dig(item, "spec", "managedBy") not in (None, "kubernetes.io/job-controller")

    def judges_stopped_pods(self, item: Json) -> bool:
        return bool(dig(item, "spec", "podFailurePolicy"))

    def sized(self, item: Json, size: int) -> dict[str, int]:
        spec = item["spec"]
        elastic = spec.get("completions") == spec.get("parallelism")
        if spec.get("completionMode") == "Indexed" and elastic:
            return {"/spec/parallelism": size, "/spec/completions": size}
        return {}

    def cautions(self, item: Json, gang: Gang) -> Iterator[Caution]:
        return back_off_cautions(item["spec"].get("backoffLimit"), gang.size, gang)


JOB = Job()


def width_of(spec: Json) -> int:
    """How many pods a batch Job runs at once."""
    parallelism = count(spec.get("parallelism"))
    return min(parallelism, count(spec.get("completions"), parallelism))


def is_sweep(spec: Json) -> bool:
    """Whether a batch Job's pods never all run at once, so that they cannot be one training run."""
    return count(spec.get("completions"), 0) > count(spec.get("parallelism"))


def completion_index(pod: Pod) -> int:
    return whole_number(pod.annotations.get("batch.kubernetes.io/job-completion-index"))


def can_resume(minor: int, patch: int) -> bool:
    """Whether Kubernetes 1.minor.patch is free of issue 134521, which wedges a resumed Job."""
    return patch >= _RESUME_FIXED.get(minor, 0)


def back_off_cautions(limit: object, pods: int, gang: Gang) -> Iterator[Caution]:
    """One crash usually fails every pod of a gang, and the controller counts each."""
    retries = gang.options.retry_times
    if count(limit, retries * pods) < retries * pods:
        yield Caution(
            "BackoffLimitTooLow",
            f"backoffLimit is {limit}, so Kubernetes may fail the Job before its "
            f"{retries} fault-retry-times are used: set it to {retries * pods} or more",
        )


def fatal_rule(spec: Json) -> str:
    """`podFailurePolicy` also judges pods that were merely stopped, and the first match decides."""
    for rule in dig(spec, "podFailurePolicy", "rules") or ():
        codes = rule.get("onExitCodes") or {}
        listed = _STOP_CODES.intersection(codes.get("values") or ())
        by_code = listed != _STOP_CODES if codes.get("operator") == "NotIn" else bool(listed)
        disrupted = any(c["type"] == "DisruptionTarget" for c in rule.get("onPodConditions") or ())
        if (by_code or disrupted) and rule["action"] in ("FailJob", "FailIndex"):
            return (
                f"a {rule['action']} rule of its podFailurePolicy matches a pod that is stopped: "
                "put an Ignore rule on the condition DisruptionTarget before it"
            )
        if disrupted:
            break
    return ""


def _ended_indexes(item: Json) -> Iterator[range]:
    for key in ("completedIndexes", "failedIndexes"):
        for span in filter(None, (dig(item, "status", key) or "").split(",")):
            low, _, high = span.partition("-")
            yield range(int(low), int(high or low) + 1)
