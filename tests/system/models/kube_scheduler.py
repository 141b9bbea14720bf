"""kube-scheduler 1.34: its three queues, its own filters, and its calls to the extender."""

import asyncio
from collections import Counter

from tests.system.models.api_server import is_finished, is_terminating, key_of, node_of
from tests.system.models.kubelet import NPU, chips_asked, reaches_volumes
from tests.system.virtual_time import later, now

CACHE_LAG_SECONDS = 0.005
LONGEST_BACK_OFF_SECONDS = 10
FLUSH_SECONDS = 300  # after which a refused pod is tried again, although nothing has woken it


class KubeScheduler:
    """A waiting pod is `_active`, waits out a back-off, or is `_parked` until an event wakes it."""

    def __init__(self, server, call):
        """`call(verb, body)` reaches the extender."""
        self._server, self._call = server, call
        self._pods, self._nodes, self._assumed = {}, {}, {}
        self._active, self._parked = {}, {}  # UID -> since when
        self._attempts, self._failed_at = Counter(), {}
        self._trying = {}  # UID -> whether an event has come during its attempt
        self._work, self._binding = asyncio.Event(), set()
        server.observers.append(self._observe)

    def _observe(self, change):
        if change.plural in ("pods", "nodes"):
            later(CACHE_LAG_SECONDS, self._learn, change)

    def _learn(self, change):
        old, new = change.old, change.new
        if change.plural == "nodes":
            self._nodes[key_of(new)[1]] = new
            return self._wake(*self._parked, *self._trying)
        uid = change.item["metadata"]["uid"]
        if not new or is_finished(new):
            pod, assumed = self._pods.pop(uid, None), self._assumed.pop(uid, None)
            if assumed or (pod and node_of(pod)):
                self._wake(*self._parked, *self._trying)
            return None
        self._pods[uid] = new
        if node_of(new):
            self._assumed.pop(uid, None)
        elif not old:
            self._activate(uid)
        elif old["metadata"].get("annotations") != new["metadata"].get("annotations"):
            self._wake(uid)
        return None

    def _wake(self, *uids):
        for uid in uids:
            if uid in self._trying:
                self._trying[uid] = True
            elif self._parked.pop(uid, None) is not None:
                self._back_off(uid)

    def _back_off(self, uid):
        pause = min(2 ** (self._attempts[uid] - 1), LONGEST_BACK_OFF_SECONDS)
        later(max(self._failed_at[uid] + pause - now(), 0), self._activate, uid)

    def _activate(self, uid):
        self._active.setdefault(uid, now())
        self._work.set()

    def _waits(self, uid):
        pod = self._pods.get(uid)
        return pod and not (node_of(pod) or is_terminating(pod) or uid in self._assumed)

    async def run(self):
        while await self._work.wait():
            self._active = {uid: at for uid, at in self._active.items() if self._waits(uid)}
            if not self._active:
                self._work.clear()
                continue
            uid = max(
                self._active, key=lambda u: (self._pods[u]["spec"]["priority"], -self._active[u])
            )
            del self._active[uid]
            self._trying[uid] = False
            self._attempts[uid] += 1
            await self._schedule(self._pods[uid])

    async def _schedule(self, pod):
        offered, causes = self._filter(pod)
        passed = []
        if offered:
            answer = await self._call("filter", {"Pod": pod, "NodeNames": offered})
            if answer["Error"]:
                return self._fail(pod, "SchedulerError", answer["Error"])
            passed = answer["NodeNames"]
        if not passed:
            if offered:
                causes.update(
                    (answer["FailedNodes"] | answer["FailedAndUnresolvableNodes"]).values()
                )
            listed = ", ".join(sorted(f"{count} {cause}" for cause, count in causes.items()))
            message = f"0/{len(self._nodes)} nodes are available: {listed}."
            return self._fail(pod, "Unschedulable", message)
        if len(passed) > 1:
            scores = await self._call("prioritize", {"Pod": pod, "NodeNames": passed})
            if isinstance(scores, list):
                passed = [max(scores, key=lambda each: each["Score"])["Host"]]
        uid = pod["metadata"]["uid"]
        del self._trying[uid]
        if self._waits(uid):
            self._assumed[uid] = passed[0]
        task = asyncio.create_task(self._bind(pod, passed[0]))
        self._binding.add(task)
        return task.add_done_callback(self._binding.remove)

    def _filter(self, pod):
        used, offered, causes = Counter(), [], Counter()
        for uid, other in self._pods.items():
            used[node_of(other) or self._assumed.get(uid)] += chips_asked(other)
        for name, node in self._nodes.items():
            if node["spec"].get("unschedulable"):
                causes["node(s) were unschedulable"] += 1
            elif node["spec"].get("taints"):
                causes["node(s) had untolerated taint(s)"] += 1
            elif (
                not pod["spec"].get("nodeSelector", {}).items()
                <= node["metadata"]["labels"].items()
            ):
                causes["node(s) didn't match Pod's node affinity/selector"] += 1
            elif not reaches_volumes(self._server, pod, name):
                causes["node(s) didn't match PersistentVolume's node affinity"] += 1
            elif used[name] + chips_asked(pod) > int(node["status"]["allocatable"][NPU]):
                causes[f"Insufficient {NPU}"] += 1
            else:
                offered.append(name)
        return offered, causes

    async def _bind(self, pod, node):
        (namespace, name), uid = key_of(pod), pod["metadata"]["uid"]
        call = {"PodName": name, "PodNamespace": namespace, "PodUID": uid, "Node": node}
        if error := (await self._call("bind", call))["Error"]:
            self._assumed.pop(uid, None)
            self._wake(*self._parked, *self._trying)
            self._fail(pod, "SchedulerError", error)

    def _fail(self, pod, reason, message):
        uid = pod["metadata"]["uid"]
        woken, self._failed_at[uid] = self._trying.pop(uid, False), now()
        current = self._server.find("pods", key_of(pod))
        if current and not node_of(current):
            condition = {"type": "PodScheduled", "status": "False", "reason": reason}
            status = {"conditions": [condition | {"message": message}]}
            self._server.patch("pods", pod, {"status": status})
        if woken or reason == "SchedulerError":
            self._back_off(uid)
        else:
            self._parked[uid] = parked = now()
            later(FLUSH_SECONDS, lambda: self._parked.get(uid) == parked and self._wake(uid))
