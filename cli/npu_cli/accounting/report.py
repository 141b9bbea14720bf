"""The report, as plain data."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from npu_cli.accounting.periods import ChoiceError, length, rfc3339
from npu_cli.views.names import job_names
from npu_cluster.kube.api import Json
from npu_core.ledger.accounts import DAY, Account, Amounts, Sums, add_up, failures, over_time
from npu_core.ledger.entries import (
    WHOLE_NODE,
    Failures,
    Gap,
    Interruption,
    Ledger,
    Run,
    Span,
    Usage,
)
from npu_core.ledger.goodput import JobTime, job_times
from npu_core.ledger.utilisation import utilisation
from npu_core.options import quoted

NO_LEDGER = "There is no ledger yet. The operator begins one when it starts."
MOST_FAILING = 10
MOST_LOSING = 10
MOST_IDLE = 10
MOST_STEPS = 62
MOST_GAPS = 5  # in the notes
_KEEP_MORE = " Raise ledger.maxBytes to keep more."
_STEPS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 91 * DAY)


def read_grouping(text: str) -> list[str]:
    by = list(dict.fromkeys(word.strip().lower() for word in text.split(",")))
    if not set(by) <= set(Account._fields):
        choices = ", ".join(Account._fields)
        raise ChoiceError(f"{quoted(text)} is not known: use {choices}, or several with commas.")
    return by


def report(
    ledger: Ledger, since: float, until: float, by: Sequence[str], *, kinds_apart: bool = False
) -> Json:
    """The period is cut to what the ledger covers.

    With `kinds_apart`, the rows are also by hardware if there are several kinds.
    """
    gaps = _gaps(ledger, since, until)
    until = max(min(until, ledger.until), ledger.since)
    since = min(max(since, ledger.since), until)
    sums, failed = add_up(ledger, since, until, [*by, "hardware"]), failures(ledger, since, until)
    kinds = _kinds(sums)
    if kinds_apart and len(kinds) > 1:
        by = list(dict.fromkeys([*by, "hardware"]))
    if not {"hardware", "node"} & set(by):
        sums = sums.regrouped(lambda account: account._replace(hardware=""))
    total = sums.total()
    waits = [wait for each in sums.waits.values() for wait in each]
    return {
        "since": rfc3339(since),
        "until": rfc3339(until),
        "seconds": round(until - since, 2),
        "by": list(by),
        "rows": _rows(ledger, sums, by),
        "total": _figures(total, total.free, waits) | {"capacityChipHours": hours(total.capacity)},
        "hardware": kinds,
        "idleHoldings": _idle_holdings(ledger, since, until),
        "failingNodes": _failing_nodes(failed),
        "failingChips": _worst([each for each in failed if each.chip != WHOLE_NODE]),
        "causes": _causes(ledger, since, until),
        "goodput": _goodput(ledger, since, until, None if "job" in by else MOST_LOSING),
        "series": _series(ledger, since, until),
        "gaps": [{"since": rfc3339(start), "until": rfc3339(end)} for start, end in gaps],
        "notes": [*_summary_notes(ledger, since), *_gap_notes(ledger, gaps, since, until)],
    }


def tenant_report(
    ledger: Ledger, since: float, until: float, by: Sequence[str], *, kinds_apart: bool = False
) -> Json:
    """From a namespace's extract, which has nothing of the nodes or of other namespaces."""
    view = report(ledger, since, until, by, kinds_apart=kinds_apart)
    total, summarised = view["total"], max(since, ledger.since) < ledger.detailed_since
    for each in (total, *view["hardware"]):
        own = sum(each[part] for part in ("chipHours", "idleChipHours", "lostChipHours"))
        each["capacityChipHours"] = round(own, 6)
    view["notes"] = [note.removesuffix(_KEEP_MORE) for note in view["notes"]]
    view["notes"].append(
        "This is one namespace's use, and checkpoint intervals rest on its failures alone. "
        "Borrowed, booked and free chips, and nodes that fail, are only in "
        f"an administrator's report{', which may also have more detail' * summarised}."
    )
    return view


