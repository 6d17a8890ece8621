"""How the Gate holds Flyte 2's pods, on a real API server. The test plays the backend."""

import json
import random
import signal
import threading
import time

import pytest

from tests.builders import exited
from tests.deploy.helpers import total
from tests.flyte2.helpers import is_stand_in, place_of
from tests.lab.api import direct_session
from tests.lab.waiting import wait_for
from tests.serving import Serve, awaited_events, bide_events, mark


def held(space, action, **options):
    """A stand-in. Until the server has seen the quota, a create gets the quota's own refusal."""
    made = wait_for(lambda: (x := space.create(action, **options))["kind"] == "Pod" and x, 30)
    assert is_stand_in(made), made
    return made


def is_real(made):
    return made["kind"] == "Pod" and not is_stand_in(made)


def test_a_pod_waits_as_a_stand_in_and_runs_at_its_turn(space):
    space.fill({"requests.cpu": "1", "limits.cpu": "1"})
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
    extras = {
        "nodeName": "node1",
        "initContainers": [space.manifest("r-0")["spec"]["containers"][0]],
    }
    first = held(space, "r-1", spec=extras | {"volumes": [scratch]})
    held(space, "r-2")

    for container in (*first["spec"]["containers"], *first["spec"]["initContainers"]):
        assert (container["command"], container.get("args")) == (["/bide-stand-in"], None)
        assert container["resources"] == {"requests": {"cpu": "0"}, "limits": {"cpu": "0"}}
    assert "nodeName" not in first["spec"] and first["spec"]["volumes"][0]["emptyDir"] == {}
    wait_for(lambda: "place 2 of 2 in line; in quota q," in place_of(space.get("r-2")), 30)
    assert wait_for(lambda: mark(space.get("r-2")), 30)["cause"] == "quota-full"

    space.free()
    made = space.remake("r-1")
    assert is_real(made) and made["spec"]["containers"][0]["args"][0] == "a0"
    assert "bide/waits-for" not in made["metadata"]["labels"]
    wait_for(lambda: "place 1 of 1" in place_of(space.get("r-2")), 30)


def test_a_map_is_one_claimant(space):
    space.fill({"cpu": "1"})
    for action in ("r-1", "r-2", "r-3", "s-1"):
        held(space, action)

    space.free()
    assert is_real(space.remake("r-1"))
    space.report("r-1", phase="Succeeded")

    assert is_real(space.remake("s-1"))
    assert is_stand_in(space.get("r-2"))


@pytest.mark.parametrize("obstacle", ["pods", "count/pods", "minimum", "ratio"])
def test_where_no_stand_in_is_free_the_create_is_answered_as_one_that_exists(space, obstacle):
    space.fill({"cpu": "1"} if obstacle in ("minimum", "ratio") else {obstacle: "1"})
    limits = {"minimum": {"min": {"cpu": "1m"}}, "ratio": {"maxLimitRequestRatio": {"cpu": "2"}}}
    if obstacle in limits:
        space.make("LimitRange", "l", spec={"limits": [{"type": "Container", **limits[obstacle]}]})
    time.sleep(0.5)

    assert space.create("r-1")["reason"] == "AlreadyExists" and not space.get("r-1")
    told = awaited_events(space.api, space.name, "BideWait")[0]
    assert told["involvedObject"]["name"] == "r-1-0" and "place 1 of 1" in told["message"]
    space.free()
    assert is_real(space.remake("r-1"))


def test_stand_ins_are_given_back_when_the_quota_goes_or_comes_to_count_them(space):
    space.fill({"cpu": "1"})
    held(space, "r-1")
    space.set_quota({"pods": "2"})
    space.gone("r-1")
    assert space.create("r-1")["reason"] == "AlreadyExists"

    space.api.patch("resourcequotas", "q", space.name, {"spec": {"hard": {"pods": None}}})
    assert is_stand_in(space.remake("r-1"))
    space.api.delete("resourcequotas", "q", space.name)
    assert is_real(space.remake("r-1"))

    space.end_action("r-1", "Succeeded")
    time.sleep(1)
    assert bide_events(space.api, space.name, "BideRetryCharged") == []


def test_a_pod_that_can_never_fit_is_refused_for_good_with_the_numbers(space):
    space.fill({"cpu": "1"})

    refusal = wait_for(lambda: (x := space.create("r-1", cpu="3"))["code"] == 413 and x, 30)

    assert "bide: quota-never-fits: in quota q, cpu" in refusal["message"]
    assert "3" in refusal["message"].partition("cpu")[2]


def test_a_name_that_is_still_taken_costs_no_quota(space):
    space.set_quota({"cpu": "2"})
    assert is_real(space.create("r-1", spec={"nodeName": "node1"}))
    space.api.evict("r-1-0", space.name)

    assert [space.create("r-1")["reason"] for _ in range(3)] == ["AlreadyExists"] * 3
    assert space.used()["cpu"] == "1"


def test_the_line_outlives_the_server(own_sandbox, unserved):
    space = unserved
    space.fill({"cpu": "1"})
    with Serve(own_sandbox.kubeconfig, space.name, flags=["--gate", "--mutate"]) as own:
        for action in ("t-1", "s-1", "r-1"):
            held(space, action)
        own.process.terminate()
        own.process.wait()
        space.free()
        own.start()

        assert is_real(space.remake("t-1"))
        assert is_stand_in(space.get("s-1")) and is_stand_in(space.get("r-1"))


