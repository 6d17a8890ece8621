"""The release of pods that the Mutator has changed, once no Watcher may end them.

A stand-in would wait for ever. So would a pod with a missing image that makes its pull where its
engine does not look, and an init container cannot be taken out of a pod. So the pod is deleted,
and its engine makes a new one, which the Mutator no longer changes.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from bide.control.reaper import Reaper
from bide.control.server import Server
from bide.kube import Client, Informer, core_path
from bide.kube.informer import pages
from bide.verdicts.labels import WAITS_FOR_LABEL
from bide.verdicts.objects import Metadata, Pod
from bide.verdicts.roles import PULL_CONTAINER
from bide.verdicts.stand_in import is_stand_in

log = logging.getLogger(__name__)

_LOOK_EVERY = 2.0


def _query(home: str) -> dict[str, str]:
    return {"labelSelector": f"{WAITS_FOR_LABEL}={home}", "fieldSelector": "status.phase=Pending"}


def _is_held(pod: Pod) -> bool:
    """Whether the pod is a stand-in, or has yet to get past bide's container."""
    has_it = any(each.name == PULL_CONTAINER for each in pod.spec.init_containers)
    is_past = any(each.name == PULL_CONTAINER and each.has_started for each in pod.statuses)
    return (is_stand_in(pod) or (has_it and not is_past)) and not pod.metadata.deletion_timestamp


def _is_stuck(pod: Pod) -> bool:
    troubled = (status.name for status, waiting in pod.waiting() if not waiting.is_routine)
    return _is_held(pod) and (is_stand_in(pod) or PULL_CONTAINER in troubled)


async def release_the_unprotected(server: Server) -> None:
    """Under `-A`: delete each stuck pod of a namespace that has lost its label, until cancelled."""
    stuck: dict[str, Metadata] = {}

    def on_change(old: Pod | None, new: Pod | None) -> None:
        if new and _is_stuck(new):
            stuck[new.metadata.uid] = new.metadata
        elif gone := new or old:
            stuck.pop(gone.metadata.uid, None)

    path, query = core_path("pods", None), _query(server.home)
    held = Informer(server.client, path, Pod, on_change=on_change, query=query)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(held.run())
        while True:
            await server.client.clock.sleep(_LOOK_EVERY)
            await held.current.wait()
            for meta in stuck.values() if server.cluster_leader.leads else ():
                if meta.namespace not in server.namespaces:
                    text = "pod %s/%s is deleted, as its namespace is no longer protected"
                    say = partial(log.info, text, meta.namespace, meta.name)
                    server.reaper.remove(meta, only_unchanged=True, on_accepted=say)


async def release_all(
    client: Client, home: str, namespaces: Sequence[str | None], patience: float
) -> list[Metadata]:
    """Delete the pods that wait for this installation, and name them. None is the whole cluster.

    One that shows no trouble gets `patience` seconds to get past bide's container by itself.
    """
    reaper, released = Reaper(client), list[Metadata]()
    refused = asyncio.Future[None]()
    patient_until = client.clock.monotonic() + patience
    try:
        while held := await _list_held(client, home, namespaces):
            is_late = client.clock.monotonic() >= patient_until
            for pod in (each for each in held if is_late or _is_stuck(each)):
                reaper.remove(
                    pod.metadata,
                    only_unchanged=True,
                    on_refusal=lambda error: (
                        None if refused.done() else refused.set_exception(error)
                    ),
                    on_accepted=partial(released.append, pod.metadata),
                )
            await asyncio.wait([refused], timeout=_LOOK_EVERY)
            if refused.done():
                refused.result()
    finally:
        await reaper.close()
    return released


async def _list_held(client: Client, home: str, namespaces: Sequence[str | None]) -> list[Pod]:
    return [
        pod
        for namespace in namespaces
        async for page, _ in pages(client, core_path("pods", namespace), Pod, _query(home))
        for pod in page
        if _is_held(pod)
    ]
