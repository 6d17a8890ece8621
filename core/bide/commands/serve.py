"""`bide serve`: a Watcher for each namespace, and perhaps webhooks, until a signal stops it."""

import argparse
import asyncio
import gc
import ipaddress
import logging
import os
import signal
import sys
import time
from contextlib import suppress

import pluggy

from bide.admission import DEFAULT_PORT, AdmissionServer, Gates, Mutator
from bide.admission.release import release_the_unprotected
from bide.commands.options import add_cluster_options, add_policy_options, site_policy_from
from bide.commands.text import plain
from bide.control.nodes import NODES_PART
from bide.control.server import ACTIONS_PER_MINUTE, Server
from bide.deploy.access import require
from bide.deploy.permissions import parts_of
from bide.deploy.terms import namespace_name, namespace_names
from bide.errors import BideError, first_cause
from bide.kube import Client
from bide.plugins import installed_plugins, load_plugins
from bide.telemetry import endpoint
from bide.telemetry.logs import JsonLine
from bide.verdicts.labels import DNS_LABEL, MODE_LABEL
from bide.verdicts.policy import SitePolicy
from bide.watcher import Watcher

log = logging.getLogger("bide")


def configure(parser: argparse.ArgumentParser) -> None:
    add_watcher_options(parser)
    parser.add_argument(
        "--bide-namespace",
        metavar="NS",
        type=namespace_name,
        help="with -A: where the replicas elect a leader (default: the pod's or context's own)",
    )
    _add_webhook_options(parser)
    add_policy_options(parser)
    add_cluster_options(parser)
    parser.add_argument(
        "--metrics",
        metavar="[HOST:]PORT",
        type=endpoint.address,
        help="answer /metrics, /healthz and /readyz there; :PORT is on every interface",
    )
    add_log_option(parser, default="text")
    installed_plugins().hook.bide_serve_options(parser=parser)


def add_log_option(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--log-format", choices=("text", "json"), default=default, help="default: %(default)s"
    )


def add_watcher_options(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "-n",
        "--namespace",
        metavar="NS",
        type=namespace_names,
        action="extend",
        help="a namespace to serve; repeat it, or use commas, for more",
    )
    where.add_argument(
        "-A",
        "--all-namespaces",
        action="store_true",
        help="serve every namespace that is labelled bide/mode=observe or bide/mode=protect",
    )
    parser.add_argument(
        "--observe",
        action="store_true",
        help="write Events that say what would be done, and change nothing",
    )
    parser.add_argument(
        "--actions-per-minute",
        metavar="N",
        type=at_least_one,
        default=ACTIONS_PER_MINUTE,
        help="the most pods to end or replace a minute, in each namespace (default: %(default)s)",
    )
    parser.add_argument(
        "--finish-preemptions",
        action="store_true",
        help="delete a pod that YuniKorn preempted and failed to delete; this trusts Events",
    )
    parser.add_argument(
        "--force-delete-on-dead-nodes",
        action="store_true",
        help="force the delete of a pod that is Terminating on a dead node, so that its task goes "
        "on; the pod may still be running there",
    )


def add_webhook_switches(group: "argparse._ActionsContainer") -> None:
    group.add_argument(
        "--gate",
        action="store_true",
        help="give the pods that engines create their turn at a full quota",
    )
    group.add_argument(
        "--mutate",
        action="store_true",
        help="protect each new workflow with no edit; its steps can then run twice",
    )


def _add_webhook_options(parser: argparse.ArgumentParser) -> None:
    webhooks = parser.add_argument_group("the Gate and the Mutator, which share one port")
    add_webhook_switches(webhooks)
    webhooks.add_argument(
        "--gate-service",
        "--webhook-service",
        metavar="[NS/]NAME",
        type=_service,
        help="inside a cluster: the Service through which the API server reaches them",
    )
    webhooks.add_argument(
        "--gate-address",
        "--webhook-address",
        metavar="IP",
        type=_own_address,
        help="with a Service: this pod's address (default: that of its host name)",
    )
    webhooks.add_argument(
        "--gate-port",
        "--webhook-port",
        metavar="PORT",
        type=port_number,
        help=f"default: {DEFAULT_PORT} with a Service, and otherwise any free port",
    )


def _check_webhook_options(args: argparse.Namespace) -> None:
    switch = "--gate" if args.gate else "--mutate" if args.mutate else ""
    if not switch and (args.gate_service or args.gate_address or args.gate_port):
        raise BideError("a webhook's Service, address and port need --gate or --mutate")
    if args.gate_address and not args.gate_service:
        raise BideError("--gate-address needs --gate-service; without it bide is on loopback")
    has_kubeconfig = args.kubeconfig or args.context or os.environ.get("KUBECONFIG")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not has_kubeconfig
    if switch and in_pod and not args.gate_service:
        raise BideError(f"inside a cluster, {switch} needs --gate-service")


