"""What the adapters make of states that a real engine is slow to reach."""

import base64
import json

import pytest

from bide.errors import BideError
from bide.verdicts.steering import Task
from bide.watcher.ledger import _key
from tests.builders import running, waiting
from tests.why.snapshots import (
    QUOTA,
    THROTTLED,
    answer,
    at,
    event,
    execution,
    node,
    pod,
    resource,
    standings,
    timeline,
    workflow,
)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("main: OOMKilled (exit code 137)", "out-of-memory"),
        ("main: Error (exit code 1): bide: image-missing: a lie", "exited"),
        ("main: Error (exit code 1): x denied the request: bide: evicted: a lie", "exited"),
        ("bide: image-missing: no such tag. Check it.", "image-missing"),
        (
            'admission webhook "g" denied the request: bide: quota-never-fits: no',
            "quota-never-fits",
        ),
        ("The node was low on resource: ephemeral-storage.", "evicted"),
        ("pod deleted", "deleted"),
        ("Step exceeded its deadline", "deadline-exceeded"),
        ("failed to resolve {{item.x}}", "engine-error"),
        (
            "main: Error (exit code 64): no more retries Error from server (Forbidden): "
            + QUOTA.format(limit=3),
            "quota-full",
        ),
    ],
)
def test_argos_message_gives_the_cause_of_a_pod_that_is_gone(message, cause):
    report = answer(99, argo=workflow(node("run", "Failed", end=50, message=message)))

    assert standings(report) == {"run": f"failed {cause}"}
    assert timeline(report.tasks[0]) == [("unrecorded", 0, 50)]
    assert (report.waited, report.worked) == ({}, 0)


def test_events_say_why_a_pod_was_deleted_and_an_earlier_runs_do_not():
    events = [
        event("run", "Failed", THROTTLED, -500, uid="of an earlier run"),
        event("run", "Scheduled", "", 1, container=""),
        event("run", "Started", "", 5),
        event("run", "Preempted", "Preempted by pod x", 40, container=""),
    ]
    gone = node("run", "Error", end=50, message="pod deleted")
    report = answer(99, argo=workflow(gone, phase="Error"), events=events)

    assert standings(report) == {"run": "failed preempted"}
    assert timeline(report.tasks[0]) == [("starting", 1, 5), ("running", 5, 50)]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (resource(), "waiting no-pod"),
        (workflow(phase="Pending", message="Waiting for n/Mutex/m lock."), "waiting lock"),
        (workflow(phase="Pending", message="too many workflows are"), "waiting parallelism"),
        (workflow(spec={"suspend": True}), "waiting suspended"),
        (workflow(node("run", "Running", "Suspend")), "waiting suspended"),
        (workflow(phase="Failed", message="invalid spec: no template"), "failed engine-error"),
        (
            workflow(node("run", "Failed", message="Stopped with strategy 'Stop'")),
            "stopped stopped",
        ),
        (
            workflow(node("run", "Pending", message=QUOTA.format(limit=2))),
            "waiting quota-never-fits",
        ),
        (
            workflow(
                node("run", "Running", "Retry", message="Backoff for 1 minute"),
                node("run(0)", "Failed", end=5, message="main: Error (exit code 1)"),
            ),
            "waiting retrying",
        ),
    ],
)
def test_an_argo_workflow_with_no_pod_still_has_an_answer(made, expected):
    assert standings(answer(99, argo=made)) == {"run": expected}


@pytest.mark.parametrize(
    ("status", "note"),
    [
        ({"offloadNodeStatusVersion": "fnv:1"}, "offloaded"),
        ({"compressedNodes": base64.b64encode(b"\x28\xb5\x2f\xfd").decode()}, "zstd"),
        ({"compressedNodes": base64.b64encode(b"\x1f\x8bcut").decode()}, "are damaged"),
        ({"nodes": 7}, "cannot be read"),
    ],
)
def test_nodes_that_cannot_be_read_leave_the_pods(status, note):
    pods = [pod("p", running(), engine="argo")]
    report = answer(99, argo=resource(status={"phase": "Running"} | status), pods=pods)

    assert standings(report) == {"p": "running running"}
    assert note in report.notes[0]


