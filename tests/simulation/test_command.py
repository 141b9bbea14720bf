import json
from xml.etree import ElementTree

import pytest
import typer
from typer.testing import CliRunner

from npu_cli.commands.simulate import simulate
from npu_cli.tables import TraceError
from npu_cli.traces import read_jobs, read_outages
from npu_core.simulation.traces import Outage, TraceJob

HEADER = "submission_time,duration,num_npu\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def invoke(*arguments):
    app = typer.Typer()
    app.command()(simulate)
    return CliRunner().invoke(app, list(map(str, arguments)))


SPELLINGS = {
    "plain": HEADER + "60,5400,8\n",
    "a title, blank rows and CRLF": "Jobs\r\n\r\n" + HEADER + ",,\r\n60,5400,8\r\n",
    "UTF-16 with tabs": "Submit Time\tDuration (s)\tGPUs\n60\t5400\t8\n".encode("utf-16"),
    "decimal commas": "submission_time;duration;num_gpu\n60,0;5.400,00;8\n",
    "thousands": HEADER + '60.0,"5,400",8\n',
    "a date and a clock": HEADER + "1970-01-01 00:01:00,1:30:00,8\n",
    "a legacy encoding": ("作业," + HEADER + "训练,60,5400,8\n").encode("gbk"),
    "a comma in another heading": "submit;cost, net;duration;npus\n60;1;5400;8\n",
    "a job without NPUs": HEADER + "60,5400,8\n70,1,0\n",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=list(SPELLINGS))
def test_spellings(content, saved):
    assert read_jobs(saved(content)) == [TraceJob(60, 5400, 8)]


MISTAKES = {
    "no column duration": "submission_time,duration (h),num_npu\n1,2,3\n",
    "line 3: duration 'soon' is not a number": HEADER + "1,2,3\n1,soon,3\n",
    "duration 'nan' is not a number": HEADER + "1,nan,3\n",
    "duration '-2' is out of range": HEADER + "1,-2,3\n",
    "num_npu '0.5' is not a whole number": HEADER + "1,2,0.5\n",
    "num_npu is empty": HEADER + "1,2\n",
    "decimals or thousands": HEADER.replace(",", ";") + "1;1.234;8\n",
    "unclear date": HEADER + "01/02/2024,2,3\n",
    "is an unclear date": HEADER + "31 Jan 2025 14:30,2,3\n",
    "more cells than headings": HEADER + "1,5,400,8\n",
    "has no job": HEADER,
    "serial date": HEADER + "45670.6041666667,2,3\n45671.5,2,3\n",
    "time_limit '4 years' is not a time": "time_limit," + HEADER + "4 years,1,2,3\n",
    "preemptible 'maybe' is neither": "preemptible," + HEADER + "maybe,1,2,3\n",
    "workbook": b"PK\x03\x04",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message, saved):
    with pytest.raises(TraceError, match=message):
        read_jobs(saved(MISTAKES[message]))


def test_seconds_that_look_like_serial_dates_can_be_declared(saved):
    assert read_jobs(saved("submit (s),duration,npus\n45670,2,3\n")) == [TraceJob(45670, 2, 3)]


@pytest.mark.parametrize("limit", ["14400", "4h", "4:00:00", "0-04:00:00"])
def test_limits_queues_and_preemptible_jobs(limit, saved):
    trace = f"Time Limit,Queue,Preemptible,{HEADER}{limit},ml,TRUE,0,1,8\n,,,0,1,8\n"
    assert read_jobs(saved(trace)) == [TraceJob(0, 1, 8, 0, 14400, "ml", True), TraceJob(0, 1, 8)]


def test_both_fault_formats(saved):
    event = {"node_id": "a", "fault_type": {"Class": "GPU"}}
    events = [
        event | {"event_time": 1, "event_type": "fault_start"},
        event | {"event_time": 2, "event_type": "fault_end"},
    ]
    want = [Outage("a", 86400, 172800, one_chip=True)]
    assert read_outages(saved(json.dumps(events))) == want
    assert read_outages(saved("node,start,end,scope\na,86400,172800,chip\n")) == want
    with pytest.raises(TraceError, match="event 1 needs"):
        read_outages(saved("[3]"))


def test_table_json_and_plot(saved, tmp_path):
    trace = saved(HEADER + "0,3600,8\n0,3600,16\n7200,0,3\n")
    faults = saved("node,start,end\na,100,200\n", "faults.csv")
    shown = invoke(trace, "--faults", faults, "--plot", tmp_path / "plot.svg")
    assert "Chip-hours lost to faults" in shown.output
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    report = json.loads(invoke(trace, "--nodes", 2, "-o", "json").stdout)
    assert report["rounded_up"] == 1
    for summary in report["strategies"].values():
        assert (summary["chip_hours_used"], summary["waits"]["multi-node"]["mean_hours"]) == (24, 1)


def test_errors_are_one_line(saved):
    result = invoke(saved(HEADER + "0,1,16\n"), "--nodes", 1)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert "--nodes 2" in result.output
    assert "No such file" in invoke("absent.csv").output


def test_a_row_of_totals_is_no_outage(saved):
    with pytest.raises(TraceError, match="looks like a sum"):
        read_outages(saved("node,start,end\nn1,10,20\nTotal,10,20\n"))


def test_hardware_queues_and_limits(saved):
    rows = "a,1h,0,3600,64\na,1h,0,3600,64\nb,,100,60,6\n"
    trace = saved(f"queue,time_limit,{HEADER}{rows}")
    config = saved("queues: {a: {deserved: 64}, b: {deserved: 64, namespaces: x}}", "settings.yaml")
    options = "--nodes", "a3=8", "--super-pod-size", 4, "--config", config
    report = json.loads(invoke(trace, *options, "-o", "json").stdout)
    mine, _, first_fit = report["strategies"].values()
    assert (report["nodes"], report["rounded_up"], mine["evictions"]) == (8, 0, 1)
    assert (mine["queues"]["b"]["max_hours"], first_fit["queues"]["b"]["max_hours"]) == (
        0.008,
        0.972,
    )
    assert "queue b (1)" in invoke(trace, *options).output


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("a4=2", "no kind of node"),
        ("a3=x", "needs a number"),
        ("0", "from 1 up"),
        ("20000", "limit"),
    ],
)
def test_mistakes_in_the_hardware_are_named(given, words, saved):
    assert words in invoke(saved(HEADER + "0,1,16\n"), "--nodes", given).output
