"""A deadline is enforced only if something will act on it. The engine's shows if it is sooner."""

import json

import pytest

from bide.why import words
from bide.why.document import document
from tests.builders import IMAGE, T0, running, waiting
from tests.why.snapshots import (
    QUOTA,
    THROTTLED,
    answer,
    at,
    event,
    execution,
    lease,
    mark,
    node,
    pod,
    record,
    workflow,
)

STUCK = waiting("ImagePullBackOff", "429 Too Many Requests")
WATCHER, RUNNER, GATE = "bide-watcher", "bide-runner", "bide-gate"
FULL = QUOTA.format(limit=3)
HELD_BY_GATE = (
    'admission webhook "gate" denied the request: bide: exceeded quota, so not yet: full.'
)


def shown(now, *held, **objects):
    """The last task's deadline as the table shows it, and the task's JSON."""
    report = answer(now, leases=[lease(name, now) for name in held], **objects)
    [task] = document(report)["runs"][0]["tasks"]
    assert task["enforced"] is not bool(task["not_enforced_because"]) or not task["deadline"]
    return words.deadline(report.tasks[0].standing, report.now), task


def marked(name="p", *statuses, engine="argo", annotations=None, **fields):
    annotations = mark(name, **{"deadline": T0 + 1800} | fields) | (annotations or {})
    return pod(name, *(statuses or [STUCK]), engine=engine, annotations=annotations)


def policy(**options):
    return {"annotations": {"bide/policy": json.dumps(options)}}


def test_a_leader_enforces_the_deadline_that_it_has_set():
    text, task = shown(60, WATCHER, pods=[marked()])

    assert (text, task["enforced"], task["engine_deadline"]) == ("fail in 29m", True, None)


@pytest.mark.parametrize(
    ("stuck", "because"),
    [
        (marked("p", running(), STUCK | {"name": "proxy"}), "its main container has started"),
        (marked(annotations={"bide/ignore": "true"}), "it has bide/ignore"),
        (marked(engine=None), "something other than the workflow controls it"),
        (marked(hands_off="of a reason of its own"), "of a reason of its own"),
        (pod("p", STUCK, engine="argo"), "has set no deadline"),
        (marked(cause="image-missing"), "has set no deadline"),
        (marked(deadline=T0 + 20), "has not acted"),
    ],
)
def test_a_deadline_that_the_server_will_not_act_on_is_not_enforced(stuck, because):
    text, task = shown(60, WATCHER, pods=[stuck])

    assert text.startswith("(fail ")
    assert because in task["not_enforced_because"]


@pytest.mark.parametrize(
    "leases", [[], [lease(WATCHER, 30)], [lease(WATCHER, 60, holder="")], [lease(RUNNER, 60)], None]
)
def test_nothing_is_enforced_without_a_watcher_that_leads(leases):
    report = answer(60, pods=[marked()], leases=leases)

    assert not report.served
    assert not report.tasks[0].standing.enforced


def flyte_pod(*statuses, **options):
    made = marked("run-n0-0", *statuses, engine="flyte", **options)
    made["status"]["conditions"] += [
        {"type": "Ready", "status": "False", "lastTransitionTime": at(0)}
    ]
    return made


@pytest.mark.parametrize(
    ("stuck", "expected"),
    [
        (flyte_pod(), "engine gives up in 2m"),  # a mark of the first release
        (flyte_pod(annotations={"bide/verdict": ""}), "engine gives up in 2m"),
        (flyte_pod(engine_deadline=T0 + 660), "engine gives up in 10m"),
        (flyte_pod(engine_deadline=None), "fail in 29m"),  # the server knows of a longer grace
        (
            flyte_pod(engine_deadline=None, hands_off="it is to be replaced"),
            "engine gives up in 2m",
        ),
        (flyte_pod(deadline=T0 + 90), "fail in 30s"),
    ],
)
def test_flytes_grace_for_a_pull_shows_if_it_ends_first(stuck, expected):
    text, task = shown(60, WATCHER, pods=[stuck], flyte=execution(phase=2))

    assert text == expected
    assert task["enforced"] is expected.startswith("fail")
    assert bool(task["engine_deadline"]) is not task["enforced"]


def test_flytes_grace_shows_though_the_execution_cannot_be_read():
    assert shown(60, WATCHER, pods=[flyte_pod()])[0] == "engine gives up in 2m"


def test_a_limit_that_the_engine_has_let_pass_leaves_no_deadline_certain():
    text, task = shown(600, WATCHER, pods=[flyte_pod()], flyte=execution(phase=2))

    assert (text, task["engine_deadline"]) == ("(fail in 20m)", None)


def test_a_flyte_timeout_counts_from_the_attempt_and_its_double_from_the_first():
    spec = {"executionDeadline": "5m0s", "activeDeadline": "10m0s"}

    def left(began):
        status = {"queuedAt": at(0), "laStartedAt": at(began), "TaskNodeStatus": {"phase": 5}}
        made = execution(phase=2, node=spec, **status)
        return shown(began + 60, WATCHER, flyte=made, pods=[flyte_pod(engine_deadline=None)])[0]

    assert (left(0), left(420)) == ("engine gives up in 4m", "engine gives up in 2m")


