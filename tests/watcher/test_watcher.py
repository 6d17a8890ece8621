"""`bide serve` against a real API server. The engines' own tests show that they obey it."""

import json
import os
import subprocess
import time
import uuid

import pytest

from tests.builders import IMAGE, exited, running, stamp, waiting
from tests.lab.waiting import wait_for
from tests.serving import BIDE, PodLog, Serve, mark
from tests.stage import MISSING, THROTTLED, Stage

INVALID = waiting("InvalidImageName", "invalid reference format")
BACK_OFF = waiting("ImagePullBackOff", f'Back-off pulling image "{IMAGE}"')
LOST = "The container could not be located when the pod was terminated"


def until(holds):
    return wait_for(holds, 30, interval=0.05)


def test_a_hopeless_pod_is_ended_through_its_kubelet_at_its_deadline(api, stage, serve):
    with serve("--set=fail_grace=2s"), PodLog(api, stage.name) as log:
        stage.pod("p", MISSING)
        deadline = stage.marked("p")["deadline"]
        at, pod = until(lambda: log.first(lambda pod: "activeDeadlineSeconds" in pod["spec"]))
        event = stage.event("BideEnded", "p")

    assert deadline <= at <= deadline + 2
    assert pod["status"]["phase"] == "Pending"
    assert event["message"].startswith("bide: image-missing: ")


def test_the_message_is_put_back_until_argo_has_read_it(stage, serve):
    kubelets = {"phase": "Failed", "reason": "DeadlineExceeded", "message": "Pod was active"}
    with serve():
        stage.pod("p", INVALID)
        until(lambda: stage.is_ended("p"))
        for _ in range(2):
            stage.report("p", exited(137, "ContainerStatusUnknown", LOST), **kubelets)
            until(lambda: stage.get("p")["status"]["message"].startswith("bide: image-invalid"))
        read = {"metadata": {"labels": {"workflows.argoproj.io/completed": "true"}}}
        stage.api.patch("pods", "p", stage.name, read)
        stage.report("p", **kubelets)
        stage.settle()

    assert stage.get("p")["status"]["message"] == "Pod was active"
    assert [event["reason"] for event in stage.events(pod="p")] == ["BideEnded"]


def test_the_clock_survives_the_flip_and_a_killed_server(stage, serve):
    with serve("--set=fail_grace=8s") as server:
        stage.pod("p", MISSING)
        deadline = stage.marked("p")["deadline"]
        server.kill()
        inline = (
            f"{BACK_OFF['state']['waiting']['message']}: {MISSING['state']['waiting']['message']}"
        )
        stage.report("p", waiting("ImagePullBackOff", inline))
        server.start()
        until(lambda: stage.is_ended("p"))

    assert mark(stage.get("p"))["deadline"] == deadline


def test_an_image_that_turns_up_in_time_is_not_failed(stage, serve):
    with serve("--set=fail_grace=4s"):
        stage.pod("p", MISSING)
        deadline = stage.marked("p")["deadline"]
        stage.report("p", running(), phase="Running")
        time.sleep(max(0, deadline + 1 - time.time()))
        stage.settle()

    assert not stage.is_ended("p")
    assert mark(stage.get("p"))["action"] == "none"


def test_the_cause_is_recovered_from_an_event(api, stage, serve):
    with serve("--set=fail_grace=0s"):
        uid = stage.pod("p", BACK_OFF)
        assert stage.marked("p")["cause"] == "pull-failing"
        subject = {"kind": "Pod", "name": "p", "namespace": stage.name, "uid": uid}
        text = f'Failed to pull image "{IMAGE}": manifest unknown'
        event = {
            "metadata": {"name": "e"},
            "involvedObject": subject,
            "reason": "Failed",
            "message": text,
        }
        api.create(
            {"apiVersion": "v1", "kind": "Event", "lastTimestamp": stamp(time.time())} | event,
            stage.name,
        )
        until(lambda: stage.is_ended("p"))


