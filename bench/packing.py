"""Packing quality on the second half of a public trace. The defaults were tuned on the first."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from npu_cli.traces import read_jobs, read_outages
from npu_core.placement.policy import Policy
from npu_core.simulation.comparison import MULTI_NODE, Summary, compare
from npu_core.simulation.replay import Costs
from npu_core.simulation.strategies import FIRST_FIT, REFERENCE, ours
from npu_core.simulation.traces import Part, draw_faults, nodes_for, part_of, window

TRACES = Path(os.environ.get("NPUSCHED_TRACES") or Path(__file__).parents[2] / "shared" / "traces")
JOBS, FAULTS = TRACES / "itp_cluster03.csv", TRACES / "infinitehbd_fault_trace.json"
FLEET = 400  # servers behind the fault trace
RUNS = 10
MULTI_NODE_TARGET = 0.8


def no_worse(mine: Summary, other: Summary) -> dict[str, bool]:
    return {
        "chip_hours_used": mine.chip_hours_used >= other.chip_hours_used,
        "waiting": all(w.mean_hours <= other.waits[k].mean_hours for k, w in mine.waits.items()),
        "chip_hours_lost": mine.chip_hours_lost <= other.chip_hours_lost,
    }


def measure() -> dict[str, Any]:
    if not (JOBS.exists() and FAULTS.exists()):
        return {"skipped": f"set NPUSCHED_TRACES to a folder with {JOBS.name} and {FAULTS.name}"}
    jobs, outages = part_of(read_jobs(JOBS), Part.SECOND), read_outages(FAULTS)
    nodes = nodes_for(jobs)
    draws = [draw_faults(outages, FLEET, nodes, window(jobs), seed) for seed in range(RUNS)]
    default = ours(Policy())
    strategies = [
        default,
        REFERENCE,
        FIRST_FIT,
        # This separates what the holding rule does from what the weighers do.
        replace(default, name="npusched, no waiting holds", accumulates=None),
    ]
    results = compare(jobs, draws, nodes, strategies, Costs())
    mine, reference = results[default.name], results[REFERENCE.name]
    ratio = mine.waits[MULTI_NODE].mean_hours / reference.waits[MULTI_NODE].mean_hours
    checks = {each.name: no_worse(mine, results[each.name]) for each in (REFERENCE, FIRST_FIT)}
    return {
        "jobs": len(jobs),
        "nodes": nodes,
        "runs": RUNS,
        "strategies": {name: asdict(summary) for name, summary in results.items()},
        "no_worse_than": checks,
        "multi_node_wait_ratio": round(ratio, 3),
        "target": MULTI_NODE_TARGET,
        "met": ratio <= MULTI_NODE_TARGET and all(all(c.values()) for c in checks.values()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
