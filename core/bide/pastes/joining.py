"""One sighting of each pod, with its Events, from all that some files show of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from bide.pastes.terms import Detail, Findings, Sighting, named
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.lines import is_about_admission, observe_line
from bide.verdicts.objects import Event
from bide.verdicts.rules import diagnose_builtin

# What shows a pod as it was at one moment, so that the later of two is nearer the truth.
_SNAPSHOTS = (Detail.ROW, Detail.STEP, Detail.DESCRIPTION, Detail.OBJECT)

Tables = dict[tuple[str, str, str, str], list[Event]]


def join(files: Sequence[Findings]) -> list[list[Sighting]]:
    """The sightings of each file. A file that shows no pod lends its Events to the others."""
    lent = [event for file in files if not file.sightings for event in file.events + file.rows]
    elsewhere = _Names(sighting for file in files for sighting in file.sightings)
    return [_join(file, lent if file.sightings else [], elsewhere) for file in files]


class _Names:
    """The pods that some sightings name. A paste may leave out the namespace."""

    def __init__(self, sightings: Iterable[Sighting] = ()) -> None:
        self._places: dict[str, dict[str, int]] = defaultdict(dict)
        for index, sighting in enumerate(sightings):
            self.put(sighting, index)

    def put(self, sighting: Sighting, index: int) -> None:
        if sighting.pod:
            self._places[sighting.pod][sighting.namespace] = index

    def find(self, namespace: str, pod: str) -> int | None:
        places = self._places.get(pod, {})
        if not namespace and len(places) == 1:
            return next(iter(places.values()))
        return places.get(namespace, places.get(""))


def _join(file: Findings, lent: list[Event], elsewhere: _Names) -> list[Sighting]:
    sightings = _one_each(file.sightings)
    tables = _by_object(file.rows)
    _name_lone_table(tables, sightings)
    by_name = defaultdict(list)
    for event in (*file.events, *(row for rows in tables.values() for row in rows), *lent):
        by_name[event.involved_object.name].append(event)
    sightings = [_with_events(s, by_name.get(s.pod, [])) for s in sightings]
    if not (tables or file.remarks or any(each.detail is Detail.LINE for each in sightings)):
        return sightings
    known, remarks = _Names(sightings) if sightings else elsewhere, list(file.remarks)
    for (kind, namespace, name, _), rows in tables.items():
        is_judged = kind in ("", "Pod") and known.find(namespace, name) is not None
        if not is_judged and (alone := _from_rows(kind, namespace, name, rows)):
            (remarks if alone.detail is Detail.LINE else sightings).append(alone)
    return _without_echoes(_with_remarks(sightings, remarks))


def _one_each(sightings: Iterable[Sighting]) -> list[Sighting]:
    kept: list[Sighting] = []
    names = _Names()
    for new in sightings:
        index = names.find(new.namespace, new.pod)
        old = None if index is None else kept[index]
        # Each object of a watch, and each error of a log, is judged for itself.
        if index is None or old is None or old.detail is new.detail in (Detail.OBJECT, Detail.LINE):
            names.put(new, len(kept))
            kept.append(new)
        else:
            best = new if _replaces(new, old) else old
            namespace, step = old.namespace or new.namespace, old.step or new.step
            kept[index] = replace(best, namespace=namespace, step=step)
    return kept


def _replaces(new: Sighting, old: Sighting) -> bool:
    """Whether the later sighting of a pod is the one to judge."""
    was, is_now = old.subject, new.subject
    if was and is_now and was.finished and is_now.metadata.deletion_timestamp:
        return False  # it is only being cleared away
    if _is_healthy(new) != _is_healthy(old):
        if new.detail in _SNAPSHOTS:
            return True
        if old.detail in _SNAPSHOTS:
            return False
    return new.detail >= old.detail


def _is_healthy(sighting: Sighting) -> bool:
    seen = sighting.seen
    found = diagnose_builtin(seen) if isinstance(seen, Observation) else seen
    return found.cause.outcome is Action.NONE


def _by_object(rows: list[Event]) -> Tables:
    tables: Tables = defaultdict(list)
    for row in rows:
        about = row.involved_object
        tables[about.kind, about.namespace, about.name, about.uid].append(row)
    return tables


def _name_lone_table(tables: Tables, sightings: list[Sighting]) -> None:
    """Events that name no pod are those of the only pod in trouble, if the text has just one."""
    nameless = [key for key in tables if not key[2]]
    if len(nameless) != 1:
        return
    rows = [each for each in sightings if each.detail is Detail.ROW]
    troubled = [each for each in rows if not _is_healthy(each)] or rows
    if len(troubled) == 1:
        pod = troubled[0]
        tables["", pod.namespace, pod.pod, ""] += [
            replace(row, involved_object=replace(row.involved_object, name=pod.pod, uid=""))
            for row in tables.pop(nameless[0])
        ]


def _with_events(sighting: Sighting, events: list[Event]) -> Sighting:
    if not (events and isinstance(seen := sighting.seen, Observation) and seen.pod):
        return sighting
    own = Observation.of(seen.pod, events).events
    if not own or seen.events:
        return sighting
    if not sighting.is_from_text:
        return replace(sighting, seen=replace(seen, events=own))
    from bide.pastes.replay import with_events

    return replace(sighting, seen=with_events(seen.pod, own))


def _from_rows(kind: str, namespace: str, name: str, rows: list[Event]) -> Sighting | None:
    """The pod that these rows are about, or else the last error of whatever they are about."""
    from bide.pastes.replay import is_about_a_pod, with_events

    if kind in ("", "Pod") and is_about_a_pod(rows):
        seen = with_events(None, rows)
        seen = named(seen, namespace, name) if isinstance(seen, Observation) else seen
        return Sighting(seen, Detail.STEP, namespace, name)
    for row in sorted(rows, key=lambda row: row.last_seen)[::-1]:
        if row.reason.startswith("Successful") or row.reason.endswith(("Completed", "Succeeded")):
            break
        if error := observe_line(row.message):
            return Sighting(error, Detail.LINE)
    return None


def _with_remarks(sightings: list[Sighting], remarks: list[Sighting]) -> list[Sighting]:
    """Beside a pod in trouble, a stray line is most often talk about it, or a part of its log."""
    if not sightings:
        return remarks
    troubled = [index for index, each in enumerate(sightings) if not _is_healthy(each)]
    lone = sightings[troubled[0]] if len(troubled) == 1 else None
    kept = []
    for remark in remarks:
        refusal = remark.seen.refusal if isinstance(remark.seen, Observation) else None
        if refusal:
            kept += [remark] if is_about_admission(refusal) else []
        elif remark.pod or not troubled:
            kept.append(remark)
        elif lone and lone.detail is Detail.ROW and _explains(remark, lone):
            kept.append(replace(remark, namespace=lone.namespace, pod=lone.pod))
            lone = None
    return _one_each(sightings + kept)


def _explains(remark: Sighting, row: Sighting) -> bool:
    """Whether a line gives the message that a row, which has only the reason, lacks."""
    pods = (remark.subject, row.subject)
    is_bare = isinstance(row.seen, Observation) and not row.seen.events
    has_more = any(len(sign.split()) > 3 for sign in _signs(remark))
    return is_bare and has_more and all(pod and pod.status.phase == "Pending" for pod in pods)


def _without_echoes(sightings: list[Sighting]) -> list[Sighting]:
    """An error that names no pod is left out if a fuller sighting shows the very same."""
    shown = {sign for each in sightings if each.detail is not Detail.LINE for sign in _signs(each)}
    return [
        each
        for each in sightings
        if each.pod or each.detail is not Detail.LINE or shown.isdisjoint(_signs(each))
    ]


def _signs(sighting: Sighting) -> Iterator[str]:
    """The messages and the endings in a sighting."""
    if not (isinstance(seen := sighting.seen, Observation) and (pod := seen.pod)):
        return
    messages = [pod.status.message, *(each.message for each in pod.status.conditions)]
    messages += [waiting.message for _, waiting in pod.waiting()]
    messages += [event.message.removeprefix("Error: ") for event in seen.events]
    yield from filter(None, (" ".join(message.split()) for message in messages))
    for status in pod.statuses:
        if (ended := status.state.terminated) and ended.exit_code:
            yield f"{ended.reason}:{ended.exit_code}"
