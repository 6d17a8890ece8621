"""What a rule is given, and what it gives back."""

from enum import StrEnum

from msgspec import Struct

from bide.verdicts.objects import Event, Pod, Status
from bide.verdicts.policy import OPTIONS, PolicyError
from bide.verdicts.roles import Roles


class Action(StrEnum):
    NONE = "none"  # healthy, or finished well
    WAIT = "wait"  # keep the pod, or repeat the call
    RESUBMIT = "resubmit"  # replace the pod, from the platform's budget
    FAIL = "fail"  # end the attempt, with the cause and the fix


class Cause(Struct, frozen=True, gc=False):
    """One kind of trouble, and what is done about it.

    bide waits for as long as the policy option named by `wait` says, and then takes `outcome`.
    With no `wait` it takes `outcome` at once.
    """

    name: str
    meaning: str
    outcome: Action = Action.FAIL
    wait: str | None = None
    # The policy option that bounds an outcome of `resubmit`.
    budget: str = "resubmits"
    # Every healthy pod passes through this. It earns no Event, and no clock is stored for it.
    routine: bool = False
    # The pods of one run that pull one image with one set of credentials share a clock.
    shared: bool = False
    # For a resubmit on suspicion: how long to wait in all, if the budget is spent, before failing.
    last_wait: str | None = None
    # The seconds after which a routine cause earns an Event after all.
    told_after: float | None = None

    def __post_init__(self) -> None:
        for option, is_count in ((self.wait, False), (self.last_wait, False), (self.budget, True)):
            if option is None:
                continue
            if option not in OPTIONS or isinstance(OPTIONS[option].default, int) != is_count:
                kind = "budget" if is_count else "wait"
                raise PolicyError(f"cause {self.name}: {option!r} is not a {kind} of the policy")


class NodeFacts(Struct, frozen=True, gc=False):
    """What the cluster's Nodes say of one pod. The defaults say nothing."""

    # For a pod with no node: whether a present node could hold it, once other pods had ended.
    could_fit: bool | None = None
    # If none could, why not, as a clause with the numbers.
    misfit: str = ""
    # For a pod with a node: since when that node has not reported, or has been gone.
    dead_since: float | None = None
    # Whether that node is known to report.
    is_alive: bool = False


class Observation(Struct, frozen=True, gc=False):
    """A pod with its Events, oldest first, or the Status of a refused call."""

    pod: Pod | None = None
    events: tuple[Event, ...] = ()
    refusal: Status | None = None
    # What only a Watcher sees: a later pod like this one was given a node first, and when the API
    # server last came back from an outage.
    overtaken: bool = False
    outage_ended: float | None = None
    # Whose the containers are. The judge fills this in for the rules, if it is not given.
    roles: Roles | None = None
    nodes: NodeFacts = NodeFacts()

    @classmethod
    def of(cls, pod: Pod, events: "list[Event] | tuple[Event, ...]" = ()) -> "Observation":
        """Observe a pod, keeping only the Events that are about it."""
        own = [event for event in events if event.is_about(pod)]
        own.sort(key=lambda event: event.last_seen)
        return cls(pod, tuple(own))


class Diagnosis(Struct, frozen=True, gc=False):
    """A cause, what showed it, and what the user can do."""

    cause: Cause
    evidence: str
    hint: str = ""
    # What the trouble is with, such as an image. Each subject has its own clock.
    subject: str = ""
    # When the evidence says that the trouble began, if it does.
    since: float | None = None
    # What the trouble is if an Event is right, which the pod's status has yet to bear out.
    presumed: "Diagnosis | None" = None

    @property
    def clock(self) -> str:
        """The name of the grace clock that this trouble runs on."""
        return f"{self.cause.name} {self.subject}" if self.subject else self.cause.name


def excerpt(text: str, longest: int = 600) -> str:
    """A message on one line. A long one loses its middle: Go puts the root cause last."""
    if len(text) > longest:
        text = f"{text[: longest // 3]} ... {text[-(2 * longest // 3) :]}"
    return " ".join(text.split())
