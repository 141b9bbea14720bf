"""Services of several replica groups, and jobs whose controllers start pods in stages."""

from pathlib import Path

import pytest

from e2e.conformance import kinds
from e2e.conformance.kinds import SCHEDULER, resource, template
from npu_sandbox.client import path_of
from npu_sandbox.layout import is_running
from npu_sandbox.standins import crds

ROOT = Path(__file__).parents[2]
CASES = ROOT.parent / "shared" / "cases"
LWS = "leaderworkerset.sigs.k8s.io/"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="needs ../shared")


@pytest.fixture(autouse=True)
def site(cluster, controllers):
    controllers("lws", "infer-operator", "jobset", "mpi-operator")
    cluster.configure(scheduler_names=(SCHEDULER,))


def serving(cluster, count, name=""):
    """Wait until exactly `count` pods run. Returns them by name."""

    def ready():
        pods = {pod["metadata"]["name"]: pod for pod in filter(is_running, cluster.pods(name))}
        return len(pods) == count and pods

    return cluster.wait(ready, f"{count} pods to run", timeout=60)


def node(pod):
    return pod["spec"]["nodeName"]


def note(pod, key):
    return pod["metadata"]["annotations"].get(key)


def replaced(cluster, before):
    """The names of those pods that no longer run."""
    running = {pod["metadata"]["uid"] for pod in filter(is_running, cluster.pods())}
    return {name for name, pod in before.items() if pod["metadata"]["uid"] not in running}


def back(cluster, before):
    """Wait until as many pods run as before, not all the same. Returns those that were replaced."""
    cluster.wait(lambda: replaced(cluster, before), "a pod to be stopped")
    serving(cluster, len(before))
    return replaced(cluster, before)


def groups(cluster, replicas, size=2, annotations=None, subgroup=0, **spec):
    pod = template(restart="Always")
    pod["metadata"]["annotations"] = {"sandbox.npusched.io/terminate-seconds": "2"}
    spec["leaderWorkerTemplate"] = {"size": size, "workerTemplate": pod}
    if subgroup:
        spec["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": subgroup}
    item = resource(crds.LEADER_WORKER_SET, {"replicas": replicas, **spec}, "serve")
    item["metadata"]["annotations"] = annotations or {}
    return cluster.create(item)


@needs_cases
def test_a_fault_costs_one_group_and_scaling_adds_those_that_fit(cluster):
    cluster.add_nodes(6)
    [service] = cluster.apply(CASES / "three-serving-groups.yaml")
    before = serving(cluster, 6)
    assert [note(before[name], "hccl/rankIndex") for name in sorted(before)] == ["0", "1"] * 3
    cluster.nodes.fault(node(before["serve-1-1"]))
    serving(cluster, 4)
    cluster.nodes.heal()
    assert back(cluster, before) == {"serve-1", "serve-1-1"}

    cluster.add_nodes(3)
    cluster.patch(service, {"spec": {"replicas": 5}})
    serving(cluster, 8)
    cluster.wait(lambda: cluster.refusals(), "the fifth group to be refused")
    assert len(cluster.bound()) == 8


@needs_cases
def test_one_urgent_chip_costs_one_group(cluster):
    cluster.add_nodes(6)
    cluster.create(
        resource(("scheduling.k8s.io/v1", "PriorityClass"), None, "urgent") | {"value": 9}
    )
    cluster.apply(CASES / "three-serving-groups.yaml")
    before = serving(cluster, 6)
    cluster.apply(CASES / "one-chip-urgent.yaml")
    cluster.running("urgent")
    lost = replaced(cluster, before)
    assert len(lost) == 2 and len({name.split("-")[1] for name in lost}) == 1


@needs_cases
def test_a_pod_only_restart_leaves_the_other_groups_alone(cluster):
    cluster.add_nodes(9)
    cluster.apply(CASES / "pod-only-restart.yaml")
    before = serving(cluster, 8)
    cluster.nodes.fault(node(before["pd-0"]))
    cluster.wait(lambda: len(replaced(cluster, before)) == 2, "the leader to take its worker along")
    assert back(cluster, before) == {"pd-0", "pd-0-1"}


@needs_cases
def test_a_pod_only_restart_of_rank_0_leaves_the_other_ranks_alone(cluster):
    cluster.add_nodes(5, "a3", super_pod_size=5)
    cluster.apply(CASES / "prefill-rank-zero.yaml")
    before = serving(cluster, 4)
    cluster.nodes.fault(node(before["prefill-0"]))
    assert back(cluster, before) == {"prefill-0"}


@needs_cases
def test_a_minimum_starts_whole_or_not_at_all_and_a_job_without_npus_gets_its_pod(cluster):
    cluster.configure({"schedulerNames": [SCHEDULER]})
    cluster.add_nodes(1, "a3", super_pod=0)
    cluster.apply(CASES / "min-available.yaml")
    cluster.apply(CASES / "cpu-only-volcano-job.yaml")
    cluster.running("tokenize")

    def conditions():
        found = cluster.api.items(path_of(*crds.POD_GROUP, cluster.namespace))
        each = (c for group in found for c in group.get("status", {}).get("conditions") or ())
        return {(c["type"], c.get("reason")) for c in each}

    cluster.wait(lambda: ("Unschedulable", "NodePredicateFailed") in conditions(), "the condition")
    assert not cluster.bound("decode")
    cluster.add_nodes(1, "a3", super_pod=0)
    cluster.running("decode", 2)
    cluster.wait(lambda: conditions() == {("Scheduled", None)}, "the condition to be cleared")


