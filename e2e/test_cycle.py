"""One order everywhere, and nothing evicted or kept in vain."""

import time
from pathlib import Path

import pytest

from e2e.test_contract import post
from e2e.test_queue import reason, urgent

__all__ = ["urgent"]  # the fixture

STARVATION = Path(__file__).parents[2] / "shared/cases/starvation.yaml"
CEILING = STARVATION.with_name("ceiling-through-restart.yaml")


def fill(cluster, *names):
    for name in names:
        cluster.job(name)
        cluster.running(name)


def finish(cluster, *names):
    for name in names:
        for seat in cluster.layout(name).values():
            cluster.finish(seat.pod, 0)


def next_second(cluster):
    """Creation times are whole seconds, and gangs of the same second queue by name."""
    now = int(time.time())
    cluster.wait(lambda: int(time.time()) > now)


def test_replicas_and_jobs_wait_in_one_line_that_the_cli_sees_too(cluster):
    cluster.add_nodes(2)
    cluster.job("resident", 2)
    cluster.running("resident", 2)
    service = cluster.deployment("serve")
    reason(cluster, "serve")
    next_second(cluster)
    cluster.job("train")
    reason(cluster, "train", "One job is ahead of it")
    next_second(cluster)
    cluster.patch(service, {"spec": {"replicas": 2}})
    reason(cluster, "serve", "Two jobs are ahead of it")
    line = cluster.shows(lambda view: len(view["waiting"]) == 3, "status")["waiting"]
    assert [each["name"].partition(":")[0] for each in line] == ["serve", "train", "serve"]
    cluster.says("two jobs are ahead of it", "explain", line[2]["job"])
    finish(cluster, "resident")
    cluster.running("train")
    assert len(cluster.bound("serve")) == 1


MISSPELT = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "dta"}}]}


def test_nothing_is_evicted_or_kept_for_a_gang_until_its_volume_exists(cluster, urgent):
    cluster.add_nodes(2)
    fill(cluster, "resident")
    before = cluster.layout("resident")
    cluster.job("urgent", 2, spec=urgent() | MISSPELT)
    reason(cluster, "urgent", 'persistentvolumeclaim "dta" not found')
    fill(cluster, "small")
    assert cluster.layout("resident") == before
    cluster.shared_volume("dta")
    cluster.running("urgent", 2)


def test_a_volume_that_no_node_can_reach_shows_on_a_full_cluster(cluster, urgent):
    cluster.add_nodes(1)
    fill(cluster, "resident")
    cluster.apply(f"""
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {{name: dta, annotations: {{pv.kubernetes.io/bind-completed: "yes"}}}}
        spec:
          accessModes: [ReadWriteMany]
          resources: {{requests: {{storage: 1}}}}
          volumeName: {cluster.prefix}
    """)
    elsewhere = {"key": "zone", "operator": "In", "values": ["far"]}
    spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": 1}, "local": {"path": "/d"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}}
    meta = {"name": cluster.prefix}
    cluster.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": meta, "spec": spec}
    )
    cluster.job("urgent", spec=urgent() | MISSPELT)
    reason(cluster, "urgent", "its volume needs a node whose 'zone' is 'far'")
    assert not cluster.events("urgent", "Preempting")


def test_one_urgent_chip_costs_one_replica(cluster, urgent):
    cluster.add_nodes(1)
    cluster.deployment("serve", 8, chips=1)
    before = cluster.running("serve", 8)
    cluster.job("urgent", 1, 1, spec=urgent())
    cluster.running("urgent")
    assert len(set(before.values()) - set(cluster.layout("serve").values())) == 1


@pytest.mark.skipif(not CEILING.exists(), reason="needs ../shared")
def test_a_ceiling_holds_through_a_restart(cluster):
    cluster.configure({"queues": {"team": {"capability": 16}}})
    cluster.add_nodes(6)
    cluster.apply(CEILING.read_text())
    name = cluster.wait(lambda: cluster.bound())[0]["metadata"]["labels"]["job-name"]
    before = cluster.running(name, 2)
    cluster.nodes.fault(before[1].node, "chip", before[1].chips[0])
    cluster.running(name, 2, replacing=before)
    assert len(cluster.bound()) == 2


@pytest.mark.skipif(not STARVATION.exists(), reason="needs ../shared")
def test_a_big_job_keeps_what_it_has_gathered_also_through_a_crash(cluster):
    cluster.configure({"queue": {"holdAfterSeconds": 0}})
    cluster.add_nodes(8)
    text = STARVATION.read_text().replace("schedulerName: volcano", "schedulerName: npu-scheduler")
    long, big, *small = text.split("\n---\n")
    cluster.apply(long)
    cluster.running("long")
    cluster.apply(big)
    reason(cluster, "big", "held for it")
    cluster.apply("\n---\n".join(small))
    cluster.extender.restart()
    cluster.start()
    finish(cluster, "long")
    cluster.running("big", 8)


def test_incomplete_gangs_keep_no_complete_job_waiting(cluster):
    cluster.add_nodes(8)
    for number in range(4):
        cluster.gang(f"alone{number}", 8, ranks=[0])
    cluster.wait(lambda: cluster.metric("extender", "npusched_claims") == 8, "a plan")
    cluster.job("ready", 8)
    # Far less than barrier.timeoutSeconds, which each of the four would otherwise take.
    cluster.running("ready", 8, timeout=15)
    for number in range(4):
        reason(cluster, f"alone{number}", "1 of 8 pods exist")


def test_bind_refuses_anothers_pod_and_a_node_that_does_not_exist(cluster):
    (node,) = cluster.add_nodes(1)
    fill(cluster, "first")
    stuck = {"nodeSelector": {"no": "such-label"}}
    cases = {
        "belongs to scheduler": (cluster.pod("foreign", 0, scheduler="another"), node),
        "there is no node": (cluster.pod("ours", 0, spec=stuck), "nowhere"),
    }
    for cause, (pod, target) in cases.items():
        meta = pod["metadata"]
        call = {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"]}
        assert cause in post(cluster, "bind", call | {"Node": target})[1]["Error"]
        assert not cluster.bound(meta["name"])
