"""Tells a container's crash from an exit that its pod has planned for."""

from collections.abc import Iterator
from typing import NamedTuple

from npu_cluster.decode.objects import dig
from npu_cluster.kube.api import Json

# The kubelet's reason for a container that it stopped for the rule `RestartAllContainers`.
_TAKEN_ALONG = "RestartingAllContainers"


class Crashes(NamedTuple):
    restarts: int  # of its containers and sidecars, whatever the cause
    exit_code: int  # of a crash, or 0
    container: bool  # a container's latest restart followed a crash
    sidecar: bool  # likewise


def read_crashes(spec: Json, status: Json) -> Crashes:
    restarts, code, crashed = 0, 0, set()
    for container, state, is_sidecar in _long_running(spec, status):
        restarts += state.get("restartCount") or 0
        earlier, latest = (dig(state, when, "terminated") for when in ("lastState", "state"))
        code = code or _crash_code(container, earlier if is_sidecar else latest or earlier)
        if _crash_code(container, earlier):
            crashed.add(is_sidecar)
    return Crashes(restarts, code, False in crashed, True in crashed)


def _long_running(spec: Json, status: Json) -> Iterator[tuple[Json, Json, bool]]:
    """The spec and status of each container and sidecar, and whether it is a sidecar."""
    for state in status.get("containerStatuses") or ():
        yield _named(spec, "containers", state), state, False
    for state in status.get("initContainerStatuses") or ():
        if (container := _named(spec, "initContainers", state)).get("restartPolicy") == "Always":
            yield container, state, True


def _named(spec: Json, key: str, state: Json) -> Json:
    return next((each for each in spec.get(key) or () if each.get("name") == state.get("name")), {})


def _crash_code(container: Json, ending: Json | None) -> int:
    """0 for an exit that one of the `restartPolicyRules` handles. All their actions restart."""
    if not ending or ending.get("reason") == _TAKEN_ALONG:
        return 0
    code: int = ending.get("exitCode") or 0
    rules = (rule.get("exitCodes") or {} for rule in container.get("restartPolicyRules") or ())
    handled = any(
        codes.get("operator") == ("In" if code in (codes.get("values") or ()) else "NotIn")
        for codes in rules
    )
    return 0 if handled else code
