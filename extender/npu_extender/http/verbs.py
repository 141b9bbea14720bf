"""What each of kube-scheduler's three calls does."""

import asyncio

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.kube.api import Json
from npu_cluster.workloads.base import MALFORMED
from npu_core.options import quoted
from npu_core.scheduling import reasons
from npu_core.workloads import Pod
from npu_extender.assumptions import Slot
from npu_extender.http.filtering import Filter, refuse
from npu_extender.http.protocol import BadRequest, Bind, Busy, FilterAnswer, Offer, filter_result
from npu_extender.service import Service

LARGE_GANG = 32  # waiting pods. Each look at a gang costs as much as all of them


class Verbs:
    def __init__(self, service: Service, cache: ClusterCache) -> None:
        self._service, self._cache = service, cache
        self._assumptions = service.assumptions
        self._filter = Filter(cache, service.waiting, service.assumptions, service.newcomers)

    async def filter(self, offer: Offer) -> Json:
        names, service = offer.names(), self._service
        pod = await self._meet(offer.pod)
        service.backlog.remove(pod)
        if pod.node:  # bound directly a moment ago, which kube-scheduler is about to hear
            service.direct.note_lag()
            return filter_result(offer, names, FilterAnswer([n for n in names if n == pod.node]))
        if self._is_non_npu_pod(pod):
            if ceiling := service.non_npu_pods.blocking(pod):
                return filter_result(offer, names, refuse(ceiling))
            roomy = service.non_npu_pods.filter(pod, names)
            return filter_result(offer, names, FilterAnswer(roomy, "its room has been given away"))
        nominated = names == [dig(offer.pod, "status", "nominatedNodeName")]
        if (reason := self._standing_refusal(pod, names)) and not service.waiting.is_refused(pod):
            service.waiting.note_refusal(pod)
        answer = refuse(reason) if reason else await self._answer(pod, names, nominated)
        if not answer.nodes:
            await service.overtaker.serve(pod)
        return filter_result(offer, names, answer)

    async def _answer(self, pod: Pod, names: list[str], nominated: bool) -> FilterAnswer:
        service, gang_id, now = (
            self._service,
            self._cache.gangs.gang_id_of[pod.uid],
            self._cache.clock.now(),
        )
        planned = self._is_admitted(pod)
        answer = self._filter.filter(pod, names, now, whole_offer=not nominated)
        if not answer.nodes:
            service.loop.wake()
        elif not nominated and (only := await service.direct.serve(pod, names)):
            answer = FilterAnswer([only], reasons=answer.reasons)
        if not planned and (assumption := self._assumptions.gang_of(gang_id)):
            service.waker.wake_absent(assumption, now)
        return answer

    async def prioritize(self, offer: Offer) -> list[Json]:
        names = offer.names()
        pod = await self._meet(offer.pod)
        scores = {} if pod.node else self._filter.prioritize(pod, names, self._cache.clock.now())
        return [{"Host": name, "Score": scores.get(name, 0)} for name in names]

    async def bind(self, call: Bind) -> Json:
        self._check()
        pods = self._cache.gangs.pods
        if call.uid not in self._assumptions.by_pod:
            if call.uid not in pods:
                await self._cache.pod_watch.fetch(call.namespace, call.name)
            if call.uid in pods:
                await self._learn_about(pods[call.uid])
        pod = pods.get(call.uid)
        if not pod or (pod.namespace, pod.name) != (call.namespace, call.name):
            raise Busy(f"there is no pod {call.namespace}/{call.name} with UID {call.uid!r}")
        if pod.node == call.node:
            return {"Error": ""}
        self._check_binding(pod, call.node)
        if self._is_non_npu_pod(pod):
            await self._service.non_npu_pods.bind(pod, call.node)
            return {"Error": ""}
        now = self._cache.clock.now()
        error = await self._service.barrier.arrive(self._slot_for(pod, call.node, now), now)
        return {"Error": error or ""}

    def _standing_refusal(self, pod: Pod, offered: list[str]) -> reasons.Reason | None:
        """The last cycle's answer, for a gang that would be costly to plan at each pod's call.

        Those are large gangs, and those whose refusals cannot be cached by signature.
        """
        service, cache, gang_id = self._service, self._cache, self._cache.gangs.gang_id_of[pod.uid]
        uncached = pod.shape.minds_neighbours and service.waiting.is_refused(pod)
        if not (uncached or self._is_large(gang_id)) or self._is_admitted(pod):
            return None
        if not (reason := service.loop.lacks_room(gang_id)):
            return None
        unoffered = frozenset(cache.nodes().keys() - offered)
        return None if service.waiting.is_wider_offer(pod, unoffered) else reason

    def _is_large(self, gang_id: str) -> bool:
        return len(self._cache.gangs.waiting[gang_id]) >= LARGE_GANG

    def _is_admitted(self, pod: Pod) -> bool:
        gang_id = self._cache.gangs.gang_id_of[pod.uid]
        return pod.uid in self._assumptions.by_pod or bool(self._assumptions.gang_of(gang_id))

    def _is_non_npu_pod(self, pod: Pod) -> bool:
        """Whether nothing of ours applies to the pod."""
        cache, shape = self._cache, pod.shape
        if shape.claims and not shape.resource:
            return pod.uid not in self._assumptions.by_pod  # kube-scheduler allocates its devices
        if uses_npus(shape) or shape.group or pod.problem:
            return False
        if cache.gangs.gang_id_of[pod.uid] in self._assumptions:
            return False
        gang = cache.gangs.of(pod)
        ruled = pod.native_group and (gang.size > 1 or gang.options.domain_label or gang.problem)
        return not (cache.workloads.ours(gang) or gang.options.gang_size > 1 or ruled)

    def _check(self) -> None:
        if problem := self._service.not_ready_reason():
            raise Busy(f"npusched is not ready: {problem}")

    def _check_binding(self, pod: Pod, node: str) -> None:
        if not pod.waiting:
            raise Busy(f"pod {pod.name} is bound, gated or being deleted")
        if pod.scheduler not in (
            self._cache.settings.scheduler_names or self._service.waiting.schedulers
        ):
            raise Busy(
                f"pod {pod.name} belongs to scheduler {quoted(pod.scheduler)}, which does not use "
                "this extender. If it should, add it to the setting schedulerNames"
            )
        if node not in self._cache.inventory.machines:
            raise Busy(f"there is no node {quoted(node)}")

    async def _meet(self, item: Json) -> Pod:
        """The pod as the cache knows it, once everything needed to decide on it is there."""
        self._check()
        pod = self._known(item)
        self._service.waiting.note_call(pod)
        if pod.uid not in self._assumptions.by_pod:
            await self._learn_about(pod)
        if pod.uid not in self._cache.gangs.pods:
            raise Busy(f"pod {pod.name} no longer exists")
        if (pod := self._cache.gangs.pods[pod.uid]).gated or not pod.live:
            raise Busy(f"pod {pod.name} is gated or being deleted")
        return pod

    async def _learn_about(self, pod: Pod) -> None:
        await self._cache.workloads.fetch_relatives(pod)
        # kube-scheduler asks only about a pod whose claims are ready, so our watch is behind.
        if pod.shape.volumes and pod.shape.volumes.problem:
            await self._cache.references.volumes.fetch(pod)
        gang_id, loop = self._cache.gangs.gang_id_of.get(pod.uid), self._service.loop
        if not gang_id or self._assumptions.gang_of(gang_id):
            return
        # A large gang that lacks room is in line already, and the cycle will wake it.
        if not (self._is_large(gang_id) and loop.lacks_room(gang_id)):
            await loop.catch_up(gang_id)

    def _known(self, item: Json) -> Pod:
        pods = self._cache.gangs.pods
        try:
            meta = item["metadata"]
            uid = meta.setdefault("uid", f"{meta.get('namespace')}.{meta['name']}")
            if uid not in pods and "resourceVersion" in meta:
                self._cache.pod_watch.offer(item)
            elif uid not in pods:
                # Written by hand, to try the extender out: no watch will ever report it gone.
                self._cache.learn_pod(item)
                ttl = self._cache.settings.claims.ttl_seconds
                asyncio.get_running_loop().call_later(ttl, self._forget_unbound, uid)
        except MALFORMED as error:
            raise BadRequest(f"Pod is not a valid pod: {error!r}"[:300]) from None
        if uid not in pods:
            raise Busy(f"pod {dig(item, 'metadata', 'name')} no longer exists")
        return pods[uid]

    def _forget_unbound(self, uid: str) -> None:
        if (pod := self._cache.gangs.pods.get(uid)) and not pod.node:
            self._cache.forget_pod(uid)

    def _slot_for(self, pod: Pod, node: str, now: float) -> Slot:
        slot = self._assumptions.by_pod.get(pod.uid)
        fixed = slot and (slot.assumption.planned or slot.assumption.committed)
        if slot and slot.placement.node == node and (fixed or not pod.shape.group):
            return slot
        if slot and fixed:
            raise Busy(f"pod {pod.name} is planned for node {slot.placement.node}")
        # Another of the nodes that `filter` passed, a group to check again, or a restart since.
        return self._filter.assume_on(pod, node, now)