def test_a_retry_shares_the_runs_clock_and_nobody_else_does(stage, serve):
    with serve("--set=fail_grace=3s") as server:
        stage.pod("first", MISSING)
        until(lambda: stage.is_ended("first"))
        server.kill()
        server.start()
        stage.pod("retry", MISSING)
        stage.pod("other-run", MISSING, run=str(uuid.uuid4()))
        stage.pod("other-secret", MISSING, imagePullSecrets=[{"name": "s"}])
        stage.pod("patient", MISSING, policy={"fail_grace": "1h"})
        first, retry, other_run, other_secret, patient = (
            stage.marked(name)["deadline"]
            for name in ("first", "retry", "other-run", "other-secret", "patient")
        )

    assert retry == first
    assert min(other_run, other_secret) > first + 3
    assert patient == pytest.approx(first - 3 + 3600)


def test_pods_that_are_not_bides_to_end_are_only_reported_or_left_out(stage, serve):
    flyte = {"labels": {"execution-id": "e", "node-id": "n0"}}
    side = INVALID | {"name": "side"}
    with serve():
        stage.pod("started", running(), side)
        stage.pod("ray", INVALID, engine="ray", meta=flyte)
        stage.pod("operator", INVALID, engine="job")
        stage.pod("agent", INVALID, meta={"labels": {"workflows.argoproj.io/component": "agent"}})
        stage.pod("ignored", INVALID, meta={"annotations": {"bide/ignore": "true"}})
        stage.pod("stranger", INVALID, meta={"ownerReferences": []})
        stage.pod(
            "gated",
            nodeName="",
            schedulingGates=[{"name": "example.com/gate"}],
            policy={"capacity_wait": "0s"},
        )
        stage.settle()

    for name in ("started", "ray", "operator", "agent", "ignored", "stranger", "gated"):
        pod = stage.get(name)
        assert (pod["metadata"].get("generation", 1), pod["status"]["phase"]) == (1, "Pending")
        assert bool(mark(pod)) == (name == "started")
    assert mark(stage.get("started"))["hands_off"] == "its main container has started"
    reported = {event["involvedObject"]["name"] for event in stage.events("BideFail")}
    assert reported == {"started", "ray", "operator", "agent"}


def test_a_main_container_once_reported_as_started_protects_its_pod(stage, serve):
    with serve():
        stage.pod("p", running())
        stage.settle()
        stage.report("p", INVALID)
        stage.event("BideFail", "p")

    assert not stage.is_ended("p")


def test_a_pod_with_no_node_is_failed_in_place(stage, serve):
    with serve("--set=node_wait=1s"):
        stage.pod("p", engine="flyte", nodeName="", nodeSelector={"pool": "none"})
        until(lambda: stage.get("p")["status"]["phase"] == "Failed")

    assert stage.get("p")["status"]["message"].startswith("bide: no-node-fits: ")


def test_a_flyte_pod_can_never_start_and_says_why(stage, serve):
    with serve():
        stage.pod("e-n0-0", INVALID, engine="flyte")
        until(
            lambda: stage.get("e-n0-0")["status"]["containerStatuses"][0]["state"]["waiting"][
                "message"
            ].startswith("bide: ")
        )

    assert stage.get("e-n0-0")["spec"]["containers"][0]["image"].startswith("bide: image-invalid")


def test_a_flyte_pod_is_ended_by_deadline_where_images_are_restricted(api, stage, serve):
    group, name = "admissionregistration.k8s.io/v1", {"name": stage.name}
    pods = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["pods"],
    }
    rule = {"expression": "object.spec.containers.all(c, c.image.startsWith('registry.'))"}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.name}}}
    spec = {"matchConstraints": {"resourceRules": [pods]} | here, "validations": [rule]}
    api.create(
        {"apiVersion": group, "kind": "ValidatingAdmissionPolicy", "metadata": name, "spec": spec}
    )
    binding = {"policyName": stage.name, "validationActions": ["Deny"]}
    api.create(
        {
            "apiVersion": group,
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": name,
            "spec": binding,
        }
    )

    def enforced():
        try:
            stage.pod(f"probe-{uuid.uuid4()}", containers=[{"name": "c", "image": "other"}])
        except OSError:
            return True

    wait_for(enforced, 30, interval=0.5)
    with serve():
        stage.pod("e-n0-0", INVALID, engine="flyte")
        until(lambda: stage.is_ended("e-n0-0"))


