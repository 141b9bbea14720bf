"""Text for Events, logs and terminals."""

import time


def printable(text: str) -> str:
    """Keeps users' text harmless."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def utc(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(when))
