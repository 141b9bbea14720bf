"""The settings file that every command takes with --config."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from npu_cluster.files import FileError, read_documents
from npu_cluster.settings.base import SettingsError
from npu_cluster.settings.ledger import LedgerSettings
from npu_cluster.settings.placement import PlacementSettings
from npu_cluster.settings.queues import QueueSettings
from npu_cluster.settings.recovery import RecoverySettings
from npu_cluster.settings.runtime import HealthSettings, RuntimeSettings
from npu_core.options import quoted
from npu_core.shapes import DYNAMIC_VNPU

__all__ = [
    "HealthSettings",
    "Settings",
    "SettingsError",
    "check_settings",
    "load_settings",
    "read_settings",
]


class Settings(LedgerSettings, RecoverySettings, PlacementSettings, QueueSettings, RuntimeSettings):
    def npu_resources(self) -> frozenset[str]:
        return frozenset({DYNAMIC_VNPU, *(kind.resource for kind in self.policy().profiles)})


def load_settings(path: Path | None) -> Settings:
    """Read and check a settings file, custom weighers included."""
    return check_settings(read_settings(path), str(path))


def read_settings(path: Path | None) -> dict[str, Any]:
    """What the file says, unchecked."""
    if path is None:
        return {}
    try:
        documents = read_documents(path) or [{}]
    except FileError as error:
        raise SettingsError(str(error)) from None
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise SettingsError(f"{path} must hold one mapping, such as `graceOverTime: 900`.")
    return documents[0]


def check_settings(given: dict[str, object], origin: str) -> Settings:
    """`origin` starts each line of an error."""
    try:
        settings = Settings.model_validate(given)
        settings.check_queues(settings.npu_resources(), settings.pool_names())
    except ValidationError as error:
        raise SettingsError("\n".join(f"{origin}: {_explain(e)}" for e in error.errors())) from None
    except SettingsError as error:
        raise SettingsError(f"{origin}: {error}") from None
    return settings


def _explain(error: ErrorDetails) -> str:
    setting = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        close = get_close_matches(str(error["loc"][-1]), _keys_beside(error["loc"]), n=1)
        fix = f"Did you mean {close[0]}?" if close else "Remove it; docs/settings.md lists all."
        return f"{setting} is not a setting. {fix}"
    if error["type"] == "missing":
        return f"{setting} is missing. Add it."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "model_type":
        cause = "it should be a mapping of further settings"
    return f"{setting} is {quoted(str(error['input']))}, but {cause}."


def _keys_beside(location: tuple[int | str, ...]) -> list[str]:
    model: type[BaseModel] = Settings
    for step in location[:-1]:
        inner = next((f.annotation for f in model.model_fields.values() if f.alias == step), None)
        if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
            return []
        model = inner
    return [field.alias or name for name, field in model.model_fields.items()]
