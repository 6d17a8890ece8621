"""The Mutator's remedies: a later pod of a task is changed for what ended the earlier ones."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from bide.admission.mutation import Refused
from bide.control.endings import EndedPods, has_ended, lineage_of, note_ending
from bide.control.losses import Losses
from bide.control.namespace import Namespace
from bide.kube import ApiError, core_path
from bide.kube.decoding import decode
from bide.verdicts import causes
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.labels import OBJECT_NAME
from bide.verdicts.objects import Pod
from bide.verdicts.remedies.choice import ceiling_of, policy_for, remedy, used_up
from bide.verdicts.remedies.manifest import apply
from bide.verdicts.remedies.remedy import told_plainly
from bide.verdicts.steering import Task

# How long a retry waits for the watch to show a pod that is gone already, and in what steps.
_WATCH_LAG, _GLANCE = 0.5, 0.02
# How long the API server gets to say how that pod ended.
_ONE_READ = 0.8

_read_pod = msgspec.json.Decoder(Pod).decode


async def apply_remedies(
    manifest: dict[str, Any],
    pod: Pod,
    task: Task,
    namespace: Namespace,
    is_needless: Callable[[], Awaitable[bool]] | None = None,
) -> list[str]:
    """Give a new pod of this task its remedies, and say what they are.

    If the last pod ran out of memory and there is no more to give, `is_needless` says whether this
    retry is to be `Refused`, as the engine makes it only for the sake of more memory.
    """
    lineage, place = lineage_of(namespace, pod, task)
    losses = namespace.shared(Losses)
    last = await _catch_up(namespace, lineage.previous) if lineage.previous else ""
    if not losses.has_any(place.run):
        return []
    history, policy = losses.history(*place), policy_for(task, namespace.judge.policy_of(pod))
    ceiling = ceiling_of(history, policy)
    # With `last` unknown, the pod went before a restart, and the ledger has had the last word.
    if ceiling and last in (history.losses[-1].pod, "") and is_needless and await is_needless():
        evidence = "the task's last pod was OOMKilled"
        raise Refused(Verdict(Action.FAIL, causes.OUT_OF_MEMORY.name, evidence, ceiling, None))
    if task.is_endless and (verdict := used_up(history, policy)):
        # A retry that the user pays for has another name. After a restart, the ledger has to do.
        named = namespace.server.shared(EndedPods).uid_of(namespace.name, pod.metadata.name)
        if named == history.losses[-1].pod or not (named or lineage.previous):
            raise Refused(verdict)
    apply(chosen := remedy(history, policy), manifest, namespace.server.spot)
    return [told_plainly(each) for each in chosen.transitions()]


async def _catch_up(namespace: Namespace, name: str) -> str:
    """Make sure that this pod's ending has been noted, and return its UID if that is known.

    An engine's own watch can be ahead of ours.
    """
    ended, client = namespace.server.shared(EndedPods), namespace.server.client
    if ended.uid_of(namespace.name, name) is None and OBJECT_NAME.fullmatch(name):
        try:
            async with asyncio.timeout(_ONE_READ):
                await namespace.shared(Losses).is_read.wait()
                pod = decode(_read_pod, await client.get(core_path("pods", namespace.name, name)))
        except (ApiError, TimeoutError):
            for _ in range(int(_WATCH_LAG / _GLANCE)):
                if ended.uid_of(namespace.name, name) is None:
                    await asyncio.sleep(_GLANCE)
            if ended.uid_of(namespace.name, name) is None:
                ended.add(namespace.name, name, "")  # a full quota has the engine ask again
        else:
            if has_ended(pod):
                note_ending(namespace, pod)
            return pod.metadata.uid
    return ended.uid_of(namespace.name, name) or ""
