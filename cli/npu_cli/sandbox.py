"""`npusched sandbox`. Heavy imports wait inside the commands, so that the CLI starts fast."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from npu_cli.common import settings_from
from npu_sandbox.errors import SandboxError
from npu_sandbox.faults import FAULTS
from npu_sandbox.hardware import HARDWARE

app = typer.Typer(help="A real local control plane with NPU nodes.", no_args_is_help=True)

Chips = Annotated[list[int] | None, typer.Option("--chip", help="A chip's number; repeatable.")]


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (SandboxError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def _node_group(text: str) -> tuple[str, int]:
    hardware, _, count = text.partition("=")
    if hardware not in HARDWARE or not count.isdecimal() or not int(count):
        kinds = ", ".join(HARDWARE)
        raise SandboxError(f"--nodes {text} should be HARDWARE=COUNT, with one of: {kinds}")
    return hardware, int(count)


def _real_group(count: int, hardware: str, simulated_only: dict[str, object]) -> tuple[str, int]:
    """Checks the options and the machine, before anything starts."""
    from npu_sandbox.real import driver, needs

    for option, value in simulated_only.items():
        if value:
            raise SandboxError(f"{option} is for simulated nodes; leave it out, or --real-nodes")
    if hardware not in driver.MODELS:
        raise SandboxError(f"--real-hardware {hardware} should be {' or '.join(driver.MODELS)}")
    needs.require()
    return hardware, count


def _settings(path: Path | None) -> dict[str, Any]:
    """Checked now, so that a mistake is told before anything starts."""
    from npu_cluster.files import read_documents

    settings_from(path)
    return next(iter(read_documents(path)), {}) if path else {}


@app.command()
def up(
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HARDWARE=COUNT",
            help=f"Repeatable. Hardware: {', '.join(HARDWARE)}.",
            show_default="a3=16",
        ),
    ] = None,
    real_nodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=16,
            help="Run this many real kubelets with Huawei's device plugin, in place of "
            "simulated nodes. Needs root, and the plugin in NPUSCHED_PEER_DIR.",
        ),
    ] = None,
    real_hardware: Annotated[
        str | None, typer.Option(help="Of the real nodes: 910b or a3.", show_default="910b")
    ] = None,
    super_pod_size: Annotated[int, typer.Option(min=1, help="Nodes in a super-pod.")] = 4,
    config: Annotated[Path | None, typer.Option(help="Settings for the daemons.")] = None,
    scheduler_name: Annotated[
        list[str] | None, typer.Option(help="Repeatable.", show_default="npu-scheduler")
    ] = None,
    kubernetes: Annotated[str | None, typer.Option(help="A version such as 1.29.")] = None,
    prometheus: Annotated[bool, typer.Option(help="Scrape the nodes' chip metrics.")] = False,
    standins: Annotated[
        bool,
        typer.Option(
            help="Run controllers for Volcano Job, AscendJob and other CRDs: "
            "the real ones found in NPUSCHED_PEER_DIR, and stand-ins for the rest."
        ),
    ] = False,
    peer: Annotated[
        list[str] | None,
        typer.Option(help="Of the real controllers, run only this one; repeatable."),
    ] = None,
) -> None:
    """Start the cluster and npusched in the background, and print how to reach them."""
    from npu_sandbox import background
    from npu_sandbox.processes import exit_on_signals

    exit_on_signals()
    with plain_errors():
        if real_nodes:
            simulated_only: dict[str, object] = {"--nodes": nodes, "--prometheus": prometheus}
            groups = [_real_group(real_nodes, real_hardware or "910b", simulated_only)]
        elif real_hardware:
            raise SandboxError("--real-hardware is for real nodes; add --real-nodes N")
        else:
            groups = [_node_group(text) for text in nodes or ["a3=16"]]
        names = scheduler_name or ["npu-scheduler"]
        extras = (prometheus, standins, peer, bool(real_nodes))
        request = background.Request(
            groups, super_pod_size, _settings(config), names, kubernetes, *extras
        )
        state = background.up(request, lambda step: typer.echo(f"{step}...", err=True))
    # Only the exports go to stdout, so that `eval "$(npusched sandbox up)"` works.
    for name, where in {**state["urls"], "logs": state["logs"]}.items():
        typer.echo(f"{name:>10}  {where}", err=True)
    total = sum(count for _, count in groups)
    kind = "real" if real_nodes else "simulated"
    typer.echo(f"The sandbox is up, with {total} {kind} nodes.", err=True)
    typer.echo("For kubectl, and for `npusched dashboard` to show it in a browser, run:", err=True)
    typer.echo(f"export KUBECONFIG={shlex.quote(state['kubeconfig'])}")
    typer.echo(f'export PATH={shlex.quote(state["bin"])}:"$PATH"')


@app.command()
def down() -> None:
    """Stop the sandbox and discard its cluster."""
    from npu_sandbox import background

    with plain_errors():
        typer.echo("The sandbox is down." if background.down() else "No sandbox is running.")


@app.command()
def fault(
    node: str,
    kind: Annotated[str, typer.Option(help=f"One of: {', '.join(FAULTS)}.")] = "chip",
    chip: Chips = None,
) -> None:
    """Break a chip (by default the first), a node or its switch."""
    from npu_sandbox import background

    with plain_errors():
        background.nodes().fault(node, kind, *chip or ())
    typer.echo(f"{node}: {FAULTS[kind]}")


@app.command()
def crash(
    pod: str,
    namespace: Annotated[str, typer.Option("--namespace", "-n")] = "default",
    exit_code: Annotated[int, typer.Option(min=0, max=255)] = 1,
) -> None:
    """End a pod's containers. Its restart policy decides whether they start again."""
    from npu_sandbox import background

    with plain_errors():
        background.nodes().crash_pod(namespace, pod, exit_code)
    typer.echo(f"{namespace}/{pod}: exited with code {exit_code}")


@app.command()
def heal(
    node: Annotated[str | None, typer.Argument(show_default="all nodes")] = None,
    kind: Annotated[str | None, typer.Option(help="Only faults of this kind.")] = None,
    chip: Chips = None,
) -> None:
    """Clear faults."""
    from npu_sandbox import background

    with plain_errors():
        background.nodes().heal(node, kind, *chip or ())
    typer.echo(f"Healed {node or 'all nodes'}.")
