"""Timelines and totals count what the evidence shows, and nothing else."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bide.commands.text import plain
from bide.plugins import hookimpl, load_plugins
from bide.verdicts.steering import Task
from bide.watcher.ledger import _key
from bide.why.terminal import Terminal
from tests.builders import IMAGE, T0, running, waiting
from tests.why.snapshots import (
    THROTTLED,
    answer,
    at,
    event,
    execution,
    mark,
    node,
    pod,
    ran,
    standings,
    timeline,
    workflow,
)

BUSY = "0/3 nodes are available: 3 Insufficient cpu."
PULLING = f'Pulling image "{IMAGE}"'
STUCK = waiting("ErrImagePull", "429 Too Many Requests")


def test_each_wait_of_a_finished_pod_has_its_cause():
    events = [
        event("p", "FailedScheduling", BUSY, 1, 30, container=""),
        event("p", "Failed", THROTTLED, 45, 100),
        event("p", "Failed", "Error: ImagePullBackOff", 46, 130),
        event("p", "Pulling", PULLING, 42, 140),
    ]
    report = answer(900, pods=[pod("p", ran(150, 200), bound=40, phase="Succeeded")], events=events)

    assert timeline(report.tasks[0]) == [
        ("scheduling", 0, 1),
        ("cluster-busy", 1, 40),
        ("starting", 40, 45),
        ("pull-throttled", 45, 140),
        ("starting", 140, 150),
        ("running", 150, 200),
    ]
    assert report.waited == {
        "pull-throttled": 95,
        "cluster-busy": 39,
        "starting": 15,
        "scheduling": 1,
    }
    assert (report.worked, report.saved, report.groups) == (50, 0, [])


def quiet_pull(name="p", start=0, uid=None):
    """What a kubelet says of a throttled pull before it starts to drop the pod's Events."""
    said = [
        ("Scheduled", "", 0, 0, ""),
        ("Pulling", PULLING, 4, 180, "main"),
        ("Failed", THROTTLED, 5, 95, "main"),
        ("Started", "", 6, 6, "wait"),
    ]
    return [event(name, r, m, start + a, start + b, whose, uid) for r, m, a, b, whose in said]


@pytest.mark.parametrize(
    ("more", "end"),
    [
        ([], 960),
        ([event("p", "Pulled", f'Successfully pulled image "{IMAGE}" in 1m0.5s', 958)], 898),
        ([event("p", "Pulling", PULLING, 950)], 950),
        ([event("p", "Pulled", "Container image already present", 200, container="wait")], 960),
        ([event("p", "Failed", "(combined from similar events): Error: ErrImagePull", 300)], 960),
    ],
)
def test_a_throttled_pull_lasts_until_the_image_comes_though_its_events_stop(more, end):
    done = pod("p", ran(960, 970), phase="Succeeded", engine="argo")
    [task] = answer(999, pods=[done], events=quiet_pull() + more).tasks

    assert timeline(task)[1] == ("pull-throttled", 5, end)
    assert timeline(task)[-1] == ("running", 960, 970)


def test_a_throttled_pull_goes_on_across_replaced_pods():
    done = pod("run", ran(960, 970), created=600, bound=600, phase="Succeeded", engine="argo")
    events = quiet_pull("run", 0, "a") + quiet_pull("run", 300, "b") + quiet_pull("run", 600)
    made = workflow(node("run", "Succeeded", end=970), phase="Succeeded")

    assert answer(999, argo=made, pods=[done], events=events).waited == {
        "pull-throttled": 945,
        "starting": 15,
    }


def test_a_throttled_pull_goes_on_across_flytes_retries():
    events = quiet_pull("run-n0-0")[:3] + quiet_pull("run-n0-1", 200)[:3]
    error = {"code": "ImagePullBackOff", "message": f'Back-off pulling image "{IMAGE}"'}
    made = execution(phase=6, attempts=1, stoppedAt=at(400), error=error)
    report = answer(410, flyte=made, events=events)

    assert report.waited == {"pull-throttled": 390, "starting": 10}
    assert standings(report) == {"n0": "failed pull-throttled"}


def test_a_try_ends_when_the_next_begins_though_its_pod_lingers():
    old = pod("run-n0-0", STUCK, engine="flyte")
    new = pod("run-n0-1", waiting("ContainerCreating"), engine="flyte", created=150, bound=150)
    entry = {_key(Task("", "run-n0", ())): json.dumps({"pod": "gone", "budget": "resubmits"})}
    ledger = {"metadata": {"name": "bide-run"}, "data": entry}
    report = answer(170, flyte=execution(phase=2, attempts=1), pods=[old, new], records=[ledger])

    assert timeline(report.tasks[0]) == [("pull-throttled", 0, 150), ("starting", 150, 170)]
    assert report.saved == 0  # nothing shows yet that the new pod can pull


def test_the_ledger_outlasts_the_events_of_replaced_pods():
    entry = json.dumps({"pod": "gone", "served": {f"pull-throttled {IMAGE}": 3990}})
    ledger = {"metadata": {"name": "bide-run"}, "data": {_key(Task("", "run", ())): entry}}
    stuck = pod("run", STUCK, created=4000, bound=4000, engine="argo")
    report = answer(4100, argo=workflow(node("run", "Pending")), pods=[stuck], records=[ledger])

    assert timeline(report.tasks[0]) == [("unrecorded", 0, 10), ("pull-throttled", 10, 4100)]


