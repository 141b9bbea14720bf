"""Huawei's formats, byte for byte, and their bounds."""

import hashlib
import json
from dataclasses import replace

import pytest

from npu_core.health import Devices, Health
from npu_core.huawei import agent, jobs
from npu_core.huawei.adoption import adopt, read_legacy
from npu_core.huawei.faults import Budget, FaultJob, render_faults
from npu_core.huawei.nodes import eviction_message, fault_node
from npu_core.huawei.records import MAX_BYTES, render_records
from npu_core.huawei.wire import MAX_CONFIG_MAP_BYTES, compact, size_of
from npu_core.recovery.situation import NodeView
from npu_core.recovery.state import Culprit, GangState, Record
from npu_core.workloads import Ref
from tests.recovery.world import HEALTHY, NPU, START, World, broken, not_ready, sub_healthy

RECORDS = (
    '{"ml/bert":{"JobID":"ml/bert","TotalRescheduleTimes":1,"RescheduleRecords":['
    '{"LogFileFormatTime":"I1224 00:26:40","RescheduleTimeStamp":1735000000,"ReasonOfTask":['
    '{"RescheduleReason":"CardUnhealthy","PodName":"bert-1","NodeName":"n1","NodeRankIndex":"1"}'
    "]}]}}"
)


@pytest.fixture
def faulted():
    world = World()
    world.health["n1"] = broken()
    world.operate(writes=1)
    return world


def fault_job(world, gang_id="ml/bert"):
    incident = world.state.incident
    entry = jobs.fault_job(world.gang, incident, world.situation.nodes)
    return FaultJob(gang_id, "910bx8", entry, jobs.rank_occurrences(incident))


def test_records(faulted):
    assert render_records([faulted.state]) == RECORDS
    assert render_records([]) == ""


def test_fault_node():
    view = NodeView(replace(broken(), noded_enabled=True))
    assert compact(fault_node("n2", view, 0, START)) == (
        '{"FaultDeviceList":[{"fault_type":"CardUnhealthy","npu_name":"Ascend910-3",'
        '"fault_level":"SeparateNPU","fault_handling":"SeparateNPU",'
        '"large_model_fault_level":"SeparateNPU","fault_code":"80E01801"}],"NodeName":"n2",'
        '"UnhealthyNPU":["Ascend910-3"],"NetworkUnhealthyNPU":null,"NodeDEnable":true,'
        '"NodeHealthState":"CardUnhealthy","UpdateTime":1735000000}'
    )


STATES = {
    "NodeD": (replace(broken(), noded="UnHealthy"), 0, "NodeUnhealthy"),
    "link down": (Health(devices=Devices(NPU, network_unhealthy=1)), 0, "CardNetworkUnhealthy"),
    "both": (broken(network_unhealthy=1), 0, "CardUnhealthy"),
    "both, the link in use": (broken(network_unhealthy=1), 1, "CardNetworkUnhealthy"),
    "NotReady": (not_ready(600), 0, None),
    "sub-healthy": (sub_healthy(), 0, None),
    "PreSeparate": (replace(HEALTHY, noded="PreSeparate"), 0, None),
    "deleted": (replace(broken(), exists=False), 0, None),
}


@pytest.mark.parametrize(("health", "used", "want"), STATES.values(), ids=list(STATES))
def test_node_health_state(health, used, want):
    assert (fault_node("n", NodeView(health), used, START) or {}).get("NodeHealthState") == want


def test_fault_config_map(faulted):
    data, cut = render_faults(
        {"theirs": "x"}, [Budget("ml/b", "7f3a", 2)], [], [fault_job(faulted)]
    )
    assert data["remain-retry-times"] == '{"ml/b":{"UUID":"7f3a","Times":2}}'
    assert (data["theirs"], data["fault-node"], data["fault-job-910x8"], cut) == ("x", "", "", {})
    assert data["fault-job"] == data["fault-job-910bx8"]
    tasks = json.loads(data["fault-job"])[0]["FaultTasks"]
    assert [task["IsFaultTask"] for task in tasks] == [False, True, False, False]
    ranks = json.loads(data["node-rankIndex-Occurrence"])["ml/bert"]
    assert ranks[1] == {"NodeName": "n1", "RankIndex": "1", "IsFault": True}
    code = data.pop("checkCode")
    others = json.dumps(data, sort_keys=True, separators=(",", ":"))
    assert code == hashlib.sha256(others.encode()).hexdigest()


