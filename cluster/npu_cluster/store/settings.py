"""The stored form of the settings in force. Each daemon writes a key of its own."""

from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import TypeAdapter

from npu_cluster.kube.api import Json
from npu_cluster.store.documents import VERSION, read_document, validated

NAME = "npusched-settings"
DAEMONS = ("extender", "operator")
# Only an administrator can write there, so its annotation HOME shows where we are installed.
SIGNPOST, HOME = ("mindx-dl", "job-reschedule-reason"), "npusched.io/namespace"


@dataclass(frozen=True)
class PublishedSettings:
    settings: dict[str, Any]  # as in a settings file
    since: float
    problem: str = ""  # why the daemon does not follow its file as that is now
    waiting: tuple[str, ...] = ()  # settings that the file changes, and need a restart


_PUBLISHED = TypeAdapter(PublishedSettings)


def settings_data(daemon: str, published: PublishedSettings) -> dict[str, str]:
    document = {"version": VERSION} | _PUBLISHED.dump_python(published, mode="json")
    return {f"{daemon}.json": orjson.dumps(document, option=orjson.OPT_INDENT_2).decode()}


def read_published_settings(config_map: Json | None) -> dict[str, PublishedSettings]:
    """By daemon, with the one whose settings changed last at the end."""
    found = {
        daemon: validated(config_map, _PUBLISHED, read_document(config_map, f"{daemon}.json"))
        for daemon in DAEMONS
        if config_map and f"{daemon}.json" in (config_map.get("data") or {})
    }
    return dict(sorted(found.items(), key=lambda each: each[1].since))
