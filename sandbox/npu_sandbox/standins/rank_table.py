"""The rank table that Ascend Operator writes into the ConfigMap `rings-config-<job>`."""

import orjson

from npu_sandbox.client import Json
from npu_sandbox.standins import crds
from npu_sandbox.standins.children import total_replicas
from npu_sandbox.standins.objects import POD, annotation, leaving, uses_npus
from npu_sandbox.standins.store import Store

_PREFIX = "rings-config-"
_CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"


async def fill(store: Store, config_map: Json) -> None:
    namespace, name = (config_map["metadata"][key] for key in ("namespace", "name"))
    if not name.startswith(_PREFIX):
        return
    if job := store.find(crds.ASCEND_JOB, namespace, name.removeprefix(_PREFIX)):
        size = total_replicas(job["spec"]["replicaSpecs"])
    elif job := store.find(crds.VOLCANO_JOB, namespace, name.removeprefix(_PREFIX)):
        size = sum(task.get("replicas", 0) for task in job["spec"]["tasks"])
    else:
        return
    pods = [pod for pod in store.children(job, POD) if _allocated(pod)]
    text = orjson.dumps(_table(pods) if len(pods) == size else {"status": "initializing"}).decode()
    if config_map.get("data", {}).get("hccl.json") != text:
        await store.patch(config_map, {"data": {"hccl.json": text}})


def _allocated(pod: Json) -> bool:
    described = annotation(pod, _CONFIGURATION) and pod["status"].get("podIP")
    return not leaving(pod) and bool(described or not uses_npus(pod))


def _table(pods: list[Json]) -> Json:
    alone = len({pod["spec"].get("nodeName") for pod in pods}) == len(pods)
    ranked = {int(annotation(pod, "hccl/rankIndex")): pod for pod in pods if uses_npus(pod)}
    servers = []
    for rank, pod in sorted(ranked.items()):
        described = orjson.loads(annotation(pod, _CONFIGURATION))
        first = rank * len(described["devices"])
        devices = [
            {"device_id": each["device_id"], "device_ip": each["device_ip"], "rank_id": str(number)}
            for number, each in enumerate(described["devices"], first)
        ]
        servers.append(
            {
                "device": devices,
                "server_id": described.get("host_ip" if alone else "server_id", ""),
                "host_ip": described.get("host_ip", ""),
                "container_ip": pod["status"]["podIP"],
            }
        )
    count = str(len(servers))
    return {"status": "completed", "server_list": servers, "server_count": count, "version": "1.0"}
