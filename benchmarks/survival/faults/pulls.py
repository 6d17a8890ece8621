"""Faults of the registry, and images that do not exist."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.engines import Phase
from benchmarks.survival.faults.fault import Fault, Play, a_pod_said, when_over

if TYPE_CHECKING:
    from benchmarks.survival.side import Side


@dataclass(frozen=True)
class Throttled(Fault):
    """The registry refuses the pulls of `work`: for that long, or until the run ends."""

    seconds: float
    status: int = 429

    @property
    def name(self) -> str:
        kind = "throttled" if self.status == 429 else f"registry-{self.status}"
        return kind if self.seconds == math.inf else f"{kind}-{self.seconds:g}s"

    @property
    def delay(self) -> float:  # the kubelet's back-off is as long again, up to 5 minutes
        return 0 if self.seconds == math.inf else self.seconds + min(self.seconds, 300)

    def arm(self, side: "Side") -> Play:
        registry = side.lab.throttled_registry(status=self.status)
        side.work_image = registry.image(side.work_image)

        def play() -> bool:
            if side.wait(lambda: registry.refused):
                side.wait(lambda: False, self.seconds)
            registry.open()
            return registry.refused > 0

        return play


@dataclass(frozen=True)
class LookUpThrottled(Throttled):
    """The same for a step that gives no `command`, so that Argo's controller asks the registry."""

    @property
    def name(self) -> str:
        return f"look-up-{super().name}"

    def arm(self, side: "Side") -> Play:
        side.extras.has_command = False
        throttle = super().arm(side)
        # If no kubelet met a refusal, it was the controller that did.
        return lambda: throttle() and not a_pod_said(side, "ImagePull")


class MissingImage(Fault):
    """The image of `work` has a tag that does not exist."""

    name, delay = "missing-image", 0
    ends, says = Phase.FAILED, "image-missing"

    def arm(self, side: "Side") -> Play:
        side.work_image = side.lab.missing_image()
        return when_over(side, lambda: a_pod_said(side, "not found"))


class MissingSidecar(MissingImage):
    """The same for a sidecar's image, beside a main container that starts."""

    name = "missing-sidecar"

    def arm(self, side: "Side") -> Play:
        side.extras.sidecar = side.lab.missing_image()
        return when_over(side, lambda: a_pod_said(side, "not found"))
