"""How busy each job, queue and user keeps its chips now, by the operator's last readings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from npu_cli.accounting.formats import percent
from npu_cli.views.explanation import queue_of
from npu_cli.views.names import job_names
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.kube.api import Json
from npu_cluster.store.documents import StateError
from npu_cluster.store.utilisation import NAME, Sample, read_sample
from npu_core.ledger.utilisation import Measure, measure
from npu_core.nodes import Node

IDLE = "past its idleTimeout"


def current_sample(cache: ClusterCache) -> Sample | None:
    """None without Prometheus. Readings that are stale or cannot be read count as missing."""
    if not (item := cache.published.config_maps.get(NAME)):
        return None
    try:
        sample = read_sample(item)
    except StateError:
        return Sample()
    return sample if cache.clock.now() <= sample.good_until else Sample()


def utilisation_view(
    cache: ClusterCache, sample: Sample | None, nodes: Iterable[Node]
) -> Json | None:
    """Of the chips on these nodes. Those who leave most chips unused come first."""
    if not sample:
        return None
    jobs: dict[str, Measure] = defaultdict(Measure)
    for holding, each in measure(nodes, sample.percents, sample.taken).items():
        jobs[holding.gang].add(each)
    gangs = [gang for gang in map(cache.gangs.get, jobs) if gang]
    names, idle = job_names((gang.id, gang.name) for gang in gangs), cache.schedule.current.idle
    queues, users = defaultdict[str, Measure](Measure), defaultdict[str, Measure](Measure)
    rows = []
    for gang in gangs:
        whose = {"queue": queue_of(cache, gang), "user": gang.user}
        queues[whose["queue"]].add(jobs[gang.id])
        users[gang.user].add(jobs[gang.id])
        row = {"job": gang.id, "name": names[gang.id], **whose, "idle": gang.id in idle}
        rows.append(row | _figures(jobs[gang.id]))
    return {
        "jobs": _idlest_first(rows),
        "queues": _idlest_first({"name": name} | _figures(each) for name, each in queues.items()),
        "users": _idlest_first({"name": name} | _figures(each) for name, each in users.items()),
    }


def describe_rows(rows: Iterable[Json]) -> Iterator[str]:
    for row in rows:
        whose = f" (queue {row['queue']}, user {row['user']})" if "job" in row else ""
        yield f"{row['name']}{whose}: {describe(row)}"


def describe(row: Json) -> str:
    unknown = row["chips"] - row["measuredChips"]
    parts = (
        f"{percent(row['utilisation'])} on {row['chips']} chip(s)",
        row["unusedChips"] and f"{row['unusedChips']} unused",
        row["measuredChips"] and unknown and f"{unknown} without a reading",
        row.get("idle") and IDLE,
    )
    return ", ".join(filter(None, parts))


def _figures(chips: Measure) -> Json:
    return {
        "chips": round(chips.held),
        "measuredChips": round(chips.measured),
        "unusedChips": round(chips.unused) if chips.measured else None,
        "utilisation": chips.utilisation,
    }


def _idlest_first(rows: Iterable[Json]) -> list[Json]:
    def order(row: Json) -> tuple[bool, int, int, str]:
        return not row.get("idle"), -(row["unusedChips"] or 0), -row["chips"], row["name"]

    return sorted(rows, key=order)
