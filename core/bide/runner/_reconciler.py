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
import time
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from bide.kube import ApiError, Informer, core_path
from bide.kube.backoff import pause_after
from bide.runner._attempt import Phase, RunnerError
from bide.runner._judgement import Judgement, timed_out, vanished
from bide.runner._record import ATTEMPT_LABEL, Record, State, aborted, record_of
from bide.runner._store import Store
from bide.runtime.agenda import Agenda
from bide.runtime.event_index import EventIndex
from bide.runtime.lease import Lease
from bide.runtime.server import Server
from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.objects import Pod

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Work:
    uid: str
    pod: Pod | None = None
    gone: bool = False
    failures: int = 0
    not_before: float = 0.0
    said: set[str] = field(default_factory=set)


class Reconciler:
    def __init__(self, server: Server, namespace: str) -> None:
        client = server.client
        self.ready = asyncio.Event()
        self._server, self._namespace = server, namespace
        self._agenda = Agenda()
        self.store = Store(client, namespace, self._agenda.add)
        self._work: dict[str, _Work] = {}
        self._busy: dict[str, bool] = {}
        self._by_record: dict[str, dict[str, Pod]] = {}
        self._events = EventIndex(client, namespace, self._on_event)
        query = {"labelSelector": ATTEMPT_LABEL}
        self._pods = Informer(
            client, core_path("pods", namespace), Pod, on_change=self._on_pod, query=query
        )
        self._informers = (self.store.informer, self._pods, self._events.informer)
        self._lease = Lease(client, namespace, "bide-runner", self._look_at_all)
        self._judgement = Judgement(server.plugins, server.site, lambda r, t: log.error("%s", t))
        self._turns = asyncio.Semaphore(16)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in (*self._informers, self._lease):
                tasks.create_task(loop.run())
            await self._lease.contested.wait()
            while True:
                while behind := [each for each in self._informers if not each.current.is_set()]:
                    await behind[0].current.wait()
                self.ready.set()
                for name in self._agenda.take():
                    if name in self._busy:
                        self._busy[name] = True
                    elif self._lease.held:
                        self._busy[name] = False
                        tasks.create_task(self._look_at(name))
                await self._agenda.wait()

    def _look_at_all(self) -> None:
        for name in (*self.store.records, *self._by_record):
            self._agenda.add(name)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (name := record_of(old)):
            self._by_record.get(name, {}).pop(old.metadata.uid, None)
            if not self._by_record.get(name):
                self._by_record.pop(name, None)
            if not new:
                self._server.reaper.seen_gone(old.metadata.uid)
                work = self._work.get(name)
                if work and (not work.pod or work.pod.metadata.uid == old.metadata.uid):
                    work.pod, work.gone = old, True
            self._agenda.add(name)
        if new and (name := record_of(new)):
            self._by_record.setdefault(name, {})[new.metadata.uid] = new
            self._agenda.add(name)

    def _on_event(self, uid: str) -> None:
        if (pod := self._pods.objects.get(uid)) and (name := record_of(pod)):
            self._agenda.add(name)

    async def _look_at(self, name: str) -> None:
        try:
            async with self._turns:
                if self._lease.held:
                    await self._step(name)
        except ApiError as error:
            self._agenda.add_at(name, time.time() + pause_after(error, 4))
        except RunnerError:
            pass
        except Exception:
            log.exception("cannot bring attempt %s/%s forward", self._namespace, name)
        finally:
            if self._busy.pop(name):
                self._agenda.add(name)

    async def _step(self, name: str) -> None:
        record, pods = self.store.records.get(name), list(self._by_record.get(name, {}).values())
        if pods and (not record or any(record.generation_of(pod) is None for pod in pods)):
            record = await self.store.read(name)
        for pod in pods:
            number = record.generation_of(pod) if record else None
            over = not record or record.state.phase.finished
            if number is None or over or (record and number < record.state.generation):
                self._remove(name, pod)
        if not record or record.state.phase.finished:
            self._work.pop(name, None)
            return
        work, now = self._work.get(name), time.time()
        if not work or work.uid != record.metadata.uid:
            work = self._work[name] = _Work(record.metadata.uid)
        if record.metadata.deletion_timestamp:
            await self.store.write(record, aborted(record.state, "its record is being deleted"))
            return
        if work.pod and record.generation_of(work.pod) != record.state.generation:
            work.pod, work.gone = None, False
        for pod in pods:
            if record.generation_of(pod) == record.state.generation and not work.gone:
                work.pod = pod
        if not work.pod and record.state.sent and now >= work.not_before:
            try:
                path = core_path("pods", self._namespace, record.pod_name)
                pod = msgspec.json.decode(await self._server.client.get(path), type=Pod)
                work.pod = pod if record.generation_of(pod) is not None else None
            except ApiError as error:
                if error.code != 404:
                    raise
            if not work.pod and record.state.pod_uid:
                work.pod, work.gone = vanished(record), True
                await self._follow(record, work, work.pod, now)
                return
        if work.pod:
            await self._follow(record, work, work.pod, now)
        elif (state := timed_out(record, record.state, now)).phase.finished:
            await self._store(record, state)
        elif now < work.not_before:
            self._agenda.add_at(name, work.not_before)
        elif any(not pod.finished for pod in pods):
            taken = Diagnosis(causes.NAME_TAKEN, "an earlier pod of this task has yet to end")
            await self._store(record, self._judgement.without_pod(record, taken, now))
        else:
            await self._create(record, work)

    async def _follow(self, record: Record, work: _Work, pod: Pod, now: float) -> None:
        events = self._events.about(pod.metadata.uid)
        state = self._judgement.with_pod(record, pod, events, gone=work.gone, now=now)
        if await self._store(record, timed_out(record, state, now)) and state.leaving:
            self._remove(record.metadata.name, pod, only_unchanged=True)

    async def _create(self, record: Record, work: _Work) -> None:
        if not (sent := await self.store.write(record, replace(record.state, sent=True))):
            return
        try:
            path = core_path("pods", self._namespace)
            reply = await self._server.client.create(path, sent.pod_manifest())
            work.pod = work.pod or msgspec.json.decode(reply, type=Pod)
        except ApiError as error:
            work.failures += 1
            work.not_before = time.time() + pause_after(error, work.failures)
            diagnosis = self._judgement.diagnose(sent, Observation(refusal=error.status))
            await self._store(sent, self._judgement.without_pod(sent, diagnosis, time.time()))

    async def _store(self, record: Record, state: State) -> bool:
        name, request = record.metadata.name, record.request
        if state.phase in (Phase.QUEUED, Phase.STARTING, Phase.RUNNING):
            if request.timeout:
                self._agenda.add_at(name, request.submitted + request.timeout)
            if state.verdict.deadline and state.verdict.deadline > time.time():
                self._agenda.add_at(name, state.verdict.deadline)
        old = record.state
        if (
            state == replace(old, verdict=state.verdict)
            and state.verdict.cause == old.verdict.cause
        ):
            return True
        return bool(await self.store.write(record, state))

    def _remove(self, name: str, pod: Pod, *, only_unchanged: bool = False) -> None:
        if not self._server.reaper.is_removing(pod.metadata.uid):
            removal = self._server.reaper.remove(pod.metadata, only_unchanged=only_unchanged)
            if only_unchanged:
                removal.add_done_callback(lambda _: self._agenda.add(name))
