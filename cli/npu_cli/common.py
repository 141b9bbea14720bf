"""Options and plumbing that the commands share. Heavy imports wait until a command runs."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer

from npu_core.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from npu_cluster.cache.mirror import Mirror
    from npu_cluster.settings import Settings

T = TypeVar("T")
_UID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=$|:)")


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
Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="Format.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The job's namespace.")]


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
    from npu_cluster.store.job_state import StateError

    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(work)
    except (ApiError, ListenError, StateError) as error:
        fail(str(error))


def moment(option: str, text: str, now: float) -> float:
    """The time that a value such as `30d` or `2026-11-01` means."""
    from npu_cli.accounting.periods import ChoiceError, read_moment

    try:
        return read_moment(text, now)
    except ChoiceError as error:
        fail(f"{option} {error}")


def look(kubeconfig: str | None, settings: "Settings", view: Callable[["Mirror"], T]) -> T:
    """Read the cluster once, and return what `view` makes of it."""
    from npu_cluster.cache.mirror import Mirror
    from npu_cluster.kube.api import connect
    from npu_cluster.prometheus import fetch_readings, loads_of

    async def work() -> T:
        async with connect(kubeconfig) as api:
            mirror = Mirror(api, settings)
            await mirror.load()
        if settings.metrics.prometheus_url:
            mirror.inventory.set_loads(loads_of(await fetch_readings(settings.metrics) or {}))
        return view(mirror)

    return run(work())


def job_names(known: Iterable[tuple[str, str]]) -> dict[str, str]:
    """How to show each job, from (id, name) pairs: as `namespace/name`.

    Jobs that would look the same keep their ids. `find_job` accepts either form. A name that is
    not known may be left empty.
    """
    names = {i: f"{i.partition('/')[0]}/{name}" if name else _UID.sub("", i) for i, name in known}
    uses = Counter(names.values())
    return {i: name if uses[name] == 1 else i for i, name in names.items()}


def find_jobs(given: str, namespace: str | None, known: Iterable[tuple[str, str]]) -> list[str]:
    """The ids of all that `name`, `namespace/name` or an id may mean, among (id, name) pairs.

    A workload's name also means its replicas, which are called `name:3`.
    """
    from difflib import get_close_matches

    space, _, name = given.strip().rpartition("/")
    space = space or namespace or ""
    jobs = {i: n for i, n in known if space in ("", i.partition("/")[0])}
    matches = [i for i, n in jobs.items() if name in (n, n.partition(":")[0], i.partition("/")[2])]
    if not matches:
        close = get_close_matches(name, set(jobs.values()), n=1)
        hint = f"Did you mean {close[0]}?" if close else "`npusched status` lists the jobs."
        fail(f"there is no NPU job {name!r}{f' in namespace {space}' if space else ''}. {hint}")
    return sorted(matches)


def find_job(given: str, namespace: str | None, known: Iterable[tuple[str, str]]) -> str:
    """Like `find_jobs`, but there must be only one."""
    names = dict(known)
    matches = find_jobs(given, namespace, names.items())
    if len(matches) > 1:
        choices = list(job_names((i, names[i]) for i in matches).values())
        fail(f"{given!r} could be any of {', '.join(choices[:8])}. Give one of these.")
    return matches[0]
