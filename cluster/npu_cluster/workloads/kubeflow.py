"""PyTorchJob, TFJob and the first version of MPIJob, which Kubeflow's training operator runs.

It counts a pod that is being deleted as failed. It judges no pod of a suspended job, so a restart
is a suspension.
"""

from collections.abc import Iterator
from dataclasses import replace

from npu_cluster.decode.objects import dig, holds_true, timestamp, whole_number
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Caution,
    Outline,
    Place,
    Right,
    RoleSpec,
    Write,
    count,
    failed_status,
    may_write,
    text,
)
from npu_cluster.workloads.job import back_off_cautions
from npu_core.workloads import Gang, Pod

PREFIX = "training.kubeflow.org/"


class ReplicaSpecs(Adapter):
    """A kind whose spec maps each role to its replicas, beside a `runPolicy`."""

    field: str
    collective = "all"
    fails = fails_first = True

    def outline(self, item: Json) -> Outline:
        spec, roles = item["spec"], []
        for title, replica in (spec.get(self.field) or {}).items():
            name, replicas = title.lower(), count(dig(replica, "replicas"))
            labels = self.labels(item["metadata"]["name"], name)
            roles.append(RoleSpec(name, replicas, dig(replica, "template"), labels))
        policy = dig(spec, "runPolicy", "schedulingPolicy")
        return Outline(
            sorted(roles, key=lambda role: (role.name == "worker", role.name)),
            minimum=count(dig(policy, "minAvailable"), 0),
            suspended=bool(dig(spec, "runPolicy", "suspend")),
            finished=holds_true(item, "Succeeded", "Failed"),
            queue=text(policy, "queue"),
            priority_class=text(policy, "priorityClass"),
            deadline=count(dig(spec, "runPolicy", "activeDeadlineSeconds"), 0),
        )

    def labels(self, job: str, role: str) -> dict[str, str]:
        return {PREFIX + "job-name": job, PREFIX + "replica-type": role}

    def place(self, outline: Outline, pod: Pod) -> Place:
        def label(key: str) -> str:
            return pod.labels.get(PREFIX + key) or pod.labels.get(key, "")

        return Place(label("replica-type").lower(), whole_number(label("replica-index")))

    def failure(self, item: Json, now: float) -> Write:
        """A deadline in `runPolicy` would fail it too, but with every pod deleted."""
        return failed_status(item, now, completionTime=timestamp(now))

    def rights(self) -> Iterator[Right]:
        yield from super().rights()
        yield may_write(self.resource, subresource="status")


class Suspendable(ReplicaSpecs):
    suspension = "/spec/runPolicy/suspend"
    needs_suspension = True

    def is_delegated(self, item: Json) -> bool:
        return text(item, "spec", "runPolicy", "managedBy").startswith("kueue.")


class TrainingJob(Suspendable):
    def __init__(self, kind: str, field: str, restart_policy: str) -> None:
        self.kind, self.field, self._default_policy = kind, field, restart_policy
        self.resource = Resource("kubeflow.org/v1", f"{kind.lower()}s")

    def outline(self, item: Json) -> Outline:
        fragile = "its restartPolicy is Never: set it to OnFailure or ExitCode"
        return replace(super().outline(item), fragile=fragile if self._never(item) else "")

    def cautions(self, item: Json, gang: Gang) -> Iterator[Caution]:
        if self._never(item):
            yield Caution(
                "CrashEndsJob",
                f"restartPolicy is Never, so the first crash fails the {self.kind} before "
                "fault-retry-times can apply: set it to OnFailure",
            )
        yield from back_off_cautions(
            dig(item, "spec", "runPolicy", "backoffLimit"), gang.size, gang
        )

    def _never(self, item: Json) -> bool:
        replicas = (item["spec"].get(self.field) or {}).values()
        return any((dig(r, "restartPolicy") or self._default_policy) == "Never" for r in replicas)


ADAPTERS = (
    TrainingJob("PyTorchJob", "pytorchReplicaSpecs", "OnFailure"),
    TrainingJob("TFJob", "tfReplicaSpecs", "Never"),
    TrainingJob("MPIJob", "mpiReplicaSpecs", "Never"),
)
