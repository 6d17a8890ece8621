"""What the runs of one namespace say of their pods that have not started.

A pod does not show that its engine has given it up, or how many retries its task has left. Only
the run's object does, and that can be a megabyte. So a run is read only while it has a pod that
waits, and again when it has changed. The changes come from a watch of the live runs' metadata,
which is open only while some pod of that engine waits.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import msgspec

from bide.control.controller import Controller, Step
from bide.control.namespace import Namespace
from bide.control.runs import live_runs
from bide.kube import ApiError, api_path
from bide.kube.backoff import pause_after
from bide.kube.decoding import decode
from bide.kube.kinds import PartialObject
from bide.kube.view import Listener, Source
from bide.verdicts.labels import OBJECT_NAME
from bide.verdicts.objects import OwnerReference, Pod
from bide.verdicts.steering import RunKind, Standing, Task

log = logging.getLogger(__name__)

UNKNOWN = Standing()
_DELETED = Standing(given_up="its run has been deleted")

_AT_ONCE = 4
# A run is read at most once a second, and a large one more seldom.
_LEAST_PAUSE = 1.0
_BYTES_PER_SECOND = 250_000
# A pod is removed only on a reading as recent as this: `argo retry` brings a run back to life.
_FRESH = 3.0
# How often to ask again for a run that bide may not read.
_ASK_AGAIN = 30.0
# How long a pod's verdict is held back for a watch that does not connect.
_PATIENCE = 20.0
# Or for how many readings that fail.
_TRIES = 3
# How long the watch stays open after the last pod has stopped waiting.
_IDLE = 120.0


_read_metadata = msgspec.json.Decoder(PartialObject).decode


@dataclass(slots=True)
class _Run:
    """A run that has pods that wait."""

    name: str
    # By the pod's UID. None until the run has been read, after the pod was first seen.
    standings: dict[str, Standing | None] = field(default_factory=dict)
    # The pods that wait for the next reading, even if it changes nothing.
    to_confirm: set[str] = field(default_factory=set)
    read_at: float = 0.0
    not_before: float = 0.0
    failures: int = 0


class Runs:
    """The runs of every engine, in one namespace.

    The Watcher looks again at each followed pod whose standing has changed.
    """

    def __init__(self, watcher: Controller, pods: Mapping[str, Pod]) -> None:
        self._watcher, self._pods = watcher, pods
        self._sources = watcher.namespace.server.shared(live_runs)
        self._followers: dict[str, _Follower] = {}
        # By the pod's UID. Its task is recognised anew when its owner changes, and so is its run.
        self._followed: dict[str, tuple[Task, _Run]] = {}

    def follow(self, pod: Pod, task: Task) -> Standing | None:
        """The pod's standing, which is kept current from now on. None until it has been read."""
        uid = pod.metadata.uid
        if (known := self._followed.get(uid)) and known[0] is task:
            return known[1].standings[uid]
        (kind, source), owner = self._sources.get(task.engine, (None, None)), pod.metadata.owner
        if not (kind and source and owner and kind.made(pod) and OBJECT_NAME.fullmatch(owner.name)):
            return UNKNOWN
        if not (follower := self._followers.get(task.engine)):
            watcher = self._watcher
            follower = _Follower(watcher.namespace, kind, source, self._pods, watcher.work.add)
            self._followers[task.engine] = follower
            watcher.spawn(follower.run())
        run = follower.follow(uid, owner)
        self._followed[uid] = task, run
        return run.standings[uid]

    def confirm(self, pod: Pod, task: Task) -> bool:
        """Whether a followed pod's standing is fresh. If not, the pod comes up when it is."""
        return self._followers[task.engine].confirm(pod.metadata.uid)

    def lacks_count(self, task: Task, standing: Standing) -> bool:
        """Whether the task's engine counts replaced pods, and the count is not known."""
        known, attempt = self._sources.get(task.engine), standing.attempt
        counts = known is not None and known[0].counts_attempts
        return counts and (attempt is None or attempt.allowed is None)

    def forget(self, uid: str) -> None:
        if self._followed.pop(uid, None):
            for follower in self._followers.values():
                follower.unfollow(uid)


