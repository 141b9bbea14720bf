"""Keeps users' text harmless in Events, logs and terminals."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