def test_a_flyte_attempt_that_another_node_may_save_is_reported_as_a_long_pull(stage, serve):
    def reported():
        status = stage.get("e-n0-0")["status"]
        state = status["containerStatuses"][0]["state"]["waiting"]
        unready = status["conditions"][0]["lastTransitionTime"]
        ours = state["message"].startswith("bide: image-forbidden")
        return (
            ours and state["reason"] == "ImagePullBackOff" and unready <= stamp(time.time() - 180)
        )

    denied = waiting("ErrImagePull", "403 Forbidden")
    kubelets = [{"type": "Ready", "status": "False", "lastTransitionTime": stamp(time.time())}]
    with serve("--set=fail_grace=2s"):
        stage.pod("e-n0-0", denied, engine="flyte")
        until(reported)
        stage.report("e-n0-0", denied, conditions=kubelets)
        until(reported)
        stage.pod("e-n0-1", denied, engine="flyte")
        retry = stage.marked("e-n0-1")

    assert stage.get("e-n0-0")["spec"]["containers"][0]["image"] == IMAGE
    assert retry["deadline"] >= mark(stage.get("e-n0-0"))["deadline"] + 2


def test_the_mark_follows_flytes_deadline_and_a_start(stage, serve):
    primary = {"annotations": {"primary_container_name": "main"}}
    side = THROTTLED | {"name": "side"}
    with serve():
        stage.pod("e-n0-0", THROTTLED, side, engine="flyte", meta=primary)
        stage.pod("let-be", THROTTLED, engine="flyte", policy={"pull_grace": "1m"})
        first = stage.marked("e-n0-0")
        stage.report("e-n0-0", running(), side)
        until(lambda: mark(stage.get("e-n0-0"))["hands_off"] == "its main container has started")

        assert first["engine_deadline"] == pytest.approx(first["clocks"]["since"] + 180, abs=10)
        assert stage.marked("let-be")["engine_deadline"] is None
        assert "Waiting until" in stage.event("BideWait", "let-be")["message"]
        assert "own limit runs out at" in stage.event("BideWait", "e-n0-0")["message"]


def test_a_node_whose_clock_is_behind_uses_up_no_grace(api, stage, serve):
    uid = stage.pod("p")
    time.sleep(6)
    failure = {
        "metadata": {"name": "e"},
        "involvedObject": {"kind": "Pod", "name": "p", "namespace": stage.name, "uid": uid},
        "reason": "Failed",
        "message": f'Failed to pull image "{IMAGE}": manifest unknown',
        "firstTimestamp": stamp(time.time() - 300),
    }
    failed = time.time()
    api.create({"apiVersion": "v1", "kind": "Event"} | failure, stage.name)
    stage.report("p", MISSING)
    with serve():
        assert stage.marked("p")["deadline"] >= failed + 34


@pytest.mark.parametrize("skew", [-90, 90])
def test_a_server_whose_clock_is_wrong_keeps_the_clusters_time(bare_sandbox, stage, tmp_path, skew):
    shift = f"import time\ntrue_time = time.time\ntime.time = lambda: true_time() + {skew}\n"
    (tmp_path / "sitecustomize.py").write_text(shift)
    env, flags = os.environ | {"PYTHONPATH": str(tmp_path)}, ["--set=fail_grace=4s"]
    with Serve(bare_sandbox.kubeconfig, stage.name, flags=flags, env=env):
        began = time.time()
        stage.pod("p", MISSING)
        until(lambda: stage.is_ended("p"))
        event = stage.event("BideEnded", "p")

    assert began + 2 <= mark(stage.get("p"))["deadline"] <= time.time() + 2
    assert stamp(began) <= event["firstTimestamp"] <= stamp(time.time() + 2)


