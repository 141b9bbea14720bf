"""What each address shows."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from aiohttp import web

from npu_cli.accounting.incidents import Histories
from npu_cli.accounting.periods import ChoiceError, read_moment
from npu_cli.accounting.report import NO_LEDGER, read_grouping, report
from npu_cli.dashboard.chip_map import COLOURINGS, chip_map, node_detail
from npu_cli.dashboard.cluster import STATES, Cluster
from npu_cli.dashboard.timeline import timeline
from npu_cli.views.explanation import explanation
from npu_cli.views.node_view import conditions
from npu_cli.views.queue_view import queue_view
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import ApiError, Json
from npu_cluster.store.documents import StateError
from npu_cluster.store.ledger.shelf import Shelf
from npu_core.ledger.entries import Entry, Interruption, Ledger, Run

T = TypeVar("T")
Page = tuple[str, Json]  # a template, and its values

LISTED_JOBS = 300
INCIDENTS_SINCE = "30d"
# What was made of the ledger is kept for this many times as long as it took to make.
KEEP_FACTOR = 20


class Pages:
    def __init__(self, cache: ClusterCache, shelf: Shelf) -> None:
        self._cache, self._shelf = cache, shelf
        self._kept: dict[object, tuple[float, Any]] = {}
        self._reading = asyncio.Lock()

    async def map(self, request: web.Request) -> Page:
        within, colouring = request.query.getall("in", []), request.query.get("colour", "health")
        if colouring not in COLOURINGS:
            raise web.HTTPBadRequest(text=f"Colour by one of: {', '.join(COLOURINGS)}.")
        view = chip_map(cluster := self._cluster(), within, colouring)
        if within and not view["groups"]:
            raise web.HTTPNotFound(text=f"There is no NPU node in {' / '.join(within)}.")
        return "map.html", {"cluster": cluster, "map": view, "within": within, "colour": colouring}

    async def node(self, request: web.Request) -> Page:
        name, (histories, problem) = request.match_info["name"], await self._histories()
        if not (node := node_detail(self._cluster(), name)):
            raise web.HTTPNotFound(text=f"There is no NPU node called {name}.")
        jobs = (histories.of(job, node=name) for job in histories.troubled)
        incidents = [(job, incident) for job in jobs for incident in job["incidents"]]
        incidents.sort(key=lambda pair: -pair[1]["detected"])
        values = {"node": node, "conditions": list(conditions(node)), "incidents": incidents}
        return "node.html", values | {"ledger_problem": problem}

    async def queues(self, _: web.Request) -> Page:
        cluster = self._cluster()
        view = queue_view(self._cache, cluster.source)
        estimates = {
            each["job"]: start and datetime.fromisoformat(start).timestamp()
            for each in view["waiting"]
            for start in [each["estimatedStart"]]
        }
        return "queues.html", {"cluster": cluster, **view, "timeline": timeline(cluster, estimates)}

    async def jobs(self, request: web.Request) -> Page:
        text, state = request.query.get("find", "").strip(), request.query.get("state", "")
        every = self._cluster().jobs.values()
        found = [job for job in every if text.lower() in f"{job.name} {job.queue}".lower()]
        counts = {each: sum(job.state == each for job in found) for each in STATES}
        chosen = [job for job in found if state in ("", job.state)]
        listed = {"jobs": chosen[:LISTED_JOBS], "more": max(len(chosen) - LISTED_JOBS, 0)}
        return "jobs.html", listed | {"counts": counts, "find": text, "state": state}

    async def job(self, request: web.Request) -> Page:
        name, (histories, problem) = request.match_info["name"], await self._histories()
        cluster = self._cluster()
        values: Json = {"name": name, "ledger_problem": problem, "job": None}
        if found := next((j for j in cluster.jobs.values() if name in (j.name, j.id)), None):
            why = explanation(self._cache, cluster.gangs[found.id], cluster.source)
            values |= {"name": found.name, "job": found, "why": why}
        namesakes = (i for i, n in histories.names.items() if name in (i, f"{i.split('/')[0]}/{n}"))
        if not (known := [found.id] if found else list(namesakes)):
            raise web.HTTPNotFound(text=f"There is no NPU job called {name}.")
        jobs = [histories.of(job) for job in known if job in histories.names]
        return "job.html", values | {"incidents": [(j, i) for j in jobs for i in j["incidents"]]}

    async def report(self, request: web.Request) -> Page:
        since, by = request.query.get("since", "30d"), request.query.get("by", "queue")
        try:
            grouping, start = read_grouping(by), read_moment(since, self._cache.clock.now())
        except ChoiceError as error:
            raise web.HTTPBadRequest(text=str(error)) from None

        def view(ledger: Ledger) -> Json:
            made = report(ledger, start, ledger.until, grouping)
            return made | {"notes": [*self._shelf.problems, *made["notes"]]}

        made = await self._from_ledger((since, by), start, view)
        return "report.html", {"report": made, "since": since, "by": by, "absent": NO_LEDGER}

    def _cluster(self) -> Cluster:
        return Cluster(self._cache, self._cache.clock.now())

    async def _histories(self) -> tuple[Histories, str | None]:
        """Living jobs' incidents are shown even if the ledger cannot be read."""

        def of_jobs(ledger: Ledger) -> list[Entry]:
            return [entry for entry in ledger.entries if isinstance(entry, Run | Interruption)]

        entries, problem = None, self._cache.not_ready_reason()
        try:
            since = read_moment(INCIDENTS_SINCE, self._cache.clock.now())
            entries = None if problem else await self._from_ledger("jobs", since, of_jobs)
        except (ApiError, StateError) as error:
            problem = str(error)
        return Histories(self._cache, entries or (), self._cache.clock.now()), problem

    async def _from_ledger(
        self, key: object, since: float, make: Callable[[Ledger], T]
    ) -> T | None:
        async with self._reading:
            began = time.monotonic()
            self._kept = {k: kept for k, kept in self._kept.items() if kept[0] > began}
            if key not in self._kept:
                ledger = await self._shelf.read(since, self._cache.clock.now())
                made = await asyncio.to_thread(make, ledger) if ledger else None
                self._kept[key] = began + KEEP_FACTOR * (time.monotonic() - began), made
            result: T | None = self._kept[key][1]
            return result
