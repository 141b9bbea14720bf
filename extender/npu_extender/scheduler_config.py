"""The KubeSchedulerConfiguration that makes a stock kube-scheduler call the extender."""

import math
from collections.abc import Sequence

from npu_cluster.kube.api import Json
from npu_cluster.settings import Settings


def extender_entry(settings: Settings, url: str, tls: Json | None) -> Json:
    entry: Json = {
        "urlPrefix": url.rstrip("/"),
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "bindVerb": "bind",
        # One of our points outweighs all built-in scores together, which then break our ties.
        "weight": 200,
        "nodeCacheCapable": True,
        "ignorable": False,
        "httpTimeout": f"{math.ceil(settings.barrier.max_seconds) + 30}s",
    }
    return entry | ({"enableHTTPS": True, "tlsConfig": tls} if tls else {})


def scheduler_config(
    extender: Json,
    scheduler_names: Sequence[str],
    kubeconfig: str | None,
    lease: tuple[str, str] | None,
) -> Json:
    election: Json = {"leaderElect": bool(lease)}
    if lease:
        election |= {
            "resourceNamespace": lease[0],
            "resourceName": lease[1],
            "leaseDuration": "10s",
            "renewDeadline": "7s",
            "retryPeriod": "1s",
        }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": ({"kubeconfig": kubeconfig} if kubeconfig else {})
        | {"qps": 1000, "burst": 2000},
        "leaderElection": election,
        # A sample of the nodes could leave out the planned one.
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": name, "plugins": _plugins()} for name in scheduler_names],
        "extenders": [extender],
    }


def _plugins() -> Json:
    return {
        # A node is refused for the first rule that it breaks. With room checked last, a pod's
        # condition shows whether anything else is wrong, even on a full cluster.
        "filter": {
            "disabled": [{"name": "NodeResourcesFit"}],
            "enabled": [{"name": "NodeResourcesFit"}],
        },
        # Built-in preemption counts chips pod by pod, and can free no usable ring. This also
        # turns it off at `podGroupPostFilter`, a name that releases before 1.37 would refuse.
        "multiPoint": {"disabled": [{"name": "DefaultPreemption"}]},
    }


def snippet(settings: Settings, extender: Json) -> Json:
    """What to add to an existing scheduler, whose other pods should never depend on us."""
    managed = [{"name": name} for name in sorted(settings.npu_resources())]
    return {
        "percentageOfNodesToScore": 100,
        "extenders": [extender | {"managedResources": managed}],
    }
