"""Sets `npusched report` beside the checker's own count of chip-hours."""

import json
import subprocess
from datetime import UTC, datetime

from bench.rows import Row
from npu_sandbox.checker.invariants import Checker
from npu_sandbox.errors import SandboxError
from npu_sandbox.product import NPUSCHED
from npu_sandbox.sandbox import Sandbox

PARTS = ("chipHours", "idleChipHours", "lostChipHours", "freeChipHours")


def compare(
    sandbox: Sandbox, checker: Checker, chips: int, since: float, until: float
) -> list[Row]:
    """The figures are differences, in percent."""
    start, end = (datetime.fromtimestamp(when, UTC).isoformat() for when in (since, until))
    command = [*NPUSCHED, "report", "--since", start, "--until", end, "--output", "json"]
    command += ["--kubeconfig", str(sandbox.kubeconfig)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise SandboxError(f"npusched report failed: {done.stderr}")
    report = json.loads(done.stdout)
    pairs = {
        "pods' chip-hours, % off": (
            report["total"]["allocatedChipHours"],
            checker.pods.chip_hours(since, until),
        ),
        "the report's parts against capacity, % off": (
            sum(row[part] for row in report["rows"] for part in PARTS),
            chips * (until - since) / 3600,
        ),
    }
    detail = {part: report["total"][part] for part in PARTS} | {"notes": report["notes"]}
    return [
        Row(name, None, 100 * abs(ours / own - 1), 1, f"{ours:.3f} / {own:.3f}", detail)
        for name, (ours, own) in pairs.items()
    ]
