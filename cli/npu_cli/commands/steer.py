"""`npusched top`, `pause` and `resume`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli import common
from npu_cli.common import Kubeconfig, Namespace
from npu_core.options import quoted
from npu_core.steering import Pause, Steering, Top
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cli.steering import Change

MOST_PODS = 2000
PODS_OF_A_GANG = 4  # so that the loss of one pod does not send the gang back
LONGEST_REASON = 64


def top(
    job: Annotated[str, typer.Argument(help="A waiting job's name, or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Put a waiting job first in line until it starts. Ceilings and its priority still hold."""
    from npu_cli.steering import steer
    from npu_cli.views.names import find_job, find_jobs

    async def work() -> None:
        async with common.following(kubeconfig, None) as (api, cache):
            known = {i: gang.name for i, gang in cache.gangs.items() if cache.workloads.ours(gang)}
            gangs = [cache.gangs[i] for i in find_jobs(job, namespace, known.items())]
            if len({gang.workload.id for gang in gangs}) > 1:
                find_job(job, namespace, known.items())  # which lists the choices
            workload, waiting = gangs[0].workload, cache.gangs.waiting
            name = f"{gangs[0].namespace}/{gangs[0].name if len(gangs) == 1 else workload.name}"
            pods = tuple(uid for gang in gangs for uid in sorted(waiting[gang.id])[:PODS_OF_A_GANG])
            if not pods:
                common.fail(f"{name} is not waiting. `npusched explain {name}` says how it is.")
            if len(pods) > MOST_PODS:
                common.fail(f"{name} has too many waiting replicas. Name one, as in {name}:0.")

            def change(stored: Steering, user: str, now: float) -> tuple[Steering, str]:
                others = (each for each in stored.tops if each.workload != workload.id)
                tops = (*others, Top(workload.id, pods, now, user))
                return replace(stored, tops=tops), f"put {name} first in line"

            await steer(api, cache, change)
            common.say(f"{name} is first in line. `npusched queue` says when it should start.")

    common.run(work())


def pause(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Waiting jobs show this.")] = "",
    kubeconfig: Kubeconfig = None,
) -> None:
    """Start no new job until `resume`. Running jobs stay, and still come back after a fault."""
    if len(reason := reason.strip()) > LONGEST_REASON:
        common.fail(f"--reason takes at most {LONGEST_REASON} characters. Shorten it.")

    def change(stored: Steering, user: str, now: float) -> tuple[Steering, str]:
        if stored.pause and reason in ("", stored.pause.reason):
            return stored, ""
        paused = Pause(stored.pause.at if stored.pause else now, user, reason)
        return replace(stored, pause=paused), f"paused{f': {quoted(reason)}' if reason else ''}"

    before = _steer(kubeconfig, change)
    since = f" It has been since {utc(before.pause.at)}." if before.pause else ""
    common.say(f"Scheduling is paused, until `npusched resume`.{since}")


def resume(kubeconfig: Kubeconfig = None) -> None:
    """Start jobs again after `pause`."""
    before = _steer(
        kubeconfig, lambda s, *_: (replace(s, pause=None), "resumed" if s.pause else "")
    )
    common.say("Jobs start again." if before.pause else "Scheduling was not paused.")


def _steer(kubeconfig: str | None, change: "Change") -> Steering:
    """Returns what was stored before."""
    from npu_cli.steering import steer

    async def work() -> Steering:
        async with common.following(kubeconfig, None) as (api, cache):
            before = cache.steering.current
            await steer(api, cache, change)
            return before

    return common.run(work())


def register(app: typer.Typer) -> None:
    for command in (top, pause, resume):
        app.command(rich_help_panel="Steer")(command)
