"""Failures that a person can act on, shown without a traceback."""


class SandboxError(Exception):
    """The sandbox could not do what was asked; the message says why."""


class ApiError(SandboxError):
    """A server answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
