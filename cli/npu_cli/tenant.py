"""What someone who may read only their own namespace is shown, from its `npusched-status`."""

from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer

from npu_cli import common
from npu_cli.installation import read_daemons, with_present_gap
from npu_cli.views.names import find_jobs
from npu_cli.views.queue_view import booking_rows, estimated_start, queue_row, waiting_row
from npu_cli.views.source import Source
from npu_cluster.cache.answers import answer_of
from npu_cluster.cache.published import Published
from npu_cluster.kube.api import CONFIG_MAPS, Api, ApiError, Json
from npu_cluster.store.settings import DAEMONS
from npu_cluster.store.status import NAME, JobStatus, Status, read_status
from npu_core.ledger.entries import Ledger
from npu_core.scheduling.answers import Answers
from npu_core.text import utc

T = TypeVar("T")

_WITHOUT = {"extender": "no job starts", "operator": "this status is not kept up to date"}


@dataclass(frozen=True)
class Tenant:
    namespace: str
    status: Status
    source: Source
    extract: Ledger | None

    def ledger(self) -> Ledger:
        if not self.extract:
            common.fail(
                f"ConfigMap {self.namespace}/{NAME} has no incidents or chip-hours now, since the "
                "operator has not read its ledger. If this lasts, tell an administrator."
            )
        return self.extract

    def queue_view(self) -> Json:
        return {
            "queues": [queue_row(each) for each in self.status.queues],
            "waiting": [waiting_row(each) for each in self.status.waiting],
            "bookings": booking_rows(self.status.queues),
            "source": self.source.as_json(),
        }

    def find_jobs(self, given: str, known: Iterable[tuple[str, str]]) -> list[str]:
        try:
            return find_jobs(given, self.namespace, known)
        except typer.Exit:
            late = "A new job takes some seconds to show in its namespace's status."
            for line in (late, *self.source.notices):
                common.say(line, err=True)
            raise

    def explanation(self, job: JobStatus) -> Json:
        answer = answer_of(self.source.answers, job.gang)
        return {
            "job": job.gang,
            "namespace": self.namespace,
            **{key: getattr(job, key) for key in ("name", "state", "reason", "advice", "queue")},
            "position": answer.position if answer else None,
            "estimate": answer.estimate if answer else "",
            "estimatedStart": estimated_start(answer),
            "hold": job.hold,
            "incident": job.incident,
            "story": [{"time": note.time, "text": note.text} for note in job.story],
            "warnings": list(job.warnings),
            "placements": [],
            "source": self.source.as_json(),
        }


async def or_tenant(
    api: Api, config: Path | None, namespace: str | None, reading: Awaitable[T]
) -> T | Tenant:
    """What `reading` returns or, if that is forbidden, the status. A what-if needs the rights."""
    try:
        return await reading
    except ApiError as error:
        if error.status != 403 or config:
            raise
    return await read_tenant(api, namespace)


async def read_tenant(api: Api, namespace: str | None) -> Tenant:
    """By default that of the kubeconfig's namespace."""
    namespace = namespace or (await api.credentials.current()).namespace
    try:
        item = await api.get(CONFIG_MAPS, namespace, NAME)
    except ApiError as error:
        if error.status != 403:
            raise
        common.fail(
            f"you may not read namespace {namespace}. "
            "Name yours with -n, or ask an administrator for the role `view` there."
        )
    if not item:
        common.fail(
            f"namespace {namespace} has no ConfigMap {NAME}: it has had no NPU job until a moment "
            "ago, or no operator is running. Name another namespace with -n."
        )
    status, ledger = read_status(item)
    daemons, now = await read_daemons(api, status.home), api.clock.now()
    notices, heard = _notices(status, daemons), dict.fromkeys(DAEMONS, 0.0)
    if daemons:
        heard = {name: daemons.last_heard(name) or 0.0 for name in DAEMONS}
    if ledger:
        kept = now if daemons and daemons.is_running("operator") else heard["operator"]
        ledger = with_present_gap(ledger._replace(until=max(kept, status.written)), daemons, now)
    as_of = min(max(status.written, heard["operator"] - status.delay), heard["extender"] or now)
    answers = Answers(status.written, status.waiting, status.queues)
    return Tenant(namespace, status, Source(answers, True, as_of, now, notices), ledger)


def _notices(status: Status, daemons: Published | None) -> tuple[str, ...]:
    notices = []
    if not daemons:
        notices.append(
            f"You may not read the Leases in namespace {status.home}, so whether npusched has run "
            f"since {utc(status.written)} is unknown."
        )
    for name, lack in _WITHOUT.items():
        if daemons and not daemons.is_running(name):
            since = f" (none has since {utc(heard)})" if (heard := daemons.last_heard(name)) else ""
            notices.append(f"No {name} is running{since}, so {lack}.")
    if status.omitted:
        notices.append(f"The status has no room for {status.omitted} more jobs; see their Events.")
    return tuple(notices)
