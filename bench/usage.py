"""What a process has used, as Linux counts it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process stands between it and ours.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], stderr=subprocess.STDOUT)
kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.monotonic() - began, kibibytes * 1024 / 1e6, file=sys.stderr)
"""


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def machine_cpu_seconds() -> float:
    """Used by all processes, or taken by the hypervisor."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def of_command(command: Sequence[str]) -> tuple[str, float, float]:
    """Runs it, and gives what it printed, its seconds and its peak memory in MB."""
    launch = [sys.executable, "-c", _LAUNCHER, *command]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    seconds, megabytes = map(float, done.stderr.split())
    return done.stdout, seconds, megabytes