def test_eviction_message(faulted):
    healthy, faulty = faulted.state.incident.members[:2]
    assert eviction_message(healthy, None) == "Pod is evicted, because of null"
    [reason] = json.loads(eviction_message(faulty, NodeView(broken())).partition(" of ")[2])
    assert reason["FaultRankList"] == [str(rank) for rank in range(8, 16)]


def test_reset_config_counts_only_restarts_that_some_pods_survive():
    first = agent.with_new_pods({}, "", ["a", "b"], START)
    second = agent.with_new_pods(first, agent.generation(["a", "b"]), ["a", "c"], START)
    assert second == {
        "reset.json": '{"RankList":[],"UpdateTime":1735000000,"RetryTime":1,'
        '"FaultFlushing":false,"GracefulExit":0}',
        "checkCode": "22958eaf73b283e35fc0b262e65b4587a86e32c55f5c814c588256656292bfbe",
        "restartType": "podReschedule",
    }
    announced = agent.generation(["a", "c"])
    assert agent.with_new_pods(second, announced, ["a", "c"], START + 9) == second
    assert agent.with_new_pods(second, "", ["a", "c"], START + 9) == second
    assert agent.with_new_pods(second, announced, ["d", "e"], START) == first


def test_graceful_exit_keeps_what_others_wrote():
    before = {"reset.json": '{"RankList":[{"RankId":3}],"New":1}', "restartType": "podReschedule"}
    after = agent.with_graceful_exit(before, True)
    reset = json.loads(after["reset.json"])
    assert (reset["RankList"], reset["New"], reset["GracefulExit"]) == ([{"RankId": 3}], 1, 1)
    assert "restartType" not in after


def test_adoption_round_trip():
    job = World(fault_retry_times=3).gang
    budgets = json.dumps({"ml/bert": {"UUID": job.uid, "Times": 1}, "bad": 7})
    state = adopt(job, read_legacy(budgets, RECORDS))
    assert (state.remaining(3), render_records([state])) == (1, RECORDS)
    assert adopt(replace(job, uid="new"), read_legacy(budgets, RECORDS)) is None


@pytest.mark.parametrize(
    "text", [None, "", "[", "[]", '{"ml/bert":[]}', "[" * 100_000], ids=range(6)
)
def test_a_damaged_legacy_is_ignored(text):
    assert adopt(World().gang, read_legacy(text, text)) is None


def test_2000_jobs_with_20_incidents_each_stay_in_bounds():
    world = World(size=2, fault_retry_times=30)
    for _ in range(20):
        world.change(1, phase="Failed")
        world.run(seconds=600)
    world.change(0, phase="Failed")
    assert (world.state.total, len(world.state.records)) == (20, 10)
    ids = [f"research/pretraining-{n}-0b1e6f0c-8d52-4b57-9a51-3f6f0c8d524b" for n in range(2000)]
    text = render_records(replace(world.state, gang_id=gang_id) for gang_id in ids)
    entries = json.loads(text)
    assert MAX_BYTES - 500 < len(text) <= MAX_BYTES
    assert {gang_id: e["TotalRescheduleTimes"] for gang_id, e in entries.items()} == dict.fromkeys(
        ids, 20
    )
    for entry in entries.values():
        assert (
            entry["AdditionalInfo"] == f"{10 - len(entry['RescheduleRecords'])} records cut to fit"
        )
        assert entry["RescheduleRecords"]

    world.operate(writes=1)
    budgets = [Budget(gang_id, gang_id[-36:], 10) for gang_id in ids]
    data, cut = render_faults({}, budgets, [], [fault_job(world, gang_id) for gang_id in ids])
    assert size_of(data) <= MAX_CONFIG_MAP_BYTES
    assert (len(json.loads(data["remain-retry-times"])), next(iter(cut))) == (2000, "fault-job")


