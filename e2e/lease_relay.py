"""Gives two kube-schedulers on one machine the different host names that pods would have."""

import threading
from contextlib import contextmanager

from npu_sandbox.client import path_of

_KIND = "coordination.k8s.io/v1", "Lease"
_REAL = path_of(*_KIND, "kube-system", "npusched-scheduler")
_COPY = path_of(*_KIND, "kube-system", "relayed")


def following(host):
    """The extender's arguments, for the `host` "first" or "second"."""
    return {"extender": ["--scheduler-lease=kube-system/relayed", f"--scheduler-host={host}"]}


@contextmanager
def relayed(api):
    """Copy the real Lease, calling its first holder's host "first" and any later one "second".

    The election and its timing stay kube-scheduler's own.
    """
    stop = threading.Event()

    def copy():
        first = None
        while not stop.wait(0.1):
            spec = (api.find(_REAL) or {}).get("spec", {})
            if holder := spec.get("holderIdentity"):
                first = first or holder
                host = "first" if holder == first else "second"
                renamed = f"{host}_{holder.rpartition('_')[2]}"
                api.patch(_COPY, {"spec": spec | {"holderIdentity": renamed}})

    meta = {"name": "relayed", "namespace": "kube-system"}
    api.ensure({"apiVersion": _KIND[0], "kind": _KIND[1], "metadata": meta})
    thread = threading.Thread(target=copy)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        api.delete(_COPY)
