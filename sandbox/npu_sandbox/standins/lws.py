"""The LeaderWorkerSet controller.

The set owns one StatefulSet of leaders, and each leader pod owns a StatefulSet of workers.
"""

import hashlib

import orjson

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import child, key_of, stamped
from npu_sandbox.standins.objects import (
    POD,
    STATEFUL_SET,
    annotation,
    holds,
    label,
    leaving,
    phase,
    restarts,
)
from npu_sandbox.standins.store import Store

_LWS = "leaderworkerset.sigs.k8s.io"
_REVISION = f"{_LWS}/template-revision-hash"
# The real controller labels pods in a webhook. Here a gate holds them until they are labelled.
_GATE = {"name": "sandbox.npusched.io/webhook"}


async def leader_worker_set(store: Store, owner: Json) -> None:
    name, group = owner["metadata"]["name"], owner["spec"]["leaderWorkerTemplate"]
    replicas, revision = owner["spec"].get("replicas", 1), _revision(owner)
    labels = {f"{_LWS}/name": name, f"{_LWS}/worker-index": "0"}
    template = group.get("leaderTemplate") or group["workerTemplate"]
    template = stamped(template, labels | {_REVISION: revision}, _sizes(group))
    leaders = _stateful_set(name, owner, labels, template, replicas, 0)
    # Groups roll from the highest index down, each once the one above it is ready.
    behind = [index for index in range(replicas) if not _up_to_date(store, owner, index)]
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"partition": max(behind, default=0)}}
    if not behind:
        await store.set_condition(owner, "Available")
    for found in store.children(owner, STATEFUL_SET):
        stale = label(found["spec"]["template"], _REVISION) != revision
        if stale:
            await store.set_condition(owner, "UpdateInProgress")
        if stale or found["spec"]["updateStrategy"] != strategy:
            await store.patch(found, {"spec": {"template": template, "updateStrategy": strategy}})
    await store.converge(owner, [leaders])


async def pod(store: Store, pod: Json) -> None:
    meta = pod["metadata"]
    if _GATE in pod["spec"].get("schedulingGates", []):
        await store.patch(pod, _webhook_patch(pod))
    elif label(pod, f"{_LWS}/worker-index") == "0":
        owner = store.find(crds.LEADER_WORKER_SET, meta["namespace"], label(pod, f"{_LWS}/name"))
        if owner:
            await _lead(store, owner, pod)


async def _lead(store: Store, owner: Json, leader: Json) -> None:
    group, size = owner["spec"]["leaderWorkerTemplate"], int(annotation(leader, f"{_LWS}/size"))
    members, lost = _members(store, leader), False
    for workers in store.children(leader, STATEFUL_SET):
        lost = any(change == "Deleted" for change, _ in store.take_events(workers))
    policy = group.get("restartPolicy", "RecreateGroupOnPodRestart")
    starting = len(members) < size or any(phase(each) == "Pending" for each in members)
    spared = policy == "None" or (policy == "RecreateGroupAfterStart" and starting)
    if not spared and (lost or any(leaving(each) or restarts(each) for each in members)):
        await store.delete(leader, "Foreground")
    elif size > 1 and not store.children(leader, STATEFUL_SET):
        if owner["spec"].get("startupPolicy") == "LeaderReady" and not holds(leader, "Ready"):
            return
        name = leader["metadata"]["name"]
        keys = (f"{_LWS}/name", f"{_LWS}/group-index", f"{_LWS}/group-key", _REVISION)
        labels = {key: label(leader, key) for key in keys}
        notes = _sizes(group) | {f"{_LWS}/leader-name": name}
        template = stamped(group["workerTemplate"], labels, notes)
        await store.converge(leader, [_stateful_set(name, leader, labels, template, size - 1, 1)])


def _members(store: Store, leader: Json) -> list[Json]:
    sets = store.children(leader, STATEFUL_SET)
    return [leader, *(pod for each in sets for pod in store.children(each, POD))]


def _revision(owner: Json) -> str:
    return hashlib.sha1(orjson.dumps(owner["spec"]["leaderWorkerTemplate"])).hexdigest()[:10]


def _up_to_date(store: Store, owner: Json, index: int) -> bool:
    meta = owner["metadata"]
    leader = store.find(POD, meta["namespace"], f"{meta['name']}-{index}")
    if not leader or label(leader, _REVISION) != _revision(owner):
        return False
    ready = sum(holds(each, "Ready") for each in _members(store, leader))
    return ready == int(annotation(leader, f"{_LWS}/size"))


def _sizes(group: Json) -> Json:
    notes = {f"{_LWS}/size": group.get("size", 1)}
    if size := group.get("subGroupPolicy", {}).get("subGroupSize"):
        notes[f"{_LWS}/subgroup-size"] = size
    return notes


def _webhook_patch(pod: Json) -> Json:
    meta = pod["metadata"]
    ordinal = meta["name"].rpartition("-")[2]
    labels, worker = {f"{_LWS}/worker-index": ordinal}, int(ordinal)
    if label(pod, f"{_LWS}/worker-index") == "0":
        key = key_of(meta["namespace"], meta["name"])
        labels, worker = {f"{_LWS}/group-index": ordinal, f"{_LWS}/group-key": key}, 0
    if size := int(annotation(pod, f"{_LWS}/subgroup-size") or 0):
        # If the workers alone fill the subgroups, the leader is an extra member of the first.
        extra = (int(annotation(pod, f"{_LWS}/size")) - 1) % size == 0
        labels[f"{_LWS}/subgroup-index"] = str(max(worker - extra, 0) // size)
    gates = [gate for gate in pod["spec"]["schedulingGates"] if gate != _GATE]
    return {"metadata": {"labels": labels}, "spec": {"schedulingGates": gates}}


def _stateful_set(
    name: str, owner: Json, labels: Json, template: Json, replicas: int, start: int
) -> Json:
    template["spec"].setdefault("schedulingGates", []).append(_GATE)
    spec = {
        "serviceName": labels[f"{_LWS}/name"],
        "replicas": replicas,
        "ordinals": {"start": start},
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": template,
    }
    return child(STATEFUL_SET, name, owner, {"metadata": {"labels": labels}, "spec": spec})
