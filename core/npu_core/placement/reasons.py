"""Every reason that the planner gives, and its words. Logic compares the values, never the text.

A tenant reads these, so none names another job or pod.
"""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from string import Formatter
from typing import Any, NamedTuple

from npu_core.options import quoted
from npu_core.plans import Refusal
from npu_core.shapes import DYNAMIC_VNPU, Shape
from npu_core.text import utc


class Why(Enum):
    """Why one node does not take a pod: a code, and the words."""

    UNKNOWN = "unknown", "node is not known yet"
    NO_NPUS = "no-npus", "node has no {!r}"
    NOT_READY = "not-ready", "node is not Ready"
    WITHHELD = "withheld", "{}"
    SUB_HEALTHY = "sub-health", "node is sub-healthy, and subHealthyStrategy is not ignore"
    UNDESCRIBED = "withheld", "annotation baseDeviceInfos is unreadable, or leaves out an NPU"
    CORDONED = "cordoned", "node is cordoned"
    SCALING_DOWN = "scaling-down", "Cluster Autoscaler is removing the node"
    TAINT = "taint", "taint {!r} is not tolerated"
    SELECTOR = "selector", "node lacks label {!r}"
    NODE_AFFINITY = "selector", "node affinity does not match"
    OTHER_TYPE = "accelerator-type", "the job asks for accelerator-type {!r}, the node has {!r}"
    NO_TYPE = "accelerator-type", "the job asks for accelerator-type {!r}, the node has none"
    ROOM = "room", "too little {!r} is left"
    HOST_PORT = "host-port", "host port {} is in use"
    VOLUME = "volume", "its volume needs a node whose {!r} is {!r}"
    VOLUME_ELSEWHERE = "volume", "its volume cannot be used on the node"
    NO_VOLUME = "volume", "no free volume of class {!r} there suits its claim"
    OTHER_POOL = "selector", "its queue is confined to {}"
    OTHER_HARDWARE = "selector", "it keeps to {}, on which it was admitted"
    FULL_POOL = "quota", "its queue has no room for it on {}"
    NOT_BOOKED = "quota", "node is not booked for its queue"
    NOT_OFFERED = "not-offered", "kube-scheduler did not offer the node"

    ANTI_AFFINITY = "anti-affinity", "pod anti-affinity keeps it from a pod nearby"
    POD_AFFINITY = "pod-affinity", "no pod that its pod affinity asks for is nearby"
    ATTACHED = "volume", "its ReadWriteOnce claim {!r} is in use on another node"
    SKEW = "spread", "its topology spread over {!r} would exceed maxSkew {}"
    GROUP_FULL = "group", "group {!r} is at max-per-node {}"
    ONE_PER_NODE = (
        "one-per-node",
        "each NPU pod of a distributed job needs its own node (npusched.io/one-pod-per-node)",
    )

    UNKNOWN_TYPE = "kind", "no hardware kind is known for accelerator-type {!r}"
    OTHER_KIND = "kind", "node is {}, the job asks for {}"
    OTHER_FAMILY = "family", "its ranks need one chip family, and the node is not {}"
    OTHER_WIDTH = "kind", "node has {} NPUs, {} has {}"
    KIND_LABEL = "kind", "node lacks label {}={}"
    UNCUTTABLE = "kind", "labels {} and {} name no chip that can be cut"
    ONLY_SHARES = "kind", "node takes only soft-share jobs"
    SIZE = "size", "{} does not allow {:NPU} for this job"
    SLICE_SIZE = "size", "its chips are cut into {}"

    NO_CHIP = "chips", "no free NPU"
    FEW_CHIPS = "chips", "fewer than {} free NPUs"
    NO_GROUP = "chips", "no {} has {} free NPUs"
    UNEVEN_RINGS = "chips", "free NPUs do not split into {} evenly across rings"
    FEW_GROUPS = "chips", "free NPUs do not fill {:whole {}}"
    NOT_ALL_CHIPS = "chips", "a multilevel pod takes all of a node's usable NPUs, and it has {}"
    FEW_UNCUT = "chips", "too few uncut NPUs for {} AI cores"
    NO_SLICE = "chips", "no NPU has room for a {} slice"
    NO_SHARE = "chips", "no NPU has {} % of its cores and {} MB free under policy {}"
    FAULTY = "chips", "{}, because NPUs are faulty or quarantined"
    HELD = "held", "NPUs are held for another job"
    DRAIN = "held", "node must be empty by {:time}, and the job may run past that"
    TO_BE_BOOKED = "held", "node is booked from {:time}, and the job may run past that"
    BOOKED = "held", "node is booked for another queue until {:time}"
    RESERVED = "reserved", "reserved.npusPerNode keeps {:NPU} free"
    NO_NETWORK = "network", "a distributed job cannot use its network-unhealthy NPUs"
    NO_NETWORK_LIST = "network", "the device plugin does not report NPU network health"

    NO_SUPER_POD = "kind", "node is in no super-pod"
    NO_RACK = "topology-label", "its device plugin reports no RackID"
    NO_LABEL = "topology-label", "node lacks label {!r}"
    BAD_LABEL = "topology-label", "its label {!r} has the unusable value {!r}"
    NO_TREE = "topology-label", "its topology {!r} is not in the setting topologies"
    LOW_TREE = "topology-label", "its topology {!r} has only {:level}"
    NO_TIER = "topology-label", "node is in no HyperNode of tier {} or lower"
    NO_TIER_NAME = "topology-label", "node is in no HyperNode with tierName {!r}"
    SAME_POSITION = "switch", "a neighbouring rank has the same position under its switch"
    RULE_UNMET = "topology", "the job's {} rule is not met"
    GANG_TOO_LARGE = "gang", "the rest of the gang does not fit"

    __hash__ = object.__hash__  # Enum's own is slow, and a refusal counts one of these a node

    def of(self, *facts: object) -> "NodeRejection":
        return NodeRejection(self, facts)


