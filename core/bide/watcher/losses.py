"""The Watcher's part in the remedies: it notes each pod's ending, and stores that in the ledger."""

import msgspec

from bide.control.controller import Controller
from bide.control.endings import EndedPods, Place, digest_of, has_ended, lineage_of, note_ending
from bide.control.losses import GROWTH_PART, Losses
from bide.control.quotas import LIMIT_RANGES, QUOTAS
from bide.kube import ApiError
from bide.kube.kinds import ConfigMap
from bide.verdicts.judge import Judgement
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.losses import FORMAT_VERSION, Loss
from bide.verdicts.objects import UNREADABLE, OwnerReference, Pod, last_written
from bide.verdicts.remedies.choice import ceiling_of
from bide.verdicts.remedies.remedy import remedy_on
from bide.verdicts.roles import Roles
from bide.watcher.ledger import LEDGERS, Ledger, remedy_key

# The key of the Watcher's work queue under which lines are stored. No pod has it for a UID.
STORE_KEY = "losses"
_MOST_UNSTORED, _LINES_AT_ONCE, _LONGEST_LINE = 5000, 100, 2048
# Of the pods that had ended before the Watcher came, only those this recent are noted. The Mutator
# reads an older one itself, if its task is retried.
_RECENT = 3600.0

_read_loss = msgspec.json.Decoder(Loss).decode


class LossKeeper:
    """The keeper of one namespace's losses. Every replica notes them, and the leader writes."""

    def __init__(self, watcher: Controller, ledger: Ledger) -> None:
        self._watcher, self._ledger, self._namespace = watcher, ledger, watcher.namespace
        self._losses = self._namespace.shared(Losses)
        self._ended = self._namespace.server.shared(EndedPods)
        # The pods that ended before the Events and the quotas had been read, by UID.
        self._early: dict[str, Pod] = {}
        # By the run and the key of each line that no ledger is known to have: its text.
        self._unstored: dict[tuple[OwnerReference, str], str] = {}
        watcher.watch(LEDGERS, self._on_ledger)
        if GROWTH_PART not in self._namespace.server.lacking:
            watcher.watch(QUOTAS)
            watcher.watch(LIMIT_RANGES)

    async def run(self) -> None:
        await self._watcher.ready.wait()
        self._losses.is_read.set()
        while self._early:
            self.on_pod(self._early.popitem()[1])

    def on_pod(self, pod: Pod, *, is_new: bool = False) -> None:
        """Take note of a pod's present state, or of its last."""
        if is_new and not pod.finished:
            self._on_new_pod(pod)
        if not has_ended(pod):
            return
        if not self._losses.is_read.is_set():
            is_recent = (
                last_written(pod.metadata, "status") or 0.0
            ) > self._watcher.clock.now() - _RECENT
            if is_recent and pod.status.phase != "Succeeded":
                self._early[pod.metadata.uid] = pod
        elif news := note_ending(self._namespace, pod):
            self._store(pod, *_line(*news))

    def lines_for_replacing(self, found: Judgement, roles: Roles) -> dict[str, str]:
        """Note a pod that the Watcher is about to delete. Gives what the ledger must hold first."""
        if not (loss := self._losses.loss_of(found.pod, found.verdict.cause, roles, found.policy)):
            return {}
        _, place = lineage_of(self._namespace, found.pod, found.task)
        self._losses.add(*place, loss)
        return dict([_line(place, loss)])

    def ceiling(self, found: Judgement) -> str:
        """If this pod ran out of memory and its task cannot have more, a sentence on that."""
        history = self._losses.history(*lineage_of(self._namespace, found.pod, found.task)[1])
        is_last = history.losses and history.losses[-1].pod == found.pod.metadata.uid
        return ceiling_of(history, found.policy) if is_last else ""

    async def store_some(self) -> None:
        """Store the lines of one run, and come again for the rest."""
        if not self._unstored or not await self._watcher.may_write():
            return
        run = next(iter(self._unstored), (None, ""))[0]
        own = [(key, text) for (owner, key), text in self._unstored.items() if owner == run]
        if run and (lines := dict(own[:_LINES_AT_ONCE])):
            try:
                await self._ledger.add_lines(run, lines)
            except ApiError as error:
                if error.can_clear or error.code in (404, 409):
                    raise
                text = f"the losses of {run.name} will not outlast a restart of bide: {error}"
                self._namespace.server.passed_over(self._namespace.name, text)
            self._mark_stored(run, lines)
        self._watcher.work.add(STORE_KEY)

    def _on_new_pod(self, pod: Pod) -> None:
        """An engine can use a name again. A pod's remedy is stored for `bide why`."""
        meta, has = pod.metadata, remedy_on(pod)
        self._ended.discard(self._namespace.name, meta.name)
        is_its_own = has.grown or has.on_demand or any(has.avoided.values())
        if is_its_own and ATTEMPT_LABEL not in meta.labels:
            self._store(pod, remedy_key(meta.name), has.to_json())

    def _store(self, pod: Pod, key: str, text: str) -> None:
        run = pod.metadata.owner
        if run and len(text) <= _LONGEST_LINE and not self._ledger.has_line(run, key, text):
            self._unstored[_plain(run), key] = text
            if len(self._unstored) > _MOST_UNSTORED:
                del self._unstored[next(iter(self._unstored))]
            if not self._watcher.is_resting(STORE_KEY):
                self._watcher.work.add(STORE_KEY)

    def _mark_stored(self, run: OwnerReference, lines: dict[str, str]) -> None:
        for key, text in lines.items():
            if self._unstored.get((run, key)) == text:
                del self._unstored[run, key]

    def _on_ledger(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if not (stored := new or old) or not (run := stored.metadata.owner):
            return
        if not new:
            self._losses.forget_run(run.uid)
            return
        fresh = dict(new.data.items() - old.data.items()) if old else new.data
        self._mark_stored(_plain(run), fresh)
        for key, text in fresh.items():
            task, dot, _ = key.partition(".loss-")
            if dot and (loss := _loss_in(text)):
                self._losses.add(run.uid, task, loss)


def _line(place: Place, loss: Loss) -> tuple[str, str]:
    text = msgspec.json.encode({"version": loss.version, **msgspec.to_builtins(loss)}).decode()
    return f"{place.task}.loss-{digest_of(loss.pod)[:8]}", text


def _loss_in(text: str) -> Loss | None:
    """None for a line that is damaged, or from a later format."""
    try:
        loss = _read_loss(text) if len(text) <= _LONGEST_LINE else None
    except UNREADABLE:
        return None
    return loss if loss and loss.version == FORMAT_VERSION else None


def _plain(run: OwnerReference) -> OwnerReference:
    """The reference as a ledger has it, which its run owns and does not control."""
    return msgspec.structs.replace(run, controller=False)
