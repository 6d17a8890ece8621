"""The one controller loop: a work queue, a leader, a rate limit, an error boundary and a clock.

A controller serves one namespace. It acts on the present state of a key, and never on a change. It
looks at a key only while it leads and all of its watches are connected, and never twice at once.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

from bide.control.leader import Leader
from bide.control.namespace import Namespace
from bide.control.nodes import NodeQuestions
from bide.control.ratelimit import RateLimit
from bide.control.recorder import Recorder
from bide.control.workqueue import WorkQueue
from bide.kube import ApiError
from bide.kube.backoff import pause_after
from bide.kube.decoding import HasMetadata
from bide.kube.events import POD_EVENTS, EventView
from bide.kube.flag import Flag
from bide.kube.view import Listener, Source, View
from bide.telemetry.meter import Meter
from bide.verdicts.objects import Event, Pod
from bide.verdicts.transitions import Kind, Transition

T = TypeVar("T", bound=HasMetadata)

# One piece of work for a key, which may call the API server.
Step = Callable[[], Awaitable[object]]

_AFTER_REFUSAL = 30.0
# The CPU seconds after which a busy namespace lets the others have a turn.
_SLICE = 0.02


class Controller:
    """The base of every part that works in a namespace. A subclass writes `reconcile`.

    With a `part` it has metrics. With a `lease` it acts only while it leads, unless it observes:
    an observer changes nothing, and must not keep another from leading. `ready` is set once it has
    read the namespace, or has met a `refusal`, after which it keeps trying.
    """

    def __init__(self, namespace: Namespace, part: str = "", lease: str = "") -> None:
        server = namespace.server
        self.namespace, self.client, self.clock = namespace, server.client, server.client.clock
        self.work = WorkQueue(self.clock)
        self.nodes = NodeQuestions(server.nodes, self.work)
        self.ready = Flag()
        # Whether all of its watches are connected, and when they last were, by `clock.monotonic`.
        self.sees, self.last_saw = False, -math.inf
        self.leader: Leader | None = None
        if lease and not namespace.observe:
            self.leader = namespace.leader(lease)
        self.meter = server.meters.of(part, namespace.name) if part else Meter("", "", self.clock)
        self.meter.state = lambda: (self.leads, self.sees)
        self.recorder = Recorder(self.client, self.meter, server.background_turns)
        self.actions = RateLimit(server.actions_per_minute)
        self._watches: list[tuple[View[Any], Listener[Any]]] = []
        self._tasks = asyncio.TaskGroup()
        self._seeing = Flag()
        # The keys that are in a step, and whether each has come up again since that began.
        self._busy: dict[str, bool] = {}
        # By key: the steps that have failed in a row, and when the next may be tried.
        self._failures: dict[str, tuple[int, float]] = {}

    @cached_property
    def _limit_notices(self) -> RateLimit:
        """The limit on saying that the cap is reached, which few namespaces ever need."""
        return RateLimit(1)

    def reconcile(self, key: str) -> Step | None:
        """Look at one key. A step that is returned runs beside those of other keys."""
        raise NotImplementedError

    def loops(self) -> Iterable[Coroutine[Any, Any, None]]:
        """What else is to run for as long as the controller does."""
        return ()

    def on_lead(self) -> None:
        """The lead has been won or lost, and another server may have acted meanwhile."""

    def tell(self, key: str, transition: Transition, pod: Pod | None = None) -> None:
        """Record a transition of this key's task. With its pod, that makes an Event too."""
        self.recorder.record(
            transition, pod.metadata.name if pod else key, pod.metadata if pod else None
        )

    def watch(
        self,
        source: Source[T],
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        on_recovery: Callable[[], None] = lambda: None,
        *,
        compares: bool = True,
    ) -> View[T]:
        """The namespace's view of a collection, which a `Listener` follows once `run` runs."""
        view = self.namespace.view(source)
        self._watches.append((view, Listener(on_change, on_recovery, self._on_state, compares)))
        return view

    def watch_events(self, on_event: Callable[[Event], None]) -> EventView:
        """The namespace's Events about pods. `on_event` hears of each new or repeated one."""
        view = self.watch(POD_EVENTS, lambda old, new: on_event(new) if new else None)
        assert isinstance(view, EventView)
        return view

    @property
    def leads(self) -> bool:
        return self.leader is None or self.leader.leads

    @property
    def refusal(self) -> str:
        """What the API server has never let the controller do, if anything."""
        for view, _ in self._watches:
            if view.refusal:
                return f"cannot watch {view.source.resource} in {self.namespace}: {view.refusal}"
        if self.leader and self.leader.refusal:
            return f"cannot use Lease {self.leader.lock.title}: {self.leader.refusal}"
        return ""

    async def may_write(self) -> bool:
        """Ask this right before each write."""
        return self.leader is None or await self.leader.confirm()

    def start(self, key: str, step: Step) -> None:
        """Run a step for this key. If the API server fails it, the key comes up after a pause."""
        self._busy[key] = False
        self._tasks.create_task(self._see_through(key, step))

    def spawn(self, loop: Coroutine[Any, Any, None]) -> None:
        """Run one more loop, until the controller stops."""
        self._tasks.create_task(loop)

    def is_busy(self, key: str) -> bool:
        return key in self._busy

    def is_resting(self, key: str) -> bool:
        """Whether the key's last step has just failed. It comes up again when the pause is over."""
        not_before = self._failures.get(key, (0, 0.0))[1]
        if resting := self.clock.now() < not_before:
            self.work.add_at(key, not_before)
        return resting

    def admit(self, key: str, limit: RateLimit | None = None) -> bool:
        """Take a place under the limit on actions, or have the key come up when one is free."""
        limit, now = limit or self.actions, self.clock.now()
        if limit.take(now):
            return True
        self.work.add_at(key, limit.next_free(now) + random.uniform(0, 1))
        if self._limit_notices.take(now):
            text = (
                f"the cap of {limit.most} actions a minute in namespace {self.namespace} is "
                "reached, so this pod and others wait their turn."
            )
            self.tell(key, Transition.plain(Kind.CAPPED, text))
        return False

    def refused(self, key: str, error: ApiError) -> None:
        text = f"the API server refuses what bide must do for this pod: {error}"
        self.tell(key, Transition.plain(Kind.REFUSED, text))

    def forget(self, key: str) -> None:
        """Drop all that is kept for a key that is gone."""
        self.work.forget(key)
        self.meter.forget(key)
        self.nodes.forget(key)
        self._failures.pop(key, None)

    async def run(self) -> None:
        """Serve the namespace until cancelled."""
        try:  # an ExitStack would cost 4 KiB for each of thousands of controllers
            with self.leader.followed_by(self._on_leader) if self.leader else nullcontext():
                async with self._tasks:
                    for view, listener in self._watches:
                        view.add_listener(listener)
                    if self.leader:
                        self.spawn(self.leader.run())
                    for loop in self.loops():
                        self.spawn(loop)
                    self._on_state()
                    while True:
                        await self._work_off(await self.work.take())
        finally:
            self.recorder.shut_down()
            self.nodes.shut_down()
            for view, listener in reversed(self._watches):
                view.remove_listener(listener)
            self.meter.forget_all()
            self.work.shut_down()

    async def _work_off(self, keys: list[str]) -> None:
        turn_ends = time.perf_counter() + _SLICE
        for key in self.in_order(keys):
            if time.perf_counter() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.perf_counter() + _SLICE
            while not self.sees:
                await self._seeing.wait()
            if key in self._busy:
                self._busy[key] = True
            elif self.leads:  # a new leader looks at every key, in `on_lead`
                try:
                    if (step := self.reconcile(key)) is not None:
                        self.start(key, step)
                except Exception as error:
                    self._pass_over(key, error)

    def in_order(self, keys: list[str]) -> list[str]:
        """The order in which to look at keys that are due together."""
        return keys

    async def _see_through(self, key: str, step: Step) -> None:
        try:
            await step()
            self._failures.pop(key, None)
        except ApiError as error:
            failures = self._failures.get(key, (0, 0.0))[0] + 1
            pause = pause_after(error, failures, longest=5)
            if not error.can_clear and error.code not in (404, 409):
                pause = _AFTER_REFUSAL
                self.refused(key, error)
            self._failures[key] = (failures, self.clock.now() + pause)
            self.work.add_after(key, pause)
        except Exception as error:
            self._pass_over(key, error)
        finally:
            if self._busy.pop(key):
                self.work.add(key)

    def _pass_over(self, key: str, error: Exception) -> None:
        """An object or a plugin's answer can be of any shape, and other keys are waiting."""
        text = f"the {self.meter.part or 'server'} passes over {key}: {error!r}"
        self.namespace.server.passed_over(self.namespace.name, text, error)

    def _on_leader(self) -> None:
        if not self.leads:
            self.meter.forget_all()
        self.on_lead()
        self._on_state()

    def _on_state(self) -> None:
        if self.sees:
            self.last_saw = self.clock.monotonic()
        self.sees = all(view.current.is_set() for view, _ in self._watches)
        if self.sees:
            self._seeing.set()
        else:
            self._seeing.clear()
        if (self.sees and (not self.leader or self.leader.contested)) or self.refusal:
            self.ready.set()