class NodeRejection(NamedTuple):
    """The facts hold nothing peculiar to one node, so that equal rejections can be counted."""

    why: Why
    facts: tuple[object, ...] = ()

    @property
    def code(self) -> str:
        return self.why.value[0]

    @property
    def text(self) -> str:
        return _node_text(self)


class PodSize(NamedTuple):
    shape: Shape
    soft_share: bool


class Never(Enum):
    """Why no amount of free hardware would place a request."""

    BAD_OPTIONS = "invalid", "{}."
    UNKNOWN_VALUE = "invalid", "{} {!r} is not known. Use one of: {}."
    NEEDS_POLICY = "invalid", "{} needs annotation huawei.com/schedule_policy."
    NO_BLOCKS = "invalid", "sp-block does not apply to {!r}."
    OTHER_POLICY = (
        "invalid",
        "{} applies only with huawei.com/schedule_policy {}. Set that, or remove it.",
    )
    POLICY_NEEDS = "invalid", "huawei.com/schedule_policy {} needs {}."

    NO_COUNT = "invalid-size", "A pod that names an NPU resource must ask for one."
    SIZE = "invalid-size", "A pod asks for {:NPU}, but {} allows {:sizes}."
    DISTRIBUTED_SIZE = (
        "invalid-size",
        "A pod asks for {:NPU}, but {} allows {:sizes} in a distributed job.",
    )
    ONE_POD_ONLY = "invalid-size", "The job has {} NPU pods, but a job on {} can have only 1."
    NODE_SIZE = "invalid-size", "A pod asks for {:NPU}, but the nodes here have {:sizes}."
    CORES = "invalid-size", "A pod asks for {} AI cores, but a vNPU here has {}."
    QUOTA = "invalid-size", "A pod asks for {} of {}, but must ask for its aicoreQuota, {}."
    MEMORY_QUOTA = "invalid-size", "hbmQuota is {} MB, but the largest shared NPU has {} MB."
    RESERVED = (
        "reserved",
        "A pod asks for {:NPU}, but reserved.npusPerNode keeps {} of the {} on {}, "
        "which leaves {}.",
    )

    LONE_BLOCK = (
        "invalid-sp-block",
        "sp-block is {}, but for a single pod it must equal the request, {}.",
    )
    BLOCK_MULTIPLE = "invalid-sp-block", "sp-block {} is not a multiple of {}. Use {:sizes}."
    BLOCK_DIVIDES = (
        "invalid-sp-block",
        "sp-block {} does not divide the job's {} NPUs. Use {:sizes}.",
    )
    BLOCK_TOO_LARGE = (
        "invalid-sp-block",
        "A block of {} NPUs is more than a super-pod of {} nodes holds. Set sp-block to {:sizes}.",
    )
    SERVICE_BLOCK = (
        "invalid-sp-block",
        "With inferserviceid, a block of {} NPUs must fit a rack of {} nodes. "
        "Set sp-block to {:sizes}.",
    )
    RACK_BLOCK = "invalid-ra-block", "ra-block {} is not valid for blocks of {:node}. Use {:sizes}."
    MEMORY_DOMAIN = "invalid", "The job has {} NPUs, but huawei.com/schedule_ubmemory allows {}."
    LEVEL_DIVIDES = (
        "invalid-levels",
        "In huawei.com/affinity-config, level{} is {}, which does not divide {}. Use {:sizes}.",
    )
    NO_TREE = (
        "invalid-levels",
        "huawei.com/affinity-config has {:level}, but the setting topologies describes {}.",
    )

    NO_SWITCH_MAP = (
        "no-switch-map",
        "tor-affinity needs ConfigMap kube-system/basic-tor-node-cm to list the nodes.",
    )
    SWITCH_WIDTH = "switch", "Needs {} nodes under one switch, but a switch has {}."

    def of(self, *facts: object) -> Refusal:
        return Refusal(self.value[0], _WORDS.format(self.value[1], *facts), permanent=True)


