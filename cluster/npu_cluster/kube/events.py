"""Events: one for each object and reason, updated in place."""

import asyncio
import logging
from collections.abc import Iterable
from hashlib import sha256

from npu_cluster.decode.objects import timestamp
from npu_cluster.kube.api import EVENTS, Api, ApiError, Json
from npu_cluster.kube.deep_json import TOO_DEEP
from npu_cluster.kube.watch import SetAside, Watch
from npu_core.text import printable
from npu_core.workloads import Gang, Ref

log = logging.getLogger(__name__)

MAX_MESSAGE = 1000
REMEMBERED = 20_000
# The API server drops an Event after an hour, so one that still holds is written again.
REFRESH_SECONDS = 1800.0
SET_ASIDE_SECONDS = 1.0


def subject(gang: Gang) -> Ref | None:
    """The object that `kubectl describe` shows a gang's Events on."""
    if gang.owner or not gang.pods:
        return gang.owner
    pod = min(gang.pods, key=lambda pod: (not pod.waiting, pod.name))
    return Ref("v1", "Pod", pod.name, pod.uid)


class Recorder:
    """Writes in the background, so that no decision waits on an Event."""

    def __init__(self, api: Api, component: str) -> None:
        self._api, self._component = api, component
        self._sent: dict[str, tuple[str, float, int]] = {}
        self._latest: dict[str, Json] = {}
        self._turn = asyncio.Semaphore(4)

    def emit(self, gang: Gang, reason: str, message: str, *, warning: bool = True) -> None:
        if ref := subject(gang):
            self.emit_on(gang.namespace, ref, reason, message, warning=warning)

    def emit_on(
        self,
        namespace: str,
        ref: Ref,
        reason: str,
        message: str,
        *,
        warning: bool = True,
        about: str = "",
    ) -> None:
        """Messages `about` different parts of the object do not replace each other."""
        message, now = printable(message)[:MAX_MESSAGE], self._api.clock.now()
        digest = sha256(f"{ref.uid}/{reason}{about}".encode()).hexdigest()[:16]
        name = f"{ref.name[:200].rstrip('.-')}.{digest}"
        said, when, count = self._sent.get(name, ("", 0.0, 0))
        if said == message and now - when < REFRESH_SECONDS:
            return
        self._sent.pop(name, None)
        self._sent[name] = (message, now, count + 1)
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        queued = name in self._latest
        self._latest[name] = {
            # A Node has no namespace, so Kubernetes keeps its Events in `default`.
            "metadata": {"name": name, "namespace": namespace or "default"},
            "involvedObject": {
                "apiVersion": ref.api_version,
                "kind": ref.kind,
                "name": ref.name,
                "namespace": namespace,
                "uid": ref.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": self._component},
            "count": count + 1,
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
        }
        if not queued:
            self._api.in_background(self._deliver(name))

    def emit_on_node(self, name: str, reason: str, message: str, *, warning: bool = True) -> None:
        """Like the kubelet, give the name as the UID: `kubectl describe node` looks for that."""
        self.emit_on("", Ref("v1", "Node", name, name), reason, message, warning=warning)

    async def _deliver(self, name: str) -> None:
        async with self._turn:
            written = None
            while (event := self._latest[name]) is not written:
                try:
                    await self._write(event)
                except ApiError as error:
                    self._sent.pop(name, None)  # so that saying it again tries again
                    log.warning("could not write Event %s: %s", name, error)
                written = event
            del self._latest[name]

    async def _write(self, event: Json) -> None:
        meta = event["metadata"]
        try:
            await self._api.create(EVENTS, meta["namespace"], event)
        except ApiError as error:
            if error.status != 409:
                raise
            news = {key: event[key] for key in ("type", "message", "count", "lastTimestamp")}
            await self._api.patch(EVENTS, meta["namespace"], meta["name"], news)


async def announce_set_aside(watches: Iterable[Watch], recorder: Recorder) -> None:
    """Put an Event on every object that could not be read whole."""
    announced: set[SetAside] = set()
    while True:
        current = {each for watch in watches for each in watch.set_aside.values()}
        for each in current - announced:
            message = f"npusched has set this {each.ref.kind} aside, because {each.reason}."
            if each.ref.kind == "Pod" and each.reason != TOO_DEEP:
                message += " While it holds NPUs, its node takes no new NPU pods."
            recorder.emit_on(each.namespace, each.ref, "SetAside", message)
        announced = current
        await asyncio.sleep(SET_ASIDE_SECONDS)
