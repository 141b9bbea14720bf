"""A loopback HTTPS proxy that disturbs one daemon's traffic to the sandbox's API server."""

import contextlib
import http.client
import json
import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WRITES = "POST|PUT|PATCH|DELETE"
_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "date", "server"}


@dataclass
class Rule:
    """Applies to `times` matching requests (None: all), starting with the `nth`."""

    action: str
    method: str = WRITES
    path: str = ""
    nth: int = 1
    times: int | None = 1
    status: int = 0
    callback: Callable = lambda: None
    seen: int = 0
    hits: int = 0
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        """End the rule, and let the requests that it stalled go on."""
        self.released.set()

    def takes(self, method, path):
        if self.released.is_set() or not re.fullmatch(self.method, method):
            return False
        # Events and Leases would make "the Nth write" a matter of timing.
        if not re.search(self.path or r"^(?!.*/(events|leases)\b)", path):
            return False
        self.seen += 1
        due = self.seen >= self.nth and (self.times is None or self.hits < self.times)
        self.hits += due
        return due


class Proxy:
    """Rules take `method` and `path` (regular expressions), `nth` and `times`.

    By default a rule hits the next write, Events and Leases aside. Wait on `rule.hits`.
    `requests` lists every (method, path), and `writes` those that the default would match.
    """

    def __init__(self, plane, api):
        self.api = api
        self.requests = []
        self.rules = []
        self.audible = threading.Event()
        self.audible.set()
        self.generation = 0
        self._lock = threading.Lock()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)
        self._server = server = _Server(("127.0.0.1", 0), _Handler)
        server.proxy = self
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{server.server_port}"
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{server.server_port}", self.url)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def writes(self):
        return [request for request in self.requests if Rule("count").takes(*request)]

    def refuse(self, status, **match):
        """Answer with an error such as 429 or 403, without asking the API server."""
        return self._add(Rule("refuse", status=status, **match))

    def lose_reply(self, **match):
        """Let the request take effect, then drop the connection."""
        return self._add(Rule("after", **match))

    def stall(self, **match):
        """Hold the request back until `rule.release()`."""
        return self._add(Rule("stall", **match))

    def kill_before(self, daemon, **match):
        """kill -9 the daemon; the request is never stored."""
        return self._add(Rule("before", callback=daemon.kill, **match))

    def kill_after(self, daemon, **match):
        """kill -9 the daemon once the request is stored, before it hears so."""
        return self._add(Rule("after", callback=daemon.kill, **match))

    def silence_watches(self):
        """Keep all watches open but deliver nothing, until `restore()`."""
        self.audible.clear()

    def abandon_watches(self):
        """The watches open now never deliver again, as after a lost NAT entry. New ones work."""
        self.generation += 1

    def restore(self):
        self.audible.set()
        for rule in self.rules:
            rule.release()

    def close(self):
        self.restore()
        self._server.shutdown()
        self._server.server_close()

    def rule_for(self, method, path):
        with self._lock:
            self.requests.append((method, path))
            return next((rule for rule in self.rules if rule.takes(method, path)), Rule("pass"))

    def _add(self, rule):
        self.rules.append(rule)
        return rule


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.upstream = self.server.proxy.api.connect()
        self.upstream.timeout = None
        with contextlib.closing(self.upstream):
            try:
                super().handle()
            except (OSError, http.client.HTTPException):
                return  # either side may be killed at any moment

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rule = self.server.proxy.rule_for(self.command, self.path)
        if rule.action == "refuse":
            return self.refuse(rule.status)
        if rule.action == "stall":
            rule.released.wait()
        if rule.action != "before":
            headers = {k: v for k, v in self.headers.items() if k.lower() not in _HOP_HEADERS}
            self.upstream.request(self.command, self.path, body or None, headers)
            reply = self.upstream.getresponse()
            if rule.action != "after":
                return self.copy(reply)
        rule.callback()
        self.close_connection = True
        return None

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def refuse(self, code):
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
        reason = http.client.responses[code].replace(" ", "")
        body = json.dumps({**status, "reason": reason, "message": "injected by the test"}).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if code == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def copy(self, reply):
        proxy = self.server.proxy
        generation = proxy.generation
        watching = re.search(r"[?&]watch=(1|true)", self.path, re.IGNORECASE)
        self.send_response(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while True:
            chunk = reply.read1(65536)
            if watching:
                proxy.audible.wait()
                if generation != proxy.generation:
                    self.rfile.read()  # until the client gives up
                    self.close_connection = True
                    return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if not chunk:
                reply.close()
                return
