"""What `npusched plan` says of one workload, as plain data."""

from npu_cli import common
from npu_cli.accounting.periods import rfc3339
from npu_cli.views.names import job_names
from npu_cli.views.outlook import Outlook
from npu_cli.views.placements import rows_of
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_core.plans import Plan
from npu_core.scheduling.decisions import Start, Wait
from npu_core.scheduling.reasons import Evicting, is_permanent
from npu_core.scheduling.wording import describe_wait, next_minute
from npu_core.workloads import Gang


def prediction(cache: ClusterCache, outlook: Outlook, gang: Gang, most: int) -> Json:
    """At most `most` of the workload's requests were put to the cycle."""
    workload = gang.workload
    decisions = [each for each in outlook.line if each.waiting.gang.workload.id == workload.id]
    placed = [p for plan in filter(None, map(_plan_of, decisions)) for p in plan.placements]
    waits = [each for each in decisions if isinstance(each, Wait)]
    stuck = next((wait for wait in waits if not _plan_of(wait)), None)
    reason = advice = ""
    if stuck:
        wanted = sum(len(each.waiting.request.members) for each in decisions)
        if len(decisions) == most:
            wanted = max(wanted, workload.replicas * gang.replicas)
        some = f"Only {len(placed)} of its {wanted} pods would. " if placed else ""
        reason = some + describe_wait(stuck, private=False)
        # Advice is about one gang, and would mislead for a service that lacks room for many.
        lone = wanted - len(placed) == len(stuck.waiting.request.members)
        if lone and not is_permanent(stuck.reason):
            advice = outlook.prospects.advice.get(stuck.waiting.gang.id, "")
    elif len(decisions) == most < max(workload.replicas, gang.replicas):
        common.fail(f"{most} replicas of {workload.name} fit, and plan tries no more.")
    last = stuck or next(reversed(waits), None)
    evicts = _victims(cache, outlook, waits)
    return {
        "namespace": gang.namespace,
        "name": workload.name,
        "fits": not stuck,
        "evicts": evicts,
        "reason": reason,
        "advice": "" if evicts else advice,
        "estimate": outlook.prospects.estimate(last) if last else "",
        "estimatedStart": _start(outlook, last) if decisions else None,
        "warnings": list(gang.options.warnings),
        "placements": rows_of(placed, cache.nodes(), cache.policy.placement),
    }


def _plan_of(decision: Start | Wait) -> Plan | None:
    """Where it starts, at once or when its victims have gone."""
    if isinstance(decision, Start):
        return decision.plan
    return decision.reason.plan if isinstance(decision.reason, Evicting) else None


def _start(outlook: Outlook, wait: Wait | None) -> str | None:
    if not wait:
        return rfc3339(outlook.now)
    start = outlook.prospects.forecast.starts.get(wait.waiting.gang.id)
    return rfc3339(next_minute(start)) if start and outlook.prospects.estimate(wait) else None


def _victims(cache: ClusterCache, outlook: Outlook, waits: list[Wait]) -> list[Json]:
    """Those that the cycle would evict or move for these gangs now, or else later on."""
    ours = {wait.waiting.gang.id for wait in waits}
    orders = (
        *outlook.decisions.memory.orders,
        *(outlook.prospects.forecast.evictions if ours else ()),
    )
    causes = {order.gang: order.cause for order in reversed(orders) if order.beneficiary in ours}
    for move in outlook.decisions.moves:
        if (beneficiary := move.request.beneficiary) and beneficiary.id in ours:
            causes[move.request.gang.id] = move.request.cause
    names = job_names((i, gang.name if (gang := cache.gangs.get(i)) else "") for i in causes)
    return [{"job": i, "name": names[i], "cause": causes[i]} for i in sorted(causes)]
