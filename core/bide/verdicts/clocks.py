"""Grace clocks. Each belongs to one cause and subject, and runs only while that trouble lasts.

Stopping a clock, and not resetting it, keeps two promises. A pod whose trouble keeps changing
does not wait for ever. And a moment's trouble this morning does not fail it at once tonight.
"""

from msgspec import Struct

from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import Pod, epoch


class Clocks(Struct, frozen=True, gc=False):
    """One pod's clocks."""

    # The clock that runs, by `Diagnosis.clock`, and when it would have read zero.
    running: str = ""
    since: float = 0.0
    # What the stopped ones read, in seconds.
    stopped: dict[str, float] = {}
    # When the running clock went on, if it has ever been stopped.
    resumed: float = 0.0

    def after(self, diagnosis: Diagnosis, pod: Pod, now: float) -> "Clocks":
        """The clocks once this has been seen. Progress stops a clock, but a new try does not."""
        cause, name = diagnosis.cause, diagnosis.clock
        if not (self.running if cause.routine else cause.wait):
            return self
        clocks = self._stopped_by_work(pod, now) if self.running else self
        if cause.routine:
            if cause.wait and _tries_again(pod, self.running.partition(" ")[2]):
                return clocks
            return Clocks(stopped=clocks._readings(now))
        if name == clocks.running:
            return clocks
        stopped = clocks._readings(now)
        if name in stopped:
            return Clocks(name, now - stopped.pop(name), stopped, now)
        return Clocks(name, began(diagnosis, pod, now), stopped)

    def start_of(self, diagnosis: Diagnosis, pod: Pod, now: float) -> float:
        """When the trouble began, for `History.since`."""
        return self.after(diagnosis, pod, now).start_of_seen(diagnosis, pod, now)

    def start_of_seen(self, diagnosis: Diagnosis, pod: Pod, now: float) -> float:
        """The same, from the clocks that `after` has given for this diagnosis."""
        return self.since if diagnosis.clock == self.running else began(diagnosis, pod, now)

    def _readings(self, now: float) -> dict[str, float]:
        running = {self.running: max(0.0, now - self.since)} if self.running else {}
        return self.stopped | running

    def _stopped_by_work(self, pod: Pod, now: float) -> "Clocks":
        """The clocks as they would be had somebody seen the pod go to work since they last ran."""
        last = max(self.since, self.resumed)
        starts = [max(start, last) for start, end in _spells_of_work(pod, now) if end > last]
        return Clocks(stopped=self._readings(min(starts))) if starts else self


def began(diagnosis: Diagnosis, pod: Pod, now: float) -> float:
    """The evidence's own time, but not before the pod was made or last worked.

    A node's clock can be wrong, and a repeated Event keeps the time of its first occurrence.
    """
    if (since := diagnosis.since) is None:
        return now
    if (made := epoch(pod.metadata.creation_timestamp) or 0.0) > since:
        since = made
    for _, end in _spells_of_work(pod, now):
        since = max(since, end)
    return since if since < now else now


def _spells_of_work(pod: Pod, now: float) -> list[tuple[float, float]]:
    """The start and end of each init container's run, and of each run before a restart."""
    spells, inits = [], pod.status.init_container_statuses
    for status in inits + pod.status.container_statuses:
        state = status.state
        run = status.last_state.terminated if state.waiting else None
        if state.terminated and not run and status in inits:
            run = state.terminated
        if not run or pod.is_sidecar(status.name):
            continue
        if (end := epoch(run.finished_at)) and end <= now:
            spells.append((epoch(run.started_at) or 0.0, end))
    return spells


def _tries_again(pod: Pod, subject: str) -> bool:
    """Whether the pod has yet to get past its trouble with this subject, such as an image."""
    if any(not waiting.is_routine for _, waiting in pod.waiting()):
        return True
    users = [s for s in pod.statuses if excerpt(pod.container(s.name).image, 300) == subject]
    return bool(subject and users) and not any(status.has_started for status in users)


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
        self._tidied = 0.0

    def report(self, pod: Pod, clock: str, since: float, now: float) -> float:
        """Add one pod's sighting, and give the run's earliest."""
        if now - self._tidied > _SHELF_LIFE:
            self.forget_stale(now)
        cause, _, image = clock.partition(" ")
        reports = self._runs.setdefault(_run(pod), {})
        key = (cause, image, _credentials(pod))
        first, last = reports.get(key, (since, now))
        first = min(first, since) if now - last < _SHELF_LIFE else since
        reports[key] = (first, max(last, now))
        return first

    def has_seen(self, pod: Pod, clock: str, now: float) -> bool:
        """Whether a pod of this run has lately had this trouble, with the same credentials."""
        cause, _, image = clock.partition(" ")
        report = self._runs.get(_run(pod), {}).get((cause, image, _credentials(pod)))
        return report is not None and now - report[1] < _SHELF_LIFE

    def withdraw(self, pod: Pod, image: str) -> None:
        """The image has turned up after all."""
        reports = self._runs.get(_run(pod), {})
        for key in [key for key in reports if key[1:] == (image, _credentials(pod))]:
            del reports[key]

    def knows_run_of(self, pod: Pod) -> bool:
        return bool(self._runs) and _run(pod) in self._runs

    def forget_stale(self, now: float) -> None:
        self._tidied = now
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
