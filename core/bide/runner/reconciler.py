"""The controller that brings each attempt of one namespace forward, one step at a time.

What keeps a task from running twice:

- A pod's name comes from its record and generation, and the generation goes up only once the pod
  has ended.
- Each create follows a compare-and-swap on the record, so a stale copy never leads to one.
- A create that may have been sent before is preceded by a GET.
- The result is stored before the pod is deleted.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.capacity.fit import NO_FACTS
from bide.control.controller import Controller, Step
from bide.control.leader import RUNNER_LEASE
from bide.control.namespace import Namespace
from bide.control.quotas import LIMIT_RANGES, QUOTAS
from bide.kube import ApiError, core_path
from bide.kube.decoding import decode
from bide.runner.attempt import Attempt, Phase, RunnerError
from bide.runner.keeping import Keeper
from bide.runner.launcher import Launcher
from bide.runner.logs import read_log_tail
from bide.runner.pods import RunnerPods
from bide.runner.record import Record, State, aborted
from bide.runner.remedies import Remedies
from bide.runner.states import ROUTINE, States, timed_out, vanished
from bide.runner.store import RECORDS, RecordStore
from bide.runner.work import Work
from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.objects import Pod
from bide.verdicts.transitions import Kind, Transition

_CALLS_AT_ONCE = 16
# How often to ask for a pod that the watch does not show.
_LOOK_UP_EVERY = 5.0
# Most pods are past their first states by then, which spares the record a write or two.
_SETTLE = 0.5
_ASK_AGAIN = 3.0

_read_pod = msgspec.json.Decoder(Pod).decode

# Says whether an attempt's next pod is wanted now.
Check = Callable[[Attempt], Awaitable[bool]]
# The name of the attempt that the present task is launching.
_LAUNCHING: ContextVar[str] = ContextVar("launching")


class Reconciler(Controller):
    """The Runner's controller in one namespace. Its keys are the names of the records."""

    def __init__(self, namespace: Namespace, checks: Sequence[Check] = ()) -> None:
        super().__init__(namespace, "runner", RUNNER_LEASE)
        server, name = namespace.server, namespace.name
        self._reaper, self._checks, self._now = server.reaper, checks, self.clock.now
        self._remedies = Remedies(namespace)
        self.store = RecordStore(
            self.client, name, self._on_record, partial(server.passed_over, name)
        )
        # For the calls that users of the Runner make. A turn is held through a pause.
        self.user_calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self.watch(RECORDS, self.store.on_change)
        self.watch(QUOTAS)
        self.watch(LIMIT_RANGES)
        self._pods = RunnerPods(self, self._on_pod)
        self._states = States(namespace.judge, self._remedies, self.tell, self._ring)
        self._launcher = Launcher(
            self, self.store, self._states, self._save, self._may_create, self._remedies
        )
        self._keeper = Keeper(self)
        self._notes: dict[str, Work] = {}
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._log_reads = asyncio.Semaphore(_CALLS_AT_ONCE)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [self._launcher.quotas.run(), self._keeper.run()]

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self.store.wake_listeners()

    def reconcile(self, key: str) -> Step:
        return partial(self._look_at, key)

    def in_order(self, keys: list[str]) -> list[str]:
        return sorted(keys, key=self._submitted)

    def on_lead(self) -> None:
        for name, work in list(self._notes.items()):
            work.unsure = True  # another leader may have come between
            if not self.leads and not self.is_busy(name):
                self._close(name)  # a former leader must not hold places in the shared queue
        for name in (*self.store.records, *self._pods.by_record):
            self.work.add(name)

    def tell(self, key: str, transition: Transition, pod: Pod | None = None) -> None:
        """Record the transition, once for each pod, kind and topic."""
        if work := self._notes.get(key):
            pod = pod or (work.pod if transition.kind.problem else None)
            told = (pod.metadata.uid if pod else "", transition.kind, transition.topic)
            if told in work.told:
                return
            work.told.add(told)
        meta = pod.metadata if pod else None
        self.recorder.record(transition, key, meta, attempt=key, pod=meta.name if meta else None)

    def view(self, record: Record) -> Attempt:
        """The attempt. The leader knows its place in line better than the record does."""
        work = None if record.state.phase.finished else self._notes.get(record.metadata.name)
        state = self._launcher.waiting_state(record, work) if work else None
        return (replace(record, state=state) if state and state.place else record).attempt()

    def has_leftovers(self) -> bool:
        """Whether a pod of an attempt that is over has yet to be told to go."""
        return any(
            not pod.metadata.deletion_timestamp and not (record and self._keeper.keeps(record, pod))
            for name, pods in self._pods.by_record.items()
            if not (record := self.store.records.get(name)) or record.state.phase.finished
            for pod in pods.values()
        )

    def _submitted(self, name: str) -> float:
        record = self.store.records.get(name)
        return record.request.submitted if record else 0.0

    def _close(self, name: str) -> None:
        self.forget(name)
        if work := self._notes.pop(name, None):
            self._launcher.leave(work)

    def _on_record(self, name: str) -> None:
        self._remedies.note(name, self.store.records.get(name))
        self.work.add(name)

    def _on_pod(self, name: str, pod: Pod, gone: bool) -> None:
        record, work = self.store.records.get(name), self._notes.get(name)
        if gone:
            self._reaper.seen_gone(pod.metadata.uid)
            self._keeper.forget(name)
        elif work:
            self._launcher.observe(pod)
        if record and work and record.generation_of(pod) == record.state.generation:
            # A pod also leaves the watch when somebody takes its label off.
            work.pod, work.gone = pod, gone and pod.metadata.deletion_timestamp is not None
        self.work.add(name)

    async def _may_write(self) -> bool:
        await self.store.quiet()
        return await self.may_write()

    async def _may_create(self) -> bool:
        """The launcher's `may_write`. Its last call before a create is put to the checks."""
        name = _LAUNCHING.get()
        if not await self._may_write() or not (record := self.store.records.get(name)):
            return False
        for is_wanted in self._checks if record.state.sent else ():
            if not await is_wanted(record.attempt()):
                self._notes[name].unwanted = True
                return False
        record = self.store.records.get(name)
        return bool(record and not record.state.phase.finished and await self.may_write())

    async def _launch(self, record: Record, work: Work) -> None:
        name = record.metadata.name
        _LAUNCHING.set(name)
        await self._launcher.launch(record, work)
        if work.unwanted:
            self._launcher.leave(work)
            work.unwanted, work.not_before = False, self._now() + _ASK_AGAIN
            self.work.add_at(name, work.not_before)

    async def _look_at(self, name: str) -> None:
        try:
            await self._step(name)
        except ApiError as error:
            self.store.heed(error)
            raise
        except RunnerError:
            self._close(name)  # its record cannot be read, which the store has reported
        except Exception:
            self._close(name)
            raise
        finally:
            if not self.leads:
                self._close(name)

    async def _step(self, name: str) -> None:
        record, strays = await self._sweep(name)
        work = self._notes.get(name)
        if not record or record.state.phase.finished:
            watched = self._pods.by_record.get(name, {})  # those have been swept
            if work and work.pod and not work.gone and work.pod.metadata.uid not in watched:
                await self._remove(name, work.pod)
            self._close(name)
            return
        if not work or work.record_uid != record.metadata.uid:
            self._close(name)
            work = self._notes[name] = Work(record.metadata.uid)
            self.meter.judged(name, record.state.verdict, counts=False)
        if record.metadata.deletion_timestamp:
            await self._save(record, aborted(record.state, "its record is being deleted"))
            return
        await self._find_pod(record, work)
        now = self._now()
        if record.request.timeout:
            self._ring(name, record.request.submitted + record.request.timeout)
        if work.pod:
            self._launcher.leave(work)
            await self._follow(record, work)
        elif (state := timed_out(record, record.state, now)).phase.finished:
            await self._save(record, state)
        elif now < (not_before := max(work.not_before, record.state.not_before)):
            self.work.add_at(name, not_before)
        elif strays:
            taken = Diagnosis(
                causes.NAME_TAKEN, "a pod of an earlier run of this key is still there"
            )
            await self._save(record, self._states.without_pod(record, taken, now))
        else:
            await self._launch(record, work)

    async def _sweep(self, name: str) -> tuple[Record | None, bool]:
        """Delete the pods that are done with. Returns the record, and whether any is another's."""
        record, pods = self.store.records.get(name), self._pods.of(name)
        strays = [pod for pod in pods if not record or record.generation_of(pod) is None]
        if any(not self._reaper.is_removing(pod.metadata.uid) for pod in strays):
            async with self._calls:
                record = await self.store.read(name)  # the watch on records may be behind
            self.work.add(name)  # look again, at whatever has come meanwhile
        for pod in pods:
            if not (record and self._stays(record, pod)):
                await self._remove(name, pod)
        return record, any(not record or record.generation_of(pod) is None for pod in pods)

    def _stays(self, record: Record, pod: Pod) -> bool:
        if record.state.phase.finished:
            return self._keeper.keeps(record, pod)
        number = record.generation_of(pod)
        return number is not None and number >= record.state.generation

    async def _find_pod(self, record: Record, work: Work) -> None:
        """Bring `work.pod` up to date: from the watch, or else from the server."""
        name, state = record.metadata.name, record.state
        if work.pod and work.pod.metadata.name != record.pod_name:
            work.pod, work.gone, work.unsure = None, False, True
        for pod in self._pods.of(name):
            if record.generation_of(pod) == state.generation:
                work.pod, work.gone = pod, False
                return
        due = work.looked_up + _LOOK_UP_EVERY if work.pod else work.not_before
        if work.gone or not (work.pod or state.pod_uid or (state.sent and work.unsure)):
            return
        if self._now() >= due or (state.pod_uid and not work.pod):
            async with self._calls:
                await self.store.quiet()
                found = await self._read_pod(record)
            work.unsure, work.looked_up, due = False, self._now(), self._now() + _LOOK_UP_EVERY
            if found and not work.gone:
                work.pod = found
            elif work.pod or state.pod_uid:
                work.pod, work.gone = work.pod or vanished(record), True
        if work.pod:
            self.work.add_at(name, due)

    async def _read_pod(self, record: Record) -> Pod | None:
        try:
            body = await self.client.get(core_path("pods", self.namespace.name, record.pod_name))
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        pod = decode(_read_pod, body)
        owners = [owner.uid for owner in pod.metadata.owner_references]
        ours = record.metadata.uid in owners or pod.metadata.uid == record.state.pod_uid
        return pod if ours else None

    async def _follow(self, record: Record, work: Work) -> None:
        name = record.metadata.name
        async with self._calls:  # judged only now, so that a backlog skips the states between
            pod, now, old = work.pod, self._now(), record.state
            if not pod or self.store.records.get(name) is not record:
                return
            if (facts := NO_FACTS if work.gone else self.nodes.facts(name, pod, now)) is None:
                return
            events = self._pods.events.about(pod.metadata.uid)
            state = self._states.with_pod(record, pod, events, gone=work.gone, now=now, nodes=facts)
            live = not (work.gone or pod.finished or pod.metadata.deletion_timestamp)
            ends = state.phase is Phase.FAILED and state.exit_code is None
            if live and (ends or (state.leaving and not old.leaving)) and not self.admit(name):
                state = old
            state = timed_out(record, state, now)
            failed = state.phase is Phase.FAILED and not work.gone
            passing = state.phase is Phase.STARTING and state.verdict.cause in ROUTINE
            if passing and now < work.looked_up + _SETTLE:
                self.work.add_at(name, work.looked_up + _SETTLE)
            elif not failed and await self._save(record, state, pod) and live and state.leaving:
                await self._remove(name, pod, only_unchanged=True)
        if failed:
            await self._save_failure(record, replace(state, failed_at=now), pod)

    async def _save_failure(self, record: Record, state: State, pod: Pod) -> None:
        """Logs are read in turns of their own, so that a silent node delays no other call."""
        async with self._log_reads:
            tail = await read_log_tail(self.client, pod, record.request.main_container)
        async with self._calls:
            await self._save(record, replace(state, log_tail=tail), pod)

    async def _save(self, record: Record, state: State, pod: Pod | None = None) -> bool:
        """Store the state, unless only its wording is new. Returns whether it stands."""
        name, old, verdict = record.metadata.name, record.state, state.verdict
        if verdict.deadline is not None and not state.phase.finished:
            self._ring(name, verdict.deadline)
        same_verdict = (verdict.action, verdict.cause) == (old.verdict.action, old.verdict.cause)
        same_leaving = (state.leaving is None) == (old.leaving is None)
        rest = replace(state, verdict=old.verdict, leaving=old.leaving)
        if same_verdict and same_leaving and rest == old:
            return True
        if not (await self._may_write() and await self.store.write(record, state)):
            return False
        self._count(name, old, state)
        for remedy in old.remedy.transitions() if pod and not old.pod_uid else ():
            self.tell(name, remedy, pod)
        if verdict.action is not Action.NONE and verdict.cause not in ROUTINE and not state.place:
            self.tell(name, Transition.to(verdict), pod)
        return True

    def _ring(self, name: str, when: float) -> None:
        """A deadline that has passed was judged in this step, unless it passed during the step."""
        if when > self._now() - 1:
            self.work.add_at(name, max(when, self._now() + 0.05))

    async def _remove(self, name: str, pod: Pod, *, only_unchanged: bool = False) -> None:
        if not self._reaper.is_removing(pod.metadata.uid) and await self.may_write():
            removal = self._reaper.remove(
                pod.metadata,
                only_unchanged=only_unchanged,
                on_refusal=lambda error: self.tell(
                    name, Transition.plain(Kind.REFUSED, f"cannot delete: {error}"), pod
                ),
            )
            if only_unchanged:
                removal.add_done_callback(lambda _: self.work.add(name))

    def _count(self, name: str, old: State, new: State) -> None:
        """Count what a state that has just been stored says, and the one before did not."""
        self.meter.judged(name, new.verdict)
        if new.generation > old.generation:
            self.meter.acted("replace", new.verdict.cause)
        elif new.phase is Phase.FAILED:
            self.meter.acted("end", new.verdict.cause)
        if new.generation > old.generation and new.verdict.action is Action.RESUBMIT:
            self.meter.saved_a_retry(new.verdict.cause)
