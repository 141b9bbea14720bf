import asyncio

import pytest

from npu_cluster.kube.api import ApiError
from npu_cluster.kube.retry import retry

# The statuses that successive calls fail with, the options, the outcome, and the pauses.
CASES = {
    "pauses double, up to a limit": ([500] * 4, {"longest": 5}, "done", [1, 2, 4, 5]),
    "attempts run out": ([500, 501, 502], {"attempts": 2}, 501, [1]),
    "a lasting error is raised": ([409, 403], {"when": lambda e: e.status == 409}, 403, [1]),
}


@pytest.mark.parametrize(("statuses", "how", "outcome", "pauses"), CASES.values(), ids=list(CASES))
def test_retry(monkeypatch, caplog, statuses, how, outcome, pauses):
    slept, left = [], list(statuses)

    async def call():
        if left:
            raise ApiError(left.pop(0), "refused")
        return "done"

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    try:
        result = asyncio.run(retry(call, ApiError, first=1, doing="call", **how))
    except ApiError as error:
        result = error.status
    assert (result, slept) == (outcome, pauses)
    assert caplog.messages == ["cannot call, retrying: refused"]
