"""Carries out a decision's actions."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import groupby

from npu_cluster.kube.api import ApiError
from npu_cluster.workloads.control import Control
from npu_core.recovery.situation import (
    Action,
    Announce,
    Delete,
    GracefulExit,
    Halt,
    NameRanks,
    Resize,
    Resume,
    Suspend,
)
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.publishing import agent_files

PARALLEL_DELETIONS = 32  # for each job


class Actor:
    """Remembers what it did, since decisions repeat an action until the mirror shows its effect."""

    def __init__(self, context: Context) -> None:
        self._api, self._recorder = context.api, context.recorder
        self._done: dict[str, set[tuple[Action, int]]] = {}

    def keep_only(self, job_id: str, owner: Control | None, actions: Iterable[Action]) -> None:
        """An action that is asked for again after a pause must be done again."""
        if done := self._done.pop(job_id, set()) & {_key(action, owner) for action in actions}:
            self._done[job_id] = done

    async def act(self, job: Gang, owner: Control | None, actions: Sequence[Action]) -> None:
        done = self._done.get(job.id, ())
        owed = [action for action in actions if _key(action, owner) not in done]
        for deleting, group in groupby(owed, lambda action: isinstance(action, Delete)):
            if deleting and owner:
                await self._delete(
                    job, owner, [action for action in group if isinstance(action, Delete)]
                )
                continue
            for action in group:
                await self._perform(job, owner, action)
                self._done.setdefault(job.id, set()).add(_key(action, owner))

    async def _delete(self, job: Gang, control: Control, deletions: Sequence[Delete]) -> None:
        """One pod that cannot be deleted does not spare the others."""
        pods, queue, errors = {pod.uid: pod for pod in job.pods}, iter(deletions), []

        for action in deletions:
            await control.mark(self._api, pods[action.uid])

        async def drain() -> None:
            for action in queue:
                try:
                    await control.delete(self._api, pods[action.uid], force=action.force)
                    self._done.setdefault(job.id, set()).add(_key(action, None))
                except ApiError as error:
                    errors.append(error)

        await asyncio.gather(*(drain() for _ in range(min(len(deletions), PARALLEL_DELETIONS))))
        if errors:
            raise errors[0]

    async def _perform(self, job: Gang, owner: Control | None, action: Action) -> None:
        match action:
            case Suspend() if owner:
                await owner.suspend(self._api)
            case Resume() if owner:
                await owner.resume(self._api)
            case Halt() if owner:
                await owner.halt(self._api)
            case Resize(size) if owner:
                await owner.resize(self._api, size)
            case GracefulExit() | Announce() | NameRanks():
                await self._tell_agent(job, action)

    async def _tell_agent(self, job: Gang, action: GracefulExit | Announce | NameRanks) -> None:
        """A ConfigMap that we may not write must not keep the job from restarting."""
        try:
            if isinstance(action, NameRanks):
                await agent_files.write_fault_ranks(self._api, job, action)
            else:
                await agent_files.write_reset(self._api, job, action)
        except ApiError as error:
            if error.status not in (400, 403, 404, 413, 422):
                raise
            self._recorder.emit(job, "AgentNotTold", str(error))


def _key(action: Action, owner: Control | None) -> tuple[Action, int]:
    """Once someone has changed the owner's spec, an edit of it may be owed again."""
    edits = isinstance(action, Suspend | Resume | Halt | Resize)
    return action, owner.generation if owner and edits else 0
