"""HTTP around the verbs. No request, however malformed, takes the daemon down."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import orjson
from aiohttp import web

from npu_cluster.kube.api import ApiError
from npu_cluster.kube.errors import ListenError
from npu_extender.http.protocol import BadRequest, Bind, Busy, Model, Offer, parse
from npu_extender.http.verbs import Verbs
from npu_extender.metrics import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MutualTls:
    certificate: Path
    key: Path
    client_ca: Path

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The kubelet's probes carry no certificate, so the verbs check for one themselves.
        context.verify_mode = ssl.CERT_OPTIONAL
        try:
            context.load_cert_chain(self.certificate, self.key)
            context.load_verify_locations(self.client_ca)
        except OSError as error:
            raise ListenError(
                f"cannot load {self.certificate}, {self.key} and {self.client_ca}: {error}. "
                "Pass PEM files to --tls-cert, --tls-key and --tls-client-ca."
            ) from None
        return context


def verb_routes(verbs: Verbs, metrics: Metrics, max_body: int) -> list[web.RouteDef]:
    def route(
        verb: str, model: type[Model], answer: Callable[[Model], Awaitable[object]]
    ) -> web.RouteDef:
        timer = metrics.verbs.labels(verb)

        async def handle(request: web.Request) -> web.Response:
            if request.secure and not request.get_extra_info("peercert"):
                return _error(403, "a client certificate is required")
            try:
                if (request.content_length or 0) > max_body:
                    raise web.HTTPRequestEntityTooLarge(max_body, request.content_length or 0)
                with timer.time():
                    return _json(200, await answer(parse(model, await request.read())))
            except web.HTTPRequestEntityTooLarge:
                return _error(413, f"the body is over {max_body} bytes (limits.bodyBytes)")
            except (BadRequest, ConnectionError) as error:
                return _error(400, f"bad {verb} request: {error}")
            except (Busy, ApiError) as error:
                # `prioritize` has no field for an error. kube-scheduler ignores its failures.
                return _error(503 if verb == "prioritize" else 200, str(error))
            except Exception as error:
                log.exception("%s failed", verb)
                return _error(500, f"internal error in {verb}: {error!r}")

        return web.post(f"/{verb}", handle)

    return [
        route("filter", Offer, verbs.filter),
        route("prioritize", Offer, verbs.prioritize),
        route("bind", Bind, verbs.bind),
    ]


def _json(status: int, value: object) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")


def _error(status: int, message: str) -> web.Response:
    return _json(status, {"Error": message})
