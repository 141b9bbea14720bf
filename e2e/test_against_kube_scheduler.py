"""Gives the same random cluster to the real kube-scheduler and to the planner's filters.

The one test here that imports the product: no verb shows what the filters say of an offered node.
"""

import asyncio
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e.random_cluster import RandomCluster
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import connect
from npu_cluster.settings import Settings
from npu_core.placement.filters.claims import unusable_claims
from npu_core.placement.policy import PlacementPolicy
from npu_core.placement.search.seating import Seating
from npu_core.plans import Member, Request
from npu_core.workloads import SchedulerRefusal

PODS = 250


@pytest.fixture
def offers():
    """An extender that notes the nodes that it is offered for each pod, and refuses them."""
    noted = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            noted[call["Pod"]["metadata"]["name"]] = set(call["NodeNames"])
            failed = dict.fromkeys(call["NodeNames"], "npusched: noted")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": [], "FailedNodes": failed}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}", noted
        server.shutdown()


def start_scheduler(cluster, url):
    sandbox, path = cluster.sandbox, cluster.sandbox.folder / "noting-scheduler.json"
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(sandbox.kubeconfig), "qps": 1000, "burst": 2000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": cluster.prefix}],
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    path.write_text(json.dumps(config))
    command = [sandbox.binaries.path("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    sandbox.processes.define("noting-scheduler", command).start()


async def loaded(kubeconfig):
    async with connect(str(kubeconfig)) as api:
        cache = ClusterCache(api, Settings())
        await cache.load()
        return cache


def accepted(pod, nodes):
    request = Request(f"{pod.namespace}/{pod.name}", (Member(pod.uid, -1, pod.shape, pod.labels),))
    seating = Seating(request, nodes, PlacementPolicy())
    (want,) = seating.anywhere(*seating.classes)
    return {n for n in want.nodes if not (seating.unmet(want, n) or unusable_claims(request))}


@pytest.mark.parametrize("seed", [0])
def test_our_filters_accept_just_the_nodes_that_it_does(bare_cluster, offers, seed):
    cluster, (url, theirs) = bare_cluster, offers
    drawn = RandomCluster(random.Random(seed), cluster.prefix)
    pods = [drawn.pod(f"probe-{number}") for number in range(PODS)]
    for item in (*drawn.surroundings(), *pods):
        created = cluster.api.create(item, item["metadata"].get("namespace"))
        if item["kind"] == "PersistentVolume":
            cluster.api.patch(f"{cluster.path(created)}/status", {"status": item["status"]})
    start_scheduler(cluster, url)

    def all_judged():
        found = cluster.api.items("/api/v1/pods", fieldSelector="spec.nodeName=")
        return sum(bool(pod["status"].get("conditions")) for pod in found) >= PODS

    cluster.wait(all_judged, "kube-scheduler to try every pod", timeout=60)
    cache = asyncio.run(loaded(cluster.sandbox.kubeconfig))
    probes = {pod.name: pod for pod in cache.gangs.pods.values() if not pod.node}
    for manifest in pods:
        pod = probes[manifest["metadata"]["name"]]
        why = f"{pod.unschedulable}\n{json.dumps(manifest)}\n{pod.shape.volumes}"
        assert accepted(pod, cache.nodes()) == theirs.get(pod.name, set()), why
        assert not pod.has_unknown_fields, why
        if not (pod.shape.volumes and pod.shape.volumes.problem):
            assert pod.scheduler_refusal is SchedulerRefusal.NONE, why
    offered = sum(map(len, theirs.values())) / (PODS * len(drawn.node_names))
    assert 0.05 < offered < 0.6, "the draw should have it accept some nodes, and refuse more"
