"""Serves the pages on loopback. It has the user's credentials, so nobody else may read it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from npu_cli.dashboard.access import ADDRESS, Access
from npu_cli.dashboard.contact import Contact
from npu_cli.dashboard.pages import Page, Pages
from npu_cli.dashboard.readings import Readings
from npu_cli.dashboard.rendering import STATIC, render
from npu_cli.installation import load_cache
from npu_cli.views.booked import paused
from npu_cli.views.source import absent_daemons
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Api, ApiError
from npu_cluster.kube.errors import ListenError
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger.shelf import Shelf

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def serve(api: Api, config: Path | None, port: int, ready: Callable[[str], None]) -> None:
    """Runs until it is cancelled. `ready` gets the page's address."""
    cache = await load_cache(api, config)
    access, contact = Access(), Contact(api, cache)
    application = _application(api, cache, access, contact)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, ADDRESS, port).start()
        except OSError as error:
            raise ListenError(
                f"cannot listen on {ADDRESS}:{port}: {error.strerror}. Pass another --port."
            ) from error
        ready(f"http://{ADDRESS}:{runner.addresses[0][1]}/?token={quote(access.token, safe='')}")
        await asyncio.gather(cache.run(), contact.run())
    finally:
        await asyncio.shield(runner.cleanup())


def _application(
    api: Api, cache: ClusterCache, access: Access, contact: Contact
) -> web.Application:
    def respond(page: Page) -> web.Response:
        frame = {
            "root": access.root,
            "server": api.host,
            "now": cache.clock.now(),
            "problem": contact.problem,
            # While the cluster cannot be read, a daemon's silence says nothing about it.
            "absent_daemons": {} if contact.problem else absent_daemons(cache),
            "paused": paused(cache),
            "cluster": None,
            "reading": None,
        }
        text = render(page.template, **frame | page.values)
        return web.Response(text=text, status=page.status, content_type="text/html")

    def showing(page: Callable[[web.Request], Awaitable[Page]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            began = time.thread_time()
            response = respond(await page(request))
            response.headers["Server-Timing"] = f"cpu;dur={1000 * (time.thread_time() - began):.0f}"
            return response

        return handle

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if refusal := access.refusal(request):
            return web.Response(status=403, text=f"{refusal}\n", headers=HEADERS)
        response: web.StreamResponse
        try:
            response = await handler(request)
        except web.HTTPClientError as error:
            values = {"title": error.reason, "message": error.text}
            response = respond(Page("error.html", values, error.status))
        except (ApiError, StateError) as error:
            values = {"title": "The cluster cannot be read", "message": str(error)}
            response = respond(Page("error.html", values, 502))
        response.headers.update(HEADERS)
        access.remember(request, response)
        return response

    pages = Pages(cache, Readings(Shelf(api, cache.settings.namespace), cache.clock))
    application = web.Application(middlewares=[guard])
    # Links lead under the cookie's root. An address with the token needs no root.
    for root in (access.root, "/"):
        application.add_routes(
            [
                web.get(root, showing(pages.map)),
                web.get(root + "nodes/{name}", showing(pages.node)),
                web.get(root + "queues", showing(pages.queues)),
                web.get(root + "jobs", showing(pages.jobs)),
                web.get(root + "jobs/{name:.+}", showing(pages.job)),
                web.get(root + "report", showing(pages.report)),
                web.get(root + "report.csv", pages.report_csv),
                web.static(root + "static", STATIC),
            ]
        )
    return application
