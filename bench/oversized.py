"""How soon the commands answer files that ask for far too much, and in how much memory."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import yaml

from bench import usage, workloads
from bench.rig import Rig
from bench.rows import Row
from npu_sandbox import manifests
from npu_sandbox.errors import SandboxError
from npu_sandbox.product import NPUSCHED

PODS = 20_000
SECONDS, MEGABYTES = 2, 500


def _inputs(kubeconfig: Path) -> Iterator[tuple[str, list[str], str]]:
    """Each one's name, its command up to the file's name, and its text."""
    plan = ["plan", f"--kubeconfig={kubeconfig}", "--filename"]
    job = manifests.indexed_job({"name": "huge"}, PODS, manifests.template(workloads.NODE_CHIPS))
    yield f"plan: a Job of {PODS} pods", plan, yaml.safe_dump(job)
    yield f"plan: a Deployment of {PODS}", plan, yaml.safe_dump(workloads.deployment(PODS))
    pod = yaml.safe_dump(workloads.bare_pods(1)[0], explicit_start=True)
    pods = "".join(pod.replace("pod-1-0", f"pod-{number}") for number in range(PODS))
    yield f"plan: {PODS} bare pods", plan, pods
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    yield "config check: YAML aliases", ["config", "check"], "l0: &l0 x\n" + "".join(levels)


def measure(rig: Rig, runs: int) -> Iterator[Row]:
    file = rig.sandbox.folder / "oversized.yaml"
    for name, command, text in _inputs(rig.sandbox.kubeconfig):
        file.write_text(text)
        rig.settle()
        times, sizes = zip(*(_run([*command, str(file)]) for _ in range(runs)), strict=True)
        each = {"runs": [round(seconds, 2) for seconds in times]}
        yield Row(f"{name}, seconds", rig.nodes, median(times), SECONDS, detail=each)
        yield Row(f"{name}, MB", rig.nodes, max(sizes), MEGABYTES)


def _run(arguments: list[str]) -> tuple[float, float]:
    said, seconds, megabytes = usage.of_command([*NPUSCHED, *arguments])
    if "would not fit" not in said and "with its aliases written out" not in said:
        raise SandboxError(f"npusched {arguments[0]} gave no clear answer:\n{said[-2000:]}")
    return seconds, megabytes
