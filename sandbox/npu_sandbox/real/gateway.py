"""Makes the nodes' network namespace, and is its only link with the API server.

The namespace has no interface that leads out. The gateway carries two kinds of connection:

- From kubelets and pods to the address of the Service `kubernetes`. These go to the API server.
- From the API server to a kubelet or a pod, as for `kubectl logs`. These arrive as HTTP CONNECT
  requests on a Unix socket in the sandbox's private folder.
"""

import contextlib
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from npu_sandbox.client import Json
from npu_sandbox.real import linux

API_ADDRESS = ("10.96.0.1", 443)


def egress_configuration(door: Path) -> Json:
    """Tells the API server to reach nodes and pods through the Unix socket `door`."""
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(door)}}}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _join(client: socket.socket, server: socket.socket) -> None:
    for end in (client, server):
        if end.family == socket.AF_INET:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=_copy, args=(client, server), daemon=True).start()
    _copy(server, client)


def _to_api_server(client: socket.socket, port: int) -> None:
    with client, contextlib.suppress(OSError), socket.socket() as server:
        server.connect(("127.0.0.1", port))
        _join(client, server)


def _to_node(client: socket.socket) -> None:
    with client, contextlib.suppress(OSError, ValueError), socket.socket() as server:
        with client.makefile("rb", buffering=0) as request:
            _, target, _ = request.readline().decode().split()
            while request.readline().strip():
                pass
        host, port = target.rsplit(":", 1)
        server.connect((host, int(port)))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        _join(client, server)


def _serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    while True:
        threading.Thread(target=handle, args=(listener.accept()[0],), daemon=True).start()


def main(door: str, api_port: str) -> None:
    """A thread keeps the network namespace that its creator had, so each direction has one."""
    outward: list[socket.socket] = []
    listening = threading.Event()

    def serve_outward() -> None:
        listening.wait()
        _serve(outward[0], lambda client: _to_api_server(client, int(api_port)))

    threading.Thread(target=serve_outward, daemon=True).start()
    linux.call("unshare", linux.NEW_NETWORK)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{API_ADDRESS[0]}/32", "dev", "lo"], check=True)
    outward.append(socket.create_server(API_ADDRESS))
    listening.set()
    _serve(socket.create_server(door, family=socket.AF_UNIX), _to_node)


if __name__ == "__main__":
    main(*sys.argv[1:])
