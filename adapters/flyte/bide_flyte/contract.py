"""What a `Bide` task, its pod and the connector tell one another.

The three are installed at different times, and Flyte keeps a registered task for ever. So
nothing here may change its meaning.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

TASK_TYPE = "bide"
# The field of the task template's `custom` that holds the policy, as versioned JSON.
POLICY_FIELD = "policy"
# The command of the container that runs the user's function names this.
RESOLVER = "bide_flyte.in_pod.resolver"
# The annotation that names that container, as on Flyte's own pods.
PRIMARY_ANNOTATION = "primary_container_name"
# The cause of a pod that ended with a `Report` of the kind `SYSTEM`.
SYSTEM_ERROR = "flytekit-system-error"
# Only the connector sets these: where the pod writes its `Report`, and how much the kubelet keeps.
REPORT_PATH = "BIDE_REPORT_PATH"
REPORT_BYTES = "BIDE_REPORT_BYTES"

# In an error's text, what stands before the end of the container's log.
LAST_WORDS = "\nThe container's last words:\n"

_HEADER = "flytekit-error/1 "
_GAP = b"\n    [... cut to fit; the whole text is in the attempt's error.pb ...]\n"


class ErrorKind(StrEnum):
    """The kind of an error that flytekit caught, which says who pays for a retry."""

    FINAL = "final"
    RECOVERABLE = "recoverable"  # from the task's own retries
    SYSTEM = "system"  # from the platform's budget


@dataclass(frozen=True)
class Report:
    """An error that flytekit caught, as the container's termination message."""

    kind: ErrorKind
    text: str

    def encode(self, room: int) -> bytes:
        """A text that is too long loses its middle: a traceback ends with the exception."""
        head, text = f"{_HEADER}{self.kind}\n".encode(), self.text.encode()
        if len(head) + len(text) > room:
            kept = max(room - len(head) - len(_GAP), 0)
            start, end = text[: kept // 2], text[len(text) - kept // 2 :]
            text = (start + _GAP + end).decode(errors="ignore").encode()
        return head + text

    @classmethod
    def decode(cls, message: str) -> Self | None:
        """None for any other termination message."""
        if not message.startswith(_HEADER):
            return None
        kind, _, text = message.removeprefix(_HEADER).partition("\n")
        return cls(ErrorKind(kind), text) if kind in tuple(ErrorKind) else None
