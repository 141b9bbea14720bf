"""The extender's published answers, held against the gangs that wait now."""

from dataclasses import replace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.snapshots import in_line
from npu_core.scheduling.answers import Answer, Answers, answer_for
from npu_core.scheduling.eligibility import pods_of, waiting_of
from npu_core.scheduling.requests import request_for
from npu_core.scheduling.wording import describe
from npu_core.snapshot import Waiting

NO_EXTENDER = "No extender is running, so no job starts."


def current_answers(cache: ClusterCache) -> Answers | None:
    """Gangs that have started are left out, and those that it has not judged come last."""
    if not (answers := cache.published.answers()):
        return None
    running, tree = cache.published.is_running("extender"), cache.queues.tree
    line = [each for each in answers.waiting if each.gang in cache.gangs.waiting]
    if not running:
        line = [replace(each, estimate="", start=None) for each in line]
    last = max((each.position for each in line), default=0)
    for position, waiting in enumerate(unjudged(cache, answers), last + 1):
        reason = why_unjudged(waiting) if running else NO_EXTENDER
        line.append(replace(answer_for(waiting, tree, reason), position=position))
    return replace(answers, waiting=tuple(line))


def unjudged(cache: ClusterCache, answers: Answers) -> list[Waiting]:
    """The waiting gangs that have no answer, oldest first."""
    gangs, now, found = cache.gangs, cache.clock.now(), []
    for gang_id in set(gangs.waiting) - {each.gang for each in answers.waiting}:
        if first := in_line(cache, gang_id, [gangs.pods[uid] for uid in gangs.waiting[gang_id]]):
            found.append(waiting_of(first[0], request_for(*first), cache.standing(gang_id), now))
    return sorted(found, key=lambda each: (each.since, each.gang.id))


def why_unjudged(waiting: Waiting) -> str:
    pod = pods_of(waiting.gang, waiting.request)[0]
    if waiting.cannot_start:
        return describe(waiting.cannot_start)
    if pod.unschedulable:
        return f"kube-scheduler last said: {pod.unschedulable}"
    return f"Scheduler {pod.scheduler!r} has not placed it yet."


def answer_of(answers: Answers, gang_id: str) -> Answer | None:
    return next((each for each in answers.waiting if each.gang == gang_id), None)