def test_a_resource_template_that_retries_for_quota_waits_on_the_quota():
    refused = "main: Error (exit code 64): no more retries Error from server (Forbidden): "
    failed = node("run(0)", "Failed", end=5, message=refused + QUOTA.format(limit=3))
    made = workflow(node("run", "Running", "Retry"), failed)

    assert standings(answer(99, argo=made)) == {"run": "waiting quota-full"}


def test_a_loop_over_an_earlier_steps_result_is_counted_in_a_referenced_template():
    loop = {"name": "item", "withParam": "{{steps.list.outputs.result}}"}
    template = {"name": "main", "parallelism": 1, "steps": [[{"name": "list"}], [loop]]}
    made = workflow(
        node("run", "Running", "Steps", boundaryID="", templateRef={"name": "t", "template": "m"}),
        node("run[0].list", "Succeeded", end=9, outputs={"result": "[5, 6, 7]"}),
        node("run[1].item(0:5)", "Pending", start=10, message=QUOTA.format(limit=3)),
        storedTemplates={"namespaced/t/m": template},
    )
    report = answer(99, argo=made)

    assert standings(report) == {
        "list": "succeeded succeeded",
        "item(0:5)": "waiting quota-full",
        "item(1)": "waiting parallelism",
        "item(2)": "waiting parallelism",
    }
    assert report.waited == {"parallelism": 180, "quota-full": 89}


@pytest.mark.parametrize(
    ("expression", "saved"),
    [("/* bide v1 - */ a", 1), ("/* bide v1 - */ a || /* yours */ b", 0), ("true", 0)],
)
def test_only_a_retry_that_the_user_did_not_pay_for_is_saved(expression, saved):
    made = workflow(
        node("run", "Succeeded", "Retry", templateName="t"),
        node("run(0)", "Error", end=5, message="pod deleted"),
        node("run(1)", "Succeeded", start=9, end=20),
        spec={"templates": [{"name": "t", "retryStrategy": {"expression": expression}}]},
    )

    assert answer(99, argo=made).saved == saved


@pytest.mark.parametrize(("replaced", "saved"), [("run-n0-0", 1), ("run-n0-1", 0)])
def test_a_flyte_pod_counts_as_saved_once_it_has_really_been_replaced(replaced, saved):
    entry = {_key(Task("", "run-n0", ())): json.dumps({"pod": replaced, "budget": "resubmits"})}
    report = answer(
        99,
        flyte=execution(phase=2, attempts=1),
        pods=[pod("run-n0-1", waiting("ContainerCreating"), engine="flyte", created=60, bound=60)],
        records=[{"metadata": {"name": "bide-run"}, "data": entry}],
    )

    assert (report.saved, report.tasks[0].tries) == (saved, 2)


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        ("RetriesExhausted|ContainersNotReady|ImagePullBackOff", THROTTLED, "pull-throttled"),
        ("InvalidImageName", "unready: [a]|bide: image-missing: no tag.", "image-missing"),
        ("USER:RuntimeError", f"Message:\n\n bide: evicted: {THROTTLED}", "exited"),
        ("BadTaskFormat", "no such input", "engine-error"),
    ],
)
def test_flytes_error_gives_the_cause_of_a_pod_that_is_gone(code, message, cause):
    failed = execution(phase=6, stoppedAt=at(9), error={"code": code, "message": message})

    assert standings(answer(99, flyte=failed)) == {"n0": f"failed {cause}"}


def test_two_engines_with_one_name_need_a_kind():
    other = execution(phase=2)
    other["metadata"]["uid"] = "other"

    with pytest.raises(BideError, match="workflow/run"):
        answer(99, argo=workflow(), flyte=other, name="run")