class NotNow(Enum):
    """Why a request does not fit the cluster as it is."""

    ROOM = "no-nodes", "Needs room for {:pod} {:shape}; there is room for {}."
    ROOM_TOGETHER = (
        "no-nodes",
        "Needs room for {:pod} {:shape} beside the job's other pods; there is room for {}.",
    )
    TOGETHER = "gang", "The pods do not fit together."
    CLAIM = "volume", "{}."
    SHARED_CLAIM = (
        "volume",
        "Its pods share the claim {!r}, which is ReadWriteOncePod. Give each pod its own claim.",
    )
    ATTACHED = (
        "volume",
        "Its claim {!r} is ReadWriteOnce, so it needs room for {:pod} on one node; the roomiest "
        "has room for {}. Use ReadWriteMany, or give each pod its own claim.",
    )
    FEW_VOLUMES = "volume", "Its claims need {:free volume} of class {!r}; there are {}."
    GROUP_CONFLICT = (
        "group-conflict",
        "Members of group {!r} disagree: {:group} against {:group}. "
        "Give them all the same group-policy and max-per-node.",
    )
    REPELLED = (
        "anti-affinity",
        "Pod anti-affinity needs a different {1!r} for each of {0:pod}; they fit in {2}.",
    )
    POD_AFFINITY = (
        "pod-affinity",
        "Pod affinity needs room for {:pod} within one {!r}; the roomiest has room for {}.",
    )

    FEW_DOMAINS = (
        "topology",
        "Needs {:{}} of {:node}, each within one {}; there is room for {}, "
        "with {:usable node} in {:{}}.",
    )
    NO_DOMAIN = "topology", "Needs {:node} within one {}; the roomiest has {} to use."
    NO_NESTING = (
        "topology",
        "Needs {:node} within one {}, in runs of {} that each share a {}; none has room.",
    )
    DOMAIN_FULL = (
        "topology",
        "Needs {:more node} in {} {}, where its other ranks run; {} can be used.",
    )
    NO_FRAGMENTS = (
        "topology",
        "Its blocks do not fit whole. In fragments it needs {:node} whose NPUs have a working "
        "network; {} can be used.",
    )
    UNSUITED = (
        "topology",
        "Enough nodes are free for its {} rule, but not ones that suit every pod "
        "and its other rules.",
    )

    ONE_SWITCH = "switch", "Needs {:node} under one switch; the roomiest has {} to use."
    OWN_SWITCH = (
        "switch",
        "Needs {:node} under one switch; the switch of its other pods has {} to use.",
    )
    OPEN_SWITCHES = (
        "switch",
        "Needs {:node} for tor-affinity; {} can be used under switches that carry no other "
        "cross-switch job.",
    )
    NO_ROWS = (
        "switch",
        "Needs {:node} for tor-affinity; {} can be used under switches that carry no other "
        "cross-switch job, but they do not form rows of {} distinct positions.",
    )
    CLOSED_SWITCH = (
        "switch",
        "Needs {:node} for tor-affinity; the switch of its other pods admits no further "
        "cross-switch job.",
    )
    SHARED_SWITCHES = (
        "switch",
        "Needs {:node} for tor-affinity; {} can be used under idle switches and the {} healthy "
        "shared ones that it may add.",
    )

    def of(self, *facts: object) -> Refusal:
        return Refusal(self.value[0], _WORDS.format(self.value[1], *facts))


def blocked_by(causes: Sequence[tuple[NodeRejection, int]], some_room: bool) -> str:
    """The sentence that follows a refusal, from rejections and how many nodes gave each."""
    listed = "; ".join(f"{cause.text} ({counted(nodes, 'node')})" for cause, nodes in causes)
    none = f"the cluster has no {'further ' if some_room else ''}nodes"
    return f"Blocked by: {listed or none}."


def gave_up_after(steps: int) -> str:
    return f"The search stopped at its limit of {steps} steps."


def counted(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "sh")) else "s"
    return f"{number} {noun}{ending}"


def spelled(sizes: Sequence[int]) -> str:
    """Valid values as people say them: `1-8, 10, 12 or 16`."""
    runs: list[list[int]] = []
    for size in sorted(set(sizes)):
        if runs and runs[-1][-1] == size - 1:
            runs[-1].append(size)
        else:
            runs.append([size])
    words = [
        word for run in runs for word in ([f"{run[0]}-{run[-1]}"] if run[2:] else map(str, run))
    ]
    return " or ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


class _Words(Formatter):
    """`{!r}` shows a user's text safely, `{:node}` counts a noun, and some specs are special."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return quoted(value) if conversion else value

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "":
                return str(value)
            case "sizes":
                return spelled(value)
            case "time":
                return utc(value)
            case "shape":
                return _pod_size(*value)
            case "group":
                hard = value.policy == "anti-affinity"
                return (
                    f"{value.policy} with max-per-node {value.max_per_node}"
                    if hard
                    else str(value.policy)
                )
        return counted(value, format_spec)


_WORDS = _Words()


def _pod_size(shape: Shape, soft_share: bool) -> str:
    if soft_share:
        return f"of {shape.count} % of an NPU"
    unit = "AI core" if shape.resource == DYNAMIC_VNPU else "NPU"
    return f"of {counted(shape.count, unit)}" if shape.resource else "without NPUs"


@lru_cache(maxsize=1024)
def _node_text(rejection: NodeRejection) -> str:
    return _WORDS.format(rejection.why.value[1], *rejection.facts)
