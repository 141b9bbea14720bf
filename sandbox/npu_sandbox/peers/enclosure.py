"""Runs a program much as a pod would: `python enclosure.py ROOT PEER API_PORT HOOK_PORT ARGV...`.

Several controllers listen on every address at a fixed port, and read or write fixed paths. So
each gets a root folder of its own, and a network that has only loopback. Two relays cross that
border: one out to the API server, and one in to the program's webhooks. A HOOK_PORT of 0 says
that the program opens no port, and then it stays on our network. It needs Linux with user
namespaces, but not root.
"""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

API_PORT = 6443
WEBHOOK_PORT = 9443
PEER_FOLDER = "/peer"

_NEW_USERS, _NEW_MOUNTS, _NEW_NETWORK = 0x10000000, 0x20000, 0x40000000
_BIND_RECURSIVELY = 0x5000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SYSTEM_FOLDERS = ("/dev", "/proc", "/lib", "/lib64")


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _connect(client: socket.socket, port: int) -> None:
    with client, contextlib.suppress(OSError), socket.socket() as server:
        server.connect(("127.0.0.1", port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_copy, args=(client, server), daemon=True).start()
        _copy(server, client)


def _fork_relay(listener: Callable[[], socket.socket], port: int) -> None:
    """A socket stays in the network where it was made, so the listener can be on the far side."""

    def serve() -> None:
        door = listener()
        while True:
            threading.Thread(target=_connect, args=(door.accept()[0], port), daemon=True).start()

    parent_gone, parent_alive = os.pipe()
    if os.fork():
        os.set_inheritable(parent_alive, True)
        return
    os.close(parent_alive)
    threading.Thread(target=serve, daemon=True).start()
    os.read(parent_gone, 1)
    os._exit(0)


def _leave_host(namespaces: int) -> None:
    user, group = os.getuid(), os.getgid()
    _libc("unshare", _NEW_USERS | _NEW_MOUNTS | namespaces)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _enter(root: str, peer: str) -> None:
    mounts = {path: path for path in _SYSTEM_FOLDERS if os.path.exists(path)}
    for inside, outside in (mounts | {PEER_FOLDER: peer}).items():
        os.makedirs(root + inside, exist_ok=True)
        target = os.fsencode(root + inside)
        _libc("mount", os.fsencode(outside), target, None, _BIND_RECURSIVELY, None)
    os.chroot(root)
    os.chdir("/")


def _leave_network(api_port: int, hook_port: int) -> None:
    hooks = socket.create_server(("127.0.0.1", hook_port))
    outside, inside = socket.socketpair()
    _fork_relay(lambda: socket.socket(fileno=socket.recv_fds(outside, 1, 1)[1][0]), api_port)
    _leave_host(_NEW_NETWORK)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    api = socket.create_server(("127.0.0.1", API_PORT))
    socket.send_fds(inside, [b"."], [api.fileno()])
    _fork_relay(lambda: hooks, WEBHOOK_PORT)


def main(root: str, peer: str, api_port: str, hook_port: str, *command: str) -> None:
    if int(hook_port):
        _leave_network(int(api_port), int(hook_port))
    else:
        _leave_host(0)
    _enter(root, peer)
    environment = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(API_PORT) if int(hook_port) else api_port,
        "POD_IP": "127.0.0.1",
    }
    os.execve(command[0], command, environment)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"cannot run it in namespaces of its own: {error}")