@pytest.mark.parametrize("surge", [0, 1])
def test_a_rolling_update_gets_through_a_full_cluster(cluster, real, surge):
    if surge and not real:
        pytest.skip("the stand-in makes no surge")
    cluster.add_nodes(4)
    rolling = {"maxUnavailable": 1, "maxSurge": surge}
    strategy = {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling}
    service = groups(cluster, 2, rolloutStrategy=strategy)
    before = serving(cluster, 4)
    cluster.job("next", 1, scheduler=SCHEDULER)
    cluster.wait(lambda: cluster.refusals("next"), "the job to wait")
    change = {"workerTemplate": {"metadata": {"labels": {"release": "2"}}}}
    cluster.patch(service, {"spec": {"leaderWorkerTemplate": change}})

    def updated():
        pods = [pod for pod in cluster.pods("serve") if is_running(pod)]
        assert len(pods) >= 2, "two groups were down at once"
        return len(pods) == 4 and all("release" in pod["metadata"]["labels"] for pod in pods)

    cluster.wait(updated, "the update", timeout=90)
    assert replaced(cluster, before) == set(before) and not cluster.bound("next")


def test_a_leader_starts_only_where_its_workers_can_follow(cluster):
    cluster.add_nodes(3)
    groups(cluster, 2, startupPolicy="LeaderReady")
    assert set(serving(cluster, 2)) == {"serve-0", "serve-0-1"}
    cluster.wait(lambda: cluster.refusals("serve-1"), "the second leader to wait")
    assert not cluster.bound("serve-1")
    cluster.add_nodes(1)
    serving(cluster, 4)


def racks(cluster, real):
    """Only racks `b` and `c` hold two pods. Returns each node's rack."""
    if not real:
        pytest.skip("the stand-ins have no exclusive topology")
    sizes = {"a": 1, "b": 2, "c": 3, "d": 1}
    return {n: r for r, size in sizes.items() for n in cluster.add_nodes(size, labels={"rack": r})}


def test_an_exclusive_group_goes_to_a_rack_that_holds_it(cluster, real):
    rack_of = racks(cluster, real)
    groups(cluster, 1, 3, {LWS + "exclusive-topology": "rack"})
    assert {rack_of[node(pod)] for pod in serving(cluster, 3).values()} == {"c"}


def test_exclusive_subgroups_get_a_rack_each(cluster, real):
    rack_of = racks(cluster, real)
    groups(cluster, 1, 4, {LWS + "subgroup-exclusive-topology": "rack"}, subgroup=2)
    found = [rack_of[node(pod)] for _, pod in sorted(serving(cluster, 4).items())]
    assert "".join(found) in ("bbcc", "ccbb")


def test_exclusive_jobs_get_a_rack_each(cluster, real):
    rack_of = racks(cluster, real)
    [item] = kinds.job_set(template())
    item["metadata"]["annotations"] = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    item["spec"]["replicatedJobs"][0]["template"]["spec"] |= {"parallelism": 2, "completions": 2}
    cluster.create(item)
    found = [rack_of[seat.node] for seat in cluster.running("", 4, timeout=60).values()]
    assert "".join(found) in ("bbcc", "ccbb")


def test_jobs_that_depend_on_each_other_start_only_if_all_fit(cluster):
    cluster.add_nodes(2)
    [item] = kinds.job_set(template())
    [workers] = item["spec"]["replicatedJobs"]
    after = {"name": "after", "replicas": 1, "dependsOn": [{"name": "worker", "status": "Ready"}]}
    item["spec"]["replicatedJobs"].append(workers | after)
    cluster.create(item)
    cluster.wait(lambda: cluster.refusals(), "the first stage to wait")
    assert not cluster.bound()
    cluster.add_nodes(1)
    assert list(cluster.running("", 3)) == [0, 1, 2]


def test_a_launcher_may_wait_for_its_workers(cluster):
    cluster.add_nodes(2)
    [item] = kinds.mpi_job(template())
    item["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    cluster.create(item)
    serving(cluster, 3)


def test_infer_operator_rebuilds_only_the_instance_that_we_mark(cluster):
    cluster.add_nodes(5)
    labels = {"fault-scheduling": "external-force", "fault-retry-times": "3"}
    [item] = kinds.instance_set(template(restart="Always", labels=labels))
    item["spec"]["replicas"] = 2
    item["spec"]["metadata"] = {"labels": labels}
    cluster.create(item)
    before = serving(cluster, 4)
    assert [note(before[name], "hccl/rankIndex") for name in sorted(before)] == ["0", "1"] * 2
    cluster.nodes.fault(node(before["work-role-1-0"]))
    cluster.wait(lambda: len(replaced(cluster, before)) >= 2, "the instance to be deleted")
    assert back(cluster, before) == {"work-role-1-0", "work-role-1-1"}


def test_the_examples_instances_share_a_super_pod(cluster):
    cluster.add_nodes(10, "a3", super_pod_size=5)
    cluster.apply(
        (ROOT / "examples/prefill-decode.yaml").read_text().replace("npu-scheduler", SCHEDULER)
    )
    assert len({note(pod, "super-pod-id") for pod in serving(cluster, 4).values()} - {None}) == 1
