"""The reader of what people hand to `bide explain`: JSON, YAML, or lines from a log."""

import json
import re
from collections.abc import Iterator

from bide.limits import LARGEST, MIB, TOO_DEEP, check_data, load_yaml, read_input
from bide.verdicts.diagnosis import Observation
from bide.verdicts.documents import InputError, Objects
from bide.verdicts.lines import observe_line

SIZE_LIMIT = 64 * MIB  # for JSON, which is far quicker to read than YAML and free text

_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_YAML = re.compile(r"""^(- )?["']?(apiVersion|kind|items|metadata)["']?:(\s|$)""", re.MULTILINE)
_PRINTED_JSON = re.compile(r"^[{\[]\r?$", re.MULTILINE)
_FENCE = re.compile(r"^```\w*\r?$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_SPACE = re.compile(r"\s*")


def read_source(source: str) -> Objects | list[Observation]:
    """The objects in a file, or else the errors in its lines. `-` is standard input."""
    content = read_input(source, SIZE_LIMIT)
    text = content.decode(json.detect_encoding(content), errors="replace")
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
    if len(text) > LARGEST:
        raise InputError(f"it is above the limit of {LARGEST // MIB} MiB for YAML and text")
    if _YAML.search(text):
        return _judgeable(_yaml_documents(text))
    return _log_lines(text)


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
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except ValueError:
            raise InputError("the JSON has too long a number") from None
        check_data(document, most_values=SIZE_LIMIT)  # JSON has no aliases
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
    return [document for document in load_yaml(text, Loader) if document is not None]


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
