"""Steps and checks that several of these tests take."""

from npu_sandbox.client import path_of
from npu_sandbox.real import images
from npu_sandbox.real.nodes import RESOURCE

STUBBORN = images.trainer(images.IGNORES_SIGTERM)
FORCE = {"fault-scheduling": "force", "fault-retry-times": "3"}


def on(node, **spec):
    """A pod's spec that asks the scheduler for this node."""
    return {"nodeSelector": {"kubernetes.io/hostname": node}, **spec}


def offered(cluster, node, field="allocatable"):
    return int(cluster.node(node)["status"][field].get(RESOURCE, 0))


def assert_exact_chips(cluster, name=""):
    """Each running pod's container has the chips that npusched chose, and only those."""
    given = {each.pod_uid: each.chips for each in cluster.containers.live()}
    running = [pod for pod in cluster.pods(name) if pod["status"]["phase"] == "Running"]
    staying = [pod["metadata"] for pod in running if "deletionTimestamp" not in pod["metadata"]]
    assert staying
    for meta in staying:
        chosen = {int(chip.split("-")[1]) for chip in meta["annotations"][RESOURCE].split(",")}
        assert given[meta["uid"]] == chosen, meta["name"]


def rejections(cluster, name=""):
    """The messages with which kubelets have refused to admit these pods."""
    return [each["message"] for each in cluster.events(name, "UnexpectedAdmissionError")]


def plugin_pods(cluster, node):
    pods = path_of("v1", "Pod", "kube-system")
    return cluster.api.items(pods, fieldSelector=f"spec.nodeName={node}")


def wait_until_ended(cluster, seats, timeout=60):
    uids = {seat.uid for seat in seats.values()}

    def ended():
        return uids.isdisjoint(each.pod_uid for each in cluster.containers.live())

    cluster.wait(ended, "the old containers to end", timeout)
