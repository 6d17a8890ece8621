"""A pod's status, as its Events imply it.

A table of Events has no status beside it, and `kubectl describe` leaves out the status's messages.
The kubelet and the scheduler write the same words in both places, so the Events can supply them.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from bide.pastes.messages import deleted, ended_by_bide, is_kubelets_ending, waiting_status
from bide.pastes.table import crash_looping
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.lines import UNNAMED, UNSTATED, image_in, pod_with, waiting_in
from bide.verdicts.objects import (
    Condition,
    ContainerState,
    ContainerStatus,
    Event,
    Pod,
    PodSpec,
    PodStatus,
    Terminated,
    Waiting,
)

_NOT_PLACED = {
    *("FailedScheduling", "TriggeredScaleUp", "NotTriggerScaleUp", "FailedScaleUp", "Nominated"),
    *("Scheduling", "Unschedulable", "PodUnschedulable", "FailedResourceClaimCreation"),
}
_ON_A_NODE = {
    *("Scheduled", "Pulling", "Pulled", "Created", "Started", "Failed", "BackOff", "Killing"),
    *("InspectFailed", "ErrImageNeverPull", "Unhealthy", "SandboxChanged", "NetworkNotReady"),
    *("FailedMount", "FailedAttachVolume", "FailedMapVolume", "SuccessfulAttachVolume"),
    *("FailedCreatePodSandBox", "FailedCreatePodContainer", "AddedInterface"),
}
# Each with the reason of the condition DisruptionTarget that comes with it.
_REMOVALS = {
    "Preempted": "PreemptionByScheduler",
    "TaintManagerEviction": "DeletionByTaintManager",
    "ScaleDown": "EvictionByEvictionAPI",
    "Evicted": "EvictionByEvictionAPI",
}
_PULL_REASONS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
)
_CONTAINER = re.compile(
    r"(?:(?:Created|Started|Stopping|restarting failed) container:? |container \")"
    r'([a-z0-9-]{1,63})(?:$|"| in pod)'
)
_SCHEDULER_ERROR = re.compile(r"running \w+ plugin |[Bb]inding rejected")
_NO_START = re.compile(r"(?:create|start) containerd task|failed to start container|OCI runtime")


def is_about_a_pod(events: Sequence[Event]) -> bool:
    """Whether these Events, of an object of no stated kind, are a pod's."""
    known = _NOT_PLACED | _ON_A_NODE | _REMOVALS.keys()
    return any(event.reason in known or _is_ending(event) for event in events)


def with_events(pod: Pod | None, events: Sequence[Event]) -> Observation | Diagnosis:
    """What a pasted pod and its Events show together. The pod's own status has the last word."""
    events = _of_the_last_pod(sorted(events, key=lambda event: event.last_seen))
    implied = _Replay(events)
    pod = _filled(pod, implied) if pod else implied.pod()
    # bide ends a pod through its deadline or its image, so the rest of the status would mislead.
    told = [pod.status.message, *(container.image for container in pod.spec.containers)]
    told += [event.message for event in events if event.reason == f"{REASON_PREFIX}Ended"]
    if pod.status.phase != "Succeeded" and (
        ended := next(filter(None, map(ended_by_bide, told)), None)
    ):
        return ended
    return Observation(pod, tuple(events))


def _of_the_last_pod(events: list[Event]) -> list[Event]:
    """An engine may make a pod again under the same name, and a table does not tell them apart."""
    start, placed = 0, None
    for index, event in enumerate(events):
        is_new = event.reason in ("Scheduled", "FailedScheduling")
        if is_new and placed is not None and event.last_seen > placed > 0:
            start, placed = index, None
        if event.reason == "Scheduled":
            placed = event.last_seen
    return events[start:]


def _is_ending(event: Event) -> bool:
    """A kubelet that ends a pod says so in a Warning, with the reason of the pod's status."""
    return event.type == "Warning" and is_kubelets_ending(event.reason)


