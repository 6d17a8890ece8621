"""YuniKorn's lost pods, on a real API server. A stand-in writes what YuniKorn 1.9.0 writes."""

import secrets
import time

import pytest

from bide_argo.pods import BLIND_AFTER_OUTAGE
from tests.builders import action_after, diagnosis_of, event, pod, running, stamp
from tests.lab.waiting import wait_for
from tests.serving import Serve, mark
from tests.stage import Stage

QUICK = ["--set=fail_grace=1s", "--set=config_grace=2s"]
UNBOUND = {"nodeName": "", "schedulerName": "yunikorn"}
QUEUED = ("Scheduling", "n/p is queued and waiting for allocation")
ASSIGNED = ("Scheduled", "Successfully assigned n/p to node node1")
BIND_FAILED = ("PodBindFailure", "bind pod to node failed, name: n/p, connection refused")
GANG = ("GangScheduling", "Pod belongs to the taskGroup a, it will be scheduled as a gang member")


class StandIn:
    def __init__(self, stage):
        self.stage = stage

    def submit(self, name, *events, skipped=None, app=None, **options):
        meta = {"labels": {"applicationId": app or name}} | options.pop("meta", {})
        uid = self.stage.pod(name, meta=meta, **UNBOUND, **options)
        for reason, message in events:
            self.tell(name, uid, reason, message)
        if skipped:
            self.stage.report(
                name, conditions=[{"type": "PodScheduled", "status": "False", "reason": skipped}]
            )
        return uid

    def tell(self, name, uid, reason, message):
        subject = {"kind": "Pod", "name": name, "namespace": self.stage.name, "uid": uid}
        head = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": secrets.token_hex(8)}}
        said = {"reason": reason, "message": message, "lastTimestamp": stamp(time.time())}
        self.stage.api.create(head | said | {"involvedObject": subject}, self.stage.name)

    def bind(self, name):
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node1"}}
        path = f"/api/v1/namespaces/{self.stage.name}/pods/{name}/binding"
        self.stage.api.request("POST", path, json=binding)

    def preempt(self, name, preemptor, uid=None, **options):
        options = {"schedulerName": "yunikorn"} | options
        own = self.stage.pod(name, running(), **options)
        message = f"Preempted by {preemptor} from application a in root.b"
        self.tell(name, uid or own, "Informational", message)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([QUEUED], "cluster-busy"),
        ([QUEUED, GANG], "cluster-busy"),
        ([BIND_FAILED, ASSIGNED, QUEUED], "never-bound"),
        ([QUEUED, ASSIGNED], "never-bound"),
        ([QUEUED, ("TaskRejected", "no queue root.x")], "scheduler-refused"),
        ([], "bind-doubtful"),
    ],
)
def test_the_last_step_that_yunikorn_told_of_decides(events, cause):
    found = diagnosis_of(pod(spec=UNBOUND), *(event(*each) for each in events))

    assert found.cause.name == cause
    assert action_after(found, 600) != "fail"


def test_a_pod_that_is_queued_again_after_a_failed_bind_waits():
    found = diagnosis_of(pod(spec=UNBOUND), event(*BIND_FAILED), event(*QUEUED, at=5))
    assert found.cause.name == "cluster-busy"


def test_lost_pods_are_resubmitted_and_waiting_ones_are_not(stage, serve):
    yunikorn = StandIn(stage)
    lost = {"told": [QUEUED, ASSIGNED, BIND_FAILED], "half-told": [QUEUED, ASSIGNED], "untold": []}
    with serve(*QUICK):
        yunikorn.submit("queued", QUEUED)
        yunikorn.submit("queue-full", skipped="SchedulingSkipped")
        yunikorn.submit("no-room", QUEUED, skipped="Unschedulable")
        yunikorn.submit("gang", QUEUED, GANG, app="map")
        yunikorn.submit("overtaken", QUEUED, skipped="Unschedulable", app="map")
        time.sleep(1.1)  # creation times are in whole seconds
        yunikorn.submit("later", QUEUED, ASSIGNED, app="map")
        yunikorn.bind("later")
        for name, events in lost.items():
            yunikorn.submit(name, *events)
        wait_for(lambda: all(map(stage.is_going, [*lost, "overtaken"])), 30)
        stage.settle()

    assert not any(map(stage.is_going, ("queued", "queue-full", "no-room", "gang", "later")))


def test_a_suspicion_costs_two_new_pods_and_then_only_waits(stage, serve):
    yunikorn = StandIn(stage)
    with serve("--set=config_grace=0s"):
        for _ in range(2):
            yunikorn.submit("p")
            wait_for(lambda: stage.is_going("p"), 30)
        yunikorn.submit("p")
        verdict = stage.marked("p")

    assert (verdict["action"], verdict["cause"]) == ("wait", "bind-doubtful")
    assert verdict["deadline"] > time.time() + 23 * 3600


@pytest.mark.soak
def test_a_queued_pod_that_says_nothing_after_an_outage_is_resubmitted(bare_sandbox, stage, serve):
    yunikorn = StandIn(stage)
    with serve(*QUICK):
        yunikorn.submit("silent", QUEUED)
        yunikorn.submit("queue-full", QUEUED, skipped="SchedulingSkipped")
        wait_for(lambda: mark(stage.get("silent")).get("cause") == "cluster-busy", 30)
        bare_sandbox.stop_api_server()
        bare_sandbox.start_api_server()
        wait_for(lambda: stage.is_going("silent"), BLIND_AFTER_OUTAGE + 60)
        stage.settle()

    assert not stage.is_going("queue-full")


def test_a_victim_that_runs_on_is_reported_and_left(stage, serve):
    yunikorn = StandIn(stage)
    with serve(*QUICK):
        yunikorn.preempt("victim", yunikorn.submit("starving", QUEUED))
        report = stage.event("BideVictimAlive", "victim")
        stage.settle()

    assert f"{stage.name}/starving waits for its room" in report["message"]
    assert not stage.is_going("victim")


def test_finishing_a_preemption_needs_every_proof(api, bare_sandbox, stage):
    yunikorn, elsewhere = StandIn(stage), StandIn(Stage(api))
    flags = [*QUICK, "--finish-preemptions"]
    with Serve(bare_sandbox.kubeconfig, stage.name, elsewhere.stage.name, flags=flags):
        starving, served = (elsewhere.submit(name, QUEUED) for name in ("starving", "served"))
        elsewhere.bind("served")
        yunikorn.preempt("namesake", starving, uid="00000000-0000-0000-0000-000000000000")
        yunikorn.preempt("other-scheduler", starving, schedulerName="default-scheduler")
        yunikorn.preempt("needless", served)
        yunikorn.preempt("unknown", "nobody")
        yunikorn.preempt("operators", starving, engine="ray")
        yunikorn.preempt("ignored", starving, meta={"annotations": {"bide/ignore": "true"}})
        yunikorn.preempt("placeholder", starving, meta={"labels": {"placeholder": "true"}})
        yunikorn.preempt("victim", starving)
        wait_for(lambda: stage.is_going("victim"), 30)
        stage.settle()

    going = [
        p["metadata"]["name"]
        for p in api.list("pods", stage.name)
        if "deletionTimestamp" in p["metadata"]
    ]
    assert going == ["victim"]
