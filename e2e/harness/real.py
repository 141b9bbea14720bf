"""One test's view of a sandbox with real nodes, and its verdict."""

import time

from e2e.harness import teardown
from e2e.harness.cluster import STATE_LABEL, STATES, Cluster
from npu_sandbox.client import path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.real import images
from npu_sandbox.real.node import SHARED_FOLDER

# The pod's side of `cluster.nodes.shared`.
SHARED_VOLUME = {"name": "shared", "hostPath": {"path": SHARED_FOLDER, "type": "Directory"}}
_OUR_PODS = "/api/v1/namespaces/npusched/pods"


class RealCluster(Cluster):
    """A fresh namespace, on nodes that the tests of one module share.

    `nodes` is a `npu_sandbox.real.nodes.RealNodes`: faults, images, and the shared folder.
    `containers` is a `npu_sandbox.checker.containers.ContainerMonitor`.
    A workload's container opens its chips and obeys SIGTERM, unless `container` says otherwise.
    """

    def __init__(self, sandbox, monitor, containers, number):
        self.containers = containers
        self.names = list(sandbox.nodes.all)
        super().__init__(sandbox, monitor, number)
        self.prefix = "node"
        self._with_product = False
        account = path_of("v1", "ServiceAccount", self.namespace, "default")
        self.wait(lambda: self.api.find(account), "the namespace's account")

    def job(self, *arguments, container=None, **options):
        return super().job(*arguments, container=_real(container), **options)

    def deployment(self, *arguments, container=None, **options):
        return super().deployment(*arguments, container=_real(container), **options)

    def pod(self, *arguments, container=None, **options):
        return super().pod(*arguments, container=_real(container), **options)

    def running(self, name, size=1, replacing=None, timeout=90):
        __tracebackhide__ = True
        return super().running(name, size, replacing, timeout)

    def node(self, name):
        return self.api.get(path_of("v1", "Node", name=name))

    def container_log(self, pod, container="", namespace="", **query):
        """What a container has printed. `query` takes options such as `previous="true"`."""
        path = path_of("v1", "Pod", namespace or self.namespace, pod)
        return self.api.get(f"{path}/log", container=container, **query)

    def describe(self):
        logs = [f"--- {name}\n{log}" for name, log in self.daemon_logs(tailLines=25).items()]
        return "\n".join([super().describe(), *logs])

    def daemon_logs(self, **query):
        """The logs of the chart's containers, by pod and container."""
        logs = {}
        for pod in self.api.items(_OUR_PODS):
            for container in pod["spec"]["containers"]:
                names = pod["metadata"]["name"], container["name"]
                try:
                    logs["/".join(names)] = self.container_log(*names, "npusched", **query)
                except ApiError as error:  # it has not started, or has just gone
                    logs["/".join(names)] = str(error)
        return logs


def _real(container):
    return images.trainer() | (container or {})


def finish(cluster, passed, began):
    """Returns what went wrong behind the test's back, and restores the nodes for the next."""
    nodes = cluster.nodes
    nodes.heal()
    for name in cluster.names:
        nodes.start_kubelet(name)
    try:
        found = cluster.monitor.violations(settle=passed and 2 not in cluster.waived)
        found += cluster.containers.violations()
        problems = [str(each) for each in found if each.invariant not in cluster.waived]
        problems += teardown.tracebacks(cluster) + _daemon_troubles(cluster, began)
        return [*problems, cluster.describe()] if problems else []
    finally:
        cluster.wait(lambda: _remove_workloads(cluster), "the test's containers to end", 120)
        cluster.wait(lambda: all(map(nodes.is_ready, nodes.all.values())), "sound nodes", 120)
        cluster.api.delete(STATES, labelSelector=STATE_LABEL)
        cluster.monitor.catch_up()
        cluster.monitor.reset()
        cluster.containers.reset()


def _daemon_troubles(cluster, began):
    """Tracebacks that the chart's containers logged, and their restarts."""
    logs = cluster.daemon_logs(sinceSeconds=int(time.monotonic() - began) + 1)
    troubles = [] if "traceback" in cluster.waived else teardown.tracebacks_in(logs)
    return troubles + [
        f"{pod['metadata']['name']}/{status['name']} died: {status['lastState']}"
        for pod in cluster.api.items(_OUR_PODS)
        for status in pod["status"].get("containerStatuses", ())
        if status["restartCount"] and "died" not in cluster.waived
    ]


def _remove_workloads(cluster):
    """Returns whether all are gone. Owners leave their pods, which they would give 30 s to stop."""
    api, pods = cluster.sandbox.api, path_of("v1", "Pod", cluster.namespace)
    owners = [path_of(*kind, cluster.namespace) for kind in teardown.OWNERS]
    if left := [path for path in owners if api.items(path)]:
        for path in left:
            api.request("DELETE", path, {"propagationPolicy": "Orphan"})
        return False
    api.request("DELETE", pods, {"gracePeriodSeconds": 1})
    for pod in (remaining := api.items(pods)):
        if pod["metadata"].get("finalizers"):
            api.release(f"{pods}/{pod['metadata']['name']}")
    while cluster.created and not remaining:
        api.delete(cluster.created.pop())
    return not remaining and not cluster.containers.live()
