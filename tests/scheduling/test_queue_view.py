"""What `npusched queue` shows with the settings of the example of three teams."""

from pathlib import Path

from npu_cli.commands.queue import show
from npu_cli.views.outlook import Outlook
from npu_cli.views.queue_view import queue_row, waiting_row
from npu_cli.views.source import Source
from npu_cluster.settings import load_settings
from npu_core.scheduling.memory import Memory
from npu_core.snapshot import Snapshot
from tests.scheduling.snapshots import NOW, WHOLE, Site, waiting
from tests.scheduling.test_shares import NPU

SETTINGS = Path(__file__).parents[2] / "examples" / "three-teams" / "settings.yaml"


def test_shares_positions_and_estimates(capsys):
    teams = ["vision"] * 3 + ["speech"] * 2 + ["language"]
    site = Site(*"012345")
    for node in "012345":
        site.run(node, {node: WHOLE}, resource=NPU, ends=NOW + 3600 * (1 + int(node)))
    charged = {f"ns/{node}": team for node, team in enumerate(teams)}
    site.fields = {"queues": load_settings(SETTINGS).queue_tree(), "charged": charged}
    line = waiting("huge", *[8] * 7, age=200), waiting("[bold]next", 8)
    site.decide(*line)
    snapshot = Snapshot(site.nodes, line, site.running, **site.fields)
    answers = Outlook(snapshot, site.policy, site.decisions, Memory(), NOW).answers()
    view = {
        "queues": [queue_row(each) for each in answers.queues],
        "waiting": [waiting_row(each) for each in answers.waiting],
        "bookings": [],
        "source": Source(answers, False, NOW, NOW, ()).as_json(),
    }
    amounts = {q["name"]: (q["share"], q["used"], q["borrowed"]) for q in view["queues"]}
    assert (amounts["vision"], amounts["language"]) == ((16, 24, 8), (16, 8, 0))
    assert [(w["position"], w["estimatedStart"]) for w in view["waiting"]] == [
        (1, None),
        (2, "1970-01-01T03:47:00Z"),
    ]
    show(view)
    text = capsys.readouterr().out
    assert "ns/[bold]next" in text
    assert "unknown" in text
