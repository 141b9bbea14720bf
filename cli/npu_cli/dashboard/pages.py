"""What each address shows."""

from collections.abc import Iterable
from typing import NamedTuple

from aiohttp import web

from npu_cli.accounting.formats import as_csv
from npu_cli.accounting.incidents import Histories
from npu_cli.accounting.periods import ChoiceError, read_moment
from npu_cli.accounting.report import NO_LEDGER
from npu_cli.dashboard.chip_map import COLOURINGS, chip_map, node_detail
from npu_cli.dashboard.cluster import STATES, Cluster, Job
from npu_cli.dashboard.past import Incident, Past
from npu_cli.dashboard.period import Period, fields_of
from npu_cli.dashboard.readings import Reading, Readings
from npu_cli.dashboard.timeline import timeline
from npu_cli.views.explanation import explanation
from npu_cli.views.names import matching_jobs
from npu_cli.views.node_view import conditions
from npu_cli.views.queue_view import queue_view
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.cache.maintenance import drain_time
from npu_cluster.kube.api import Json
from npu_core.orders import DRAINED

LISTED_JOBS = 300
PAST_SINCE = "30d"


class Page(NamedTuple):
    template: str
    values: Json  # the frame also shows how current its `cluster` and its `reading` are
    status: int = 200


class Pages:
    def __init__(self, cache: ClusterCache, readings: Readings) -> None:
        self._cache, self._readings = cache, readings

    async def map(self, request: web.Request) -> Page:
        within, colouring = request.query.getall("in", []), request.query.get("colour", "health")
        if colouring not in COLOURINGS:
            raise web.HTTPBadRequest(text=f"Colour by one of: {', '.join(COLOURINGS)}.")
        view = chip_map(cluster := self._cluster(), within, colouring)
        if within and not view["groups"]:
            raise web.HTTPNotFound(text=f"There is no NPU node in {' / '.join(within)}.")
        values = {"cluster": cluster, "map": view, "within": within, "colour": colouring}
        return Page("map.html", values)

    async def node(self, request: web.Request) -> Page:
        name, (reading, past) = request.match_info["name"], await self._past()
        if not (node := node_detail(cluster := self._cluster(), name)):
            raise web.HTTPNotFound(text=f"There is no NPU node called {name}.")
        incidents = _newest_first(past.incidents_on(name, self._histories(past)))
        due = drain_time(self._cache, name)
        moved = {
            f"{job['namespace']}/{job['name']}"
            for job, each in incidents
            if due is not None and each["cause"] == DRAINED and each["detected"] >= due
        }
        values = {"node": node, "conditions": list(conditions(node)), "moved": sorted(moved)}
        shown = {"cluster": cluster, "reading": reading, "incidents": incidents}
        return Page("node.html", values | shown)

    async def queues(self, _: web.Request) -> Page:
        cluster = self._cluster()
        view = queue_view(self._cache, cluster.source)
        kinds = sorted({kind for each in view["queues"] for kind in each["resources"]})
        pools = sorted({pool for each in view["queues"] for pool in each["pools"]})
        tables = [("resources", kind) for kind in kinds or [""]] + [("pools", p) for p in pools]
        values = {"cluster": cluster, "tables": tables, "timeline": timeline(cluster)}
        return Page("queues.html", view | values)

    async def jobs(self, request: web.Request) -> Page:
        asked = {key: request.query.get(key, "").strip() for key in ("find", "queue", "state")}
        text, queue, state = asked["find"].lower(), asked["queue"], asked["state"]
        if state not in ("", *STATES):
            raise web.HTTPBadRequest(text=f"A job's state is one of: {', '.join(STATES)}.")
        reading, past = await self._past() if text or state == "deleted" else (None, Past())
        cluster, lineage = self._cluster(), self._cache.queues.tree.lineage
        living = {f"{gang.namespace}/{gang.name}" for gang in cluster.gangs.values()}
        deleted = (job for name, job in past.jobs.items() if name not in living)
        found = [
            job
            for job in (*cluster.jobs.values(), *deleted)
            if text in f"{job.name} {job.queue}".lower()
            and (not queue or queue in lineage.get(job.queue, (job.queue,)))
        ]
        counts = {each: sum(job.state == each for job in found) for each in STATES}
        listed = _listed([job for job in found if state in ("", job.state)])
        values = {"cluster": cluster, "reading": reading, "counts": counts, "asked": asked}
        return Page("jobs.html", values | listed)

    async def job(self, request: web.Request) -> Page:
        """A name also means a service's replicas, and the deleted jobs that bore it."""
        name, (reading, past) = request.match_info["name"], await self._past()
        cluster, histories = self._cluster(), self._histories(past)
        known = past.names | histories.names | {i: gang.name for i, gang in cluster.gangs.items()}
        if not (ids := matching_jobs(name, None, known.items())):
            doubt = f" {reading.problem}" if reading.problem else ""
            raise web.HTTPNotFound(text=f"There is no NPU job called {name}.{doubt}")
        living = [cluster.job(cluster.gangs[i]) for i in ids if i in cluster.gangs]
        summaries = (histories.of(i) for i in ids if i in histories.names)
        values: Json = {
            "name": name,
            "cluster": cluster,
            "reading": reading,
            "several": len({known[i] for i in ids}) > 1,
            "goodput": past.goodput(ids),
            "runs": past.runs(ids),
            "incidents": _newest_first((job, i) for job in summaries for i in job["incidents"]),
        }
        if len(living) == 1:
            values["why"] = explanation(self._cache, cluster.gangs[living[0].id], cluster.source)
        return Page("job.html", values | _listed(living))

    async def report(self, request: web.Request) -> Page:
        fields = fields_of(request.query)
        try:
            period = Period.read(fields, self._cache.clock.now())
        except ChoiceError as error:
            return Page("report.html", {"fields": fields, "mistake": str(error)}, 400)
        reading = await self._readings.latest(tuple(fields.values()), period.since, period.report)
        return Page("report.html", {"fields": fields, "reading": reading, "absent": NO_LEDGER})

    async def report_csv(self, request: web.Request) -> web.Response:
        try:
            period = Period.read(fields_of(request.query), self._cache.clock.now())
        except ChoiceError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        if not (made := (await self._readings.read(period.since, period.report)).value):
            raise web.HTTPNotFound(text=NO_LEDGER)
        name = f"npu-use-{made['since'][:10]}-{made['until'][:10]}.csv"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return web.Response(text=as_csv(made), content_type="text/csv", headers=headers)

    def _cluster(self) -> Cluster:
        return Cluster(self._cache, self._cache.clock.now())

    def _histories(self, past: Past) -> Histories:
        return Histories(self._cache, past.interruptions, self._cache.clock.now())

    async def _past(self) -> tuple[Reading[Past], Past]:
        """Living jobs are shown even if the ledger cannot be read."""
        since = read_moment(PAST_SINCE, self._cache.clock.now())
        reading = await self._readings.latest("past", since, lambda ledger: Past.of(ledger, since))
        return reading, reading.value or Past()


def _newest_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda pair: -pair[1]["detected"])


def _listed(jobs: list[Job]) -> Json:
    return {"jobs": jobs[:LISTED_JOBS], "more": max(len(jobs) - LISTED_JOBS, 0)}
