"""What Argo, Kubeflow and Flyte show."""

import base64
import gzip
import json
from pathlib import Path

import pytest
import yaml

from bide.commands.main import main
from tests.builders import IMAGE, not_found
from tests.pastes.workflows import NO_ROOM, NODES, QUOTA, STEPS, STORE_DOWN, WORKFLOW


def with_status(**status):
    return WORKFLOW | {"status": status}


PACKED = base64.b64encode(gzip.compress(json.dumps(NODES).encode())).decode()
WORKFLOWS = {
    "JSON": json.dumps(WORKFLOW),
    "YAML": yaml.safe_dump(WORKFLOW),
    "in a list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [WORKFLOW]}),
    "with no kind": yaml.safe_dump({key: WORKFLOW[key] for key in ("metadata", "status")}),
    "compressed": json.dumps(with_status(phase="Running", compressedNodes=PACKED)),
}


@pytest.mark.parametrize("form", WORKFLOWS)
def test_a_workflow_gets_a_verdict_on_the_last_try_of_each_step(causes, form):
    assert causes(WORKFLOWS[form]) == STEPS


@pytest.mark.parametrize(
    ("phase", "message", "cause"),
    [
        ("Failed", "invalid spec: template name 'a' undefined", "engine-error"),
        ("Failed", "Stopped with strategy 'Stop'", "stopped"),
        ("Pending", "Waiting for n/Mutex/m lock. Lock status: 0/1", "lock"),
        ("Pending", "Workflow processing has been postponed because too many workflows are already running", "parallelism"),
    ],
)  # fmt: skip
def test_a_workflow_with_no_steps_gets_one_verdict(causes, phase, message, cause):
    printed = (
        f"Name:  run\nNamespace:  n\nServiceAccount:  a\nStatus:  {phase}\nMessage:  {message}\n"
    )

    assert causes(json.dumps(with_status(phase=phase, message=message))) == {"run": cause}
    assert causes(printed) == {"run": cause}


@pytest.mark.parametrize(
    ("workflow", "complaint"),
    [
        (with_status(offloadNodeStatusVersion="fnv:1"), "offloaded to Argo's database"),
        (with_status(compressedNodes=PACKED[:40]), "compressed nodes are damaged"),
        (with_status(compressedNodes="a"), "not a valid Workflow"),
        (with_status(nodes={"a": 3}), "not a valid Workflow"),
        (with_status(), "it holds a Workflow, and no Pod"),
    ],
)
def test_a_workflow_that_cannot_be_read_says_why(workflow, complaint, tmp_path, capsys):
    (tmp_path / "paste").write_text(json.dumps(workflow))

    assert main(["explain", str(tmp_path / "paste")]) == 2
    assert complaint in capsys.readouterr().err


def test_a_step_in_a_retried_group_counts_once_and_its_namesake_elsewhere_apart(explain):
    reports = explain(
        """\
STEP             TEMPLATE  PODNAME     DURATION  MESSAGE
 ● run           all
 ├───✔ group     steps
 │   ├─✖ group(0)  steps                         child 'run-1' failed
 │   │ └───⚠ a   work      run-work-1  2s        pod deleted
 │   └─✔ group(1)  steps
 │     └───✔ a   work      run-work-2  2s
 └───✖ a         work      run-work-3  5s        OOMKilled (exit code 137)

 ✔ run.onExit    tell      run-tell-4  1s
"""
    )

    assert [(report["pod"], report["cause"]) for report in reports] == [
        ("run-work-2", "succeeded"),
        ("run-work-3", "out-of-memory"),
        ("run-tell-4", "succeeded"),
    ]


