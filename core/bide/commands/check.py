"""`bide check`: before a run, what can never start, what will starve and what is unprotected."""

import argparse
import sys
from collections.abc import Iterator

from bide.check.report import CODES, Cost, Fit, Protection, Report, State, Workflow
from bide.check.run import run_check
from bide.commands.options import add_cluster_options
from bide.commands.text import plain
from bide.errors import BideError
from bide.limits import LIMITS
from bide.plugins import installed_plugins


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A cluster is asked only with -n, --context, --kubeconfig or --cluster, and nothing in it "
        "is changed. Exits 0 with no findings, 1 with findings (or, with --strict, unprotected "
        "steps), and 2 if an input cannot be read or the cluster cannot be asked. "
    ) + LIMITS
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="YAML or JSON, a folder of it, - for standard input, or FILE.py[:NAME], which is "
        "imported and so runs",
    )
    parser.add_argument("-o", "--output", choices=("text", "json"), default="text")
    loudness = parser.add_mutually_exclusive_group()
    loudness.add_argument(
        "-q", "--quiet", action="store_true", help="print only what fails the check"
    )
    loudness.add_argument("-v", "--verbose", action="store_true", help="print the notes too")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a step is unprotected and has not opted out",
    )
    parser.add_argument(
        "--ignore",
        metavar="CODE",
        action="append",
        default=[],
        choices=CODES,
        help=f"leave out one kind of finding: {', '.join(CODES)}",
    )
    parser.add_argument(
        "--skip-others", action="store_true", help="pass over files that hold no workflow"
    )
    parser.add_argument("-n", "--namespace", metavar="NS", help="try the pods in this namespace")
    parser.add_argument(
        "--cluster",
        action="store_true",
        help="try the pods in each workflow's own namespace, or else the context's",
    )
    add_cluster_options(parser)
    installed_plugins().hook.bide_check_options(parser=parser)


def run(args: argparse.Namespace) -> int:
    if args.namespace == "":  # as from an unset variable, which must not turn the check offline
        raise BideError("-n needs the name of a namespace")
    report = run_check(
        args.paths, args, cluster=args.cluster, lenient=args.skip_others, ignore=args.ignore
    )
    if args.output == "json":
        print(report.to_json())
    else:
        for line in _for_people(report, quiet=args.quiet, verbose=args.verbose, strict=args.strict):
            print(line)
    sys.stdout.flush()
    for error in report.errors:
        print(f"bide: {plain(error)}", file=sys.stderr)
    failed = report.findings or (args.strict and report.unprotected)
    return 2 if report.errors else int(bool(failed))


def _for_people(report: Report, *, quiet: bool, verbose: bool, strict: bool) -> Iterator[str]:
    for workflow in () if quiet else report.workflows:
        if lines := list(_figures(workflow)):
            yield from (plain(f"{workflow.name} ({workflow.place})"), *lines, "")
    findings = report.findings
    for each in findings:
        yield plain(f"{each.place}: {each.code}: {each.step}: {each.message}")
        yield f"  Fix: {plain(each.fix)}"
    shown = {
        State.UNPROTECTED: strict or not quiet,
        State.NOT_CHECKED: not quiet,
        State.OPTED_OUT: verbose,
    }
    steps = [line for state in shown if shown[state] for line in _steps(report, state)]
    yield from steps
    notes = dict.fromkeys(note for workflow in report.workflows for note in workflow.notes)
    for note in notes if verbose else ():
        yield plain(f"{note.place}: note: {note.step}: {note.message}")
    if quiet or (report.errors and not report.workflows):
        return
    if findings or steps or (verbose and notes):
        yield ""
    yield _protection(report.protection)
    has_gaps = report.protection.unprotected or report.protection.not_checked
    found = "nothing else found" if has_gaps and not findings else _count(len(findings), "finding")
    offline = all(workflow.namespace is None for workflow in report.workflows)
    summary = f"{found} in {_count(len(report.workflows), 'workflow')}"
    summary += ", checked offline." if offline else "."
    hidden = f" -v shows {_count(len(notes), 'note')}." if notes and not verbose else ""
    yield summary.capitalize() + hidden


def _steps(report: Report, state: State) -> Iterator[str]:
    """The steps in one state. A fix that several share is given once, after the last of them."""
    by_fix: dict[str, list[str]] = {}
    for each in report.steps:
        if each.state is state:
            line = f"{each.place}: {state.replace('-', ' ')}: {each.step}: {each.reason}"
            by_fix.setdefault(each.fix, []).append(plain(line))
    for fix, lines in by_fix.items():
        yield from lines
        if fix:
            yield f"  Fix{f' for these {len(lines)}' if len(lines) > 1 else ''}: {plain(fix)}"


def _protection(counts: Protection) -> str:
    unseen = f", {counts.not_checked} not checked" if counts.not_checked else ""
    return (
        f"Steps: {counts.protected} protected, {counts.unprotected} unprotected, "
        f"{counts.opted_out} opted out{unseen}."
    )


def _figures(workflow: Workflow) -> Iterator[str]:
    for each in workflow.parallelism:
        if each.limit is None or not each.nodes:
            continue
        yield f"  {plain(each.setting)} is {each.limit}. Slots that each node asks for:"
        width = max(len(plain(node.step)) for node in each.nodes)
        for node in each.nodes:
            yield f"    {plain(node.step):<{width}}  {_slots(node)}"
    for fit in workflow.fits:
        yield f"  {plain(_fit(fit))}"


def _slots(node: Cost) -> str:
    slots = "any number" if node.slots is None else str(node.slots)
    if node.items == 1:
        return slots
    return f"{slots} (a map{'' if node.items is None else f' of {node.items}'})"


def _fit(fit: Fit) -> str:
    if fit.at_once is None:
        return f"{fit.step}: no quota limits its items"
    of = "" if fit.items is None or fit.items <= fit.at_once else f" of {fit.items}"
    return (
        f"{fit.step}: room for {fit.at_once}{of} at once, by {fit.resource} in quota {fit.quota}; "
        f"for {fit.now} now"
    )


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
