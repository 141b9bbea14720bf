"""Who may call the extender, how much they may send, and what a tenant cannot take."""

import json
import re
import ssl
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest

from e2e.release import Release
from npu_sandbox import manifests
from npu_sandbox.client import Client, path_of
from npu_sandbox.errors import ApiError
from npu_sandbox.kubeconfig import Endpoint
from npu_sandbox.processes import free_port
from npu_sandbox.product import NPUSCHED
from npu_sandbox.standins import crds

NPU = "huawei.com/Ascend910"
REAL = "huawei.com/AscendReal"
ACCOUNTS = "system:serviceaccount:npusched:npusched"
GROUP = "scheduling.k8s.io/group-name"


def test_other_addresses_than_loopback_need_mutual_tls(tmp_path):
    # With no credentials to load, it could not get as far as listening even without the guard.
    command = [*NPUSCHED, "extender", "--listen=0.0.0.0:0", f"--kubeconfig={tmp_path / 'none'}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "not loopback" in done.stderr
    assert "--tls-client-ca" in done.stderr


def self_signed(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
    return certificate, key


def test_mutual_tls_admits_only_the_scheduler(bare_cluster, tmp_path):
    cluster, sandbox = bare_cluster, bare_cluster.sandbox
    server, client, stranger = (self_signed(tmp_path, n) for n in ("server", "client", "stranger"))
    address, kubeconfig = f"127.0.0.1:{free_port()}", f"--kubeconfig={sandbox.kubeconfig}"

    def caller(identity=None):
        tls = ssl.create_default_context(cafile=server[0])
        if identity:
            tls.load_cert_chain(*identity)
        return Client(Endpoint(f"https://{address}", tls), timeout=5)

    command = [*NPUSCHED, "extender", f"--listen={address}", kubeconfig]
    command += [f"--tls-cert={server[0]}", f"--tls-key={server[1]}", f"--tls-client-ca={client[0]}"]
    extender = sandbox.processes.define("tls-extender", command, lambda: caller().get("/readyz"))
    extender.start(wait=False)
    options = [f"--extender-url=https://{address}", kubeconfig, "--no-leader-elect"]
    options += [f"--tls-cert={client[0]}", f"--tls-key={client[1]}", f"--tls-ca={server[0]}"]
    config = tmp_path / "scheduler.yaml"
    config.write_text(cluster.cli("scheduler-config", *options).stdout)
    extender.wait_ready()
    command = [sandbox.binaries.path("kube-scheduler"), f"--config={config}", "--secure-port=0"]
    sandbox.processes.define("tls-scheduler", command).start()

    cluster.add_nodes(2)
    cluster.job("train", size=2)
    cluster.running("train", 2)
    for verb in ("filter", "prioritize", "bind"):
        with pytest.raises(ApiError) as refusal:
            caller().request("POST", f"/{verb}", {})
        assert refusal.value.status == 403
    with pytest.raises(OSError):
        caller(stranger).request("POST", "/bind", {})


@pytest.fixture
def release(bare_cluster, tmp_path):
    if int(bare_cluster.sandbox.api.get("/version")["minor"].rstrip("+")) < 30:
        pytest.skip("needs ValidatingAdmissionPolicy")
    assert bare_cluster.plane
    installed = Release(bare_cluster, tmp_path)
    installed.install({"scheduler": {"replicas": 0}, "operator": {"replicas": 0}})
    yield installed
    installed.uninstall()


def admitted(cluster, user, method, path, body):
    """Whether the chart's policies let a write pass. Any other refusal is an error."""
    endpoint = cluster.api.endpoint
    api = Client(replace(endpoint, headers=endpoint.headers | {"Impersonate-User": user}))
    try:
        return bool(api.request(method, path, body, dryRun="All"))
    except ApiError as error:
        if not re.search("only the scheduler and the device plugin|npusched may", str(error)):
            raise
        return False


TEMPLATE = {"spec": {"serviceAccountName": "tenant"}}
TASK = {"name": "task", "replicas": 2, "template": TEMPLATE}
ROLES = {"roles": {"Worker": {"template": TEMPLATE}}, "runPolicy": {"backoffLimit": 1}}
SUSPEND, OTHER = {"runPolicy": {"suspend": True}}, {"spec": {"serviceAccountName": "other"}}
# Each custom kind whose spec the operator may patch: a spec, the edit that it needs, and bad ones.
EDITS = {
    crds.VOLCANO_JOB: (
        {"tasks": [TASK]},
        {"minAvailable": 1, "tasks": [TASK | {"replicas": 1, "minAvailable": 1}]},
        [{"tasks": [TASK | {"template": OTHER}]}, {"tasks": [TASK, TASK]}, {"tasks": None}],
    ),
    crds.PYTORCH_JOB: (ROLES, SUSPEND, [{"roles": {"Worker": {"template": OTHER}}}]),
    crds.TF_JOB: (ROLES, SUSPEND, [{"runPolicy": {"backoffLimit": None}}, {"roles": None}]),
    crds.MPI_JOB: ({}, SUSPEND, [{"runPolicy": {"cleanPodPolicy": "All"}}]),
    crds.RAY_CLUSTER: ({}, {"suspend": True}, [{"activeDeadlineSeconds": 1}]),
    crds.RAY_JOB: (
        {"entrypoint": "a"},
        {"activeDeadlineSeconds": 1, "shutdownAfterJobFinishes": True},
        [{"entrypoint": "b"}],
    ),
    crds.LEADER_WORKER_SET: ({"replicas": 1}, {"replicas": 0}, [{"suspend": True}]),
    crds.KUEUE_WORKLOAD: ({"queueName": "a"}, {"active": False}, [{"queueName": "b"}]),
    crds.POD_GROUP: ({"minMember": 2}, {}, [{"minMember": 1}]),
}


def edits_of_custom_resources(cluster, operator):
    crds.install(cluster.api)

    def make(kind, spec):
        head = {"apiVersion": kind[0], "kind": kind[1], "metadata": {"name": "custom"}}
        return cluster.path(cluster.create(head | {"spec": spec}))

    def patches(path, spec):
        return admitted(cluster, operator, "PATCH", path, {"spec": spec})

    for kind, (spec, needed, others) in EDITS.items():
        path = make(kind, spec)
        assert patches(path, needed), kind
        for edit in (*others, {"template": OTHER}):
            assert not patches(path, needed | edit), (kind, edit)
    for kind in (crds.JOB_SET, crds.TRAIN_JOB, crds.ASCEND_JOB):
        with pytest.raises(ApiError, match="cannot patch"):
            patches(make(kind, {}), {"suspend": True})

    def commands(action):
        head = {"apiVersion": crds.VOLCANO_COMMAND[0], "kind": "Command", "metadata": {"name": "c"}}
        path = path_of(*crds.VOLCANO_COMMAND, cluster.namespace)
        return admitted(cluster, operator, "POST", path, head | {"action": action})

    cluster.wait(lambda: not commands("ResumeJob"), "the Command to be denied")
    assert commands("TerminateJob")


def test_our_own_accounts_write_only_what_they_need(bare_cluster, release):
    cluster = bare_cluster
    scheduler, operator = (f"{ACCOUNTS}-{name}" for name in ("scheduler", "operator"))
    node = path_of("v1", "Node", name=cluster.add_nodes(1)[0])
    pod, service = cluster.path(cluster.pod("web", 0)), cluster.deployment("api", 0, 0)

    def patches(user, path, patch):
        return admitted(cluster, user, "PATCH", path, patch)

    def writes(user, namespace, name, method="POST"):
        path = path_of("v1", "ConfigMap", namespace) + (f"/{name}" if method == "PUT" else "")
        return admitted(cluster, user, method, path, {"metadata": {"name": name}})

    spec = cluster.api.get(pod)["spec"]
    spec["containers"][0]["image"] = "other"
    image = {"spec": {"containers": spec["containers"]}}
    template = {"spec": {"template": {"spec": {"serviceAccountName": "other"}}}}
    taint = {"key": "a", "effect": "NoExecute"}
    denied = [
        lambda: patches(operator, pod, image),
        lambda: patches(operator, cluster.path(service), template),
        lambda: patches(operator, node, {"metadata": {"labels": {"zone": "b"}}}),
        lambda: patches(operator, node, {"metadata": {"labels": {"kubernetes.io/hostname": None}}}),
        lambda: patches(operator, node, {"spec": {"taints": [taint]}}),
        lambda: writes(operator, "kube-system", "coredns"),
        lambda: writes(operator, cluster.namespace, "job-reschedule-reason"),
        lambda: writes(operator, "npusched", "npusched-config", "PUT"),
        lambda: writes(scheduler, "npusched", "job-1"),
    ]
    cluster.wait(lambda: not any(write() for write in denied), "every such write to be denied")

    with pytest.raises(ApiError, match="cannot patch"):
        patches(scheduler, pod, image)
    assert patches(
        scheduler, f"{pod}/status", {"metadata": {"annotations": {"npusched.io/wake": "1"}}}
    )
    assert patches(operator, pod, {"metadata": {"labels": {"version": "9"}, "finalizers": None}})
    assert patches(operator, cluster.path(service), {"spec": {"replicas": 1}})
    assert patches(operator, node, {"metadata": {"labels": {"npusched.io/pressure-memory": "a"}}})
    assert patches(operator, node, {"spec": {"unschedulable": True}})
    assert writes(operator, cluster.namespace, "reset-config-train")
    assert writes(operator, cluster.namespace, "npusched-status")
    assert not writes(operator, cluster.namespace, "npusched-status-2")
    assert writes(operator, "npusched", "job-1")
    assert patches(operator, pod, {"spec": {"activeDeadlineSeconds": 1}})
    edits_of_custom_resources(cluster, operator)


def test_the_admission_policy_guards_only_chip_annotations(bare_cluster, release):
    cluster = bare_cluster
    [node] = cluster.add_nodes(1)
    pods = path_of("v1", "Pod", cluster.namespace)
    role = ["role", "pods", "--verb=*", "--resource=pods,pods/status"]
    binding = ["rolebinding", "pods", "--role=pods", "--group=system:authenticated"]
    for words in (role, binding):
        cluster.tool("kubectl", "-n", cluster.namespace, "create", *words)

    def allowed(user, method, path, body):
        return admitted(cluster, user, method, path, body)

    def creates(user, notes, chips=1, **pod):
        meta = {"name": "new", "annotations": notes}
        return allowed(
            user, "POST", pods, manifests.bare_pod(meta, manifests.template(chips, **pod))
        )

    def edits(user, notes, name="bound"):
        return allowed(user, "PATCH", f"{pods}/{name}", {"metadata": {"annotations": notes}})

    chip, pinned = {NPU: "Ascend910-1"}, {"nodeName": node}
    cluster.pod("bound", 1, None, {NPU: "Ascend910-0", "predicate-time": "1"}, spec=pinned)
    cluster.pod("web", 0, spec=pinned)
    cluster.running("", 2)
    cluster.wait(lambda: not edits("tenant", chip), "the policy to take effect")

    system = "system:serviceaccount:kube-system:"
    assert not edits("tenant", {REAL: None})
    assert not edits("tenant", {"predicate-time": "0"})
    assert not edits("tenant", {"huawei.com/npu-core": "0"})
    assert not edits("tenant", chip, "web")
    assert not edits("tenant", chip, "bound/status")
    assert not edits("system:serviceaccount:npusched:npusched-operator", chip)
    assert not creates("tenant", chip, spec=pinned)
    assert not creates("tenant", chip, scheduler="default-scheduler")
    first = {"name": "first", "image": "none", "resources": {"limits": {NPU: 1}}}
    assert not creates("tenant", chip, 0, scheduler="other", spec={"initContainers": [first]})
    assert not creates(f"{system}job-controller", chip, spec=pinned)

    assert edits("tenant", {"note": "mine"})
    assert edits("tenant", {"note": "mine"}, "web")
    assert creates("tenant", {}, 0, spec=pinned)
    assert creates("tenant", {"huawei.com/schedule_policy": "chip8-node8"}, spec=pinned)
    assert creates("tenant", chip)
    assert creates(f"{system}job-controller", {}, spec=pinned)
    assert edits(f"{system}ascend-device-plugin-sa-910", chip)
    assert edits("system:serviceaccount:npusched:npusched-scheduler", chip)


def test_oversized_requests_and_gangs_are_refused_quickly(cluster):
    def post(body, length=None):
        started = time.monotonic()
        with closing(Client(cluster.url("extender"), timeout=5).connect()) as connection:
            connection.request("POST", "/filter", body, {"Content-Length": length or len(body)})
            reply = connection.getresponse()
            error = json.loads(reply.read())["Error"]
        assert time.monotonic() - started < 1
        return reply.status, error

    cluster.add_nodes(1)
    cluster.start()
    status, error = post(b"{", length=128 * 2**20 + 1)
    assert (status, "limits.bodyBytes" in error) == (413, True)
    status, error = post(b'{"Pod":' * 1025 + b"{}" + b"}" * 1025)
    assert (status, "depth" in error) == (400, True)

    cluster.gang("huge", 999_999_999, ranks=[0])
    cluster.wait(lambda: "limits.gangSize" in cluster.refusals("huge"), "the refusal", timeout=5)
    cluster.pod("small")
    cluster.running("small")


def test_a_tenant_cannot_choose_or_disown_chips(cluster):
    """This holds without the admission policy."""
    cluster.add_nodes(1, "910b-card")
    owner = cluster.pod("owner")
    [held] = cluster.running("owner").values()
    taken = f"Ascend910-{held.chips[0]}"
    cluster.pod("forger", annotations={REAL: taken})
    cluster.wait(lambda: "only the device plugin" in cluster.refusals("forger"), "the refusal")
    cluster.pod("chooser", annotations={NPU: taken, "predicate-time": "0"})
    [given] = cluster.running("chooser").values()
    assert given.chips != held.chips

    cluster.patch(owner, {"metadata": {"annotations": {NPU: None, REAL: None}}})
    cluster.pod("third")
    cluster.wait(lambda: cluster.refusals("third"), "the refusal")
    assert not cluster.bound("third")


def test_a_tenant_cannot_take_a_hold_or_spend_a_budget(cluster):
    cluster.add_nodes(2)
    labels = {"fault-scheduling": "force", "fault-retry-times": "3"}
    job = cluster.job("train", size=2, labels=labels)
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "chip", 3)
    cluster.wait(lambda: (cluster.state("train") or {}).get("hold"), "the hold")
    cluster.wait(lambda: not cluster.bound("train") and cluster.refusals("train"), "new pods")

    # Each poses as a member of the job whose healthy node now stands idle.
    name = f"train-{job['metadata']['uid']}"
    copied = labels | job["spec"]["template"]["metadata"]["labels"]
    del copied["batch.kubernetes.io/controller-uid"]  # or the Job controller would adopt the pod
    alone = {"npusched.io/gang-size": "1", "hccl/rankIndex": "1"}
    cluster.pod("by-group", 8, copied, alone | {GROUP: name})
    cluster.pod("by-label", 8, copied | {"npusched.io/gang": name}, alone)
    cluster.pod(name, 8, copied, alone)
    impostors = ("by-group", "by-label", name)
    cluster.wait(lambda: all(map(cluster.refusals, impostors)), "three refusals")
    cluster.stays(lambda: not cluster.bound(), 1)
    for pod in impostors:
        cluster.api.delete(path_of("v1", "Pod", cluster.namespace, pod))
    cluster.nodes.heal()
    assert cluster.running("train", 2, replacing=before)[1].node == before[1].node

    cluster.add_nodes(1)
    cluster.pod("crasher", 8, copied | {"npusched.io/gang": name}, alone)
    cluster.running("crasher")
    running = cluster.layout("train")
    cluster.finish("crasher")
    cluster.stays(lambda: cluster.layout("train") == running, 1)
    assert cluster.state("train")["charged"] == 0
