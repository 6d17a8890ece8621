"""The terms in which an adapter tells `bide why` about a run. An adapter does no I/O."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX, Verdict
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, Observation, excerpt
from bide.verdicts.objects import Fields, Metadata, OwnerReference, Pod
from bide.verdicts.policy import Policy
from bide.verdicts.rules import diagnose_builtin

# Waits that an engine imposes, and that no policy bounds.
PARALLELISM = Cause("parallelism", "A limit on parallelism holds the task back.", Action.WAIT)
LOCK = Cause("lock", "Another task holds a mutex or a semaphore.", Action.WAIT)
SUSPENDED = Cause("suspended", "The task waits for a person, or for a set time.", Action.WAIT)
RETRYING = Cause("retrying", "One try has ended, and the next has not begun.", Action.WAIT)
NO_POD = Cause("no-pod", "The task had no pod yet, and no reason was kept.", Action.WAIT)
STALLED = Cause("stalled", "No task is under way, yet the run has not ended.", Action.WAIT)
# Endings that only the engine knows of.
ENGINE_ERROR = Cause("engine-error", "The engine failed the task.")
STOPPED = Cause("stopped", "The run ended before the task did.", Action.NONE)
# Time that nothing accounts for. It counts neither as work nor as waiting.
UNRECORDED = Cause("unrecorded", "The pod and its Events are gone.", Action.NONE)

OWN_CAUSES = (
    PARALLELISM,
    LOCK,
    SUSPENDED,
    RETRYING,
    NO_POD,
    STALLED,
    ENGINE_ERROR,
    STOPPED,
    UNRECORDED,
)


class State(StrEnum):
    """How a run, a task or a try stands."""

    FAILED = "failed"
    WAITING = "waiting"
    STOPPED = "stopped"
    RUNNING = "running"
    SUCCEEDED = "succeeded"

    @property
    def finished(self) -> bool:
        return self not in (State.WAITING, State.RUNNING)


class EngineLimit(Struct, frozen=True, gc=False):
    """A time at which the engine ends a try by itself, whatever bide's policy says."""

    at: float
    # The setting that says so, as in "the task's timeout of 1m".
    reason: str


class Try(Struct, frozen=True, kw_only=True):
    """One of the engine's attempts at a task."""

    # While it is unfinished, a pod or a record knows better whether it waits or runs.
    state: State
    began: float | None = None
    ended: float | None = None
    # The name of its pod, which may be gone or yet to come. Or that of the Runner's record.
    pod: str = ""
    record: str = ""
    # Why it waits or failed, by the engine's word. The pod's own overrules it, unless `certain`.
    diagnosis: Diagnosis | None = None
    certain: bool = False
    # The timeouts of the task and of the run that are running.
    limits: Sequence[EngineLimit] = ()
    # A sentence on what else bounds a wait for a pod, at no exact time.
    bounded_by: str = ""
    # When a server has said that it will end a wait for a pod.
    promised: float | None = None
    # Whether the engine knows that a node was given its pod.
    was_scheduled: bool = False


class Step(Struct, frozen=True, kw_only=True):
    """A task as its engine sees it."""

    name: str
    tries: Sequence[Try]
    # Since when a limit on parallelism held back its first try.
    held_since: float | None = None
    # What the engine shows in place of the cause.
    remark: str = ""
    # Tries that bide's retry strategy paid for.
    saved: int = 0
    # The `Task.key` of its pods, if each one that the Watcher replaced saved the user a retry.
    keys: Sequence[str] = ()
    # The policy that its pods will ask for. None stands for that in the run's own annotations.
    policy: Policy | None = None
    # The owner of its pods, if that is not the run's own resource.
    owner: OwnerReference | None = None


class Account(Struct, frozen=True, kw_only=True):
    """A run as its engine sees it. Pods that no step names become tasks of their own."""

    state: State
    steps: Sequence[Step]
    ended: float | None = None
    message: str = ""
    # What could not be read.
    notes: Sequence[str] = ()
    # When the engine last started or ended a part of the run, and the parts that it has not ended.
    moved: float | None = None
    unfinished: Sequence[str] = ()
    # The timeouts of the run as a whole.
    limits: Sequence[EngineLimit] = ()


class Stored(Fields, frozen=True):
    """Base of the struct that an engine's resource is decoded into."""

    metadata: Metadata


class _Amounts(Fields, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class Quota(Stored, frozen=True):
    """A ResourceQuota, with its limits and their use."""

    status: _Amounts = field(default_factory=_Amounts)


def quotas_in_use(quotas: Sequence[Quota]) -> str:
    """How much of each quota is in use, as a phrase."""
    uses = (
        f"{quota.metadata.name} has "
        + ", ".join(
            f"{quota.status.used.get(resource, '0')} of {limit} {resource}"
            for resource, limit in quota.status.hard.items()
        )
        + " in use"
        for quota in quotas
    )
    return excerpt(f"quota {'; '.join(uses)}")


class Surroundings(Struct, frozen=True):
    """What the cluster holds beside the run's own resource."""

    pods: Sequence[Pod]
    # The Runner's records that the run owns: the key of each, by name.
    records: Mapping[str, str]
    quotas: Sequence[Quota]
    # The cause behind a message of the engine, if it quotes Kubernetes.
    diagnose_text: Callable[[str], Diagnosis | None]
    # The cause of a pod that the adapter has pieced together from such a message.
    diagnose: Callable[[Observation], Diagnosis] = diagnose_builtin


class RunReader(Struct, frozen=True, kw_only=True):
    """An adapter's answer to `bide_run_reader`."""

    engine: str
    # What its users call a run.
    title: str
    api_version: str
    kind: str
    # What may stand before a run's name, as in kubectl's `KIND/NAME`. The first is the plural.
    names: tuple[str, ...]
    # The label that names a pod's run.
    label: str
    stored: type[Stored]
    read: Callable[[Any, Surroundings], Account]
    # From a pod, its verdict and the start of its trouble: the engine's own limit on that wait, by
    # the engine's default settings. A server that knows better says so in the pod's mark.
    limit_of_pod: Callable[[Pod, Verdict, float], EngineLimit | None] | None = None
    # For an engine that has an object for each task: makes one `Stored` of those of each run. A
    # pod then belongs to the run that its `label` names.
    gather: Callable[[Sequence[Any]], Iterable[Stored]] | None = None


_VERDICT = re.compile(rf"{MESSAGE_PREFIX}([a-z][a-z0-9-]{{0,62}}): (.*)", re.DOTALL)
_EVENT_TAIL = re.compile(r" (Waiting until \S+|bide (replaced|leaves|would) [^.]*\.)$")
_GATES_REFUSAL = f"denied the request: {MESSAGE_PREFIX}"


def cause_named(name: str) -> Cause:
    """A plugin's cause is known here only by its name."""
    return causes.CAUSES.get(name) or Cause(name, "")


def cause_of_clock(clock: str) -> Cause:
    """The reverse of `Diagnosis.clock`."""
    return cause_named(clock.partition(" ")[0])


def is_from_gate(refusal: str) -> bool:
    return _GATES_REFUSAL in refusal


def read_verdict(message: str) -> Diagnosis | None:
    """The reverse of `Verdict.message`. Its evidence and its hint cannot be told apart."""
    if not (found := _VERDICT.match(message)):
        return None
    return Diagnosis(cause_named(found[1]), _EVENT_TAIL.sub("", found[2]))
