"""The server that every task's body calls, and the record that it keeps of them.

A body is one HTTP request. It lasts as long as the reply is held back, and fails if the reply is
an error. So a fault can see each body start, and decide how it ends, without changing the workflow.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.survival.shapes import step_of
from tests.lab.cluster import Lab
from tests.lab.servers import http

_WORK_SECONDS = 2.0


class Fate(StrEnum):
    UNDECIDED = "undecided"
    SUCCEEDED = "succeeded"
    BUG = "bug"
    EVICTED = "evicted"
    # It ran well, but an outage kept Argo's executor from saying so.
    UNREPORTED = "unreported"


@dataclass
class Body:
    """One run of one task's code."""

    run: str
    key: str
    pod: str
    began: float
    fate: Fate = Fate.UNDECIDED

    @property
    def step(self) -> str:
        return step_of(self.key)


class Bodies:
    """Answers `URL/RUN/KEY/POD`. Each hook may hold the body up, or decide its fate."""

    def __init__(self, lab: Lab) -> None:
        self.hooks: list[Callable[[Body], None]] = []
        self._all: list[Body] = []
        self.url = f"http://{lab.host}:{lab.listen(http(self._answer)).port}"

    def all(self) -> list[Body]:
        return self._all[:]

    def _answer(self, path: str) -> tuple[int, dict[str, str]]:
        run, key, pod = path.strip("/").split("/")
        self._all.append(body := Body(run, key, pod, time.time()))
        for hook in self.hooks:
            if body.fate is Fate.UNDECIDED:
                hook(body)
        if body.fate is Fate.UNDECIDED:
            time.sleep(_WORK_SECONDS)
            body.fate = Fate.SUCCEEDED
        return (200 if body.fate is Fate.SUCCEEDED else 500), {}


def script(url: str) -> str:
    """A body for busybox's shell. Like most programs, it ends when it is told to."""
    return f'trap "exit 143" TERM; wget -q -O /dev/null "{url}/$(hostname)" & wait $!'


def between(before: str, body: str, after: str) -> str:
    """A body with further commands around it, which ends with the body's own exit code."""
    return f"{before}; {body}; code=$?; {after}; exit $code"
