"""Helm templates, which look like workflows but are not YAML until they are rendered.

Argo's tags have the same braces. They hold a name, or an expression after `=`. Go's hold a dot, a
variable, a string, a comment, a keyword, or a function with its arguments. A workflow can have
those too, as text for `kubectl -o go-template`, so they count only where YAML stumbles on them.
"""

import re
import shlex
from pathlib import Path

from bide_argo.hardening.splicer import YamlSource
from bide_argo.workflows.manifest import HardenError

_GO = (
    r"""\{\{(?:-\s|\s*+(?:[.$("`]|/\*|(?:else|end)\b\s*+-?\}\}"""
    r"""|[a-zA-Z]\w*+[ \t]++[\w.$("`|]))"""
)
_ACTION = re.compile(_GO)
# An action at the start of a line or a value, which names something that only a chart has.
_OF_A_CHART = re.compile(
    r"(?:^|[:-] )[ \t]*+\{\{[^{}\n]{0,200}?"
    r'(?:\.(?:Values|Release|Chart|Files|Capabilities)\b|\b(?:include|define|template) ")',
    re.MULTILINE,
)
_UNQUOTED_TAG = re.compile(r"[:-] \{\{")
_LINE = re.compile(r"\r\n?|\n")
OPENING = "this is a Helm template"


class Unrendered(HardenError):
    """The error for a file that is a Helm template."""


def unquoted_action(source: YamlSource) -> int:
    """The line of the first action that YAML has taken for a mapping in a mapping, or 0."""
    pending = source.roots[::-1] if _ACTION.search(source.text) else []
    while pending:
        if (node := pending.pop()).is_collection:
            if node.flow and _ACTION.match(source.text, node.start):
                return len(_LINE.findall(source.text, 0, node.start)) + 1
            pending += (entry.node for entry in reversed(node.entries))
    return 0


def explained(name: str, text: str, line: int, problem: str) -> str:
    """What to say of a file that cannot be read at this line: its problem, or the cause of that."""
    near = [each for each in _LINE.split(text)[:line] if each.strip()][-2:]
    near = [each for each in near if not each.lstrip().startswith("#")]
    if any(map(_ACTION.search, near)) or _OF_A_CHART.search(text):
        return advice(name)
    if _chart_of(name) and _ACTION.search(text):
        return advice(name)
    if near and _UNQUOTED_TAG.search(near[-1]):
        return f"{problem}. A value that starts with {{{{ needs quotes"
    return problem


def advice(name: str) -> str:
    """How to render the file's chart."""
    render = f"helm template {shlex.quote(str(_chart_of(name) or 'CHART'))}"
    return (
        f"{OPENING}, which is not YAML until it is rendered. "
        f"Run `{render} | bide check -`, or `{render} | bide harden -`"
    )


def _chart_of(name: str) -> Path | None:
    """The folder of the chart that has this file among its templates."""
    path = Path(name)
    folders = (
        each.parent
        for each in (*path.parents, *path.absolute().parents)
        if each.name == "templates"
    )
    return next((each for each in folders if (each / "Chart.yaml").exists()), None)
