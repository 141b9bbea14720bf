"""The guides' commands run as they are written, and print what the guides show.

A guide's `sh` blocks run in one shell, in a sandbox of their own. A `text` block is part of what
the block before it prints, with `...` for whatever is left out.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOT_RUN = "# On a real cluster"
END_OF_STEP = "-- end of step --"
# What differs from run to run: dates, times, measured amounts, and the ends of pods' names.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|[\d.]+ ?s\b|\d+\.\d+|\b0\b|(?<=-\d-)[a-z0-9]{5}\b"
)


@dataclass
class Step:
    commands: str
    shown: str = ""


def steps_of(guide):
    steps = []
    for language, body in re.findall(r"^```(\w+)\n(.*?)^```$", guide.read_text(), re.M | re.S):
        if language == "sh" and not body.startswith(NOT_RUN):
            steps.append(Step(body))
        elif language == "text":
            steps[-1].shown = body
    return steps


def script_of(step):
    """`eval` hides a sandbox that failed to start, and later steps must find no other cluster."""
    guard = 'test -f "$KUBECONFIG"\n' if "sandbox up" in step.commands else ""
    return f"{step.commands}{guard}echo '{END_OF_STEP}'\n"


def steady(text):
    return " ".join(VARYING.sub("*", text).split())


def is_shown(step, printed):
    parts = re.split(r"(?<!\S)\.\.\.(?!\S)", step.shown)
    return re.search(".*".join(re.escape(steady(part)) for part in parts), steady(printed))


@pytest.fixture
def shell(tmp_path):
    """Runs a script as a reader would, and ends any sandbox that it leaves."""
    # The guides use the default Kubernetes, whose kubectl can wait for an Event.
    environment = {key: value for key, value in os.environ.items() if key != "NPUSCHED_KUBERNETES"}
    environment |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NPUSCHED_SANDBOX_DIR": str(tmp_path),
        "KUBECONFIG": str(tmp_path / "absent"),
    }

    def run(script):
        return subprocess.run(
            ["bash", "-ec", script],
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    yield run
    run("npusched sandbox down")


@pytest.mark.long
@pytest.mark.parametrize("guide", ["first-job.md", "first-cluster.md"])
def test_a_guide_can_be_followed(guide, shell):
    steps = steps_of(ROOT / "docs" / guide)
    assert any(step.shown for step in steps)
    done = shell("".join(map(script_of, steps)))
    print(done.stdout)
    assert done.returncode == 0
    *outputs, _ = done.stdout.split(END_OF_STEP)
    for step, printed in zip(steps, outputs, strict=True):
        assert is_shown(step, printed), f"{step.commands}printed:{printed}and not:\n{step.shown}"
