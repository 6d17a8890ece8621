"""Anchored patterns, said in as few characters as Go's RE2 allows."""

import re
from collections.abc import Iterable

# How Argo starts its message about one container. The kubelet's sentences start with a capital.
CONTAINER = r"^[a-z0-9-]+: "

_OPTIONAL_LEAD = re.compile(r"\^(\([^()]*\)\?)?")
_LITERAL = re.compile(r"(?:[\w ](?![?*{]))*")


def may_overlap(first: str, second: str) -> bool:
    """Whether one message could match both patterns, to judge by how they open."""
    if first.startswith(CONTAINER) != second.startswith(CONTAINER):
        return False
    return any(
        a.startswith(b) or b.startswith(a) for a in _openings(first) for b in _openings(second)
    )


def either(patterns: list[str]) -> str:
    """One pattern for several, with shared opening words said once."""
    by_lead: dict[str, list[str]] = {}
    for lead, rest in map(_split, patterns):
        by_lead.setdefault(lead, []).append(rest)
    parts = [lead + _choice(rests) if lead else "|".join(rests) for lead, rests in by_lead.items()]
    return patterns[0] if len(patterns) == 1 else f"^({'|'.join(parts)})"


def one_of(names: Iterable[str]) -> str:
    """A pattern for these names, in which `*` stands for any characters of a name."""
    by_first: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        first, dash, rest = name.partition("-")
        by_first.setdefault(first + dash, []).append(rest)
    pattern = _choice([first + _choice(rests) for first, rests in by_first.items()])
    return pattern.replace("*", r"\S*")


def _choice(patterns: list[str]) -> str:
    return f"({'|'.join(patterns)})" if len(patterns) > 1 else patterns[0]


def _split(pattern: str) -> tuple[str, str]:
    """A pattern's opening that others may share, and the rest."""
    if pattern.startswith(CONTAINER):
        return CONTAINER[1:], pattern.removeprefix(CONTAINER)
    lead = _OPTIONAL_LEAD.match(pattern)
    assert lead, f"the pattern {pattern} is not anchored"
    return lead[1] or "", pattern[lead.end() :]


def _openings(pattern: str) -> set[str]:
    """Literal text, one piece of which starts every match."""
    lead, rest = _split(pattern)
    leads = [""] if pattern.startswith(CONTAINER) else ["", *lead[1:-2].split("|")]
    bodies = [rest]
    if choice := re.match(r"\(([^()]*)\)(?![?*{])", rest):
        bodies = choice[1].split("|")
    return {a + found[0] for a in leads for body in bodies if (found := _LITERAL.match(body))}
