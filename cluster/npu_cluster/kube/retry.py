"""The one place where a failed call is tried again."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


async def retry(
    call: Callable[[], Awaitable[T]],
    errors: type[E] | tuple[type[E], ...],
    *,
    when: Callable[[E], bool] = lambda _: True,
    attempts: int | None = None,
    first: float = 0.1,
    longest: float = 2.0,
    doing: str | None = None,
    failed: Callable[[E], None] = lambda _: None,
) -> T:
    """Return the call's first result, pausing `first` seconds and then twice as long each time.

    A pause is never shorter than the error's `retry_after`, if it has one.
    An error is raised if `when` rejects it or the attempts are used up; there is no limit by
    default. Any other goes to `failed`, and is logged as "cannot <doing>" unless it is a repeat.
    """
    pause, logged, count = first, None, itertools.count(1)
    while True:
        try:
            return await call()
        except errors as error:
            if next(count) == attempts or not when(error):
                raise
            failed(error)
            if doing and str(error) != logged:
                log.warning("cannot %s, retrying: %s", doing, logged := str(error))
            asked = getattr(error, "retry_after", 0.0)
        await asyncio.sleep(max(pause, asked))
        pause = min(2 * pause, longest)
