"""The Mutator's routes: each has an adapter change a new object, and notes on it what was done.

A webhook that fails open can still break a create, with a patch that makes the object too large.
So the sizes are checked here, for every adapter.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from bide.admission.gates import Gates
from bide.admission.mutation import Changes, Mutation, Refused, Unchanged
from bide.admission.patch import patch_between
from bide.admission.routes import (
    HELD_TIMEOUT_SECONDS,
    MUTATOR,
    TIMEOUT_SECONDS,
    AdmissionRequest,
    JsonPatch,
    Route,
    for_good,
)
from bide.control.namespace import Namespace
from bide.control.server import Server
from bide.kube.cache import PODS
from bide.kube.decoding import decode
from bide.kube.kinds import PartialObject
from bide.kube.view import KIB
from bide.verdicts.diagnosis import excerpt
from bide.verdicts.labels import MUTATED_ANNOTATION
from bide.verdicts.mark import is_ignored
from bide.verdicts.objects import Pod, Status

log = logging.getLogger(__name__)

NOTE_ANNOTATION = MUTATED_ANNOTATION
NOTE_VERSION = 1
# The API server refuses an object whose annotations have more bytes than this in all.
_ALL_ANNOTATIONS = 256 * KIB
_MOST_NAMED, _LONGEST_PHRASE = 12, 300
# The part of a webhook's timeout within which the changes must have been worked out.
_IN_TIME = 0.8

_read_metadata = msgspec.json.Decoder(PartialObject).decode


class Mutator:
    """The Mutator of all served namespaces. It keeps no state, so any replica can answer."""

    def __init__(
        self, server: Server, mutations: Sequence[Mutation], gates: Gates | None = None
    ) -> None:
        self._server, self._gates = server, gates
        self.routes = [
            Route(
                MUTATOR,
                f"/mutate/{each.name or each.plural}",
                partial(self._review, each),
                (each.group, each.plural),
                each.api_version.rpartition("/")[2],
                each.label,
                _timeout_of(each),
            )
            for each in mutations
        ]

    async def _review(
        self, mutation: Mutation, request: AdmissionRequest
    ) -> Status | JsonPatch | None:
        namespace = self._server.served[request.namespace]
        meta = decode(_read_metadata, request.object).metadata
        # A changed pod can wait for ever, unless the Watcher is able to end it.
        if namespace.observe or namespace.view(PODS).refusal or is_ignored(Pod(meta)):
            return None
        try:
            if not (result := await _mutated(mutation, request.object, namespace)):
                return None
            before, (after, changes) = msgspec.json.decode(request.object), result
            gates = self._gates if mutation.is_held else None
            held = gates and await gates.hold(request, after)
            if isinstance(held, Status):
                return held
            if held:
                changes = Changes(["it stands in for a pod that waits for quota"])
        except Refused as refusal:
            if not request.dry_run:
                self._server.meters.of(MUTATOR, namespace.name).acted(
                    "refuse", refusal.verdict.cause
                )
                log.info("%s/%s Refused: %s", namespace, meta.name, refusal.verdict.message)
            return for_good(refusal.verdict)
        except Unchanged as reasons:
            before = {"metadata": {"annotations": meta.annotations} if meta.annotations else {}}
            after, changes = {"metadata": dict(before["metadata"])}, Changes(left=reasons.args)
        note = {NOTE_ANNOTATION: _note(changes)}
        annotations = {**after["metadata"].get("annotations", {}), **note}
        if sum(len(f"{k}{v}".encode()) for k, v in annotations.items()) <= _ALL_ANNOTATIONS:
            after["metadata"]["annotations"] = annotations
        else:
            after, changes = before, Changes(left=["its annotations leave no room for bide's note"])
        if not request.dry_run:
            self._report(namespace, f"{mutation.plural}/{meta.name or '(unnamed)'}", changes)
        return patch_between(before, after) or None

    def _report(self, namespace: Namespace, title: str, changes: Changes) -> None:
        meter = self._server.meters.of(MUTATOR, namespace.name)
        meter.acted("mutate" if changes.changed else "leave-alone")
        if changes.left and not changes.changed:
            why = excerpt("; ".join(changes.left))
            log.info("in namespace %s, the Mutator leaves %s alone: %s", namespace, title, why)


def _timeout_of(mutation: Mutation) -> int:
    return HELD_TIMEOUT_SECONDS if mutation.is_held else TIMEOUT_SECONDS


async def _mutated(
    mutation: Mutation, raw: msgspec.Raw, namespace: Namespace
) -> tuple[dict[str, Any], Changes] | None:
    limit, patience = f"{mutation.largest // KIB} KiB", _IN_TIME * _timeout_of(mutation)
    if len(raw) > mutation.largest:
        raise Unchanged(f"it is above {limit}")
    try:
        async with asyncio.timeout(patience):
            changes = await mutation.mutate(after := msgspec.json.decode(raw), namespace)
        if len(msgspec.json.encode(after)) > mutation.largest:
            raise Unchanged(f"with bide's changes it would be above {limit}")
    except RecursionError:
        raise Unchanged("it is nested too deeply") from None
    except TimeoutError:
        raise Unchanged(f"bide could not work out its changes within {patience:g} s") from None
    return (after, changes) if changes else None


def _note(changes: Changes) -> str:
    """The annotation. It is for people, and bide never reads it: a resubmit copies it."""
    note: dict[str, object] = {"version": NOTE_VERSION}
    for key, phrases in (("changed", changes.changed), ("left", changes.left)):
        more = [f"and {len(phrases) - _MOST_NAMED} more"] if len(phrases) > _MOST_NAMED else []
        note[key] = [excerpt(each, _LONGEST_PHRASE) for each in phrases[:_MOST_NAMED]] + more
    return msgspec.json.encode(note).decode()
