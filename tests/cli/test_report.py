"""The report's figures and formats, from a ledger made by hand."""

import csv
import io

import pytest
from rich.console import Console, Group
from typer.testing import CliRunner

from npu_cli.accounting import formats
from npu_cli.accounting.periods import ChoiceError, read_moment
from npu_cli.accounting.report import report
from npu_cli.accounting.trace import as_trace
from npu_cli.dashboard.rendering import render
from npu_cli.main import app
from npu_cli.traces import read_jobs
from npu_cli.views.names import find_jobs, job_names
from npu_core.ledger.accounts import Account, summarise
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Span, Usage, Use
from npu_core.recovery.state import CARD_UNHEALTHY, Culprit, Record
from tests.ledger.entries import ledger_of, level, stay

H = 3600
UID, OTHER_UID = "6f1c2a3b-0000-4000-8000-0123456789ab", "7a1c2a3b-0000-4000-8000-0123456789ab"
HOSTILE = '=1+1<b>"\x1b[31m,\n'
PARTS = ("chipHours", "idleChipHours", "lostChipHours", "freeChipHours")


@pytest.fixture
def ledger():
    """Two nodes of eight chips, for ten hours."""
    book, whole = Book(), level(Use.CAPACITY, 8)
    book.set_levels("n0", [whole], 0.001)
    kept = level(Use.RESERVED, 4, "n1", f"ml/never-{UID}", "q")
    book.set_levels("n1", [level(Use.CAPACITY, 8, "n1"), kept], 0.001)
    limits = {"time_limit": 9 * H, "preemptible": True, "priority": -5}
    book.record([stay("a", H, 4 * H, "ml/a", **limits), stay("b", 5 * H, 8 * H, "ml/a", **limits)])
    book.record([stay("c", 2 * H, 0, "web/c", "n1", (7,), queue=HOSTILE, submitted=H)])
    culprit = Culprit(CARD_UNHEALTHY, "a-0", "n0")
    record = Record(CARD_UNHEALTHY, 3 * H, (culprit,), running=5 * H, outcome="running again")
    book.set_incidents("ml/a", [record], 5 * H)
    book.set_levels("n0", [whole, level(Use.BROKEN, 1), level(Use.FAULT, 0, ids=(1,))], 4 * H)
    book.set_levels("n0", [whole], 5 * H)
    return ledger_of(book, 10 * H)


@pytest.mark.parametrize("summarised", [False, True])
@pytest.mark.parametrize("by", [*Account._fields, "queue,namespace", "node,job"])
def test_the_rows_add_up_to_the_capacity(ledger, by, summarised):
    if summarised:
        entries = [*ledger.entries, *summarise(ledger, 4.5 * H)]
        ledger = ledger._replace(entries=entries, detailed_since=4.5 * H)
    view = report(ledger, 0, 10 * H, by.split(","))
    sums = [sum(row[part] for row in view["rows"]) for part in PARTS]
    assert sums == pytest.approx([18, 40, 3, 99], abs=1e-3)
    assert view["total"]["capacityChipHours"] == pytest.approx(160, abs=1e-3)
    assert (view["total"]["starts"], view["total"]["interruptedChipHours"]) == (2, 4)
    assert view["failingChips"] == [{"node": "n0", "chip": 1, "faults": 1, "faultySeconds": H}]
    assert [sum(step.values()) for step in _means(view)] == pytest.approx([16] * 40, abs=0.01)
    assert bool(view["notes"]) == summarised


def _means(view):
    return [{key: step[key] for key in step if key != "start"} for step in view["series"]]


def test_a_period_cuts_the_runs_that_cross_it(ledger):
    rows = {row["name"]: row for row in report(ledger, 6 * H, 7 * H, ["job"])["rows"]}
    assert {name: row["chipHours"] for name, row in rows.items()} == {
        "ml/a": 2,
        "web/c": 1,
        "ml/never": 0,
        "": 0,
    }
    assert not report(ledger, 20 * H, 30 * H, ["job"])["rows"]


def test_every_format_has_each_jobs_goodput(ledger):
    view = report(ledger, 0, 10 * H, ["job"])
    assert [(job["name"], job["goodput"]) for job in view["goodput"]] == [
        ("ml/a", 0.71429),
        ("web/c", 1),
    ]
    rows = {row["job"]: row for row in csv.DictReader(io.StringIO(formats.as_csv(view)))}
    figures = ("goodput", "runningSeconds", "stoppingSeconds", "checkpointSeconds")
    assert [rows["ml/a"][key] for key in figures] == ["0.71429", "18000", "7200", "1972"]
    assert rows["ml/never"]["goodput"] == ""
    console = Console(file=io.StringIO(), width=200)
    console.print(Group(*formats.as_text(view)))
    for text in (console.file.getvalue(), render("standalone_report.html", report=view)):
        assert "71.42%" in text and "Checkpoint every" in text


def test_it_names_the_periods_in_which_no_operator_ran(ledger):
    gaps = tuple((n * H, n * H + n * 60) for n in range(1, 10))
    view = report(ledger._replace(gaps=gaps), 2 * H + 60, 9 * H, ["job"])
    assert len(view["gaps"]) == 7
    assert view["gaps"][0] == {"since": "1970-01-01T02:01:00Z", "until": "1970-01-01T02:02:00Z"}
    assert "from 1970-01-01T08:00:00Z to 1970-01-01T08:08:00Z (8 min)" in view["notes"][4]
    assert "2 shorter period(s), of 4 min in all" in view["notes"][5]


