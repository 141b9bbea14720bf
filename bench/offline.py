"""The measures that need no cluster, as rows."""

import sys
from collections.abc import Iterator

from bench import packing, planning
from bench.rows import Row


def planning_rows() -> Iterator[Row]:
    found = planning.measure()
    for name, case in found["cases"].items():
        compared = f"{case['large_ms']} / {case['small_ms']} ms"
        measure = f"planning at ten times the size: {name}"
        yield Row(measure, planning.LARGE[0], case["ratio"], planning.TARGET, compared, case)
    levels, name = found["levels"], "planning over three levels, against one"
    compared = f"{levels['large_ms']} / {levels['small_ms']} ms"
    yield Row(name, planning.LARGE[0], levels["ratio"], planning.LEVELS_TARGET, compared, levels)


def packing_rows() -> Iterator[Row]:
    found = packing.measure()
    if "skipped" in found:
        print(f"packing was skipped: {found['skipped']}", file=sys.stderr)
        return
    nodes, wait = found["nodes"], found["multi_node_wait_ratio"]
    name = "packing: multi-node waiting against the reference's rules"
    yield Row(name, nodes, wait, found["target"], detail=found["strategies"])