class _Follower(Controller):
    """The controller of one engine's runs. A key is a run's UID and name."""

    def __init__(
        self,
        namespace: Namespace,
        kind: RunKind,
        source: Source[PartialObject],
        pods: Mapping[str, Pod],
        on_change: Callable[[str], None],
    ) -> None:
        super().__init__(namespace)
        self._kind, self._pods, self._notify = kind, pods, on_change
        self._now = self.clock.now
        self._live = namespace.view(source)
        self._runs: dict[str, _Run] = {}
        self._run_of: dict[str, str] = {}  # a pod's UID -> its run's key
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._watching = ExitStack()
        # When the watch was opened, if it is open, and whether it has connected since.
        self._opened_at: float | None = None
        self._has_connected = False

    async def run(self) -> None:
        with self._watching:
            await super().run()

    def follow(self, uid: str, owner: OwnerReference) -> _Run:
        # By name too, so that a pod with a forged reference cannot have a real run misread.
        key = f"{owner.uid} {owner.name}"
        if self._run_of.get(uid) != key:
            self.unfollow(uid)
            if not (run := self._runs.get(key)):
                run = self._runs[key] = _Run(owner.name)
            self._run_of[uid] = key
            if self._must_do_without():  # every run is read if the watch connects after all
                run.standings[uid] = UNKNOWN
            else:
                run.standings[uid] = None
                self.work.add(key)
        return self._runs[key]

    def confirm(self, uid: str) -> bool:
        run = self._runs[key := self._run_of[uid]]
        if self._now() - run.read_at < _FRESH:
            return True
        run.to_confirm.add(uid)
        self.work.add(key)
        return False

    def unfollow(self, uid: str) -> None:
        if key := self._run_of.pop(uid, None):
            standings = self._runs[key].standings
            del standings[uid]
            if not standings:
                del self._runs[key]
                self.forget(key)
                self.work.add_after("", _IDLE)

    def reconcile(self, key: str) -> Step | None:
        if not (run := self._runs.get(key)):
            if not self._runs and not key:
                self._watching.close()
                self._opened_at, self._has_connected = None, False
            return None
        if self._opened_at is None:
            self._opened_at = self._now()
            listener = Listener[PartialObject](self._on_change, self._read_all, self._on_watch)
            self._watching.enter_context(self._live.followed_by(listener))
            self._has_connected = self._live.current.is_set()  # the Gate may have opened it
        # Once the watch has connected, no change that follows a reading is missed.
        if self._must_do_without():
            self._settle(run)
        elif not self._has_connected:
            self.work.add_at(key, self._opened_at + _PATIENCE)
        elif self._now() < run.not_before:
            self.work.add_at(key, run.not_before)
        else:
            return partial(self._read, key, run)
        return None

    def _must_do_without(self) -> bool:
        if self._has_connected or self._opened_at is None:
            return False
        if (refusal := self._live.refusal) and refusal.code == 403:
            self._say_what_is_lacking(refusal)
        return bool(refusal) or self._now() >= self._opened_at + _PATIENCE

    def _on_watch(self) -> None:
        if not self._has_connected:
            self._has_connected = self._live.current.is_set()
            self._read_all()

    def _on_change(self, old: PartialObject | None, new: PartialObject | None) -> None:
        if changed := new or old:
            key = f"{changed.metadata.uid} {changed.metadata.name}"
            if key in self._runs:
                self.work.add(key)

    def _read_all(self) -> None:
        for key in self._runs:
            self.work.add(key)

    async def _read(self, key: str, run: _Run) -> None:
        try:
            async with self._turns:
                # A pod that comes later may be of a retry, of which this reply knows nothing.
                asked = list(run.standings)
                body = await self._get(run.name)
        except ApiError as error:
            if error.code == 403:
                self._say_what_is_lacking(error)
            run.failures += 1
            pause = pause_after(error, run.failures) if error.can_clear else _ASK_AGAIN
            if run.failures >= _TRIES or not error.can_clear:
                self._settle(run)
            self.work.add(key)
        else:
            run.failures, run.read_at = 0, self._now()
            pause = max(_LEAST_PAUSE, len(body or b"") / _BYTES_PER_SECOND)
            self._take_in(key, run, body, [uid for uid in asked if uid in run.standings])
        run.not_before = self._now() + pause

    async def _get(self, name: str) -> bytes | None:
        """The run's object, or None if the API server says that there is none of that name."""
        path = api_path(self._kind.api_version, self._kind.plural, self.namespace.name, name)
        try:
            return await self.client.get(path)
        except ApiError as error:
            details = error.status.details
            if error.code == 404 and details and details.kind == self._kind.plural:
                return None
            raise

    def _take_in(self, key: str, run: _Run, body: bytes | None, uids: list[str]) -> None:
        try:
            if body and key.startswith(f"{decode(_read_metadata, body).metadata.uid} "):
                pods = [(self._pods[uid], run.standings[uid] or UNKNOWN) for uid in uids]
                found = dict(zip(uids, self._kind.read(body, pods), strict=True))
            else:
                found = dict.fromkeys(uids, _DELETED)
        except Exception as error:  # a tenant can write anything there
            log.debug("cannot make sense of run %s/%s: %r", self.namespace, run.name, error)
            found = dict.fromkeys(uids, UNKNOWN)
        for uid, standing in found.items():
            if standing != run.standings[uid] or uid in run.to_confirm:
                run.to_confirm.discard(uid)
                run.standings[uid] = standing
                self._notify(uid)

    def _settle(self, run: _Run) -> None:
        """Let the pods that wait for a reading go on without one."""
        for uid, standing in run.standings.items():
            if standing is None:
                run.standings[uid] = UNKNOWN
                self._notify(uid)

    def _say_what_is_lacking(self, error: ApiError) -> None:
        lacking = self.namespace.server.lacking
        if self._kind.part not in lacking:
            lacking.add(self._kind.part)
            log.warning("%s. Until that is granted, %s.", error, self._kind.without)
