"""Budgets and open incidents in Huawei's terms."""

from collections.abc import Mapping

from npu_core.huawei.nodes import fault_reasons
from npu_core.huawei.records import rank_text
from npu_core.masks import chip_names
from npu_core.recovery.situation import NodeView
from npu_core.recovery.state import SUB_HEALTH, GangState, Incident, IncidentPod
from npu_core.workloads import Gang

_BY_RESOURCE = {"huawei.com/Ascend310": "310x4", "huawei.com/Ascend310P": "310P"}
_BY_ACCELERATOR_TYPE = {
    "module": "910x8",
    "half": "910x4",
    "card": "910x2",
    "card-910b-2": "910bx2",
    "card-910b-infer": "910bx2-infer",
    "module-910b-8": "910bx8",
    "module-910b-16": "910bx16",
}
HARDWARE_KEYS = (*_BY_ACCELERATOR_TYPE.values(), *_BY_RESOURCE.values())


def hardware_key(resource: str, node_labels: Mapping[str, str], super_pod: bool) -> str:
    """The suffix of the job's `fault-job-` key. Super-pods and vNPUs never had one."""
    if resource != "huawei.com/Ascend910" or super_pod:
        return _BY_RESOURCE.get(resource, "")
    return _BY_ACCELERATOR_TYPE.get(node_labels.get("accelerator-type", "module"), "")


def retries_to_publish(gang: Gang, state: GangState | None) -> int:
    """Ascend Operator fails a job with a failed pod and no retries, so a charge shows late."""
    if state is None:
        return max(gang.options.retry_times, 0)
    incident = state.incident
    pending = bool(incident and incident.charged and not incident.gone)
    return state.remaining(gang.options.retry_times) + pending


def fault_job(gang: Gang, incident: Incident, nodes: Mapping[str, NodeView]) -> dict[str, object]:
    options, name = gang.options, gang.workload.id.partition("/")[2]
    names = sorted({member.node for member in incident.members})
    return {
        "ReScheduleKey": options.fault_scheduling,
        "SubHealthyStrategy": options.sub_healthy,
        "IsSubHealthFault": incident.cause == SUB_HEALTH,
        "PendingSessionNum": 0,
        "IsFaultJob": True,
        "IsInSession": True,
        "JobName": name,
        "JobUID": gang.workload.id,
        "JobNamespace": gang.namespace,
        "JobRankIds": None,
        "NodeNames": names,
        "SuperPods": None,
        "NodeNameMaps": {node: {} for node in names},
        "FaultTasks": [_task(gang, m, nodes.get(m.node)) for m in incident.members],
        "UpdateTime": int(incident.gone or incident.detected),
        "JobRankIdCreateTime": int(incident.detected),
        "FaultTypes": sorted({member.reason for member in incident.faulty}),
        "DeleteExecutedFlag": True,
        "ElasticScheduling": "on" if options.elastic else "off",
        "ReferenceName": gang.workload.name,
        "FaultRetryTimes": options.retry_times,
        "UUID": gang.uid,
    }


def _task(gang: Gang, member: IncidentPod, view: NodeView | None) -> dict[str, object]:
    pod = next((pod for pod in gang.pods if pod.uid == member.uid), None) if member.reason else None
    return {
        "Reason": fault_reasons(member, view),
        "IsFaultTask": bool(member.reason),
        "IsFaultRetryEnable": gang.options.retry_times != 0,
        "HasSubHealthFault": member.reason == SUB_HEALTH,
        "IsSoftwareFault": bool(pod and pod.labels.get("fault-type") == "software"),
        "TaskUID": member.uid,
        "TaskName": member.name,
        "TaskNamespace": gang.namespace,
        "NodeName": member.node,
        "JobName": gang.workload.id.partition("/")[2],
        "NodeRankIndex": rank_text(member.rank),
        "UseCardName": chip_names(member.resource, member.chips) or None,
        "PodCreateTime": int(member.created),
        "PodUID": member.uid,
    }


def rank_occurrences(incident: Incident) -> list[dict[str, object]]:
    return [
        {"NodeName": member.node, "RankIndex": str(member.rank), "IsFault": bool(member.reason)}
        for member in incident.members
        if member.rank >= 0
    ]
