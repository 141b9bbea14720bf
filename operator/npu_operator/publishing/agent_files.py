"""Writes the ConfigMaps that training agents read from inside a job's pods."""

from npu_cluster.kube.api import Api, Json
from npu_cluster.kube.config_maps import edit_config_map
from npu_core.huawei import agent
from npu_core.recovery.situation import Announce, GracefulExit, NameRanks
from npu_core.workloads import Gang

GENERATION = "npusched.io/announced-pods"


async def write_reset(api: Api, gang: Gang, action: GracefulExit | Announce) -> None:
    """The user creates this ConfigMap, if the job has an agent to read it."""

    def edit(config_map: Json) -> None:
        meta, before = config_map["metadata"], config_map["data"]
        if isinstance(action, GracefulExit):
            config_map["data"] = agent.with_graceful_exit(before, action.on)
        else:
            notes = meta.setdefault("annotations", {})
            previous, notes[GENERATION] = notes.get(GENERATION, ""), agent.generation(action.uids)
            config_map["data"] = agent.with_new_pods(before, previous, action.uids, api.clock.now())
        if config_map["data"] != before:
            meta.setdefault("labels", {})["reset"] = "true"

    await edit_config_map(
        api, gang.namespace, f"reset-config-{gang.workload.name}", edit, create=False
    )


async def write_fault_ranks(api: Api, gang: Gang, action: NameRanks) -> None:
    """Created only where an owner can take it along when the job is deleted."""

    def edit(config_map: Json) -> None:
        meta, data = config_map["metadata"], config_map["data"]
        config_map["data"] = agent.with_fault_ranks(data, action.ranks, action.detected)
        if "uid" not in meta and (ref := gang.owner):
            meta["ownerReferences"] = [
                {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": ref.uid}
            ]

    name = f"fault-config-{gang.workload.name}"
    await edit_config_map(api, gang.namespace, name, edit, create=gang.owner is not None)
