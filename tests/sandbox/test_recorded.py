"""Simulated pods beside the same pods as a real kubelet reported them."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox.helpers import eventually

_LINES = (Path(__file__).parents[1] / "cases" / "recorded.jsonl").read_text().splitlines()
RECORDED = {case["id"]: case["input"] for case in map(json.loads, _LINES)}
STUBBORN = {"run-time": "forever", "stop-time": "forever"}

# Each case's registry fault, and its annotations.
CASES = {
    "image-tag-missing": ("missing", {}),
    "init-image-missing": ("missing", {}),
    "registry-429": ("throttle", {}),
    "registry-401": ("unauthorized", {}),
    "registry-403": ("forbidden", {}),
    "registry-refuses": ("down", {}),
    "image-invalid-name": (None, {}),
    "image-never-pull": (None, {}),
    "secret-env-missing": (None, {}),
    "volume-configmap-missing": (None, {}),
    "exit-1": (None, {"exit-code": "1"}),
    "oom": (None, {"exit-code": "137", "reason": "OOMKilled"}),
    "deadline": (None, STUBBORN),
    "deleted-while-running": (None, STUBBORN),
    "evicted-by-api": (None, STUBBORN),
}
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "TIME",
    r"[0-9a-f]{64}": "HASH",
    r"\d+\.\d+\.\d+\.\d+": "ADDRESS",
    r"https?://": "SCHEME",
    r"node\d": "NODE",
}


def steady(value):
    """The value, without what differs between any two runs."""
    text = json.dumps(value)
    for pattern, word in VARYING.items():
        text = re.sub(pattern, word, text)
    return json.loads(text)


def status_of(pod):
    status = steady(pod["status"])
    return status | {"conditions": {c["type"]: c for c in status.get("conditions", [])}}


def story_of(events):
    """The kubelet's Events. Whether a good image had to be pulled depends on earlier pods."""
    kept = [e for e in steady(events) if e["source"].get("component") == "kubelet"]
    if any(event["reason"] == "Pulled" for event in kept):
        kept = [event for event in kept if event["reason"] not in ("Pulling", "Pulled")]
    return {
        (e["type"], e["reason"], e["message"], e["involvedObject"].get("fieldPath"), *sorted(e))
        for e in ({"kind": 0, "apiVersion": 0} | event for event in kept)
    }


@pytest.mark.parametrize("case", CASES)
def test_the_status_and_the_events_equal_the_recording(sandbox, space, case):
    real, *events = RECORDED[case]["items"]
    fault, script = CASES[case]
    spec = {key: value for key, value in real["spec"].items() if key != "nodeName"}
    if fault:
        getattr(sandbox.registry, fault)(spec.get("initContainers", spec["containers"])[0]["image"])
    space.run(script=script, **spec)
    if case == "evicted-by-api":
        space.phase("Running")
        space.evict()
    elif case == "deleted-while-running":
        space.phase("Running")
        space.call("DELETE", f"{space.path}/pods/p")

    expected = status_of(real)
    with suppress(AssertionError):  # the comparisons below show the difference
        eventually(lambda: expected in map(status_of, space.history()), 40)
        eventually(lambda: story_of(space.events()) == story_of(events), 20)
    seen = [status_of(pod) for pod in space.history()]
    assert (expected if expected in seen else seen[-1]) == expected
    assert story_of(space.events()) == story_of(events)
