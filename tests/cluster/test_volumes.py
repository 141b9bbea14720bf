"""What the cycle decides for jobs with claims. The filters are held to kube-scheduler in e2e/."""

import pytest

from npu_cluster.cache.snapshots import Snapshots
from npu_cluster.settings import Settings
from npu_core.scheduling.cycle import cycle
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.memory import Memory
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.scheduling.requests import restart_request, whole_job_requests
from npu_core.scheduling.wording import describe
from npu_extender.delivery.direct import is_plain
from tests.cluster.objects import meta, pod, template, workload
from tests.extender.driver import REFUSED, Extender

HOST = "kubernetes.io/hostname"
WAITS = {"volumeBindingMode": "WaitForFirstConsumer"}
SIZE = {"resources": {"requests": {"storage": "1Gi"}}}


def only_on(*nodes):
    expression = {"key": HOST, "operator": "In", "values": list(nodes)}
    return {
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}
    }


def uses(*claims):
    return {"volumes": [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]}


class Site(Extender):
    """Nodes a, b and c, with the storage classes `local` and `dynamic`."""

    def __init__(self):
        super().__init__(Settings(), {name: {HOST: name} for name in "abc"})
        self.volumes = self.cache.references.volumes
        for name, provisioner in (("local", "kubernetes.io/no-provisioner"), ("dynamic", "csi")):
            self.volumes.learn_class(
                {"metadata": {"name": name}, "provisioner": provisioner} | WAITS
            )

    def volume(self, name, phase="Available", **spec):
        spec |= {"storageClassName": "local", "capacity": {"storage": "1Gi"}}
        self.volumes.learn_volume(
            {"metadata": meta(name), "spec": spec, "status": {"phase": phase}}
        )
        self.volumes.tick()

    def claim(self, name, storage_class="local", notes=None, **spec):
        spec |= SIZE | {"storageClassName": storage_class}
        self.volumes.learn_claim({"metadata": meta(name, annotations=notes), "spec": spec})

    def bound_claim(self, name, source=None, modes=(), **spec):
        self.volume(name, "Bound", **spec, **source or {"nfs": {}})
        done = {"pv.kubernetes.io/bind-completed": "yes"}
        self.claim(name, notes=done, volumeName=name, accessModes=modes)

    def gang(self, *specs, chips=8, notes=None):
        notes = {"npusched.io/gang-size": str(len(specs)), **(notes or {})}
        for rank, spec in enumerate(specs):
            labels, spec = {"npusched.io/gang": "g"}, spec | {"schedulerName": "ours"}
            item = pod(f"g-{rank}", chips, spec=spec, labels=labels, annotations=notes)
            item["status"]["conditions"] = [REFUSED]
            self.cache.learn_pod(item)

    def decide(self):
        self.snapshot = Snapshots(self.cache).take(1e9)
        return cycle(self.snapshot, Memory(), SchedulingPolicy(), 1e9)

    def answer(self):
        """The nodes of the one waiting gang, or why it waits."""
        decisions = self.decide()
        if decisions.starts:
            return "".join(each.node for each in decisions.starts[0].plan.placements)
        return describe(decisions.waits[0].reason)


@pytest.fixture
def site():
    return Site()


def test_the_answer_follows_a_claim_from_absent_to_bound(site):
    site.gang(uses("data"))
    assert site.answer() == "Its claim 'data' does not exist: create it."
    site.claim("data", "")
    assert site.answer() == "Its claim 'data' is not bound to a volume yet."
    site.claim("data", "dynamic")
    assert site.answer() == "a"
    site.claim("data", "dynamic", {"volume.kubernetes.io/selected-node": "b"})
    assert site.answer() == "b"
    site.bound_claim("data", **only_on("c"))
    assert site.answer() == "c"
    site.volumes.learn_volume({"metadata": {"name": "data"}})
    assert site.answer() == "Its claim 'data' is bound to a volume that does not exist."


def test_only_the_gang_on_the_volumes_node_is_evicted(site):
    for name in ("x", "y", "z"):
        site.create(name, 1, 8, 0, 0)
        site.offer(name, 0)
    on_b = next(name for name, [(node, _)] in site.bind().items() if node == "b")
    site.bound_claim("data", **only_on("b"))
    site.gang(uses("data") | {"priority": 9})
    assert [order.gang.split("-")[0] for order in site.decide().memory.orders] == [f"ml/{on_b}"]


