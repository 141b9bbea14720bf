"""What is replayed. Times are in seconds."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

NODE_CHIPS = 8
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
    resource: str = ""  # its kind of chip; empty for that of the cluster's first nodes

    @property
    def pods(self) -> int:
        return math.ceil(self.npus / NODE_CHIPS)

    @property
    def pod_chips(self) -> int:
        """Rounded up to what an eight-chip 910 server allows."""
        return min(NODE_CHIPS, 1 << (self.npus - 1).bit_length())

    @property
    def chips(self) -> int:
        return self.pods * self.pod_chips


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


def nodes_for(jobs: Sequence[TraceJob]) -> int:
    demand = sum(job.chips * job.duration for job in jobs) / window(jobs)
    return max(math.ceil(demand / DEFAULT_LOAD / NODE_CHIPS), *(job.pods for job in jobs))


def draw_faults(
    outages: Sequence[Outage], fleet: int, nodes: int, seconds: float, seed: int
) -> list[Fault]:
    """Give each node the history of one server of the fleet, from one moment of the trace on.

    This keeps the trace's rate per server, its repeat offenders and its simultaneous failures.
    Servers that never failed count through `fleet`.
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
    for node in range(nodes):
        chip = 1 << chance.randrange(NODE_CHIPS)
        for outage in outages:
            if outage.server == servers[node % len(servers)] and outage.end >= origin:
                chips = chip if outage.one_chip else (1 << NODE_CHIPS) - 1
                faults.append(
                    Fault(node, chips, max(0, outage.start - origin), outage.end - origin)
                )
    return faults
