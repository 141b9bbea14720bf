"""Reads what kube-scheduler says of a pod that it could not place.

On a full cluster it never calls the extender, so the pod's condition is the only sign of whether
freeing chips would help. The condition has no field for the causes, only a sentence:
`0/8 nodes are available: 6 Insufficient cpu, 2 node(s) had volume node affinity conflict.`
"""

import re

from npu_cluster.kube.api import Json
from npu_core.workloads import SchedulerRefusal

_SUMMARY = re.compile(r"0/(\d{1,9}) nodes are available: (.*)")
_PLUGIN_CAUSE = re.compile(r"(?:^|, )(\d{1,9}) (node\(s\) [^,]*|cannot allocate all claims)")
# The planner checks these rules itself, so it knows which nodes they rule out.
_MODELLED = re.compile(
    r"unschedulable|taint|Pod's node affinity|NodeAffinity|NodeName|node name"
    r"|anti-affinity|pod affinity|topology spread|free ports"
)
_LONGEST = 20_000


def read_scheduler_refusal(scheduled: Json) -> SchedulerRefusal:
    """`scheduled` is the pod's PodScheduled condition."""
    summary = _SUMMARY.match((scheduled.get("message") or "")[:_LONGEST])
    if scheduled.get("reason") != "Unschedulable" or not summary:
        return SchedulerRefusal.NONE
    nodes, causes = int(summary[1]), summary[2]
    if causes[:1].isalpha():
        # A cause without a count was found before any node was tried, as a missing claim is.
        return SchedulerRefusal.EVERY_NODE
    found = _PLUGIN_CAUSE.findall(causes)
    refused = [int(count) for count, cause in found if not _MODELLED.search(cause)]
    if not refused:
        return SchedulerRefusal.NONE
    return SchedulerRefusal.EVERY_NODE if max(refused) >= nodes else SchedulerRefusal.SOME_NODES
