"""The Runner: runs each submitted pod to its end, once.

One server has one Runner, `Runner.of(server)`, which shares the server's fair queue with the Gate.
A plugin that needs it keeps its `run()` going beside its own work:

    @hookimpl
    async def bide_serve_service(server):
        runner = Runner.of(server)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(runner.run())
            await runner.ready.wait()
            ...
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar

import msgspec

from bide.control.leader import PARTS_ANNOTATION, RUNNER_LEASE, WATCHER_LEASE
from bide.control.namespace import Namespace
from bide.control.server import Server
from bide.kube import ApiError, Client, ClusterError
from bide.kube.backoff import persist
from bide.plugins import installed_plugins
from bide.runner.attempt import Attempt, RunnerError
from bide.runner.reconciler import Check, Reconciler
from bide.runner.record import RECORD_NAME, Record, aborted, name_for
from bide.runner.submission import new_record
from bide.verdicts import causes
from bide.verdicts.labels import MODE_LABEL, PROTECT
from bide.verdicts.policy import Policy, SitePolicy
from bide.verdicts.rules.refusals import diagnose_refusal

T = TypeVar("T")

_DEFAULT_POLICY = Policy()
_LAST_DELETES = 60.0
# A record that the watch has not shown yet may never show, if it is deleted during an outage.
_UNWATCHED_CHECK = 5.0
_CLEARING = (causes.API_UNAVAILABLE, causes.API_THROTTLED, causes.QUOTA_UNSETTLED)


class Runner:
    """The API through which tasks are submitted, read and aborted, on any replica.

    In each namespace, only the leader makes pods. Calls wait through an outage of the API server
    for up to the policy's `api_wait`. Each can be cancelled and made again. `ready` is set once
    every namespace has been read.
    """

    def __init__(self, server: Server) -> None:
        if server.observe:
            raise RunnerError("an observer changes nothing, so it cannot run pods: drop --observe")
        self.ready = asyncio.Event()
        self._server = server
        self._checks: list[Check] = []
        self._make = partial(Reconciler, checks=self._checks)
        self._running = asyncio.Lock()
        if server.all_namespaces:
            server.lease_notes[PARTS_ANNOTATION] = f"{WATCHER_LEASE} {RUNNER_LEASE}"

    @classmethod
    def of(cls, server: Server) -> Self:
        """The server's one Runner. Each of its users may call `run`."""
        return server.shared(cls)

    @classmethod
    @contextlib.asynccontextmanager
    async def start(
        cls,
        namespaces: str | Iterable[str],
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        policy: Policy | None = None,
    ) -> AsyncIterator[Self]:
        """Run a Runner for the length of a block. `policy` lies beneath each task's own.

        Leaving it waits up to a minute for the pods of finished attempts to be deleted,
        but for those that `keep_failed` keeps. Attempts that have not finished by then carry on
        under the next Runner.
        """
        names = (namespaces,) if isinstance(namespaces, str) else tuple(dict.fromkeys(namespaces))
        site = SitePolicy(policy or _DEFAULT_POLICY)
        async with Client.connect(kubeconfig, context) as client:
            server = Server(client, installed_plugins(), names, site)
            runner = cls.of(server)
            try:
                async with asyncio.TaskGroup() as tasks:
                    running = tasks.create_task(runner.run())
                    await runner.ready.wait()
                    for name in names:
                        if refusal := runner._reconciler(name).refusal:
                            raise ClusterError(refusal)
                    yield runner
                    await runner._see_pods_off()
                    running.cancel()
            except BaseExceptionGroup as group:
                error: BaseException = group
                while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                    error = error.exceptions[0]
                raise error from error.__cause__
            finally:
                await server.reaper.close()

    async def _see_pods_off(self) -> None:
        """A result is known before its pod is deleted, and there may be no next Runner."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELETES):
                while any(self._reconciler(name).has_leftovers() for name in self._server.served):
                    await asyncio.sleep(0.05)

    def ask_before_each_pod(self, is_wanted: Check) -> None:
        """Create a pod only right after `await is_wanted(attempt)` is true. Call this before `run`.

        An attempt that is not wanted gives up its turn, and is asked about again until it is
        wanted or aborted.
        """
        self._checks.append(is_wanted)

    async def run(self) -> None:
        """Serve the server's namespaces until cancelled."""
        async with self._running:
            await self._server.served.run_in_each("runner", self._reconciler_in, self.ready)

    async def submit(
        self,
        key: str,
        manifest: Mapping[str, Any],
        *,
        namespace: str,
        policy: Policy = _DEFAULT_POLICY,
        owner: Mapping[str, Any] | None = None,
        claimant: str | None = None,
        main_container: str | None = None,
        timeout: str | timedelta | float | None = None,
        keep_by_default: bool = False,
        retry_of: str | None = None,
    ) -> Attempt:
        """Store a task, and return. A `key` that was submitted before gives that attempt again.

        `manifest` is a Pod, of which the labels, annotations and spec are used. `owner` is an
        ownerReference: the record and its pod go when that object does. Tasks with one `claimant`
        share one turn in the queue; by default, those with one owner do. When `main_container`
        ends, the attempt does, whatever the other containers do. `timeout` runs from now. A failed
        pod stays if a policy gives `keep_failed`, or with `keep_by_default` for that option's
        default. `retry_of` is the key of the task's attempt before, whose remedies carry over.
        """
        store = self._reconciler(namespace).store
        earlier = await self._find(namespace, name_for(retry_of)) if retry_of else None
        body = new_record(
            key,
            manifest,
            namespace=namespace,
            policy=policy,
            owner=owner,
            claimant=claimant,
            main_container=main_container,
            timeout=timeout,
            now=self._server.client.clock.now(),
            keep_by_default=keep_by_default,
            earlier=earlier.state if earlier else None,
        )
        name, sent = body["metadata"]["name"], False

        async def create() -> Record:
            nonlocal sent
            if record := store.records.get(name) or (await store.read(name) if sent else None):
                return record
            sent = True
            try:
                return await store.create(body)
            except ApiError as error:
                # Admission comes before the check of the name, so a full quota hides a duplicate.
                if error.code in (403, 409) and (record := await store.read(name)):
                    return record
                raise

        what = f"store the attempt's record, a ConfigMap in namespace {namespace}"
        return (await self._persist(namespace, what, create, policy)).attempt()

    async def get(self, namespace: str, name: str) -> Attempt | None:
        """The attempt as the watch last showed it, or None if there is no such attempt."""
        record = await self._find(namespace, name)
        return self._reconciler(namespace).view(record) if record else None

    def unfinished(self, namespace: str) -> list[Attempt]:
        """Every attempt that has yet to finish, as its record last showed it."""
        records = self._reconciler(namespace).store.records.values()
        return [record.attempt() for record in records if not record.state.phase.finished]

    async def wait(self, namespace: str, name: str) -> Attempt:
        """Return once the attempt has finished. One whose record is deleted counts as aborted."""
        last = None
        while True:
            store = self._reconciler(namespace).store  # a namespace that starts again has a new one
            with store.listen(name) as changed:
                if not (record := await self._find(namespace, name)):
                    break
                if record.state.phase.finished:
                    return record.attempt()
                last = record
                is_watched = name in store.records and self._reconciler(namespace).sees
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if is_watched else _UNWATCHED_CHECK):
                        await changed.wait()
        if last is None:
            raise RunnerError(f"namespace {namespace} has no attempt {name!r}")
        state = aborted(last.state, "its record was deleted")
        return msgspec.structs.replace(last, state=state).attempt()

    async def abort(self, namespace: str, name: str) -> Attempt | None:
        """End the attempt, unless it has finished. Its pod goes soon after this returns."""
        store = self._reconciler(namespace).store
        while (record := await self._find(namespace, name)) and not record.state.phase.finished:
            state = aborted(record.state, "the attempt was aborted")
            what = f"abort attempt {namespace}/{name}"
            if written := await self._persist(namespace, what, partial(store.write, record, state)):
                return written.attempt()
        return record.attempt() if record else None

    async def forget(self, namespace: str, name: str) -> None:
        """Delete the attempt's record, and so its pod. Its key can then run again."""
        if record := await self._find(namespace, name):
            delete = partial(self._reconciler(namespace).store.delete, record)
            await self._persist(namespace, f"delete attempt {namespace}/{name}", delete)

    def _reconciler_in(self, namespace: Namespace) -> Reconciler | None:
        return None if namespace.observe else namespace.shared(self._make)

    def _reconciler(self, namespace: str) -> Reconciler:
        served = self._server.served
        if namespace in served and (reconciler := self._reconciler_in(served[namespace])):
            return reconciler
        if self._server.all_namespaces:
            raise RunnerError(f"namespace {namespace!r} lacks the label {MODE_LABEL}={PROTECT}")
        names = ", ".join(served)
        raise RunnerError(f"namespace {namespace!r} is not served; this Runner has {names}")

    async def _find(self, namespace: str, name: str) -> Record | None:
        store = self._reconciler(namespace).store
        if name in store.records or not RECORD_NAME.fullmatch(name):
            return store.records.get(name)
        return await self._persist(
            namespace, f"read attempt {namespace}/{name}", partial(store.read, name)
        )

    async def _persist(
        self,
        namespace: str,
        what: str,
        call: Callable[[], Awaitable[T]],
        policy: Policy = _DEFAULT_POLICY,
    ) -> T:
        """Repeat a call for as long as its error can clear, and the policy allows."""
        reconciler = self._reconciler(namespace)
        patience = reconciler.namespace.site.resolve(policy).api_wait.total_seconds()
        try:
            async with reconciler.user_calls:  # so that a burst backs off as one
                return await persist(call, patience=patience, can_clear=_can_clear)
        except ApiError as error:
            if _can_clear(error):
                raise
            raise RunnerError(f"cannot {what}: {error}{_advice(error)}") from error


def _can_clear(error: ApiError) -> bool:
    return error.can_clear or diagnose_refusal(error.status).cause in _CLEARING


def _advice(error: ApiError) -> str:
    if "exceeded quota" not in str(error):
        return ""
    return ". Each attempt keeps one ConfigMap: raise that quota, or delete finished runs."
