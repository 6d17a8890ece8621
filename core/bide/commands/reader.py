"""Reading what people hand to `bide explain`: JSON, YAML, or lines from a log."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from bide.verdicts.diagnosis import Observation
from bide.verdicts.documents import InputError, Objects
from bide.verdicts.lines import observe_line

MIB = 2**20
SIZE_LIMIT = 64 * MIB
# YAML and free text take far longer to read than JSON.
TEXT_LIMIT = 16 * MIB

_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_YAML = re.compile(r"""^(- )?["']?(apiVersion|kind|items|metadata)["']?:(\s|$)""", re.MULTILINE)
_PRINTED_JSON = re.compile(r"^[{\[]\r?$", re.MULTILINE)
_FENCE = re.compile(r"^```\w*\r?$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_SPACE = re.compile(r"\s*")


def read_source(source: str) -> Objects | list[Observation]:
    """The objects in a file, or else the errors in its lines. `-` is standard input."""
    text = _text(source)
    if not text.strip():
        raise InputError("it is empty")
    text = _FENCE.sub("", text)
    if '"kind": "' in text and (opening := _PRINTED_JSON.search(text)) and not _JSON.match(text):
        # A prompt or a comment stands above it. Blank lines keep the line numbers right.
        text = "\n" * text.count("\n", 0, opening.start()) + text[opening.start() :]
    if _JSON.match(text):
        documents = list(_json_documents(text))
        if not any(isinstance(d, list) or {"kind", "items"} & d.keys() for d in documents):
            return _log_lines(text)  # a structured log
        return _judgeable(documents)
    if len(text) > TEXT_LIMIT:
        raise InputError(f"it is above the limit of {TEXT_LIMIT // MIB} MiB for YAML and text")
    if _YAML.search(text):
        return _judgeable(_yaml_documents(text))
    return _log_lines(text)


def _text(source: str) -> str:
    try:
        if source == "-":
            data = sys.stdin.buffer.read(SIZE_LIMIT + 1)
        else:
            with Path(source).open("rb") as file:
                data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    if len(data) > SIZE_LIMIT:
        raise InputError(f"it is above the limit of {SIZE_LIMIT // MIB} MiB")
    return data.decode(json.detect_encoding(data), errors="replace")


def _json_documents(text: str) -> Iterator[dict[str, object] | list[object]]:
    """One value, or several in a row, as `kubectl get --watch` and `jq -c` write them."""
    decoder, position, end = json.JSONDecoder(), 0, len(text.rstrip())
    while (position := _SPACE.match(text, position).end()) < end:  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            cut = text[end - 1] not in "}]" or error.pos >= end or "Unterminated" in error.msg
            fault = "is cut off" if cut else "is not valid"
            raise InputError(f"the JSON {fault} at line {error.lineno}: {error.msg}") from None
        except (RecursionError, ValueError):
            raise InputError("the JSON is nested too deeply, or has too long a number") from None
        if not isinstance(document, dict | list):
            raise InputError("this is not a Kubernetes object: it has no kind")
        is_change = isinstance(document, dict) and {"type", "object"} <= document.keys()
        yield document["object"] if is_change else document  # type: ignore[call-overload]


def _yaml_documents(text: str) -> list[object]:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Every scalar but null stays text, and the structs give it its type."""

    Loader.yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }
    try:
        return [document for document in yaml.load_all(text, Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"the YAML is cut off or not valid{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"the YAML is not valid: {error}") from None


def _judgeable(documents: list[object] | list[dict[str, object] | list[object]]) -> Objects:
    found = Objects(documents)
    if found.subjects or found.events:
        return found
    if found.other_kinds:
        raise InputError(f"it holds a {found.other_kinds[0]}, and no Pod or Status")
    raise InputError("it holds no Pod or Status")


def _log_lines(text: str) -> list[Observation]:
    # The Python client prints a refusal over several lines, and the body says it all.
    if (body := text.find('{"kind":"Status"')) >= 0 and "\n" not in text[body:].strip():
        text = text[body:]
    lines = dict.fromkeys(" ".join(line.split()) for line in _COLOUR.sub("", text).splitlines())
    if found := [observation for line in lines if (observation := observe_line(line))]:
        return found
    raise InputError("it holds no Pod, no Status, and no error line that bide knows")
