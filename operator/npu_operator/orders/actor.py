"""Carries out a decision's actions."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from npu_cluster.kube.api import PODS, ApiError
from npu_cluster.kube.parallel import each
from npu_cluster.workloads.control import Control
from npu_core.recovery.judging import POD_STATUS
from npu_core.recovery.situation import (
    Action,
    Announce,
    Delete,
    End,
    Fail,
    GracefulExit,
    Halt,
    Keep,
    MarkFaulty,
    NameRanks,
    Resize,
    Resume,
    Suspend,
)
from npu_core.workloads import Gang
from npu_operator.context import Context
from npu_operator.publishing import agent_files

PARALLEL_REQUESTS = 16  # for each gang


class Actor:
    """Remembers what it did, since decisions repeat an action until the cache shows its effect."""

    def __init__(self, context: Context) -> None:
        self._api, self._recorder = context.api, context.recorder
        self._done: dict[str, set[tuple[Action, int | str]]] = {}

    def keep_only(self, gang_id: str, control: Control, actions: Iterable[Action]) -> None:
        """An action that is asked for again after a pause must be done again."""
        if done := self._done.pop(gang_id, set()) & {_key(action, control) for action in actions}:
            self._done[gang_id] = done

    def forget(self, gang_id: str) -> None:
        self._done.pop(gang_id, None)

    async def act(self, gang: Gang, control: Control, actions: Sequence[Action]) -> None:
        done = self._done.get(gang.id, ())
        owed = [action for action in actions if _key(action, control) not in done]
        # After a suspension the controller deletes the pods, and only the first deletion counts.
        racing = Suspend() in owed
        for deleting, group in groupby(owed, lambda action: isinstance(action, Delete | End)):
            if deleting:
                deletions = [action for action in group if isinstance(action, Delete | End)]
                await self._delete(gang, control, deletions, racing=racing)
                continue
            for action in group:
                await self._perform(gang, control, action)
                self._done.setdefault(gang.id, set()).add(_key(action, control))

    async def _delete(
        self, gang: Gang, control: Control, deletions: Sequence[Delete | End], *, racing: bool
    ) -> None:
        """All are marked first: at the first deletion, a controller may remove the rest itself."""
        pods = {pod.uid: pod for pod in gang.pods}

        async def delete(action: Delete | End) -> None:
            if isinstance(action, End):
                await control.end(self._api, pods[action.uid])
            else:
                await control.delete(self._api, pods[action.uid], action.grace)
            self._done.setdefault(gang.id, set()).add(_key(action, control))

        async def mark(action: Delete | End) -> None:
            pod = pods[action.uid]
            if not racing or control.needs_marks(pod):
                vanishing = isinstance(action, Delete) and action.grace == 0
                await control.mark(self._api, pod, vanishing=vanishing)

        # Where no mark protects a budget, one pod goes ahead, so that the restart begins at once.
        ahead = 0 if control.counts_losses else 1
        errors: list[ApiError] = []
        for batch in (deletions[:ahead], deletions[ahead:]):
            unmarked = await each(batch, mark, at_once=PARALLEL_REQUESTS)
            marked = (action for action in batch if action not in unmarked)
            undeleted = await each(marked, delete, at_once=PARALLEL_REQUESTS)
            errors += (*unmarked.values(), *undeleted.values())
        for error in errors:
            raise error

    async def _perform(self, gang: Gang, control: Control, action: Action) -> None:
        match action:
            case Suspend():
                await control.suspend(self._api)
            case Resume():
                await control.resume(self._api)
            case Halt():
                await control.halt(self._api)
            case Fail():
                await control.fail(self._api)
            case Keep(uids):
                await self._keep(gang, control, uids)
            case Resize(size, full):
                await control.resize(self._api, size, full)
            case MarkFaulty(uid, name, reason):
                meta = {"uid": uid, "annotations": {POD_STATUS: f"Unhealthy-{reason}"}}
                await self._api.patch(PODS, gang.namespace, name, {"metadata": meta})
            case GracefulExit() | Announce() | NameRanks():
                await self._tell_agent(gang, action)

    async def _keep(self, gang: Gang, control: Control, uids: Iterable[str]) -> None:
        pods = {pod.uid: pod for pod in gang.pods}
        errors = await each(
            uids, lambda uid: control.keep(self._api, pods[uid]), at_once=PARALLEL_REQUESTS
        )
        for error in errors.values():
            raise error

    async def _tell_agent(self, gang: Gang, action: GracefulExit | Announce | NameRanks) -> None:
        """A ConfigMap that we may not write must not keep the gang from restarting."""
        try:
            if isinstance(action, NameRanks):
                await agent_files.write_fault_ranks(self._api, gang, action)
            else:
                await agent_files.write_reset(self._api, gang, action)
        except ApiError as error:
            if error.status not in (400, 403, 404, 413, 422):
                raise
            self._recorder.emit(gang, "AgentNotTold", str(error))


def _key(action: Action, control: Control) -> tuple[Action, int | str]:
    """Once someone has changed the owner's spec, an edit of it may be owed again."""
    if isinstance(action, Fail):
        return action, control.version  # its controller may overwrite the status, or start anew
    edits = isinstance(action, Suspend | Resume | Halt | Resize)
    return action, control.generation if edits else 0
