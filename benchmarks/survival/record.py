"""What was seen of one side of a row. The judge reads nothing else."""

from dataclasses import dataclass, field

from benchmarks.survival.bodies import Body
from benchmarks.survival.engines import Ending
from tests.lab.api import Json


@dataclass
class Launch:
    """The first start of a side's workflows, or their start again by a command."""

    began: float
    # Whether the engine is meant to run again what had succeeded.
    from_scratch: bool
    # When each run was seen to have ended, by its label.
    ended: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Record:
    ending: Ending
    launches: list[Launch]
    bodies: list[Body]
    # Whether each fault, and the command after the failure, really struck the run.
    fired: dict[str, bool] = field(default_factory=dict)
    # The most pods that one run had at once, and the most that it was allowed.
    most_pods: int = 0
    ceiling: int | None = None
    # How many pods there were in all.
    pods: int = 0
    # The pods that were still waiting to start, minutes after the end.
    left_behind: list[str] = field(default_factory=list)
    # The log of each failed pod that could still be read then, if the row asks for them.
    logs: list[str] = field(default_factory=list)
    # What `bide why` printed, and when.
    reports: list[tuple[float, Json]] = field(default_factory=list)
    # From when to when bide, or the API server, was down.
    down: list[tuple[float, float]] = field(default_factory=list)
    # The last words of a process of bide's that ended, or printed a traceback.
    crash: str = ""
    # What the faults found wrong with how the run met them.
    complaints: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """From the first launch to the last end."""
        return max(self.launches[-1].ended.values()) - self.launches[0].began
