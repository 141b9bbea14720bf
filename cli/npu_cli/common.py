"""Options and plumbing that the commands share. Heavy imports wait until a command runs."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer

from npu_cluster.store.documents import StateError
from npu_core.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from npu_cli.tenant import Tenant
    from npu_cluster.cache.cluster import ClusterCache
    from npu_cluster.kube.api import Api
    from npu_cluster.settings import Settings

T = TypeVar("T")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="Defaults to KUBECONFIG, in-cluster credentials, then ~/.kube/config.",
    ),
]
Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, in YAML.")]
WhatIf = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Try these settings, not those in force."),
]
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="Format.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The job's namespace.")]
OwnNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Show what this namespace's tenants see.")
]


def fail(message: str) -> NoReturn:
    for line in message.splitlines():
        say(f"error: {line}", err=True)
    raise typer.Exit(1)


def say(line: str, *, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def console() -> "Console":
    """Markup is off, so that users' text stays text."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def settings_from(config: Path | None) -> "Settings":
    from npu_cluster.settings import SettingsError, load_settings

    try:
        return load_settings(config)
    except SettingsError as error:
        fail(str(error))


def run(
    work: Coroutine[Any, Any, T], new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None
) -> T:
    """Run to the end, turning the errors that a user can mend into one line."""
    from npu_cluster.kube.api import ApiError
    from npu_cluster.kube.errors import ListenError
    from npu_cluster.settings import SettingsError

    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(work)
    except (ApiError, ListenError, SettingsError, StateError) as error:
        if isinstance(error, ApiError) and error.status == 403:
            fail(
                f"this needs more rights than you have: {' '.join(str(error).split())}. With the "
                "role `view` in a namespace, `queue`, `explain`, `history` and `report` work there."
            )
        fail(str(error))


def moment(option: str, text: str, now: float, *, ahead: bool = False) -> float:
    """The time that a value such as `30d` or `2026-11-01` means."""
    from npu_cli.accounting.periods import ChoiceError, read_moment

    try:
        return read_moment(text, now, ahead=ahead)
    except ChoiceError as error:
        fail(f"{option} {error}")


def look(
    kubeconfig: str | None,
    config: Path | None,
    view: Callable[["ClusterCache"], T],
    *,
    answers: bool = False,
    own_view: Callable[["Tenant"], T] | None = None,
    namespace: str | None = None,
) -> T:
    """Read the cluster once, and return what `view` makes of it, which may show `answers`.

    If the user may not read the cluster, `own_view` gets the status of the `namespace`.
    """
    from npu_cli.installation import catch_up, load_cache
    from npu_cli.tenant import Tenant, or_tenant
    from npu_cluster.kube.api import connect
    from npu_cluster.prometheus import Prometheus, loads_of

    async def work() -> T:
        async with connect(kubeconfig) as api:
            loading = load_cache(api, config)
            cache = await (or_tenant(api, config, namespace, loading) if own_view else loading)
            if isinstance(cache, Tenant):
                assert own_view
                return own_view(cache)
            if answers:
                await catch_up(api, cache)
        if (metrics := cache.settings.metrics).prometheus_url:
            cache.inventory.set_loads(loads_of(await Prometheus(metrics).readings() or {}))
        return view(cache)

    settings_from(config)  # a mistake in the file comes before any trouble with the cluster
    return run(work())


def look_at_namespace(kubeconfig: str | None, config: Path | None, namespace: str) -> "Tenant":
    from npu_cli.tenant import read_tenant
    from npu_cluster.kube.api import connect

    async def work() -> "Tenant":
        async with connect(kubeconfig) as api:
            return await read_tenant(api, namespace)

    if config:
        fail("a namespace's status rests on the settings in force: leave out --config or -n.")
    return run(work())


def namespace_in(job: str | None, namespace: str | None) -> str | None:
    """The namespace that `NAMESPACE/NAME` or the option names."""
    return (job or "").strip().rpartition("/")[0] or namespace


@asynccontextmanager
async def following(
    kubeconfig: str | None, config: Path | None
) -> AsyncIterator[tuple["Api", "ClusterCache"]]:
    """The cluster, read at once so that errors show, and then kept current."""
    from npu_cli.installation import load_cache
    from npu_cluster.kube.api import connect

    settings_from(config)
    async with connect(kubeconfig) as api:
        cache = await load_cache(api, config, for_operator=True)
        watching = asyncio.create_task(cache.run())
        try:
            yield api, cache
        finally:
            watching.cancel()
            await asyncio.wait([watching])