def test_a_clock_that_has_stopped_outlasts_the_events_too():
    stopped = mark("p", clocks={"stopped": {"cluster-busy": 20, f"pull-throttled {IMAGE}": 35}})
    done = pod("p", ran(70, 80), bound=30, phase="Succeeded", annotations=stopped)

    assert timeline(answer(9000, pods=[done]).tasks[0])[:-1] == [
        ("scheduling", 0, 10),
        ("cluster-busy", 10, 30),
        ("starting", 30, 35),
        ("pull-throttled", 35, 70),
    ]


def test_the_users_init_container_is_work_and_the_engines_is_not():
    init = [ran(2, 10, name="init"), ran(12, 40, name="fetch")]
    [task] = answer(60, pods=[pod("p", running(at=50), init=init, engine="argo")]).tasks

    assert timeline(task) == [
        ("starting", 0, 12),
        ("running", 12, 40),
        ("starting", 40, 50),
        ("running", 50, 60),
    ]


def test_a_pod_on_its_way_out_has_failed_and_its_work_stays_work():
    exited = pod("exited", ran(5, 50, 1), running("wait"), engine="argo", phase="Running")
    deleted = pod("deleted", running(at=5), phase="Running")
    deleted["metadata"]["deletionTimestamp"] = deleted["metadata"]["creationTimestamp"]
    report = answer(60, pods=[exited, deleted])

    assert standings(report) == {"exited": "failed exited", "deleted": "failed deleted"}
    assert report.waited == {"starting": 10}
    assert report.worked == 45 + 55


def test_the_servers_mark_outlasts_the_events():
    done = pod("p", ran(70, 80), phase="Succeeded", annotations=mark("p"))

    assert answer(9000, pods=[done]).waited == {"pull-throttled": 60, "starting": 10}


@pytest.mark.parametrize(
    ("annotations", "deadline"),
    [
        ({}, 5 + 1800),
        ({"bide/policy": '{"pull_grace": "1m"}'}, 5 + 60),
        (mark("p", deadline=T0 + 777), 777),
    ],
)
def test_a_deadline_is_the_servers_or_else_the_policys(annotations, deadline):
    stuck = pod("p", STUCK, annotations=annotations)
    [task] = answer(20, pods=[stuck], events=[event("p", "Failed", THROTTLED, 5, 15)]).tasks

    assert (task.standing.deadline - T0, task.standing.then) == (deadline, "fail")
    assert not task.standing.enforced


def test_a_deadline_does_not_slip_when_no_clock_is_kept():
    pods = [pod("p", STUCK, bound=3)]

    assert {answer(now, pods=pods).tasks[0].standing.deadline - T0 for now in (9, 99)} == {1803}


def test_a_group_shows_its_earliest_deadline_and_every_image():
    pods = [pod(f"p{n}", STUCK, bound=9 - n, image=f"app:{n}") for n in range(3)]
    [group] = answer(20, pods=pods).groups

    assert group.standing.deadline == T0 + 7 + 1800
    assert group.subjects == ["app:0", "app:1", "app:2"]


def test_a_plugin_that_raises_spoils_nothing():
    class Broken:
        @hookimpl
        def bide_diagnose(self):
            raise KeyError("oops")

    report = answer(20, pods=[pod("p", STUCK)], plugins=load_plugins(Broken()))

    assert standings(report) == {"p": "waiting pull-throttled"}
    assert "oops" in report.notes[0]


def test_a_message_cannot_steer_the_terminal():
    failed = pod("p", ran(1, 2, 1, message="\x1b]0;x\x07\x1b[2J\nFAKE\u202e"), phase="Failed")
    lines = Terminal(plain, 60, colour=False).lines(answer(9, pods=[failed]), wide=True)

    assert all(line.isprintable() for line in lines)
    assert r"\x1b[2J FAKE" in lines[-3]


@pytest.mark.parametrize("width", [40, 80, 200])
def test_text_fits_the_terminal(width):
    lines = Terminal(plain, width, colour=False).lines(answer(20, pods=[pod("p", STUCK)]))

    assert max(map(len, lines)) <= max(width, 60)
    assert "pull-throttled" in lines[4] + lines[5]


TIMES = st.integers(-50, 250)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(TIMES, TIMES, TIMES, st.lists(st.tuples(st.booleans(), TIMES, TIMES), max_size=4))
def test_clocks_that_disagree_never_give_overlaps_or_a_future(bound, start, end, said):
    events = [
        event("p", *(("Failed", THROTTLED) if failed else ("Pulling", PULLING)), first, last)
        for failed, first, last in said
    ]
    done = pod("p", ran(start, end), bound=bound, phase="Succeeded")
    spans = timeline(answer(200, pods=[done], events=events).tasks[0])

    times = [moment for _, start, end in spans for moment in (start, end)]
    assert times == sorted(times)
    assert all(0 <= start < end <= 200 for _, start, end in spans)