def test_a_gang_whose_volume_is_out_of_reach_is_told_so_and_promised_nothing(site):
    site.bound_claim("data", **only_on("gone"))
    site.gang(uses("data"))
    assert f"its volume needs a node whose '{HOST}' is 'gone' (3 nodes)" in site.answer()
    assert not forecast(site.snapshot, Memory(), SchedulingPolicy(), 1e9).starts


def test_no_volume_serves_two_claims(site):
    for name in ("one", "two"):
        site.claim(name)
    site.volume("first", **only_on("b"))
    site.gang(uses("one"), uses("two"), chips=1, notes={"npusched.io/one-pod-per-node": "off"})
    assert site.answer() == "Its claims need 2 free volumes of class 'local'; there are 1."
    site.volume("second", **only_on("c"))
    assert site.answer() == "bc"
    site.volume("third", **only_on("b"))
    assert site.answer() == "bb"


def test_pods_that_share_an_unbound_claim_need_one_volume(site):
    site.claim("data")
    site.volume("first", **only_on("b"))
    site.gang(uses("data"), uses("data"), chips=1, notes={"npusched.io/one-pod-per-node": "off"})
    assert site.answer() == "bb"


def test_a_claim_for_one_pod_at_a_time(site):
    site.bound_claim("data", modes=["ReadWriteOncePod"])
    holder = pod("holder", 0, "Running", uses("data") | {"nodeName": "c"})
    site.cache.learn_pod(holder)
    site.gang(uses("data"))
    assert site.answer() == "Its claim 'data' is ReadWriteOncePod, and pod holder still uses it."
    site.cache.forget_pod(holder["metadata"]["uid"])
    assert site.answer() == "a"
    site.gang(uses("data"), uses("data"))
    assert site.answer().startswith("Its pods share the claim 'data'")


ONCE, TOGETHER = ["ReadWriteOnce"], {"npusched.io/one-pod-per-node": "off"}
DISK = {"csi": {"driver": "csi"}}
SHARING = {
    "a disk": (DISK, ONCE, {"attachRequired": True}, True),
    "a disk whose driver has no object": (DISK, ONCE, None, True),
    "an iSCSI disk": ({"iscsi": {}}, ONCE, None, True),
    "a driver that attaches nothing": (DISK, ONCE, {"attachRequired": False}, False),
    "NFS": ({"nfs": {}}, ONCE, None, False),
    "a disk for many nodes": (DISK, [*ONCE, "ReadWriteMany"], {}, False),
    "a disk that is yet to be made": (None, ONCE, {}, True),
    "a folder that is yet to be made": (None, ONCE, None, False),
}


@pytest.mark.parametrize(("source", "modes", "driver", "one_node"), SHARING.values(), ids=SHARING)
def test_a_gang_is_not_spread_over_nodes_that_cannot_all_attach_its_claim(
    site, source, modes, driver, one_node
):
    if source:
        site.bound_claim("data", source, modes, accessModes=modes)
    else:
        site.claim("data", "dynamic", accessModes=modes)
    site.gang(uses("data"), uses("data"))
    if driver is not None:
        site.volumes.learn_driver({"metadata": {"name": "csi"}, "spec": driver})
    refusal = (
        "Its claim 'data' is ReadWriteOnce, so it needs room for 2 pods on one node; the roomiest "
        "has room for 1. Use ReadWriteMany, or give each pod its own claim."
    )
    assert site.answer() == (refusal if one_node else "ab")


