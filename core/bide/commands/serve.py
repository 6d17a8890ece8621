"""`bide serve`: one Watcher for each namespace, until a signal stops it."""

import argparse
import asyncio
import logging
import re
import signal
import time

import pluggy

from bide.commands.options import add_cluster_options, add_policy_options, site_policy_from
from bide.commands.text import plain
from bide.errors import BideError
from bide.kube import Client
from bide.plugins import installed_plugins, load_plugins
from bide.runtime.server import ACTIONS_PER_MINUTE, Server
from bide.runtime.watcher import Watcher
from bide.verdicts.policy import SitePolicy

log = logging.getLogger("bide")

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--namespace",
        metavar="NS",
        type=_namespaces,
        action="extend",
        required=True,
        help="a namespace to serve; repeat it, or use commas, for more",
    )
    parser.add_argument(
        "--observe",
        action="store_true",
        help="write Events that say what would be done, and change nothing",
    )
    parser.add_argument(
        "--actions-per-minute",
        metavar="N",
        type=_at_least_one,
        default=ACTIONS_PER_MINUTE,
        help="the most pods to end or replace a minute, in each namespace (default: %(default)s)",
    )
    add_policy_options(parser)
    add_cluster_options(parser)
    installed_plugins().hook.bide_serve_options(parser=parser)


def run(args: argparse.Namespace) -> int:
    site, plugins = site_policy_from(args), load_plugins()
    plugins.hook.bide_serve_configure(args=args, plugins=plugins)
    handler = logging.StreamHandler()
    handler.setFormatter(_Line("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        asyncio.run(_serve(args, site, plugins))
    except ExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, BideError):
            raise error from None
        raise
    return 0


async def _serve(args: argparse.Namespace, site: SitePolicy, plugins: pluggy.PluginManager) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    namespaces = tuple(dict.fromkeys(args.namespace))
    async with Client.connect(args.kubeconfig, args.context) as client:
        server = Server(client, plugins, namespaces, site, args.observe, args.actions_per_minute)
        watchers = [Watcher(server, namespace) for namespace in namespaces]
        loops = [watcher.run() for watcher in watchers]
        loops += plugins.hook.bide_serve_service(args=args, server=server)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(loop) for loop in (*loops, _announce(server, watchers))]
                await stop.wait()
                for task in tasks:
                    task.cancel()
        finally:
            await server.reaper.close()


async def _announce(server: Server, watchers: list[Watcher]) -> None:
    for watcher in watchers:
        await watcher.ready.wait()
    log.info("%s %s", "observing" if server.observe else "serving", ", ".join(server.namespaces))


class _Line(logging.Formatter):
    """Messages quote pods, whose text must not reach a terminal as control codes."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))


def _namespaces(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if not _NAMESPACE.fullmatch(name):
            raise argparse.ArgumentTypeError(f"{name!r} is not a namespace's name")
    return names


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