def run(args: argparse.Namespace) -> int:
    _check_webhook_options(args)
    if args.bide_namespace and not args.all_namespaces:
        raise BideError("--bide-namespace needs -A")
    site, plugins = site_policy_from(args), load_plugins()
    plugins.hook.bide_serve_configure(args=args, plugins=plugins)
    handler = logging.StreamHandler()
    handler.setFormatter(_Line("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    if args.log_format == "json":
        handler.setFormatter(JsonLine())
        logging.captureWarnings(True)
    # In JSON, the libraries' lines must be JSON too.
    (logging.root if args.log_format == "json" else log).addHandler(handler)
    log.setLevel(logging.INFO)
    gc.freeze()  # spares each full collection a walk through every module, which takes 60 ms
    sys.setswitchinterval(0.001)  # a thread at work on a large workflow must not hold up the loop
    try:
        asyncio.run(_serve(args, site, plugins))
    except (ExceptionGroup, BideError) as group:
        error = first_cause(group)
        if isinstance(error, BideError) and args.log_format == "json":
            log.error("%s", error)
            return 2
        if isinstance(error, BideError):
            raise error from None
        raise
    return 0


async def _serve(args: argparse.Namespace, site: SitePolicy, plugins: pluggy.PluginManager) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Client.connect(args.kubeconfig, args.context) as client:
        server = Server(
            client,
            plugins,
            tuple(dict.fromkeys(args.namespace or ())),
            site,
            args.observe,
            args.actions_per_minute,
            finish_preemptions=args.finish_preemptions,
            force_deletes=args.force_delete_on_dead_nodes,
            all_namespaces=args.all_namespaces,
            mutates=args.mutate,
            home=args.bide_namespace or client.namespace,
        )
        admission = None
        if args.gate or args.mutate:
            admission = AdmissionServer(
                server, args.gate_service, args.gate_address, args.gate_port
            )
        server.meters.starting["watcher"] = asyncio.Event()
        try:
            async with (
                endpoint.listening(args.metrics, server.meters, observe=args.observe),
                asyncio.TaskGroup() as group,
            ):
                running = group.create_task(_run(args, server, admission))
                await stop.wait()
                running.cancel()
        finally:
            await server.reaper.close()


async def _run(args: argparse.Namespace, server: Server, admission: AdmissionServer | None) -> None:
    needs = parts_of(args, server.plugins, server.client.namespace)
    named = None if server.all_namespaces else server.namespaces
    server.lacking |= await require(server.client, needs, named)
    server.nodes.has_complained = NODES_PART in server.lacking
    async with asyncio.TaskGroup() as tasks:
        if server.all_namespaces:
            tasks.create_task(server.served.follow_labels())
        await server.served.listed.wait()
        starting = [server.meters.starting["watcher"]]
        tasks.create_task(server.served.run_in_each("watcher", Watcher, starting[0]))
        if admission:
            tasks.create_task(_admit(args, server, admission))
            starting.append(admission.ready)
        for loop in server.plugins.hook.bide_serve_service(args=args, server=server):
            tasks.create_task(loop)
        for part in starting:
            await part.wait()
        labelled = f"each namespace that is labelled {MODE_LABEL}: {len(server.served)} for now"
        where = labelled if named is None else ", ".join(named)
        log.info("%s %s", "observing" if server.observe else "serving", where)


async def _admit(args: argparse.Namespace, server: Server, admission: AdmissionServer) -> None:
    """Serve the webhooks, from when the namespaces have been read."""
    routes, is_read, gates = [], server.meters.starting["watcher"], None
    async with asyncio.TaskGroup() as tasks:
        if args.gate:
            gates = Gates(server, admission)
            tasks.create_task(gates.run())
            routes, is_read = [*gates.routes], gates.ready
        if args.mutate:
            routes += Mutator(server, server.plugins.hook.bide_mutation(args=args), gates).routes
            if server.all_namespaces and not server.observe:
                tasks.create_task(release_the_unprotected(server))
        await admission.run(routes, once=is_read)


class _Line(logging.Formatter):
    """Messages quote pods, whose text must not reach a terminal as control codes."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))


def _service(text: str) -> str:
    if not all(DNS_LABEL.fullmatch(part) for part in text.split("/", 1)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Service's NAME or NAMESPACE/NAME")
    return text


def _own_address(text: str) -> str:
    with suppress(ValueError):
        if not ipaddress.ip_address(text).is_unspecified:
            return text
    raise argparse.ArgumentTypeError(f"{text!r} is not an IP address that other replicas can reach")


def port_number(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
