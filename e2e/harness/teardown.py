"""Judges a finished test, then empties the cluster for the next."""

import time

import pytest

from e2e.harness.cluster import STATE_LABEL, STATES
from npu_sandbox.client import path_of

PASSED = pytest.StashKey[bool]()
# A claim may live out its 60 s if the extender cannot tell that its gang is gone.
CLAIM_SECONDS = 70
_SHARED = {"etcd", "kube-apiserver", "kube-controller-manager", "agent", "standins"}
OWNERS = (
    ("batch/v1", "Job"),
    *(("apps/v1", k) for k in ("Deployment", "ReplicaSet", "StatefulSet")),
)


def finish(cluster, passed):
    """Returns what went wrong behind the test's back."""
    sandbox = cluster.sandbox
    processes = sandbox.processes.all
    problems = [f"{p.name} died:\n{p.tail()}" for p in processes.values() if p.died]
    if "died" in cluster.waived:
        problems.clear()
    for proxy in cluster.proxies.values():
        proxy.restore()
    for name, process in processes.items():
        if name in _SHARED and not process.running:
            process.start()
    try:
        found = cluster.monitor.violations(settle=passed and 2 not in cluster.waived)
        problems += [str(each) for each in found if each.invariant not in cluster.waived]
        if problems:
            problems.append(cluster.describe())
        _remove_workloads(cluster)
        if passed and not problems and not _drains(cluster, "extender", "claims", CLAIM_SECONDS):
            problems += [] if 5 in cluster.waived else ["invariant 5: a claim outlived its pods"]
        problems += tracebacks(cluster)
    finally:
        _reset(cluster, reuse=passed and not problems and not cluster.proxies)
    return problems


def tracebacks(cluster):
    if "traceback" in cluster.waived:
        return []
    return tracebacks_in({name: cluster.log(name) for name in cluster.sandbox.processes.all})


def tracebacks_in(logs):
    marker = "Traceback (most recent call last)"
    return [
        f"{name} logged a traceback:\n{log[max(0, log.index(marker) - 300) :][:5000]}"
        for name, log in logs.items()
        if marker in log
    ]


def _remove_workloads(cluster):
    api = cluster.sandbox.api
    for path in reversed(cluster.created):
        api.delete(path, force=True)
    namespaces = {cluster.namespace}
    namespaces |= {p.split("/")[-1] for p in cluster.created if p.rsplit("/", 2)[1] == "namespaces"}
    for namespace in namespaces:
        pods = path_of("v1", "Pod", namespace)
        while True:
            for kind in OWNERS:
                api.delete(path_of(*kind, namespace))
            api.delete(pods, force=True)
            if not (left := api.items(pods)):
                break
            for pod in left:
                api.release(f"{pods}/{pod['metadata']['name']}")


def _drains(cluster, daemon, gauge, seconds):
    if not cluster.started or not cluster.sandbox.product.daemons[daemon].running:
        return True
    deadline = time.monotonic() + (0 if 5 in cluster.waived else seconds)
    while cluster.metric(daemon, f"npusched_{gauge}"):
        if time.monotonic() > deadline:
            cluster.sandbox.product.daemons[daemon].kill()
            return False
        time.sleep(0.05)
    return True


def _reset(cluster, reuse):
    sandbox = cluster.sandbox
    kept = _SHARED | sandbox.peers.running | (set(sandbox.product.daemons) if reuse else set())
    for name, process in sandbox.processes.all.items():
        if name not in kept:
            process.kill()
    for proxy in cluster.proxies.values():
        proxy.close()
    sandbox.nodes.reset()
    if sandbox.plane:
        sandbox.api.delete(STATES, labelSelector=STATE_LABEL)
        for namespace in ("kube-system", "npusched"):
            for name in ("npusched-scheduler", "npusched-operator"):
                sandbox.api.delete(path_of("coordination.k8s.io/v1", "Lease", namespace, name))
    else:  # on our own plane an empty namespace stays, since deleting one takes seconds of CPU
        sandbox.api.delete(path_of("v1", "Namespace", name=cluster.namespace))
    _drains(cluster, "operator", "holds", 2)
    cluster.monitor.catch_up()
    cluster.monitor.reset()
