"""The operator as kopf sees it: login, start, stop, liveness, and the ConfigMaps that it keeps.

Pods, workloads and health reports come through the cache instead. Decisions need its
list-and-replace view anyway, and kopf would decode each of those objects a second time.

There are no kopf timers. Each puts a finalizer on its object, so that a node, a job or our own
namespace could not be deleted while the operator is down.
"""

import asyncio
import itertools
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import kopf

from npu_cluster.kube.api import Api
from npu_operator.leader import Operator
from npu_operator.publishing.publisher import PUBLISHED_LABEL

registry = kopf.OperatorRegistry()


@dataclass
class Memo:
    api: Api
    operator: Operator
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)


def kopf_settings(watch_timeout: int) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need to watch namespaces and CRDs
    settings.networking.error_backoffs = itertools.repeat(2.0)  # outlast any outage
    settings.watching.server_timeout = watch_timeout
    settings.watching.client_timeout = watch_timeout + 5
    settings.watching.label_selectors["", "v1", "configmaps"] = PUBLISHED_LABEL
    return settings


@kopf.on.login(registry=registry, backoff=2)
async def login(memo: Any, **_: Any) -> kopf.AiohttpSession:
    """Share our client's login. kopf closes the session after a 401, and calls this again."""
    credentials = memo.api.credentials
    current = await credentials.current()

    async def send(
        request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = current.server_name
        response = await handler(request)
        if response.status == 401:
            credentials.note_refusal(current)
        return response

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=current.tls),
        headers=current.headers,
        proxy=current.proxy,
        middlewares=(send,),
    )
    return kopf.AiohttpSession(server=current.host, aiohttp_session=session)


@kopf.on.startup(registry=registry)
async def start(memo: Any, **_: Any) -> None:
    task = asyncio.create_task(memo.operator.run())
    task.add_done_callback(lambda _: memo.stop.set())
    memo.tasks.append(task)


@kopf.on.cleanup(registry=registry)
async def stop(memo: Any, **_: Any) -> None:
    """Work can be cut off anywhere: it was persisted first, and the next leader resumes it."""
    for task in memo.tasks:
        task.cancel()
    await asyncio.gather(*memo.tasks, return_exceptions=True)


@kopf.on.probe(registry=registry)
async def leading(memo: Any, **_: Any) -> bool:
    return bool(memo.operator.leading)


@kopf.on.event("", "v1", "configmaps", registry=registry)
async def config_map_changed(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    """Someone may have edited what Ascend Operator relies on, or asked to lift a quarantine."""
    meta = event["object"]["metadata"]
    version = None if event["type"] == "DELETED" else meta.get("resourceVersion")
    for config_map in memo.operator.config_maps:
        if config_map.name == meta["name"] and config_map.version != version:
            config_map.touch()