@pytest.mark.soak
def test_replacements_are_counted_across_pods_and_restarts(stage, serve):
    """A node that cannot start the pod: two new pods, and then the cause."""
    stuck = waiting("CreateContainerError", "context deadline exceeded")
    with serve("--set=config_grace=0s", "--set=start_wait=2s") as server:
        for _ in range(2):
            stage.pod("p", stuck)
            until(lambda: stage.get("p") is None)
            server.kill()
            server.start()
        stage.pod("p", stuck)
        until(lambda: stage.is_ended("p"))

    assert "used up unknown_resubmits=2" in mark(stage.get("p"))["hint"]


@pytest.mark.soak
def test_observing_changes_nothing_and_says_what_it_would_do(api, stage, serve):
    stage.pod("hopeless", INVALID)
    stage.pod("stuck", waiting("CreateContainerError", "context deadline exceeded"))
    before = api.list("pods", stage.name)
    with serve("--observe", "--set=config_grace=0s"):
        stage.event("BideWouldEnd", "hopeless")
        stage.event("BideWouldReplace", "stuck")

    assert api.list("pods", stage.name) == before
    assert api.list("leases", stage.name) == []
    assert api.list("configmaps", stage.name, labels="bide/record") == []


@pytest.mark.soak
def test_a_pod_that_keeps_flipping_gets_one_event_and_one_write(api, stage, serve):
    inline = waiting(
        "ImagePullBackOff", f'Back-off pulling image "{IMAGE}": ErrImagePull: pull QPS exceeded'
    )
    with serve() as server, PodLog(api, stage.name) as log:
        stage.pod("p", THROTTLED)
        for status in [inline, THROTTLED] * 10:
            stage.report("p", status)
        stage.event("BideWait", "p")
        server.kill()
        server.start()
        stage.settle()

    assert [event["count"] for event in stage.events(pod="p")] == [1]
    marks = {json.dumps(mark(pod)) for _, _, pod in log.changes if pod["metadata"]["name"] == "p"}
    assert len(marks - {"{}"}) == 1


def test_the_cap_holds_says_so_and_spares_other_namespaces(api, bare_sandbox, stage):
    other = Stage(api)
    with Serve(bare_sandbox.kubeconfig, stage.name, other.name, flags=["--actions-per-minute=3"]):
        for number in range(10):
            stage.pod(f"p{number}", INVALID)
        other.pod("p", INVALID)
        until(lambda: other.is_ended("p"))
        stage.settle()

    assert sum(stage.is_ended(f"p{number}") for number in range(10)) == 3
    [event] = stage.events("BideCapped")
    assert "3 actions a minute" in event["message"]


def test_a_pods_policy_wins_within_the_caps_and_a_broken_one_gets_the_default(
    stage, serve, tmp_path
):
    (tmp_path / "policy.toml").write_text('pull_grace = "10m"\n[caps]\npull_grace = "1h"\n')
    policies = {
        "default": None,
        "own": {"pull_grace": "20m"},
        "greedy": {"pull_grace": "9h"},
        "broken": {"pull_grace": "soon"},
    }
    with serve(f"--policy={tmp_path / 'policy.toml'}"):
        for name, policy in policies.items():
            stage.pod(name, THROTTLED, policy=policy)
        marks = [stage.marked(name) for name in policies]
        event = stage.event("BideBadPolicy", "broken")

    assert [round(each["deadline"] - each["clocks"]["since"]) for each in marks] == [
        600,
        1200,
        3600,
        600,
    ]
    assert "pull_grace: 'soon' is not a duration" in event["message"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-n", "Not_A_Name"], "is not a namespace's name"),
        (["-n", "a", "--set", "pull_grace=soon"], "pull_grace: 'soon' is not a duration"),
        (["-n", "a", "--policy", "absent.toml"], "absent.toml: No such file"),
        (["-n", "a", "--kubeconfig", "absent"], "credentials from absent: there is no such file"),
    ],
)
def test_a_server_that_cannot_start_says_why(arguments, complaint):
    done = subprocess.run([*BIDE, "serve", *arguments], capture_output=True, text=True, timeout=60)

    assert done.returncode == 2
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr
