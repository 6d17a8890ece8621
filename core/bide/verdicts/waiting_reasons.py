"""How to steer an engine that goes by the reason for which a container waits.

Such an engine fails a task for good on `InvalidImageName`, and gives an attempt up once its pod has
been unready for a grace period, with a failing pull or a container that cannot be created.
"""

from typing import Any

from msgspec import Struct

from bide.verdicts import causes
from bide.verdicts.decision import Verdict
from bide.verdicts.mark import Mark
from bide.verdicts.objects import ContainerStatus, Pod, epoch, timestamp
from bide.verdicts.steering import (
    Patch,
    Remove,
    Step,
    fail_unbound,
    pull_just_failed,
    show_message,
    stop_by_deadline,
)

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
_PULL_CAUSES = {
    cause.name
    for cause in (
        causes.IMAGE_MISSING,
        causes.IMAGE_FORBIDDEN,
        causes.IMAGE_UNUSABLE,
        causes.REGISTRY_UNAUTHORIZED,
        causes.PULL_THROTTLED,
        causes.REGISTRY_DOWN,
        causes.REGISTRY_UNKNOWN,
        causes.PULL_FAILING,
        causes.UNPACK_FAILING,
        causes.NODE_DISK_FULL,
    )
}
_NODES_CAUSES = (causes.NODE_SLOW.name, causes.CONTAINER_STUCK.name)
_PULLING = ("ErrImagePull", "ImagePullBackOff")
_IN_PROGRESS = ("ContainerCreating", "PodInitializing")

# The engine reads a changed pod within seconds.
_TIME_TO_READ = 30.0
# Deleting a pod that the engine has not read brings another, so that is put off for long.
_TIME_TO_RETRY = 600.0
_YEAR = 365 * 86400.0
# Seconds before the engine gives up. A pull that fails within the first is the kubelet's last: by
# then it backs off for longer than that. Otherwise it may still try, so it is given until the
# second, and a pull that is under way until the third.
_LAST_PULL, _LAST_CHANCE, _LAST_MOMENT = 35.0, 10.0, 2.0
# The container in whose name bide speaks, and how many seconds before the task's own are killed.
_SPEAKER, _BEFORE_THE_KILL = "bide", 3.0


