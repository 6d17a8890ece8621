"""Every delete of a pod.

A delete names the pod's UID, so it can never hit a newer pod of the same name, and it is repeated
until the pod is seen gone. The Reaper stores nothing. What calls for a delete is kept in the
cluster, so after a restart its callers find it and ask again.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from bide.kube import ApiError, Client, core_path
from bide.kube.backoff import pause_after
from bide.verdicts.objects import Metadata

log = logging.getLogger(__name__)

_AT_ONCE = 32
_TERMINATION_CHECK = 15.0
_AFTER_REFUSAL = 120.0


class Reaper:
    """The deleter of pods. Each namespace has turns of its own, so that none holds up another."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_AT_ONCE))
        # One outstanding delete for each UID, the signal that its pod is gone, and its namespace.
        self._work: dict[str, tuple[asyncio.Task[bool], asyncio.Event, str]] = {}

    def remove(
        self,
        pod: Metadata,
        *,
        grace_seconds: int | None = None,
        only_unchanged: bool = False,
        on_refusal: Callable[[ApiError], None] = lambda error: None,
        on_accepted: Callable[[], None] = lambda: None,
    ) -> "asyncio.Future[bool]":
        """Delete the pod, whether or not the result is awaited. True once it is gone.

        With `only_unchanged`, a pod that has changed since `pod` was read stays, and the result
        is False. A delete that is refused goes to `on_refusal`, and is tried again, slowly.
        `on_accepted` is called once the delete is in. On a lost node, the pod goes much later.
        """
        if pod.uid not in self._work:
            gone = asyncio.Event()
            task = asyncio.create_task(
                self._see_through(pod, gone, grace_seconds, only_unchanged, on_refusal, on_accepted)
            )
            self._work[pod.uid] = (task, gone, pod.namespace)
            task.add_done_callback(lambda _: self._work.pop(pod.uid))
        return asyncio.shield(self._work[pod.uid][0])

    async def force(self, pod: Metadata) -> None:
        """Remove a terminating pod without its kubelet's word, in one call, if it is unchanged."""
        guards = {"uid": pod.uid, "resourceVersion": pod.resource_version}
        options = {"preconditions": guards, "gracePeriodSeconds": 0}
        await self._client.delete(core_path("pods", pod.namespace, pod.name), options)

    def seen_gone(self, uid: str) -> None:
        """Let a watch spare the Reaper its next look."""
        if work := self._work.get(uid):
            work[1].set()

    def is_removing(self, uid: str) -> bool:
        return uid in self._work

    def give_up(self, namespace: str) -> None:
        """Stop every delete in a namespace that is no longer served as it was."""
        self._turns.pop(namespace, None)
        for task, _, where in self._work.values():
            if where == namespace:
                task.cancel()

    async def close(self) -> None:
        tasks = [task for task, _, _ in self._work.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _see_through(
        self,
        pod: Metadata,
        gone: asyncio.Event,
        grace_seconds: int | None,
        only_unchanged: bool,
        on_refusal: Callable[[ApiError], None],
        on_accepted: Callable[[], None],
    ) -> bool:
        guards = {"uid": pod.uid}
        if only_unchanged:
            guards["resourceVersion"] = pod.resource_version
        options: dict[str, Any] = {"preconditions": guards, "gracePeriodSeconds": grace_seconds}
        failures, accepted = 0, False
        while not gone.is_set():
            try:
                async with self._turns[pod.namespace]:
                    await self._client.delete(core_path("pods", pod.namespace, pod.name), options)
            except ApiError as error:
                if error.code == 404 or (error.code == 409 and "UID in" in str(error)):
                    break
                if error.code == 409 and "resourceVersion" in guards:
                    return False
                failures += 1
                pause = pause_after(error, failures)
                if not (error.can_clear or error.code == 409):
                    log.error("cannot delete pod %s/%s: %s", pod.namespace, pod.name, error)
                    on_refusal(error)
                    pause = _AFTER_REFUSAL
            else:
                if not accepted:
                    accepted = True
                    on_accepted()
                # Success only starts the termination. Asking again tells when it is over.
                guards.pop("resourceVersion", None)
                failures, pause = 0, _TERMINATION_CHECK
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(gone.wait(), pause)
        return True
