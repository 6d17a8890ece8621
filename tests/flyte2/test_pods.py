"""When a Flyte 2 pod is replaced or ended, and what `bide why` says of its run."""

import time

import msgspec
import pytest

from bide.adapter import Action, Clocks, Mark, Pod, Verdict
from bide_flyte2.backend import Backend
from tests import builders
from tests.builders import T0, stamp, waiting
from tests.flyte2.helpers import is_stand_in
from tests.lab.waiting import wait_for
from tests.serving import bide_events
from tests.why.asking import report, tasks, why

THROTTLED = Verdict(Action.WAIT, "pull-throttled", "429 Too Many Requests", "", T0 + 1800)


def unready(*statuses, init=()):
    ready = {"type": "Ready", "status": "False", "lastTransitionTime": stamp(T0)}
    return msgspec.convert(builders.pod(*statuses, init=init, conditions=[ready]), Pod)


BACKING_OFF = unready(waiting("ImagePullBackOff"))
IN_INIT = unready(waiting("PodInitializing"), init=[waiting("ImagePullBackOff", name="fetch")])


@pytest.mark.parametrize("pod", [BACKING_OFF, IN_INIT])
@pytest.mark.parametrize("grace", [180, 600])
def test_a_failing_pull_gets_a_new_pod_before_the_backend_gives_up_and_at_no_budget(pod, grace):
    offer = Backend(grace).replace(pod, THROTTLED, T0, T0 + 30)

    assert (offer.at, offer.renews) == (T0 + grace - 35, True)


def test_a_pod_is_kept_if_the_policy_ends_its_wait_first():
    verdict = msgspec.structs.replace(THROTTLED, deadline=T0 + 60)

    assert Backend().replace(BACKING_OFF, verdict, T0, T0 + 30) is None


def test_an_ending_lacks_the_words_on_which_the_backend_would_retry_for_ever():
    mark = Mark.of(IN_INIT, THROTTLED, Clocks(), ended_at=T0 + 100)

    [init, main, _] = Backend().end(IN_INIT, mark, T0 + 100).body

    assert (
        init["path"].startswith("/status/initContainerStatuses/0")
        and init["value"] == main["value"]
    )
    assert "pull-throttled: 429, Too Many Requests" in main["value"]["message"]


def test_a_wait_for_a_pull_outlasts_the_budget_for_new_pods(space):
    policy = [{"name": "BIDE_POLICY", "value": '{"resubmits":0,"pull_grace":"10m"}'}]
    for _ in range(4):
        space.remake("r-1", env=policy, spec={"nodeName": "node1"})
        ready = {"type": "Ready", "status": "False", "lastTransitionTime": stamp(time.time() - 171)}
        status = waiting("ImagePullBackOff", "pull QPS exceeded", name="r-1-0")
        space.report("r-1", conditions=[ready], containerStatuses=[status])
        wait_for(lambda: "deletionTimestamp" in space.get("r-1")["metadata"], 30, interval=0.05)
        space.free("r-1-0")

    wait_for(lambda: len(bide_events(space.api, space.name, "BideReplaced")) == 4, 30)


def test_why_shows_a_runs_actions_as_one_run(own_sandbox, space):
    space.fill({"cpu": "2"})
    space.action("r-a0", shortName="main")
    space.create("r-a0", task="main")
    for name in ("r-waits", "r-failed", "r-podless"):
        space.action(name, "r-a0", shortName="item")
    space.action("r-signal", "r-a0", actionType="condition", taskType="")
    wait_for(lambda: is_stand_in(space.create("r-waits")), 30)
    error = {"code": "EntityTooLarge", "message": "denied: bide: quota-deadlock: parents hold it."}
    space.end_action("r-failed", errorState=error)
    space.action("s-a0")

    def found():
        seen = tasks(report(own_sandbox.kubeconfig, space.name, "run/r"))
        return seen["item (waits)"]["enforced"] and seen

    seen = wait_for(found, 30)
    assert {name: (task["state"], task["cause"]) for name, task in seen.items()} == {
        "main (a0)": ("waiting", "starting"),
        "item (waits)": ("waiting", "quota-full"),
        "item (failed)": ("failed", "quota-deadlock"),
        "item (podless)": ("waiting", "quota-full"),
        "task (signal)": ("waiting", "suspended"),
    }
    assert "Flyte 2 run " in why(own_sandbox.kubeconfig, "-n", space.name, "r")
    assert seen["item (waits)"]["evidence"].startswith("place 1 of 1 in line")
