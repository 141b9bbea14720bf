"""Hypothesis strategies for objects that are legal, and as odd as the API server allows.

Built-in kinds are validated, so only their free parts vary. A custom resource may have no schema
at all, so any of its values may be missing or of another type.
"""

import copy
import json
import re
from pathlib import Path

import yaml
from hypothesis import strategies as st

from e2e.conformance import kinds
from tests.cluster.objects import NPU, uid_of

ROOT = Path(__file__).parents[2]
BUILT_IN = ("apps/v1", "batch/v1")
INT32 = 2**31 - 1
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _literals(*patterns):
    """The strings in our source, so that a new label is tried without being listed here."""
    text = "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return sorted(set(re.findall(r'"([A-Za-z][\w./-]{0,60}\w)"', text)))


_DECODERS = ("core/npu_core/options.py", "cluster/npu_cluster/decode/*.py")
_WORDS = _literals(*_DECODERS, "cluster/npu_cluster/workloads/*.py")
_NODE_WORDS = _literals(*_DECODERS, "core/npu_core/placement/hardware/*.py")
_NUMBERS = ["0", "1", "2", "3", "8", "16", "007", "20000", "999999999", "9" * 63]
_LABEL_VALUES = ["", "on", "true", "force", "grace", "1e9", "1.5", "inf", "nan", "4h", "0s"]
_TEXTS = ["-1", " ", "\n", "\u00b2", "\u0663", "9" * 5000, "x" * 250_000, "[" * 5000, "{}", "null"]
_TEXTS += ["Ascend910-0", "Ascend910-999999999", "0-vir02", "0,0", "-", "a=1", "9" * 400 + "d"]
_QUANTITIES = ["0", "1", "8", "800", "1e9", "1e999000", "8Ei", "9" * 60]

counts = st.sampled_from([0, 1, 2, 3, 20_000, INT32])
label_values = st.sampled_from(_NUMBERS + _LABEL_VALUES) | st.sampled_from(
    [word for word in _WORDS + _NODE_WORDS if "/" not in word]
)
texts = label_values | st.sampled_from(_TEXTS)
quantities = st.sampled_from(_QUANTITIES)
anything = st.one_of(
    texts,
    counts,
    st.sampled_from([None, True, -1, 2**63 - 1, 1.5, 1e308, [], {}, [None], [{}], [[]], {"": {}}]),
)


def _keys(words):
    """Keys look like `a-b` or `a.b/c`; a few of Huawei's are in camel case."""
    return st.sampled_from([w for w in words if re.search("[/-]|Strategy|Infos|^is[A-Z]", w)])


def metadata(words=_WORDS):
    maps = {"labels": label_values, "annotations": texts}
    return st.fixed_dictionaries(
        {part: st.dictionaries(_keys(words), values, max_size=5) for part, values in maps.items()}
    )


