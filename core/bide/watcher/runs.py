"""What the runs of one namespace say of their pods that have not started.

A pod does not show that its engine has given it up, or how many retries its task has left. Only
the run's object does, and that can be a megabyte. So a run is read only while it has a pod that
waits, and again when it has changed. The changes come from a watch of the live runs' metadata,
which is open only while some pod of that engine waits.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from bide.control.server import Server
from bide.control.workqueue import Agenda
from bide.kube import ApiError, ClusterError, Informer
from bide.kube.backoff import pause_after
from bide.verdicts.objects import Fields, Metadata, OwnerReference, Pod
from bide.verdicts.steering import RunKind, Standing, Task

log = logging.getLogger(__name__)

UNKNOWN = Standing()
_DELETED = Standing(given_up="its run has been deleted")

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_AT_ONCE = 4
# A run is read at most once a second, and a large one more seldom.
_LEAST_PAUSE = 1.0
_BYTES_PER_SECOND = 250_000
# A pod is removed only on a reading as recent as this: `argo retry` brings a run back to life.
_FRESH = 3.0
# How often to ask again for a resource that is not installed, or that bide may not read.
_ASK_AGAIN = 30.0
# How long a pod's verdict is held back for a watch that does not connect.
_PATIENCE = 20.0
# Or for how many readings that fail.
_TRIES = 3
# How long the watch stays open after the last pod has stopped waiting.
_IDLE = 120.0


class _Object(Fields, frozen=True):
    metadata: Metadata


@dataclass(slots=True)
class _Run:
    """A run that has pods that wait."""

    name: str
    # By the pod's UID. None until the run has been read, after the pod was first seen.
    standings: dict[str, Standing | None] = field(default_factory=dict)
    # The pods that wait for the next reading, even if it changes nothing.
    to_confirm: set[str] = field(default_factory=set)
    reading: bool = False
    wanted_again: bool = False
    read_at: float = 0.0
    not_before: float = 0.0
    failures: int = 0


class Runs:
    """The runs of every engine, in one namespace.

    `on_change` gets the UID of each followed pod whose standing has changed.
    """

    def __init__(
        self,
        server: Server,
        namespace: str,
        pods: Mapping[str, Pod],
        on_change: Callable[[str], None],
    ) -> None:
        self._followers = {
            kind.engine: _Follower(server, namespace, kind, pods, on_change)
            for kind in server.plugins.hook.bide_run_kind()
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for follower in self._followers.values():
                tasks.create_task(follower.run())

    def follow(self, pod: Pod, task: Task) -> Standing | None:
        """The pod's standing, which is kept current from now on. None until it has been read."""
        follower, owner = self._followers.get(task.engine), pod.metadata.owner
        if follower and owner and follower.kind.made(pod) and _NAME.fullmatch(owner.name):
            return follower.follow(pod.metadata.uid, owner)
        return UNKNOWN

    def confirm(self, pod: Pod, task: Task) -> bool:
        """Whether a followed pod's standing is fresh. If not, `on_change` tells when it is."""
        return self._followers[task.engine].confirm(pod.metadata.uid)

    def lacks_count(self, task: Task, standing: Standing) -> bool:
        """Whether the task's engine counts replaced pods, and the count is not known."""
        follower, attempt = self._followers.get(task.engine), standing.attempt
        counts = follower is not None and follower.kind.counts_attempts
        return counts and (attempt is None or attempt.allowed is None)

    def forget(self, uid: str) -> None:
        for follower in self._followers.values():
            follower.forget(uid)


