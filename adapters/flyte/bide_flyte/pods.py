"""Flyte's native pods, and the ways to steer its propeller from outside."""

import re
from collections.abc import Mapping
from typing import Any

from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.steering import (
    Patch,
    Remove,
    Replacement,
    Step,
    Task,
    fail_unbound,
    show_message,
    stop_by_deadline,
)
from bide_flyte.backend import Backend

ENGINE = "flyte"

_ATTEMPT_SUFFIX = re.compile(r"-(\d{1,4})$")
# Propeller reads a changed pod within seconds, and then deletes it, except in a map.
_TIME_TO_READ = 30.0
# With Flyte's default of 180 s this falls before the kubelet's fifth try, at 150 s or later. So
# the container cannot start while its pod is being deleted.
_MARGIN = 35.0
# A task has three system retries, and a lost node needs one too.
_MOST_REPLACEMENTS = 2


def recognise(pod: Pod) -> Task | None:
    meta, owner = pod.metadata, pod.metadata.owner
    ours = bool(owner and owner.kind.lower() == "flyteworkflow")
    if not ours and not ("execution-id" in meta.labels and "node-id" in meta.labels):
        return None
    helpers = tuple(
        container.name
        for container in pod.spec.init_containers + pod.spec.containers
        if container.name.startswith("flyte-copilot-")
    )
    users = tuple(c.name for c in pod.spec.containers if c.name not in helpers)
    primary = meta.annotations.get("primary_container_name", "")
    main = (primary,) if primary in users else users
    return Task(ENGINE, _ATTEMPT_SUFFIX.sub("", meta.name), main, helpers, owned=ours)


def end(pod: Pod, mark: Mark) -> Step | None:
    """Flyte fails a task at once, with no retry, when a container waits with `InvalidImageName`.

    So each container that has not started gets the message as its image, which is no valid name
    and makes sure that it never starts. Then the status is made to say so in our words: the
    kubelet would wrap them, and says nothing while an init container or a volume is stuck.
    """
    message = mark.verdict.message
    if pod.finished:
        return show_message(pod, message)
    if not pod.spec.node_name:
        return fail_unbound(message)
    if pod.spec.active_deadline_seconds == 1:
        return None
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
    return _report_invalid(pod, message) or Remove((mark.ended_at or 0.0) + _TIME_TO_READ)


def _report_invalid(pod: Pod, message: str) -> Patch | None:
    said = {"reason": "InvalidImageName", "message": message}
    changes = [
        {"op": "replace", "path": f"/status/containerStatuses/{i}/state/waiting", "value": said}
        for i, status in enumerate(pod.status.container_statuses)
        if status.state.waiting and status.state.waiting.message != message
    ]
    return Patch(changes, status=True) if changes else None


def replace(
    pod: Pod, verdict: Verdict, since: float, now: float, backend: Backend
) -> Replacement | None:
    """Flyte answers a deleted pod with a system retry, and a long pull with a user's retry."""
    if backend.ignore_retry_cause:
        return None
    if verdict.action is Action.RESUBMIT:
        return Replacement(now, _MOST_REPLACEMENTS)
    # Flyte times regular containers only, from when the pod was first reported as not ready.
    reasons = {s.state.waiting.reason for s in pod.status.container_statuses if s.state.waiting}
    ready = pod.condition("Ready")
    began = epoch(ready.last_transition_time) if ready else None
    if began is None or not reasons & {"ErrImagePull", "ImagePullBackOff"}:
        return None
    gives_up = began + backend.pull_grace
    if verdict.deadline is not None and verdict.deadline < gives_up:
        return None  # bide's own deadline comes first
    if now > max(gives_up, since + _MARGIN):
        return None  # Flyte has let it be, so its real limit is longer than we were told
    return Replacement(gives_up - min(_MARGIN, backend.pull_grace / 2), _MOST_REPLACEMENTS)


def earlier_pods(manifest: Mapping[str, Any]) -> int:
    """The attempt's number. The pod does not say which attempts were system retries: any may be."""
    for container in manifest["spec"]["containers"]:
        for variable in container.get("env") or ():
            if variable["name"] == "FLYTE_ATTEMPT_NUMBER" and variable.get("value", "").isdecimal():
                return int(variable["value"])
    suffix = _ATTEMPT_SUFFIX.search(manifest["metadata"]["name"])
    return int(suffix[1]) if suffix else 0