_resources = st.dictionaries(
    st.sampled_from([NPU, "huawei.com/npu", "huawei.com/npu-core", f"{NPU}-8c", "cpu", "memory"]),
    quantities,
    max_size=2,
)
_containers = st.fixed_dictionaries(
    {"name": st.just("c"), "resources": st.fixed_dictionaries({"limits": _resources})},
    optional={"env": st.lists(st.fixed_dictionaries({"name": st.just("VC_TASK_INDEX")}))},
)
_requirement = st.sampled_from(
    [
        {"key": "zone", "operator": "Exists"},
        {"key": "zone", "operator": "NotIn", "values": [""]},
        {"key": "zone", "operator": "In", "values": ["a"]},
    ]
)
_comparison = st.fixed_dictionaries(
    {"key": st.just("zone"), "operator": st.just("Gt"), "values": st.tuples(label_values).map(list)}
)
selectors = st.fixed_dictionaries(
    {}, optional={"matchExpressions": st.lists(_requirement, max_size=2)}
)
_term = {"labelSelector": selectors, "namespaceSelector": selectors}
_terms = st.lists(
    st.fixed_dictionaries({"topologyKey": st.just("zone")}, optional=_term), max_size=2
)
_node_term = st.fixed_dictionaries(
    {}, optional={"matchExpressions": st.lists(_requirement | _comparison, max_size=2)}
)
_spread = st.fixed_dictionaries(
    {
        "topologyKey": st.just("zone"),
        "maxSkew": counts.filter(bool),
        "whenUnsatisfiable": st.just("DoNotSchedule"),
    },
    optional={"labelSelector": selectors, "minDomains": counts.filter(bool)},
)
pod_specs = st.fixed_dictionaries(
    {},
    optional={
        "containers": st.lists(_containers, min_size=1, max_size=2),
        "initContainers": st.lists(_containers, max_size=1),
        "overhead": _resources,
        "resources": st.just({"requests": {"memory": "1e999000"}}),
        "priority": st.sampled_from([-INT32, 0, 10**9]),
        "activeDeadlineSeconds": counts.filter(bool),
        "tolerations": st.sampled_from([[{"operator": "Exists"}], [{"key": "a"}]]),
        "topologySpreadConstraints": st.lists(_spread, max_size=1),
        "affinity": st.fixed_dictionaries(
            {},
            optional={
                "podAffinity": st.fixed_dictionaries({}, optional={REQUIRED: _terms}),
                "podAntiAffinity": st.fixed_dictionaries({}, optional={REQUIRED: _terms}),
                "nodeAffinity": _node_term.map(lambda t: {REQUIRED: {"nodeSelectorTerms": [t]}}),
            },
        ),
    },
)
_times = st.sampled_from([None, "0001-01-01T00:00:01Z", "9999-12-31T23:59:59Z"])
_conditions = st.lists(
    st.fixed_dictionaries(
        {
            "type": st.sampled_from(["Ready", "PodScheduled", "DisruptionTarget", "Complete"]),
            "status": st.sampled_from(["True", "False", ""]),
        },
        optional={"message": texts, "reason": texts, "lastTransitionTime": _times},
    ),
    max_size=2,
)
_ended = st.fixed_dictionaries({"exitCode": counts}, optional={"finishedAt": _times})
_state = st.fixed_dictionaries({}, optional={"terminated": _ended})
_container_status = st.fixed_dictionaries(
    {"name": st.sampled_from(["c", "ascend", "unknown"]), "restartCount": counts},
    optional={"state": _state, "lastState": _state, "allocatedResources": _resources},
)
pod_statuses = st.fixed_dictionaries(
    {"phase": st.sampled_from(["Pending", "Running", "Succeeded", "Failed", "Unknown"])},
    optional={
        "conditions": _conditions,
        "containerStatuses": st.lists(_container_status, max_size=2),
    },
)


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*path, key))


def _at(value, path):
    for key in path:
        value = value[key]
    return value


@st.composite
def mutated(draw, value, keep_types=False):
    """A copy in which a few values are dropped or replaced."""
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(0, 3))):
        *path, key = draw(st.sampled_from(list(_places(value))[1:] or [("spec",)]))
        parent = _at(value, path)
        if isinstance(parent, dict) and (key not in parent or draw(st.integers(0, 3)) == 0):
            parent.pop(key, None)
        elif isinstance(parent[key], int) and not isinstance(parent[key], bool):
            parent[key] = draw(counts if keep_types else counts | anything)
        elif not keep_types:
            parent[key] = copy.deepcopy(draw(anything))
    return value


