"""The Volcano Job.

Its policies turn a deleted pod into a restart, which counts against `maxRetry`. The controller
skips them for a pod that seems to be from an earlier run.
"""

from collections.abc import Iterator
from typing import ClassVar

from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json, Resource
from npu_cluster.workloads.base import (
    Adapter,
    Outline,
    Place,
    Right,
    RoleSpec,
    Write,
    count,
    may_write,
    ordinal,
    stages,
    text,
)
from npu_cluster.workloads.pod_group import network_topology, partition_problem
from npu_core.volumes import ClaimUse
from npu_core.workloads import Pod

_COMMANDS = Resource("bus.volcano.sh/v1alpha1", "commands")
_TASK = "volcano.sh/task-spec"


class VolcanoJob(Adapter):
    kind = "Job"
    resource = Resource("batch.volcano.sh/v1alpha1", "jobs")
    fails = True
    free_marks: ClassVar = {"annotations": {"volcano.sh/job-version": "-1"}}

    def outline(self, item: Json) -> Outline:
        spec, name = item["spec"], item["metadata"]["name"]
        tasks = {
            str(task.get("name") or f"default{position}"): task
            for position, task in enumerate(spec.get("tasks") or ())
        }
        stage = stages({role: dig(task, "dependsOn", "name") or () for role, task in tasks.items()})
        phase = dig(item, "status", "state", "phase")
        partitions = [task.get("partitionPolicy") for task in tasks.values()]
        claims = [text(volume, "volumeClaimName") for volume in spec.get("volumes") or ()]
        return Outline(
            [
                RoleSpec(
                    role,
                    count(task.get("replicas"), 0),
                    task.get("template"),
                    {"volcano.sh/job-name": name, _TASK: role},
                    minimum=count(task.get("minAvailable"), 0),
                    stage=stage[role],
                    claims=tuple(ClaimUse(claim) for claim in claims if claim),
                )
                for role, task in tasks.items()
            ],
            minimum=count(spec.get("minAvailable"), 0),
            suspended=phase in ("Aborting", "Aborted"),
            finished=phase in ("Completing", "Completed", "Terminating", "Terminated", "Failed"),
            queue=text(spec, "queue"),
            priority_class=text(spec, "priorityClassName"),
            topology=network_topology(spec),
            problem=partition_problem("partitionPolicy", partitions),
        )

    def place(self, outline: Outline, pod: Pod) -> Place:
        role = pod.annotations.get(_TASK) or pod.labels.get(_TASK, "")
        return Place(role, pod.task_index if pod.task_index >= 0 else ordinal(pod))

    def minds_vanished_pods(self, item: Json) -> bool:
        parts = (item.get("spec"), *(dig(item, "spec", "tasks") or ()))
        return any(dig(part, "policies") for part in parts)

    def failure(self, item: Json, now: float) -> Write:
        """Once all its pods have ended, it has usually failed before this is needed."""
        meta = item["metadata"]
        target = {key: item[key] for key in ("apiVersion", "kind")}
        target |= {key: meta[key] for key in ("name", "uid")}
        command = {
            "apiVersion": _COMMANDS.api_version,
            "kind": "Command",
            "metadata": {"generateName": f"{meta['name']}-terminate-", "ownerReferences": [target]},
            "action": "TerminateJob",
            "target": target,
        }
        return Write(command, create=_COMMANDS)

    def sized(self, item: Json, size: int) -> dict[str, int]:
        if len(item["spec"].get("tasks") or ()) != 1:
            return {}
        paths = ("/spec/minAvailable", "/spec/tasks/0/replicas", "/spec/tasks/0/minAvailable")
        return dict.fromkeys(paths, size)

    def rights(self) -> Iterator[Right]:
        yield from super().rights()
        yield from (may_write(self.resource), may_write(_COMMANDS, "create"))
