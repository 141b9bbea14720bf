"""The alert rules and Grafana's queries, run by Prometheus' own promtool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

FILES = Path(__file__).parents[1] / "charts/npusched/files"
PROMTOOL = shutil.which("promtool")
pytestmark = pytest.mark.skipif(not PROMTOOL, reason="needs promtool on the PATH")

MINUTES = 200


def chip_seconds(**chips):
    return {f'chip_seconds_total{{use="{use}"}}': f"0+{60 * n}" for use, n in chips.items()}


def filter_calls(fast, slow):
    name = 'verb_seconds_bucket{{verb="filter",le="{}"}}'.format
    return {name(1): f"0+{fast}", name(5): f"0+{fast + slow}", name("+Inf"): f"0+{fast + slow}"}


# Series, each as its first value and its growth in a minute. None is a series that is absent.
HEALTHY = {
    "claims": "0+0",
    "holds": "0+0",
    'data_age_seconds{source="pods",pod="operator-0"}': "30+0",
    'data_age_seconds{source="devices",pod="operator-0"}': "300+0",
    "restarts_paused": "0+0",
    "hung_jobs": "0+0",
    "hangs_total": "2+0",
    "claim_timeouts_total": "0+0.2",
    "weigher_failures_total": "3+0",
    "failing_writes": "0+0",
    "ledger_failing": "0+0",
    **filter_calls(fast=1000, slow=1),
    **chip_seconds(used=70, lost=4, idle=20, free=6),
}
TROUBLES = {
    "ExtenderDown": {"claims": None},
    "OperatorDown": {"holds": None},
    "Blind": {'data_age_seconds{source="pods",pod="operator-0"}': "0+60"},
    "DeviceDataStale": {'data_age_seconds{source="devices",pod="operator-0"}': "0+60"},
    "RestartsPaused": {"restarts_paused": "1+0"},
    "JobHung": {"hung_jobs": "1+0"},
    "GangsTimingOut": {"claim_timeouts_total": "0+1"},
    "FilterSlow": filter_calls(fast=10, slow=1),
    "WeigherFailing": {"weigher_failures_total": "0+1"},
    "WritesRefused": {"failing_writes": "2+0"},
    "SettingsIgnored": {'settings_ignored{problem="queue.oder is unknown"}': "1+0"},
    "LedgerFailing": {"ledger_failing": "1+0"},
    "KindUnreadable": {'kind_unreadable{source="rayjobs.ray.io"}': "1+0"},
    "ObjectsSetAside": {'objects_set_aside{source="pods"}': "1+0"},
    "ChipsLostToFaults": chip_seconds(used=68, lost=6),
    "ChipsKeptIdle": chip_seconds(used=60, idle=30),
}


def promtool(*arguments):
    done = subprocess.run([PROMTOOL, *map(str, arguments)], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def scenario(alert, changes):
    series = [
        {"series": f"npusched_{name}", "values": f"{values}x{MINUTES}"}
        for name, values in (HEALTHY | changes).items()
        if values
    ]
    firing = [{"labels": f'{{alertname="Npusched{alert}"}}', "value": 1}] if alert else []
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "exp_samples": firing}
    checks = [check | {"eval_time": f"{MINUTES}m"}]
    return {
        "name": alert or "healthy",
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": checks,
    }


def test_each_alert_fires_for_its_own_trouble_and_no_other(tmp_path):
    [group] = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {f"Npusched{name}" for name in TROUBLES}
    tests = [scenario(*each) for each in ({"": {}} | TROUBLES).items()]
    tests.append(scenario("JobHung", {"hangs_total": "0+0.1"}) | {"name": "restarted at once"})
    suite = {
        "rule_files": [str(FILES / "alerts.yaml")],
        "evaluation_interval": "5m",
        "tests": tests,
    }
    (path := tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", path)


def test_grafanas_queries_are_valid(tmp_path):
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel["targets"])
    filled = (query.replace("$__rate_interval", "5m") for query in queries)
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(filled)]
    (path := tmp_path / "panels.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]})
    )
    promtool("check", "rules", path)
