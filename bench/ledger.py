"""What the ledger costs etcd at 10,000 jobs a day, and how soon the dashboard appears."""

import asyncio
import heapq
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

import orjson

from bench import workloads
from bench.rig import OURS, Rig
from bench.rows import Row, ratio_row
from e2e import browsing
from npu_cli.accounting.report import report
from npu_cluster.kube.api import CONFIG_MAPS, Api, Json, connect
from npu_cluster.settings.ledger import LedgerLimits
from npu_cluster.store.ledger import layout
from npu_cluster.store.ledger.shelf import Shelf, WritableShelf
from npu_core.ledger.accounts import DAY
from npu_core.ledger.book import Book, Stay
from npu_core.ledger.entries import Run, Span, Use
from npu_core.recovery.state import CARD_UNHEALTHY, Culprit, Record
from npu_operator.ledger.writer import BATCH_SECONDS
from npu_sandbox import manifests
from npu_sandbox.client import path_of
from npu_sandbox.product import NPUSCHED

JOBS_A_DAY = 10_000
NODES, TEAMS = 5000, 50
PODS = (1,) * 15 + (2, 2, 4, 8, 16)  # of a job: 2.35 on average
MEAN_HOURS = 4
INTERRUPTED = 0.02
NAMESPACE = "bench-ledger"


@dataclass
class _Site:
    """Seeded jobs on a virtual clock. Each waits behind a reservation on each of its nodes."""

    now: float = 1.8e9
    book: Book = field(default_factory=Book)
    dice: random.Random = field(default_factory=lambda: random.Random(1))
    ends: list[tuple[float, list[Stay]]] = field(default_factory=list)
    arrival: float = 1.8e9

    def __post_init__(self) -> None:
        for node in map(_node, range(NODES)):
            self.book.set_levels(node, [_capacity(node)], self.now)

    def advance(self, seconds: float) -> None:
        self.now += seconds
        while self.arrival <= self.now:
            self._start(round(self.arrival, 2))
            self.arrival += self.dice.expovariate(JOBS_A_DAY / DAY)
        while self.ends and self.ends[0][0] <= self.now:
            self.book.record(heapq.heappop(self.ends)[1])
        self.book.begun.clear()

    def _start(self, now: float) -> None:
        dice, team = self.dice, f"team-{self.dice.randrange(TEAMS)}"
        name = f"train-{dice.getrandbits(32):08x}"
        gang = f"{team}/{name}-{uuid.UUID(int=dice.getrandbits(128))}"
        run = Run(gang, name, team, "huawei.com/Ascend910", round(now - dice.expovariate(1 / 600)))
        nodes = [_node(number) for number in dice.sample(range(NODES), dice.choice(PODS))]
        end = round(now + dice.expovariate(1 / (3600 * MEAN_HOURS)), 2)
        stays = []
        for node in nodes:
            span = _capacity(node)._replace(gang=gang, queue=team)
            kept = [span._replace(use=Use.RESERVED)] * (len(nodes) > 1)
            self.book.set_levels(node, [_capacity(node), *kept], round(now - 60 * dice.random(), 2))
            self.book.set_levels(node, [_capacity(node)], now)
            pod = {"pod": f"{dice.getrandbits(48):012x}", "ids": tuple(range(8))}
            stays.append(Stay(span._replace(use=Use.BOUND, start=now, **pod), run, "succeeded"))
        self.book.record(stays)
        if dice.random() < INTERRUPTED:
            culprit = Culprit(CARD_UNHEALTHY, f"{name}-0", nodes[0], 0, "Ascend910-3 (80E01801)")
            record = Record(
                CARD_UNHEALTHY, now, (culprit,), running=now + 9, outcome="running again"
            )
            self.book.set_incidents(gang, [record], now)
        ended = [stay._replace(span=stay.span._replace(end=end)) for stay in stays]
        heapq.heappush(self.ends, (end, ended))

    async def save(self, shelf: WritableShelf) -> None:
        await shelf.append(list(self.book.unsaved.values()), self.now)
        self.book.unsaved.clear()
        await shelf.tidy(self._live)

    def _live(self) -> dict:
        self.book.retire((), ())
        return self.book.entries


def _node(number: int) -> str:
    return f"node-{number:05}"


def _capacity(node: str) -> Span:
    return Span(Use.CAPACITY, 0.0, 0.0, 8, node, "910b-module-x8")


