"""Writes the tables of causes and options in docs/ again, from the code."""

import re
from pathlib import Path

from bide import Action, Cause, Policy
from bide.verdicts.causes import CAUSES
from bide.verdicts.duration import format_duration
from bide.verdicts.policy import OPTIONS

DOCS = Path(__file__).parents[1] / "docs"


def default(option: str) -> str:
    value = getattr(Policy(), option)
    return str(value) if isinstance(value, int) else format_duration(value)


def treatment(cause: Cause) -> str:
    def wait(option: str) -> str:
        return f"wait {default(option)} (`{option}`)"

    steps = [wait(cause.wait)] if cause.wait else []
    if cause.outcome is Action.RESUBMIT:
        steps.append(f"resubmit up to {default(cause.budget)} times (`{cause.budget}`)")
        steps += [wait(cause.last_wait)] if cause.last_wait else []
    else:
        steps.append(
            {Action.NONE: "nothing", Action.WAIT: "leave alone"}.get(cause.outcome, "fail")
        )
    return ", then ".join(steps)


def pages() -> dict[Path, str]:
    """Each page, as it should be."""
    tables = {
        "causes.md": [
            "| Cause | Meaning | By default |",
            *(f"| `{c.name}` | {c.meaning} | {treatment(c)} |" for c in CAUSES.values()),
        ],
        "policy.md": [
            "| Option | Default | For |",
            *(f"| `{name}` | {default(name)} | {o.meaning} |" for name, o in OPTIONS.items()),
        ],
    }
    found = {}
    for name, (head, *rows) in tables.items():
        before, _, after = re.split(
            r"(?s)(?<=<!-- table -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text()
        )
        found[DOCS / name] = "\n".join([before + head, "|---|---|---|", *rows, after])
    return found


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
