"""The walk through a text that may hold any number of pastes, amid prompts and prose."""

import re
from collections.abc import Iterator, Sequence

from bide.pastes import describe, events, structured, table
from bide.pastes.messages import NAME, ended_by_bide
from bide.pastes.terms import Detail, Findings, Format, Paste, PasteReader, Sighting, named
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.documents import InputError
from bide.verdicts.lines import observe_line

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\n]{0,300}\x07")
_QUOTE_MARK = re.compile(r"^(?:>+ ?|( {1,12})> )(?:> ?)*", re.MULTILINE)
_LOOK_ALIKES = {
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\u2060\ufeff\ufe0f", ""),
}
_CURLED = re.compile(r'\u201c([^\s"\u201c\u201d]{0,1024})\u201d')
_FENCED = re.compile(r"^( *)`{1,3}(?=Name:|NAME |Events:|apiVersion:|Warning |\[\d)")
_NAMESPACE = re.compile(rf" (?:-n|--namespace)[ =]?({NAME})")
_DESCRIBED = re.compile(rf" describe (?:-n \S+ )?(?:pods?|po)[ /](?:-n \S+ )?({NAME})")
_POD_IN_LINE = re.compile(rf"""\b[Pp]od[ =]\\?["'](?:({NAME})/)?({NAME})\\?["']""")


def read_text(text: str, readers: Sequence[PasteReader], now: float) -> Findings:
    """All that a text shows. Raises `InputError` if that is nothing."""
    paste = Paste(_tidy(text), readers, now)
    engines = [each for reader in readers for each in reader.formats]
    paste.formats = [*engines, structured.JSON_FORMAT, structured.YAML_FORMAT]
    paste.formats += [describe.FORMAT, events.FORMAT, table.FORMAT]
    at = next((at for at, line in enumerate(paste.lines) if line and line[0] != "#"), 0)
    at = structured.read_yaml(paste, at) if structured.starts_as_yaml(paste, at) else 0
    _walk(paste, at, [*paste.formats, describe.CONTAINER_FORMAT])
    paste.lines, paste.formats = paste.unused, engines
    _walk(paste, 0, engines)
    found = paste.found
    found.remarks += _remarks(paste.loose)
    if found.sightings or found.events or found.rows or found.remarks:
        return found
    nothing = "it holds no Pod, no Status, and no error line that bide knows"
    raise InputError(paste.complaints[0] if paste.complaints else nothing)


def _tidy(text: str) -> list[str]:
    """The lines, without what terminals, mail, chats and word processors add to them."""
    text = _ESCAPE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        for odd, plain in _LOOK_ALIKES.items():
            text = text.replace(odd, plain)
    lines = _QUOTE_MARK.sub(r"\1", text).expandtabs().split("\n")
    return [(_FENCED.sub(r"\1", line) if "`" in line else line).rstrip() for line in lines]


def _walk(paste: Paste, at: int, formats: Sequence[Format]) -> None:
    while at < len(paste.lines):
        at = _read_at(paste, at, formats) if paste.lines[at] else at + 1


def _read_at(paste: Paste, at: int, formats: Sequence[Format]) -> int:
    text = paste.text(at)
    if "\u201c" in text:  # a quote that is curled around a name, outside JSON and YAML
        paste.lines[at] = _CURLED.sub(r'"\1"', paste.lines[at])
    for each in formats:
        if each.opening.match(text) and (end := each.read(paste, at)) > at:
            return end
    if not paste.is_break(at) or "Error" in text:
        paste.loose.append(text)
    elif not text.startswith(("```", "~~~")):
        paste.namespace = found[1] if (found := _NAMESPACE.search(text)) else ""
        paste.pod = found[1] if (found := _DESCRIBED.search(text)) else ""
    return at + 1


def _remarks(loose: list[str]) -> Iterator[Sighting]:
    # The Python client prints a refusal over several lines, and the body says it all.
    if loose and (body := loose[-1].find('{"kind":"Status"')) >= 0:
        loose = [loose[-1][body:]]
    for line in dict.fromkeys(" ".join(line.split()) for line in loose):
        namespace, pod = found.groups("") if (found := _POD_IN_LINE.search(line)) else ("", "")
        if line.startswith(MESSAGE_PREFIX) and (ended := ended_by_bide(line)):
            yield Sighting(ended, Detail.LINE)
        elif seen := observe_line(line):
            yield Sighting.of(named(seen, namespace, pod), Detail.LINE)
