"""Runs examples/training under the chart's pods, disturbs it, and compares the final weights."""

import json
import re
import time
from contextlib import contextmanager

import pytest
import yaml

from e2e.real import images
from npu_sandbox.client import path_of
from npu_sandbox.real.node import SHARED_FOLDER

EXAMPLE = images.ROOT / "examples" / "training"
RANKS = (0, 1, 2)
STEPS = 400
START_SECONDS = 180  # three imports of PyTorch at once, on a small machine
SETTINGS = {"hangs": {"startUpSeconds": 0}}

_missing = images.missing("micromamba")
pytestmark = pytest.mark.skipif(bool(_missing), reason=str(_missing))


class Training:
    """One run of the example, with our image and a folder of the nodes for its checkpoints."""

    def __init__(self, cluster, name, labels=(), **variables):
        self._cluster, self._name = cluster, name
        _claim, job = yaml.safe_load_all((EXAMPLE / "job.yaml").read_text())
        job["metadata"]["name"] = name
        job["metadata"]["labels"].update(labels)
        pod = job["spec"]["template"]["spec"]
        [container] = pod["containers"]
        image = images.training()
        cluster.nodes.load_image(image.archive)
        container["image"] = image.name
        variables |= {"STEPS": STEPS}
        container["env"] += [{"name": key, "value": str(value)} for key, value in variables.items()]
        folder = {
            "path": f"{SHARED_FOLDER}/{cluster.namespace}/{name}",
            "type": "DirectoryOrCreate",
        }
        [volume] = (each for each in pod["volumes"] if each.pop("persistentVolumeClaim", None))
        volume["hostPath"] = folder
        meta = {"name": "training", "namespace": cluster.namespace}
        code = {"train.py": (EXAMPLE / "train.py").read_text()}
        cluster.api.ensure(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": code}
        )
        self._job = cluster.create(job)

    def running(self, replacing=None):
        return self._cluster.running(self._name, len(RANKS), replacing)

    def said(self, seat, rank, pattern):
        """Wait until the pod prints `pattern` as that rank. Returns the pattern's group."""

        def found():
            return re.search(f"rank {rank}: {pattern}", self._cluster.container_log(seat.pod))

        what = f"{seat.pod} to print {pattern!r} as rank {rank}"
        return self._cluster.wait(found, what, START_SECONDS)[1]

    def first_step(self, seats):
        """The step from which these pods started. Each must hold the rank of its Job index."""
        assert all(seats[rank].pod.startswith(f"{self._name}-{rank}-") for rank in RANKS)
        [step] = {self.said(seats[rank], rank, r"starts at step (\d+) ") for rank in RANKS}
        return int(step)

    def final_weights(self, seats):
        """Wait until the Job is complete. Returns the digest on which its ranks agree."""
        pattern = r"finished with weights (\w{64})"
        [digest] = {self.said(seats[rank], rank, pattern) for rank in RANKS}
        self._cluster.wait(self._is_complete, "the Job to complete")
        return digest

    def _is_complete(self):
        conditions = self._cluster.get(self._job)["status"].get("conditions", ())
        return any(each["type"] == "Complete" and each["status"] == "True" for each in conditions)


def undisturbed_weights(cluster):
    run = Training(cluster, "undisturbed", STEP_SECONDS=0)
    seats = run.running()
    assert run.first_step(seats) == 0
    return run.final_weights(seats)


@contextmanager
def reported_hung(cluster, seats):
    """Add the hang's code to the plugin's reports, in the copy that ClusterD would keep of them.

    The plugin tests only chips that have a process, and the stand-in driver lists none.
    """
    entries = {}
    for node in {seat.node for seat in seats.values()}:
        name = f"mindx-dl-deviceinfo-{node}"
        own = cluster.api.get(path_of("v1", "ConfigMap", "kube-system", name))
        entries[name] = json.loads(own["data"]["DeviceInfoCfg"])["DeviceInfo"]
        chips = [chip for seat in seats.values() if seat.node == node for chip in seat.chips]
        fault = {"fault_code": "200001002", "fault_handling": "NotHandleFault"}
        faults = [fault | {"npu_name": f"Ascend910-{chip}"} for chip in chips]
        entries[name]["DeviceList"]["huawei.com/Ascend910-Fault"] = json.dumps(faults)
    name, labels = "cluster-info-device-0", {"mx-consumer-volcano": "true"}
    meta = {"name": name, "namespace": "mindx-dl", "labels": labels}
    data = {name: json.dumps(entries)}
    cluster.api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "mindx-dl"}})
    cluster.api.ensure({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})
    try:
        yield
    finally:
        cluster.api.delete(path_of("v1", "ConfigMap", "mindx-dl", name))


