"""Times as people type and read them."""

from contextlib import suppress
from datetime import UTC, datetime

from npu_core.options import LabelReader, quoted

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


class ChoiceError(ValueError):
    """The message follows the option's name."""


def read_moment(text: str, now: float, *, ahead: bool = False) -> float:
    """So long ago, or so far `ahead`, or a date. One that names no time zone is in UTC."""
    given = text.strip().removeprefix("+") if ahead else text.strip()
    # A bare number could be seconds from now, a Unix time or a date.
    if not given.isdigit():
        if seconds := LabelReader({"": given}).duration(""):
            return now + seconds if ahead else now - seconds
        with suppress(ValueError, OverflowError):
            when = datetime.fromisoformat(given)
            return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    raise ChoiceError(
        f"{quoted(text)} is not a time: use 90m, 12h, 30d, 2026-11-01 or 2026-11-01T08:00+08:00."
    )


def rfc3339(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def length(seconds: float) -> str:
    """Such as `3.2 h`."""
    unit, size = next(((u, size) for u, size in _UNITS if seconds >= 1.5 * size), ("s", 1))
    amount = seconds / size
    return f"{round(amount, 1 if amount < 10 else 0):g} {unit}"
