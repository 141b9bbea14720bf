"""Child processes that can be stopped, killed and restarted one by one, and never linger."""

import atexit
import contextlib
import io
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from npu_sandbox.errors import SandboxError

_port_holders = ExitStack()
atexit.register(_port_holders.close)


def free_port() -> int:
    """A port stays bound here, or any connection could take it while its owner restarts.

    Its owner can still listen on it, since servers set SO_REUSEADDR too.
    """
    holder = _port_holders.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port: int = holder.getsockname()[1]
    return port


def exit_on_signals() -> None:
    """Turn SIGTERM and SIGHUP into exceptions, so that clean-up runs as it does on Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def spawn(
    command: list[str], stdout: IO[bytes], stderr: IO[bytes], env: Mapping[str, str] | None
) -> subprocess.Popen[bytes]:
    """Start a program in a session of its own."""
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        env=env,
        start_new_session=True,
    )


Spawn = Callable[
    [list[str], IO[bytes], IO[bytes], Mapping[str, str] | None], subprocess.Popen[bytes]
]


class Process:
    """One program. Its log is appended to across restarts."""

    def __init__(
        self, name: str, log: Path, tell_reaper: Callable[[str], None], spawn: Spawn
    ) -> None:
        self.name = name
        self.log = log
        self.command: Sequence[object] = ()
        self.probe: Callable[[], object] = lambda: True
        self._tell_reaper = tell_reaper
        self._spawn = spawn
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def died(self) -> bool:
        """Whether it ended without being asked to."""
        child = self._child
        return child is not None and child.poll() is not None and child is self._child

    def start(self, wait: bool = True) -> None:
        if not self.running:
            self.kill()
            with self.log.open("ab") as log:
                try:
                    self._child = self._spawn([str(word) for word in self.command], log, log, None)
                except OSError as error:
                    raise SandboxError(f"cannot start {self.name}: {error}") from None
            self._tell_reaper(f"+{self._child.pid}")
        if wait:
            self.wait_ready()

    def wait_ready(self, timeout: float = 90) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            if not self.running:
                raise SandboxError(f"{self.name} exited while starting:\n{self.tail()}")
            with contextlib.suppress(OSError, SandboxError):
                if self.probe():
                    return
            time.sleep(0.05)
        raise SandboxError(f"{self.name} was not ready after {timeout:g} s:\n{self.tail()}")

    def send(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def stop(self, timeout: float = 15) -> int | None:
        """SIGTERM, then SIGKILL after `timeout`. Returns the exit status."""
        return self._end(signal.SIGTERM, timeout)

    def kill(self) -> None:
        self._end(signal.SIGKILL, 15)

    def restart(self) -> None:
        self.kill()
        self.start()

    def tail(self, lines: int = 20) -> str:
        if not self.log.exists():
            return ""
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def _end(self, number: signal.Signals, timeout: float) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        child.send_signal(number)
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        self._tell_reaper(f"-{child.pid}")
        return child.returncode


class Processes:
    """Every process of one sandbox, by name."""

    def __init__(self, logs: Path, spawn: Spawn = spawn) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.logs = logs
        self._spawn = spawn
        self.all: dict[str, Process] = {}
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def define(
        self, name: str, command: Sequence[object], probe: Callable[[], object] = lambda: True
    ) -> Process:
        """Set what the next start runs; a running process is left alone."""
        if name not in self.all:
            self.all[name] = Process(
                name, self.logs / f"{name}.log", self._tell_reaper, self._spawn
            )
        process = self.all[name]
        process.command, process.probe = command, probe
        return process

    def run(
        self, command: Sequence[object], env: Mapping[str, str] | None = None, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end, and return what it printed."""
        words = [str(word) for word in command]
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            child = self._spawn(words, stdout, stderr, env)
            self._tell_reaper(f"+{child.pid}")
            try:
                child.wait(timeout)
            finally:
                child.kill()
                status = child.wait()
                self._tell_reaper(f"-{child.pid}")
            return subprocess.CompletedProcess(words, status, _text(stdout), _text(stderr))

    def close(self) -> None:
        """Nothing here has state worth a graceful stop."""
        try:
            for process in reversed(self.all.values()):
                process.kill()
        finally:
            self._reaper.communicate()

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.write(f"{line}\n".encode())


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return io.TextIOWrapper(io.BytesIO(file.read())).read()
