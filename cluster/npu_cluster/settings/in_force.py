"""The settings that a running daemon follows, as its file changes."""

import copy
from typing import Any

from npu_cluster.settings import Settings, SettingsError, check_settings

# These shape the watches, the HTTP server or kube-scheduler's own configuration.
NEED_RESTART = (
    "namespace",
    "schedulerNames",
    "watchTimeoutSeconds",
    "health.source",
    "barrier.maxSeconds",
    "limits.bodyBytes",
    "tor.nslbVersion",
)


class SettingsInForce:
    def __init__(self, given: dict[str, Any], origin: str) -> None:
        """`origin` names the file in errors. Raises SettingsError."""
        self.given, self.origin = given, origin
        self.settings = check_settings(given, origin)
        self.problem = ""  # why the file, as it is now, is not followed
        self.waiting: tuple[str, ...] = ()  # settings that the file changes, and need a restart

    def offer(self, given: dict[str, Any]) -> None:
        """Follow a new version of the file as far as that takes no restart, if it is valid."""
        try:
            waiting = _needing_restart(self.settings, check_settings(given, self.origin))
            given = copy.deepcopy(given)
            for name in waiting:
                _copy(name, self.given, given)
            settings = check_settings(given, self.origin)
        except SettingsError as error:
            self.problem = str(error)
        else:
            self.given, self.settings, self.problem, self.waiting = given, settings, "", waiting


def _needing_restart(old: Settings, new: Settings) -> tuple[str, ...]:
    before, after = (each.model_dump(by_alias=True) for each in (old, new))
    changed = [name for name in NEED_RESTART if _at(name, before) != _at(name, after)]
    # A new resource changes how every pod and node is read.
    return (*changed, *(["hardware"] if old.npu_resources() != new.npu_resources() else ()))


def _at(name: str, given: dict[str, Any]) -> Any:
    section, _, leaf = name.rpartition(".")
    return ((given.get(section) or {}) if section else given).get(leaf)


def _copy(name: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    """None, which a setting that the source lacks becomes, stands for the default."""
    section, _, leaf = name.rpartition(".")
    value = _at(name, source)
    target |= {section: {**(target.get(section) or {}), leaf: value}} if section else {leaf: value}