def test_with_the_gate_alone_no_pod_gets_an_answer_that_would_cost_a_retry(own_sandbox, unserved):
    unserved.fill({"cpu": "1"})
    with Serve(own_sandbox.kubeconfig, unserved.name, flags=["--gate"]):
        assert "bide" not in unserved.create("r-1")["message"]
        unserved.free()
        assert is_real(wait_for(lambda: (x := unserved.create("r-1"))["kind"] == "Pod" and x, 30))


@pytest.mark.parametrize("mode", [None, "observe"])
def test_stand_ins_are_released_with_the_namespaces_label(space, mode):
    space.fill({"cpu": "1"})
    held(space, "r-1")

    space.api.patch("namespaces", space.name, None, {"metadata": {"labels": {"bide/mode": mode}}})

    assert "exceeded quota: q" in space.remake("r-1")["message"]


def test_the_stand_in_of_a_task_that_has_ended_is_removed(space):
    space.fill({"cpu": "1"})
    held(space, "r-1")
    space.end_action("r-1")

    space.gone("r-1")
    told = awaited_events(space.api, space.name, "BideDeleted")[0]
    assert "its task has ended" in told["message"]


def test_a_tasks_own_policy_lies_over_its_runs_and_ends_its_wait(space):
    space.fill({"cpu": "1"})
    held(space, "r-0")
    manifest = space.manifest("r-1", env=[{"name": "BIDE_POLICY", "value": '{"quota_wait":"2s"}'}])
    manifest["metadata"]["annotations"]["bide/policy"] = '{"quota_wait":"1h","resubmits":4}'

    policy = space.api.create(manifest, space.name)["metadata"]["annotations"]["bide/policy"]

    assert json.loads(policy) == {"version": 1, "quota_wait": "2s", "resubmits": 4}
    status = wait_for(lambda: (x := space.get("r-1")["status"])["phase"] == "Failed" and x, 30)
    assert "outlasted quota_wait=2s" in status["message"]


@pytest.mark.parametrize("sign", ["next attempt", "failed", "aborted"])
def test_a_backend_that_charges_for_a_deleted_stand_in_is_noticed(space, server, sign):
    space.fill({"cpu": "1"})
    held(space, "r-1")
    space.free()
    space.gone("r-1")

    if sign == "next attempt":
        space.create("r-1", attempt=2)
    elif sign == "failed":
        space.end_action("r-1")
    else:
        space.api.delete("taskactions", "r-1", space.name)
        time.sleep(2)

    def charged():
        text = direct_session().get(server.metrics).text
        return total(
            text, "bide_problems_total", served_namespace=space.name, problem="retry-charged"
        )

    wait_for(lambda: charged() == (sign != "aborted"), 30)
    if sign != "aborted":
        [told] = awaited_events(space.api, space.name, "BideRetryCharged")
        assert "does not make a missing pod again for free" in told["message"]


@pytest.mark.parametrize(
    ("message", "allowed", "words"),
    [
        ("The node was low on resource: ephemeral-storage. ", 11, "used up resubmits=10"),
        (
            'Usage of EmptyDir volume "x" exceeds the limit "1Mi". ',
            3,
            "used up unknown_resubmits=2",
        ),
    ],
)
def test_lost_pods_get_the_policys_bound_and_a_retry_of_the_users_is_let_in(
    space, message, allowed, words
):
    for _ in range(allowed):
        assert is_real(space.remake("r-1", spec={"nodeName": "node1"}))
        killed = [exited(137, name="r-1-0")]
        space.report(
            "r-1", phase="Failed", reason="Evicted", message=message, containerStatuses=killed
        )
        space.free("r-1-0")
        time.sleep(0.1)

    refusal = space.remake("r-1")
    assert refusal["code"] == 413 and words in refusal["message"]
    assert is_real(space.create("r-1", attempt=2))


def test_no_stand_in_that_a_tenant_forges_disturbs_the_line(space, server):
    space.fill({"cpu": "1"})
    real, draw = held(space, "r-1"), random.Random(1)
    ticket = json.loads(real["metadata"]["annotations"]["bide/stand-in"])
    odd = [None, -1, 2**70, 1e308, "", "x" * 5000, [], {}, [["cpu", -(10**9)]], [["cpu", 10**30]]]
    texts = ["", "[" * 4000, *(json.dumps(ticket | {k: v}) for k in ticket for v in odd)]
    texts += [json.dumps(ticket | {"charge": {"amounts": value}}) for value in odd]
    for number, text in enumerate(draw.sample(texts, 30)):
        forged = space.manifest(
            f"f-{number}", cpu="0", spec={"schedulingGates": real["spec"]["schedulingGates"]}
        )
        forged["metadata"]["annotations"]["bide/stand-in"] = text
        space.api.create(forged, space.name)
    time.sleep(2.5)
    for number in range(30):
        space.api.delete("taskactions", f"f-{number}", space.name)

    space.free()
    assert is_real(space.remake("r-1"))
    assert f"in namespace {space.name}, the server passes over" not in server.log


def test_a_server_that_stalls_for_some_seconds_still_holds_the_pod(own_sandbox, unserved):
    unserved.fill({"cpu": "1"})
    with Serve(own_sandbox.kubeconfig, unserved.name, flags=["--gate", "--mutate"]) as own:
        held(unserved, "r-1")
        own.process.send_signal(signal.SIGSTOP)
        threading.Timer(4, own.process.send_signal, [signal.SIGCONT]).start()

        assert is_stand_in(unserved.create("r-2"))
