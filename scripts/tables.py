"""Writes the tables of causes, options and permissions in docs/ again, from the code."""

import argparse
import re
from pathlib import Path

from bide import Action, Cause, Policy
from bide.commands import serve
from bide.deploy.permissions import NODES, parts_of
from bide.deploy.terms import CLUSTER, Permission
from bide.plugins import installed_plugins
from bide.verdicts.causes import CAUSES
from bide.verdicts.duration import format_duration
from bide.verdicts.policy import OPTIONS

DOCS = Path(__file__).parents[1] / "docs"


def default(option: str) -> str:
    value = getattr(Policy(), option)
    if not value:
        return "off"
    return str(value) if isinstance(value, int) else format_duration(value)


def treatment(cause: Cause) -> str:
    def wait(option: str) -> str:
        return f"wait {default(option)} (`{option}`)"

    steps = [wait(cause.wait)] if cause.wait else []
    if cause.outcome is Action.RESUBMIT:
        steps.append(f"resubmit up to {default(cause.budget)} times (`{cause.budget}`)")
        steps += [wait(cause.last_wait)] if cause.last_wait not in (None, cause.wait) else []
    else:
        steps.append(
            {Action.NONE: "nothing", Action.WAIT: "leave alone"}.get(cause.outcome, "fail")
        )
    return ", then ".join(steps)


def permissions(where: str) -> list[tuple[str, Permission]]:
    """Each rule of an installation with every part, and the name of its part."""
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    flags = ["--gate", "--mutate", "--gate-service=bide-gate", "--connector"]
    args = parser.parse_args([where, *flags, "--argo-config-map=argo"])
    parts = parts_of(args, installed_plugins(), "bide")
    return [(part.name, rule) for part in parts for rule in part.permissions]


def permission_rows() -> list[str]:
    everywhere, named = permissions("-A"), permissions("--namespace=a")
    places = {None: "", CLUSTER: "", "bide": ", in bide's namespace"}
    both, rows = list(dict.fromkeys(everywhere + named)), []
    order = [part for part, _ in both]
    for each in sorted(both, key=lambda each: order.index(each[0])):
        part, rule = each
        only = " (`-A` only)" * (each not in named) + " (`-n` only)" * (each not in everywhere)
        only = " (`-A` or `--read-nodes`)" if rule in NODES.permissions else only
        what = f"`{rule.plural}`" + (f" named `{rule.name}`" if rule.name else "")
        verbs = ", ".join(rule.verbs) + " †" * rule.acts
        cells = [f"`bide-{part}`{only}", what + places[rule.namespace], verbs, rule.why]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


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
        "operating.md": ["| Role | Resource | Verbs | bide needs it to |", *permission_rows()],
    }
    found = {}
    for name, (head, *rows) in tables.items():
        before, _, after = re.split(
            r"(?s)(?<=<!-- table -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text()
        )
        rule = "|---" * (head.count("|") - 1) + "|"
        found[DOCS / name] = "\n".join([before + head, rule, *rows, after])
    return found


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
