"""What the Watcher spends of a task's retries, and what it leaves behind, under real Flyte."""

import json
import secrets
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.lab.images import image_root
from tests.lab.waiting import wait_for
from tests.serving import PodLog, Serve, bide_events, mark, seconds_between

pytestmark = pytest.mark.timeout(900)

WORKFLOWS = Path(__file__).with_name("workflows") / "light.py"
STATUSES = {
    "retried": 429,
    "unretried": 429,
    "doomed": 429,
    "denied": 403,
    "denied_for_a_while": 403,
}
EVICTIONS = 3  # all of Flyte's system retries


def light_image(lab, counter):
    """It counts its task's start. The first attempts of `retried` then wait to be evicted."""
    script = (
        f'#!/bin/sh\nwget -q -O /dev/null "{counter.url}/$TASK"\n'
        f'[ "$TASK" != retried ] || [ "$FLYTE_ATTEMPT_NUMBER" -gt {EVICTIONS} ] || sleep 600\n'
    )
    with image_root() as root:
        (root / "bin").mkdir()
        (entry := root / "bin/pyflyte-fast-execute").write_text(script)
        entry.chmod(0o755)
        return lab.push_image(f"light:{secrets.token_hex(3)}", root)


def pods_of(log, task):
    def is_its(pod):
        return {"name": "TASK", "value": task} in pod["spec"]["containers"][0]["env"]

    return [pod for pod in log.pods() if is_its(pod)]


@pytest.fixture(scope="module")
def scene(lab, flyte):
    """Three executions side by side. Each registry opens once its task has lost a pod."""
    counter, served, unreplaced = lab.counter(), flyte.namespace(), flyte.namespace()
    source = light_image(lab, counter)
    fronts = {task: lab.throttled_registry(status=code) for task, code in STATUSES.items()}
    env = {"IMAGES": json.dumps({task: front.image(source) for task, front in fronts.items()})}
    with (
        Serve(lab.kubeconfig, served),
        Serve(lab.kubeconfig, unreplaced, flags=["--set=resubmits=0"]),
        PodLog(lab.api, served) as log,
        PodLog(lab.api, unreplaced) as doomed_log,
    ):
        recovering = flyte.run(WORKFLOWS, "recovering", namespace=served, env=env)
        doomed = flyte.run(WORKFLOWS, "doomed_map", namespace=unreplaced, env=env)
        denied = flyte.run(WORKFLOWS, "denied_task", namespace=served, env=env)
        evicted = set()

        def play():
            for task in ("retried", "unretried", "denied_for_a_while"):
                pods = pods_of(log, task)
                if len(pods) > 1 and "deletionTimestamp" in pods[0]["metadata"]:
                    fronts[task].open()
            if len(evicted) < min(EVICTIONS, counter.counts["retried"]):
                evicted.add(name := pods_of(log, "retried")[-1]["metadata"]["name"])
                lab.api.evict(name, served)
            return recovering.phase() in ("SUCCEEDED", "FAILED")

        wait_for(play, 600, interval=0.5)
        doomed.wait()
        denied.wait()
        yield SimpleNamespace(**locals())


def test_the_users_retry_goes_first_and_every_system_retry_is_left_for_evictions(lab, scene):
    first, *later = pods_of(scene.log, "retried")
    replaced = {
        e["involvedObject"]["name"] for e in bide_events(lab.api, scene.served, "BideReplaced")
    }

    assert scene.recovering.phase() == "SUCCEEDED", scene.recovering.error()
    assert len(scene.evicted) == EVICTIONS
    assert len(later) == scene.counter.counts["retried"] == 1 + EVICTIONS
    assert first["metadata"]["name"] not in replaced


def test_the_pod_of_an_attempt_that_a_map_has_retried_is_removed(lab, scene):
    """Flyte deletes about half of these pods itself, and then bide has nothing to say."""
    first, second, *_ = (pod["metadata"] for pod in pods_of(scene.log, "retried"))
    events = bide_events(lab.api, scene.served, "BideDeleted")
    said = [e["message"] for e in events if e["involvedObject"]["uid"] == first["uid"]]

    assert seconds_between(second["creationTimestamp"], first["deletionTimestamp"]) < 45
    assert all("Flyte has given up this attempt" in message for message in said)


def test_on_its_last_attempt_a_task_in_a_branch_of_a_sub_workflow_is_replaced(lab, scene):
    first, _ = pods_of(scene.log, "unretried")
    [event] = bide_events(lab.api, scene.served, "BideReplaced")

    assert event["involvedObject"]["name"] == first["metadata"]["name"]
    assert scene.counter.counts["unretried"] == 1
    assert "to be replaced" in mark(first)["hands_off"]


def test_a_failed_maps_pods_are_removed_and_never_start(lab, scene):
    """An item can get a second pod as Flyte aborts the map, but not for a delete of bide's."""
    closure = scene.doomed.get()["closure"]
    failed = datetime.fromisoformat(closure["updated_at"]).timestamp()
    wait_for(lambda: not scene.doomed.pods(), 60)
    going = [
        scene.doomed_log.first(
            lambda seen, pod=pod: (
                seen["metadata"]["uid"] == pod["metadata"]["uid"]
                and "deletionTimestamp" in seen["metadata"]
            )
        )[0]
        for pod in scene.doomed_log.pods()
    ]
    scene.fronts["doomed"].open()
    time.sleep(1)
    pods = (pod["metadata"] for pod in scene.doomed_log.pods())
    last_of_item = {meta["labels"]["node-id"]: meta["uid"] for meta in pods}
    deletes = bide_events(lab.api, scene.unreplaced, "BideDeleted")

    assert closure["phase"] == "FAILED"
    assert len(last_of_item) == 3 and max(going) < failed + 15
    assert deletes and {e["involvedObject"]["uid"] for e in deletes} <= {*last_of_item.values()}
    assert scene.counter.counts["doomed"] == 0


def test_the_mark_and_the_event_say_when_flyte_gives_up(lab, scene):
    failed = datetime.fromisoformat(scene.doomed.get()["closure"]["updated_at"]).timestamp()
    foretold = min(mark(pod)["engine_deadline"] for pod in scene.doomed_log.pods()[:3])
    waits = bide_events(lab.api, scene.unreplaced, "BideWait")

    assert foretold <= failed <= foretold + 90
    assert len(waits) >= 3
    assert all("whose own limit runs out at" in event["message"] for event in waits)


def test_a_fault_that_may_be_one_nodes_costs_a_users_retry_and_no_more(scene):
    attempts = scene.denied.attempts("n0")

    assert [attempt.error["kind"] for attempt in attempts] == ["USER", "USER"]
    assert "bide: image-forbidden: " in scene.denied.error()
    assert float(scene.denied.get()["closure"]["duration"].removesuffix("s")) < 170


def test_an_item_whose_first_pod_was_denied_its_image_runs_once(scene):
    first, *_ = pods_of(scene.log, "denied_for_a_while")

    assert (mark(first)["cause"], mark(first)["action"]) == ("image-forbidden", "fail")
    assert scene.counter.counts["denied_for_a_while"] == 1
