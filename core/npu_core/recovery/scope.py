"""How much of a gang restarts, and when a small restart widens."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from npu_core.options import Options
from npu_core.placement.topology.runs import RACK, runs_of
from npu_core.recovery.judging import is_whole
from npu_core.recovery.policy import RecoveryPolicy
from npu_core.recovery.state import SUB_HEALTH, Incident, IncidentPod, Scope
from npu_core.workloads import Gang, Pod

_WIDTH: tuple[Scope, ...] = ("pods", "block", "job")


@dataclass(frozen=True, slots=True)
class Widening:
    """What restarts once a replacement has waited for `after` seconds in all."""

    after: float
    run: int = 0  # each aligned run of so many ranks that has lost a pod; 0 for the whole gang
    rack: bool = False


def wider(one: Scope, other: Scope) -> Scope:
    return max(one, other, key=_WIDTH.index)


def never_widens(options: Options) -> bool:
    """Whether only faulty pods may ever be stopped, whatever that leaves running."""
    return options.pod_only or options.external or options.platform_recovers


def clusterd_recovers(options: Options) -> bool:
    """Whether the survivors train on, or wait in memory, until ClusterD says `pause`."""
    elastic = "elastic-training" in options.recover_strategies
    return options.process_recover == "on" or (elastic and options.process_recover != "pause")


def restarts_in_part(gang: Gang, pods: Iterable[Pod]) -> bool:
    """Whether the other pods can run on while these are replaced."""
    options = gang.options
    partial = options.pod_rescheduling or clusterd_recovers(options)
    partial = partial and not any(_is_master(gang, pod) for pod in pods)
    return partial or never_widens(options) or gang.is_doubled


def _is_master(gang: Gang, pod: Pod) -> bool:
    """Rank 0, or a leader without NPUs, hosts the rendezvous that the others would rejoin."""
    rank = gang.ranks.get(pod.uid, -1)
    worker = pod.labels.get("training.kubeflow.org/replica-type") == "worker"
    return rank < 0 or (rank == 0 and not worker)


def scope_for(gang: Gang, faulty: Collection[IncidentPod]) -> Scope:
    reasons = {member.uid: member.reason for member in faulty}
    pods = [pod for pod in gang.pods if pod.uid in reasons]
    if all(pod.terminating for pod in pods) and is_whole(gang):
        return "pods"  # already replaced; they only need clearing from their dead node
    if gang.options.sub_healthy == "hotSwitch" and set(reasons.values()) == {SUB_HEALTH}:
        # ClusterD asks for a pod without a backup in order to restart the whole job.
        return "pods" if all("backupNewPodName" in pod.annotations for pod in pods) else "job"
    return "pods" if restarts_in_part(gang, pods) else "job"


def widenings(gang: Gang, policy: RecoveryPolicy) -> list[Widening]:
    """From the innermost of the gang's topology rules outwards, and then the whole gang."""
    shape = next((pod.shape for pod in gang.pods if pod.shape.resource), None)
    runs = runs_of(gang.options, shape, gang.npu_pods) if shape else ()
    steps = [
        Widening(policy.rack_after_seconds, run.pods, rack=True) for run in runs if run.name == RACK
    ]
    # Under soft affinity a block may be any length, and any super-pod will do for a replacement.
    if not gang.options.soft_super_pod:
        inner = steps[0].run if steps else 1
        steps += [
            Widening(policy.block_after_seconds, run.pods) for run in runs if run.pods > inner
        ][:1]
    return [
        *(step for step in steps if step.run < gang.npu_pods),
        Widening(policy.job_after_seconds),
    ]


def runs_around(gang: Gang, ranks: Iterable[int], run: int) -> list[Pod] | None:
    """The bound pods that share a run with these ranks. None if the whole gang must restart."""
    if not run:
        return None
    runs = {rank // run for rank in ranks}
    pods = [pod for pod in gang.bound if gang.ranks.get(pod.uid, -1) // run in runs]
    return pods if restarts_in_part(gang, pods) else None


def replacements(gang: Gang) -> list[Pod]:
    return [pod for pod in gang.pods if pod.waiting and not pod.backup]


def fall_backs(
    gang: Gang, incident: Incident, policy: RecoveryPolicy
) -> list[tuple[float, Widening]]:
    """The widenings still to come, each with its time.

    The clock starts once a replacement exists and may be placed: a back-off is no lack of room.
    """
    options, waiting = gang.options, replacements(gang)
    if never_widens(options) or not (waiting and incident.gone and incident.is_fault):
        return []
    steps = widenings(gang, policy) if options.pod_rescheduling and incident.scope != "job" else []
    if clusterd_recovers(options):
        elastic = "elastic-training" in options.recover_strategies
        steps = [step for step in steps if step.rack and not elastic]
    since = max(incident.gone, incident.not_before, min(pod.created for pod in waiting))
    # Each widening restarts the clock, and has used up its own part of the time.
    spent = max((step.after for step in steps if 0 < step.run <= incident.run), default=0.0)
    start = max(since - spent, incident.unpaused)
    return [(start + step.after, step) for step in steps if not 0 < step.run <= incident.run]