def without_loans(view: Json) -> Json:
    """A queue borrows as a whole, so one namespace's part of that is unknown to it."""
    unknown = {"borrowedChipHours": None}
    return view | {
        "rows": [row | unknown for row in view["rows"]],
        "hardware": [row | unknown for row in view["hardware"]],
        "total": view["total"] | unknown,
    }


def hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def goodput_figures(job: JobTime) -> Json:
    time = job.time
    return {
        "goodput": round(time.goodput, 5),
        "runningSeconds": round(time.running, 1),
        "stoppingSeconds": round(time.stopping, 1),
        "waitingSeconds": round(time.waiting, 1),
        "startingSeconds": round(time.starting, 1),
        "checkpointSeconds": job.checkpoint and round(job.checkpoint),
    }


def _goodput(ledger: Ledger, since: float, until: float, most: int | None) -> list[Json]:
    """The jobs that lost most chip-hours come first, and then those that used most."""
    jobs = sorted(
        job_times(ledger, since, until).items(),
        key=lambda pair: (-pair[1].lost, -pair[1].chips * pair[1].time.running),
    )[:most]
    names = job_names((gang, job.name) for gang, job in jobs)
    return [
        {"job": gang, "name": names[gang], "chips": job.chips} | goodput_figures(job)
        for gang, job in jobs
    ]


def _kinds(sums: Sums) -> list[Json]:
    kinds = sums.regrouped(lambda account: Account(hardware=account.hardware))
    return [
        {"hardware": kind.hardware}
        | _figures(amounts, amounts.free, kinds.waits[kind])
        | {"capacityChipHours": hours(amounts.capacity)}
        for kind, amounts in sorted(kinds.accounts.items())
        if kind.hardware
    ]


def _idle_holdings(ledger: Ledger, since: float, until: float) -> list[Json]:
    """The jobs that held most chip-hours on chips that read 0%."""
    read = ledger._replace(entries=[each for each in ledger.entries if isinstance(each, Usage)])
    jobs = add_up(read, since, until, ["job"]).accounts.items()
    idlest = sorted((job for job in jobs if job[1].unused), key=lambda job: -job[1].unused)
    names = _names(ledger, (account for account, _ in idlest[:MOST_IDLE]))
    return [
        {key: getattr(account, key) for key in ("job", "namespace", "queue", "user")}
        | {"name": names[account.job]}
        | _readings(amounts)
        for account, amounts in idlest[:MOST_IDLE]
    ]


def _names(ledger: Ledger, accounts: Iterable[Account]) -> dict[str, str]:
    runs = {entry.gang: entry.name for entry in ledger.entries if isinstance(entry, Run)}
    return job_names((each.job, runs.get(each.job, "")) for each in accounts if each.job)


def _rows(ledger: Ledger, sums: Sums, by: Sequence[str]) -> list[Json]:
    """Free chips are nobody's, so they go in the row of their place that names no owner."""
    places: dict[Account, Amounts] = defaultdict(Amounts)
    for account, amounts in sums.accounts.items():
        places[Account(hardware=account.hardware, node=account.node)].add(amounts)
    names = _names(ledger, sums.accounts)
    rows = []
    for account, amounts in sums.accounts.items():
        if "node" in by and not account.node and not amounts.used + amounts.capacity:
            continue  # a wait or a reading belongs to no node
        free = places[account].free if account in places else 0.0
        name = {"name": names.get(account.job, "")}
        rows.append(account._asdict() | name | _figures(amounts, free, sums.waits.get(account, [])))
    owners = ("namespace", "queue", "user")
    return sorted(rows, key=lambda row: (not any(map(row.get, owners)), -row["chipHours"]))


def _figures(amounts: Amounts, free: float, waits: Sequence[float]) -> Json:
    starts = amounts.starts
    return {
        "chipHours": hours(amounts.used),
        "borrowedChipHours": hours(amounts.borrowed),
        "idleChipHours": hours(amounts.idle),
        "lostChipHours": hours(amounts.lost),
        "freeChipHours": hours(free),
        "allocatedChipHours": hours(amounts.allocated),
        "starts": round(starts),
        "meanWaitSeconds": round(amounts.waited / starts, 1) if starts else None,
        "p95WaitSeconds": round(_p95(waits), 1) if waits else None,
        "longestWaitSeconds": round(amounts.longest_wait, 1) if starts else None,
        "interruptions": round(amounts.interruptions),
        "interruptedChipHours": hours(amounts.interrupted),
        "bookedChipHours": hours(amounts.booked),
    } | _readings(amounts)