def test_the_pods_of_a_disk_go_to_the_node_that_has_it_attached(site):
    site.bound_claim("data", DISK, ONCE, accessModes=ONCE)
    site.gang(uses("data"), uses("data"), chips=1, notes=TOGETHER)
    assert site.answer() == "aa"
    holder = pod("holder", 0, "Running", uses("data") | {"nodeName": "c"})
    site.cache.learn_pod(holder)
    assert site.answer() == "cc"
    holder["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    site.cache.learn_pod(holder)
    assert site.answer() == "aa"


def test_a_lone_pod_follows_its_disk_whatever_kube_scheduler_offers(site):
    site.bound_claim("data", DISK, ONCE, accessModes=ONCE)
    site.cache.learn_pod(pod("holder", 0, "Running", uses("data") | {"nodeName": "c"}))
    site.cache.learn_pod(item := pod("lone", 1, spec=uses("data") | {"schedulerName": "ours"}))
    lone = site.cache.gangs.pods[item["metadata"]["uid"]]
    assert not site.filter.filter(lone, ["a", "b"], 0).nodes
    assert list(site.filter.filter(lone, ["a", "b", "c"], 0).nodes) == ["c"]


def test_only_the_gang_beside_a_disk_is_evicted_for_it(site):
    for name in ("x", "y", "z"):
        site.create(name, 1, 8, 0, 0)
        site.offer(name, 0)
    on_b = next(name for name, [(node, _)] in site.bind().items() if node == "b")
    site.bound_claim("data", DISK, ONCE, accessModes=ONCE)
    site.cache.learn_pod(pod("holder", 0, "Running", uses("data") | {"nodeName": "b"}))
    site.gang(uses("data") | {"priority": 9})
    victims = {order.gang.split("-")[0] for order in site.decide().memory.orders}
    assert victims == {f"ml/{on_b}"}


def nodes_for(request, site):
    return "".join(each.node for each in site.newcomers.plan(request).placements)


def test_a_stateful_set_without_pods_is_planned_where_its_claims_are(site):
    claims = [{"metadata": {"name": "data"}, "spec": SIZE | {"storageClassName": "dynamic"}}]
    spec = {"replicas": 3, "template": template(), "volumeClaimTemplates": claims}
    labels = {"ring-controller.atlas": "ascend-910b"}
    site.cache.gangs.set_owner(workload("apps/v1/StatefulSet", "web", spec, labels=labels))
    (gang_id,) = site.cache.gangs
    assert nodes_for(*whole_job_requests(site.cache.gangs[gang_id]), site) == "abc"
    site.bound_claim("data-web-0", **only_on("c"))
    site.bound_claim("data-web-2", **only_on("a"))
    assert nodes_for(*whole_job_requests(site.cache.gangs[gang_id]), site) == "cba"


@pytest.mark.parametrize(("ephemeral", "node"), [(False, "c"), (True, "a")])
def test_a_restart_leaves_an_ephemeral_volume_behind_but_no_other(site, ephemeral, node):
    site.bound_claim("run-data", **only_on("c"))
    made = {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": SIZE}}}
    spec = {"volumes": [made]} if ephemeral else uses("run-data")
    site.cache.learn_pod(pod("run", 1, "Running", spec | {"nodeName": "elsewhere"}))
    (gang,) = site.cache.gangs.values()
    assert nodes_for(restart_request(gang, gang.pods), site) == node


def mounting(**mount):
    return {"containers": [template()["spec"]["containers"][0] | {"volumeMounts": [mount]}]}


SHORTCUTS = {
    "a shared volume": (uses("shared") | mounting(name="shared", mountPath="/d"), True),
    "a claim that is still to be bound": (uses("unbound"), False),
    "a claim for one pod": (uses("exclusive"), False),
    "an inline disk": ({"volumes": [{"name": "d", "iscsi": {}}]}, False),
    "a resource that a DeviceClass provides": ({"overhead": {"example.com/nic": 1}}, False),
    "a ResourceClaim": ({"resourceClaims": [{"name": "nic"}]}, False),
    "a native PodGroup": ({"schedulingGroup": {"podGroupName": "g"}}, False),
    "a user namespace": ({"hostNetwork": True, "hostUsers": False}, False),
    "mount options": (mounting(name="d", bindMountOptions=["noexec"]), False),
    "restart rules": ({"initContainers": [{"restartPolicyRules": []}]}, False),
    "a field of a later release": ({"affinity": {"rackAffinity": {}}}, False),
}


@pytest.mark.parametrize(("spec", "direct"), SHORTCUTS.values(), ids=SHORTCUTS)
def test_which_pods_may_be_bound_directly(site, spec, direct):
    site.bound_claim("shared", {"csi": {}})
    site.bound_claim("exclusive", modes=["ReadWriteOncePod"])
    site.claim("unbound", "dynamic")
    provided = {"extendedResourceName": "example.com/nic"}
    site.cache.inventory.learn_device_class({"metadata": {"name": "nic"}, "spec": provided})
    site.gang(spec)
    assert is_plain(*site.cache.gangs.pods.values(), site.cache) == direct
    if "overhead" in spec:
        assert site.answer() == "a", "though no node lists the resource"
