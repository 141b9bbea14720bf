"""The extender's parts, wired together behind its three verbs."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Api, ApiError, Json
from npu_cluster.settings import Settings
from npu_core.scheduling.rebalance import fragmentation
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumptions, Slot
from npu_extender.binding.barrier import Barrier
from npu_extender.binding.binder import Binder
from npu_extender.hints.nominations import Nominator
from npu_extender.http.filtering import Busy, Filter
from npu_extender.http.protocol import Bind, Offer, filter_result
from npu_extender.metrics import Metrics
from npu_extender.placer import Placer
from npu_extender.queue import Queue

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
SETTLE_SECONDS = 0.01  # a burst of changes costs one look at the queue


class Service:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        settings: Settings,
        metrics: Metrics,
        problem: Callable[[], str],
    ) -> None:
        """`problem` says why nothing may be placed now."""
        self._mirror, self._unfit = mirror, problem
        self._draining = False
        self.claims = claims = Assumptions(mirror)
        self._placer = placer = Placer(mirror, settings, claims, metrics)
        self._nominator = Nominator(api, mirror, settings, claims, placer)
        self._queue = Queue(api, mirror, settings, claims, placer, self._nominator)
        self._filter = Filter(mirror, settings, claims, placer, self._queue)
        self._binder = Binder(api, mirror, settings, claims, problem)
        self._barrier = Barrier(mirror, settings, claims, placer.setbacks, self._binder, metrics)
        policy = settings.policy()
        metrics.claims.set_function(lambda: sum(len(claim.slots) for claim in claims))
        metrics.fragmentation.set_function(lambda: fragmentation(mirror.nodes(), policy))

    async def filter(self, offer: Offer) -> Json:
        names = offer.names()
        pod = await self._meet(offer.pod)
        nominated = names == [dig(offer.pod, "status", "nominatedNodeName")]
        verdict = self._filter.filter(pod, names, whole_offer=not nominated)
        self._nominator.note(pod, names, whole_offer=not nominated)
        return filter_result(offer, names, verdict)

    async def prioritize(self, offer: Offer) -> list[Json]:
        names = offer.names()
        scores = self._filter.prioritize(await self._meet(offer.pod), names)
        return [{"Host": name, "Score": scores.get(name, 0)} for name in names]

    async def bind(self, call: Bind) -> Json:
        self._check()
        pods = self._mirror.gangs.pods
        if call.uid not in self.claims.by_pod:
            if call.uid not in pods:
                await self._mirror.pod_watch.fetch(call.namespace, call.name)
            if call.uid in pods:
                await self._mirror.workloads.fetch_relatives(pods[call.uid])
                await self._filter.catch_up()
        pod = pods.get(call.uid)
        if not pod or (pod.namespace, pod.name) != (call.namespace, call.name):
            raise Busy(f"there is no pod {call.namespace}/{call.name} with UID {call.uid!r}")
        if pod.node == call.node:
            return {"Error": ""}
        if not pod.waiting:
            raise Busy(f"pod {pod.name} is bound, gated or being deleted")
        if call.uid not in self.claims.by_pod and self._filter.is_bystander(pod):
            await self._binder.write(pod, call.node, {})
            return {"Error": ""}
        return {"Error": await self._barrier.arrive(self._slot_for(pod, call.node))}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time())
            while True:
                await self._queue.wakeup.wait()
                await asyncio.sleep(SETTLE_SECONDS)
                self._queue.wakeup.clear()
                try:
                    await self._serve_queue()
                except Exception:  # one job must not stop the queue for all
                    log.exception("could not serve the queue")

    async def _serve_queue(self) -> None:
        if not self._problem() and (self._queue.due() or self._nominator.due):
            with suppress(ApiError):  # the next tick tries again
                await self._filter.catch_up()
                self._queue.serve()
                self._nominator.look_ahead(self._queue.schedulers)

    async def _keep_time(self) -> None:
        while True:
            self._queue.wakeup.set()
            await asyncio.sleep(TICK_SECONDS)
            if self._problem():
                self.claims.drop_uncommitted(f"npusched is not ready: {self._problem()}")
                self._queue.try_all_again()
                continue
            self._barrier.expire(time.time())
            if self._placer.setbacks.tick(time.time()):
                self._queue.try_all_again()
            for claim in self.claims:
                self._queue.wake_absent(claim)
            self._nominator.withdraw_stale()

    def drain(self) -> None:
        """Let gangs that are being written finish. The next extender plans the others again."""
        self._draining = True
        self.claims.drop_uncommitted("npusched is stopping")

    def _problem(self) -> str:
        return "it is stopping" if self._draining else self._unfit()

    def _check(self) -> None:
        if problem := self._problem():
            raise Busy(f"npusched is not ready: {problem}")

    async def _meet(self, item: Json) -> Pod:
        self._check()
        return await self._filter.meet(item)

    def _slot_for(self, pod: Pod, node: str) -> Slot:
        slot = self.claims.by_pod.get(pod.uid)
        fixed = slot and (slot.claim.planned or slot.claim.committed)
        if slot and slot.placement.node == node and (fixed or not pod.shape.group):
            return slot
        if slot and fixed:
            raise Busy(f"pod {pod.name} is planned for node {slot.placement.node}")
        # Another of the nodes that `filter` passed, a group to check again, or a restart since.
        return self._filter.claim_on(pod, node)
