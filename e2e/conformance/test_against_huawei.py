"""The same seeded cases under Huawei's own scheduler and then under ours, on the same nodes.

We must place all that it places validly, and the pods' annotations must agree. With `-s`, each
batch prints what `docs/differences.md` reports.
"""

import json
import re
import time
from collections import Counter

import pytest

from e2e.conformance import placement_cases as cases
from npu_sandbox import manifests
from npu_sandbox.peers import catalog

SEEDS = 20
# Huawei's scheduler gives no sign that it has finished, but it makes a pass every second.
QUIET_SECONDS = 12
TREES = {"default": {f"level{at}": {"label": label} for at, label in enumerate(cases.LEVELS, 1)}}
NAMES = list(cases.FAMILIES)
# Batch -> its families, and what it changes in Huawei's configuration and in ours.
BATCHES = {
    "ascend-910": (NAMES[:7], {}, {}),
    "atlas-350-and-850": (NAMES[7:12], {}, {}),
    "inference": ([*NAMES[12:16], "soft-share"], {}, {}),
    "super-pods": (NAMES[16:20], {}, {}),
    "racks-levels-and-nslb-1": (NAMES[20:23], {}, {}),
    "nslb-2-and-vnpus": (
        ["nslb-2", "dynamic-vnpu"],
        {"nslb-version": "2.0", "presetVirtualDevice": "false"},
        {"tor": {"nslbVersion": "2.0"}},
    ),
}
REAL = "huawei.com/AscendReal"
CONFIGURATIONS = [
    f"ascend.kubectl.kubernetes.io/ascend-{kind}-configuration" for kind in ("910", "npu")
]
SAME_VALUE = (
    "distributed-job",
    "hccl/rankIndex",
    *(cases.SHARE + k for k in ("aicoreQuota", "hbmQuota", "policy")),
)
BY_PLUGIN = "huawei.com/kltDev"  # on pods whose AscendReal and configuration the plugin wrote
GROUP_NAME = "scheduling.k8s.io/group-name"


def add_nodes(cluster, batch):
    for number, case in enumerate(batch):
        for host in case.hosts:
            options = host.options | {"newest": True}
            options["labels"] = {"case": case.name, **options.get("labels", {})}
            if "super_pod" in options:
                options["super_pod"] += 3 * number
            (host.name,) = cluster.add_nodes(1, case.hardware, **options)
            for kind, chips in (("chip", host.broken), ("chip-network", host.unlinked)):
                if chips:
                    cluster.nodes.fault(host.name, kind, *(host.first_chip + c for c in chips))


def describe_switches(cluster, batch):
    address = {
        node["metadata"]["name"]: node["status"]["addresses"][0]["address"]
        for node in cluster.api.items("/api/v1/nodes")
    }
    servers = {}
    for number, case in enumerate(batch):
        for host in (host for host in case.hosts if host.switch):
            server = {"server_ip": address[host.name], "npu_count": 8, "slice_id": host.switch[1]}
            servers.setdefault(f"10.9.{number}.{host.switch[0]}", []).append(server)
    switches = [
        {"tor_id": at, "tor_ip": ip, "server": each}
        for at, (ip, each) in enumerate(servers.items())
    ]
    info = {"version": "1.0", "tor_count": cases.SWITCH_WIDTH, "server_list": switches}
    meta = {"name": "basic-tor-node-cm", "namespace": "kube-system"}
    if switches:
        data = {"tor_info": json.dumps(info)}
        cluster.api.create(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data}
        )


def submit(cluster, case, scheduler):
    name = f"{scheduler}-{case.name}"
    spec = {"minMember": case.pods, "queue": "default"}
    spec["minResources"] = {case.resource: str(case.pods * case.count)}
    meta = {"name": name, "labels": case.labels, "annotations": case.annotations}
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "spec": spec}
    created = [cluster.create(group | {"metadata": meta})]
    selector = {"nodeSelector": {"case": case.name, **case.selector}}
    for rank in range(case.pods):
        notes = {GROUP_NAME: name, "hccl/rankIndex": str(rank), **case.annotations}
        pod = manifests.template(case.count, case.resource, scheduler, case.labels, notes, selector)
        created.append(cluster.create(manifests.bare_pod({"name": f"{name}-{rank}"}, pod)))
    return created


def outcome(cluster, batch, scheduler):
    """Case -> its pods by rank, for the cases whose pods all run once nothing changes any more."""
    seen, since = None, time.monotonic()

    def settled():
        nonlocal seen, since
        time.sleep(1)
        pods = [pod for pod in cluster.bound(scheduler) if pod["status"]["phase"] != "Pending"]
        if len(pods) != seen:
            seen, since = len(pods), time.monotonic()
        return time.monotonic() - since > QUIET_SECONDS and pods

    found = {}
    for pod in cluster.wait(settled, f"{scheduler} to finish", timeout=240):
        notes = pod["metadata"]["annotations"]
        name = notes[GROUP_NAME].removeprefix(f"{scheduler}-")
        found.setdefault(name, {})[int(notes["hccl/rankIndex"])] = pod
    return {case.name: found[case.name] for case in batch if case.name in found}


