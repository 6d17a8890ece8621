"""The simulator's rules that need no cluster."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from bide.sandbox.events import ObjectEvents
from bide.sandbox.images import Image
from bide.sandbox.registry import read_rules
from bide.verdicts.objects import Metadata

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("team/app:V1.0_rc", "docker.io/team/app:V1.0_rc"),
        ("localhost/app", "localhost/app:latest"),
        ("Example.com:5000/a/b__c/d--e:1", "Example.com:5000/a/b__c/d--e:1"),
        ("[::1]:5000/app:1", "[::1]:5000/app:1"),
        (f"example.com/app:1@{DIGEST}", f"example.com/app@{DIGEST}"),
    ],
)
def test_an_image_name_is_completed(name, full):
    assert str(Image.parse(name)) == full


@pytest.mark.parametrize(
    "name",
    ["App", "app:", "app::1", "a b", "app:é", "a//b", "https://x.io/a", "a@sha256:12", "a\n"],
)
def test_a_bad_image_name_is_refused(name):
    with pytest.raises(ValueError, match=r"^invalid reference format"):
        Image.parse(name)


def test_a_throttle_hides_a_missing_image_until_it_runs_out():
    rules, problems = read_rules({"missing": "app:*", "throttled": "* until 2030-01-01T12:00:00"})

    def faults(image, hour):
        return [r.fault for r in rules if r.applies(image, datetime(2030, 1, 1, hour, tzinfo=UTC))]

    assert problems == []
    assert faults("app:1", 11) == ["throttled", "missing"]
    assert faults("app:1", 12) == ["missing"]
    assert faults("my-app:1", 12) == []


def test_a_bad_rule_costs_only_itself():
    rules, problems = read_rules({"down": "a until soon\nb", "slow": "c"})
    assert [rule.pattern for rule in rules] == ["b"]
    assert [problem.split(" is ")[0] for problem in problems] == ["'slow'", "down: 'a until soon'"]


def test_a_pod_gets_a_burst_of_25_events():
    sent = []
    recorder = ObjectEvents(
        SimpleNamespace(submit=sent.append), "Pod", Metadata("p"), "node1", speed=1
    )
    for _ in range(40):
        recorder.warning("Failed", "again")
    assert len(sent) == 25