def test_a_broken_chip_loses_no_step(cluster, record_property):
    expected = undisturbed_weights(cluster)
    # There is no periodic checkpoint before the end, so only one made on SIGTERM can be resumed.
    run = Training(cluster, "disturbed", CHECKPOINT_EVERY=STEPS)
    before = run.running()
    assert len({seat.node for seat in before.values()}) > 1
    run.said(before[0], 0, r"step (30) ")

    node, chip = before[0].node, before[0].chips[0]
    broke = time.monotonic()
    cluster.nodes.fault(node, "chip", chip)
    after = run.running(replacing=before)
    record_property("running_seconds", round(time.monotonic() - broke, 1))
    resumed = run.first_step(after)
    record_property("training_seconds", round(time.monotonic() - broke, 1))
    record_property("resumed_at_step", resumed)

    assert 30 <= resumed < STEPS
    held = {(each.node, number) for each in cluster.containers.live() for number in each.chips}
    assert held == {(seat.node, number) for seat in after.values() for number in seat.chips}
    assert (node, chip) not in held
    for rank in RANKS[1:]:
        assert (after[rank].node, after[rank].chips) == (before[rank].node, before[rank].chips)
    records = cluster.state("disturbed")["records"]
    assert [(each["cause"], each["charged"]) for each in records] == [("CardUnhealthy", False)]
    assert run.final_weights(after) == expected


def test_a_killed_rank_resumes_from_the_periodic_checkpoint(cluster, record_property):
    expected = undisturbed_weights(cluster)
    run = Training(cluster, "disturbed", CHECKPOINT_EVERY=50)
    before = run.running()
    process = run.said(before[1], 1, r"starts at step 0 as process (\d+)")
    run.said(before[1], 1, r"step (60) ")

    killed = time.monotonic()
    # The container may end before `kill` does, so the command's own status means nothing.
    command = ["exec", "-n", cluster.namespace, before[1].pod, "--", "sh", "-c"]
    cluster.tool("kubectl", *command, f"kill -KILL {process}", check=False)
    after = run.running(replacing=before)
    resumed = run.first_step(after)
    record_property("training_seconds", round(time.monotonic() - killed, 1))
    record_property("resumed_at_step", resumed)

    assert resumed in range(50, STEPS, 50)
    records = cluster.state("disturbed")["records"]
    assert [(each["cause"], each["charged"]) for each in records] == [("pod-failed", True)]
    assert run.final_weights(after) == expected


def test_a_hung_rank_resumes_from_the_periodic_checkpoint(cluster):
    expected = undisturbed_weights(cluster)
    labels = {"fault-scheduling": "force", "npusched.io/hang-timeout": "1s"}
    run = Training(cluster, "disturbed", labels, CHECKPOINT_EVERY=50)
    before = run.running()
    process = run.said(before[1], 1, r"starts at step 0 as process (\d+)")
    run.said(before[1], 1, r"step (60) ")

    # The other ranks then wait for it in a collective, and no pod fails.
    command = ["exec", "-n", cluster.namespace, before[1].pod, "--", "sh", "-c"]
    cluster.tool("kubectl", *command, f"kill -STOP {process}")
    with reported_hung(cluster, before):
        cluster.wait(lambda: (cluster.state("disturbed") or {}).get("records"), "the incident")
    after = run.running(replacing=before)

    assert run.first_step(after) in range(50, STEPS, 50)
    for rank in RANKS:
        assert (after[rank].node, after[rank].chips) == (before[rank].node, before[rank].chips)
    records = cluster.state("disturbed")["records"]
    assert [(each["cause"], each["charged"]) for each in records] == [("Hung", True)]
    assert run.final_weights(after) == expected
