"""`npusched reserve` and `unreserve`. They only store the booking: the extender keeps it."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from npu_cli import common
from npu_cli.commands.drain import SuperPod, read_future_time
from npu_cli.common import Format, Kubeconfig, Output
from npu_cli.views.names import chosen_nodes, listed
from npu_core.options import A_DURATION, quoted, read_duration
from npu_core.steering import Booking, Steering
from npu_core.text import utc

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache

Name = Annotated[str, typer.Argument(help="The booking's name.")]
MOST_BOOKINGS = 100


def reserve(
    name: Name,
    queue: Annotated[str, typer.Option(metavar="NAME", help="Whose nodes they are to be.")],
    length: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 8h or 3d.")],
    at: Annotated[
        str, typer.Option(metavar="TIME", help="Such as 4h or 2027-01-09T22:00+08:00.")
    ] = "now",
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="N|NODE,...", help="How many whole nodes, or which."),
    ] = None,
    super_pod: SuperPod = None,
    hardware: Annotated[
        str, typer.Option(metavar="KIND", help="The hardware kind or pool to take nodes from.")
    ] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say if it is possible.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Keep nodes for a queue over a period. Until then they take only work that will make way."""
    from npu_cli.steering import steer

    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name := name.strip()):
        common.fail(f"{quoted(name)} is not a name: use up to 63 letters, digits and hyphens.")
    if not (seconds := read_duration(length)):
        common.fail(f"--for {quoted(length)} is not {A_DURATION}.")
    given = " ".join(nodes or ()).replace(",", " ").split()
    if bool(given) == (super_pod is not None):
        common.fail("give either --nodes or --super-pod.")

    async def work() -> Booking:
        async with common.following(kubeconfig, None) as (api, cache):
            now = cache.clock.now()
            start = int(now if at.strip().lower() == "now" else read_future_time(at, now))
            asked = Booking(name, queue.strip(), start, start + seconds, 0, pool=hardware.strip())
            asked = _with_nodes(cache, asked, given, super_pod)
            booking = _granted(cache, asked, cache.steering.current, now)

            def change(stored: Steering, user: str, now: float) -> tuple[Steering, str]:
                nonlocal booking
                booking = replace(_granted(cache, asked, stored, now), by=user, made=now)
                bookings = (*stored.bookings, booking)
                return replace(stored, bookings=bookings), f"booked {_describe(booking)}"

            if not dry_run:
                await steer(api, cache, change)
            return booking

    _show(common.run(work()), output, dry_run)


def _with_nodes(
    cache: "ClusterCache", asked: Booking, given: list[str], super_pod: int | None
) -> Booking:
    pools = sorted({pool for node in cache.nodes().values() for pool in node.pools})
    if asked.pool and asked.pool not in pools:
        common.fail(f"no node is {quoted(asked.pool)}. Use one of: {', '.join(pools)}.")
    if len(given) == 1 and re.fullmatch(r"[+-]?[0-9]{1,9}", given[0]):
        if int(given[0]) < 1:
            common.fail(f"--nodes is {given[0]}: use a number from 1 up.")
        return replace(asked, count=int(given[0]))
    names = chosen_nodes(cache, given, super_pod)
    if others := [n for n in names if asked.pool and asked.pool not in cache.nodes()[n].pools]:
        common.fail(f"{others[0]} is not {asked.pool}. Leave out one of the two.")
    whole = -1 if super_pod is None else super_pod
    return replace(asked, count=len(names), nodes=tuple(names), super_pod=whole)


def _granted(cache: "ClusterCache", asked: Booking, stored: Steering, now: float) -> Booking:
    from npu_cluster.cache.snapshots import Snapshots
    from npu_core.scheduling.reservations.booking_requests import CannotBook, granted

    others = [each for each in stored.bookings if each.end > now]
    if any(each.name == asked.name for each in others):
        common.fail(f"booking {asked.name} exists. Choose another name, or `unreserve` it first.")
    if len(others) >= MOST_BOOKINGS:
        common.fail(f"there are {MOST_BOOKINGS} bookings, which is the most. End one first.")
    snapshots = Snapshots(cache)
    snapshot = replace(snapshots.take(now, with_running=True), bookings=others)
    snapshots.close()
    try:
        return granted(asked, snapshot, cache.schedule.memory, now)
    except CannotBook as error:
        common.fail(f"booking {asked.name} cannot be honoured. {error}")


def _describe(booking: Booking) -> str:
    return (
        f"{booking.name} for queue {booking.queue}, from {utc(booking.start)} to "
        f"{utc(booking.end)}: {listed(booking.nodes)} ({booking.pool})"
    )


def _show(booking: Booking, output: Format, dry_run: bool) -> None:
    from npu_cli.accounting.periods import rfc3339

    if output is Format.JSON:
        period = {"start": rfc3339(booking.start), "end": rfc3339(booking.end)}
        nodes = {"nodes": booking.nodes, "hardware": booking.pool}
        common.print_json({"name": booking.name, "queue": booking.queue, **period, **nodes})
    else:
        common.say(f"{'It could book' if dry_run else 'Booked'} {_describe(booking)}.")


def unreserve(name: Name, kubeconfig: Kubeconfig = None) -> None:
    """Call off a booking, or end it early. Jobs on its nodes stay."""
    from npu_cli.steering import steer

    def change(stored: Steering, user: str, now: float) -> tuple[Steering, str]:
        others = tuple(each for each in stored.bookings if each.name != name.strip())
        if others == stored.bookings:
            there = listed(each.name for each in others) or "none"
            common.fail(f"there is no booking {quoted(name)}. There are: {there}.")
        return replace(stored, bookings=others), f"ended booking {name.strip()}"

    async def work() -> None:
        async with common.following(kubeconfig, None) as (api, cache):
            await steer(api, cache, change)

    common.run(work())
    common.say(f"Booking {name.strip()} has ended.")


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Steer")(reserve)
    app.command(rich_help_panel="Steer")(unreserve)
