"""The verbs `filter` and `prioritize`."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from npu_cluster.cache.mirror import Mirror
from npu_cluster.decode.objects import dig
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.kube.api import Json
from npu_cluster.settings import Settings
from npu_cluster.workloads.assemble import MALFORMED
from npu_core.placement.planner import Ranking
from npu_core.plans import Plan, Refusal, Request
from npu_core.workloads import Pod
from npu_extender.binding.assumptions import Assumption, Assumptions, Slot
from npu_extender.binding.validity import lapsed
from npu_extender.http.protocol import BadRequest, FilterAnswer
from npu_extender.placer import Placer, stands_alone
from npu_extender.queue import Queue

TOP_SCORE = 10


class Busy(Exception):
    """The pod should be tried again shortly."""


class Filter:
    def __init__(
        self, mirror: Mirror, settings: Settings, claims: Assumptions, placer: Placer, queue: Queue
    ) -> None:
        self._mirror, self._settings = mirror, settings
        self._claims, self._placer, self._queue = claims, placer, queue
        self._releases_seen = 0
        self._last_scores: tuple[str, Mapping[str, int]] = ("", {})

    async def meet(self, item: Json) -> Pod:
        """The pod as the mirror knows it, once everything needed to decide on it is there."""
        pod = self._known(item)
        if pod.uid not in self._claims.by_pod:
            await self._mirror.workloads.fetch_relatives(pod)
            if not self._claims.gang_of(self._mirror.gangs.job_of.get(pod.uid, "")):
                await self.catch_up()
        if not (pod := self._mirror.gangs.pods.get(pod.uid, pod)).waiting:
            raise Busy(f"pod {pod.name} is bound, gated or being deleted")
        if pod.uid not in self._mirror.gangs.pods:
            raise Busy(f"pod {pod.name} no longer exists")
        return pod

    async def catch_up(self) -> None:
        """Before freed chips go to anyone, see whether they were held meanwhile."""
        if (releases := self._mirror.releases) != self._releases_seen:
            await self._mirror.refresh_holds()
            self._releases_seen = releases

    def filter(self, pod: Pod, offered: list[str], *, whole_offer: bool = True) -> FilterAnswer:
        """A nominated pod is first offered one node, which says nothing about the others."""
        self._queue.schedulers.add(pod.scheduler)
        verdict = self._decide(pod, offered, whole_offer)
        if not verdict.nodes:
            self._queue.note_refusal(pod)
        return verdict

    def prioritize(self, pod: Pod, offered: list[str]) -> Mapping[str, int]:
        """The ranking that `filter` made, as scores. Only equal nodes share the top one."""
        if self._last_scores[0] == pod.uid:
            return self._last_scores[1]
        if slot := self._claims.by_pod.get(pod.uid):
            return {slot.placement.node: TOP_SCORE}
        request = self._placer.request(pod, calling=True)
        if isinstance(request, Request) and stands_alone(request):
            return _scores(self._placer.rank(request, pod, offered))
        return {}

    def claim_on(self, pod: Pod, node: str) -> Slot:
        """Claim the node that kube-scheduler chose for a lone pod."""
        if slot := self._claims.by_pod.get(pod.uid):
            self._claims.drop(slot.claim, "the pod is being bound to another node")
        request = self._placer.request(pod, calling=True)
        if isinstance(request, Refusal):
            raise Busy(request.reason)
        if not stands_alone(request):
            raise Busy("its gang has no plan any more, and will be planned again")
        ranking = self._placer.rank(request, pod, [node])
        if ranking.refusal:
            raise Busy(f"node {node}: {ranking.refused.get(node, ranking.refusal.reason)}")
        return self._placer.claim(request, Plan(ranking.placements)).slots[pod.uid]

    def is_bystander(self, pod: Pod) -> bool:
        """Whether nothing of ours applies to the pod."""
        if uses_npus(pod.shape) or pod.shape.group or pod.problem:
            return False
        job = self._mirror.gangs.of(pod)
        return not (self._mirror.workloads.ours(job) or job.options.gang_size > 1)

    def _known(self, item: Json) -> Pod:
        pods = self._mirror.gangs.pods
        try:
            meta = item["metadata"]
            uid = meta.setdefault("uid", f"{meta.get('namespace')}.{meta['name']}")
            if uid not in pods and "resourceVersion" in meta:
                self._mirror.pod_watch.offer(item)
            elif uid not in pods:
                # Written by hand, to try the extender out: no watch will ever report it gone.
                self._mirror.learn_pod(item)
                ttl = self._settings.claims.ttl_seconds
                asyncio.get_running_loop().call_later(ttl, self._forget_unbound, uid)
        except MALFORMED as error:
            raise BadRequest(f"Pod is not a valid pod: {error!r}"[:300]) from None
        if uid not in pods:
            raise Busy(f"pod {dig(item, 'metadata', 'name')} no longer exists")
        return pods[uid]

    def _forget_unbound(self, uid: str) -> None:
        if (pod := self._mirror.gangs.pods.get(uid)) and not pod.node:
            self._mirror.forget_pod(uid)

    def _decide(self, pod: Pod, offered: list[str], whole_offer: bool) -> FilterAnswer:
        job_id = self._mirror.gangs.job_of[pod.uid]
        if job_id not in self._claims:
            if self.is_bystander(pod):
                return FilterAnswer(offered)
            self._queue.serve()
        gang, slot = self._claims.gang_of(job_id), self._claims.by_pod.get(pod.uid)
        if slot and slot.claim.committed:
            raise Busy(f"pod {pod.name} is being bound")
        if gang and not slot and not gang.committed and not pod.problem:
            slot = self._claims.seat(gang, pod)
        if slot and (slot.claim.planned or slot.nominated) and self._still_good(slot, offered):
            slot.answered = True
            return FilterAnswer([slot.placement.node])
        if gang and not whole_offer:
            return FilterAnswer(reason="another node is planned for it")
        if gang:
            return self._replan(gang, pod, offered)
        if slot:
            self._claims.drop(slot.claim, "the pod is being scheduled again")
        return self._place(pod, offered)

    def _still_good(self, slot: Slot, offered: list[str]) -> bool:
        return slot.placement.node in offered and not lapsed(slot, self._mirror)

    def _place(self, pod: Pod, offered: list[str]) -> FilterAnswer:
        self._placer.setbacks.forget_offer(pod)
        request = self._placer.request(pod, calling=True)
        if isinstance(request, Refusal):
            return _refuse(request)
        if stands_alone(request):
            return self._place_alone(request, pod, offered)
        unoffered = frozenset(self._mirror.nodes().keys() - offered)
        if isinstance(answer := self._placer.plan_within(request, pod, unoffered), Refusal):
            self._placer.setbacks.note_offer(pod, unoffered)
            return _refuse(answer)
        return self._answer(self._placer.claim(request, answer), pod)

    def _place_alone(self, request: Request, pod: Pod, offered: list[str]) -> FilterAnswer:
        ranking = self._placer.rank(request, pod, offered)
        if ranking.refusal:
            if len(offered) < len(self._mirror.nodes()) and self._fits_elsewhere(request):
                unoffered = frozenset(self._mirror.nodes().keys() - offered)
                self._placer.setbacks.note_offer(pod, unoffered)
            return replace(_refuse(ranking.refusal), reasons=ranking.refused)
        best = ranking.placements[0]
        # Claiming the best node now keeps the next pod from counting on the same chips.
        claim = self._placer.claim(request, Plan((best,)))
        claim.slots[pod.uid].answered = True
        if pod.shape.group or request.layout or request.avoid:
            return FilterAnswer([best.node], reasons=ranking.refused)
        self._last_scores = (pod.uid, _scores(ranking))
        return FilterAnswer([p.node for p in ranking.placements], reasons=ranking.refused)

    def _fits_elsewhere(self, request: Request) -> bool:
        return not isinstance(self._placer.plan(request), Refusal)

    def _replan(self, gang: Assumption, pod: Pod, offered: list[str]) -> FilterAnswer:
        """Plan again around the members that kube-scheduler is already binding."""
        slot = self._claims.by_pod.get(pod.uid)
        others = [s for s in gang.slots.values() if not s.answered]
        if not slot and (gang.committed or not others):
            return FilterAnswer(reason="waiting for its job's other pods to be bound")
        unoffered = frozenset(self._mirror.nodes().keys() - offered)
        if slot:
            self._placer.setbacks.note_offer(pod, unoffered)
            self._claims.release(slot, "the pod is being scheduled again")
        for other in others:
            self._claims.release(other)
        request = self._placer.request(pod, calling=True)
        if isinstance(request, Refusal):
            answer: Plan | Refusal = request
        else:
            answer = self._placer.plan_within(request, pod, unoffered)
        if isinstance(answer, Refusal):
            self._claims.drop(gang, f"the gang's plan no longer holds: {answer.reason}")
            return _refuse(answer)
        self._claims.extend(gang, answer.placements)
        return self._answer(gang, pod)

    def _answer(self, claim: Assumption, pod: Pod) -> FilterAnswer:
        slot = claim.slots[pod.uid]
        slot.answered = True
        self._queue.wake_absent(claim)
        return FilterAnswer([slot.placement.node])


def _refuse(refusal: Refusal) -> FilterAnswer:
    """One reason for every node, so that the pod's condition shows it once and whole."""
    return FilterAnswer(reason=refusal.reason, permanent=refusal.permanent)


def _scores(ranking: Ranking) -> dict[str, int]:
    if not ranking.placements:
        return {}
    scores = [placement.score for placement in ranking.placements]
    low, high = min(scores), max(scores)
    return {
        p.node: TOP_SCORE
        if p.score == high
        else int((TOP_SCORE - 1) * (p.score - low) / (high - low))
        for p in ranking.placements
    }
