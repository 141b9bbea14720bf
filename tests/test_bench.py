"""Few of the benchmarks run in CI, so a renamed name would otherwise break them unseen."""

import subprocess
import sys
from pathlib import Path


def test_every_measure_can_be_imported():
    command = [sys.executable, "-m", "bench", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert not done.returncode, done.stderr
