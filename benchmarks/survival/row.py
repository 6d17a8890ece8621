"""One row of the table: a shape, on an engine, through some faults."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.survival.engines import Phase
from benchmarks.survival.faults import ApiDown, Bug, Fault, MutatorDown
from benchmarks.survival.shapes import Shape

ARGO, FLYTE, FLYTE2 = "argo", "flyte", "flyte2"
# One run on each of those, in one namespace.
ALL = "all"
# Flyte too. The side with bide has `Bide` tasks, and the other has native ones.
CONNECTOR = "connector"

# The time that a healthy run gets on two busy cores, and a hopeless one to show that it hangs.
_HEALTHY, _HOPELESS = 420.0, 240.0


@dataclass(frozen=True)
class Row:
    engine: str
    shape: Shape
    faults: tuple[Fault, ...] = ()
    # The user's own retries.
    retries: int = 0
    # The engine's command with which the user starts the run again, once it has failed.
    then: str = ""
    policy: Mapping[str, str | int] = field(default_factory=dict)
    # Further flags of `bide harden`.
    flags: tuple[str, ...] = ()
    # Whether the user does nothing, and leaves it to bide's pods, which have the Mutator. The
    # policy is then the namespace's.
    unedited: bool = False
    # Further flags of bide's server.
    serve: tuple[str, ...] = ()
    # For `Bide` tasks: whether a loop is a `map_task(connector=True)`.
    maps: bool = False
    # Whether each body must succeed in its first pod.
    first_attempt: bool = False
    # The cause that the run must fail with, where that is the policy's doing and no fault's.
    fails_with: str = ""
    # The most seconds that the run may take with bide, where being quick is the point.
    within: float | None = None
    # A step that must have run before the last item of the loop beside it.
    not_starved: str = ""
    # Whether a failed pod's log must still be there after the run.
    keeps_logs: bool = False
    # The issue that will mend this row. Until then, how the run ends and how often its bodies run
    # are excused, and nothing else.
    open_until: int | None = None

    @property
    def name(self) -> str:
        shape = self.shape.name + (f"-retries{self.retries}" if self.retries else "")
        faults = [fault.name for fault in self.faults] or ["healthy"]
        options = [self.then.replace(" --", "-"), *self.policy]
        options += ["unedited"] * self.unedited + ["mapped"] * self.maps
        options += [x.removeprefix("--").replace("=", "") for x in (*self.flags, *self.serve)]
        return "/".join(filter(None, [self.engine, shape, "+".join(faults), *options]))

    @property
    def ends(self) -> Phase:
        """How the run must end with bide."""
        if self.then:
            return Phase.SUCCEEDED
        phases = [Phase.FAILED if self.fails_with else Phase.SUCCEEDED]
        return max(phases + [fault.ends for fault in self.faults], key=list(Phase).index)

    @property
    def says(self) -> str:
        """What its engine must then show."""
        return self.fails_with or "".join(fault.says for fault in self.faults)

    @property
    def patience(self) -> float:
        """The seconds after which a launch counts as hung."""
        return (_HOPELESS if self.says else _HEALTHY) + self.delay

    @property
    def delay(self) -> float:
        return sum(fault.delay for fault in self.faults)

    @property
    def mostly_waits(self) -> bool:
        """Whether the row is long and does little, as when an engine waits out a hopeless run."""
        return bool(self.says) or self.delay >= _HOPELESS

    @property
    def raises(self) -> bool:
        return any(isinstance(fault, Bug) for fault in self.faults)

    @property
    def shares_the_installation(self) -> bool:
        """Whether the pods of the one `bide serve -A` serve it, and no server of its own."""
        is_disturbed = self.serve or any(isinstance(x, ApiDown | MutatorDown) for x in self.faults)
        return (self.unedited or self.engine == CONNECTOR) and not is_disturbed

    @property
    def has_outage(self) -> bool:
        return any(isinstance(fault, ApiDown) for fault in self.faults)
