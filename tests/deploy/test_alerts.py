"""The example alerts, as Prometheus's own `promtool` evaluates them."""

import json
import re
from pathlib import Path

import pytest
import yaml

from bide.kube.clock import ClusterClock
from bide.telemetry.meter import Meters
from bide.telemetry.metrics import registry_of
from bide.verdicts.causes import CAUSES
from tests.deploy.helpers import promtool

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "examples/alerts.yaml"
OWN = 'part="watcher",served_namespace="a"'
ENDS = f'bide_actions_total{{{OWN},cause="image-missing",action="end"}}'
PASSED_OVER = 'bide_problems_total{part="cache",served_namespace="a",problem="passed-over"}'
# A series, a value a minute; the values under which all is well; and those that fire, at a time.
CASES = {
    "BideIsDown": ("bide_info", "1x20", "1x5", "20m"),
    "BideHasNoLeader": (f"bide_leader{{{OWN}}}", "1x8 0 1x9", "1 0x19", "10m"),
    "BideCannotWatch": (f"bide_watching{{{OWN}}}", "1x8 0 1x9", "1 0x19", "10m"),
    "BideIsNotReached": ('bide_webhook_reached{part="mutator"}', "1x8 0 1x9", "1 0x19", "10m"),
    "BideIsHindered": (f'bide_problems_total{{{OWN},problem="capped"}}', "1x20", "0x9 1x9", "15m"),
    "BideMissesPartOfANamespace": (PASSED_OVER, "3x30", "_x20 1x10", "25m"),
    "BideEndsManyPods": (ENDS, "900+1x30", "_x20 60x10", "25m"),
    "BidePullsAreStuck": (f'bide_tasks{{{OWN},cause="pull-throttled"}}', "3x5", "3x30", "20m"),
    "BideQueueIsLong": ('bide_queue_length{served_namespace="a"}', "90x150", "200x150", "130m"),
}


def test_the_rules_are_valid():
    promtool("check", "rules", ALERTS)


def test_the_rules_and_the_manual_name_only_what_bide_exports():
    [group] = yaml.safe_load(ALERTS.read_text())["groups"]
    families = registry_of(Meters(ClusterClock()), observe=False).collect()
    exported = {f.name + "_total" * (f.type == "counter") for f in families if "bide" in f.name}
    causes = "|".join(re.findall(r'cause=~?"([^"]+)"', ALERTS.read_text())).split("|")

    assert [rule["alert"] for rule in group["rules"]] == list(CASES)
    assert set(re.findall(r"bide_\w+", ALERTS.read_text())) <= exported
    assert set(re.findall(r"`(bide_\w+)`", (ROOT / "docs/operating.md").read_text())) == exported
    assert set(causes) <= CAUSES.keys()


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_on_its_trouble_and_not_otherwise(alert, tmp_path):
    series, well, troubled, at = CASES[alert]
    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values}],
            "promql_expr_test": [
                {"expr": firing, "eval_time": at, "exp_samples": [{"labels": "{}", "value": count}]}
            ],
        }
        for count, values in enumerate([well, troubled])
    ]
    (file := tmp_path / "test.yaml").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": tests})
    )

    promtool("test", "rules", file)
