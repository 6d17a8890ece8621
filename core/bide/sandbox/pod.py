"""One simulated pod: what its kubelet does next, and the status that it reports."""

import math
import time
from typing import Any

from bide.sandbox.container import SimulatedContainer
from bide.sandbox.events import ObjectEvents
from bide.sandbox.node import SimulatedNode
from bide.sandbox.objects import BoundPod
from bide.verdicts.objects import timestamp

_SETTING_UP = 0.4  # seconds to make the pod's network
_DEADLINE = "Pod was active on the node longer than the specified deadline"


class SimulatedPod:
    """A pod as its kubelet runs it. `sync` acts on the pod as it is now, at any time."""

    def __init__(self, pod: BoundPod, node: SimulatedNode, address: str) -> None:
        self.events = ObjectEvents(node.events, "Pod", pod.metadata, node.name, node.speed)
        self.ending: str | None = None  # the final phase, once every container has stopped
        self._node = node
        self._address = address
        self._inits = [
            SimulatedContainer(
                c, "sidecar" if c.restart_policy == "Always" else "init", pod, node, self.events
            )
            for c in pod.spec.init_containers
        ]
        self._mains = [
            SimulatedContainer(c, "main", pod, node, self.events) for c in pod.spec.containers
        ]
        self._all = self._inits + self._mains
        self._started_at = time.time()
        self._set_up_at = self._started_at + _SETTING_UP / node.speed
        self._is_set_up = False
        self._mount_failures = 0
        self._expired = False
        self._cut_short = False
        self._transitions: dict[str, tuple[bool, str]] = {}

    async def sync(self, pod: BoundPod) -> float:
        """Do what is due, and return when more will be."""
        specs = pod.spec.init_containers + pod.spec.containers
        for container, spec in zip(self._all, specs, strict=True):
            container.update(spec)
        deadline = self._started_at + (pod.spec.active_deadline_seconds or math.inf)
        if time.time() >= deadline and not self._expired and not self._outcome():
            self._expired = True
            self.events.normal("DeadlineExceeded", _DEADLINE)
        if not (self._expired or pod.metadata.deletion_timestamp or self._outcome()):
            due = await self._advance(pod) if await self._set_up(pod) else self._set_up_at
            if not self._outcome():
                return min(due, deadline)
        return await self._stop(pod)

    async def _set_up(self, pod: BoundPod) -> bool:
        if not self._is_set_up and time.time() >= self._set_up_at:
            self._is_set_up = True
            for volume in pod.spec.volumes:
                if complaint := await self._node.lacks(pod.metadata.namespace, volume):
                    self._is_set_up = False
                    message = f'MountVolume.SetUp failed for volume "{volume.name}" : {complaint}'
                    self.events.warning("FailedMount", message)
            if not self._is_set_up:
                pause = min(122, 0.5 * 2 ** min(self._mount_failures, 8))
                self._set_up_at = time.time() + pause / self._node.speed
                self._mount_failures += 1
        return self._is_set_up

    async def _advance(self, pod: BoundPod) -> float:
        due = math.inf
        for container in self._all:
            await container.advance(pod)
            due = min(due, container.due)
            if container.role != "main" and not _lets_pass(container):
                break
        return due

    async def _stop(self, pod: BoundPod) -> float:
        """Stop the containers, sidecars last."""
        grace = pod.metadata.deletion_grace_period_seconds
        if grace is None:
            grace = pod.spec.termination_grace_period_seconds
        for sidecars in (False, True):
            group = [c for c in self._all if (c.role == "sidecar") == sidecars]
            for container in group:
                container.stop(grace)
                await container.advance(pod)
            if (due := min((c.due for c in group), default=math.inf)) < math.inf:
                return due
        self._cut_short = not self._expired and not self._outcome()
        if self._cut_short:
            for container in self._all:
                container.forget_trouble()
        # Behind an unfinished init container, a real kubelet leaves the others waiting.
        for container in self._inits[:1] if self._uninitialized() else self._mains:
            container.abandon()
        succeeded = not self._expired and all(c.succeeded for c in self._mains)
        self.ending = "Succeeded" if succeeded else "Failed"
        return math.inf

    def _outcome(self) -> bool:
        """Whether the containers have settled the pod's result by themselves."""
        return all(c.phase == "terminated" for c in self._mains) or any(
            c.role == "init" and c.phase == "terminated" and not c.succeeded for c in self._inits
        )

    def _uninitialized(self) -> list[str]:
        return [c.spec.name for c in self._inits if not _lets_pass(c)]

    def status(self, pod: BoundPod) -> dict[str, Any]:
        """A strategic merge patch for `pods/status`, which leaves others' conditions in place."""
        phase = self.ending or ("Running" if all(c.has_run for c in self._mains) else "Pending")
        status: dict[str, Any] = {
            "observedGeneration": pod.metadata.generation,
            "phase": phase,
            "conditions": self._conditions(pod.metadata.generation),
            "startTime": timestamp(self._started_at),
            "hostIP": self._node.address,
            "hostIPs": [{"ip": self._node.address}],
            "initContainerStatuses": [c.status() for c in self._inits],
            "containerStatuses": [c.status() for c in self._mains],
        }
        if self._is_set_up:
            status |= {"podIP": self._address, "podIPs": [{"ip": self._address}]}
        if self.ending and self._expired:
            status |= {"reason": "DeadlineExceeded", "message": _DEADLINE}
        return status

    def _conditions(self, generation: int) -> list[dict[str, object]]:
        def condition(
            kind: str, holds: bool, reason: str = "", message: str = ""
        ) -> dict[str, Any]:
            if self._transitions.get(kind, (None,))[0] != holds:
                self._transitions[kind] = holds, timestamp(time.time())
            return {
                "type": kind,
                "status": str(holds),
                "observedGeneration": generation,
                "lastTransitionTime": self._transitions[kind][1],
                "reason": reason or None,
                "message": message or None,
            }

        initialized = ["PodCompleted"] if self.ending == "Succeeded" else []
        if incomplete := " ".join(self._uninitialized()):
            message = f"containers with incomplete status: [{incomplete}]"
            initialized = ["ContainersNotInitialized", message]
        why_unready = []
        # A pod deleted before its containers ran fails, yet its conditions never say so.
        if self._expired or (self.ending and not self._cut_short):
            why_unready = ["PodCompleted" if self.ending == "Succeeded" else "PodFailed"]
        elif unready := " ".join(
            c.spec.name for c in self._all if c.role != "init" and not c.ready
        ):
            why_unready = ["ContainersNotReady", f"containers with unready status: [{unready}]"]
        return [
            condition("PodReadyToStartContainers", self._is_set_up and not self.ending),
            condition("Initialized", not incomplete, *initialized),
            condition("Ready", not why_unready, *why_unready),
            condition("ContainersReady", not why_unready, *why_unready),
            condition("PodScheduled", True),
        ]


def _lets_pass(container: SimulatedContainer) -> bool:
    """Whether the containers after this init container may start."""
    return container.has_run if container.role == "sidecar" else container.succeeded
