"""Starts `npusched` by forking a process that has already imported it.

Importing takes a second of CPU, which is more than most commands and daemons use in a test.
A fork is a process like any other: it has its own arguments, output, signals and exit status.
"""

import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from npu_sandbox import processes
from npu_sandbox.errors import SandboxError
from npu_sandbox.product import NPUSCHED

# Each has its own hash seed, and a command takes them in turn. So a daemon that restarts finds
# its sets in another order, as it would in a new interpreter.
SERVERS = 2


class WarmStarts:
    """A `spawn` for a sandbox. The workers of one test run share the folder `marks`."""

    def __init__(self, marks):
        self._marks = marks
        self._servers = {}
        self._starts = Counter()

    def spawn(self, command, stdout, stderr, env=None):
        program, arguments = tuple(command[: len(NPUSCHED)]), command[len(NPUSCHED) :]
        # Forking without exec is unsafe on macOS.
        if program != NPUSCHED or sys.platform != "linux" or self._is_first(arguments[0]):
            return processes.spawn(command, stdout, stderr, env)
        self._starts[arguments[0]] += 1
        server = self._server(self._starts[arguments[0]] % SERVERS)
        return Fork(server, arguments, stdout, stderr, env)

    def close(self):
        for process, requests in self._servers.values():
            requests.close()
            process.wait()

    def _is_first(self, name):
        """A command's first start in a run is a cold one, which shows that its imports work."""
        try:
            (self._marks / f"started-{name}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _server(self, number):
        if number not in self._servers:
            ours, theirs = socket.socketpair()
            command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
            with theirs:
                process = subprocess.Popen(
                    command, stdin=theirs, stdout=subprocess.DEVNULL, start_new_session=True
                )
            self._servers[number] = process, ours
        return self._servers[number][1]


class Fork:
    """As much of `subprocess.Popen` as a sandbox uses."""

    def __init__(self, server, arguments, stdout, stderr, env):
        self.returncode = None
        self._arguments = arguments
        self._lock = threading.Lock()  # a proxy kills daemons from its own threads
        request = {"arguments": arguments, "env": dict(env or os.environ), "folder": os.getcwd()}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(server, [b"+"], [each.fileno() for each in (theirs, stdout, stderr)])
            ours.sendall(f"{json.dumps(request)}\n".encode())
            self._channel = ours.makefile("rb", buffering=0)
        self.pid = self._read_number()

    def poll(self):
        with self._lock:
            if self.returncode is None and select.select([self._channel], [], [], 0)[0]:
                with self._channel:
                    self.returncode = self._read_number()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self._arguments, timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_number(self):
        if not (line := self._channel.readline()):
            raise SandboxError("the fork server has ended: see the captured stderr")
        return int(line)