class _Follower:
    """The runs of one engine."""

    def __init__(
        self,
        server: Server,
        namespace: str,
        kind: RunKind,
        pods: Mapping[str, Pod],
        on_change: Callable[[str], None],
    ) -> None:
        self.kind = kind
        self._server, self._pods, self._notify = server, pods, on_change
        self._now = server.client.clock.now
        self._path = f"/apis/{kind.api_version}/namespaces/{namespace}/{kind.plural}"
        self._runs: dict[str, _Run] = {}
        self._run_of: dict[str, str] = {}  # a pod's UID -> its run's
        self._agenda = Agenda(self._now)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._needed = asyncio.Event()
        self._unreadable = False

    def follow(self, uid: str, owner: OwnerReference) -> Standing | None:
        # By name too, so that a pod with a forged reference cannot have a real run misread.
        key = f"{owner.uid} {owner.name}"
        if self._run_of.get(uid) != key:
            self.forget(uid)
            run = self._runs.setdefault(key, _Run(owner.name))
            self._run_of[uid] = key
            run.standings[uid] = UNKNOWN if self._unreadable else None
            self._agenda.add(key)
            self._needed.set()
        return self._runs[key].standings[uid]

    def confirm(self, uid: str) -> bool:
        run = self._runs[key := self._run_of[uid]]
        if self._now() - run.read_at < _FRESH:
            return True
        run.to_confirm.add(uid)
        self._agenda.add(key)
        return False

    def forget(self, uid: str) -> None:
        if key := self._run_of.pop(uid, None):
            standings = self._runs[key].standings
            del standings[uid]
            if not standings:
                del self._runs[key]
                self._agenda.forget(key)

    async def run(self) -> None:
        while True:
            await self._needed.wait()
            try:
                await self._follow_until_idle()
            except* ClusterError as errors:
                self._do_without(errors.exceptions[0])
            if self._unreadable:
                await asyncio.sleep(_ASK_AGAIN)
            if not self._runs:
                self._needed.clear()

    async def _follow_until_idle(self) -> None:
        live = Informer(
            self._server.client,
            self._path,
            _Object,
            on_change=self._on_change,
            on_recovery=self._read_all,
            query={"labelSelector": self.kind.live},
            metadata_only=True,
        )
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(live.run())
            await self._connect(live.current)
            self._read_all()
            while await self._has_work():
                for key in self._agenda.take():
                    if (run := self._runs.get(key)) and self._is_due(key, run):
                        run.reading = True
                        tasks.create_task(self._read(key, run))
            watching.cancel()

    async def _connect(self, connected: asyncio.Event) -> None:
        """Wait for the watch. From then on, no change that follows a reading is missed."""
        try:
            await asyncio.wait_for(connected.wait(), _PATIENCE)
        except TimeoutError as error:
            self._do_without(error)
            await connected.wait()
        self._unreadable = False

    async def _has_work(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_IDLE):
                await self._agenda.wait()
        return bool(self._runs)

    def _is_due(self, key: str, run: _Run) -> bool:
        """Whether the run may be read now. If not, it comes up again when it may."""
        if run.reading:
            run.wanted_again = True
        elif self._now() < run.not_before:
            self._agenda.add_at(key, run.not_before)
        else:
            return True
        return False

    def _on_change(self, old: _Object | None, new: _Object | None) -> None:
        if changed := new or old:
            key = f"{changed.metadata.uid} {changed.metadata.name}"
            if key in self._runs:
                self._agenda.add(key)

    def _read_all(self) -> None:
        for key in self._runs:
            self._agenda.add(key)

    async def _read(self, key: str, run: _Run) -> None:
        try:
            async with self._turns:
                # A pod that comes later may be of a retry, of which this reply knows nothing.
                asked, run.wanted_again = list(run.standings), False
                body = await self._get(run.name)
        except ApiError as error:
            if error.code == 403:
                self._say_what_is_lacking(error)
            run.failures, run.wanted_again = run.failures + 1, True
            pause = pause_after(error, run.failures) if error.can_clear else _ASK_AGAIN
            if run.failures >= _TRIES or not error.can_clear:
                self._settle(run)
        else:
            run.failures, run.read_at = 0, self._now()
            pause = max(_LEAST_PAUSE, len(body or b"") / _BYTES_PER_SECOND)
            self._take_in(key, run, body, [uid for uid in asked if uid in run.standings])
        finally:
            run.reading = False
        run.not_before = self._now() + pause
        if run.wanted_again:
            self._agenda.add(key)

    async def _get(self, name: str) -> bytes | None:
        """The run's object, or None if the API server says that there is none of that name."""
        try:
            return await self._server.client.get(f"{self._path}/{name}")
        except ApiError as error:
            details = error.status.details
            if error.code == 404 and details and details.kind == self.kind.plural:
                return None
            raise

    def _take_in(self, key: str, run: _Run, body: bytes | None, uids: list[str]) -> None:
        try:
            if body and key.startswith(f"{msgspec.json.decode(body, type=_Object).metadata.uid} "):
                pods = [(self._pods[uid], run.standings[uid] or UNKNOWN) for uid in uids]
                found = dict(zip(uids, self.kind.read(body, pods), strict=True))
            else:
                found = dict.fromkeys(uids, _DELETED)
        except Exception as error:  # a tenant can write anything there
            log.debug("cannot make sense of %s/%s: %r", self._path, run.name, error)
            found = dict.fromkeys(uids, UNKNOWN)
        for uid, standing in found.items():
            if standing != run.standings[uid] or uid in run.to_confirm:
                run.to_confirm.discard(uid)
                run.standings[uid] = standing
                self._notify(uid)

    def _do_without(self, error: BaseException) -> None:
        self._unreadable = True
        if isinstance(refusal := error.__cause__, ApiError) and refusal.code == 403:
            self._say_what_is_lacking(refusal)
        for run in self._runs.values():
            self._settle(run)

    def _settle(self, run: _Run) -> None:
        """Let the pods that wait for a reading go on without one."""
        for uid, standing in run.standings.items():
            if standing is None:
                run.standings[uid] = UNKNOWN
                self._notify(uid)

    def _say_what_is_lacking(self, error: ApiError) -> None:
        if self.kind.part not in self._server.lacking:
            self._server.lacking.add(self.kind.part)
            log.warning("%s. Until that is granted, %s.", error, self.kind.without)
