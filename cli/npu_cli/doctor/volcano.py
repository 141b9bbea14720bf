"""Turns the configuration of Volcano's scheduler into values for our chart."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from npu_cluster.decode.objects import dig
from npu_cluster.files import FileError, parse_documents
from npu_cluster.settings import SettingsError, check_settings

NAMESPACE, NAME = "volcano-system", "volcano-scheduler-configmap"

_SETTING_FOR = {
    "grace-over-time": "graceOverTime",
    "useClusterInfoManager": "health.source",
    "super-pod-size": "superPod.size",
    "reserve-nodes": "superPod.reserveNodes",
    "nslb-version": "tor.nslbVersion",
    "shared-tor-num": "tor.sharedTorNum",
    "prefer-previous-node": "restarts.preferPreviousNode",
    "resource-level-config": "topologies",
}
_NEEDLESS = {
    "presetVirtualDevice": "npusched reads the kind of vNPU from each node",
    "self-maintain-available-card": "npusched always keeps its own count of free chips",
    "forceEnqueue": "npusched admits every PodGroup, and makes its pods wait instead",
}
# Plugins whose work npusched or kube-scheduler does anyway.
_BUILT_IN = {
    *("priority", "gang", "conformance", "drf", "predicates", "proportion", "capacity"),
    *("nodeorder", "binpack", "overcommit", "network-topology-aware", "pdb"),
}
_ACTIONS = {"enqueue", "allocate", "backfill", "preempt", "reclaim"}


class _Named(BaseModel):
    name: str
    arguments: dict[str, Any] | None = None


class _Tier(BaseModel):
    plugins: list[_Named] | None = None


class _Configuration(BaseModel):
    actions: str
    tiers: list[_Tier] | None = None
    configurations: list[_Named] | None = None


@dataclass
class Conversion:
    # A job without the label subHealthyStrategy is left alone by Huawei's scheduler.
    settings: dict[str, Any] = field(
        default_factory=lambda: {"faults": {"subHealthyStrategy": "ignore"}}
    )
    notes: list[str] = field(default_factory=list)  # on what was not carried over

    @property
    def values(self) -> dict[str, Any]:
        return {"schedulerNames": ["volcano"], "settings": self.settings}


def convert(documents: list[Any], origin: str) -> Conversion:
    """`documents` hold the scheduler's ConfigMap, among other objects or not, or its content."""
    found, result = _find(documents, origin), Conversion()
    actions = {action.strip() for action in found.actions.split(",")} - {""}
    result.settings["queue"] = {"preemption": "preempt" in actions, "reclaim": "reclaim" in actions}
    for action in sorted(actions - _ACTIONS):
        result.notes.append(f"The action {action} has no counterpart.")
    for plugin in (plugin for tier in found.tiers or () for plugin in tier.plugins or ()):
        if plugin.name not in _BUILT_IN and not plugin.name.startswith("volcano-npu"):
            result.notes.append(f"The plugin {plugin.name} has no counterpart.")
        elif any((plugin.arguments or {}).values()):
            result.notes.append(f"The arguments of the plugin {plugin.name} are not carried over.")
    for section in found.configurations or ():
        for key, value in (section.arguments or {}).items():
            _carry(result, key, value)
    return result


def _find(documents: list[Any], origin: str) -> _Configuration:
    def candidates() -> Iterator[Any]:
        for document in documents:
            items = dig(document, "items")
            for item in items if isinstance(items, list) else [document]:
                yield item
                data = dig(item, "data")
                for key, text in data.items() if isinstance(data, dict) else ():
                    if str(key).startswith("volcano-scheduler"):
                        yield from parse_documents(str(text), f"{origin}, {key}", unique_keys=False)

    try:
        return _Configuration.model_validate(next(c for c in candidates() if dig(c, "actions")))
    except StopIteration:
        raise FileError(
            f"{origin} holds no configuration of Volcano's scheduler. "
            f"Give the ConfigMap {NAME}, or its volcano-scheduler.conf."
        ) from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FileError(f"{origin}: {place}: {first['msg']}. Correct it.") from None


def _carry(result: Conversion, key: str, value: Any) -> None:
    if key not in _SETTING_FOR:
        result.notes.append(f"{key} is left out: {_NEEDLESS.get(key, 'it has no counterpart')}.")
        return
    if key == "useClusterInfoManager":
        value = "auto" if str(value).lower() == "true" else "per-node"
    section, _, leaf = _SETTING_FOR[key].partition(".")
    try:
        checked = check_settings({section: {leaf: value} if leaf else value}, key)
    except SettingsError as error:
        result.notes.append(f"Left out {error}")
        return
    typed = checked.model_dump(mode="json", by_alias=True, exclude_unset=True)[section]
    result.settings[section] = result.settings.get(section, {}) | typed if leaf else typed
