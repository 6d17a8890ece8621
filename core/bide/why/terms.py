"""The terms in which an adapter tells `bide why` about a run. An adapter does no I/O."""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Action, Cause, Diagnosis
from bide.verdicts.objects import Fields, Metadata, Pod

# Waits that an engine imposes, and that no policy bounds.
PARALLELISM = Cause("parallelism", "A limit on parallelism holds the task back.", Action.WAIT)
LOCK = Cause("lock", "Another task holds a mutex or a semaphore.", Action.WAIT)
SUSPENDED = Cause("suspended", "The task waits for a person, or for a set time.", Action.WAIT)
RETRYING = Cause("retrying", "One try has ended, and the next has not begun.", Action.WAIT)
NO_POD = Cause("no-pod", "The task had no pod yet, and no reason was kept.", Action.WAIT)
# Endings that only the engine knows of.
ENGINE_ERROR = Cause("engine-error", "The engine failed the task.")
STOPPED = Cause("stopped", "The run ended before the task did.", Action.NONE)
# Time that nothing accounts for. It counts neither as work nor as waiting.
UNRECORDED = Cause("unrecorded", "The pod and its Events are gone.", Action.NONE)

OWN_CAUSES = (PARALLELISM, LOCK, SUSPENDED, RETRYING, NO_POD, ENGINE_ERROR, STOPPED, UNRECORDED)


class State(StrEnum):
    FAILED = "failed"
    WAITING = "waiting"
    STOPPED = "stopped"
    RUNNING = "running"
    SUCCEEDED = "succeeded"

    @property
    def finished(self) -> bool:
        return self not in (State.WAITING, State.RUNNING)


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


class Account(Struct, frozen=True, kw_only=True):
    """A run as its engine sees it. Pods that no step names become tasks of their own."""

    state: State
    steps: Sequence[Step]
    ended: float | None = None
    message: str = ""
    # What could not be read.
    notes: Sequence[str] = ()


class Stored(Fields, frozen=True):
    """Base of the struct that an engine's resource is decoded into."""

    metadata: Metadata


class _Amounts(Fields, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class Quota(Stored, frozen=True):
    status: _Amounts = field(default_factory=_Amounts)


class Surroundings(Struct, frozen=True):
    """What the cluster holds beside the run's own resource."""

    pods: Sequence[Pod]
    # The Runner's records that the run owns: the key of each, by name.
    records: Mapping[str, str]
    quotas: Sequence[Quota]
    # The cause behind a message of the engine, if it quotes Kubernetes.
    diagnose_text: Callable[[str], Diagnosis | None]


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


_VERDICT = re.compile(rf"{MESSAGE_PREFIX}([a-z][a-z0-9-]{{0,62}}): (.*)", re.DOTALL)
_EVENT_TAIL = re.compile(r" (Waiting until \S+|bide (replaced|leaves|would) [^.]*\.)$")


def cause_named(name: str) -> Cause:
    """A plugin's cause is known here only by its name."""
    return causes.CAUSES.get(name) or Cause(name, "")


def read_verdict(message: str) -> Diagnosis | None:
    """The reverse of `Verdict.message`. Its evidence and its hint cannot be told apart."""
    if not (found := _VERDICT.match(message)):
        return None
    return Diagnosis(cause_named(found[1]), _EVENT_TAIL.sub("", found[2]))
