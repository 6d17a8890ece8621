"""A run that is over, or stuck, shows what it really waited on."""

import json

import pytest

from bide.verdicts.steering import Task
from bide.watcher.ledger import _key
from bide.why.document import document
from bide_argo import harden
from tests.builders import IMAGE, not_found, running, waiting
from tests.why.snapshots import (
    QUOTA,
    THROTTLED,
    answer,
    at,
    event,
    execution,
    node,
    pod,
    record,
    standings,
    timeline,
    workflow,
)

PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"
MISSING = f'Failed to pull image "{IMAGE}": {not_found(IMAGE)}'
TIMED_OUT = {"code": "RetriesExhausted|TimeoutExpired", "message": "USER::timeout [1m0s] expired"}


def failed(message, end=50, **fields):
    return workflow(node("run", "Failed", end=end, message=message, **fields), phase="Failed")


def test_bides_event_gives_the_cause_of_a_pod_that_it_ended():
    ended = event("run", "BideEnded", "bide: image-missing: no tag. Check it.", 40, container="")
    report = answer(99, argo=failed(PAST_DEADLINE), events=[ended])

    assert standings(report) == {"run": "failed image-missing"}
    assert "timeout" not in report.tasks[0].standing.hint


@pytest.mark.parametrize("message", [PAST_DEADLINE, "Step exceeded its deadline", "timeout"])
def test_a_timeout_shows_the_wait_that_it_cut_short(message):
    events = [
        event("run", "Scheduled", "", 0, container=""),
        event("run", "Failed", MISSING, 5, 10),
        event("run", "Started", "", 12, container="wait"),
    ]
    [task] = answer(99, argo=failed(message), events=events).tasks

    assert task.standing.cause == "image-missing"
    assert task.standing.evidence.startswith(message)
    assert timeline(task) == [("starting", 0, 5), ("image-missing", 5, 50)]


def test_a_timeout_of_a_task_that_ran_is_a_timeout():
    events = [event("run", "Failed", THROTTLED, 5), event("run", "Started", "", 20)]
    report = answer(99, argo=failed(PAST_DEADLINE), events=events, quotas=1)

    assert standings(report) == {"run": "failed deadline-exceeded"}


def test_a_bide_task_that_timed_out_in_the_queue_shows_each_tries_wait():
    records = [
        record(attempt, submitted=began, phase="aborted", written=began + 60)
        for attempt, began in enumerate((0, 65))
    ]
    made = execution(phase=6, attempts=1, stoppedAt=at(125), error=TIMED_OUT)
    report = answer(130, flyte=made, records=records)

    assert standings(report) == {"n0": "failed quota-full"}
    assert report.tasks[0].standing.evidence.startswith("timeout [1m0s] expired, while it waited")
    assert report.waited == {"quota-full": 120, "retrying": 5}


@pytest.mark.parametrize(
    "run",
    [
        {"argo": failed("Step exceeded its deadline", 60)},
        {"flyte": execution(phase=6, stoppedAt=at(60), error=TIMED_OUT)},
    ],
)
def test_a_task_that_timed_out_with_no_pod_shows_the_quota(run):
    recent, old = (answer(now, quotas=1, **run).tasks[0] for now in (99, 9000))

    assert "most likely as quota q0 has 1 of 1 pods in use" in recent.standing.evidence
    assert timeline(recent) == [("quota-full", 0, 60)]
    assert old.standing.cause == "deadline-exceeded"  # its pod's Events would have expired


def test_a_workflow_that_hangs_is_not_summed_up_as_succeeded():
    made = workflow(
        node("run", "Running", "DAG", boundaryID=""),
        node("run.a", "Succeeded", end=10),
        node("run.b", "Running", "Retry"),
    )
    hung = answer(300, argo=made)

    assert standings(answer(20, argo=made)) == {"a": "succeeded succeeded"}
    assert standings(hung) == {"a": "succeeded succeeded", "run": "waiting stalled"}
    assert hung.groups[0].standing.evidence.endswith("it still waits on b")
    assert hung.waited == {"stalled": 290}


def test_a_flyte_execution_can_hang_too():
    report = answer(300, flyte=execution(phase=5, stoppedAt=at(10)))

    assert standings(report)["run"] == "waiting stalled"


@pytest.mark.parametrize(
    "message",
    [
        THROTTLED,
        "ErrImagePull: manifest unknown",
        "InvalidImageName: bad",
        'CreateContainerConfigError: secret "db" not found',
        "child said: Error (exit code 3)",
        "child said: OOMKilled (exit code 137)",
    ],
)
def test_nothing_is_called_unnamed(message):
    assert "unnamed" not in json.dumps(document(answer(99, argo=failed(message))))


def test_an_event_names_its_container():
    events = [event("run", "Failed", MISSING, 5, container="proxy")]
    [task] = answer(99, argo=failed("no reason that bide knows"), events=events).tasks

    assert task.standing.evidence.startswith(f"container proxy cannot get image {IMAGE}")


@pytest.mark.parametrize(
    ("phase", "status", "saved"),
    [
        (5, None, 2),
        (2, running(), 2),
        (2, waiting("ErrImagePull", "429 Too Many Requests"), 0),
        (6, None, 0),
    ],
)
def test_no_retry_is_saved_for_a_task_that_is_still_stuck_or_has_failed(phase, status, saved):
    entry = json.dumps({"pod": "gone", "budget": "resubmits", "earlier": {"resubmits": 1}})
    ledger = {"metadata": {"name": "bide-run"}, "data": {_key(Task("", "run-n0", ())): entry}}
    pods = [pod("run-n0-2", status, engine="flyte")] if status else []
    made = execution(phase=phase, attempts=2)

    assert answer(30, flyte=made, pods=pods, records=[ledger]).saved == saved


def retried(*messages, **own):
    """A hardened step that succeeded after these failures."""
    template = {"name": "t", "container": {"image": IMAGE, "command": ["true"]}} | own
    kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "run"}}
    spec = harden(kind | {"spec": {"entrypoint": "t", "templates": [template]}})["spec"]
    nodes = [node(f"run({n})", "Failed", start=n, message=m) for n, m in enumerate(messages)]
    nodes += [node(f"run({len(nodes)})", "Succeeded", start=len(nodes))]
    parent = node("run", "Succeeded", "Retry", templateName="t")
    return answer(99, argo=workflow(parent, *nodes, spec=spec, phase="Succeeded"))


@pytest.mark.parametrize(("evictions", "saved"), [(1, 0), (2, 0), (5, 3)])
def test_retries_beyond_the_users_own_limit_are_saved(evictions, saved):
    assert retried(*["pod deleted"] * evictions, retryStrategy={"limit": 2}).saved == saved


def test_one_wait_for_quota_saves_one_retry_however_often_it_asked():
    refused = "main: Error (exit code 64): no more retries Error from server (Forbidden): "

    assert retried(*[refused + QUOTA.format(limit=3)] * 9).saved == 1
