"""Pods that YuniKorn schedules.

It announces a bind before it makes it, and a pod whose bind then fails stays Pending for ever. The
outage that fails the bind can lose the Events about it too, and the pod then looks like one in a
queue. So the rules go from proof to suspicion, and a mere suspicion never fails a task early.
"""

import re

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, Observation, excerpt
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Event, Pod, epoch

SCHEDULER = "yunikorn"

_PREFIX = "yunikorn.apache.org/"
_QUEUED = ("Scheduling", "GangScheduling", "FailedScheduling", "PodUnschedulable")
_BIND_FAILED = ("PodBindFailure", "PodVolumesBindFailure", "TaskFailed")
_REJECTED = ("TaskRejected", "ApplicationFailed")
_PREEMPTED = re.compile(r"Preempted by (\S{1,100}) from application ")
_LOST = "YuniKorn does not try a failed bind again. A new pod gets a new turn."


def is_placeholder(pod: Pod) -> bool:
    meta = pod.metadata
    return "true" in (meta.annotations.get(_PREFIX + "placeholder"), meta.labels.get("placeholder"))


def application(pod: Pod) -> str:
    meta, key = pod.metadata, _PREFIX + "app-id"
    return meta.labels.get(key) or meta.annotations.get(key) or meta.labels.get("applicationId", "")


def preemptor_in(event: Event) -> str | None:
    """The UID of the pod for which this Event says that its pod was chosen as a victim."""
    found = _PREEMPTED.match(event.message) if event.reason == "Informational" else None
    return found[1] if found else None


def diagnose_yunikorn(observation: Observation, pod: Pod) -> Diagnosis | None:
    """What keeps an unbound pod from its node. None if the general rules say it as well."""
    told = [
        e
        for e in observation.events
        if e.reason in (*_QUEUED, *_BIND_FAILED, *_REJECTED, "Scheduled")
    ]
    scheduled = pod.condition("PodScheduled")
    said_at = (epoch(scheduled.last_transition_time) if scheduled else None) or 0.0
    # Of Events in one second, the later step in a pod's life is the later.
    last = max(
        told,
        key=lambda e: (int(e.last_seen), e.reason not in _QUEUED, e.reason != "Scheduled"),
        default=None,
    )
    if last and last.reason not in _QUEUED and int(last.last_seen) >= said_at:
        if not scheduled:
            return _diagnose_step(pod, last)
        # The status says that the pod is in a queue, so an Event can raise only a suspicion.
        if last.reason not in _REJECTED:
            return replace(_diagnose_step(pod, last), cause=causes.BIND_DOUBTFUL)
    in_gang = _PREFIX + "task-group-name" in pod.metadata.annotations or any(
        event.reason == "GangScheduling" for event in told
    )
    # Within an application it serves like pods in order, unless a gang holds them back.
    if observation.overtaken and not in_gang:
        evidence = "a later pod of the same application and size has a node, and this one has none"
        return Diagnosis(causes.BIND_DOUBTFUL, evidence, _LOST)
    if scheduled:
        return None
    mark = read_mark(pod)  # Events last an hour, and a queue can take longer
    if not (last or in_gang or (mark and mark.cause == causes.CLUSTER_BUSY.name)):
        evidence = "YuniKorn has neither queued the pod nor said why it waits"
        return Diagnosis(causes.BIND_DOUBTFUL, evidence, _LOST)
    born = epoch(pod.metadata.creation_timestamp) or 0.0
    if not in_gang and born < (observation.outage_ended or 0.0):
        evidence = "the pod waited through an API outage, and YuniKorn has not said why it waits"
        return Diagnosis(causes.BIND_DOUBTFUL, evidence, _LOST)
    evidence = excerpt(last.message) if last else "the pod waits in a YuniKorn queue or gang"
    return Diagnosis(causes.CLUSTER_BUSY, evidence, "The pod starts when its queue has room.")


def _diagnose_step(pod: Pod, last: Event) -> Diagnosis:
    evidence = excerpt(f"{last.reason}: {last.message}")
    if last.reason in _REJECTED:
        hint = "Check that the pod's YuniKorn queue exists, and that its user may submit to it."
        return Diagnosis(causes.SCHEDULER_REFUSED, evidence, hint, since=last.last_seen)
    if last.reason == "Scheduled":
        evidence = f"{evidence}, but the pod has no node"
        if any(volume.is_claim for volume in pod.spec.volumes):  # binding those takes minutes
            return Diagnosis(causes.BIND_DOUBTFUL, evidence, _LOST, since=last.last_seen)
    return Diagnosis(causes.NEVER_BOUND, evidence, _LOST, since=last.last_seen)
