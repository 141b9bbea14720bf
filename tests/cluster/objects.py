"""Kubernetes objects for tests of the cache, which are fed to it without an API server."""

import uuid
from types import SimpleNamespace

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.clock import Clock
from npu_cluster.settings import Settings

NPU = "huawei.com/Ascend910"


def no_api():
    return SimpleNamespace(clock=Clock())


def new_cache(**settings):
    return ClusterCache(no_api(), Settings.model_validate(settings))


def uid_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def meta(name, labels=None, annotations=None, owner=None):
    fields = {"name": name, "namespace": "ml", "uid": uid_of(name)}
    fields |= {"labels": labels or {}, "annotations": annotations or {}}
    if owner:
        ref = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        fields["ownerReferences"] = [ref | {k: owner["metadata"][k] for k in ("name", "uid")}]
    return fields


def template(chips=8, **spec):
    limits = {NPU: chips} if chips else {}
    return {"spec": {"containers": [{"resources": {"limits": limits}}], **spec}}


def pod(name, chips=8, phase="Pending", spec=None, **metadata):
    body = template(chips, **(spec or {}))
    return body | {"metadata": meta(name, **metadata), "status": {"phase": phase}}


def workload(kind, name, spec, status=None, **metadata):
    api_version, _, kind = kind.rpartition("/")
    head = {"apiVersion": api_version, "kind": kind, "metadata": meta(name, **metadata)}
    return head | {"spec": spec, "status": status or {}}
