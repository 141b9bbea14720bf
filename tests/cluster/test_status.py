"""A namespace's status is bounded, and whatever a tenant makes of it gives a clear error."""

import base64
import json
import random
import zlib
from dataclasses import replace

import pytest

from npu_cluster.store.documents import StateError
from npu_cluster.store.status import KEY, NAME, JobStatus, Status, read_status, status_data
from npu_core.ledger.entries import Ledger, Total
from npu_core.scheduling.answers import Answer, QueueAnswer
from npu_operator.tenants.overview import overview
from tests.ledger.entries import stay

USAGE = "usage.json.zlib.base64"
FIGURES = {"share": 8, "used": 2, "borrowed": 0, "wanted": 8}
JOB = JobStatus("team/a", "a", "team/a", "q", 5.0, False, "waiting", "It waits.")
ANSWER = Answer("team/a", "a", "q", 0, 8, 0.0, 5.0, "It waits.", 1, start=60.0)
QUEUE = QueueAnswer("q", "root", "open", 1, 0, {"npu": FIGURES}, {})
STATUS = Status("npusched", (QUEUE,), (ANSWER,), (JOB,), written=3610.0)
LEDGER = Ledger([stay("p", 10).span], 1.0, 1.0, 3610.0, ((20.0, 30.0),))


def read(data):
    return read_status({"metadata": {"namespace": "team", "name": NAME}, "data": data})


def test_it_reads_back_and_says_the_same_in_plain_lines():
    assert read(status_data(STATUS, LEDGER)) == (STATUS, LEDGER)
    assert read(status_data(STATUS, None)) == (STATUS, None)
    text = overview(STATUS, LEDGER)
    for words in ("share 8, used 2", "#1 a: It waits.", "2.00 used", "No operator ran from"):
        assert words in text


def test_it_fits_a_config_map_however_much_there_is_to_say():
    noise = random.Random(0).randbytes
    jobs = tuple(replace(JOB, gang=f"team/{n}", reason="龍" * 3000) for n in range(500))
    line = tuple(replace(ANSWER, gang=job.gang, reason=job.reason) for job in jobs)
    status = replace(STATUS, jobs=jobs, waiting=line, omitted=7)
    ledger = LEDGER._replace(entries=[stay(noise(200).hex(), 10).span for _ in range(4000)])
    data = status_data(status, ledger) | {"overview.txt": overview(status, ledger)}
    assert sum(len(value.encode()) for value in data.values()) < 2**19
    found, no_room = read(data)
    assert len(found.waiting) == len(found.jobs) == 507 - found.omitted > 0 and not no_room


def _document(**changes):
    return {KEY: json.dumps(json.loads(status_data(STATUS, LEDGER)[KEY]) | changes)}


def _packed(text):
    return {USAGE: base64.b64encode(zlib.compress(text)).decode()}


def _entries(*entries):
    return status_data(STATUS, LEDGER._replace(entries=list(entries)))


EDITS = {
    "not JSON": {KEY: "\x1b[2J"},
    "a newer release": _document(version=2),
    "a wrong type": _document(jobs=[1]),
    "a path for a namespace": _document(home="../../secrets"),
    "no number": _document(written="nan"),
    "a time that no calendar has": _document(ledger={"since": 1e300, "detailed_since": 1}),
    "a missing figure": status_data(
        replace(STATUS, queues=(replace(QUEUE, resources={"npu": {}}),)), LEDGER
    ),
    "not base64": {USAGE: "é"},
    "not rows": _packed(b'{"version": 1, "rows": [["s", 1]]}'),
    "too much when unpacked": _packed(b'{"version": 1, "rows": []}' + b" " * 2**24),
    "a day without length": _entries(Total(5, 5, "", "team", "q", "", (0.0,) * 11)),
    "more chips than can be summed": _entries(stay("p", 10).span._replace(chips=1e308)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=list(EDITS))
def test_an_edited_one_gives_one_clear_line(edit):
    with pytest.raises(StateError, match=r"^cannot read ConfigMap team/npusched-status: .*edited"):
        read(status_data(STATUS, LEDGER) | edit)
