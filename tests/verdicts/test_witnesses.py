"""Neither an Event nor an application's output overrules a pod's status."""

import pytest

from bide import History, Policy, decide, diagnose, observe
from bide.verdicts.clocks import Clocks
from bide.verdicts.judge import Judge
from bide.verdicts.policy import SitePolicy
from tests.builders import (
    IMAGE,
    T0,
    cause_of,
    event,
    exited,
    pod,
    running,
    stamp,
    unschedulable,
    waiting,
)

BOUND = 7200  # each pod has waited this long for its node
MISSING = f'Failed to pull image "{IMAGE}": manifest unknown'
CLAIMS = {
    "a missing image": [("Failed", MISSING)],
    "a throttled pull": [("Failed", f'Failed to pull image "{IMAGE}": 429')],
    "a pull that began long ago": [("Failed", MISSING), ("Pulled", f'Pulled image "{IMAGE}"')],
    "a missing Secret": [("FailedMount", 'secret "s" not found')],
    "a broken network": [("FailedCreatePodSandBox", "no addresses")],
    "an eviction": [("Evicted", "Usage of EmptyDir volume exceeds the limit")],
    "a preemption": [("Preempted", "Preempted by pod a")],
    "a failed bind": [("PodBindFailure", "bind pod to node failed")],
    "a rejection": [("TaskRejected", "no such queue")],
}
READY = {
    "startTime": stamp(T0 + BOUND),
    "conditions": [{"type": "PodReadyToStartContainers", "status": "True"}],
}
LATER = waiting("PodInitializing")
HEALTHY = {
    "running": pod(running(), phase="Running", **READY),
    "in its init container": pod(LATER, init=[running("prep")], **READY),
    "past its init container": pod(LATER, init=[exited(0, name="prep", at=BOUND)], **READY),
    "pulling": pod(waiting("ContainerCreating"), **READY),
    "beside its helper": pod(running("wait", BOUND), waiting("ContainerCreating"), **READY),
    "queued": unschedulable("no room", "SchedulingSkipped", spec={"schedulerName": "yunikorn"}),
}


def action(*objects, first, then):
    [seen], spent = observe(*objects), {"unknown_resubmits": 2, "resubmits": 10}
    found = diagnose(seen)
    since = Clocks().after(found, seen.pod, T0 + first).start_of(found, seen.pod, T0 + then)
    return decide(found, Policy(), History(since, spent), T0 + then).action


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("state", HEALTHY)
@pytest.mark.parametrize("dated", [0, BOUND])
def test_no_event_fails_a_pod_sooner_than_its_status_would(state, claim, dated):
    events = [event(*each, at=dated) for each in CLAIMS[claim]]
    times = {"first": BOUND, "then": BOUND + 3500}

    assert action(HEALTHY[state], *events, **times) == action(HEALTHY[state], **times) != "fail"


def test_an_event_cannot_backdate_a_trouble_to_before_the_pod_had_its_node():
    mounting = pod(waiting("ContainerCreating"), startTime=stamp(T0 + BOUND))
    told = event(*CLAIMS["a missing Secret"][0])

    assert action(mounting, told, first=BOUND, then=BOUND + 299) == "wait"
    assert action(mounting, told, first=BOUND, then=BOUND + 300) == "fail"


def test_an_event_about_one_container_does_not_hide_the_status_of_another():
    subject = pod(LATER, init=[waiting("ErrImagePull", "pull QPS exceeded", "prep")])

    assert cause_of(subject, event("Failed", MISSING, container="main")) == "pull-throttled"


REPORT = "flytekit-error/1 system\nboom"
OURS = {"labels": {"bide/attempt": "a"}, "annotations": {"primary_container_name": "main"}}
DRAINED = [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]


@pytest.mark.parametrize(
    ("cause", "status", "fields"),
    [
        ("flytekit-system-error", exited(1, message=REPORT), {}),
        ("out-of-memory", exited(137, "OOMKilled", REPORT), {}),
        ("node-lost", exited(255, "Unknown", REPORT), {}),
        ("evicted", exited(1, message=REPORT), {"reason": "Evicted"}),
        ("evicted", exited(1, message=REPORT), {"conditions": DRAINED}),
        ("deadline-exceeded", exited(1, message=REPORT), {"reason": "DeadlineExceeded"}),
        ("exited", exited(1, message=REPORT, name="sidecar"), {}),
        ("exited", exited(1, message=REPORT), {"meta": {"annotations": OURS["annotations"]}}),
        ("exited", exited(1, message=REPORT), {"meta": {"labels": OURS["labels"]}}),
    ],
)
def test_flytekits_report_counts_only_for_the_connectors_own_exit(cause, status, fields):
    assert cause_of(pod(status, phase="Failed", **{"meta": OURS} | fields)) == cause


def test_an_event_counts_at_once_only_after_the_status_of_another_of_the_runs_pods():
    judge = Judge(SitePolicy())

    def verdict(uid, run, status, at):
        meta = {"uid": uid, "ownerReferences": [{"uid": run}]}
        told = event("Failed", MISSING, at)
        told["involvedObject"]["uid"] = uid
        [seen] = observe(pod(status, meta=meta), told)
        return judge.judge(seen, History(), T0 + at).verdict.action

    creating = waiting("ContainerCreating")
    assert verdict("told", "run", creating, 0) == verdict("told-too", "run", creating, 50) == "wait"
    assert verdict("first", "run", waiting("ErrImagePull", "manifest unknown"), 100) == "wait"
    assert verdict("retry", "run", creating, 140) == "fail"
    assert verdict("other", "another-run", creating, 140) == "wait"
