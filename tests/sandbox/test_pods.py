"""Simulated pods, seen through a real API server."""

import itertools
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from bide.sandbox import SandboxError, registry
from tests.sandbox.helpers import container, eventually, kubectl, patch, state

FOREVER = {"run-time": "forever"}


def steps(values):
    return [value for value, _ in itertools.groupby(values) if value]


def test_a_pod_runs_for_its_run_time_and_succeeds(space):
    began = time.monotonic()
    space.run(script={"run-time": "2s"})
    space.phase("Succeeded")
    assert time.monotonic() - began >= 2
    seen = steps(state(pod)["reason"] or state(pod)["is"] for pod in space.history())
    assert seen == ["ContainerCreating", "running", "Completed"]


def test_init_containers_and_sidecars_start_in_order_and_sidecars_stop_last(space):
    inits = [container("a"), container("side", restartPolicy="Always"), container("b")]
    space.run(initContainers=inits, script={"run-time.a": "200ms", "stop-time.side": "200ms"})
    space.phase("Succeeded")
    seen = steps(
        "".join(state(pod, name)["is"][:1] for name in ("a", "side", "b", "main"))
        for pod in space.history()
    )
    assert seen == ["wwww", "rwww", "trrw", "trtr", "trtt", "tttt"]


def test_a_failed_init_container_fails_the_pod_before_main_starts(space):
    space.run(initContainers=[container("init")], script={"exit-code.init": "3"})
    pod = space.phase("Failed")
    assert state(pod, "init")["exitCode"] == 3
    assert state(pod)["reason"] == "PodInitializing"


def test_a_named_setting_overrides_the_bare_one(space):
    script = {"exit-code": "137", "reason.main": "OOMKilled", "exit-code.wait": "0"}
    space.run(containers=[container("wait"), container()], script=script)
    pod = space.phase("Failed")
    assert (state(pod)["exitCode"], state(pod)["reason"]) == (137, "OOMKilled")
    assert state(pod, "wait")["reason"] == "Completed"


def test_a_failing_container_is_restarted_if_its_policy_says_so(space):
    space.run(restartPolicy="OnFailure", script={"exit-code": "1", "run-time": "0"})
    pod = space.until(lambda pod: "back-off 20s" in state(pod).get("message", ""))
    status = pod["status"]["containerStatuses"][0]
    assert (pod["status"]["phase"], state(pod)["reason"]) == ("Running", "CrashLoopBackOff")
    assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (1, 1)


@pytest.mark.parametrize(
    ("key", "value"), [("run-time", "soon"), ("exit-code", "256"), ("runtime", "1s")]
)
def test_a_bad_annotation_is_named_in_the_status(space, key, value):
    space.run(script={key: value})
    message = state(space.waiting("CreateContainerConfigError"))["message"]
    assert message.startswith(f"annotation sandbox.bide/{key}: ")


def test_a_throttled_pull_flips_backs_off_and_runs_once_the_registry_relents(sandbox, space):
    sandbox.registry.throttle(f"{space.name}/*")
    began = time.monotonic()
    space.run(image=f"{space.name}/app:1")
    eventually(lambda: any(e["reason"] == "Pulling" and e["count"] >= 3 for e in space.events()))
    assert time.monotonic() - began >= 1 + 2
    sandbox.registry.clear(f"{space.name}/*")
    space.phase("Succeeded")
    seen = steps(state(pod)["reason"] for pod in space.history())
    assert seen[:5] == ["ContainerCreating", *["ErrImagePull", "ImagePullBackOff"] * 2]


def test_a_throttle_runs_out(sandbox, space):
    began = time.monotonic()
    sandbox.registry.throttle(f"{space.name}/*", 4)
    space.run(image=f"{space.name}/app:1")
    space.phase("Running")
    assert time.monotonic() - began >= 4


def test_an_image_on_the_node_is_pulled_again_only_under_always(sandbox, space):
    image = f"{space.name}/app:1"
    space.run("first", image, nodeName="node1")
    space.phase("Running", "first")
    sandbox.registry.missing(image)
    space.run("cached", image, nodeName="node1")
    space.run("elsewhere", image, nodeName="node2")
    always = [container(image=image, imagePullPolicy="Always")]
    space.run("always", nodeName="node1", containers=always)
    space.phase("Succeeded", "cached")
    space.waiting("ErrImagePull", "elsewhere")
    space.waiting("ErrImagePull", "always")


def test_kubectl_steers_the_registry_and_a_bad_rule_is_reported(sandbox, space):
    until = datetime.now(UTC) + timedelta(hours=1)
    rules = f"\ufeff{space.name}/* until {until:%FT%TZ}\r\n\r\n{space.name} till noon\r\n"
    change = json.dumps({"data": {"unauthorized": rules}})
    kubectl(sandbox, "-n", "kube-system", "patch", "configmap", "bide-registry-v1", "-p", change)
    space.run(image=f"{space.name}/app:1")
    assert state(space.waiting("ErrImagePull"))["message"].endswith("401 Unauthorized")
    report = f"unauthorized: '{space.name} till noon' is neither"
    eventually(lambda: report in kubectl(sandbox, "-n", "kube-system", "get", "events"))
    sandbox.registry.clear(space.name)


