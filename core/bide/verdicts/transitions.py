"""Transitions: what has happened to a task, from which Events, logs and metrics are all made."""

from enum import Enum

from msgspec import Struct

from bide.verdicts.decision import MESSAGE_PREFIX, Verdict
from bide.verdicts.diagnosis import Action


class Kind(Enum):
    """A kind of transition, with its Event's reason, and the action or problem that it is."""

    WAIT = "Wait"
    RESUBMIT = "Resubmit"
    FAIL = "Fail"
    VICTIM_ALIVE = "VictimAlive"
    REMEDY = "Remedy"
    CHARGED = "RetryCharged"

    ENDED = "Ended", "end"
    REPLACED = "Replaced", "replace"
    DELETED = "Deleted", "delete"
    DENIED = "Refused", "refuse"
    WOULD_END = "WouldEnd", "would-end"
    WOULD_REPLACE = "WouldReplace", "would-replace"
    WOULD_DELETE = "WouldDelete", "would-delete"
    WOULD_DENY = "WouldRefuse", "would-refuse"

    CAPPED = "Capped", "", "capped"
    REFUSED = "Refused", "", "refused"
    HOOK_FAILED = "HookFailed", "", "hook-failed"
    BAD_POLICY = "BadPolicy", "", "bad-policy"
    NODE_DEAD = "NodeDead", "", "node-dead"

    def __init__(self, reason: str, action: str = "", problem: str = "") -> None:
        self.reason, self.action, self.problem = reason, action, problem


_OF_ACTION = {Action.WAIT: Kind.WAIT, Action.RESUBMIT: Kind.RESUBMIT, Action.FAIL: Kind.FAIL}


class Transition(Struct, frozen=True, gc=False):
    """One thing to tell of a task. It is told once for each pod, kind and `topic`."""

    kind: Kind
    text: str
    cause: str = ""
    topic: str = ""
    # For a remedy, whose name is in `cause`: the node that it avoids.
    node: str = ""

    @classmethod
    def to(cls, verdict: Verdict, more: str = "", topic: str | None = None) -> "Transition":
        """The task has reached this verdict, whose action is not `none`."""
        text, cause = f"{verdict.message} {more}".rstrip(), verdict.cause
        return cls(_OF_ACTION[verdict.action], text, cause, cause if topic is None else topic)

    @classmethod
    def on(cls, verdict: Verdict, kind: Kind, more: str = "") -> "Transition":
        """bide has acted on this verdict, or would have."""
        return cls(kind, f"{verdict.message} {more}".rstrip(), verdict.cause)

    @classmethod
    def plain(cls, kind: Kind, text: str, topic: str = "") -> "Transition":
        """Something has happened that no verdict tells of."""
        return cls(kind, MESSAGE_PREFIX + text, topic=topic)

    @classmethod
    def hook_failed(cls, hook: str, error: Exception) -> "Transition":
        text = f"a plugin's {hook} raised {error!r}, so it is left out for this pod"
        return cls.plain(Kind.HOOK_FAILED, text, hook)
