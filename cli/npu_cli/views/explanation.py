"""What `npusched explain` says of one gang, as plain data."""

from dataclasses import replace

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from npu_cli.views.placements import rows_of
from npu_cli.views.queue_view import estimated_start
from npu_cli.views.source import Source
from npu_cluster.cache.answers import answer_of
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.standing import hold_of, standing_of, story_of, warnings_of
from npu_cluster.decode.annotations import SHARES
from npu_cluster.kube.api import Json
from npu_core.scheduling.requests import placement_of
from npu_core.workloads import Gang, Pod, queue_named

_SHARES = TypeAdapter(dict[str, FiniteFloat])


def explanation(cache: ClusterCache, gang: Gang, source: Source) -> Json:
    stored = cache.states.by_gang.get(gang.id)
    placements = (replace(placement_of(gang, pod), shares=_shares(pod)) for pod in gang.bound)
    answer = answer_of(source.answers, gang.id)
    state, reason, advice = standing_of(cache, gang, answer)
    return {
        "job": gang.id,
        "namespace": gang.namespace,
        "name": gang.name,
        "state": state,
        "reason": answer.detail or reason if answer and state == "waiting" else reason,
        "advice": advice,
        "queue": queue_of(cache, gang),
        "position": answer.position if answer else None,
        "estimate": answer.estimate if answer else "",
        "estimatedStart": estimated_start(answer),
        "hold": hold_of(cache, gang),
        "incident": stored.incident.cause if stored and stored.incident else "",
        "story": [
            {"time": note.time, "text": note.detail or note.text}
            for note in story_of(cache, gang, source.answers)
        ],
        "warnings": warnings_of(cache, gang),
        "placements": rows_of(placements, cache.nodes(), cache.policy.placement),
        "source": source.as_json(),
    }


def queue_of(cache: ClusterCache, gang: Gang) -> str:
    returning = cache.reservations.returning.get(gang.id)
    named = returning.queue if returning else queue_named(gang, gang.bound)
    return cache.queues.tree.resolve(named or gang.queue, gang.namespace)


def _shares(pod: Pod) -> dict[str, float]:
    try:
        return _SHARES.validate_json(pod.annotations.get(SHARES, "{}"))
    except ValidationError:
        return {}  # the pod's owner can edit it
