"""What is replayed. Times are in seconds."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from npu_core.placement.hardware.profiles import HardwareProfile
from npu_core.simulation.hardware import Hardware, chips_on, cut

# Mean demand as a share of the cluster, when its size is not given: enough for bursts to queue.
DEFAULT_LOAD = 0.9


class Part(StrEnum):
    ALL = "all"
    FIRST = "first"
    SECOND = "second"


@dataclass(frozen=True, slots=True)
class TraceJob:
    submitted: float
    duration: float
    npus: int
    priority: int = 0
    time_limit: float = 0.0  # as declared; 0 for none
    queue: str = ""
    preemptible: bool = False
    resource: str = ""  # its kind of chip; empty for any
    spares: int = 0
    name: str = ""
    endless: bool = False  # a service, which the scheduler expects never to end
    hardware: str = ""  # a kind's name. In a replay it is one of the cluster's, or else the first
    user: str = ""
    started: bool = True  # False if it never did where the trace is from


@dataclass(frozen=True, slots=True)
class Outage:
    server: str
    start: float
    end: float
    one_chip: bool = False  # otherwise the whole server


@dataclass(frozen=True, slots=True)
class Fault:
    """An outage, laid on the simulated cluster."""

    node: int
    chips: int
    start: float
    end: float


def part_of(jobs: Sequence[TraceJob], part: Part) -> list[TraceJob]:
    """Half of the jobs by order of submission, or all, with the first submitted at 0."""
    jobs = sorted(jobs, key=lambda job: job.submitted)
    half = len(jobs) // 2
    jobs = {Part.ALL: jobs, Part.FIRST: jobs[:half], Part.SECOND: jobs[half:]}[part]
    return [replace(job, submitted=job.submitted - jobs[0].submitted) for job in jobs]


def window(jobs: Sequence[TraceJob]) -> float:
    """While jobs arrive; or, for a batch submitted at once, as long as the longest runs."""
    return max(max(job.submitted, job.duration) for job in jobs) or 1.0


def nodes_for(jobs: Sequence[TraceJob], kind: HardwareProfile, seconds: float = 0.0) -> int:
    """Enough for the largest job, and for the mean demand over `seconds` at the default load."""
    cuts = {npus: cut(npus, kind, 1) for npus in {job.npus for job in jobs}}
    work = sum(found.chips * job.duration for job in jobs if (found := cuts[job.npus]))
    nodes = math.ceil(work / (seconds or window(jobs)) / DEFAULT_LOAD / chips_on(kind))
    return max(1, nodes, *(found.pods for found in cuts.values() if found))


def draw_faults(
    outages: Sequence[Outage],
    fleet: int,
    hardware: Hardware,
    seconds: float,
    seed: int,
    past: bool = False,
) -> list[Fault]:
    """Give each node the history of one server of the fleet, from one moment of the trace on.

    This keeps the trace's rate per server, its repeat offenders and its simultaneous failures.
    Servers that never failed count through `fleet`. With `past`, faults that ended before that
    moment are included, with negative times.
    """
    if not outages:
        return []
    chance = random.Random(seed)
    servers: list[str | None] = [*sorted({outage.server for outage in outages})]
    servers += [None] * (fleet - len(servers))
    chance.shuffle(servers)
    first, last = min(o.start for o in outages), max(o.start for o in outages)
    origin = first + chance.random() * max(0.0, last - first - seconds)
    faults = []
    for index, node in enumerate(hardware.nodes.values()):
        chip = 1 << chance.randrange(node.chips.bit_length())
        for outage in outages:
            if outage.server == servers[index % len(servers)] and (past or outage.end >= origin):
                chips, end = chip if outage.one_chip else node.chips, outage.end - origin
                faults.append(Fault(index, chips, min(max(0, outage.start - origin), end), end))
    return faults
