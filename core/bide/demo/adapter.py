"""The adapter through which the Watcher steers the stand-in engine."""

import math
from collections.abc import Callable

from bide.demo.engine import FLYTE
from bide.demo.jobs import JOB_LABEL
from bide.plugins import hookimpl
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod
from bide.verdicts.steering import Replacement, Step, Task, show_message, stop_by_deadline

_MARGIN = FLYTE.pull_patience * 0.4


class Adapter:
    """`patience_left` gives the seconds until the engine gives up on a pod's pull."""

    def __init__(self, patience_left: Callable[[Pod], float]) -> None:
        self._patience_left = patience_left

    @hookimpl
    def bide_recognise(self, pod: Pod) -> Task | None:
        name = pod.metadata.labels.get(JOB_LABEL)
        return Task("demo", name, main=("main",)) if name else None

    @hookimpl
    def bide_end(self, pod: Pod, mark: Mark) -> Step | None:
        if pod.finished:
            return show_message(pod, mark.verdict.message)
        return None if pod.spec.active_deadline_seconds else stop_by_deadline()

    @hookimpl
    def bide_replace(self, pod: Pod, now: float) -> Replacement | None:
        if math.isinf(left := self._patience_left(pod)):
            return None
        return Replacement(now + left - _MARGIN, FLYTE.losses, grace_seconds=0)
