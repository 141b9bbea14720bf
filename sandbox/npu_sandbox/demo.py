"""Places a gang, breaks a chip and gets the job back, showing what the cluster reports."""

import contextlib
import shlex
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import TypeVar

import orjson
from rich.console import Console
from rich.table import Table
from rich.text import Text

from npu_sandbox import manifests
from npu_sandbox.checker import facts
from npu_sandbox.client import Json
from npu_sandbox.errors import SandboxError
from npu_sandbox.layout import Seat, layout
from npu_sandbox.product import Setup
from npu_sandbox.sandbox import BaseSandbox, Sandbox

T = TypeVar("T")

RANKS = 4
BROKEN_RANK, BROKEN_CHIP = 1, 3


def run(console: Console) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="npusched-demo-")))
        sandbox = Sandbox(folder)
        with step(console, f"Kubernetes {sandbox.binaries.kubernetes}, downloaded on first use"):
            sandbox.binaries.path("kubectl")
        with step(console, "Real etcd, kube-apiserver and kube-controller-manager"):
            stack.enter_context(sandbox)
        with step(console, "16 simulated Ascend A3 nodes in 4 super-pods (no real NPUs)"):
            sandbox.nodes.add(16, "a3", super_pod_size=4)
        with step(console, "npusched's extender and operator, and the stock kube-scheduler"):
            sandbox.product.run(Setup())
        _story(console, sandbox)
    console.print("\nTo explore a cluster like this with kubectl: [bold]npusched sandbox up")


def _story(console: Console, sandbox: Sandbox) -> None:
    with step(console, f"Job llm placed whole: {RANKS} pods of 16 chips, sp-block 32"):
        labels = {"fault-scheduling": "force", "fault-retry-times": "3"}
        meta = {"name": "llm", "labels": labels, "annotations": {"sp-block": "32"}}
        sandbox.api.create(manifests.indexed_job(meta, RANKS, manifests.template(16)), "default")
        before = wait(sandbox, "the job to run", lambda: running(sandbox, RANKS))
    _show_map(console, sandbox, before)

    node = before[BROKEN_RANK].node
    with step(console, f"Chip {BROKEN_CHIP} of {node} fails, under rank {BROKEN_RANK}"):
        sandbox.nodes.fault(node, "chip", BROKEN_CHIP)
    with step(console, "Job llm is running again"):
        old = {seat.uid for seat in before.values()}
        after = wait(sandbox, "the job to come back", lambda: running(sandbox, RANKS, old))
    _show_map(console, sandbox, after)
    for rank, seat in after.items():
        was = before[rank].node
        move = f"back on {was}" if seat.node == was else f"[yellow]moved from {was} to {seat.node}"
        console.print(f"  rank {rank} {move}")
    if any(seat.node == node and BROKEN_CHIP in seat.chips for seat in after.values()):
        raise SandboxError("the job was placed on the broken chip")

    query = ["get", "configmap", "job-reschedule-reason", "-n", "mindx-dl"]
    query += ["-o", "jsonpath={.data.recent-reschedule-records}"]
    kubectl = [str(sandbox.binaries.path("kubectl")), f"--kubeconfig={sandbox.kubeconfig}"]
    kubectl.append(f"--cache-dir={sandbox.folder / 'kubectl'}")

    def reason() -> str | None:
        printed = subprocess.run([*kubectl, *query], capture_output=True, text=True).stdout
        return printed if "RescheduleReason" in printed else None

    record = wait(sandbox, "the reason to be published", reason)
    console.print(f"\n$ kubectl {shlex.join(query)}", style="bold", markup=False, soft_wrap=True)
    console.print_json(record)


@contextlib.contextmanager
def step(console: Console, title: str) -> Iterator[None]:
    began = time.monotonic()
    with console.status(title):
        yield
    console.print(f"[green]ok[/] {title} [dim]{time.monotonic() - began:.1f} s")


def running(
    sandbox: BaseSandbox, ranks: int, gone: Set[str] = frozenset()
) -> dict[int, Seat] | None:
    pods = sandbox.api.items("/api/v1/namespaces/default/pods")
    seats = layout(pod for pod in pods if pod["metadata"]["uid"] not in gone)
    return seats if list(seats) == list(range(ranks)) else None


def wait(sandbox: BaseSandbox, what: str, read: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 60
    while (value := read()) is None:
        dead = [process for process in sandbox.processes.all.values() if process.died]
        if dead or time.monotonic() > deadline:
            suspects = dead or sandbox.product.daemons.values()
            logs = "".join(f"\n--- {each.name}\n{each.tail(10)}" for each in suspects)
            raise SandboxError(f"gave up waiting for {what}{logs}")
        time.sleep(0.1)
    return value


def _show_map(console: Console, sandbox: Sandbox, seats: dict[int, Seat]) -> None:
    path = "/api/v1/namespaces/kube-system/configmaps"
    super_pods: dict[int, list[Json]] = defaultdict(list)
    for report in sandbox.api.items(path, labelSelector="mx-consumer-cim=true"):
        super_pods[orjson.loads(report["data"]["DeviceInfoCfg"])["SuperPodID"]].append(report)
    ranks = {seat.node: (rank, seat) for rank, seat in seats.items()}
    table = Table("super-pod", "simulated node", "chips 0-15", "rank", "block", "pod")
    table.caption = "# in use   . free   X unhealthy"
    for number, reports in sorted(super_pods.items()):
        for position, report in enumerate(reports):
            [((node, _), broken)] = facts.health(report).items()
            rank, seat = ranks.get(node, (None, None))
            chips = Text()
            for chip in range(16):
                used = ("#", "green") if seat and chip in seat.chips else (".", "dim")
                chips.append(*(("X", "bold red") if chip in broken else used))
            tenant = (str(rank), seat.block or "", seat.pod) if seat else ()
            table.add_row("" if position else str(number), node, chips, *tenant)
        table.add_section()
    console.print(table)