LOOK_UP = f'failed to look-up entrypoint/cmd for image "{IMAGE}", you must either explicitly specify the command, or list the image\'s command in the index: https://example.com/#emissary-emissary: GET https://registry.example.com/v2/: '
MESSAGES = {
    ("Error", STORE_DOWN): "helper-disrupted",
    ("Error", STORE_DOWN.removeprefix("init: ")): "helper-disrupted",
    ("Error", "init: Error (exit code 64): artifact a failed to load: The specified key does not exist."): "exited",
    ("Error", "wait: Error (exit code 64): failed to put file: 503 Service Unavailable"): "helper-failed",
    ("Error", 'wait: Error (exit code 64): Patch "https://10.0.0.1/apis/workflowtaskresults/a": EOF'): "result-lost",
    ("Error", "failed to save outputs: dial tcp 10.0.0.1:9000: i/o timeout"): "helper-failed",
    ("Failed", "Error (exit code 1): 503 Service Unavailable"): "exited",
    ("Failed", f"main: Error (exit code 1): {STORE_DOWN}"): "exited",
    ("Failed", "istio-validation: Error (exit code 126)"): "helper-disrupted",
    ("Failed", "failed with exit code 1"): "exited",
    ("Failed", "OOMKilled"): "out-of-memory",
    ("Error", "pod deleted"): "deleted",
    ("Error", "Pod failed before main container starts due to PodInitializing: "): "ended-unknown",
    ("Failed", "The node was low on resource: inodes."): "evicted",
    ("Failed", "Step exceeded its deadline"): "deadline-exceeded",
    ("Failed", "bide: pull-throttled: 429. This has outlasted pull_grace=30m."): "pull-throttled",
    ("Failed", f"main: Error (exit code 64): no more retries Error from server (Forbidden): {QUOTA}"): "quota-full",
    ("Error", LOOK_UP + "TOOMANYREQUESTS: slow down"): "pull-throttled",
    ("Error", LOOK_UP + "MANIFEST_UNKNOWN: manifest unknown"): "image-missing",
    ("Error", "failed to resolve {{inputs.parameters.a}}"): "engine-error",
    ("Pending", NO_ROOM): "cluster-busy",
    ("Pending", "PodInitializing"): "starting",
    ("Pending", f'ImagePullBackOff: Back-off pulling image "{IMAGE}"'): "pull-failing",
    ("Pending", 'CreateContainerConfigError: secret "db" not found'): "config-missing",
    ("Pending", 'admission webhook "gate.bide" denied the request: bide: quota-full: exceeded quota: q'): "quota-full",
}  # fmt: skip


@pytest.mark.parametrize(("phase", "message"), MESSAGES)
def test_a_steps_message_wherever_it_is_shown(explain, phase, message):
    icon = {"Error": "⚠", "Failed": "✖", "Pending": "◷"}[phase]
    fields = {"msg": "node changed", "nodeID": "run-1", "workflow": "run"}
    fields |= {"new.phase": phase, "new.message": message}
    places = [
        f"This step is in {phase} state with this message: {message}",
        f" └─{icon} a  work  run-work-1  5s  {message}",
        json.dumps(with_status(nodes={"run-1": {"phase": phase, "message": message}})),
    ]
    if message != "PodInitializing":  # of a log, only trouble is reported
        places += [json.dumps(fields), " ".join(f"{k}={json.dumps(v)}" for k, v in fields.items())]

    for text in places:
        assert [report["cause"] for report in explain(text)] == [MESSAGES[phase, message]], text


def test_a_pod_that_bide_ended_has_failed_whatever_its_cause_waits_for(explain):
    [report] = explain("This step is in Failed state with this message: bide: quota-full: for long")

    assert (report["action"], report["evidence"]) == ("fail", "for long")


def log(*entries):
    return "".join(
        f'time="2026-01-01T00:00:00Z" level=info {e} namespace=n workflow=apply\n' for e in entries
    )


# The ID of a node ends with a hash of its name.
FIRST, SECOND = "apply-1222605366", "apply-618463987"
EVICTED = [
    f'msg="Created pod: apply(0) ({FIRST})"',
    'msg="Mark error node" error="pod deleted" nodeName="apply(0)"',
    f'msg="node {FIRST} message: pod deleted"',
    'msg="node apply message: Backoff for 5 seconds"',
]
LOGS = {
    "a step fails": (log(*EVICTED), "deleted"),
    "and the workflow with it": (log(*EVICTED, 'msg="Updated phase Running -> Error"', 'msg="Updated message  -> pod deleted"'), "deleted"),
    "its next try succeeds": (log(*EVICTED, f'msg="Created pod: apply(1) ({SECOND})"', f'msg="node changed" nodeID={SECOND} new.phase=Succeeded new.message='), "succeeded"),
    "a wait for quota ends": (log("msg=" + json.dumps(f"Mark node apply(0) as Pending, due to: {QUOTA}"), f'msg="node {FIRST} phase Pending -> Running"'), "running"),
    "Argo 4 waits for quota": (log(*[f'msg="marking node as pending" nodeName=apply(0) error={json.dumps(QUOTA)}'] * 3), "quota-full"),
    "Argo 4 fails a group": (log(f'msg="Pod failed" pod={FIRST} message="main: Error (exit code 3)"', 'msg="node message changed" node=apply message="step group deemed errored due to child a"'), "exited"),
}  # fmt: skip


