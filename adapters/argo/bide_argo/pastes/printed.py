"""What `argo get` and `argo watch` print: the workflow's fields, and the tree of its steps."""

import re
from dataclasses import dataclass

from bide.adapter.pastes import NAME, Detail, Format, Paste, Sighting
from bide_argo.pastes.steps import FAILED, OF_OTHERS, sighting_of, suspension

_PHASES = {
    "\u25f7": "Pending",
    "\u25cf": "Running",
    "\u2714": "Succeeded",
    "\u25cb": "Skipped",
    "\u2716": "Failed",
    "\u26a0": "Error",
    "\u01c1": "Suspend",
}
_BRANCHES = r"[ \u2500-\u257f\u00b7|`+-]{0,400}"
_ICONS = "".join(_PHASES)
# With `--no-utf8` the phase is a word.
_ROW = re.compile(rf"({_BRANCHES})([{_ICONS}]|{'|'.join(_PHASES.values())}) (\S.*)")
_STEP = re.compile(r"[^\s(]{1,500}(?:\(.{0,2000}?\)(?= |$))?(?: \(\S{1,300}\))?")
_POD = re.compile(rf" +(?:\S{{1,520}} +)??({NAME}) +\d{{1,9}}[smhd](?: +|$)")
_HEADING = re.compile(r"STEP +(TEMPLATE +)?PODNAME +DURATION +(ARTIFACTS)?")
_FIELD = re.compile(r"([A-Z][A-Za-z ]{1,30}):(?: +(.*))?$")
_OWN_FIELDS = {"ServiceAccount", "Created", "Progress", "ResourcesDuration"}
_TRY = re.compile(r"\(\d+\)$")
_RESOURCES = re.compile(r"\d\w{1,20}\*\(")
_LONGEST_HEAD = 200


@dataclass
class _Row:
    """One node of the tree."""

    depth: int
    phase: str
    name: str
    pod: str
    message: str


def _read(paste: Paste, start: int) -> int:
    fields, at = _head(paste, start)
    heading = _HEADING.match(paste.text(at))
    rows, end = _tree(paste, at + 1, heading) if heading else ([], at)
    if not (heading or fields):
        rows, end = _tree(paste, at, None)
    if not (heading or any(row.pod for row in rows) or _OWN_FIELDS & fields.keys()):
        paste.loose += paste.lines[start:end] if rows else []  # some other list with ticks
        return end if rows else start
    namespace, name = fields.get("Namespace", paste.namespace), fields.get("Name", "")
    steps = _last_tries(rows)
    for step, row in steps:
        if row.phase == "Suspend":
            paste.add(Sighting(suspension(name), Detail.STEP, namespace, step=step))
        else:
            paste.add(sighting_of(row.phase, row.message, namespace, row.pod, step))
    phase = fields.get("Status", "").partition(" ")[0]
    is_unexplained = phase in FAILED and not any(row.phase in FAILED for _, row in steps)
    if is_unexplained or (phase and not steps):
        said = [fields.get("Message", ""), *(row.message for row in rows if row.phase in FAILED)]
        own = next((each for each in said if each and not OF_OTHERS.match(each)), said[0])
        paste.add(sighting_of(phase, own, namespace, step=name))
    return end


def _head(paste: Paste, start: int) -> tuple[dict[str, str], int]:
    """The fields above the tree, and the line of its heading, or else the line below them."""
    fields: dict[str, str] = {}
    if not paste.text(start).startswith("Name:"):
        return fields, start
    end = start
    for at in range(start, start + _LONGEST_HEAD):  # a parameter's value can have many lines
        text = paste.text(at)
        if _HEADING.match(text):
            return fields, at
        is_pods = text.startswith(("Node:", "Containers:", "Labels:"))
        if is_pods or paste.is_break(at) or (at > start and text.startswith("Name:")):
            break
        if at == end and text and (at == start or not paste.is_new(at) or "Status:" in text):
            end = at + 1
            if field := _FIELD.match(text):
                fields.setdefault(field[1], field[2] or "")
    return fields, end


def _tree(paste: Paste, at: int, heading: re.Match[str] | None) -> tuple[list[_Row], int]:
    """A message can have many lines, and a gap comes before the exit handler's steps."""
    rows: list[_Row] = []
    end = at
    while not paste.is_break(at):
        found = _ROW.match(paste.lines[at])
        if found and (found[2] in _PHASES or (heading and (found[1].strip() or "  " in found[3]))):
            rows.append(_row(found, heading))
            end = at + 1
        elif not heading or paste.text(at).startswith(("Name:", "STEP ")):
            break
        elif at == end and rows and rows[-1].message and paste.text(at) and not paste.is_new(at):
            rows[-1].message, end = f"{rows[-1].message}\n{paste.text(at)}"[:16000], at + 1
        elif not paste.text(at - 1) and paste.is_new(at):
            break
        at += 1
    return rows, end


def _row(found: re.Match[str], heading: re.Match[str] | None) -> _Row:
    text = found[3][:16000]
    step = _STEP.match(text)
    name, rest = (step[0], text[step.end() :]) if step else (text, "")
    name = name.rpartition(" (")[0] if re.search(r" \([\w/.-]+\)$", name) else name  # its template
    pod = _POD.match(rest)
    cells = re.split(r"  +", (rest[pod.end() :] if pod else rest).strip())
    if not pod and (heading is None or heading[1]) and " " not in cells[0]:
        cells = cells[1:]  # its template
    if heading and "NODENAME" in heading.string:  # the other columns are single words, or times
        cells = [c for c in cells if (" " in c or c[:1].isupper()) and not _RESOURCES.match(c)]
    phase = _PHASES.get(found[2], found[2])
    return _Row(len(found[1]), phase, name, pod[1] if pod else "", " ".join(cells))


def _last_tries(rows: list[_Row]) -> list[tuple[str, _Row]]:
    """The last try of each step, with its name. A group of steps is no step itself."""
    steps: dict[object, tuple[str, _Row]] = {}
    above: list[_Row] = []
    for index, row in enumerate(rows):
        above = [*(each for each in above if each.depth < row.depth), row]
        is_group = index + 1 < len(rows) and rows[index + 1].depth > row.depth
        has_own_word = row.message and not OF_OTHERS.match(row.message)
        is_held = row.phase == "Suspend" or (has_own_word and row.phase != "Skipped")
        if row.pod or (is_held and not is_group):
            path = tuple(_TRY.sub("", each.name) for each in above)
            is_try = any(_TRY.search(each.name) for each in above)
            steps[path if is_try else index] = path[-1], row
    return list(steps.values())


FORMAT = Format(re.compile(rf"Name: +\S+$|{_HEADING.pattern}|{_BRANCHES}[{_ICONS}] \S"), _read)
