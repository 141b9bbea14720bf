"""Reads what kube-scheduler says of a pod that it could not place.

On a full cluster it never calls the extender, so the pod's condition is the only sign of whether
freeing chips would help. The condition has no field for the causes, only a sentence:
`0/8 nodes are available: 6 Insufficient cpu, 2 node(s) had volume node affinity conflict.`
"""

import re

from npu_cluster.kube.api import Json
from npu_core.workloads import SchedulerRefusal

# This begins each cause that the extender gives, which tells those from kube-scheduler's own.
OURS = "npusched: "

_SUMMARY = re.compile(r"0/(\d{1,9}) nodes are available: (.*?)(?: preemption: |$)", re.DOTALL)
# Where the next cause begins. One of ours can have a list such as `1, 2 or 4` inside it.
_COUNT = re.compile(r"(?:^|, )(\d{1,9}) (?!or )")
# The causes whose rules the planner checks itself, so that it knows where eviction would help.
_PLUGIN = "(NodeAffinity|NodeName|VolumeBinding) ?"
_MODELLED = re.compile(
    rf"{OURS}|Insufficient |Too many pods"
    r"|pod has unbound immediate PersistentVolumeClaims|waiting for ephemeral volume controller"
    r"|node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod"
    r"|node\(s\) (?:were unschedulable|had untolerated taint|didn't have free ports"
    r"|didn't match (?:Pod's node affinity|the requested node name|PersistentVolume's node affinity"
    r"|pod (?:affinity rules|anti-affinity rules|topology spread constraints))"
    r"|didn't satisfy existing pods anti-affinity rules"
    rf"|didn't satisfy plugin\(s\) \[(?:{_PLUGIN})+\]"
    r"|had volume node affinity conflict|had no available volume zone"
    r"|didn't find available persistent volumes to bind"
    r"|unavailable due to PersistentVolumeClaim with ReadWriteOncePod)"
)
_PLUGIN_ERROR = re.compile(r'running (?:"\w+" filter|(?:Pre)?Filter|PreBind) plugin')
_LONGEST = 200_000


def read_scheduler_refusal(scheduled: Json) -> SchedulerRefusal:
    """`scheduled` is the pod's PodScheduled condition. Any cause that we do not know counts."""
    message = (scheduled.get("message") or "")[:_LONGEST]
    if scheduled.get("reason") != "Unschedulable":
        failed = _PLUGIN_ERROR.match(message)
        return SchedulerRefusal.SOME_NODES if failed else SchedulerRefusal.NONE
    if not (summary := _SUMMARY.match(message)):
        return SchedulerRefusal.SOME_NODES
    # A cause without a count was found before any node was tried, as a missing claim is.
    uncounted, *counted = _COUNT.split(summary[2])
    causes = [(summary[1], uncounted), *zip(counted[::2], counted[1::2], strict=True)]
    refused = [int(count) for count, cause in causes if cause and not _MODELLED.match(cause)]
    if not refused:
        return SchedulerRefusal.NONE
    everywhere = max(refused) >= int(summary[1])
    return SchedulerRefusal.EVERY_NODE if everywhere else SchedulerRefusal.SOME_NODES
