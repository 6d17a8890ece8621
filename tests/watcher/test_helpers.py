"""Pods of which some containers have started, on a real API server."""

import json
import time

from tests.builders import IMAGE, T0, exited, running, waiting
from tests.lab.waiting import wait_for
from tests.serving import mark
from tests.stage import MISSING

SIDE = MISSING | {"name": "side"}
STUCK = waiting("CreateContainerError", "context deadline exceeded")


def until(holds):
    return wait_for(holds, 30, interval=0.05)


def with_init(stage, name, init, *statuses, env=(), **fields):
    container = {"name": init["name"], "image": IMAGE, "env": list(env)}
    stage.pod(name, *statuses, initContainers=[container], **fields)
    stage.report(name, initContainerStatuses=[init])


def test_a_sidecar_that_cannot_start_ends_the_pod_only_when_nothing_is_at_work(stage, serve):
    states = {
        "working": (running(), running("wait"), SIDE),
        "saving": (exited(0), running("wait"), SIDE),
        "second-step": (exited(0), running("post"), SIDE),
        "done": (exited(0), exited(0, name="wait"), SIDE),
        "crashed": (exited(1), exited(0, name="wait"), SIDE),
        "meshed": (exited(0), running("istio-proxy"), SIDE),
    }
    for name, statuses in states.items():
        stage.pod(name, *statuses)
    with serve("--set=fail_grace=0s"):
        until(lambda: all(map(stage.is_ended, ("done", "crashed", "meshed"))))
        stage.settle()
        assert not any(map(stage.is_ended, ("working", "saving", "second-step")))
        stage.report("working", *states["done"])
        until(lambda: stage.is_ended("working"))

    assert mark(stage.get("done"))["cause"] == "image-missing"
    assert mark(stage.get("crashed"))["cause"] == "exited"


def test_a_member_of_a_set_that_waits_for_the_broken_one_is_not_at_work(stage, serve):
    def members(**dependencies):
        listed = [{"name": name, "dependencies": on} for name, on in dependencies.items()]
        return json.dumps({"containerSet": {"containers": listed}})

    templates = {
        "held": members(side=[], first=["side"], main=["first"]),
        "free": members(side=[], first=[], main=["first", "side"]),
        "offloaded": "offloaded",
    }
    for name, template in templates.items():
        env = [{"name": "ARGO_TEMPLATE", "value": template}]
        with_init(stage, name, exited(0, name="init"), running(), running("first"), SIDE, env=env)
    with serve("--set=fail_grace=0s"):
        until(lambda: stage.is_ended("held"))
        stage.event("BideFail", "free"), stage.event("BideFail", "offloaded")

    assert not stage.is_ended("free") and not stage.is_ended("offloaded")


def test_an_injected_container_that_has_run_is_no_reason_to_keep_a_pod(stage, serve):
    for name in ("istio-init", "fetch"):
        with_init(stage, name, exited(0, name=name), STUCK)
    with serve("--set=config_grace=0s"):
        until(lambda: stage.get("istio-init") is None)
        stage.settle()

    assert not stage.is_going("fetch")


def test_a_helper_that_hangs_is_reported_and_has_a_bound(stage, serve):
    ago, soon = time.time() - T0 - 600, {"helper_wait": "1s", "unknown_wait": "1s"}
    later = waiting("PodInitializing")
    with_init(stage, "vault", running("vault-agent-init", ago), later, policy=soon)
    with_init(stage, "loading", running("init", ago), later, policy=soon)
    with_init(stage, "users", running("fetch", ago), later, policy=soon)
    stage.pod("lingering", exited(0, at=ago), running("istio-proxy", ago), policy=soon)
    stage.report("lingering", phase="Running")
    with serve():
        until(lambda: stage.get("vault") is None)
        until(lambda: stage.is_ended("loading") and stage.is_ended("lingering"))
        stage.settle()

    assert not stage.is_ended("users") and not stage.events(pod="users")
    assert "injected by Istio" in mark(stage.get("lingering"))["hint"]
