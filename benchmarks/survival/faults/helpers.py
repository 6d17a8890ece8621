"""Faults that come with containers that are not the user's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.faults.fault import Fault, Play, a_pod_said, when_over
from tests.lab.api import Json
from tests.lab.servers import FailingStore

if TYPE_CHECKING:
    from benchmarks.survival.side import Side


@dataclass(frozen=True)
class StoreDown(Fault):
    """The store of an input artifact of `work` answers 503, for that long after its first call."""

    seconds: float

    @property
    def name(self) -> str:
        return f"artifact-503-{self.seconds:g}s"

    @property
    def delay(self) -> float:
        return self.seconds + 60

    def arm(self, side: "Side") -> Play:
        store = FailingStore(side.lab.listen, 503)
        side.extras.artifact = f"http://{store.address}/data"

        def play() -> bool:
            if side.wait(lambda: store.refused):
                side.wait(lambda: False, self.seconds)
            store.open()
            return a_pod_said(side, "503 Service Unavailable")

        return play


class Meshed(Fault):
    """`work` has Istio's init container, which has run by the time that its image is pulled."""

    name, delay = "istio-init", 0

    def arm(self, side: "Side") -> Play:
        side.extras.init_scripts[self.name] = "true"

        def waits_behind_it(pod: Json) -> bool:
            inits = pod["status"].get("initContainerStatuses", ())
            has_run = any(x["name"] == self.name and "terminated" in x["state"] for x in inits)
            return has_run and "ImagePull" in str(pod["status"].get("containerStatuses"))

        return when_over(side, lambda: side.space.log.first(waits_behind_it))
