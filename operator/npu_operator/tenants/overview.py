"""A status in plain lines, for someone who has only kubectl."""

from collections import Counter
from collections.abc import Iterator

from npu_cluster.store.status import Status
from npu_core.ledger.accounts import DAY, add_up
from npu_core.ledger.entries import Interruption, Ledger, Span, Use
from npu_core.text import printable, utc

MOST_WAITING, MOST_INCIDENTS, MOST_GAPS = 50, 10, 3
LONGEST_LINE, MOST_BYTES = 1000, 64 * 1024
DAYS = 30


def overview(status: Status, ledger: Ledger | None) -> str:
    lines = (
        f"Written at {utc(status.written)}. It is written again only when something changes.",
        f"To see that npusched runs: kubectl -n {status.home} get lease npusched-operator -o yaml",
        *_queues(status),
        *(_usage(ledger, status.written) if ledger else ("Chip-hours are not known now.",)),
        *_jobs(status),
    )
    text = "".join(f"{printable(line)[:LONGEST_LINE].rstrip()}\n" for line in lines)
    return text.encode()[:MOST_BYTES].decode(errors="ignore")


def _queues(status: Status) -> Iterator[str]:
    for queue in status.queues:
        for resource, each in {**queue.resources, **queue.pools}.items():
            yield (
                f"Queue {queue.name} ({queue.state}), {resource}: share {each['share']}, "
                f"used {each['used']}, borrowed {each['borrowed']}, wanted {each['wanted']}."
            )
        for booking in queue.bookings:
            period = f"from {utc(booking.start)} to {utc(booking.end)}"
            yield f"Booking {booking.name}: {booking.chips} NPUs {period}. {booking.risk}"


def _jobs(status: Status) -> Iterator[str]:
    counts = Counter(job.state for job in status.jobs) + Counter({"not listed": status.omitted})
    yield f"Jobs: {', '.join(f'{count} {state}' for state, count in counts.items()) or 'none'}."
    for each in status.waiting[:MOST_WAITING]:
        words = filter(None, (each.reason, each.estimate, each.advice))
        yield f"  #{each.position} {each.name}: {' '.join(words)}"
    if len(status.waiting) > MOST_WAITING:
        yield f"  and {len(status.waiting) - MOST_WAITING} more that wait"


def _usage(ledger: Ledger, now: float) -> Iterator[str]:
    since = max(ledger.since, now - DAYS * DAY)
    total = add_up(ledger, since, now, ()).total()
    spans = (entry for entry in ledger.entries if isinstance(entry, Span) and not entry.end)
    yield (
        f"Chip-hours from {utc(since)} until this was written: {total.used / 3600:.2f} used, "
        f"{total.idle / 3600:.2f} kept idle, {total.lost / 3600:.2f} lost to faults. "
        f"{sum(span.chips for span in spans if span.use is Use.BOUND):g} chips are in use."
    )
    for start, end in [gap for gap in ledger.gaps if gap[1] > since][-MOST_GAPS:]:
        yield f"No operator ran from {utc(start)} to {utc(end)}."
    incidents = [entry for entry in ledger.entries if isinstance(entry, Interruption)]
    yield "Latest incidents:" if incidents else "No incidents."
    for each in sorted(incidents, key=lambda each: -each.start)[:MOST_INCIDENTS]:
        where = f" on {each.nodes[0]}" if each.nodes else ""
        yield f"  {utc(each.start)} {each.name}: {each.cause}{where}, {each.outcome or 'under way'}"
