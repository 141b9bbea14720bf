"""Imports the product once, then forks a run of `npusched` for each request.

Its stdin is a socket. A request is one byte with three descriptors: a channel, stdout and stderr.
The channel brings a line of JSON, and takes back two lines: the process id and the exit status.
"""

import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

PACKAGES = ("npu_core", "npu_cluster", "npu_extender", "npu_operator", "npu_cli")
# The product imports these only once it needs them.
LIBRARIES = ("kubernetes.aio.client.rest", "kubernetes.aio.config", "uvloop")


def preload():
    gc.disable()
    for name in LIBRARIES:
        import_module(name)
    for package in PACKAGES:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not module.name.endswith(".__main__"):
                import_module(module.name)
    assert threading.active_count() == 1, "an import started a thread, which a fork would lose"
    gc.freeze()  # or each child would copy every page as it looked for garbage
    gc.enable()


def serve(requests):
    """Returns only in a child, with its descriptors."""
    channels = {}

    def reap():
        for pid in list(channels):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with suppress(OSError), open(channels.pop(pid), "w") as channel:
                    print(os.waitstatus_to_exitcode(status), file=channel)

    # Children are reaped between requests, so that none ends before it is listed.
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            reap()
            continue
        if not (descriptors := socket.recv_fds(requests, 1, 3)[1]):
            os._exit(0)
        if not (pid := os.fork()):
            break
        channels[pid], *outputs = descriptors
        for each in outputs:
            os.close(each)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for each in (woken.detach(), waker.detach(), *channels.values()):
        os.close(each)
    return descriptors


def become(channel, stdout, stderr):
    """Take on what a new process would have been given."""
    os.setsid()
    with socket.socket(fileno=channel) as caller, caller.makefile() as lines:
        request = json.loads(lines.readline())
        caller.sendall(b"%d\n" % os.getpid())
    for number, given in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(given, number)
        os.close(given)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]


if __name__ == "__main__":
    preload()
    with socket.socket(fileno=os.dup(0)) as requests:
        descriptors = serve(requests)
    become(*descriptors)
    runpy.run_module("npu_cli", run_name="__main__", alter_sys=True)
