"""The measures that need no cluster, as rows."""

from collections.abc import Iterator

from bench import planning
from bench.rows import Row


def planning_rows() -> Iterator[Row]:
    for name, case in planning.measure()["cases"].items():
        compared = f"{case['large_ms']} / {case['small_ms']} ms"
        measure = f"planning at ten times the size: {name}"
        yield Row(measure, planning.LARGE[0], case["ratio"], planning.TARGET, compared, case)


def packing_rows() -> Iterator[Row]:
    yield from ()