def _readings(amounts: Amounts) -> Json:
    """Without a reading nothing is known, which is not the same as 0."""
    return {
        "measuredChipHours": hours(amounts.measured),
        "unusedChipHours": hours(amounts.unused) if amounts.measured else None,
        "utilisation": utilisation(amounts.busy, amounts.measured),
    }


def _p95(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def _failing_nodes(failed: Sequence[Failures]) -> list[Json]:
    """A node answers for its chips' faults too."""
    nodes: dict[str, Failures] = {}
    for each in failed:
        so_far = nodes.get(each.node) or each._replace(chip=WHOLE_NODE, times=0, seconds=0)
        times, seconds = so_far.times + each.times, so_far.seconds + each.seconds
        nodes[each.node] = so_far._replace(times=times, seconds=seconds)
    return _worst(list(nodes.values()))


def _worst(failed: Sequence[Failures]) -> list[Json]:
    return [
        {"node": each.node}
        | ({} if each.chip == WHOLE_NODE else {"chip": each.chip})
        | {"faults": round(each.times), "faultySeconds": round(each.seconds, 1)}
        for each in sorted(failed, key=lambda f: (-f.times, -f.seconds, f.node))[:MOST_FAILING]
    ]


def _causes(ledger: Ledger, since: float, until: float) -> list[Json]:
    counts: Counter[str] = Counter()
    costs: dict[str, float] = defaultdict(float)
    for each in ledger.entries:
        if not isinstance(each, Interruption) or not (each.restarted or each.fault):
            continue
        if max(since, ledger.detailed_since) <= each.start < until:
            counts[each.cause] += 1
            costs[each.cause] += (min(each.end or until, until) - each.start) * each.chips
    return [
        {"cause": cause, "interruptions": count, "interruptedChipHours": hours(costs[cause])}
        for cause, count in counts.most_common()
    ]


def _series(ledger: Ledger, since: float, until: float) -> list[Json]:
    """The mean number of chips in each use, in steps of a round length."""
    if until <= since:
        return []
    step = next((size for size in _STEPS if (until - since) / size <= MOST_STEPS), _STEPS[-1])
    first = since // step * step
    series = []
    for index, amounts in enumerate(over_time(ledger, since, until, first, step)):
        start, end = max(first + index * step, since), min(first + (index + 1) * step, until)
        parts = {part: getattr(amounts, part) for part in ("used", "lost", "idle", "free")}
        means = {part: round(amount / (end - start), 3) for part, amount in parts.items()}
        series.append({"start": rfc3339(start), **means})
    return series


def _gaps(ledger: Ledger, since: float, until: float) -> list[Gap]:
    cut = ((max(start, since), min(end, until)) for start, end in ledger.gaps)
    return [(start, end) for start, end in cut if start < end]


def _summary_notes(ledger: Ledger, since: float) -> list[str]:
    if since >= ledger.detailed_since:
        return []
    return [
        f"Before {rfc3339(ledger.detailed_since)} there are only daily totals, without jobs, "
        f"causes or the 95th percentile.{_KEEP_MORE}"
    ]


def _gap_notes(ledger: Ledger, gaps: Sequence[Gap], since: float, until: float) -> list[str]:
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])
    notes = [
        f"No operator ran from {rfc3339(start)} to {rfc3339(end)} ({length(end - start)}): "
        "pods that came and went in that time are missing."
        for start, end in sorted(longest[:MOST_GAPS])
    ]
    if rest := longest[MOST_GAPS:]:
        notes.append(
            f"Nor did one in {len(rest)} shorter period(s), of "
            f"{length(sum(end - start for start, end in rest))} in all; -o json lists them."
        )
    spans = (entry for entry in ledger.entries if isinstance(entry, Span) and entry.estimated)
    if guessed := sum(since <= span.end <= until for span in spans):
        notes.append(f"{guessed} pod(s) ended while no operator ran; their ends are estimates.")
    return notes
