"""What facts about Nodes, and Warnings that no rule knows, do to a verdict. Model-labelled."""

import pytest
from msgspec.structs import replace

import bide
from bide.verdicts.diagnosis import NodeFacts
from tests.builders import (
    T0,
    action_after,
    diagnosis_of,
    event,
    exited,
    pod,
    running,
    stamp,
    unschedulable,
    waiting,
)

SHORT = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available: 2 "
NO_VICTIMS, UNHELPFUL = "No preemption victims found for incoming pod.", "Preemption is not helpful"
FITS, TOO_LARGE = NodeFacts(True), NodeFacts(False, "it asks for 128 cpu")
DEAD = NodeFacts(dead_since=T0)
TERMINATING = {"deletionTimestamp": stamp(T0 + 30), "deletionGracePeriodSeconds": 30}


def given(facts, *objects):
    [seen] = bide.observe(*objects)
    return bide.diagnose(replace(seen, nodes=facts))


def warning(reason, message):
    return event(reason, message) | {"type": "Warning"}


@pytest.mark.parametrize("tail", [NO_VICTIMS, UNHELPFUL])
def test_the_nodes_choose_the_wait_whatever_the_version_says(tail):
    subject = unschedulable(SHORT + tail)
    too_large = given(TOO_LARGE, subject)

    assert given(FITS, subject).cause.wait == "capacity_wait"
    assert too_large.cause.wait == "node_wait"
    assert "it asks for 128 cpu" in too_large.hint
    assert action_after(too_large, 3599) == "wait"


@pytest.mark.parametrize(
    "objects",
    [
        [unschedulable(SHORT + UNHELPFUL), event("TriggeredScaleUp", "pod triggered scale-up")],
        [
            unschedulable(SHORT + UNHELPFUL),
            event("NotTriggerScaleUp", "max node group size reached"),
        ],
        [unschedulable("0/2 nodes are available: 2 cannot allocate all claims.")],
        [unschedulable("pod group is not ready", spec={"schedulerName": "volcano"})],
    ],
)
def test_a_pod_that_queues_keeps_the_long_wait_though_no_node_fits(objects):
    assert given(TOO_LARGE, *objects).cause.wait == "capacity_wait"


def test_a_reason_that_the_facts_leave_out_still_counts():
    zoned = unschedulable("0/2 nodes are available: 2 node(s) had volume node affinity conflict.")

    assert given(FITS, zoned).cause.name == "no-node-fits"


def test_only_a_pod_that_is_terminating_gets_the_command():
    at_work = pod(running(), phase="Running")
    going = pod(running(), phase="Running", meta=TERMINATING)

    assert "kubectl delete pod p -n n --force" in given(DEAD, going).hint
    assert given(DEAD, at_work).cause.name == "node-silent"
    assert action_after(given(DEAD, at_work), 48 * 3600) == "wait"
    assert diagnosis_of(going).cause.name == "deleted"


def test_a_node_that_is_known_to_report_is_never_taken_for_dead():
    unready = [{"type": "Ready", "status": "False"}]
    going = pod(running(), phase="Running", meta=TERMINATING, conditions=unready)

    assert diagnosis_of(going).cause.name == "node-dead"
    assert given(NodeFacts(is_alive=True), going).cause.name == "deleted"


def test_a_failing_readiness_probe_is_no_dead_node():
    unready = [{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]
    going = pod(running(), phase="Running", meta=TERMINATING, conditions=unready)

    assert diagnosis_of(going).cause.name == "deleted"


@pytest.mark.parametrize(
    "subject",
    [pod(waiting("ContainerCreating")), pod(spec={"nodeName": ""}), pod(phase="Failed")],
)
def test_an_unknown_warning_is_quoted_and_changes_no_verdict(subject):
    plain, warned = diagnosis_of(subject), diagnosis_of(subject, warning("Novel", "it is odd"))

    assert warned.cause == plain.cause
    assert "Novel: it is odd" in warned.evidence


@pytest.mark.parametrize(
    ("xid", "cause"), [(79, "device-failed"), (48, "device-failed"), (31, "exited")]
)
def test_only_a_fault_of_the_gpu_itself_excuses_an_exit(xid, cause):
    told = warning("GPUXidError", f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=1")

    assert diagnosis_of(pod(exited(1), phase="Failed"), told).cause.name == cause
    assert diagnosis_of(pod(running(), phase="Running"), told).cause.name == "running"
