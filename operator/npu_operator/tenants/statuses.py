"""Works out a namespace's status. Nothing in it names a job of another namespace."""

import math
from collections.abc import Sequence
from dataclasses import replace

from npu_cluster.cache.answers import NO_EXTENDER, current_answers, unjudged
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.standing import hold_of, queue_of, standing_of, story_of, warnings_of
from npu_cluster.store.status import JobStatus, Status
from npu_core.ledger.entries import namespace_of
from npu_core.scheduling.answers import Answer, Answers, answer_for
from npu_core.scheduling.queues.tree import QueueTree
from npu_core.workloads import Gang

MOST_JOBS = 500


def answers_now(cache: ClusterCache) -> Answers:
    """Before any extender has answered, the waiting gangs are in the order of their arrival."""
    if answers := current_answers(cache):
        return answers
    line = (
        replace(answer_for(waiting, cache.queues.tree, NO_EXTENDER), position=position)
        for position, waiting in enumerate(unjudged(cache, Answers()), 1)
    )
    return Answers(waiting=tuple(line), notes_since=math.inf)


def status_of(
    cache: ClusterCache, namespace: str, gangs: Sequence[Gang], answers: Answers
) -> Status:
    """Waiting gangs come first, in their order; then the others, newest first."""
    line = {each.gang: each for each in answers.waiting if namespace_of(each.gang) == namespace}

    def order(gang: Gang) -> tuple[object, ...]:
        answer = line.get(gang.id)
        return not answer, answer.position if answer else 0, gang.finished, -gang.created, gang.id

    listed = sorted(gangs, key=order)[:MOST_JOBS]
    jobs = tuple(_job(cache, gang, line.get(gang.id), answers) for gang in listed)
    tree = cache.queues.tree
    queues = {job.queue for job in jobs} | {tree.resolve("", namespace)}
    return Status(
        home=cache.settings.namespace,
        queues=tuple(
            each
            for each in answers.queues
            if each.name in queues and _is_for(tree, each.name, namespace)
        ),
        waiting=tuple(replace(line[job.gang], detail="") for job in jobs if job.gang in line),
        jobs=jobs,
        omitted=len(gangs) - len(jobs),
    )


def _is_for(tree: QueueTree, queue: str, namespace: str) -> bool:
    """A job may name any queue, which must not show it another tenant's figures."""
    above = (tree.queues[name] for name in tree.lineage.get(queue, (queue,)) if name in tree.queues)
    return all(not each.namespaces or namespace in each.namespaces for each in above)


def _job(cache: ClusterCache, gang: Gang, answer: Answer | None, answers: Answers) -> JobStatus:
    stored = cache.states.by_gang.get(gang.id)
    state, reason, advice = standing_of(cache, gang, answer)
    return JobStatus(
        gang=gang.id,
        name=gang.name,
        workload=gang.workload.id,
        queue=queue_of(cache, gang),
        created=gang.created,
        placed=len(gang.bound) >= gang.size,
        state=state,
        reason=reason,
        advice=advice,
        hold=hold_of(cache, gang),
        incident=stored.incident.cause if stored and stored.incident else "",
        story=tuple(replace(note, detail="") for note in story_of(cache, gang, answers)),
        warnings=tuple(warnings_of(cache, gang)),
        restarts=stored.total if stored else None,
        retries_spent=stored.charged if stored else 0,
    )
