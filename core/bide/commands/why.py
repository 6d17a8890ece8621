"""`bide why`: what a run or a namespace waits on, and until when."""

import argparse
import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bide.commands.main import main
from bide.commands.options import add_cluster_options, add_policy_options, site_policy_from
from bide.commands.text import plain
from bide.errors import BideError
from bide.plugins import installed_plugins
from bide.verdicts.labels import DNS_LABEL

if TYPE_CHECKING:
    from bide.why.report import WhyReport


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is 0 whatever the run's state, and 2 if it cannot be read."
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        default="",
        help="a workflow or an execution, also as KIND/NAME; default: the whole namespace",
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("-n", "--namespace", metavar="NS", help="default: the context's")
    scope.add_argument(
        "-A",
        "--all-namespaces",
        action="store_true",
        help="every namespace that is labelled bide/mode=observe or bide/mode=protect",
    )
    parser.add_argument(
        "-o", "--output", choices=("text", "wide", "json", "yaml"), help="wide lists every task"
    )
    parser.add_argument(
        "-w", "--watch", action="store_true", help="keep up to date, until the run ends"
    )
    parser.add_argument(
        "--html", metavar="FILE", help="also write a page with each task's timeline; - for stdout"
    )
    add_cluster_options(parser)
    add_policy_options(parser)


def kubectl_main(argv: Sequence[str] | None = None) -> int:
    """`kubectl bide`, with or without `why`, which may stand after the flags."""
    words = list(sys.argv[1:] if argv is None else argv)
    valued = ("-n", "--namespace", "-o", "--output", "--context", "--kubeconfig", "--html")
    for index, word in enumerate(words):
        if word == "why" and (index == 0 or words[index - 1] not in valued):
            del words[index]
            break
    return main(["why", *words])


def run(args: argparse.Namespace) -> int:
    import asyncio

    if args.namespace and not DNS_LABEL.fullmatch(args.namespace):
        raise BideError(f"{args.namespace!r} is not the name of a namespace")
    if args.html == "-" and (args.watch or args.output):
        raise BideError("--html - takes standard output, so name a file to use -o or --watch too")
    if args.name.endswith("/"):
        raise BideError(f"{args.name} lacks a name: write KIND/NAME, or only NAME")
    asyncio.run(_run(args))
    return 0


async def _run(args: argparse.Namespace) -> None:
    from bide.kube import Client
    from bide.why.cluster import ClusterReader
    from bide.why.report import Inquiry
    from bide.why.watch import watch

    plugins = installed_plugins()
    readers = plugins.hook.bide_run_reader()
    kind, _, name = args.name.rpartition("/")
    inquiry, screen = Inquiry(plugins, readers, site_policy_from(args), kind, name), _Screen(args)
    async with Client.connect(args.kubeconfig, args.context) as client:
        namespace = None if args.all_namespaces else args.namespace or client.namespace
        cluster = ClusterReader(client, namespace, readers)
        if args.watch:
            logging.getLogger("bide.kube").setLevel(logging.ERROR)  # the screen reports an outage
            await watch(cluster, inquiry, screen.show)
        else:
            screen.show(inquiry.answer(await cluster.read()), None)


def _gist(report: "WhyReport") -> object:
    """What must differ for a watch to print another report."""
    tasks = (((task.namespace, task.name), task.tries, task.standing) for task in report.tasks)
    return [(run.namespace, run.name, run.state) for run in report.runs], [
        (name, tries, now.state, now.cause, now.enforced and round(now.deadline or 0))
        for name, tries, now in tasks
    ]


def _scope(report: "WhyReport") -> str:
    if report.namespace:
        return f"namespace {report.namespace}"
    return f"the namespaces that are labelled bide/mode ({len(report.namespaces):,} read)"


class _Screen:
    """The command's output. A watch redraws a terminal, and elsewhere prints what differs."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._format, self._watch, self._html = args.output or "text", args.watch, args.html
        self._tty = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._redraws = self._watch and self._tty and self._format in ("text", "wide")
        self._shown: object = None
        self._lost = False

    def show(self, report: "WhyReport", lost_since: float | None) -> None:
        warning = ""
        if lost_since:
            moment = time.strftime("%H:%M:%S", time.localtime(lost_since))
            warning = f"lost the API server, and will keep trying. This is the state at {moment}."
        elif self._html:
            self._write_page(report)
        if self._redraws:
            self._redraw(report, warning)
            return
        if bool(warning) != self._lost:
            self._lost = bool(warning)
            print(f"bide: {warning or 'the API server is back'}", file=sys.stderr, flush=True)
        gist = _gist(report)
        if gist != self._shown and self._html != "-":
            self._print(report)
            self._shown = gist

    def _print(self, report: "WhyReport") -> None:
        from bide.why.document import document

        if self._format == "json":
            text = json.dumps(document(report), indent=None if self._watch else 4)
        elif self._format == "yaml":
            import yaml

            dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
            text = yaml.dump(
                document(report), Dumper=dumper, sort_keys=False, explicit_start=self._watch
            ).rstrip("\n")
        elif report.runs:
            text = "\n".join(self._lines(report)) + ("\n" if self._watch else "")
        else:
            found = f"no runs or pods found in {_scope(report)}."
            print("bide:", plain(" ".join([found, *report.notes])), file=sys.stderr, flush=True)
            return
        print(text, flush=True)

    def _redraw(self, report: "WhyReport", warning: str) -> None:
        lines, (width, height) = self._lines(report), shutil.get_terminal_size()
        if warning:
            lines.insert(0, f"\x1b[7mbide: {warning}\x1b[0m")
        if len(lines) >= height and not (report.single and report.runs[-1].state.finished):
            lines[max(height - 2, 1) :] = [
                f"... and {len(lines) - height + 2:,} more lines"[:width]
            ]
        # Long lines are cut, not folded, so that the top stays in sight.
        text = "".join(f"\x1b[K{line}\n" for line in lines)
        print(f"\x1b[?7l\x1b[H{text}\x1b[J\x1b[?7h", end="", flush=True)

    def _lines(self, report: "WhyReport") -> list[str]:
        from bide.why.terminal import Terminal

        width = shutil.get_terminal_size().columns if self._tty else None
        colour = self._tty and not os.environ.get("NO_COLOR")
        return Terminal(plain, width, colour).lines(report, wide=self._format == "wide")

    def _write_page(self, report: "WhyReport") -> None:
        from bide.why.page import page

        if self._html == "-":
            sys.stdout.buffer.write(page(report))
            return
        try:
            Path(self._html).write_bytes(page(report))
        except OSError as error:
            raise BideError(f"cannot write {self._html}: {error.strerror}") from None
