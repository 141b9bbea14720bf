"""Keeps a crash in evidence until it has been judged.

Some controllers delete a failed pod within milliseconds. A decision on the cluster as it is then
would see only a new pod, and a job that keeps crashing would never spend its budget.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from npu_cluster.cache.gangs import GangIndex
from npu_core.workloads import Gang, Pod


class Crashes:
    def __init__(self, gangs: GangIndex) -> None:
        self._gangs = gangs
        self._unjudged: dict[str, tuple[str, Gang]] = {}  # gang id -> the pod, and its gang then

    def note(self, before: Pod | None, after: Pod | None) -> None:
        """In a burst, the first version that we see of a pod may be the one that has crashed."""
        if not after or after.terminating or (before and not before.live):
            return
        crashed = after.phase == "Failed" or after.crashed > (before.crashed if before else 0)
        if crashed and (gang_id := self._gangs.gang_id_of[after.uid]) not in self._unjudged:
            self._unjudged[gang_id] = after.uid, self._gangs[gang_id]

    @contextmanager
    def judging(self, gang_id: str) -> Iterator[Gang | None]:
        """The gang as it was at a crash that no longer shows, if there was one."""
        crash = self._unjudged.pop(gang_id, None)
        try:
            yield self._if_hidden(*crash) if crash else None
        except BaseException:
            if crash:
                self._unjudged[gang_id] = crash  # the decision will be made again
            raise

    def _if_hidden(self, uid: str, then: Gang) -> Gang | None:
        pod, now = self._gangs.pods.get(uid), self._gangs.get(then.id)
        if pod and not pod.terminating:
            return None
        return then if now and now.uid == then.uid and not (now.finished or now.suspended) else None
