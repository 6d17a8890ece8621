"""`bide demo`: the failures, without and with bide, on a private cluster."""

import argparse
import asyncio
import logging
import signal
from typing import TYPE_CHECKING

from bide.demo.jobs import SPEED
from bide.demo.play import play
from bide.demo.scenes import Scene, scenes
from bide.errors import first_cause
from bide.sandbox import Sandbox
from bide.sandbox.programs import require_extra

if TYPE_CHECKING:
    from rich.console import Console

_INTRODUCTION = f"""\
Real: etcd, the API server, the scheduler, quotas, and bide's Watcher, Runner and Reaper.
Simulated: the nodes, the registry, and the workflow engine, whose tasks have no retries.
"Argo" and "Flyte" are stand-ins that give up only where the real ones do by default.
Both ride out failed deletes and an outage by themselves, so there bide only has to keep up.
Back-offs and waits run up to {SPEED} times faster than in life. The demo takes about a minute.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    names = [scene.name for scene in scenes()]
    parser.add_argument("--only", choices=names, action="append", help="play just this failure")


def run(args: argparse.Namespace) -> int:
    require_extra()
    from rich.console import Console

    console = Console(highlight=False)
    console.print(_INTRODUCTION)
    chosen = [scene for scene in scenes() if not args.only or scene.name in args.only]
    logging.getLogger("bide").addHandler(logging.NullHandler())  # the table says it all
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Sandbox(speed=SPEED) as sandbox:
        asyncio.run(_show(console, sandbox, chosen))
    return 0


async def _show(console: "Console", sandbox: Sandbox, chosen: list[Scene]) -> None:
    from rich.live import Live

    from bide.demo.view import board, troubles

    playing, told = asyncio.create_task(play(sandbox, chosen)), set()
    with Live(board(chosen), console=console, auto_refresh=False) as live:
        while not playing.done():
            await asyncio.wait([playing], timeout=0.25)
            live.update(board(chosen), refresh=True)
            # A pipe gets the table only at the end, so it is told each verdict as it comes.
            for scene, [job, *_] in [] if console.is_terminal else troubles(chosen):
                if (
                    job.verdict
                    and (key := (scene.name, job.verdict.action, job.verdict.cause)) not in told
                ):
                    told.add(key)
                    print(f"{scene.name}: {job.verdict.action}: {job.verdict.message}", flush=True)
    if error := playing.exception():
        raise first_cause(error)