def steps(template=None, name="run", retried=False, message=FULL, **spec):
    nodes = [node(f"{name}(0)" if retried else name, "Pending", templateName="t", message=message)]
    nodes += [node(name, "Running", "Retry", templateName="t")] if retried else []
    spec["templates"] = [{"name": "t"} | (template or {})]
    return workflow(*nodes, spec=spec, startedAt=at(0))


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (steps(activeDeadlineSeconds=300), "engine gives up in 4m"),
        (steps(name="run.onExit", activeDeadlineSeconds=300), "(fail in 23h59m)"),
        (steps({"timeout": "10m", "pendingTimeout": "2m"}), "engine gives up in 1m"),
        (steps({"timeout": "10m"}, retried=True), "engine gives up in 9m"),
        (steps(templateDefaults={"timeout": "48h"}), "(fail in 23h59m)"),
        (
            steps(
                {"timeout": "{{workflow.parameters.most}}"},
                arguments={"parameters": [{"name": "most", "value": "3m"}]},
            ),
            "engine gives up in 2m",
        ),
        (steps({"timeout": ["no", "duration"]}), "(fail in 23h59m)"),
    ],
)
def test_argos_timeouts_show_if_they_end_first(made, expected):
    assert shown(60, WATCHER, argo=made)[0] == expected


def test_under_retries_only_the_pods_own_deadline_ends_its_wait():
    made = steps({"pendingTimeout": "2m"}, retried=True, message="")
    stuck = marked(annotations={"workflows.argoproj.io/node-id": "run(0)"})
    assert shown(60, WATCHER, argo=made, pods=[stuck])[0] == "fail in 29m"

    stuck["spec"]["activeDeadlineSeconds"], stuck["status"]["startTime"] = 600, at(0)
    text, task = shown(60, WATCHER, argo=made, pods=[stuck])
    assert (text, task["deadline"], task["enforced"]) == ("engine gives up in 9m", at(1800), False)
    assert task["engine_limit"] == "the pod's activeDeadlineSeconds of 10m"


@pytest.mark.parametrize(
    ("message", "held", "because"),
    [
        (FULL, [WATCHER, GATE], "nothing enforces it"),
        (HELD_BY_GATE, [WATCHER, GATE], "The Gate bounds this wait"),
        (HELD_BY_GATE, [WATCHER], "nothing enforces it"),
    ],
)
def test_only_the_gate_bounds_a_wait_for_quota(message, held, because):
    text, task = shown(60, *held, argo=steps(message=message))

    assert text == "(fail in 23h59m)"
    assert because in task["not_enforced_because"]


def test_a_resource_templates_wait_for_quota_counts_from_its_first_try():
    refused = f"main: Error (exit code 64): no more retries Error from server (Forbidden): {FULL}"
    tries = [
        node(f"run({n})", "Failed", start=n * 60, end=n * 60 + 9, message=refused) for n in (0, 1)
    ]
    spec = {"podMetadata": policy(quota_wait="10m")}
    text, task = shown(
        120, WATCHER, argo=workflow(node("run", "Running", "Retry"), *tries, spec=spec)
    )

    assert text == "(fail in 8m)"
    assert "Argo's retries bound this wait" in task["not_enforced_because"]


@pytest.mark.parametrize(
    ("held", "timeout", "expected"),
    [
        (RUNNER, None, "fail in 9m"),
        (RUNNER, 120, "fail in 1m"),
        (WATCHER, None, "(fail in 9m)"),
    ],
)
def test_an_attempts_deadline_is_enforced_by_the_runner_alone(held, timeout, expected):
    assert shown(60, held, records=[record(timeout=timeout)])[0] == expected


@pytest.mark.parametrize(
    ("made", "minutes"),
    [
        (steps(podMetadata=policy(quota_wait="10m")), 10),
        (steps(podMetadata=policy(quota_wait="10m", of_a_later_release=1)), 10),
        (steps({"metadata": policy(quota_wait="5m")}, podMetadata=policy(quota_wait="10m")), 5),
        (steps({"metadata": policy(resubmits=1)}, podMetadata=policy(quota_wait="10m")), 1440),
        (steps(templateDefaults={"metadata": policy(quota_wait="7m")}), 7),
    ],
)
def test_an_argo_step_with_no_pod_has_the_policy_that_its_pod_will(made, minutes):
    assert shown(60, argo=made)[1]["deadline"] == at(60 * minutes)


@pytest.mark.parametrize(
    ("task", "of_execution", "minutes"),
    [
        ({"metadata": {"metadata": policy(quota_wait="10m")}}, {}, 10),
        ({"k8sPod": {"metadata": policy(quota_wait="7m")}}, {}, 7),
        ({"metadata": {"metadata": policy(quota_wait="10m")}}, policy(quota_wait="5m"), 5),
        ({"metadata": "damaged"}, {}, 1440),
    ],
)
def test_a_flyte_task_with_no_pod_has_the_policy_that_its_pod_will(task, of_execution, minutes):
    made = execution(phase=2, node={"task": "t"}, TaskNodeStatus={"phase": 2})
    made["metadata"] |= of_execution
    found = shown(60, flyte=made | {"tasks": {"t": task}}, quotas=1)[1]

    assert (found["cause"], found["deadline"]) == ("quota-full", at(60 * minutes))


def test_a_pull_whose_failure_the_kubelet_kept_quiet_keeps_its_deadline():
    stuck = marked()
    stuck["metadata"]["managedFields"] = [{"subresource": "status", "time": at(500)}]
    events = [
        event("p", "Failed", THROTTLED, 10, 100),
        event("p", "Pulling", f'Pulling image "{IMAGE}"', 9, 480),
    ]
    text, task = shown(600, WATCHER, pods=[stuck], events=events)

    assert (task["cause"], text) == ("pull-throttled", "fail in 20m")
