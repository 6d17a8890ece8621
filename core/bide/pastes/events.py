"""Tables of Events, as `kubectl describe`, `kubectl get events` and `kubectl events` print them.

A row is read by the shape of its cells and not by their columns, which a paste often loses.
"""

import re
from datetime import UTC, datetime

from msgspec.structs import replace

from bide.pastes.messages import AGE, NAME, seconds_in
from bide.pastes.terms import Format, Paste
from bide.verdicts.objects import Event, ManagedFields, Metadata, ObjectReference

_LAST = rf"(?P<age>{AGE})(?: \(x\d+ over {AGE}\))?"
_WHAT = r"(?P<type>Normal|Warning) +(?P<reason>[A-Z]\w{1,127})"
_PATH = r"(?P<path>spec\.\w{1,30}\{[\w-]{1,63}\})"
_SOURCE = r"(?P<source>[a-z][\w./-]{0,252})(?:, \S{1,253})?"
_NAMESPACE = rf"(?:(?P<namespace>{NAME}) +)??"
_OBJECT = r"(?P<kind>[A-Za-z.]{1,63})/(?P<name>\S{1,253})"
_FIRST_AND_COUNT = rf" +{AGE} +\d+ +"
_ROWS = tuple(
    re.compile(rf"{row}(?P<message>.*)")
    for row in (
        # `describe`. An empty From leaves a wide gap, and a full one has two spaces after it.
        rf"{_WHAT} +{_LAST} +{_SOURCE}  +",
        rf"{_WHAT} +{_LAST}(?: {_SOURCE})? +",
        # `get events -o wide`, which ends in three more cells, then `get events` and `events`.
        rf"{_NAMESPACE}{_LAST} +{_WHAT} +{_OBJECT} +(?:{_PATH} +)?{_SOURCE}  +",
        rf"{_NAMESPACE}{_LAST} +{_WHAT} +{_OBJECT}(?: +|$)",
        # `describe` and `get events` before Kubernetes 1.8 and 1.13.
        rf"{AGE} +{_LAST} +\d+ +(?:\{{[^}}]{{0,300}}\}}|{_SOURCE}) +(?:{_PATH} +)?{_WHAT} +",
        rf"{_NAMESPACE}{_LAST}{_FIRST_AND_COUNT}(?P<name>{NAME}?)(?:\.[\da-f]{{16}})? +"
        rf"(?P<kind>[A-Z]\w+) +(?:{_PATH} +)?{_WHAT} +(?:{_SOURCE} +)?",
    )
)
_WIDE_CELLS = re.compile(rf" {AGE} +\d+ +\S{{1,253}}\.[\da-f]{{16}}$")
_HEADING = re.compile(
    r"Events:(?: +<none>)?$|Type +Reason +Age +From|-{4,} +-{4,}[ -]*$|FirstSeen +LastSeen "
    r"|(?:NAMESPACE +)?LAST ?SEEN  ?|Pod '(?P<pod>[^']{1,253})': error .*, but found events"
)
_OPENING = re.compile(
    rf"{_HEADING.pattern}|(?:Normal|Warning) +\w+ +{AGE}"
    rf"|(?:{NAME} +)?{AGE} .{{0,400}}?\b(?:Normal|Warning) "
)
_ELISION = re.compile(r"[.\u2026 ]*$|[\[(<](\.\.\.|snip\w*)[\])>]$")
_PREFIX = re.compile(rf"{_PATH}: ")  # in the message, as newer kubectls print it
_ASSIGNED = re.compile(rf"Successfully assigned (?:({NAME})/)?({NAME}) to ")
_IN_POD = re.compile(rf'(?:in pod |for volume "[^"]*" for pod "|Pod ")({NAME})_({NAME})\(')


def read_section(paste: Paste, at: int) -> tuple[list[Event], int]:
    """The Events of one table that starts at or just below this line, and where it ends."""
    events: list[Event] = []
    end, name, is_in_row = at, "", False
    while not paste.is_break(at):
        text = paste.text(at)
        if event := _event(text, paste.now):
            if events and bool(event.involved_object.name) != bool(events[0].involved_object.name):
                break
            events.append(event)
            end, is_in_row = at + 1, True
        elif (heading := _HEADING.match(text)) and not events:
            end, name = at + 1, heading["pod"] or name
        elif _ELISION.match(text):
            is_in_row = False
        elif is_in_row and not paste.is_new(at):  # the message goes on
            message = f"{events[-1].message} {text}"[:16000]
            events[-1], end = replace(events[-1], message=message), at + 1
        else:
            break
        at += 1
    paste.pod = name or paste.pod
    return events, end


def _read(paste: Paste, at: int) -> int:
    events, end = read_section(paste, at)
    if events and not events[0].involved_object.name:
        namespace, name = _subject_of(events) or (paste.namespace, paste.pod)
        # A number that no pod can be called keeps apart the sections that name no pod.
        subject = ObjectReference(name=name, namespace=namespace, uid="" if name else f"#{at}")
        events = [_about(event, subject) for event in events]
    for event in sorted(events, key=lambda event: event.last_seen):
        engines = (each for reader in paste.readers for each in reader.formats)
        if event.involved_object.kind != "Pod" and any(
            e.opening.match(event.message) for e in engines
        ):
            paste.unused.append(event.message)  # an engine's account of its run
            continue
        namespace = event.involved_object.namespace or paste.namespace
        paste.found.rows.append(_about(event, replace(event.involved_object, namespace=namespace)))
    return end


def _about(event: Event, subject: ObjectReference) -> Event:
    path = event.involved_object.field_path
    return replace(event, involved_object=replace(subject, field_path=path))


def _subject_of(events: list[Event]) -> tuple[str, str] | None:
    """The namespace and the name of the pod, if one of its Events spells them out."""
    for event in events:
        if found := _ASSIGNED.match(event.message):
            return found[1] or "", found[2]
        if found := _IN_POD.search(event.message):
            return found[2], found[1]
    return None


def _event(text: str, now: float) -> Event | None:
    if not (found := next(filter(None, (row.match(text) for row in _ROWS)), None)):
        return None
    cells = found.groupdict("")
    message, path = _WIDE_CELLS.sub("", cells["message"][:16000]).rstrip(), cells.get("path", "")
    if prefix := _PREFIX.match(message):
        message, path = message[prefix.end() :], prefix[1]
    # Only a scheduler's Events have no age, and they come first.
    seen = 0 if cells["age"] == "<unknown>" else max(1, int(now) - seconds_in(cells["age"]))
    return Event(
        Metadata(managed_fields=(ManagedFields(cells.get("source", "")),)),
        ObjectReference(
            cells.get("kind", "").capitalize(),
            cells.get("name", ""),
            cells.get("namespace", ""),
            field_path=path,
        ),
        cells["type"],
        cells["reason"],
        message,
        last_timestamp=datetime.fromtimestamp(seen, UTC),
    )


FORMAT = Format(_OPENING, _read)
