"""Places a gang on real nodes, breaks a chip in the driver, and gets the job back."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from npu_sandbox import manifests
from npu_sandbox.checker.containers import SAMPLE_SECONDS, ContainerMonitor
from npu_sandbox.demo import running, step, wait
from npu_sandbox.errors import SandboxError
from npu_sandbox.layout import Seat
from npu_sandbox.product import Setup
from npu_sandbox.real import images
from npu_sandbox.real.sandbox import RealSandbox

NODES, RANKS = 3, 2
BROKEN_RANK, BROKEN_CHIP = 1, 3


def run(console: Console) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npusched-demo-")))
        sandbox = RealSandbox(folder)
        with step(console, f"Kubernetes {sandbox.binaries.kubernetes}, downloaded on first use"):
            sandbox.binaries.path("kubectl")
            sandbox.binaries.path("kubelet")
        with step(console, "A real control plane, and a stand-in for the 910B's driver"):
            stack.enter_context(sandbox)
        with step(console, f"{NODES} real kubelets, with containerd and Huawei's device plugin"):
            sandbox.nodes.add(NODES)
        with step(console, "npusched's extender and operator, and the stock kube-scheduler"):
            sandbox.product.run(Setup())
        containers = ContainerMonitor(lambda: sandbox.nodes.all.values())
        stack.callback(containers.close)
        _story(console, sandbox, containers)
    console.print("\nTo explore a cluster like this: [bold]npusched sandbox up --real-nodes 3")


def _story(console: Console, sandbox: RealSandbox, containers: ContainerMonitor) -> None:
    with step(console, f"Job llm placed whole: {RANKS} pods of 8 chips, which ignore SIGTERM"):
        meta = {"name": "llm", "labels": {"fault-scheduling": "force", "fault-retry-times": "3"}}
        pod = manifests.template(8, container=images.trainer(images.IGNORES_SIGTERM))
        sandbox.api.create(manifests.indexed_job(meta, RANKS, pod), "default")
        before = wait(sandbox, "the job to run", lambda: running(sandbox, RANKS))

    node, old = before[BROKEN_RANK].node, {seat.uid for seat in before.values()}
    broken_at = time.monotonic()
    with step(console, f"Chip {BROKEN_CHIP} of {node} fails in the driver"):
        sandbox.nodes.fault(node, "chip", BROKEN_CHIP)
    with step(console, "Job llm is running again"):
        after = wait(sandbox, "the job to come back", lambda: running(sandbox, RANKS, old))
    seconds = time.monotonic() - broken_at

    def old_containers_ended() -> bool | None:
        return old.isdisjoint(each.pod_uid for each in containers.live()) or None

    wait(sandbox, "the old containers to end", old_containers_ended)
    _show_containers(console, containers, [*before.items(), *after.items()], broken_at)
    if any(seat.node == node and BROKEN_CHIP in seat.chips for seat in after.values()):
        raise SandboxError("the job was placed on the broken chip")
    if violations := containers.violations():
        raise SandboxError("; ".join(each.detail for each in violations))
    console.print(f"No chip was ever in two containers (sampled every {SAMPLE_SECONDS:g} s).")
    load = f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    console.print(f"[bold]From fault to running: {seconds:.1f} s[/] ({load})")


def _show_containers(
    console: Console, containers: ContainerMonitor, seats: list[tuple[int, Seat]], zero: float
) -> None:
    ranks = {seat.uid: rank for rank, seat in seats}
    live = containers.live()
    table = Table("node", "device files", "rank", "pod", "started", "ended")
    table.caption = "the nodes' containers, in seconds from the fault"
    lives = sorted(containers.lives().items(), key=lambda pair: (pair[0].node, pair[1].first))
    for container, span in lives:
        table.add_row(
            container.node,
            f"davinci[{''.join(map(str, sorted(container.chips)))}]",
            str(ranks.get(container.pod_uid, "")),
            container.pod,
            f"{span.first - zero:+.1f}",
            "" if container in live else f"{span.last - zero:+.1f}",
        )
    console.print(table)
