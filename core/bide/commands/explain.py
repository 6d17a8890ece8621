"""`bide explain`: the verdict on pods or API errors, from files or a cluster."""

import argparse
import json
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bide.commands.options import add_cluster_options, add_policy_options, seconds, site_policy_from
from bide.commands.reader import SIZE_LIMIT, read_source
from bide.commands.text import plain
from bide.errors import BideError
from bide.limits import LIMITS, MIB
from bide.plugins import installed_plugins, judge_of
from bide.verdicts.decision import MESSAGE_PREFIX, History
from bide.verdicts.diagnosis import Observation
from bide.verdicts.documents import InputError, Objects, pair
from bide.verdicts.duration import format_duration
from bide.verdicts.judge import Judge
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import timestamp


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"{LIMITS} JSON may hold {SIZE_LIMIT // MIB} MiB, and any number of values. "
        "The exit code is 0 whatever the verdict, and 2 for input that cannot be read."
    )
    parser.add_argument(
        "sources",
        metavar="FILE",
        nargs="*",
        help="what `kubectl get -o json|yaml` wrote, a Status, or lines of a log; - is standard "
        "input; with -n or -l, the names of pods",
    )
    parser.add_argument(
        "--after",
        metavar="DURATION",
        type=seconds,
        help="judge as if the present state had lasted this long",
    )
    parser.add_argument("-o", "--output", choices=("text", "json"), default="text")
    parser.add_argument("-n", "--namespace", metavar="NS", help="read this namespace's pods")
    parser.add_argument("-l", "--selector", metavar="LABELS", help="read pods with these labels")
    add_policy_options(parser)
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    judge, problems = judge_of(installed_plugins(), site_policy_from(args)), list[str]()
    named = args.sources and all(source.startswith("pod/") for source in args.sources)
    live = bool(args.namespace or args.selector or (named and not Path(args.sources[0]).exists()))
    if live:
        from bide.commands.live import read_cluster

        observed = read_cluster(args, problems)
    elif args.sources or not sys.stdin.isatty():
        observed = list(_read_files(args.sources or ["-"], problems))
    else:
        raise BideError("name a file, pipe one in, or give -n NAMESPACE; see bide explain --help")

    for source, observation in observed:
        report = _judge(source, observation, judge, args.after if live else args.after or 0.0)
        print(json.dumps(report) if args.output == "json" else _for_people(report))
    for problem in problems:
        print(f"bide: {plain(problem)}", file=sys.stderr)
    return 2 if problems else 0


def _read_files(sources: list[str], problems: list[str]) -> Iterator[tuple[str, Observation]]:
    """A pod's Events may be in another of the files."""
    read: list[tuple[str, Objects | list[Observation]]] = []
    for source in sources:
        try:
            read.append((source, read_source(source)))
        except InputError as error:
            problems.append(f"{_called(source)}: {error}")
    files = [(source, found) for source, found in read if isinstance(found, Objects)]
    loose = [event for _, found in files if not found.subjects for event in found.events]
    if not any(found.subjects for _, found in files):
        problems.extend(
            f"{_called(source)}: it holds Events, but not their Pod" for source, _ in files
        )
    for source, found in read:
        if isinstance(found, Objects):
            found = list(pair(found.subjects, found.events + loose))
        yield from ((source, observation) for observation in found)


def _judge(
    source: str, observation: Observation, judge: Judge, after: float | None
) -> dict[str, Any]:
    """With `after` None, the trouble has lasted as long as the pod and its Events say."""
    pod, now = observation.pod, time.time()
    history = History(None if after is None else now - after)
    if pod and after is None and (mark := read_mark(pod)):
        history = History(clocks=mark.clocks)
    found = judge.judge(observation, history, now)
    for problem in found.problems:
        about = f"{source}: pod {pod.metadata.name}" if pod else source
        print(plain(f"bide: {about}: {problem.text.removeprefix(MESSAGE_PREFIX)}"), file=sys.stderr)
    diagnosis, verdict = found.diagnosis, found.verdict
    deadline, waits = verdict.deadline, verdict.action == "wait"
    return {
        "source": source,
        "namespace": pod.metadata.namespace or None if pod else None,
        "pod": pod.metadata.name or None if pod else None,
        "action": verdict.action.value,
        "cause": verdict.cause,
        "evidence": verdict.evidence,
        "hint": verdict.hint or "Nothing needs doing.",
        "payer": verdict.payer,
        "deadline": None if deadline is None else timestamp(max(deadline, 0)),
        "seconds_left": None if deadline is None else max(0.0, round(deadline - now, 3)),
        "then": diagnosis.cause.outcome.value if waits and deadline is not None else None,
    }


def _called(source: str) -> str:
    return "standard input" if source == "-" else source


def _for_people(report: dict[str, Any]) -> str:
    name = "/".join(filter(None, (report["namespace"], report["pod"])))
    name = name or _called(report["source"])
    lines = [
        "  ".join(
            map(plain, (report["action"].replace("none", "ok").upper(), name, report["cause"]))
        )
    ]
    if report["action"] == "none":
        return lines[0]
    rows = {"Why": report["evidence"], "Do": report["hint"], "Pays": report["payer"]}
    if report["then"]:
        left = format_duration(round(report["seconds_left"]))
        rows["Until"] = f"{report['deadline']} (in {left}), then {report['then']}"
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for label, text in rows.items():
        lines += textwrap.wrap(
            plain(text),
            width,
            initial_indent=f"  {label:<6} ",
            subsequent_indent=" " * 9,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)
