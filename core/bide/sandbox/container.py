"""One simulated container, from its pull to its exit."""

import math
import secrets
import time
from typing import Any, Literal

from bide.sandbox.events import ObjectEvents
from bide.sandbox.images import Image
from bide.sandbox.node import SimulatedNode
from bide.sandbox.objects import BoundPod, ContainerSpec
from bide.sandbox.script import Script, read_script
from bide.verdicts.objects import timestamp

Role = Literal["init", "sidecar", "main"]

RESYNC = 12  # a kubelet comes back to a pod that it could not start after 10 to 15 s
_SHORTEST_GRACE = 2
_SIGTERM, _SIGKILL = 143, 137


def _back_off(failures: int) -> int:
    return min(300, 10 << min(failures - 1, 5))


class _StuckError(Exception):
    """The reason why a container cannot start now. It is looked at again after `pause`."""

    def __init__(self, reason: str, message: str, pause: float) -> None:
        self.reason, self.message, self.pause = reason, message, pause


class SimulatedContainer:
    """One container of a simulated pod.

    `advance` does nothing before `due`, unless the image of a waiting container has changed.
    """

    def __init__(
        self,
        spec: ContainerSpec,
        role: Role,
        pod: BoundPod,
        node: SimulatedNode,
        events: ObjectEvents,
    ) -> None:
        self.spec = spec
        self.role = role
        self.due = 0.0
        self.phase: Literal["waiting", "running", "terminated"] = "waiting"
        self._node = node
        self._events = events
        self._path = f"spec.{'containers' if role == 'main' else 'initContainers'}{{{spec.name}}}"
        self._restart_policy = spec.restart_policy or pod.spec.restart_policy
        self._first_reason = "PodInitializing" if pod.spec.init_containers else "ContainerCreating"
        self._state: dict[str, Any] = {"reason": self._first_reason}
        self._last_exit: dict[str, Any] | None = None
        self._runs = 0
        self._run: dict[str, object] = {}  # the status fields that exist once it has been created
        self._script = Script()
        self._stopping = False
        self._pull_failures = 0
        self._pull_error = ""
        self._pull_not_before = 0.0

    @property
    def has_run(self) -> bool:
        return self._runs > 0

    @property
    def succeeded(self) -> bool:
        return self.phase == "terminated" and self._state["exitCode"] == 0

    @property
    def ready(self) -> bool:
        return self.succeeded if self.role == "init" else self.phase == "running"

    def status(self) -> dict[str, object]:
        mounts = [
            {"name": mount.name, "mountPath": mount.mount_path}
            | ({"readOnly": True, "recursiveReadOnly": "Disabled"} if mount.read_only else {})
            for mount in self.spec.volume_mounts
        ]
        return {
            "name": self.spec.name,
            "state": {self.phase: self._state},
            "lastState": {"terminated": self._last_exit} if self._last_exit else {},
            "ready": self.ready,
            "started": self.phase == "running",
            "restartCount": max(0, self._runs - 1),
            "image": self.spec.image,
            "imageID": "",
            "volumeMounts": mounts,
            **self._run,
        }

    def update(self, spec: ContainerSpec) -> None:
        if spec.image != self.spec.image and self.phase == "waiting":
            self.due = self._pull_not_before = self._pull_failures = 0
        self.spec = spec

    async def advance(self, pod: BoundPod) -> None:
        """Take the next step, if it is due."""
        if time.time() < self.due:
            return
        if self.phase == "running":
            self._exit(pod)
            return
        try:
            image = await self._pull()
            self._script = await self._configure(pod)
        except _StuckError as stuck:
            self._state = {"reason": stuck.reason, "message": stuck.message}
            self.due = time.time() + stuck.pause
            what = stuck.message if stuck.reason == "CreateContainerConfigError" else stuck.reason
            self._events.warning("Failed", f"Error: {what}", self._path)
        else:
            self._start(image)

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL after the grace. Called again, it can only shorten the wait."""
        if self.phase == "running":
            if not self._stopping:
                self._events.normal("Killing", f"Stopping container {self.spec.name}", self._path)
            grace, now = max(grace, _SHORTEST_GRACE), time.time()
            delay = min(self._script.stop_time, grace)
            if now + delay < self.due:
                code = _SIGTERM if self._script.stop_time <= grace else _SIGKILL
                self.due = now + delay
                self._script = Script(exit_code=code, stop_time=self._script.stop_time)
        else:
            self.due = math.inf
            if self.phase == "waiting" and self._last_exit:
                self.phase, self._state, self._last_exit = "terminated", self._last_exit, None
        self._stopping = True

    def forget_trouble(self) -> None:
        if self.phase == "waiting":
            self._state = {"reason": self._first_reason}

    def abandon(self) -> None:
        """Report that the pod ended without this container having run."""
        if self.phase == "waiting":
            self.phase = "terminated"
            self._state = {
                "exitCode": _SIGKILL,
                "reason": "ContainerStatusUnknown",
                "message": "The container could not be located when the pod was terminated",
            }

    async def _pull(self) -> Image:
        name, events, resync = self.spec.image, self._events, RESYNC / self._node.speed
        try:
            image = Image.parse(name)
        except ValueError as error:
            quoted = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            message = (
                f'Failed to apply default image tag "{quoted}": '
                f'couldn\'t parse image name "{quoted}": {error}'
            )
            events.warning("InspectFailed", message, self._path)
            raise _StuckError("InvalidImageName", message, resync) from error
        if image in self._node.images and self.spec.image_pull_policy != "Always":
            message = f'Container image "{name}" already present on machine'
            events.normal("Pulled", message, self._path)
            return image
        if self.spec.image_pull_policy == "Never":
            message = f'Container image "{name}" is not present with pull policy of Never'
            events.warning("ErrImageNeverPull", message, self._path)
            raise _StuckError("ErrImageNeverPull", message, resync)
        if (left := self._pull_not_before - time.time()) > 0:
            message = f'Back-off pulling image "{name}"'
            events.normal("BackOff", message, self._path)
            message += f": ErrImagePull: {self._pull_error}"
            raise _StuckError("ImagePullBackOff", message, min(left, resync))
        events.normal("Pulling", f'Pulling image "{name}"', self._path)
        began = time.time()
        if fault := await self._node.faults.of(name):
            self._pull_failures += 1
            self._pull_error = image.pull_error(fault)
            pause = _back_off(self._pull_failures) / self._node.speed
            self._pull_not_before = time.time() + pause
            message = f'Failed to pull image "{name}": {self._pull_error}'
            events.warning("Failed", message, self._path)
            raise _StuckError("ErrImagePull", self._pull_error, min(pause / 2, resync))
        took = f"{(time.time() - began) * 1000:.0f}ms"
        message = f'Successfully pulled image "{name}" in {took} ({took} including waiting).'
        events.normal("Pulled", f"{message} Image size: 0 bytes.", self._path)
        self._node.images.add(image)
        return image

    async def _configure(self, pod: BoundPod) -> Script:
        resync = RESYNC / self._node.speed
        variables = [variable.value_from for variable in self.spec.env if variable.value_from]
        for source in (*self.spec.env_from, *variables):
            if complaint := await self._node.lacks(pod.metadata.namespace, source):
                raise _StuckError("CreateContainerConfigError", complaint, resync)
        usual = 0 if self.role == "init" else math.inf if self._restart_policy == "Always" else 1
        limits = (self.spec.resources or {}).get("limits")
        memory = limits.get("memory", "0") if isinstance(limits, dict) else "0"
        try:
            return read_script(
                pod.metadata.annotations,
                self.spec.name,
                main=self.role == "main",
                run_time=usual,
                memory=memory,
            )
        except ValueError as error:
            raise _StuckError("CreateContainerConfigError", str(error), resync) from error

    def _start(self, image: Image) -> None:
        self._events.normal("Created", f"Created container: {self.spec.name}", self._path)
        self._events.normal("Started", f"Started container {self.spec.name}", self._path)
        self._runs += 1
        resources = self.spec.resources or {}
        self._run = {
            "image": str(image),
            "imageID": image.id,
            "containerID": f"containerd://{secrets.token_hex(32)}",
            "resources": resources,
            "allocatedResources": resources.get("requests", {}),
        }
        self.phase, self._state = "running", {"startedAt": timestamp(time.time())}
        self.due = time.time() + self._script.run_time

    def _exit(self, pod: BoundPod) -> None:
        code = self._script.exit_code
        self.phase, self.due = "terminated", math.inf
        self._state = self._state | {
            "exitCode": code,
            "reason": self._script.reason or ("Error" if code else "Completed"),
            "finishedAt": timestamp(time.time()),
            "containerID": self._run["containerID"],
        }
        always = self._restart_policy == "Always" and self.role != "init"
        if not self._stopping and (always or (code and self._restart_policy != "Never")):
            pause, name, meta = _back_off(self._runs), self.spec.name, pod.metadata
            where = f"{meta.name}_{meta.namespace}({meta.uid})"
            message = f"Back-off restarting failed container {name} in pod {where}"
            self._events.warning("BackOff", message, self._path)
            spelled = f"{pause // 60}m{pause % 60}s".removeprefix("0m")
            self.phase, self._last_exit = "waiting", self._state
            self._state = {
                "reason": "CrashLoopBackOff",
                "message": f"back-off {spelled} restarting failed container={name} pod={where}",
            }
            self.due = time.time() + pause / self._node.speed
