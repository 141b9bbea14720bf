"""Running jobs, reservations, bookings and estimated starts, laid out on one axis of time."""

from typing import NamedTuple

from npu_cli.accounting.periods import length
from npu_cli.dashboard.cluster import Cluster, Job
from npu_cli.views.booked import current_bookings
from npu_cluster.kube.api import Json
from npu_core.nodes import Reservation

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
            _chips(reservation),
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
    at_risk = cluster.cache.schedule.memory.at_risk
    sections = {
        "Running": [_running(job, now) for job in jobs if job.state in ("starting", "running")],
        "Held": held,
        "Booked": [_booked(r, r.holder in at_risk, now) for r in current_bookings(cluster.cache)],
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


def _booked(booking: Reservation, at_risk: bool, now: float) -> Row:
    start, end = booking.since, booking.until
    when = f"ends in {length(end - now)}"
    if now < start:
        when = f"starts in {length(start - now)}, for {length(end - start)}"
    text = f"queue {booking.queue}; {when}{'; at risk' * at_risk}"
    return Row(booking.holder, _chips(booking), text, [("held", start, end)], is_job=False)


def _chips(reservation: Reservation) -> int:
    return sum(mask.bit_count() for mask in reservation.chips.values())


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
