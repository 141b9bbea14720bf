"""What happens when. The seed fixes this; how it interleaves with the daemons' work is chance."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from bench.chaos import jobs

DAEMONS = ("extender", "operator", "kube-scheduler")
FAULTS = ("chip", "chip", "chip", "chip-network", "node", "switch", "not-ready", "dead")
# Mean seconds between two of a kind.
ARRIVALS, URGENT_GAP, FAULT_GAP, KILL_GAP, OUTAGE_GAP = 2.0, 20.0, 3.0, 10.0, 75.0
DRAIN_GAP = 20.0


@dataclass(frozen=True)
class Step:
    at: float
    verb: str
    job: jobs.Job | None = None
    target: str = ""  # a node or a process
    fault: str = ""
    chips: tuple[int, ...] = ()

    def __str__(self) -> str:
        words = (self.verb, self.job, self.target, self.fault, *self.chips)
        return " ".join(str(word) for word in words if word not in (None, ""))


def script(seed: int, seconds: float, nodes: list[str]) -> list[Step]:
    dice = random.Random(seed)

    def times(gap: float) -> list[float]:
        """At least one of each, however short the run."""
        return [dice.uniform(0, seconds) for _ in range(max(round(seconds / gap), 1))]

    def kill(at: float, name: str) -> Iterator[Step]:
        yield Step(at, "kill", target=name)
        yield Step(at + dice.uniform(0, 2), "start", target=name)

    steps: list[Step] = []
    arrivals = enumerate(sorted([0.0] * 6 + times(ARRIVALS)))
    drawn = [(at, jobs.draw(f"job-{number}", dice)) for number, at in arrivals]
    drawn += [(at, jobs.draw_urgent(f"urgent-{n}", dice)) for n, at in enumerate(times(URGENT_GAP))]
    for at, job in drawn:
        # A Job ends by itself. The owner deletes it later, finished or not.
        stay = job.seconds * (2 if job.kind == "Job" else 1)
        steps += (Step(at, "submit", job), Step(at + stay, "delete", job))
    for at in times(FAULT_GAP):
        node, fault = dice.choice(nodes), dice.choice(FAULTS)
        chips = (dice.randrange(8),) if fault.startswith("chip") else ()
        steps.append(Step(at, "fault", None, node, fault, chips))
        # By default, a node must be NotReady for a minute before its jobs restart.
        lasts = dice.uniform(1, 90 if fault in ("not-ready", "dead") else 25)
        steps.append(Step(at + lasts, "heal", None, node, fault, chips))
    for at in times(DRAIN_GAP):
        node = dice.choice([name for name in nodes if not name.startswith(jobs.SERVING_POOL)])
        steps.append(Step(at, "drain", target=node))
        steps.append(Step(at + dice.uniform(2, 30), "undrain", target=node))
    # A crash at a random time mostly finds nothing in flight, so each follows a cause closely.
    causes = [step.at for step in steps if step.verb in ("submit", "fault", "drain")]
    for name in itertools.islice(itertools.cycle(DAEMONS), max(round(seconds / KILL_GAP), 3)):
        steps += kill(dice.choice(causes) + dice.expovariate(1 / 0.08), name)
    for _ in times(OUTAGE_GAP):
        at = dice.choice(causes) + dice.expovariate(1 / 0.08)
        steps.append(Step(at, "restart", target="kube-apiserver"))
    return sorted((step for step in steps if step.at <= seconds + 0.5), key=lambda step: step.at)
