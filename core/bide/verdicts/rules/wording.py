"""Matching the words of a machine's message, and never the names inside it.

A user may call an image `toomanyrequests:429` or a volume `not-found`. So names are blanked by
their shape and position before any word is looked for. Nothing here knows the pod's own names,
which is why no choice of name can move a verdict.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from bide.verdicts.diagnosis import Cause

_LONGEST = 8000  # characters read of one message, from both ends

_QUOTED_WORD = re.compile(r"""(?<![\w}\]])("[^"\s]{0,1024}"|'[^'\s]{0,1024}')(?!:["{\[])""")
_JSON_CODE = re.compile(r'"code": ?"(\w{1,40})"')
_TOKEN = re.compile(r"[^\s\"'(),;\[\]{}<>]+")
_COMPOUND = re.compile(r"\w[.:_@-]+\w")
_BARE_NAME = re.compile(
    r"\b(reading manifest|manifest for|denied for|from host|lookup|"
    r"container registry|image name|artifact|repository(?! does| name| not)|tag|"
    r"for volume|container:|with name|for:) [\w./-]+(?=[\]\s:,)]|$)"
)
# Compounds that belong to the machine's vocabulary.
_VOCABULARY = re.compile(
    r"i/o|net/http|insufficient_scope|(manifest|name)_unknown|non-(existent|root|numeric)"
    r"|short-name|rate-limit(ed)?|time-out|read-only"
)


def blank_names(message: str) -> str:
    """The message in lower case, with `<ref>`, `<digest>` or `<name>` in place of each name."""
    if len(message) > _LONGEST:
        message = f"{message[: _LONGEST // 2]} {message[-_LONGEST // 2 :]}"
    text = _JSON_CODE.sub(r"code \1", message.replace('\\"', '"').lower())
    text = _QUOTED_WORD.sub("<name>", text)
    text = _TOKEN.sub(_blank_token, text.replace("[manifests ", "[ tag ").replace("[blobs ", "[ "))
    return _BARE_NAME.sub(r"\1 <name>", text)


def _blank_token(found: re.Match[str]) -> str:
    word = found[0].rstrip(".:")
    if _VOCABULARY.fullmatch(word):
        return found[0]
    if "/" in word:
        blank = "<ref>"
    elif word.startswith(("sha256:", "sha512:")):
        blank = "<digest>"
    elif _COMPOUND.search(word):
        blank = "<name>"
    else:
        return found[0]
    return blank + found[0][len(word) :]


class Wording(Struct, frozen=True):
    """Words that show a cause, and the hint that goes with them."""

    cause: Cause
    pattern: re.Pattern[str]
    hint: str


def wording(cause: Cause, pattern: str, hint: str) -> Wording:
    return Wording(cause, re.compile(pattern), hint)


def first_match(table: Iterable[Wording], text: str) -> Wording | None:
    return next((row for row in table if row.pattern.search(text)), None)


# How Go's network and RPC libraries say that the other side failed, or never answered.
NETWORK_FAULT = (
    r"connection (refused|reset|timed out|closed|lost|error)|i/o timeout|handshake timeout"
    r"|deadline ?exceeded|context cancell?ed|request cancell?ed|no route to host|broken pipe"
    r"|network is (unreachable|down)|\beof\b|server misbehaving|goaway|stream error"
    r"|temporary failure|transport is closing|code = (unavailable|canceled|aborted)"
    r"|use of closed network"
)
# How a server says that it cannot serve for now, and that the caller asks too often.
SERVER_FAULT = (
    r"(status ?(code)?:?|http|code:?|error|response|<(ref|name)>:|\]:)[ =](5\d\d|408)\b"
    r"|internal server error|bad gateway|service ?unavailable|gateway time-?out"
    r"|temporarily unavailable|try again later"
)
THROTTLING = (
    r"(?<![\d=])\b429\b|too ?many ?requests|rate[ -]?limit|rate exceeded|throttl|slow ?down"
    r"|reduce your request rate|request ?limit ?exceeded|server ?(is )?busy"
)
