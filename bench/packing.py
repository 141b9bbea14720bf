"""Packing under faults, on the second half of a public trace."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from npu_cli.simulating import compare
from npu_cli.traces import read_jobs, read_outages
from npu_core.placement.hardware.profiles import BUILT_IN
from npu_core.placement.policy import PlacementPolicy
from npu_core.scheduling.policy import SchedulingPolicy
from npu_core.simulation.comparison import MULTI_NODE
from npu_core.simulation.hardware import Hardware
from npu_core.simulation.replay import Costs
from npu_core.simulation.strategies import first_fit, ours, reference
from npu_core.simulation.traces import Part, draw_faults, nodes_for, part_of, window

TRACES = Path(os.environ.get("NPUSCHED_TRACES") or Path(__file__).parents[2] / "shared" / "traces")
JOBS, FAULTS = TRACES / "itp_cluster03.csv", TRACES / "infinitehbd_fault_trace.json"
FLEET = 400  # servers behind the fault trace
RUNS = 10
MULTI_NODE_TARGET = 0.8


def measure() -> dict[str, Any]:
    if not (JOBS.exists() and FAULTS.exists()):
        return {"skipped": f"set NPUSCHED_TRACES to a folder with {JOBS.name} and {FAULTS.name}"}
    jobs, outages = part_of(read_jobs(JOBS), Part.SECOND), read_outages(FAULTS)
    nodes = nodes_for(jobs, BUILT_IN[0])
    hardware = Hardware([(BUILT_IN[0], nodes)])
    draws = [draw_faults(outages, FLEET, hardware, window(jobs), seed) for seed in range(RUNS)]
    strategies = [
        ours(SchedulingPolicy()),
        reference(PlacementPolicy()),
        first_fit(PlacementPolicy()),
    ]
    results = compare(jobs, draws, hardware, strategies, Costs())
    mine, huawei, _ = results.values()
    ratio = mine.waits[MULTI_NODE].mean_hours / huawei.waits[MULTI_NODE].mean_hours
    return {
        "jobs": len(jobs),
        "nodes": nodes,
        "runs": RUNS,
        "strategies": {name: asdict(summary) for name, summary in results.items()},
        "multi_node_wait_ratio": round(ratio, 3),
        "target": MULTI_NODE_TARGET,
        "met": ratio <= MULTI_NODE_TARGET,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
