"""Grace clocks. Each belongs to one cause and subject, and runs only while that trouble lasts.

Stopping a clock, and not resetting it, keeps two promises. A pod whose trouble keeps changing
does not wait for ever. And a moment's trouble this morning does not fail it at once tonight.
"""

from msgspec import Struct

from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.objects import Pod, epoch


class Clocks(Struct, frozen=True, gc=False):
    """One pod's clocks."""

    # The clock that runs, by `Diagnosis.clock`, and when it would have read zero.
    running: str = ""
    since: float = 0.0
    # What the stopped ones read, in seconds.
    stopped: dict[str, float] = {}

    def after(self, diagnosis: Diagnosis, pod: Pod, now: float) -> "Clocks":
        """The clocks once this has been seen. Routine progress, like a new try, changes none."""
        name = diagnosis.clock
        if diagnosis.cause.routine or not diagnosis.cause.wait or name == self.running:
            return self
        stopped = dict(self.stopped)
        if self.running:
            stopped[self.running] = max(0.0, now - self.since)
        if name in stopped:
            return Clocks(name, now - stopped.pop(name), stopped)
        return Clocks(name, began(diagnosis, pod, now), stopped)

    def start_of(self, diagnosis: Diagnosis, pod: Pod, now: float) -> float:
        """When the trouble began, for `History.since`."""
        return self.since if diagnosis.clock == self.running else began(diagnosis, pod, now)


def began(diagnosis: Diagnosis, pod: Pod, now: float) -> float:
    """The evidence's own time, kept within the pod's life: a node's clock can be wrong."""
    if diagnosis.since is None:
        return now
    return min(now, max(diagnosis.since, epoch(pod.metadata.creation_timestamp) or 0.0))


_SharedKey = tuple[str, str, tuple[str, ...]]
# A report that no pod has repeated for this long says nothing about the image any more.
_SHELF_LIFE = 600.0


class SharedClocks:
    """When each run first found an image missing, so that a retry does not serve the grace again.

    A time is shared only within one run, cause, image and set of credentials.
    """

    def __init__(self) -> None:
        # run -> (cause, image, credentials) -> (first reported, last reported)
        self._runs: dict[str, dict[_SharedKey, tuple[float, float]]] = {}

    def report(self, pod: Pod, clock: str, since: float, now: float) -> float:
        """Add one pod's sighting, and give the run's earliest."""
        cause, _, image = clock.partition(" ")
        reports = self._runs.setdefault(_run(pod), {})
        key = (cause, image, _credentials(pod))
        first, last = reports.get(key, (since, now))
        first = min(first, since) if now - last < _SHELF_LIFE else since
        reports[key] = (first, max(last, now))
        return first

    def withdraw(self, pod: Pod, image: str) -> None:
        """The image has turned up after all."""
        reports = self._runs.get(_run(pod), {})
        for key in [key for key in reports if key[1:] == (image, _credentials(pod))]:
            del reports[key]

    def knows_run_of(self, pod: Pod) -> bool:
        return _run(pod) in self._runs

    def forget_stale(self, now: float) -> None:
        self._runs = {
            run: reports
            for run, reports in self._runs.items()
            if any(now - last < _SHELF_LIFE for _, last in reports.values())
        }


def _run(pod: Pod) -> str:
    owner = pod.metadata.owner
    return owner.uid if owner else pod.metadata.uid


def _credentials(pod: Pod) -> tuple[str, ...]:
    return (pod.spec.service_account_name, *sorted(s.name for s in pod.spec.image_pull_secrets))
