"""Many requests over a few connections, since a TLS handshake costs more than most requests."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from npu_cluster.kube.api import ApiError

T = TypeVar("T")


async def each(
    items: Iterable[T], call: Callable[[T], Awaitable[object]], *, at_once: int
) -> dict[T, ApiError]:
    """Returns the failures, so that one item that fails does not spare the others."""
    queue, errors = iter(items), {}

    async def work() -> None:
        for item in queue:
            try:
                await call(item)
            except ApiError as error:
                errors[item] = error

    await asyncio.gather(*(work() for _ in range(at_once)))
    return errors