def stored(kind, name, body, **meta):
    """As the API server would send it."""
    head = {"name": name, "namespace": "ml", "uid": uid_of(f"{kind[1]}/{name}")}
    head |= {"resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    item = body | {"apiVersion": kind[0], "kind": kind[1], "metadata": head | meta}
    return json.loads(json.dumps(item))


def _controlled_by(owner):
    ref = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return [ref | {key: owner["metadata"][key] for key in ("name", "uid")}]


_EXAMPLES = [
    document
    for path in sorted(ROOT.glob("examples/**/*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
]
_WORKLOADS = [item for item in _EXAMPLES if "containers" in str(item) and item["kind"] != "Pod"]
_WORKLOADS += [kind.build(kinds.template())[-1] for kind in kinds.KINDS.values()]
_COUNTED = ("replicas", "parallelism", "completions", "backoffLimit")
_STATUS = {"conditions": [{"type": "Suspended", "status": "False"}], "state": {"phase": "Running"}}
_GROUP = {
    "minMember": 2,
    "queue": "default",
    "priorityClassName": "high",
    "minTaskMember": {"worker": 1},
    "minResources": {NPU: "16"},
    "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
}


@st.composite
def tenants(draw):
    """A workload, a PodGroup, a disruption budget and some pods, in any order."""
    seed = draw(st.sampled_from(_WORKLOADS))
    kind, body = (seed["apiVersion"], seed["kind"]), {"spec": copy.deepcopy(seed["spec"])}
    if kind[0] in BUILT_IN:
        body["spec"]["template"]["spec"] |= draw(pod_specs)
        body["spec"] |= {key: draw(counts) for key in _COUNTED if key in body["spec"]}
    else:
        body = draw(mutated(body | {"status": _STATUS}))
    marks = draw(metadata())
    marks["labels"] = seed["metadata"].get("labels", {}) | marks["labels"]
    owner = stored(kind, "w", body, **marks)
    group_kind = draw(st.sampled_from(["volcano.sh/v1beta1", "x-k8s.io/v1alpha1"]))
    group = draw(mutated({"spec": _GROUP, "status": {"phase": "Pending"}}))
    mine = {"ownerReferences": _controlled_by(owner)}
    budget = {"spec": draw(st.fixed_dictionaries({}, optional={"selector": selectors}))}
    items = [
        owner,
        stored((f"scheduling.{group_kind}", "PodGroup"), "g", group, **mine, **draw(metadata())),
        stored(("policy/v1", "PodDisruptionBudget"), "b", budget),
    ]
    for index in range(draw(st.integers(1, 3))):
        spec = kinds.template()["spec"] | draw(pod_specs | st.just({}))
        bound = draw(st.booleans())
        body = {"spec": spec | {"nodeName": "n0"}, "status": draw(pod_statuses)}
        marks = draw(metadata())
        if draw(st.booleans()):
            marks["annotations"].setdefault("scheduling.k8s.io/group-name", "g")
        marks |= draw(st.sampled_from([mine, mine, {}]))
        items.append(
            stored(("v1", "Pod"), f"w-{index}", body if bound else {"spec": spec}, **marks)
        )
    return draw(st.permutations(items))


_CHIPS = ",".join(f"Ascend910-{chip}" for chip in range(8))
_LISTS = {NPU: _CHIPS, f"{NPU}-Unhealthy": "", f"{NPU}-NetworkUnhealthy": "", f"{NPU}-Fault": "[]"}
_DEVICES = {"DeviceList": _LISTS, "UpdateTime": 0, "SuperPodID": 1, "RackID": 1}
_INFOS = {f"Ascend910-{n}": {"IP": "", "DeviceID": n, "SuperDeviceID": n} for n in (0, 1)}
_TORS = {"tor_count": 2, "server_list": [{"tor_ip": "t", "server": [{"server_ip": "10.0.0.1"}]}]}


def _config_map(namespace, name, data):
    texts = {key: json.dumps(value) for key, value in data.items()}
    return stored(("v1", "ConfigMap"), name, {"data": texts}, namespace=namespace)


def node(name, status=None, devices=_DEVICES, **meta):
    room = {NPU: "8", "cpu": "192", "memory": "1Ti", "pods": "110"}
    usual = {"allocatable": room, "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}
    report = {"DeviceInfoCfg": {"DeviceInfo": devices}}
    return [
        stored(("v1", "Node"), name, {"status": usual | (status or {})}, namespace="", **meta),
        _config_map("kube-system", f"mindx-dl-deviceinfo-{name}", report),
    ]


@st.composite
def sites(draw):
    """What a node, Huawei's components and an administrator write."""
    marks = draw(metadata(_NODE_WORDS))
    marks["annotations"].setdefault("baseDeviceInfos", json.dumps(draw(mutated(_INFOS))))
    parts = {"capacity": _resources, "conditions": _conditions}
    status = draw(st.fixed_dictionaries({}, optional=parts))
    shard = {"cluster-info-device-0": draw(mutated({"mindx-dl-deviceinfo-n1": _DEVICES}))}
    noded = draw(mutated({"NodeInfo": {"NodeInfo": {"NodeStatus": "Healthy"}, "CheckCode": ""}}))
    chips = {NPU: draw(quantities | counts)}
    queue = {"weight": 1, "priority": 1, "deserved": chips, "guarantee": {"resource": chips}}
    queue["parent"] = draw(st.sampled_from(["root", "default", "none"]))
    members = [{"type": "Node", "selector": {"exactMatch": {"name": "n0"}}}]
    return [
        *node("n0", status, draw(mutated(_DEVICES)), **marks),
        _config_map("mindx-dl", "cluster-info-device-0", shard),
        _config_map("mindx-dl", "mindx-dl-nodeinfo-n0", noded),
        _config_map("kube-system", "basic-tor-node-cm", {"tor_info": draw(mutated(_TORS))}),
        stored(
            ("scheduling.volcano.sh/v1beta1", "Queue"),
            "default",
            draw(mutated({"spec": queue}, keep_types=True)),
        ),
        stored(
            ("topology.volcano.sh/v1alpha1", "HyperNode"),
            "h",
            draw(mutated({"spec": {"tier": 1, "members": members}}, keep_types=True)),
        ),
    ]
