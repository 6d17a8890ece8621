"""`run_timeout` on engines' pods, on a real API server. The survival table has the engines."""

import time

from tests.builders import T0, running
from tests.lab.waiting import wait_for
from tests.serving import mark

PRIMARY = "primary_container_name"


def at_work(stage, name, engine="argo", **meta):
    stage.pod(name, engine=engine, meta=meta)
    stage.report(name, running(at=time.time() - T0), phase="Running")


def test_a_pod_at_work_is_ended_at_its_time_and_only_an_engines_own(stage, serve):
    with serve("--set=run_timeout=4s"):
        began = time.time()
        at_work(stage, "step")
        at_work(stage, "native", "flyte", annotations={PRIMARY: "main"})
        at_work(stage, "operators", "ray")
        at_work(stage, "ignored", labels={"bide/ignore": "true"})
        at_work(stage, "own-policy", annotations={"bide/policy": '{"run_timeout": 0}'})
        wait_for(lambda: stage.is_ended("step") and stage.is_ended("native"), 30)
        stage.settle()

    assert mark(stage.get("step"))["ended_at"] > began + 2.5
    assert mark(stage.get("step"))["cause"] == "run-timeout"
    assert PRIMARY not in stage.get("native")["metadata"]["annotations"]
    assert not any(map(stage.is_ended, ("operators", "ignored", "own-policy")))


def test_flyte_gets_the_cause_just_before_the_kill_as_often_as_the_kubelet_drops_it(stage, serve):
    def last_words():
        pod = stage.get("native")
        named = pod["metadata"].get("annotations", {}).get(PRIMARY)
        states = {each["name"]: each["state"] for each in pod["status"]["containerStatuses"]}
        return states.get(named, {}).get("terminated")

    with serve("--set=run_timeout=1s"):
        stage.pod("native", engine="flyte", terminationGracePeriodSeconds=6)
        stage.report("native", running(at=time.time() - T0), phase="Running")
        ended = wait_for(last_words, 30)
        assert time.time() > mark(stage.get("native"))["ended_at"] + 2
        assert ended["exitCode"] == 1 and "with run_timeout=1s" in ended["message"]

        stage.report("native", running(at=time.time() - T0), phase="Running")

        assert wait_for(last_words, 30)["message"] == ended["message"]


def test_an_observer_only_says_so(stage, serve):
    with serve("--set=run_timeout=1s", "--observe"):
        at_work(stage, "step")

        assert "run-timeout" in stage.event("BideWouldEnd", "step")["message"]
        assert not stage.is_ended("step")
