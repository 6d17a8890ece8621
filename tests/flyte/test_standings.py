"""How a pod is found in its execution's status. test_retries_on_flyte.py reads real ones."""

import json

import pytest

from bide.verdicts.objects import Metadata, Pod
from bide.verdicts.steering import Attempt, Standing
from bide_flyte.runs import KIND
from tests.builders import T0, stamp
from tests.flyte.executions import task_node

RUNNING, FAILED, RETRYING = 2, 6, 8


def packed(size, *numbers):
    bits = "".join(f"{number:0{size}b}" for number in numbers)
    blocks = [int(bits[at : at + 32][::-1], 2) for at in range(0, len(bits), 32)]
    return {"BitSet": blocks, "item": size, "count": len(numbers)}


def standing(name, statuses, nodes=None, *, label="n0", last=None, phase=1, **more):
    body = {
        "metadata": {"name": "e"},
        "spec": nodes and {"nodes": nodes},
        "status": {"phase": phase, "nodeStatus": statuses},
    }
    pod = Pod(Metadata(name=name, labels={"node-id": label}))
    [found] = KIND.read(json.dumps(body | more).encode(), [(pod, last or Standing())])
    return found


def a_map(phase=RUNNING):
    """Item 10's counts straddle two blocks."""
    items = {
        "subphase": packed(4, *[RUNNING] * 11, RETRYING),
        "subattempts": packed(3, *[0] * 10, 5, 0),
        "subsysfailures": packed(2, *[0] * 10, 2, 0),
    }
    node = {"kind": "array", "array": {"SubNodeSpec": task_node(4)}}
    return {"m": {"phase": phase, "arrayNodeStatus": items}}, {"m": node}


def test_an_item_has_its_own_counts_and_its_tasks_retries():
    assert standing("e-m-0-n10-5", *a_map(), label="n10") == Standing(attempt=Attempt(5, 2, 4))


@pytest.mark.parametrize(
    ("name", "phase", "given_up"),
    [
        ("e-m-0-n10-4", RUNNING, True),
        ("e-m-0-n11-0", RUNNING, True),
        ("e-m-0-n3-0", FAILED, True),
        ("e-m-0-n3-0", RUNNING, False),
        ("e-m-0-n3-1", RUNNING, False),  # propeller has yet to store this attempt
    ],
)
def test_an_items_pod_is_given_up_with_its_attempt_or_its_map(name, phase, given_up):
    found = standing(name, *a_map(phase), label=name.split("-")[3])

    assert bool(found.given_up) == given_up


def test_the_retries_of_a_dynamics_task_and_of_an_offloaded_workflow_are_unknown():
    made = {"dynamic-node": {"subNodeStatus": {"n0": {"phase": RUNNING}}}}
    nodes = {"d": task_node(3), "n0": task_node(2)}

    assert standing("e-d-0-n0-0", {"d": {"subNodeStatus": made}}, nodes).attempt.allowed is None
    assert standing("e-n0-0", {"n0": {"phase": RUNNING}}).attempt.allowed is None


def test_a_case_is_stored_beside_its_branch_and_named_as_beneath_it():
    statuses = {"b": {"phase": RUNNING}, "b-n0": {"phase": RUNNING, "parentNode": "b"}}
    nodes = {"b": {"kind": "branch"}, "b-n0": task_node(2)}

    assert standing("e-b-0-b-n0-0", statuses, nodes).attempt == Attempt(0, 0, 2)


def test_a_pod_beneath_a_node_that_has_ended_is_given_up():
    known = Standing(attempt=Attempt(0, 0, 1))

    assert standing("e-sub-0-n0-0", {"sub": {"phase": FAILED}}, last=known).given_up


@pytest.mark.parametrize(("phase", "given_up"), [(4, False), (7, False), (5, True), (6, True)])
def test_a_failure_nodes_pod_stays_until_the_execution_has_ended(phase, given_up):
    spec = {"onFailure": task_node(2, id="efn0")}
    stored = standing("e-efn0-0", {"efn0": {"phase": RUNNING}}, phase=phase, spec=spec)
    not_yet = standing("e-efn0-0", {"n0": {"phase": FAILED}}, phase=phase, spec=spec)

    assert bool(stored.given_up) == bool(not_yet.given_up) == given_up
    assert given_up or stored.attempt.allowed == 2


def test_a_tasks_timeout_is_its_deadline():
    status = {"phase": RUNNING, "queuedAt": stamp(T0), "laStartedAt": stamp(T0 + 5)}
    node = task_node(executionDeadline="1m0s", activeDeadline="2m0s")

    assert standing("e-n0-0", {"n0": status}, {"n0": node}).deadline == T0 + 65


def test_an_items_timeout_runs_from_the_start_of_its_attempt():
    statuses, nodes = a_map()
    statuses["m"]["laStartedAt"] = stamp(T0)
    statuses["m"]["arrayNodeStatus"]["subtimestamps"] = packed(18, 0, 20)
    nodes["m"]["array"]["SubNodeSpec"]["executionDeadline"] = "1m0s"

    assert standing("e-m-0-n1-0", statuses, nodes, label="n1").deadline == T0 + 80


@pytest.mark.timeout(20)
def test_absurd_counts_cost_nothing():
    huge = {"BitSet": [1], "item": 10**12, "count": 10**12}
    items = dict.fromkeys(("subphase", "subattempts", "subsysfailures"), huge)

    assert (
        standing("p", {"n0": {"attempts": 10**15, "parentNode": "n0", "arrayNodeStatus": items}})
        == Standing()
    )
