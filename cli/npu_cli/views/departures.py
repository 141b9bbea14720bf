"""Shows what a drain, a move or a restart disturbs, and follows it to its end."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from npu_cli import common
from npu_cli.views.names import job_names, listed
from npu_cli.views.outlook import outlook
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.moves import asked_request
from npu_cluster.kube.api import PODS, Api
from npu_core.orders import RESTARTED
from npu_core.recovery.judging import is_whole
from npu_core.scheduling.decisions import Move
from npu_core.workloads import Gang, Pod

POLL_SECONDS = 0.1


def foresee(cache: ClusterCache, pod: Pod, cause: str, avoid: Collection[str] = ()) -> Move:
    """What the cycle would answer if the pod's move, or its gang's restart, were asked for."""
    request = asked_request(cache, pod, cause, avoid)
    moves = outlook(cache, moves=[request]).decisions.moves
    return next(move for move in moves if move.request is request)


def present(departure: Move, output: common.Format) -> Callable[[str], None]:
    """Print it. Returns how to tell of its progress without spoiling JSON."""
    [row], as_json = rows_of([departure]), output is common.Format.JSON
    (common.print_json if as_json else show)(row)
    return partial(common.say, err=as_json)


async def ask(
    api: Api,
    cache: ClusterCache,
    departure: Move,
    annotations: Mapping[str, str],
    say: Callable[[str], None],
    seconds: float | None,
) -> bool:
    """Put the request on its pod. False if it is refused, or not done within the `seconds`."""
    pod = next(p for p in departure.request.gang.pods if p.uid == departure.request.asked_on)
    before = cache.states.by_gang.get(departure.request.gang.id)
    meta = {"uid": pod.uid, "annotations": annotations}
    await api.patch(PODS, pod.namespace, pod.name, {"metadata": meta})

    def refusal(gang: Gang) -> str | None:
        state = cache.states.by_gang.get(gang.id)
        if state and state.last_move > (before.last_move if before else 0):
            return state.records[0].outcome or None
        return None

    return seconds is None or not await follow(cache, [departure], say, seconds, refusal)


def rows_of(departures: Sequence[Move]) -> list[dict[str, Any]]:
    names = job_names((each.request.gang.id, each.request.gang.name) for each in departures)
    return [
        {
            "job": each.request.gang.id,
            "name": names[each.request.gang.id],
            "from": each.sources,
            "to": each.destination and sorted(_new_nodes(each)),
            "restarts": [pod.name for pod in each.pods],
            "pods": len(each.request.gang.bound),
            "blocked": each.why_not if each.refused else None,
        }
        for each in departures
    ]


def _new_nodes(departure: Move) -> set[str]:
    assert departure.destination
    was = {pod.uid: pod.node for pod in departure.pods}
    return {p.node for p in departure.destination.placements if p.node != was[p.member.key]}


def show(row: dict[str, Any]) -> None:
    if row["blocked"]:
        fate = f"cannot leave {listed(row['from'])} now: {row['blocked']}"
    elif not row["from"]:
        fate = f"restarts {len(row['restarts'])} of its {row['pods']} pods"
        fate += f", and moves to {listed(row['to'])}" if row["to"] else " where they are"
    else:
        where = (
            f"moves to {listed(row['to'])}" if row["to"] else "has no room elsewhere, and will wait"
        )
        fate = f"leaves {listed(row['from'])} and {where}"
        fate += f"; {len(row['restarts'])} of its {row['pods']} pods restart"
    common.say(f"{row['name']} {fate}")


async def follow(
    cache: ClusterCache,
    departures: Sequence[Move],
    say: Callable[[str], None],
    seconds: float,
    refusal: Callable[[Gang], str | None] = lambda _: None,
) -> list[str]:
    """Tell of each gang's progress. Returns the names of those that did not get away."""
    names = job_names((each.request.gang.id, each.request.gang.name) for each in departures)
    pending = {each.request.gang.id: each for each in departures}
    failed, said, deadline = [], dict.fromkeys(pending, ""), time.monotonic() + seconds
    while pending and time.monotonic() < deadline:
        for gang_id, departure in list(pending.items()):
            gang = cache.gangs.get(gang_id)
            refused = gang and refusal(gang)
            done, words = (True, refused) if refused else _progress(gang, departure)
            if words != said[gang_id]:
                say(f"{names[gang_id]}: {words}")
                said[gang_id] = words
            if done:
                del pending[gang_id]
                failed += [names[gang_id]] if refused else []
        await asyncio.sleep(POLL_SECONDS)
    return [*failed, *(names[gang_id] for gang_id in pending)]


def _progress(gang: Gang | None, departure: Move) -> tuple[bool, str]:
    if not gang:
        return True, "gone"
    old = {pod.uid for pod in departure.request.gang.bound if pod.node in departure.sources}
    old &= (
        {pod.uid for pod in departure.pods} if not departure.request.gang.options.pod_only else old
    )
    if departure.request.cause == RESTARTED:
        old = {pod.uid for pod in departure.pods}
    if left := [pod for pod in gang.pods if pod.uid in old and not pod.finished]:
        return False, "stopping" if any(pod.terminating for pod in left) else "waiting for its turn"
    if gang.finished:
        return True, "ended"
    if is_whole(gang) and all(pod.phase == "Running" for pod in gang.bound):
        return True, f"running again on {listed(sorted({pod.node for pod in gang.bound}))}"
    if departure.destination or gang.bound:
        return not departure.destination, "has left, and is starting again"
    return True, "has left, and waits for a place"
