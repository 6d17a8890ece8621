"""A fault, which is played on both sides of a row alike, and says whether it really struck."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from benchmarks.survival.engines import Phase
from tests.lab.api import Json

if TYPE_CHECKING:
    from benchmarks.survival.side import Side

# Runs from the launch on, in a thread of its own, and returns whether the fault struck.
Play = Callable[[], bool]


class Fault(ABC):
    """A fault is only a description, which `arm` sets up on one side."""

    # How a run that bide protects must end, and what its engine must then show.
    ends, says = Phase.SUCCEEDED, ""
    # How much longer than a healthy run this can rightly take, in seconds.
    delay: float = 60.0

    @property
    @abstractmethod
    def name(self) -> str:
        """The fault's part of a row's name."""

    @abstractmethod
    def arm(self, side: "Side") -> Play:
        """Set the fault up, before the workflows are prepared."""

    def complaints(self, side: "Side") -> Iterable[str]:
        """Once the run is over: a sentence on each wrong way in which it met this fault."""
        return ()


def when_over(side: "Side", struck: Callable[[], object]) -> Play:
    return lambda: side.over.wait() and bool(struck())


def a_pod_said(side: "Side", words: str, name: str = "") -> bool:
    def said(pod: Json) -> bool:
        return name in ("", pod["metadata"]["name"]) and words in str(pod["status"])

    return bool(side.space.log.first(said))


def under_way(side: "Side") -> bool:
    """Wait until the run has a pod, or has had the time to ask for one."""
    return side.wait(side.own_pods, timeout=20) or not side.over.is_set()