class _Replay:
    """The state that a pod's Events, oldest first, leave it in."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.node = self.scheduler = ""
        self.unscheduled: Event | None = None
        self.ending: Event | None = None
        self.disruption: Condition | None = None
        # By image, and for any other trouble the latest.
        self.pulls: dict[str, ContainerStatus] = {}
        self.trouble: ContainerStatus | None = None
        self.start_error: Terminated | None = None
        self._is_removed = False
        self._container, self._pulled, self._started = UNNAMED, "", ""
        # When each thing last happened. Ages are rounded, so a tie says nothing of the order.
        self._pulling: dict[str, float] = {}
        self._pulled_at: dict[str, float] = {}
        self._prepared_at, self._started_at = 0.0, -1.0
        for event in events:
            self._take(event)

    def pod(self) -> Pod:
        troubles = [*self.pulls.values(), *filter(None, [self.trouble])]
        pulling = any(at > self._pulled_at.get(image, -1) for image, at in self._pulling.items())
        if self.ending:
            pod = Pod(status=PodStatus("Failed", self.ending.reason, self.ending.message))
        elif not self.node:
            pod = Pod(status=PodStatus("Pending", conditions=self.conditions()))
        elif troubles:
            pod = pod_with(*troubles)
        elif self._started_at >= self._prepared_at and not pulling:
            pod = Pod(status=PodStatus("Running"))
        else:
            pod = pod_with(waiting_status("ContainerCreating"))
        pod = replace(pod, spec=PodSpec(node_name=self.node, scheduler_name=self.scheduler))
        return deleted(pod) if self._is_removed else pod

    def conditions(self) -> tuple[Condition, ...]:
        if not self.unscheduled:
            return ()
        message = self.unscheduled.message
        reason = "SchedulerError" if _SCHEDULER_ERROR.match(message) else "Unschedulable"
        return (Condition("PodScheduled", "False", reason, message),)

    def _take(self, event: Event) -> None:
        reason, message, at = event.reason, event.message, event.last_seen
        named = event.container or (found[1] if (found := _CONTAINER.search(message)) else "")
        if reason in _ON_A_NODE:
            assigned = message.rpartition(" to ")[2] if reason == "Scheduled" else ""
            self.node = assigned or self.node or "the node"
        if reason in ("FailedScheduling", "Unschedulable"):
            self._take_scheduling(event)
        elif _is_ending(event):
            self.ending = event
        elif reason in _REMOVALS:
            self._is_removed = not message.startswith("Cancelling")
            announced = Condition("DisruptionTarget", "True", _REMOVALS[reason], message)
            self.disruption = announced if self._is_removed else None
        elif reason == "Killing":  # a sidecar is also stopped when the work ends well
            self._is_removed |= message.startswith("Stopping") and self._started in ("", named)
        elif reason == "Pulling":
            self._pulling[image_in(message)] = at
        elif reason == "Pulled":
            self._pulled = image_in(message)
            self._pulled_at[self._pulled] = self._prepared_at = at
            self.pulls.pop(self._pulled, None)
            self.pulls.pop(UNNAMED, None)
        elif reason == "Created":
            self._container, self._prepared_at = named or UNNAMED, at
            if self.trouble and not self.trouble.state.terminated:
                self.trouble = None
        elif reason == "Started":
            self._started, self._started_at, self.trouble = named, at, None
            if not self._pulled:  # with no word of which image it was, any may have come
                self.pulls, self._pulling = {}, {}
        elif reason in ("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull"):
            self._take_failure(message, named)
        elif reason in _ON_A_NODE and event.type == "Warning" and reason != "Unhealthy":
            self._prepared_at = at

    def _take_scheduling(self, event: Event) -> None:
        if event.message.startswith("skip schedule deleting pod"):
            self._is_removed = True
        elif not event.message.startswith("Failed to schedule pod"):  # which is Karpenter's
            self.unscheduled = event
            self.scheduler = next((each.manager for each in event.metadata.managed_fields), "")

    def _take_failure(self, message: str, named: str) -> None:
        said, name = message.removeprefix("Error: "), named or UNNAMED
        image = image_in(message)
        is_uninspected = message.startswith("Failed to inspect image")
        waiting = Waiting("ImageInspectError") if is_uninspected else waiting_in(message)
        if message.startswith("Back-off restarting"):
            self.trouble = crash_looping(named or self._container, UNSTATED, self.start_error)
        elif said in _PULL_REASONS:  # it only sums up another Event, which names the image
            self.pulls = self.pulls or {UNNAMED: waiting_status(said, name=name)}
        elif waiting and waiting.reason in _PULL_REASONS and (is_uninspected or image != UNNAMED):
            # The rules look among the Events for why a pull failed.
            kept = "" if waiting.reason == "ErrImagePull" else message
            self.pulls.pop(UNNAMED, None)
            self.pulls[image] = waiting_status(waiting.reason, kept, name, image)
        elif _NO_START.search(said):
            self.start_error = Terminated(UNSTATED, "StartError", said)
            state = ContainerState(terminated=self.start_error)
            self.trouble = ContainerStatus(named or self._container, UNNAMED, state)
        elif said != message:
            is_config = waiting and waiting.reason == "CreateContainerConfigError"
            reason = "CreateContainerConfigError" if is_config else "CreateContainerError"
            self.trouble = waiting_status(reason, said, name)


def _filled(pod: Pod, implied: _Replay) -> Pod:
    """The pod, with the messages that its paste left out."""
    status = pod.status
    if status.phase == "Pending" and not (pod.spec.node_name or pod.statuses or status.reason):
        if not (implied.node or implied.unscheduled or implied.disruption):
            return pod
        later = implied.pod()
        spec = replace(pod.spec, node_name=implied.node, scheduler_name=implied.scheduler)
        nominated = replace(later.status, nominated_node_name=status.nominated_node_name)
        return replace(pod, spec=spec, status=nominated)
    ending = implied.ending
    if ending and pod.finished and not status.message and status.reason in ("", ending.reason):
        status = replace(status, reason=ending.reason, message=ending.message)
    bare = Condition("DisruptionTarget", "True")
    conditions = tuple(implied.disruption or c if c == bare else c for c in status.conditions)
    if implied.disruption and pod.finished and not conditions:  # a table's row shows none
        conditions = (implied.disruption,)
    status = replace(
        status,
        conditions=conditions,
        init_container_statuses=tuple(_told(s, implied) for s in status.init_container_statuses),
        container_statuses=tuple(_told(s, implied) for s in status.container_statuses),
    )
    return replace(pod, status=status)


def _told(status: ContainerStatus, implied: _Replay) -> ContainerStatus:
    """A container's status, with what the Events add to the trouble that it shows."""
    waiting, ended, trouble = status.state.waiting, status.state.terminated, implied.trouble
    if ended and ended.reason in ("StartError", "ContainerCannotRun") and not ended.message:
        ended = replace(ended, message=implied.start_error.message if implied.start_error else "")
        return replace(status, state=ContainerState(terminated=ended))
    if not waiting or waiting.is_routine or waiting.message:
        return status
    if waiting.reason in _PULL_REASONS:
        image = status.image if status.image != UNNAMED else next(reversed(implied.pulls), UNNAMED)
        trouble = implied.pulls.get(image) or implied.pulls.get(UNNAMED)
        status = replace(status, image=image)
    if not trouble:
        return status
    if status.name == UNNAMED:
        status = replace(status, name=trouble.name)
    if waiting.reason == "CrashLoopBackOff":
        last = status.last_state.terminated
        is_guess = not last or last.exit_code == UNSTATED
        if implied.start_error and is_guess:
            return replace(status, last_state=ContainerState(terminated=implied.start_error))
        return status
    said = trouble.state.waiting or trouble.state.terminated
    return replace(
        status, state=ContainerState(replace(waiting, message=said.message if said else ""))
    )
