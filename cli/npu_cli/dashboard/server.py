"""Serves the pages on loopback. It has the user's credentials, so no other site may read it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from npu_cli.dashboard.pages import Page, Pages
from npu_cli.dashboard.rendering import STATIC, render
from npu_cli.installation import load_cache
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.kube.errors import ListenError
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger.shelf import Shelf

ADDRESS = "127.0.0.1"
# With any port, since a tunnel may change it.
OWN_NAMES = (ADDRESS, "localhost", "[::1]")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def serve(api: Api, config: Path | None, port: int, ready: Callable[[str], None]) -> None:
    """Runs until it is cancelled. `ready` gets the page's address."""
    cache = await load_cache(api, config)
    runner = web.AppRunner(_application(api, cache), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, ADDRESS, port).start()
        except OSError as error:
            raise ListenError(
                f"cannot listen on {ADDRESS}:{port}: {error.strerror}. Pass another --port."
            ) from error
        ready(f"http://{ADDRESS}:{runner.addresses[0][1]}/")
        await cache.run()
    finally:
        await asyncio.shield(runner.cleanup())


def _application(api: Api, cache: ClusterCache) -> web.Application:
    def respond(page: Page, status: int = 200) -> web.Response:
        template, values = page
        frame = {"server": api.host, "problem": cache.not_ready_reason(), "now": cache.clock.now()}
        text = render(template, **frame, **values)
        return web.Response(text=text, status=status, content_type="text/html")

    def showing(page: Callable[[web.Request], Awaitable[Page]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return respond(await page(request))

        return handle

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse
        try:
            if _is_own(request.headers.get("Host", "")):
                response = await handler(request)
            else:
                response = web.Response(status=403, text=f"Open this page as {ADDRESS}.\n")
        except web.HTTPClientError as error:
            values = {"title": error.reason, "message": error.text}
            response = respond(("error.html", values), error.status)
        except (ApiError, StateError) as error:
            values = {"title": "The ledger cannot be read", "message": str(error)}
            response = respond(("error.html", values), 502)
        response.headers.update(HEADERS)
        return response

    pages = Pages(cache, Shelf(api, cache.settings.namespace))
    application = web.Application(middlewares=[guard])
    application.add_routes(
        [
            web.get("/", showing(pages.map)),
            web.get("/nodes/{name}", showing(pages.node)),
            web.get("/queues", showing(pages.queues)),
            web.get("/jobs", showing(pages.jobs)),
            web.get("/jobs/{name:.+}", showing(pages.job)),
            web.get("/report", showing(pages.report)),
            web.static("/static", STATIC),
        ]
    )
    return application


def _is_own(host: str) -> bool:
    """A site whose name resolves to this machine would otherwise count as this page's origin."""
    name, _, port = host.lower().rpartition(":")
    return (name if port.isdecimal() else host.lower()) in OWN_NAMES
