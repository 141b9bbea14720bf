"""How one gang is doing, in the words that `explain`, the page and a tenant's status share."""

from npu_cluster.cache.cluster import ClusterCache
from npu_core.masks import chip_names
from npu_core.nodes import Node, chips_of
from npu_core.placement.reasons import counted
from npu_core.recovery.state import HUNG, POD_FAILED
from npu_core.scheduling import reasons
from npu_core.scheduling.answers import Answer, Answers
from npu_core.scheduling.eligibility import incomplete
from npu_core.scheduling.notes import Note
from npu_core.scheduling.wording import describe, describe_top
from npu_core.text import utc
from npu_core.workloads import Gang, queue_named


def standing_of(cache: ClusterCache, gang: Gang, answer: Answer | None) -> tuple[str, str, str]:
    """The gang's state, the reason for it, and what would let it start.

    The state is `placed`, `waiting`, `restarting`, `suspended`, `stopped` or `finished`.
    """
    stored = cache.states.by_gang.get(gang.id)
    last = stored.records[0] if stored and stored.records else None
    if last and last.cause in (POD_FAILED, HUNG) and not (last.restarted or gang.bound or answer):
        return (
            "stopped",
            f"It {'hung' if last.cause == HUNG else 'crashed'} with no fault-retry-times left.",
            "Mend it, and submit it again.",
        )
    if gang.finished or (gang.pods and all(pod.finished for pod in gang.pods)):
        return "finished", "", ""
    if gang.suspended and stored and stored.incident:
        return "restarting", describe(reasons.Restarting()), ""
    if gang.suspended:
        outcome = f" Its last incident: {last.outcome}." if last else ""
        return "suspended", f"Its spec says so.{outcome}", "Resume it, or wait for its queue to."
    if answer:
        return "waiting", answer.reason, answer.advice
    if lack := incomplete(gang):
        return "waiting", gang.problem or describe(lack), ""
    return "placed", "", ""


def queue_of(cache: ClusterCache, gang: Gang) -> str:
    """The queue that admitted it, or else the one that it would be admitted to."""
    returning = cache.reservations.returning.get(gang.id)
    queue = returning.queue if returning else queue_named(gang, gang.bound)
    return cache.queues.tree.resolve(queue or gang.queue, gang.namespace)


def hold_of(cache: ClusterCache, gang: Gang) -> str:
    """What is kept for it, in words."""
    memory, held = cache.schedule.memory, []
    if kept := memory.reservations.get(gang.id, cache.reservations.returning.get(gang.id)):
        held.append(f"{kept.purpose}, on {len(kept.chips)} node(s), until {utc(kept.until)}")
    if (spares := memory.spares.get(gang.workload.id)) and spares.chips:
        held.append(f"spare, on {', '.join(sorted(spares.chips))}")
    return "; ".join(held)


def story_of(cache: ClusterCache, gang: Gang, answers: Answers) -> list[Note]:
    """What it passed, was passed by or was evicted for, oldest first."""
    story = list(answers.notes.get(gang.id, ()))
    started = min((pod.bound_at for pod in gang.bound), default=0.0)
    # A pod's times are cut to the second.
    noted = any(note.kind == "started" and note.time >= started - 1 for note in story)
    if started >= answers.notes_since - 1 and started and not noted:
        story.append(Note(started, "started", "It started in its turn, and passed no older job."))
    if (top := cache.steering.tops.get(gang.workload.id)) and top.at >= gang.created:
        story.append(Note(top.at, "put first", describe_top(top)))
    return sorted(story, key=lambda note: note.time - (note.kind != "started"))


def warnings_of(cache: ClusterCache, gang: Gang) -> list[str]:
    """Its invalid labels, and faults under it that nothing will act on."""
    warnings, nodes = list(gang.options.warnings), cache.nodes()
    failed = sum(pod.phase == "Failed" for pod in gang.pods)
    if failed and standing_of(cache, gang, None)[0] == "finished":
        warnings.append(f"{failed} of its {len(gang.pods)} pods failed.")
    memory = cache.schedule.memory
    if kept := memory.spares.get(gang.workload.id):
        missing = memory.missing_spares.get(kept.holder, 0)
        if missing:
            warnings.append(
                f"It lacks {counted(missing, 'spare node')}: no node that could stand in will come "
                "free, or its queue has no room for one."
            )
        if kept.busy:
            warnings.append(f"Other jobs have yet to end on {counted(kept.busy, 'spare node')}.")
    for pod in gang.bound if gang.options.fault_scheduling == "off" else ():
        if (node := nodes.get(pod.node)) and (fault := _fault_under(cache, node, pod.uid)):
            warnings.append(
                f"Pod {pod.name} runs on {fault}. Without fault-scheduling it is not restarted."
            )
            break
    return warnings


def _fault_under(cache: ClusterCache, node: Node, uid: str) -> str:
    devices = cache.health(node.name).devices
    chips = chips_of(tenant for tenant in node.tenants if tenant.key == uid)
    if broken := chips & (devices.unhealthy if devices else 0):
        return f"faulty NPUs of {node.name} ({', '.join(chip_names(node.resource, broken))})"
    return "" if node.ready else f"{node.name}, which is not Ready"
