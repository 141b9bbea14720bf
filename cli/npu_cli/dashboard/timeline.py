"""Running jobs, reservations, bookings and estimated starts, laid out on one axis of time."""

from collections.abc import Iterator
from typing import NamedTuple

from npu_cli.accounting.periods import length
from npu_cli.dashboard.cluster import Cluster, Job
from npu_cli.views.booked import bookings
from npu_cluster.kube.api import Json

ROWS = 25  # of each section
TICKS = 8
_STEPS = (15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 43200, 86400, 604800, 30 * 86400)


class Row(NamedTuple):
    name: str
    chips: float
    text: str
    bars: list[tuple[str, float, float | None]]  # style, start, and end if it is known
    is_job: bool = True


def timeline(cluster: Cluster) -> Json:
    """Places are fractions of the width."""
    now, jobs = cluster.now, cluster.jobs.values()
    estimates = {job: answer.start for job, answer in cluster.line.items()}
    held = [
        Row(
            cluster.name(reservation.holder),
            sum(mask.bit_count() for mask in reservation.chips.values()),
            f"{reservation.purpose}; lapses in {length(reservation.until - now)}",
            [
                (
                    "held",
                    now,
                    min(reservation.until, estimates.get(reservation.holder) or reservation.until),
                )
            ],
        )
        for reservation in cluster.cache.reservations
        if reservation.purpose != "booking"
    ]
    in_line = (cluster.jobs[job] for job in estimates if job in cluster.jobs)
    sections = {
        "Running": [_running(job, now) for job in jobs if job.state in ("starting", "running")],
        "Held": held,
        "Booked": list(_booked(cluster)),
        "Waiting": [_waiting(job, estimates[job.id], now) for job in in_line],
    }
    # A reservation may stand for days, and must not squeeze everything else into a corner.
    bars = [
        bar
        for title in ("Running", "Waiting")
        for row in sections[title][:ROWS]
        for bar in row.bars
    ]
    past = max([60, *(now - start for _, start, _ in bars)])
    starts = (row.bars[0][1] - now for row in sections["Booked"][:ROWS])
    future = max([past / 3, *((end or start) - now for _, start, end in bars), *starts]) * 1.08
    past = min(max(past, future / 8), future * 3)

    def place(when: float | None) -> float:
        return 1.0 if when is None else min(max((when - now + past) / (past + future), 0.0), 1.0)

    step = next((s for s in _STEPS if (past + future) / s <= TICKS), (past + future) / TICKS)
    ticks = [tick * step for tick in range(-int(past / step), int(future / step) + 1)]
    return {
        "now": place(now),
        "ticks": [(place(now + tick), _offset(tick)) for tick in ticks if place(now + tick) > 0.03],
        "sections": [
            {
                "title": title,
                "more": max(len(rows) - ROWS, 0),
                "rows": [
                    row._replace(bars=[(style, place(a), place(b)) for style, a, b in row.bars])
                    for row in rows[:ROWS]
                ],
            }
            for title, rows in sections.items()
            if rows
        ],
    }


def _booked(cluster: Cluster) -> Iterator[Row]:
    now, periods = (
        cluster.now,
        {each.name: each for each in cluster.cache.steering.current.bookings},
    )
    for each in bookings(cluster.cache):
        start, end = periods[each["name"]].start, periods[each["name"]].end
        when = f"ends in {length(end - now)}"
        if not each["begun"]:
            when = f"starts in {length(start - now)}, for {length(end - start)}"
        text = f"queue {each['queue']}; {when}{'; at risk' * bool(each['atRisk'])}"
        yield Row(each["name"], each["chips"], text, [("held", start, end)], is_job=False)


def _running(job: Job, now: float) -> Row:
    end = job.since + job.time_limit
    if not job.time_limit:
        return Row(
            job.name, job.chips, "no time limit", [("used", job.since, now), ("open", now, None)]
        )
    text = (
        f"ends within {length(end - now)}" if end > now else f"{length(now - end)} over its limit"
    )
    return Row(
        job.name, job.chips, text, [("used", job.since, now), ("planned", now, max(end, now))]
    )


def _waiting(job: Job, start: float | None, now: float) -> Row:
    if start is None:
        return Row(job.name, job.chips, "start unknown", [("wait", job.since, now)])
    start = max(start, now)
    run = ("planned", start, start + job.time_limit) if job.time_limit else ("open", start, None)
    text = f"starts within {length(start - now)}" if start > now + 1 else "starts now"
    return Row(job.name, job.chips, text, [("wait", job.since, start), run])


def _offset(seconds: float) -> str:
    text = length(abs(seconds))
    return "now" if not seconds else f"+{text}" if seconds > 0 else f"\N{MINUS SIGN}{text}"