def burden(rig: Rig, days: int = 32) -> Iterator[Row]:
    """The product's own store writes to the real API server; only the jobs and clock are made up.

    The days are written in steps of ten minutes, to fill the ledger. Then some hours are written
    in the operator's own batches, and those are what is measured.
    """
    rig.use(OURS)
    own = _bytes_of_one_job(rig)
    rig.use()
    rig.sandbox.api.ensure_namespace(NAMESPACE)
    figures = asyncio.run(_write(str(rig.sandbox.kubeconfig), days))
    rig.sandbox.api.delete(path_of("v1", "ConfigMap", NAMESPACE))
    ours, most = figures["bytes written a job"], LedgerLimits().max_bytes
    compared = f"{ours / 1000:.1f} / {own / 1000:.1f} kB"
    yield Row("ledger's writes / the jobs' own", None, ours / own, 1, compared, figures)
    stored = figures["bytes stored"]
    yield Row("ledger's size / its limit", None, stored / most, 1, f"{stored / 2**20:.1f} MiB")


async def _write(kubeconfig: str, days: int) -> Json:
    async with connect(kubeconfig) as api:
        site, shelf = _Site(), WritableShelf(api, NAMESPACE, LedgerLimits())
        await shelf.claim(site.now)
        sizes = []
        for step in range(1, days * 144 + 1):
            site.advance(600)
            await site.save(shelf)
            sizes += [layout.size_of(shelf.head.pages)] * (step % 144 == 0)
        written, began = _count_writes(api), site.now
        # From one checkpoint to the next, so that their cost is in the figure.
        checkpoints = [shelf.head.checkpoint]
        while len(checkpoints) < 3:
            site.advance(BATCH_SECONDS)
            if site.book.unsaved:
                await site.save(shelf)
            if shelf.head.checkpoint != checkpoints[-1]:
                checkpoints.append(shelf.head.checkpoint)
                if len(checkpoints) == 2:
                    began = site.now
                    written.clear()
        share, timer = (site.now - began) / DAY, time.monotonic()
        ledger = await Shelf(api, NAMESPACE).read(0, site.now)
        assert ledger
        jobs = report(ledger, 0, site.now, ["queue"])["total"]["starts"]
        return {
            "writes a day": round(len(written) / share),
            "bytes written a job": round(sum(written) / share / JOBS_A_DAY),
            "largest write": max(written),
            "bytes stored": layout.size_of(shelf.head.pages),
            "bytes stored after each day": sizes,
            "days in detail": round((site.now - ledger.detailed_since) / DAY, 1),
            "ConfigMaps": len(await api.list(CONFIG_MAPS, NAMESPACE)),
            "jobs reported": jobs,
            "seconds to report": round(time.monotonic() - timer, 1),
        }


def _count_writes(api: Api) -> list[int]:
    """The list gets the size in JSON of each object that the API server stores."""
    sizes, request = [], api.request

    async def counted(method: str, path: str, **how: object) -> Json:
        answer = await request(method, path, **how)
        if method != "GET":
            sizes.append(len(orjson.dumps(answer)))
        return answer

    api.request = counted
    return sizes


def _bytes_of_one_job(rig: Rig) -> float:
    """Every version of the Jobs and their pods, from creation to success, in JSON."""
    sizes: list[int] = []
    namespace = rig.submit([])
    paths = path_of("v1", "Pod", namespace), path_of("batch/v1", "Job", namespace)
    watches = [
        rig.timeline.follow(p, lambda item: sizes.append(len(orjson.dumps(item)))) for p in paths
    ]
    brief = {"sandbox.npusched.io/run-seconds": "1"}
    pod = manifests.template(16, scheduler=OURS, pod_annotations=brief)
    jobs = [manifests.indexed_job({"name": f"job-{n}"}, size, pod) for n, size in enumerate(PODS)]
    rig.timeline.create(namespace, jobs)
    rig.wait(
        lambda: all(j["status"].get("completionTime") for j in rig.sandbox.api.items(paths[1])),
        "jobs to end",
    )
    for watch in watches:
        watch.cancel()
    rig.clear(namespace)
    return sum(sizes) / len(jobs)


def appearing(rig: Rig, runs: int) -> Iterator[Row]:
    """From starting each command until its map is drawn, with half the nodes in use."""
    if not browsing.CHROMIUM:
        print("dashboard was skipped: Chromium is not installed", file=sys.stderr)
        return
    rig.use(OURS)
    count = rig.nodes // 2
    namespace = rig.start(workloads.bare_pods(count, OURS), count).namespace
    kubeconfig, pages, texts = str(rig.sandbox.kubeconfig), [], []
    with browsing.chromium() as browser:
        for _ in range(runs):
            page, began = browser.new_page(), time.monotonic()
            with browsing.dashboard(kubeconfig) as (_, url):
                page.goto(url)
                page.locator(".groups a").first.hover()  # waits until it is drawn
                pages.append(time.monotonic() - began)
            page.close()
            began = time.monotonic()
            subprocess.run(
                [*NPUSCHED, "status", "--kubeconfig", kubeconfig], capture_output=True, check=True
            )
            texts.append(time.monotonic() - began)
    rig.clear(namespace)
    yield ratio_row("dashboard / status", rig.nodes, 2, pages, texts)
