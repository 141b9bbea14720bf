"""`reset-config-<job>` and `fault-config-<job>`, which the agents inside a job's pods read."""

from collections.abc import Mapping, Sequence
from typing import Any

from npu_core.huawei.wire import check_code, compact, read_object

RESET_KEY = "reset.json"
_RESTART_TYPE = "restartType"
_BLANK = {
    "RankList": [],
    "UpdateTime": 0,
    "RetryTime": 0,
    "FaultFlushing": False,
    "GracefulExit": 0,
}


def with_graceful_exit(data: Mapping[str, str], on: bool) -> dict[str, str]:
    reset = _read_reset(data)
    if reset["GracefulExit"] == int(on):
        return dict(data)
    kept = {key: value for key, value in data.items() if key != _RESTART_TYPE}
    return _write_reset(kept, reset | {"GracefulExit": int(on)})


def generation(uids: Sequence[str]) -> str:
    """Names a set of pods, and two of them, by which to tell later whether any survived."""
    return f"{check_code(','.join(uids))[:16]},{uids[0]},{uids[-1]}"


def with_new_pods(
    data: Mapping[str, str], previous: str, uids: Sequence[str], now: float
) -> dict[str, str]:
    """`previous` is the generation last announced, which keeps a repeat from counting twice."""
    adopted = not previous and _RESTART_TYPE in data
    if adopted or previous == generation(uids):
        return dict(data)
    reset = _read_reset(data)
    survivors = not set(previous.split(",")).isdisjoint(uids)
    count = reset["RetryTime"] if isinstance(reset["RetryTime"], int) else 0
    reset |= {"RankList": [], "UpdateTime": int(now), "RetryTime": count + 1 if survivors else 0}
    return _write_reset({**data, _RESTART_TYPE: "podReschedule"}, reset)


def with_fault_ranks(data: Mapping[str, str], ranks: Sequence[int], at: float) -> dict[str, str]:
    """The device plugin writes a newer format under the same key, and that is never replaced."""
    if "FaultRank" in read_object(data.get("fault-npus")):
        return dict(data)
    text = compact({"FaultRankIds": [str(rank) for rank in ranks], "CreatTime": int(at)})
    return {**data, "fault-npus": text, "checkCode": check_code(text)}


def _read_reset(data: Mapping[str, str]) -> dict[str, Any]:
    return _BLANK | read_object(data.get(RESET_KEY))


def _write_reset(data: Mapping[str, str], reset: Mapping[str, Any]) -> dict[str, str]:
    text = compact(reset)
    return {**data, RESET_KEY: text, "checkCode": check_code(text)}
