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

from msgspec.structs import replace

from bide.capacity.nodes import GivenNodes
from bide.commands.options import add_cluster_options, add_policy_options, seconds, site_policy_from
from bide.commands.reader import SIZE_LIMIT, read_source
from bide.commands.text import plain
from bide.errors import BideError
from bide.limits import LIMITS, MIB
from bide.pastes.joining import join
from bide.pastes.terms import Detail, Findings, Sighting
from bide.plugins import installed_plugins, judge_of
from bide.verdicts.decision import MESSAGE_PREFIX, History
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.documents import InputError
from bide.verdicts.duration import format_duration
from bide.verdicts.judge import Judge
from bide.verdicts.lines import without_stand_ins
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Pod, timestamp


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"{LIMITS} JSON may hold {SIZE_LIMIT // MIB} MiB, and any number of values. "
        "The exit code is 0 whatever the verdict, and 2 for input that cannot be read."
    )
    parser.add_argument(
        "sources",
        metavar="FILE",
        nargs="*",
        help="what kubectl get or describe wrote, an engine's account of a run, or lines of a "
        "log; - is standard input; with -n or -l, the names of pods",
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

        observed = [(name, Sighting.of(seen)) for name, seen in read_cluster(args, problems)]
    elif args.sources or not sys.stdin.isatty():
        observed = list(_read_files(args.sources or ["-"], problems))
    else:
        raise BideError("name a file, pipe one in, or give -n NAMESPACE; see bide explain --help")

    for source, sighting in observed:
        report = _judge(source, sighting, judge, args.after if live else args.after or 0.0)
        print(json.dumps(report) if args.output == "json" else _for_people(report))
    for problem in problems:
        print(f"bide: {plain(problem)}", file=sys.stderr)
    return 2 if problems else 0


def _read_files(sources: list[str], problems: list[str]) -> Iterator[tuple[str, Sighting]]:
    """A pod's Events, and the Nodes, may be in another of the files."""
    read: list[tuple[str, Findings]] = []
    for source in sources:
        try:
            read.append((source, found := read_source(source)))
            problems.extend(f"{_called(source)}: {problem}" for problem in found.problems)
        except InputError as error:
            problems.append(f"{_called(source)}: {error}")
    joined = join([found for _, found in read])
    if not any(joined):
        for source, found in read:
            held = "a Node, and no Pod or Status" if found.nodes else "Events, but not their Pod"
            problems.append(f"{_called(source)}: it holds {held}")
    nodes = GivenNodes([node for _, found in read for node in found.nodes], time.time())
    for (source, _), sightings in zip(read, joined, strict=True):
        for each in sightings:
            # A text leaves out much of what a pod asks of its node.
            if isinstance(each.seen, Observation) and not each.is_from_text:
                each = replace(each, seen=nodes.inform(each.seen))
            yield source, each


def _judge(source: str, sighting: Sighting, judge: Judge, after: float | None) -> dict[str, Any]:
    """With `after` None, the trouble has lasted as long as the pod and its Events say."""
    seen, now = sighting.seen, time.time()
    pod = seen.pod if isinstance(seen, Observation) else None
    history = History(None if after is None else now - after)
    if pod and after is None and (mark := read_mark(pod)):
        history = History(clocks=mark.clocks)
    diagnosis, problems = judge.diagnose(seen) if isinstance(seen, Observation) else (seen, ())
    if sighting.is_from_text:
        diagnosis = without_stand_ins(diagnosis)
    if sighting.detail is Detail.ROW and diagnosis.cause.outcome is not Action.NONE:
        more = f"A row tells little, and this tells more: kubectl describe pod {sighting.pod}"
        diagnosis = replace(diagnosis, hint=f"{diagnosis.hint.rstrip('.')}. {more}".lstrip(". "))
    found = judge.weigh(diagnosis, history, now, pod or Pod(), problems=problems)
    for problem in found.problems:
        about = f"{source}: pod {pod.metadata.name}" if pod else source
        print(plain(f"bide: {about}: {problem.text.removeprefix(MESSAGE_PREFIX)}"), file=sys.stderr)
    verdict = found.verdict
    deadline, waits = verdict.deadline, verdict.action == "wait"
    return {
        "source": source,
        "namespace": sighting.namespace or None,
        "pod": sighting.pod or None,
        "step": sighting.step or None,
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
    if (step := report["step"]) and step != report["pod"]:
        name = f"{name} ({step})" if report["pod"] else f"{name}/{step}".lstrip("/")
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
