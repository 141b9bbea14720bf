"""The one Event that tells a waiting job why."""

import time
from collections.abc import Sequence, Set

from npu_core.nodes import Hold
from npu_core.placement.filters.verdicts import counted
from npu_core.plans import Refusal
from npu_core.text import utc
from npu_core.workloads import Gang, Pod
from npu_operator.context import Context

# On a busy cluster the figures in every reason change all the time.
UPDATES_PER_SECOND = 10
NAMED_VICTIMS = 5


class Reasons:
    def __init__(self, context: Context) -> None:
        self._recorder, self._mirror = context.recorder, context.mirror
        self._said: dict[str, tuple[str, float]] = {}

    def keep_only(self, waiting: Set[str]) -> None:
        for job_id in self._said.keys() - waiting:
            del self._said[job_id]

    def refused(self, job: Gang, refusal: Refusal, hold: Hold | None) -> None:
        message = refusal.reason
        if job.options.tor_affinity and self._mirror.inventory.switch_problem:
            message += f" {self._mirror.inventory.switch_problem}."
        if refusal.permanent:
            self.cannot_fit(job, message)
        elif hold and hold.chips:
            until = utc(hold.until)
            held = f"NPUs on {counted(len(hold.chips), 'node')} are held for it until {until}."
            self.waiting(job, f"{refusal.code} held", f"{message} {held}")
        else:
            self.waiting(job, refusal.code, message)

    def cannot_fit(self, job: Gang, message: str) -> None:
        self._say(job, "CannotFit", "", message)

    def waiting(self, job: Gang, code: str, message: str) -> None:
        self._say(job, "Waiting", code, message)

    def stuck(self, job: Gang, pod: Pod) -> None:
        refusal = f"kube-scheduler refuses pod {pod.name}: {pod.unschedulable}"
        self.waiting(job, "stuck", f"There are NPUs for it, but {refusal}")

    def preempting(self, job: Gang, victims: Sequence[Gang]) -> None:
        names = [f"{victim.namespace}/{victim.name}" for victim in victims[:NAMED_VICTIMS]]
        more = ", ..." if len(victims) > NAMED_VICTIMS else ""
        message = f"Stopping {counted(len(victims), 'job')} of lower priority: {', '.join(names)}"
        self._recorder.emit(job, "Preempting", message + more, warning=False)

    def _say(self, job: Gang, reason: str, code: str, message: str) -> None:
        said, when = self._said.get(job.id, ("", 0.0))
        now = time.monotonic()
        if said != reason + code or now - when >= len(self._said) / UPDATES_PER_SECOND:
            self._said[job.id] = (reason + code, now)
            self._recorder.emit(job, reason, message)