@pytest.mark.parametrize("limit", [0, 60, 150, 400, 1500, 5000])
def test_records_never_pass_their_limit(limit):
    record = Record("pod-failed", START, (Culprit("pod-failed", "pod", "node", 1),) * 10, omitted=5)
    states = [GangState(f"ml/{name}", total=3, records=(record,) * 3) for name in "abc"]
    text = render_records(states, limit)
    assert len(text) <= limit
    assert all(
        "cut to fit" in entry["AdditionalInfo"] for entry in json.loads(text or "{}").values()
    )


def test_budgets_of_zero_are_cut_first():
    budgets = [Budget(f"ml/{number:03}", "u", number % 2) for number in range(100)]
    data, cut = render_faults({"theirs": "x" * 1000}, budgets, [], [], limit=3000)
    kept = json.loads(data["remain-retry-times"])
    assert (sum(entry["Times"] for entry in kept.values()), list(cut)) == (
        50,
        ["remain-retry-times"],
    )
    assert size_of(data) <= 3000


def test_no_namespace_crowds_out_another():
    flood = [Budget(f"flood/{number:03}-{'x' * 200}", "u", 1) for number in range(500)]
    huge = [Budget(f"flood/{number}{'x' * 250_000}", "u", 1) for number in range(15)]
    others = [Budget(f"team/{number}", "u", 1) for number in range(50)]
    node = fault_node("n1", NodeView(broken()), 0, START)
    data, cut = render_faults({}, [*huge, *flood, *others], [node], [], limit=20_000)
    assert json.loads(data["remain-retry-times"]).keys() >= {each.gang_id for each in others}
    assert (json.loads(data["fault-node"]), size_of(data) <= 20_000) == ([node], True)
    assert all(gang_id.startswith("flood/") for gang_id in cut["remain-retry-times"])


def test_running_jobs_come_before_waiting_ones():
    waiting = [Budget(f"a/{number}", "u", 1, running=False) for number in range(200)]
    running = [Budget(f"a/z{number}", "u", 1) for number in range(20)]
    data, _ = render_faults({}, [*waiting, *running], [], [], limit=2000)
    assert json.loads(data["remain-retry-times"]).keys() >= {each.gang_id for each in running}


def test_the_replicas_of_a_service_are_published_as_one_job():
    data, _ = render_faults({}, [Budget("ml/web", "u", times) for times in (3, 1, 2)], [], [])
    assert data["remain-retry-times"] == '{"ml/web":{"UUID":"u","Times":1}}'
    states = [GangState("ml/web", total=n, records=(Record("pod-failed", n),)) for n in (1, 2)]
    [entry] = json.loads(render_records(states)).values()
    assert entry["TotalRescheduleTimes"] == 3
    assert [record["RescheduleTimeStamp"] for record in entry["RescheduleRecords"]] == [2, 1]


def test_the_device_plugins_fault_ranks_are_never_overwritten():
    theirs = {"fault-npus": '{"FaultRank":[3],"UpdateTime":1}', "checkCode": "x"}
    assert agent.with_fault_ranks(theirs, [11], START) == theirs
    ours = agent.with_fault_ranks({}, [3], START)
    assert '["11"]' in agent.with_fault_ranks(ours, [11], START)["fault-npus"]


def test_a_budget_that_volcano_kept_under_an_automatic_pod_group_is_adopted_once():
    world = World(fault_retry_times=3)
    world.change(0, owner=Ref("apps/v1", "ReplicaSet", "bert-5d", "1f"))
    first = replace(world.gang, pod_group="podgroup-1f")
    legacy = read_legacy(json.dumps({"ml/podgroup-1f": {"UUID": "1f", "Times": 1}}), None)
    assert adopt(first, legacy).remaining(3) == 1
    assert adopt(replace(first, id="ml/bert:1"), legacy) is None
