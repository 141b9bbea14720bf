"""The extender's deciding parts, fed by hand. Its writes and waits are tested in e2e/."""

import asyncio
import json
from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.annotations import write_chips
from npu_cluster.decode.objects import timestamp
from npu_cluster.store.gang_state import state_config_map
from npu_core.recovery.state import GangState, Record
from npu_extender.assumptions import Assumptions
from npu_extender.http.filtering import Filter
from npu_extender.keeper import Keeper
from npu_extender.loop import Loop
from npu_extender.metrics import Metrics
from npu_extender.newcomers import Newcomers
from npu_extender.waiting import WaitingList
from tests.cluster.objects import NPU, pod, template, workload

INDEX = "batch.kubernetes.io/job-completion-index"
REFUSED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": f"0/8 nodes are available: 8 Insufficient {NPU}.",
}


class Extender:
    """Nodes have eight chips. Jobs are Indexed Jobs."""

    def __init__(self, settings, nodes):
        self.time = 0.0
        self.cache = cache = ClusterCache(SimpleNamespace(clock=self), settings)
        for name, labels in nodes.items():
            status = {"allocatable": {NPU: "8", "pods": "110"}}
            cache.inventory.learn_node(
                {"metadata": {"name": name, "labels": labels}, "status": status}
            )
            lists = {NPU: write_chips(NPU, 0xFF, ""), f"{NPU}-NetworkUnhealthy": ""}
            data = {"DeviceInfoCfg": json.dumps({"DeviceInfo": {"DeviceList": lists}})}
            meta = {"name": f"mindx-dl-deviceinfo-{name}", "namespace": "kube-system"}
            cache.reports.apply({"metadata": meta, "data": data}, 0)
        self.assumptions = assumptions = Assumptions(cache)
        self.waiting = waiting = WaitingList(cache, assumptions)
        waiting.schedulers.add("default-scheduler")
        keeper, metrics = Keeper(cache), Metrics(CollectorRegistry())
        self.newcomers = Newcomers(cache, waiting, assumptions, keeper, metrics)
        self.loop = Loop(cache, waiting, assumptions, self.newcomers, keeper, lambda: None)
        self.filter = Filter(cache, waiting, assumptions, self.newcomers)
        self.pods, self._jobs = {}, {}  # by UID; by name

    def now(self):
        return self.time

    def create(self, name, size, chips, priority, now):
        spec = {"completionMode": "Indexed", "parallelism": size, "completions": size}
        job = workload("batch/v1/Job", name, spec | {"template": template(chips)})
        job["metadata"]["creationTimestamp"] = timestamp(now)
        self.cache.gangs.set_owner(job)
        self._jobs[name] = job, size, chips, priority
        self.make_pods(name, now)

    def make_pods(self, name, now):
        job, size, chips, priority = self._jobs[name]
        fields = {"priority": priority, "restartPolicy": "Never"}
        for rank in range(size):
            notes = {INDEX: str(rank)}
            item = pod(f"{name}-{rank}", chips, spec=dict(fields), annotations=notes, owner=job)
            item["metadata"]["creationTimestamp"] = timestamp(now)
            item["metadata"]["uid"] = f"{name}-{now}-{rank}"  # ties are broken by UID
            self.pods[item["metadata"]["uid"]] = item
            self.cache.learn_pod(item)

    def offer(self, name, now):
        """As kube-scheduler would: each pod gets the nodes with enough chips, if there are any."""
        for each in self._pods_of(name):
            nodes = self.cache.nodes().values()
            bound = {n.name: sum(t.shape.count for t in n.tenants if self._node(t)) for n in nodes}
            offered = [node for node, used in bound.items() if 8 - used >= each.shape.count]
            if not (offered and self.filter.filter(each, offered, now).nodes):
                self.refuse(each.uid)

    def refuse(self, uid):
        self.pods[uid]["status"]["conditions"] = [REFUSED]
        self.cache.learn_pod(self.pods[uid])

    def cycle(self, now):
        asyncio.run(self.loop.run_once(now))

    def bind(self):
        """Bind whatever has been promised. Returns job -> its (node, chips) in order."""
        started = {}
        for assumption in self.assumptions:
            for slot in list(assumption.slots.values()):
                item, placement = self.pods[slot.pod], slot.placement
                item["spec"]["nodeName"], item["status"] = placement.node, {"phase": "Running"}
                item["metadata"]["annotations"][NPU] = write_chips(NPU, placement.chips, "")
                self.cache.learn_pod(item)
                name = item["metadata"]["name"].rpartition("-")[0]
                started.setdefault(name, []).append((placement.node, placement.chips))
        return {name: sorted(places) for name, places in started.items()}

    def stop(self, name):
        for each in self._pods_of(name):
            self.pods[each.uid]["metadata"]["deletionTimestamp"] = timestamp(self.time)
            self.cache.learn_pod(self.pods[each.uid])

    def replace_pods(self, name, now):
        """As after an eviction: the operator remembers the ranks' nodes, and new pods wait."""
        gang = self.cache.gangs.of(self._pods_of(name)[0])
        previous = {gang.ranks[each.uid]: each.node for each in gang.pods}
        state = GangState(gang.id, previous=previous, records=(Record("Preempted", now),))
        self.cache.states.apply(state_config_map(state, "npusched"))
        self.finish(name)
        self.make_pods(name, now)
        for each in self._pods_of(name):
            self.refuse(each.uid)

    def finish(self, name):
        for each in self._pods_of(name):
            self.cache.learn_pod(self.pods[each.uid] | {"status": {"phase": "Succeeded"}})
            self.cache.forget_pod(each.uid)
            del self.pods[each.uid]

    def _pods_of(self, name):
        return [p for p in self.cache.gangs.pods.values() if p.name.rpartition("-")[0] == name]

    def _node(self, tenant):
        return tenant.key in self.pods and self.pods[tenant.key]["spec"].get("nodeName")
