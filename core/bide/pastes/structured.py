"""JSON and YAML, as a whole file or amid other text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from bide.limits import MIB, TOO_DEEP, check_data, load_yaml
from bide.pastes.terms import Detail, Findings, Format, Paste, PasteReader, Sighting
from bide.verdicts.diagnosis import Observation
from bide.verdicts.documents import InputError, Objects, convert
from bide.verdicts.lines import UNNAMED, phase_of
from bide.verdicts.objects import Pod, Status

SIZE_LIMIT = 64 * MIB  # for JSON, which is far quicker to read than YAML and free text
MOST_YAML_BLOCKS = 1000
JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')

_SPACE = re.compile(r"\s*")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_OF_AN_OBJECT = "apiVersion|kind|items|metadata"
_OF_A_STATUS = "spec|status|phase|conditions|(?:initC|c)ontainerStatuses|state|lastState|nodes"
_YAML = re.compile(rf"""(- )?["']?({_OF_AN_OBJECT}|{_OF_A_STATUS})["']?:(\s|$)""")
_WHOLE = re.compile(rf"""(- )?["']?({_OF_AN_OBJECT})["']?:(\s|$)""")
_KEY = re.compile(r"""["']?([a-z]\w*)["']?:(?:\s|$)""")
_OTHER_YAML = re.compile(r"-( |$)|---|#(?! ?(kubectl|oc|argo) )|[\]}],?$")
_KIND = re.compile(r'kind"?: ?"?([A-Z][a-z]\w*)')
_STATUS = re.compile(r'\bstatus"?:')
_MOST_PLACED = 20  # complaints that give their line's number in the file, and not in their block
_STATUS_FIELDS = {"containerStatuses", "initContainerStatuses", "qosClass", "hostIP", "podIP"}

Readers = Callable[[], Sequence[PasteReader]]


def json_documents(text: str) -> Iterator[Any]:
    """One value, or several in a row, as `kubectl get --watch` and `jq -c` write them."""
    decoder, position, end = json.JSONDecoder(), 0, len(text.rstrip())
    while (position := _SPACE.match(text, position).end()) < end:  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cut = text[end - 1] not in "}]" or error.pos >= end or "Unterminated" in error.msg
            fault = "is cut off" if cut else "is not valid"
            raise InputError(f"the JSON {fault} at line {error.lineno}: {error.msg}") from None
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except ValueError:
            raise InputError("the JSON has too long a number") from None
        check_data(document, most_values=SIZE_LIMIT)  # JSON has no aliases
        if not isinstance(document, dict | list):
            raise InputError("this is not a Kubernetes object: it has no kind")
        if isinstance(document, dict) and {"type", "object"} <= document.keys():  # from a watch
            document = document["object"]
        yield document


def is_log_entry(document: object) -> bool:
    """Whether a JSON value is a line of a structured log, and no object or part of one."""
    if not isinstance(document, dict) or {"kind", "items", "metadata"} & document.keys():
        return isinstance(document, dict) and {"level", "msg"} <= document.keys()
    return not (_as_pod(document) or isinstance(document.get("status"), dict))


def read_documents(documents: Sequence[object], readers: Readers, found: Findings) -> None:
    """Add what these documents show. `readers` is called only if one is not Kubernetes's own."""
    others: list[Sighting] = []

    def take_other(document: dict[str, Any]) -> bool:
        if "kind" not in document and (whole := _as_pod(document)):
            others.append(_part_of_pod(whole))
            return True
        for reader in readers():
            if (steps := reader.read_object(document)) is not None:
                others.extend(steps)
                return True
        return False

    objects = Objects(documents, take_other)
    if not (objects.subjects or objects.events or objects.nodes or others):
        kinds = objects.other_kinds
        raise InputError(f"it holds {f'a {kinds[0]}, and ' if kinds else ''}no Pod or Status")
    for each in objects.subjects:
        seen = Observation(refusal=each) if isinstance(each, Status) else Observation(each)
        found.sightings.append(Sighting.of(seen))
    found.sightings += others
    found.events += objects.events
    found.nodes += objects.nodes


def _as_pod(part: dict[str, Any]) -> dict[str, Any] | None:
    """The pod around a document of no kind: a pod's status, or that of one container."""
    status = part.get("status")
    if isinstance(status, dict):
        return part if _is_pods_status(status) else None
    if _is_pods_status(part):
        return {"status": part}
    states = [state for key in ("state", "lastState") if isinstance(state := part.get(key), dict)]
    if any({"waiting", "running", "terminated"} & state.keys() for state in states):
        container = {"name": UNNAMED, "image": UNNAMED, "state": states[0]} | part
        return {"status": {"containerStatuses": [container]}}
    return None


def _is_pods_status(status: dict[str, Any]) -> bool:
    conditions = status.get("conditions")
    types = (
        [c.get("type") for c in conditions if isinstance(c, dict)]
        if isinstance(conditions, list)
        else []
    )
    has_reason = status.get("phase") in ("Failed", "Pending") and "reason" in status
    return bool(_STATUS_FIELDS & status.keys()) or "PodScheduled" in types or has_reason


def _part_of_pod(document: dict[str, Any]) -> Sighting:
    pod = convert(document, Pod)
    statuses = {
        field: tuple(
            replace(each, name=each.name or UNNAMED, image=each.image or UNNAMED)
            for each in getattr(pod.status, field)
        )
        for field in ("container_statuses", "init_container_statuses")
    }
    status = replace(pod.status, phase=pod.status.phase or phase_of(pod.status), **statuses)
    return Sighting.of(Observation(replace(pod, status=status)), Detail.DESCRIPTION)


@cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Every scalar but null stays text, and the structs give it its type."""

    Loader.yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }
    return Loader


def _yaml_documents(text: str) -> list[object]:
    return [document for document in load_yaml(text, _loader()) if document is not None]


def _read_block(paste: Paste, lines: range, text: str, parse: Callable[[str], Any]) -> None:
    """Read these lines, whose text is given. If that fails, a complaint says why."""
    try:
        try:
            documents = list(parse(text))
        except InputError:
            if len(paste.complaints) > _MOST_PLACED:
                raise
            documents = list(parse("\n" * lines.start + text))  # for the line's number in the file
        if not all(map(is_log_entry, documents)):
            read_documents(documents, lambda: paste.readers, paste.found)
            return
    except InputError as error:
        paste.complaints.append(str(error))
        kinds = _KIND.findall(text)
        # A manifest may stand beside what is to be judged, but it has no status.
        if kinds and _STATUS.search(text) and "no Pod or" not in str(error):
            paste.found.problems.append(str(error))
        if kinds or "apiVersion" in text:  # judging its lines one by one would mislead
            return
    paste.unused += paste.lines[lines.start : lines.stop]


def read_yaml(paste: Paste, start: int) -> int:
    """A block ends at the first line that is no further in than its start, and is no YAML."""
    margin, keys, end = paste.indent(start), set[str](), start
    is_list = paste.text(start).startswith("- ")
    for at in range(start, len(paste.lines)):
        text, indent = paste.text(at), paste.indent(at)
        if not text or (indent <= margin and text in ("...", "\u2026")):
            continue
        if (text.startswith("```") and indent <= margin + 1) or (
            indent < margin and text[0] != "#"
        ):
            break
        if indent == margin and (key := _KEY.match(text)):
            # Two objects may follow each other with no `---` between them.
            if is_list or key[1] in keys or (key[1] == "apiVersion" and "status" in keys):
                break
            if at > start and not paste.text(at - 1) and not _YAML.match(text):
                break
            keys.add(key[1])
        elif indent == margin and text.startswith("---"):
            keys, is_list = set(), False
        elif indent == margin and not _OTHER_YAML.match(text):
            break
        end = at + 1
    paste.yaml_blocks += 1
    if paste.yaml_blocks > MOST_YAML_BLOCKS:
        raise InputError(f"it holds over {MOST_YAML_BLOCKS:,} separate pieces of YAML")
    lines = paste.lines[start:end]
    kept = ("" if line.strip() in ("...", "\u2026") else line[margin:] for line in lines)
    text = "\n".join(kept).rstrip(",")
    _read_block(paste, range(start, end), text, _yaml_documents)
    return max(end, start + 1)


def starts_as_yaml(paste: Paste, at: int) -> bool:
    """Whether an object starts here with some field other than the usual ones."""
    is_field = re.fullmatch(r"(- )?[a-z]\w*:( \S+)?", paste.lines[at])
    return bool(is_field) and any(_WHOLE.match(line.removeprefix("  ")) for line in paste.lines)


def _read_json(paste: Paste, start: int) -> int:
    end, depth = start, 0
    while end == start or (depth > 0 and not paste.is_break(end)):
        bare = _STRING.sub("", paste.lines[end])
        depth += sum(map(bare.count, "{[")) - sum(map(bare.count, "}]"))
        end += 1
    text = "\n".join(paste.lines[start:end]).rstrip(",")
    _read_block(paste, range(start, end), text, json_documents)
    return end


JSON_FORMAT = Format(JSON, _read_json)
YAML_FORMAT = Format(_YAML, read_yaml)
