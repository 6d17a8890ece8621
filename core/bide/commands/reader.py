"""The reader of the files that people hand to `bide explain`."""

import json
import time
from functools import cache

from bide.limits import LARGEST, MIB, read_input
from bide.pastes.structured import JSON, SIZE_LIMIT, is_log_entry, json_documents, read_documents
from bide.pastes.terms import Findings, PasteReader
from bide.plugins import installed_plugins
from bide.verdicts.documents import InputError

__all__ = ["SIZE_LIMIT", "read_source"]


def read_source(source: str) -> Findings:
    """All that a file shows. `-` is standard input. Raises `InputError`."""
    content = read_input(source, SIZE_LIMIT)
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not text.strip():
        raise InputError("it is empty")
    if JSON.match(text):
        try:
            documents = list(json_documents(text))
        except InputError:  # other text may follow it
            if len(text) > LARGEST:
                raise
        else:
            if all(map(is_log_entry, documents)):
                return _read_text(text)
            read_documents(documents, _readers, found := Findings())
            return found
    if len(text) > LARGEST:
        raise InputError(f"it is above the limit of {LARGEST // MIB} MiB for YAML and text")
    return _read_text(text)


def _read_text(text: str) -> Findings:
    from bide.pastes.reading import read_text

    return read_text(text, _readers(), time.time())


@cache
def _readers() -> list[PasteReader]:
    readers: list[PasteReader] = installed_plugins().hook.bide_paste_reader()
    return readers