class WaitingReasons(Struct, frozen=True, kw_only=True):
    """What an engine makes of a container that waits. Each grace is in seconds."""

    pull_grace: float
    create_grace: float
    config_grace: float
    # The annotation that names the container whose exit code 137 it takes for a lost node.
    main_annotation: str
    # Whether it reads the init containers too, before the others.
    reads_inits: bool = False
    # Whether it makes any number of new pods for free, so that none need be kept to the last.
    has_pods_to_spare: bool = False

    def end(self, pod: Pod, mark: Mark, now: float, message: str) -> Step | None:
        """The next step that ends the pod, and has the engine show the message."""
        if pod.finished:
            return show_message(pod, message)
        if not pod.spec.node_name:
            return fail_unbound(message)
        if mark.cause == causes.RUN_TIMEOUT.name:
            return self._end_overrun(pod, message, mark.ended_at or now)
        if pod.spec.active_deadline_seconds == 1:
            return None
        if pod.status.phase != "Pending":  # a helper hangs, and no container that waits is read
            return stop_by_deadline()
        ended_at = mark.ended_at or 0.0
        if mark.cause in _FINAL or any(each.image == message for each in pod.spec.containers):
            return self._fail_task(pod, message) or Remove(ended_at + _TIME_TO_READ)
        if now >= ended_at + _TIME_TO_RETRY:
            return Remove(now)
        # If the engine lets the pod be, its grace period is longer than bide was told.
        grace = self.pull_grace if now < ended_at + _TIME_TO_READ else _YEAR
        failing = self._fail_attempt(pod, message, ended_at - grace)
        return failing or Remove(ended_at + _TIME_TO_RETRY)

    def gives_up_at(self, pod: Pod, verdict: Verdict, since: float) -> float | None:
        """When the engine ends the attempt for what its containers wait for, if it ever does."""
        found = self._grace(pod, verdict)
        return max(sum(found), since) if found else None

    def node_cannot_create(self, pod: Pod, verdict: Verdict) -> bool:
        """Whether the node's runtime fails to create a container, which another may not."""
        return verdict.cause in _NODES_CAUSES and self._reason(pod) == "CreateContainerError"

    def when_to_leave_node(
        self, pod: Pod, verdict: Verdict, since: float, now: float
    ) -> float | None:
        """For such a pod: the last time at which to replace it, unless that has long passed."""
        gives_up = self.gives_up_at(pod, verdict, since) or 0.0
        return gives_up - _LAST_CHANCE if now < gives_up + _LAST_PULL else None

    def when_to_pull_anew(
        self, pod: Pod, verdict: Verdict, since: float, now: float
    ) -> float | None:
        """When to replace a pod whose pull fails, so that the engine does not give up on it."""
        reason = self._reason(pod)  # an Event alone must never cost a pod
        if reason not in _PULLING or not (found := self._grace(pod, verdict)):
            return None
        gives_up = sum(found)
        if verdict.deadline is not None and verdict.deadline < gives_up:
            return None  # bide's own deadline comes first
        if now > max(gives_up, since) + _LAST_PULL:
            return None  # the engine has let it be, so its real limit is longer than we were told
        # The engine does not see a new pull, and goes by the back-off that the status still shows.
        is_pulling = verdict.cause == causes.STARTING.name
        if is_pulling and reason != "ImagePullBackOff":
            return None
        last_pull = gives_up - min(_LAST_PULL, self.pull_grace / 2)
        if self.has_pods_to_spare:
            return last_pull
        if is_pulling:
            return gives_up - _LAST_MOMENT
        if now >= last_pull and pull_just_failed(pod, now):
            return now
        return max(last_pull, gives_up - _LAST_CHANCE)

    def _end_overrun(self, pod: Pod, message: str, ended_at: float) -> Patch | None:
        """Have the kubelet stop a pod at work, such that its kill is not taken for a lost node."""
        if pod.spec.active_deadline_seconds == 1:
            return self._last_words(pod, message, ended_at)
        unnamed = {"annotations": {self.main_annotation: None}}
        return Patch({"spec": {"activeDeadlineSeconds": 1}, "metadata": unnamed})

    def _last_words(self, pod: Pod, message: str, ended_at: float) -> Patch | None:
        """Fail the attempt of a pod that is about to be killed, with our message.

        The engine can read the kubelet's last report before bide has added to it. So just before
        that, the status gets one more container, which has failed and is named as the main one.
        That is done as often as the kubelet drops it.
        """
        if any(status.name == _SPEAKER for status in pod.status.container_statuses):
            return None
        ended = {"exitCode": 1, "reason": "RunTimeout", "message": message}
        status = {"name": _SPEAKER, "state": {"terminated": ended}}
        annotation = f"/metadata/annotations/{self.main_annotation}"
        changes: list[dict[str, Any]] = [
            {"op": "add", "path": "/status/containerStatuses/-", "value": status},
            {"op": "add", "path": annotation, "value": _SPEAKER},
        ]
        killed_at = ended_at + (pod.spec.termination_grace_period_seconds or 0)
        return Patch(changes, status=True, at=killed_at - _BEFORE_THE_KILL)

    def _fail_task(self, pod: Pod, message: str) -> Patch | None:
        """Each container that has not started gets the message as its image.

        That is no valid name, and makes sure that it never starts. Then the status is made to say
        so in our words: the kubelet would wrap them, and says nothing while an init container or a
        volume is stuck.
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
            # A cluster that restricts images refuses this. The engine may retry, but the pod ends.
            return Patch({"spec": spec}, otherwise=stop_by_deadline())
        changes = self._report_waiting(pod, "InvalidImageName", message)
        return Patch(changes, status=True) if changes else None

    def _fail_attempt(self, pod: Pod, message: str, unready_since: float) -> Patch | None:
        """Make the status say that the pod is in `ImagePullBackOff`, and has long been unready.

        That is done as often as the kubelet restores its own.
        """
        changes = self._report_waiting(pod, "ImagePullBackOff", message)
        if not pod.status.container_statuses:  # the kubelet has never reported
            state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
            listed = [
                {"name": c.name, "image": c.image, "state": state} for c in pod.spec.containers
            ]
            changes.append({"op": "add", "path": "/status/containerStatuses", "value": listed})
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

    def _read(self, pod: Pod) -> dict[str, tuple[ContainerStatus, ...]]:
        """The statuses that the engine reads, in order, by their field."""
        inits = pod.status.init_container_statuses if self.reads_inits else ()
        return {"initContainerStatuses": inits, "containerStatuses": pod.status.container_statuses}

    def _report_waiting(self, pod: Pod, reason: str, message: str) -> list[dict[str, Any]]:
        said = {"reason": reason, "message": message}
        return [
            {"op": "replace", "path": f"/status/{field}/{index}/state/waiting", "value": said}
            for field, statuses in self._read(pod).items()
            for index, status in enumerate(statuses)
            if status.state.waiting and status.state.waiting.message != message
        ]

    def _reason(self, pod: Pod) -> str:
        """The reason that the engine goes by: that of the first container that waits."""
        states = (each.state.waiting for group in self._read(pod).values() for each in group)
        return next((waiting.reason for waiting in states if waiting), _IN_PROGRESS[0])

    def _waits_for(self, pod: Pod, verdict: Verdict) -> str:
        """That reason, or the one that the status is about to show."""
        reason, inits = self._reason(pod), pod.status.init_container_statuses
        will_show = self.reads_inits or all(status.has_started for status in inits)
        if reason in _IN_PROGRESS and will_show and verdict.cause in _PULL_CAUSES:
            return _PULLING[0]  # an Event tells of a failed pull some seconds before the status
        return reason

    def _grace(self, pod: Pod, verdict: Verdict) -> tuple[float, float] | None:
        """When the engine's clock started, as the pod was first unready, and how long it runs."""
        ready, reason = pod.condition("Ready"), self._waits_for(pod, verdict)
        began = epoch(ready.last_transition_time) if ready else None
        if began is None or reason in _IN_PROGRESS or pod.status.phase != "Pending":
            return None
        graces = dict.fromkeys(_PULLING, self.pull_grace) | {
            "CreateContainerError": self.create_grace,
            "CreateContainerConfigError": self.config_grace,
        }
        return began, graces.get(reason, 0.0)