def flaw(case, pods):
    if len(pods) < case.pods:
        return "only part of the gang is bound"
    if any(pod["status"]["phase"] != "Running" for pod in pods.values()):
        return "the device plugin refuses a pod"
    if any(case.resource not in pod["metadata"]["annotations"] for pod in pods.values()):
        return "a pod is bound without a chip annotation"
    hosts, seats = {host.name: host for host in case.hosts}, {}
    for rank, pod in pods.items():
        host = hosts[pod["spec"]["nodeName"]]
        listed = pod["metadata"]["annotations"][case.resource].partition("-vir")[0]
        seats[rank] = (
            host,
            [host.first_chip + int(chip) for chip in re.findall(r"(\d+)(?:,|$)", listed)],
        )
    return cases.broken_rule(case, seats)


def contract(case, pod):
    """What must be equal for two pods that got the same chips of one node."""
    notes = pod["metadata"]["annotations"]
    found = {key: sorted(notes.get(key, "").split(",")) for key in (case.resource, REAL)}
    for key in filter(notes.__contains__, CONFIGURATIONS):
        server = json.loads(notes[key])
        assert server.pop("pod_name") == pod["metadata"]["name"]
        assert server.pop("server_id") in (pod["metadata"]["uid"], server["host_ip"])
        found["configuration"] = server  # Huawei uses either key for Atlas 850
    return found


def blocks(pods):
    groups = {}
    for rank, pod in sorted(pods.items()):
        groups.setdefault(pod["metadata"]["annotations"].get("super-pod-rank"), []).append(rank)
    return sorted(map(len, groups.values())), set(groups)


def disagreements(case, theirs, ours, tally):
    by_place = {}
    for rank, pod in ours.items():
        notes, other = pod["metadata"]["annotations"], theirs[rank]["metadata"]["annotations"]
        by_place[pod["spec"]["nodeName"], *contract(case, pod)[case.resource]] = pod
        yield from (
            f"{key} differs"
            for key in SAME_VALUE
            if other.get(key, notes.get(key)) != notes.get(key)
        )
        yield from (
            f"{key} is missing"
            for key in other.keys() - notes.keys() - {"sharedTorIp", BY_PLUGIN, *CONFIGURATIONS}
            if "volcano.sh" not in key
        )
    if (
        None not in blocks(theirs)[1]
        and "super-pod-affinity" not in case.labels
        and blocks(theirs) != blocks(ours)
    ):
        yield "the blocks differ"
    for pod in theirs.values():
        wanted = contract(case, pod)
        twin = by_place.get((pod["spec"]["nodeName"], *wanted[case.resource]))
        tally["pods on the same chips" if twin else "pods on other chips"] += 1
        by_scheduler = BY_PLUGIN not in pod["metadata"]["annotations"]
        if twin and by_scheduler and (found := contract(case, twin)) != wanted:
            yield f"{found} is not {wanted}"
        notes = pod["metadata"]["annotations"]
        if (
            twin
            and twin["metadata"]["annotations"].get("super-pod-id") != notes.get("super-pod-id")
            and "super-pod-id" in notes
        ):
            yield "super-pod-id differs"


@pytest.mark.parametrize("name", BATCHES)
def test_we_place_all_that_huaweis_scheduler_places(real, bare_cluster, name):
    if not real or not catalog.folder_of(catalog.HUAWEI_SCHEDULER):
        pytest.skip("needs Huawei's scheduler in NPUSCHED_PEER_DIR")
    cluster, (families, their_settings, our_settings) = bare_cluster, BATCHES[name]
    cluster.waived.update({1, 2})  # `flaw` judges both schedulers on these
    batch = [cases.draw(family, seed) for family in families for seed in range(SEEDS)]
    add_nodes(cluster, batch)
    describe_switches(cluster, batch)
    trees = {"resource-level-config": json.dumps(TREES), "useClusterInfoManager": "false"}
    cluster.sandbox.start_huawei_scheduler(trees | their_settings)
    created = [item for case in batch for item in submit(cluster, case, "volcano")]
    theirs = outcome(cluster, batch, "volcano")
    cluster.sandbox.start_controllers(set())
    for item in reversed(created):
        cluster.delete(item, force=True)
    cluster.configure({"topologies": TREES, **our_settings})
    cluster.start()
    for case in batch:
        submit(cluster, case, "npu-scheduler")
    ours = outcome(cluster, batch, "npu-scheduler")

    tally, problems = Counter(), []
    for case in batch:
        we, they = ours.get(case.name), theirs.get(case.name)
        if we and (wrong := flaw(case, we)):
            problems.append(f"{case.name}: in our placement, {wrong}")
        elif they and (wrong := flaw(case, they)):
            tally[f"in Huawei's placement, {wrong} ({case.family})"] += 1
        elif they and not we:
            why = cluster.refusals(f"npu-scheduler-{case.name}")[:400]
            problems.append(f"{case.name}: only Huawei's scheduler places {case}: {why}")
        elif they:
            tally["both place"] += 1
            problems += [f"{case.name}: {each}" for each in disagreements(case, they, we, tally)]
        else:
            tally[f"only npusched places ({case.family})" if we else "neither places"] += 1
    print(f"\n{name}, {len(batch)} cases:", json.dumps(tally, indent=1, sort_keys=True))
    assert not problems, "\n".join(problems)
    assert {case.family for case in batch if case.name in theirs} == set(families)
