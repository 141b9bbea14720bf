"""A throw-away sandbox with a time limit, which leaves no process behind."""

import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.timeline import Timeline
from npu_sandbox.sandbox import Sandbox


@contextmanager
def session(logs: Path | None = None) -> Iterator[tuple[Sandbox, Timeline]]:
    """`logs` gets a copy of every process's log."""
    with tempfile.TemporaryDirectory(prefix="npusched-bench-") as folder:
        try:
            with Sandbox(Path(folder)) as sandbox, closing(Timeline(sandbox.api.endpoint)) as seen:
                yield sandbox, seen
        finally:
            if logs:
                shutil.copytree(Path(folder, "logs"), logs, dirs_exist_ok=True)


def limit_time(seconds: int) -> None:
    def expire(*_: object) -> None:
        # Not an Exception, so that no retry loop swallows it.
        raise SystemExit(f"stopped at the time limit of {seconds} s")

    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
