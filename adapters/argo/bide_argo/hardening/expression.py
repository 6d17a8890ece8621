"""The core's rules, said in the language of Argo's `retryStrategy.expression`.

Argo shows an expression one string, `lastRetry.message`. It is the pod's `status.message` if the
kubelet wrote one, and otherwise `<container>: <reason> (exit code N)`, followed by whatever the
application left in its termination log. Every pattern is anchored at the start, so that text can
never be the part that matches.
"""

import re
from functools import cache
from itertools import groupby

from bide.adapter import KUBELET_ENDINGS, Action, Cause, Policy, causes
from bide_argo.executor import RESULT_LOST, RESULT_LOST_MESSAGE

_CONTAINER = r"^[a-z0-9-]+: "
_ARGO_ENDINGS = (
    # All that Argo says of a drain, a preemption or a lost node once the pod is gone.
    (causes.EVICTED, r"^pod deleted$"),
    (causes.NODE_LOST, _CONTAINER + r"(ContainerStatus)?Unknown \(exit code "),
    # The same faults if Argo looks while the pod is on its way out. Or the application's doing.
    (causes.KILLED, _CONTAINER + r"Error \(exit code (137|143)\)$"),
    (RESULT_LOST, RESULT_LOST_MESSAGE),
)
# The main container of a resource template is Argo's own executor, which quotes kubectl, which
# quotes the API server. An object's name holds no space, so it cannot supply these words.
QUOTA_REFUSED = (
    r"lastRetry.message matches `^(main: )?Error \(exit code \d+\): no more retries "
    r'Error from server[^:]*: (error when creating "[^"]*": )?'
    r'(\S+ "\S*" is forbidden: (exceeded quota: |status unknown for quota: )'
    r'|admission webhook "\S*" denied the request: .*exceeded quota'
    r"|Operation cannot be fulfilled on resourcequotas "
    r"|Internal error occurred: resource quota evaluation timed out)`"
)

_OPTIONAL_LEAD = re.compile(r"\^(\([^()]*\)\?)?")
_LITERAL = re.compile(r"(?:[\w ](?![?*{]))*")


def free_retries(cause: Cause, policy: Policy) -> int:
    """How many retries the platform pays for after this cause."""
    return int(getattr(policy, cause.budget)) if cause.outcome is Action.RESUBMIT else 0


@cache
def platform_fault(policy: Policy, users: str = "0") -> str:
    """True while the last attempt's ending has retries left, above the `users` own."""
    table = [(row.cause, row.pattern.pattern) for row in KUBELET_ENDINGS] + list(_ARGO_ENDINGS)
    rows = [(free_retries(cause, policy), pattern) for cause, pattern in table]
    # The first match decides, so a row that earns nothing matters only if it hides a later one.
    rows = [
        (budget, pattern)
        for index, (budget, pattern) in enumerate(rows)
        if budget or any(earns and _may_overlap(pattern, later) for earns, later in rows[index:])
    ]
    choices = []
    for budget, group in groupby(rows, key=lambda row: row[0]):
        total = str(int(users) + budget) if users.isdecimal() else f"{users} + {budget}"
        pattern = _either([pattern for _, pattern in group])
        choices.append(f"lastRetry.message matches `{pattern}` ? {total if budget else 0} : ")
    return f"asInt(retries) < ({''.join(choices)}0)"


def _split(pattern: str) -> tuple[str, str]:
    """A pattern's optional opening words, and the rest."""
    lead = _OPTIONAL_LEAD.match(pattern)
    assert lead, f"the pattern {pattern} is not anchored"
    return lead[1] or "", pattern[lead.end() :]


def _openings(pattern: str) -> set[str]:
    """Literal text, one piece of which starts every match."""
    lead, rest = _split(pattern)
    leads = ["", *lead[1:-2].split("|")]
    bodies = [rest]
    if choice := re.match(r"\(([^()]*)\)(?![?*{])", rest):
        bodies = choice[1].split("|")
    return {a + found[0] for a in leads for body in bodies if (found := _LITERAL.match(body))}


def _may_overlap(first: str, second: str) -> bool:
    if first.startswith(_CONTAINER) != second.startswith(_CONTAINER):
        return False  # the kubelet's sentences start with a capital
    return any(
        a.startswith(b) or b.startswith(a) for a in _openings(first) for b in _openings(second)
    )


def _either(patterns: list[str]) -> str:
    """One pattern for several, with shared opening words said once."""
    by_lead: dict[str, list[str]] = {}
    for lead, rest in map(_split, patterns):
        by_lead.setdefault(lead, []).append(rest)
    parts = [
        f"{lead}({'|'.join(rests)})" if lead and len(rests) > 1 else lead + "|".join(rests)
        for lead, rests in by_lead.items()
    ]
    return patterns[0] if len(patterns) == 1 else f"^({'|'.join(parts)})"
