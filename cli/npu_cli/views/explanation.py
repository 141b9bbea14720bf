"""What `npusched explain` says of one gang, as plain data."""

from dataclasses import replace

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from npu_cli.views.outlook import Outlook, why_waiting
from npu_cli.views.placements import rows_of
from npu_cli.views.queue_view import estimated_start
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.annotations import SHARES
from npu_cluster.kube.api import Json
from npu_core.placement.explain.advice import smallest_change
from npu_core.scheduling import reasons
from npu_core.scheduling.decisions import Start, Wait
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.requests import placement_of
from npu_core.scheduling.wording import describe, jobs_ahead
from npu_core.text import utc
from npu_core.workloads import Gang, Pod, queue_named

_SHARES = TypeAdapter(dict[str, FiniteFloat])


def explanation(cache: ClusterCache, gang: Gang, outlook: Outlook) -> Json:
    stored, returning = cache.states.by_gang.get(gang.id), cache.reservations.returning.get(gang.id)
    held, queue = "", returning.queue if returning else queue_named(gang, gang.bound)
    if kept := cache.schedule.memory.reservations.get(gang.id, returning):
        held = f"{kept.purpose}, on {len(kept.chips)} node(s), until {utc(kept.until)}"
    placements = (replace(placement_of(gang, pod), shares=_shares(pod)) for pod in gang.bound)
    decision = next((each for each in outlook.line if each.waiting.gang.id == gang.id), None)
    state, reason, advice = _standing(cache, gang, decision, outlook)
    return {
        "job": gang.id,
        "namespace": gang.namespace,
        "name": gang.name,
        "state": state,
        "reason": reason,
        "advice": advice,
        "queue": outlook.snapshot.queues.resolve(queue or gang.queue, gang.namespace),
        "estimate": outlook.estimate(decision),
        "estimatedStart": estimated_start(decision, outlook) if decision else None,
        "hold": held,
        "incident": stored.incident.cause if stored and stored.incident else "",
        "warnings": list(gang.options.warnings),
        "placements": rows_of(placements, cache.nodes(), outlook.policy.placement),
    }


def advice_for(decision: Start | Wait, outlook: Outlook) -> str:
    """The smallest change that would start the gang. With others ahead, room alone would not."""
    if isinstance(decision, Start) and decision.waiting.doubted:
        return "Satisfy kube-scheduler: it refuses nodes for a cause that npusched does not check."
    if isinstance(decision, Start):
        return "Nothing: the job fits now."
    if not isinstance(decision.reason, reasons.NoRoom):
        return ""
    if decision.ahead:
        return f"Wait for its turn: {jobs_ahead(decision.ahead)}."
    nodes = outlook.nodes_after()
    return smallest_change(decision.waiting.request, nodes, outlook.policy.placement)


def _standing(
    cache: ClusterCache, gang: Gang, decision: Start | Wait | None, outlook: Outlook
) -> tuple[str, str, str]:
    """The gang's state, the reason for it, and what would let it start."""
    if gang.finished or (gang.pods and all(pod.finished for pod in gang.pods)):
        return "finished", "", ""
    if gang.suspended:
        stored = cache.states.by_gang.get(gang.id)
        if stored and stored.incident:
            return "restarting", describe(reasons.Restarting()), ""
        records = stored.records if stored else ()
        last = f" Its last incident: {records[0].outcome}." if records else ""
        return "suspended", f"Its spec says so.{last}", "Resume it, or wait for its queue to."
    if decision:
        return "waiting", why_waiting(decision), advice_for(decision, outlook)
    if lack := incomplete(gang):
        return "waiting", gang.problem or describe(lack), ""
    return "placed", "", ""


def _shares(pod: Pod) -> dict[str, float]:
    try:
        return _SHARES.validate_json(pod.annotations.get(SHARES, "{}"))
    except ValidationError:
        return {}  # the pod's owner can edit it
