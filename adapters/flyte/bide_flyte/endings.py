"""The two ways to end a Flyte pod: so that its task fails for good, or so that it is retried.

Letting the kubelet end the pod is neither. Flyte reads that as a lost node, spends its three
system retries, and then fails the task with the user's retries unused.
"""

from typing import Any

from bide.adapter import (
    Mark,
    Patch,
    Pod,
    Remove,
    Step,
    causes,
    epoch,
    fail_unbound,
    show_message,
    stop_by_deadline,
    timestamp,
)
from bide_flyte.backend import Backend
from bide_flyte.contract import PRIMARY_ANNOTATION

# These are the same on every node. Any other fault may be gone in the task's next attempt.
_FINAL = {
    cause.name
    for cause in (
        causes.IMAGE_INVALID,
        causes.IMAGE_MISSING,
        causes.CONTAINER_INVALID,
        causes.CONFIG_MISSING,
        causes.CLAIM_MISSING,
        causes.POD_UNSUPPORTED,
    )
}
# Propeller reads a changed pod within seconds, and then deletes it, except in a map.
_TIME_TO_READ = 30.0
# Deleting a pod that propeller has not read spends a system retry, so that is put off for long.
_TIME_TO_RETRY = 600.0
_YEAR = 365 * 86400.0


def end(pod: Pod, mark: Mark, now: float, backend: Backend) -> Step | None:
    """The next step that ends the pod, and has Flyte show the mark's message."""
    message = mark.verdict.message
    if pod.finished:
        return show_message(pod, message)
    if not pod.spec.node_name:
        return fail_unbound(message)
    if pod.spec.active_deadline_seconds == 1:
        return None
    if mark.cause == causes.RUN_TIMEOUT.name:
        return _stop_work()
    if pod.status.phase != "Pending":  # a helper hangs, and Flyte reads no container that waits
        return stop_by_deadline()
    ended_at = mark.ended_at or 0.0
    if mark.cause in _FINAL or any(each.image == message for each in pod.spec.containers):
        return _fail_task(pod, message) or Remove(ended_at + _TIME_TO_READ)
    if now >= ended_at + _TIME_TO_RETRY:
        return Remove(now)
    # If Flyte lets the pod be, its grace period is longer than bide was told.
    grace = backend.pull_grace if now < ended_at + _TIME_TO_READ else _YEAR
    return _fail_attempt(pod, message, ended_at - grace) or Remove(ended_at + _TIME_TO_RETRY)


def _stop_work() -> Patch:
    """Flyte takes exit code 137 for a lost node, but only that of a container named as primary."""
    stop = stop_by_deadline().body
    assert isinstance(stop, dict)
    return Patch({**stop, "metadata": {"annotations": {PRIMARY_ANNOTATION: None}}})


def _fail_task(pod: Pod, message: str) -> Patch | None:
    """Flyte fails a task at once, with no retry, when a container waits with `InvalidImageName`.

    So each container that has not started gets the message as its image, which is no valid name
    and makes sure that it never starts. Then the status is made to say so in our words: the
    kubelet would wrap them, and says nothing while an init container or a volume is stuck.
    """
    started = {status.name for status in pod.statuses if status.has_started}
    images = {
        field: [
            {"name": container.name, "image": message}
            for container in containers
            if container.name not in started and container.image != message
        ]
        for field, containers in (
            ("initContainers", pod.spec.init_containers),
            ("containers", pod.spec.containers),
        )
    }
    if spec := {field: changes for field, changes in images.items() if changes}:
        # A cluster that restricts images refuses this. Flyte may then retry, but the pod ends.
        return Patch({"spec": spec}, otherwise=stop_by_deadline())
    changes = _report_waiting(pod, "InvalidImageName", message)
    return Patch(changes, status=True) if changes else None


def _fail_attempt(pod: Pod, message: str, unready_since: float) -> Patch | None:
    """Flyte spends a user's retry on a pod that is in `ImagePullBackOff` and has long been unready.

    So the status is made to say that, as often as the kubelet restores its own.
    """
    changes = _report_waiting(pod, "ImagePullBackOff", message)
    if not pod.status.container_statuses:  # the kubelet has never reported
        state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
        statuses = [{"name": c.name, "image": c.image, "state": state} for c in pod.spec.containers]
        changes.append({"op": "add", "path": "/status/containerStatuses", "value": statuses})
    since, kinds = timestamp(unready_since), [each.type for each in pod.status.conditions]
    if ready := pod.condition("Ready"):
        if (epoch(ready.last_transition_time) or unready_since + 1) > unready_since:
            path = f"/status/conditions/{kinds.index('Ready')}/lastTransitionTime"
            changes.append({"op": "add", "path": path, "value": since})
    else:
        unready = {"type": "Ready", "status": "False", "lastTransitionTime": since}
        path, value = (
            ("/status/conditions/-", unready) if kinds else ("/status/conditions", [unready])
        )
        changes.append({"op": "add", "path": path, "value": value})
    return Patch(changes, status=True) if changes else None


def _report_waiting(pod: Pod, reason: str, message: str) -> list[dict[str, Any]]:
    said = {"reason": reason, "message": message}
    return [
        {"op": "replace", "path": f"/status/containerStatuses/{i}/state/waiting", "value": said}
        for i, status in enumerate(pod.status.container_statuses)
        if status.state.waiting and status.state.waiting.message != message
    ]
