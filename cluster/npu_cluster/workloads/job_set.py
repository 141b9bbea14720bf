"""The JobSet, whose pods are restarted as those of a Job are, and the TrainJob that wraps one."""

from collections.abc import Iterator, Mapping
from hashlib import sha1

from npu_cluster.decode.objects import dig, holds_true, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Caution,
    Outline,
    Part,
    Place,
    Right,
    RoleSpec,
    Series,
    Write,
    count,
    failed_status,
    may_write,
    stages,
    text,
)
from npu_cluster.workloads.job import (
    back_off_cautions,
    completion_index,
    fatal_rule,
    is_sweep,
    width_of,
)
from npu_core.workloads import Gang, Pod

_PREFIX = "jobset.sigs.k8s.io/"
_MOST_EXCLUSIVE = 1000  # Jobs whose domains are planned before their first pods exist


class JobSet(Adapter):
    kind = "JobSet"
    resource = Resource("jobset.x-k8s.io/v1alpha2", "jobsets")
    fails = drops_pods = True

    def outline(self, item: Json) -> Outline:
        spec, entries = item["spec"], _entries(item)
        # A Job that must complete before others start never runs beside them: it is its own gang.
        preludes = {
            needed["name"]
            for entry in entries.values()
            for needed in entry.get("dependsOn") or ()
            if needed.get("status") == "Complete"
        }
        main = {name: entry for name, entry in entries.items() if name not in preludes}
        if dig(spec, "startupPolicy", "startupPolicyOrder") == "InOrder":
            stage = {name: position for position, name in enumerate(main)}
        else:
            stage = stages(
                {n: [d["name"] for d in e.get("dependsOn") or ()] for n, e in main.items()}
            )
        jobs = [_job_spec(entry) for entry in main.values()]
        deadlines = [count(job.get("activeDeadlineSeconds"), 0) for job in jobs]
        alone = [count(entry.get("replicas")) for entry in main.values()] == [1]
        return Outline(
            [_role(item, entry, stage[name]) for name, entry in main.items()],
            {
                name: Series(0, [_role(item, entries[name], 0)])
                for name in preludes & entries.keys()
            },
            coupled=not (alone and is_sweep(jobs[0])),
            suspended=bool(spec.get("suspend")),
            finished=holds_true(item, "Completed", "Failed"),
            deadline=max(deadlines, default=0) if all(deadlines) else 0,
            doomed=next(filter(None, map(fatal_rule, jobs)), ""),
        )

    def place(self, outline: Outline, pod: Pod) -> Place:
        name = pod.labels.get(_PREFIX + "replicatedjob-name", "")
        prelude = outline.series.get(name)
        job, index = whole_number(pod.labels.get(_PREFIX + "job-index")), completion_index(pod)
        part = Part(name, 0) if prelude else None
        for role in prelude.roles if prelude else outline.roles:
            if role.name == name and min(job, index) >= 0:
                return Place(name, job * role.width + index, part)
        return Place(name, -1, part)

    def failure(self, item: Json, now: float) -> Write | None:
        """A failed Job fails the JobSet, once no restart is left."""
        policy = dig(item, "spec", "failurePolicy") or {}
        if any("IgnoreMaxRestarts" in text(rule, "action") for rule in policy.get("rules") or ()):
            return failed_status(item, now, terminalState="Failed")
        most, counter = count(policy.get("maxRestarts"), 0), "restartsCountTowardsMax"
        left = most > count(dig(item, "status", counter), 0)
        return Write({"status": {counter: most}}, "status") if left else None

    def rights(self) -> Iterator[Right]:
        yield from super().rights()
        yield may_write(self.resource, subresource="status")

    def cautions(self, item: Json, gang: Gang) -> Iterator[Caution]:
        """Unless its `failurePolicy` allows restarts, one failed Job ends a JobSet."""
        if count(dig(item, "spec", "failurePolicy", "maxRestarts"), 0) >= gang.options.retry_times:
            return
        entries = _entries(item)
        for role in gang.roles:
            job = _job_spec(entries[role.name])
            yield from back_off_cautions(job.get("backoffLimit", 6), width_of(job), gang)


class TrainJob(Adapter):
    """Its pods are described by its JobSet, and it fails when that does."""

    kind = "TrainJob"
    resource = Resource("trainer.kubeflow.org/v1alpha1", "trainjobs")
    wraps = True

    def outline(self, item: Json) -> Outline:
        return Outline(
            suspended=bool(item["spec"].get("suspend")),
            finished=holds_true(item, "Complete", "Failed"),
            deadline=count(item["spec"].get("activeDeadlineSeconds"), 0),
        )


def _entries(item: Json) -> Mapping[str, Json]:
    return {entry["name"]: entry for entry in item["spec"].get("replicatedJobs") or ()}


def _job_spec(entry: Json) -> Json:
    return dig(entry, "template", "spec") or {}


def _role(item: Json, entry: Json, depth: int) -> RoleSpec:
    job = _job_spec(entry)
    marks = dig(item, "metadata", "annotations") or {}
    marks = marks | (dig(entry, "template", "metadata", "annotations") or {})
    # The webhook admits a Job's other pods only once its first is bound.
    topology = str(marks.get(f"alpha.{_PREFIX}exclusive-topology") or "")
    staggered = bool(topology) and f"alpha.{_PREFIX}node-selector" not in marks
    stem = f"{item['metadata']['namespace']}/{item['metadata']['name']}-{entry['name']}"
    jobs = range(min(count(entry.get("replicas")), _MOST_EXCLUSIVE) if staggered else 0)
    keys = tuple(sha1(f"{stem}-{i}".encode(), usedforsecurity=False).hexdigest() for i in jobs)
    return RoleSpec(
        entry["name"],
        count(entry.get("replicas")) * width_of(job),
        job.get("template"),
        {
            _PREFIX + "jobset-name": item["metadata"]["name"],
            _PREFIX + "replicatedjob-name": entry["name"],
        },
        stage=2 * depth,
        width=max(width_of(job), 1),
        staggered=staggered,
        exclusive=(_PREFIX + "job-key", topology, keys),
    )