def test_users_text_stays_text_in_every_format(ledger):
    view = report(ledger, 0, 10 * H, ["queue"])
    for text in (formats.as_csv(view), as_trace(ledger, 0, 10 * H)):
        queues = {row["queue"] for row in csv.DictReader(io.StringIO(text))}
        assert "'=1+1<b>\"\\x1b[31m,\\n" in queues
    page = render("standalone_report.html", report=view)
    assert "=1+1&lt;b&gt;" in page and "<script" not in page and "href" not in page
    console = Console(file=io.StringIO(), width=200)
    console.print(Group(*formats.as_text(view)))
    assert "\x1b" not in console.file.getvalue() and "[31m" in console.file.getvalue()


@pytest.fixture
def mixed(ledger):
    """With a node of a second kind that is booked for two hours, and readings of one job."""
    more = [
        Span(Use.CAPACITY, 0, 0, 16, "n2", "a3"),
        Span(Use.BOOKED, H, 3 * H, 16, "n2", "a3", queue="q"),
        Usage("ml/a", "910b", "q", HOSTILE, H, 3 * H, 4 * H, H, 2 * H),
    ]
    own = (e._replace(user=HOSTILE) if e.gang == "ml/a" else e for e in ledger.entries)
    return ledger._replace(entries=[*own, *more])


@pytest.mark.parametrize("summarised", [False, True])
def test_users_kinds_and_bookings_are_apart(mixed, summarised):
    if summarised:
        mixed = mixed._replace(
            entries=[*mixed.entries, *summarise(mixed, 6 * H)], detailed_since=6 * H
        )
    view = report(mixed, 0, 10 * H, ["user"])
    figures = ("chipHours", "interruptions", "utilisation", "unusedChipHours")
    assert {row["user"]: [row[key] for key in figures] for row in view["rows"]} == {
        HOSTILE: [10, 1, 0.25, 2],
        "web": [8, 0, None, None],
        "ml": [0, 0, None, None],
        "": [0, 0, None, None],
    }
    kinds = [
        (k["hardware"], k["bookedChipHours"], round(k["freeChipHours"])) for k in view["hardware"]
    ]
    assert kinds == [("910b", 0, 99), ("a3", 32, 128)]
    assert len(view["idleHoldings"]) == (not summarised)


def test_several_kinds_divide_the_default_rows_and_names_stay_text(ledger, mixed):
    by = ["queue", "user"]
    assert report(ledger, 0, 10 * H, by, kinds_apart=True)["by"] == by
    view = report(mixed, 0, 10 * H, by, kinds_apart=True)
    assert ["q", "(booked)", "a3"] in [formats.labels(view, row) for row in view["rows"]]
    console = Console(file=io.StringIO(), width=200)
    console.print(Group(*formats.as_text(view)))
    for text in (console.file.getvalue(), render("standalone_report.html", report=view)):
        assert all(each in text for each in ("a3", "(booked)", "idle holdings", "25%", "unknown"))
        assert "\x1b" not in text and "<b>" not in text.partition("<body")[2]
    for text in (formats.as_csv(view), as_trace(mixed, 0, 10 * H)):
        assert {row["user"][:2] for row in csv.DictReader(io.StringIO(text))} >= {"'=", "we"}


def test_simulate_reads_the_trace(ledger, tmp_path):
    (path := tmp_path / "trace.csv").write_text(as_trace(ledger, 0, 10 * H))
    first, second = read_jobs(path)
    assert (first.duration, first.npus, first.priority) == (6 * H, 2, -5)
    assert (first.time_limit, first.preemptible, first.queue) == (9 * H, True, "q")
    assert (second.duration, second.npus, second.preemptible) == (8 * H, 1, False)


MOMENTS = {
    "30d": 10**9 - 30 * 86400,
    " 1H30m ": 10**9 - 5400,
    "2001-09-08": 999907200,
    "2001-09-08T08:00+08:00": 999907200,
    "2001-09-08 00:00:00Z": 999907200,
}


@pytest.mark.parametrize(("text", "want"), MOMENTS.items())
def test_moments(text, want):
    assert read_moment(text, 10**9) == want


@pytest.mark.parametrize("text", ["", "30", "-1d", "0d", "2001-13-01", "9" * 999 + "d", "nan"])
def test_what_is_no_moment(text):
    with pytest.raises(ChoiceError, match="30d"):
        read_moment(text, 10**9)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--by team", "use queue, namespace, hardware, job, node, user"),
        ("--since 1d --until 2d", "--since must be before --until"),
        ("--trace -o html", "always CSV"),
    ],
)
def test_bad_options_are_refused_before_the_cluster_is_asked(arguments, said, tmp_path):
    absent = ["--kubeconfig", str(tmp_path / "absent")]
    result = CliRunner().invoke(app, ["report", *arguments.split(), *absent])
    assert result.exit_code == 1 and said in result.output


def test_a_uid_is_shown_only_where_two_jobs_would_be_confused():
    known = {f"ml/a-{UID}": "a", f"ml/a-{OTHER_UID}": "a", f"web/a-{UID}:1": "", "ml/b": "b"}
    assert list(job_names(known.items()).values()) == [*list(known)[:2], "web/a:1", "ml/b"]
    replicas = {"ml/web-1": "web:0", "ml/web-1:1": "web:1", "ml/webby": "webby"}
    assert find_jobs("web", None, replicas.items()) == ["ml/web-1", "ml/web-1:1"]
    assert find_jobs("ml/web:1", None, replicas.items()) == ["ml/web-1:1"]