def test_the_registry_works_again_after_its_configmap_is_deleted(sandbox, space):
    before = space.call("GET", registry.PATH)
    space.call("DELETE", registry.PATH)
    space.run("free", f"{space.name}/a:1")
    space.phase("Running", "free")
    sandbox.registry.missing(f"{space.name}/*")
    space.run(image=f"{space.name}/b:1")
    space.waiting("ErrImagePull")
    sandbox.registry.clear()
    space.phase("Running")
    space.call("PUT", registry.PATH, before | {"metadata": {"name": registry.NAME}})


@pytest.mark.parametrize(("pattern", "seconds"), [("", 1), ("a b", 1), ("a\nb", 1), ("a", -1)])
def test_the_registry_refuses_what_is_no_rule(sandbox, pattern, seconds):
    with pytest.raises(SandboxError, match=r"not an image pattern|seconds must be"):
        sandbox.registry.throttle(pattern, seconds)


def test_patching_the_image_takes_effect_at_once(sandbox, space):
    sandbox.registry.missing(f"{space.name}/*")
    space.run(image=f"{space.name}/app:1")
    space.waiting("ImagePullBackOff")
    patch(sandbox, space, {"spec": {"containers": [container(image="bide: no such image")]}})
    message = state(space.waiting("InvalidImageName"))["message"]
    assert message.startswith('Failed to apply default image tag "bide: no such image"')
    patch(sandbox, space, {"spec": {"containers": [container()]}})
    space.phase("Succeeded")


def test_a_deadline_ends_a_pod_that_never_ran_and_a_patched_message_stays(sandbox, space):
    sandbox.registry.missing(f"{space.name}/*")
    space.run(image=f"{space.name}/app:1")
    space.waiting("ErrImagePull")
    patch(sandbox, space, {"spec": {"activeDeadlineSeconds": 1}})
    pod = space.phase("Failed")
    assert pod["status"]["reason"] == "DeadlineExceeded"
    assert (state(pod)["reason"], state(pod)["exitCode"]) == ("ContainerStatusUnknown", 137)
    patch(sandbox, space, {"status": {"message": "bide: why"}}, "--subresource=status")
    space.call("DELETE", f"{space.path}/pods/p")
    assert space.gone()["status"]["message"] == "bide: why"


def test_a_deadline_leaves_main_waiting_behind_a_stuck_init_container(sandbox, space):
    sandbox.registry.missing(f"{space.name}/*")
    space.run(initContainers=[container("init", f"{space.name}/a:1")], activeDeadlineSeconds=1)
    pod = space.phase("Failed")
    assert state(pod, "init")["reason"] == "ContainerStatusUnknown"
    assert state(pod)["reason"] == "PodInitializing"


@pytest.mark.parametrize(("stop_time", "code", "least"), [("0", 143, 0), ("forever", 137, 3)])
def test_a_deleted_pod_is_stopped_within_its_grace_and_removed(space, stop_time, code, least):
    space.run(script=FOREVER | {"stop-time": stop_time}, terminationGracePeriodSeconds=3)
    space.phase("Running")
    began = time.monotonic()
    space.call("DELETE", f"{space.path}/pods/p")
    pod = space.gone()
    assert time.monotonic() - began >= least
    assert (pod["status"]["phase"], state(pod)["exitCode"]) == ("Failed", code)


def test_a_pod_that_takes_the_name_of_a_deleted_one_starts_afresh(space):
    space.run(script=FOREVER)
    space.phase("Running")
    space.call("DELETE", f"{space.path}/pods/p?gracePeriodSeconds=0")
    second = space.run()
    assert space.phase("Succeeded")["metadata"]["uid"] == second["metadata"]["uid"]


def test_a_late_secret_and_a_late_key_heal(space):
    variable = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    optional = {"configMapRef": {"name": "none", "optional": True}}
    space.run(containers=[container(env=[variable], envFrom=[optional])])
    space.until(lambda pod: state(pod).get("message") == 'secret "s" not found')
    space.call("POST", f"{space.path}/secrets", {"metadata": {"name": "s"}})
    lacking = f"couldn't find key k in Secret {space.name}/s"
    space.until(lambda pod: state(pod).get("message") == lacking)
    space.call("PUT", f"{space.path}/secrets/s", {"metadata": {"name": "s"}, "data": {"k": "eA=="}})
    space.phase("Succeeded")


def test_a_late_volume_heals(space):
    space.run(volumes=[{"name": "v", "secret": {"secretName": "s"}}])
    eventually(lambda: any(event["reason"] == "FailedMount" for event in space.events()))
    space.call("POST", f"{space.path}/secrets", {"metadata": {"name": "s"}})
    space.phase("Succeeded")


def test_a_job_completes_under_the_real_controller(sandbox, space):
    kubectl(sandbox, "-n", space.name, "create", "job", "j", "--image=app:1")
    waited = kubectl(
        sandbox, "-n", space.name, "wait", "job/j", "--for=condition=Complete", "--timeout=90s"
    )
    assert "condition met" in waited


@pytest.mark.soak
def test_a_fan_out_through_a_throttle_finishes(sandbox, space):
    sandbox.registry.throttle(f"{space.name}/*")
    for number in range(100):
        space.run(f"p{number}", f"{space.name}/app:1")
    space.waiting("ErrImagePull", "p99")
    sandbox.registry.clear(f"{space.name}/*")
    nodes = {space.phase("Succeeded", f"p{number}")["spec"]["nodeName"] for number in range(100)}
    assert nodes == {"node1", "node2"}
