"""Brings each attempt of one namespace forward, one step at a time, while this replica leads.

What keeps a task from running twice:

- A pod's name comes from its record and generation, and the generation goes up only once the pod
  has ended.
- Each create follows a compare-and-swap on the record, so a stale copy never leads to one.
- A create that may have been sent before is preceded by a GET.
- The result is stored before the pod is deleted.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar

import msgspec
from msgspec.structs import replace

from bide.control.lease import Lease
from bide.control.quotas import RUNNER_LEASE
from bide.control.ratelimit import Cap
from bide.control.recorder import Reporter
from bide.control.server import Server
from bide.control.workqueue import Agenda
from bide.kube import ApiError, core_path
from bide.kube.backoff import pause_after
from bide.runner.attempt import Attempt, Phase, RunnerError
from bide.runner.judgement import Judgement, timed_out, vanished
from bide.runner.keeping import Keeper
from bide.runner.launcher import Launcher
from bide.runner.logs import read_log_tail
from bide.runner.metering import count_change, present
from bide.runner.pods import Pods
from bide.runner.record import Record, State, aborted
from bide.runner.store import Store
from bide.runner.work import Work
from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.objects import Pod

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 16
# How often to ask for a pod that the watch does not show.
_LOOK_UP_EVERY = 5.0
# Most pods are past their first states by then, which spares the record a write or two.
_SETTLE = 0.5
_ASK_AGAIN = 3.0
_ROUTINE = {name for name, cause in causes.CAUSES.items() if cause.routine}

# Says whether an attempt's next pod is wanted now.
Check = Callable[[Attempt], Awaitable[bool]]
# The name of the attempt that the present task is launching.
_LAUNCHING: ContextVar[str] = ContextVar("launching")


class Reconciler:
    def __init__(self, server: Server, namespace: str, checks: Sequence[Check] = ()) -> None:
        client = server.client
        self.ready = asyncio.Event()
        self._server, self._namespace = server, namespace
        self._checks, self._now = checks, client.clock.now
        self._agenda = Agenda(self._now)
        self.store = Store(client, namespace, self._agenda.add)
        self._pods = Pods(client, namespace, self._on_pod, self._agenda.add)
        self._reporter = Reporter(client, namespace)
        self._judgement = Judgement(server.plugins, server.site, self._complain)
        self._launcher = Launcher(
            server,
            namespace,
            self.store,
            self._agenda,
            self._judgement,
            self._save,
            self._may_create,
        )
        self._lease = Lease(client, namespace, RUNNER_LEASE, self._look_at_all)
        self._keeper = Keeper(server, namespace, self._agenda.add, lambda: self._lease.held)
        if server.gate_address:
            self._lease.identity += f"@{server.gate_address}"
        self._informers = (
            self.store.informer,
            *self._pods.informers,
            *self._launcher.quotas.informers,
        )
        self._work: dict[str, Work] = {}
        # The attempts that are in a step, and whether each has changed since the step began.
        self._busy: dict[str, bool] = {}
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._log_reads = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._cap, self._cap_notice = Cap(server.actions_per_minute), Cap(1)
        self._meter = meter = server.meters.of("runner", namespace)
        meter.follow(self.ready, self._informers, self._lease)
        meter.present = lambda: present(meter, self.store.records.values())

    async def run(self) -> None:
        loops = (self.store.informer, *self._pods.informers, self._launcher.quotas, self._reporter)
        async with asyncio.TaskGroup() as tasks:
            for loop in (*loops, self._keeper, self._lease):
                tasks.create_task(loop.run())
            tasks.create_task(self._tidy())
            await self._lease.contested.wait()
            while True:
                while behind := [each for each in self._informers if not each.current.is_set()]:
                    await behind[0].current.wait()
                self.ready.set()
                for name in sorted(self._agenda.take(), key=self._submitted):
                    if name in self._busy:
                        self._busy[name] = True
                    elif self._lease.held:
                        self._busy[name] = False
                        tasks.create_task(self._look_at(name))
                    else:
                        self._close(name)
                await self._agenda.wait()

    def view(self, record: Record) -> Attempt:
        """The attempt. The leader knows its place in line better than the record does."""
        work = None if record.state.phase.finished else self._work.get(record.metadata.name)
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

    def _look_at_all(self) -> None:
        for work in self._work.values():
            work.unsure = True  # another leader may have come between
        for name in (*self.store.records, *self._pods.by_record):
            self._agenda.add(name)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(5)
            self._judgement.shared.forget_stale(self._now())
            if not self._lease.held:  # a former leader must not hold places in the shared queue
                for name in self._work:
                    self._agenda.add(name)

    def _close(self, name: str) -> None:
        self._agenda.forget(name)
        if work := self._work.pop(name, None):
            self._launcher.leave(work)

    def _on_pod(self, name: str, pod: Pod, gone: bool) -> None:
        record, work = self.store.records.get(name), self._work.get(name)
        if gone:
            self._server.reaper.seen_gone(pod.metadata.uid)
            self._keeper.forget(name)
        elif work:
            self._launcher.observe(pod)
        if record and work and record.generation_of(pod) == record.state.generation:
            # A pod also leaves the watch when somebody takes its label off.
            work.pod, work.gone = pod, gone and pod.metadata.deletion_timestamp is not None
        self._agenda.add(name)

    async def _may_write(self) -> bool:
        await self.store.quiet()
        return self._lease.held

    async def _may_create(self) -> bool:
        """The launcher's `may_write`. Its last call before a create is put to the checks."""
        name = _LAUNCHING.get()
        if not await self._may_write() or not (record := self.store.records.get(name)):
            return False
        for is_wanted in self._checks if record.state.sent else ():
            if not await is_wanted(record.attempt()):
                self._work[name].unwanted = True
                return False
        record = self.store.records.get(name)
        return bool(record and not record.state.phase.finished and self._lease.held)

    async def _launch(self, record: Record, work: Work) -> None:
        name = record.metadata.name
        _LAUNCHING.set(name)
        await self._launcher.launch(record, work)
        if work.unwanted:
            self._launcher.leave(work)
            work.unwanted, work.not_before = False, self._now() + _ASK_AGAIN
            self._agenda.add_at(name, work.not_before)

    async def _look_at(self, name: str) -> None:
        try:
            await self._step(name)
        except ApiError as error:
            self.store.heed(error)
            failures, pause = 16, 30.0
            if work := self._work.get(name):
                failures = work.failures = work.failures + 1
            if error.can_clear:
                pause = pause_after(error, failures, longest=5)
            else:
                self._say(
                    name, None, "Refused", f"the API server refuses what bide must do: {error}"
                )
            self._agenda.add_at(name, self._now() + pause)
        except RunnerError:
            self._close(name)  # its record cannot be read, which the store has reported
        except Exception:  # a record can be edited into any shape, and others are waiting
            log.exception("cannot bring attempt %s/%s forward", self._namespace, name)
            self._close(name)
        finally:
            if self._busy.pop(name):
                self._agenda.add(name)

    async def _step(self, name: str) -> None:
        record, strays = await self._sweep(name)
        work = self._work.get(name)
        if not record or record.state.phase.finished:
            watched = self._pods.by_record.get(name, {})  # those have been swept
            if work and work.pod and not work.gone and work.pod.metadata.uid not in watched:
                self._remove(name, work.pod)
            self._close(name)
            return
        if not work or work.record_uid != record.metadata.uid:
            self._close(name)
            work = self._work[name] = Work(record.metadata.uid)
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
        elif now < work.not_before:
            self._agenda.add_at(name, work.not_before)
        elif strays:
            taken = Diagnosis(
                causes.NAME_TAKEN, "a pod of an earlier run of this key is still there"
            )
            await self._save(record, self._judgement.without_pod(record, taken, now))
        else:
            await self._launch(record, work)

    async def _sweep(self, name: str) -> tuple[Record | None, bool]:
        """Delete the pods that are done with. Returns the record, and whether any is another's."""
        record, pods = self.store.records.get(name), self._pods.of(name)
        strays = [pod for pod in pods if not record or record.generation_of(pod) is None]
        if any(not self._server.reaper.is_removing(pod.metadata.uid) for pod in strays):
            async with self._calls:
                record = await self.store.read(name)  # the watch on records may be behind
            self._busy[name] = True  # look again, at whatever has come meanwhile
        for pod in pods:
            if not (record and self._stays(record, pod)):
                self._remove(name, pod)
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
            self._agenda.add_at(name, due)

    async def _read_pod(self, record: Record) -> Pod | None:
        try:
            body = await self._server.client.get(
                core_path("pods", self._namespace, record.pod_name)
            )
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        pod = msgspec.json.decode(body, type=Pod)
        owners = [owner.uid for owner in pod.metadata.owner_references]
        ours = record.metadata.uid in owners or pod.metadata.uid == record.state.pod_uid
        return pod if ours else None

    async def _follow(self, record: Record, work: Work) -> None:
        name = record.metadata.name
        async with self._calls:  # judged only now, so that a backlog skips the states between
            pod, now, old = work.pod, self._now(), record.state
            if not pod or self.store.records.get(name) is not record:
                return
            events = self._pods.events.about(pod.metadata.uid)
            state = self._judgement.with_pod(record, pod, events, gone=work.gone, now=now)
            live = not (work.gone or pod.finished or pod.metadata.deletion_timestamp)
            ends = state.phase is Phase.FAILED and state.exit_code is None
            if (
                live
                and (ends or (state.leaving and not old.leaving))
                and not self._admit(name, pod)
            ):
                state = old
            state = timed_out(record, state, now)
            failed = state.phase is Phase.FAILED and not work.gone
            passing = state.phase is Phase.STARTING and state.verdict.cause in _ROUTINE
            if passing and now < work.looked_up + _SETTLE:
                self._agenda.add_at(name, work.looked_up + _SETTLE)
            elif not failed and await self._save(record, state, pod) and live and state.leaving:
                self._remove(name, pod, only_unchanged=True)
        if failed:
            await self._save_failure(record, replace(state, failed_at=now), pod)

    async def _save_failure(self, record: Record, state: State, pod: Pod) -> None:
        """Logs are read in turns of their own, so that a silent node delays no other call."""
        async with self._log_reads:
            tail = await read_log_tail(self._server.client, pod, record.request.main_container)
        async with self._calls:
            await self._save(record, replace(state, log_tail=tail), pod)

    def _admit(self, name: str, pod: Pod) -> bool:
        """Take a place under the cap on ending and replacing pods, or arrange to ask again."""
        if self._cap.take(now := self._now()):
            return True
        self._agenda.add_at(name, self._cap.next_free(now) + random.uniform(0, 1))
        if self._cap_notice.take(now):
            text = f"the cap of {self._cap.most} actions a minute is reached, so this pod waits"
            self._say(name, pod, "Capped", text)
        return False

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
        count_change(self._meter, old, state)
        if verdict.action is not Action.NONE and verdict.cause not in _ROUTINE and not state.place:
            self._say(name, pod, verdict.action.title(), verdict.message, verdict.cause)
        return True

    def _ring(self, name: str, when: float) -> None:
        """A deadline that has passed was judged in this step, unless it passed during the step."""
        if when > self._now() - 1:
            self._agenda.add_at(name, max(when, self._now() + 0.05))

    def _remove(self, name: str, pod: Pod, *, only_unchanged: bool = False) -> None:
        reaper = self._server.reaper
        if self._lease.held and not reaper.is_removing(pod.metadata.uid):
            removal = reaper.remove(
                pod.metadata,
                only_unchanged=only_unchanged,
                on_refusal=lambda error: self._say(name, pod, "Refused", f"cannot delete: {error}"),
            )
            if only_unchanged:
                removal.add_done_callback(lambda _: self._agenda.add(name))

    def _complain(self, record: Record, reason: str, text: str) -> None:
        work = self._work.get(record.metadata.name)
        self._say(record.metadata.name, work.pod if work else None, reason, text)

    def _say(self, name: str, pod: Pod | None, reason: str, text: str, topic: str = "") -> None:
        """Write a line of log, and an Event if there is a pod: once for each pod and topic."""
        said = f"{pod.metadata.uid if pod else ''} {reason} {topic}"
        if work := self._work.get(name):
            if said in work.said:
                return
            work.said.add(said)
        text = MESSAGE_PREFIX + text.removeprefix(MESSAGE_PREFIX)
        self._meter.said(reason, text)
        fields = self._meter.fields(reason, text, attempt=name, pod=pod and pod.metadata.name)
        log.info("%s/%s %s: %s", self._namespace, name, reason, text, extra=fields)
        if pod:
            self._reporter.say(pod.metadata, reason, topic, text, warning=reason != "Wait")
