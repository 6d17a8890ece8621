"""The line of a workflow's body that makes each node, which flytekit does not keep."""

import ast
import inspect
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any


def call_lines(function: Any, names: Sequence[str]) -> list[int | None]:
    """The n-th node that runs something is taken to be at the n-th mention of its name."""
    try:
        source, first = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(source)))
    except (OSError, TypeError, SyntaxError):
        return [None] * len(names)
    mentions: dict[str, list[int]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            name = node.id if isinstance(node, ast.Name) else node.attr
            mentions.setdefault(name, []).append(first + node.lineno - 1)
    lines: list[int | None] = []
    used: Counter[str] = Counter()
    for name in names:
        found = sorted(mentions.get(name, ()))
        lines.append(found[min(used[name], len(found) - 1)] if found else None)
        used[name] += 1
    return lines