@pytest.mark.parametrize("name", LOGS)
def test_the_controllers_log_gives_the_last_word_on_a_step(explain, name):
    text, cause = LOGS[name]

    assert [report["cause"] for report in explain(text)] == [cause]


def test_a_workflows_own_events_give_the_last_word_on_each_step(causes):
    assert causes(
        f"""\
LAST SEEN  TYPE  REASON  OBJECT  MESSAGE
9m  Normal   WorkflowRunning        workflow/w  Workflow Running
2m  Normal   WorkflowNodeSucceeded  workflow/w  Succeeded node w.a(1)
5m  Warning  WorkflowNodeError      workflow/w  Error node w.a(0): pod deleted
1m  Warning  WorkflowNodeError      workflow/w  Error node w.b: {STORE_DOWN}
1m  Warning  WorkflowNodeFailed     workflow/w  Failed node w: child 'w-1' failed
"""
    ) == {"w.a": "succeeded", "w.b": "helper-disrupted"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"run   Error   5m   {STORE_DOWN}", "helper-disrupted"),
        (STORE_DOWN.removeprefix("init: "), "helper-disrupted"),
        (f"It says Error (exit code 1): {STORE_DOWN}", "exited"),
    ],
)
def test_a_steps_message_amid_other_words(causes, line, cause):
    assert causes(line) == {None: cause}


def test_each_error_of_flytes_console_gets_a_verdict(explain):
    reports = explain(Path(__file__).with_name("flyte-errors.txt").read_text())

    assert [(report["pod"], report["cause"]) for report in reports] == [
        ("f1-n0-0", "out-of-memory"),
        ("f1-n0-0", "pull-throttled"),
        ("f1-n0-3", "deleted"),
        ("f1-n0-3", "deleted"),
        (None, "evicted"),
    ]


DONE = "[1/1] currentAttempt done. Last Error: USER::"
SILENT = DONE + "Pod failed. No message received from kubernetes."
UNREADY = "containers with unready status: [f1-n0-0]|"


def ending(name, code, reason="Error", said=""):
    return f"\r\n[{name}] terminated with exit code ({code}). Reason [{reason}]. Message: \n{said}."


ERRORS = {
    SILENT: "ended-unknown",
    SILENT + ending("f1-n0-0", 137): "killed",
    SILENT + ending("f1-n0-0", 1, said="bide: evicted: a\n\nThe node was low on resource: memory"): "exited",
    SILENT + ending("proxy", 137, said="a\n\nb") + ending("primary", 137, "OOMKilled"): "out-of-memory",
    SILENT + ending("f1-n0-0", 128, "StartError", 'exec: "x": executable file not found in $PATH'): "container-invalid",
    SILENT + ending("flyte-copilot-downloader", 1, said="503 Service Unavailable"): "helper-disrupted",
    DONE + ending("primary", 137, "OOMKilled"): "out-of-memory",
    DONE + "Pod was terminated in response to imminent node shutdown." + ending("f1-n0-0", 1): "node-lost",
    json.dumps({"code": "RetriesExhausted|OOMKilled", "message": SILENT + ending("a", 137, "OOMKilled")}, indent=2): "out-of-memory",
    f"[ContainersNotReady|ErrImagePull]: {UNREADY}{not_found(IMAGE)}": "image-missing",
    f"[ContainersNotReady|ContainerCreating]: {UNREADY}": "starting",
    f'Grace period [0s] exceeded|{UNREADY}secret "db" not found': "config-missing",
    f'{UNREADY}Failed to apply default image tag "A": invalid reference format': "image-invalid",
    f"{UNREADY}bide: claim-missing: there is none. Create it.": "claim-missing",
    DONE + "Pod reported success despite being OOMKilled": "out-of-memory",
    DONE + DONE + "The node was low on resource: inodes.": "evicted",
    DONE + "task execution timeout [1m0s] expired": "deadline-exceeded",
    DONE + "Traceback (most recent call last):\n\n  File a\n\nMessage:\n\n    the server said ErrImagePull\n\nUser error.": "exited",
    DONE + "the plugin has no such type": "engine-error",
    "Unschedulable:0/3 nodes are available: 3 Insufficient cpu.": "cluster-busy",
    f"Exceeded resourcequota: [BackOffError] The operation was attempted but failed, caused by: {QUOTA}": "quota-full",
    "Exceeded resourcequota: [BackOffError] The operation attempt was blocked by back-off": "quota-full",
}  # fmt: skip


@pytest.mark.parametrize("error", ERRORS)
def test_an_error_of_flyte(explain, error):
    assert [report["cause"] for report in explain(error)] == [ERRORS[error]]
