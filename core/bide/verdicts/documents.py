"""The conversion of Kubernetes objects, as plain dicts, to observations."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from bide.errors import BideError
from bide.verdicts.diagnosis import Observation
from bide.verdicts.objects import Event, Node, Pod, Status

T = TypeVar("T")

_DEEPEST = 12  # no field that bide reads lies deeper
# What the `events.k8s.io` API calls the fields of an Event.
_EVENT_FIELDS = {
    "regarding": "involvedObject",
    "note": "message",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
}


class InputError(BideError, ValueError):
    """Input that bide cannot judge."""


class Objects:
    """The pods, Events and refusals found in some documents.

    `take_other` is offered each object of another kind, or of none, and says whether it took it.
    """

    def __init__(
        self,
        documents: Iterable[object],
        take_other: Callable[[dict[str, Any]], bool] = lambda document: False,
    ) -> None:
        self._take_other = take_other
        self.subjects: list[Pod | Status] = []
        self.events: list[Event] = []
        self.nodes: list[Node] = []
        self.other_kinds: list[str] = []
        for document in documents:
            self._take(document, "", 0)

    def _take(self, document: object, implied_kind: str, depth: int) -> None:
        if isinstance(document, list) and depth < 3:
            for item in document:
                self._take(item, implied_kind, depth + 1)
            return
        kind = document.get("kind") or implied_kind if isinstance(document, dict) else ""
        if not isinstance(document, dict) or not kind or not isinstance(kind, str):
            if isinstance(document, dict) and "items" in document:  # kubectl writes `kind` last
                raise InputError("the list has no kind, so it seems to be cut off")
            if isinstance(document, dict) and self._take_other(document):
                return
            raise InputError("this is not a Kubernetes object: it has no kind")
        if kind.endswith("List"):
            items = document.get("items") or []
            self._take(items if isinstance(items, list) else [items], kind[: -len("List")], depth)
        elif kind == "Pod":
            self.subjects.append(_pod(document))
        elif kind == "Status":
            self.subjects.append(_refusal(document))
        elif kind == "Node":
            self.nodes.append(convert(document, Node))
        elif kind == "Event":
            renamed = {
                _EVENT_FIELDS.get(name, str(name)): value for name, value in document.items()
            }
            self.events.append(convert(renamed, Event))
        elif not self._take_other(document):
            self.other_kinds.append(kind)


def pair(subjects: Iterable[Pod | Status], events: Iterable[Event]) -> Iterator[Observation]:
    """Give each pod its Events."""
    by_name = defaultdict(list)
    for event in events:
        by_name[event.involved_object.name].append(event)
    for subject in subjects:
        if isinstance(subject, Status):
            yield Observation(refusal=subject)
        else:
            yield Observation.of(subject, by_name[subject.metadata.name])


def observe(*documents: object) -> list[Observation]:
    """One observation for each Pod and Status among the objects, which may be Lists and Events."""
    found = Objects(documents)
    return list(pair(found.subjects, found.events))


def _pod(document: dict[str, Any]) -> Pod:
    pod = convert(document, Pod)
    if pod.status.phase not in ("Pending", "Running", "Succeeded", "Failed", "Unknown"):
        raise InputError(
            f"pod {pod.metadata.name or '(unnamed)'} has no status.phase: "
            "it is cut off, or it is a manifest that no cluster has seen"
        )
    return pod


def _refusal(document: dict[str, Any]) -> Status:
    status = convert(document, Status)
    if document.get("status") == "Success" or not (status.code or status.message):
        raise InputError("the Status reports no failure")
    return status


def convert(document: dict[str, Any], kind: type[T]) -> T:
    """The struct for a document, whose numbers may be text. Raises `InputError`."""
    try:
        return msgspec.convert(_without_nulls(document, _DEEPEST, {}), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"this is not a valid {kind.__name__}: {error}") from None


def _without_nulls(value: Any, depth: int, seen: dict[int, Any]) -> Any:
    """To Kubernetes, null is the same as absent. `seen` keeps YAML aliases from multiplying."""
    if depth == 0 or not isinstance(value, dict | list):
        return value
    if id(value) not in seen:
        seen[id(value)] = (
            [_without_nulls(item, depth - 1, seen) for item in value]
            if isinstance(value, list)
            else {k: _without_nulls(v, depth - 1, seen) for k, v in value.items() if v is not None}
        )
    return seen[id(value)]
