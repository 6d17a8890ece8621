"""`bide manifests`: print what to apply to run `bide serve` in a cluster. It needs no cluster."""

import argparse
import ipaddress
import json
import re
import sys
from importlib.metadata import version

import pluggy
import yaml

from bide.admission import DEFAULT_PORT
from bide.commands import serve
from bide.commands.options import add_policy_options, site_policy_from
from bide.deploy.manifests import GATE_SERVICE, METRICS_PORT, Installation, manifests
from bide.deploy.permissions import NODES, parts_of
from bide.deploy.roles import NAME, labels
from bide.deploy.terms import FILES, Port, Settings, namespace_name, pods_of
from bide.errors import BideError
from bide.plugins import installed_plugins
from bide.verdicts.policy import Policy, SitePolicy
from bide.verdicts.quantity import QuantityError, parse_quantity

_IMAGE = re.compile(r"[a-zA-Z0-9\[][-\w.:/@\[\]]*(?<![:/@])", re.ASCII)
_SECRET = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_LEAST_MEMORY = "128Mi"


def configure(parser: argparse.ArgumentParser) -> None:
    serve.add_watcher_options(parser)
    serve.add_webhook_switches(parser)
    parser.add_argument(
        "--read-nodes",
        action="store_true",
        help="with -n: add a ClusterRole to read Nodes, which -A always has",
    )
    add_policy_options(parser)
    serve.add_log_option(parser, default="json")
    pods = parser.add_argument_group("bide's own pods")
    pods.add_argument("--image", type=_image, help="as built from the Dockerfile, and pushed")
    pods.add_argument(
        "--image-pull-secret", metavar="NAME", type=_secret, action="append", default=[]
    )
    pods.add_argument(
        "--bide-namespace",
        metavar="NS",
        type=namespace_name,
        help=f"an existing namespace to run in (default: create `{NAME}`)",
    )
    pods.add_argument(
        "--replicas", metavar="N", type=serve.at_least_one, default=2, help="default: %(default)s"
    )
    pods.add_argument(
        "--memory", metavar="SIZE", type=_memory, default="512Mi", help="default: %(default)s"
    )
    pods.add_argument(
        "--metrics-from",
        metavar="NS",
        type=namespace_name,
        help="admit only that namespace to the metrics (default: anybody)",
    )
    pods.add_argument(
        "--webhook-port",
        "--gate-port",
        metavar="PORT",
        type=_unprivileged_port,
        help=f"of the Gate and the Mutator (default: {DEFAULT_PORT})",
    )
    pods.add_argument(
        "--gate-from",
        "--webhook-from",
        metavar="CIDR",
        type=_network,
        action="append",
        default=[],
        help="admit only the API server, from there, to that port (default: anybody)",
    )
    installed_plugins().hook.bide_manifests_options(parser=parser)


def run(args: argparse.Namespace) -> int:
    objects = list(manifests(_installation(args, installed_plugins())))
    # Through JSON, so that YAML gets plain values, and makes no anchors.
    yaml.safe_dump_all(json.loads(json.dumps(objects)), sys.stdout, sort_keys=False)
    if not args.image:
        print(
            f"bide: with no --image, the nodes must already have {_local_image()}", file=sys.stderr
        )
    return 0


def _installation(args: argparse.Namespace, plugins: pluggy.PluginManager) -> Installation:
    home = args.bide_namespace or NAME
    served = None if args.all_namespaces else tuple(dict.fromkeys(args.namespace))
    if served and NAME in served and not args.bide_namespace:
        raise BideError(
            f"namespace {NAME} is served, so bide cannot create it for itself: "
            "say where bide is to run, with --bide-namespace"
        )
    if (args.gate_from or args.webhook_port) and not (args.gate or args.mutate):
        flag = "--gate-from" if args.gate_from else "--webhook-port"
        raise BideError(f"{flag} needs --gate or --mutate")
    settings = [_core_settings(args, home, served)]
    settings += plugins.hook.bide_manifests_settings(args=args)
    numbers = [port.number for each in settings for port in each.ports]
    if numbers.count(args.webhook_port) > 1:
        raise BideError(f"--webhook-port {args.webhook_port} is taken by another of bide's ports")
    # The roles are for the very flags that the pod gets.
    serving = argparse.ArgumentParser(prog="bide serve")
    serve.configure(serving)
    flags = serving.parse_args([flag for each in settings for flag in each.flags])
    parts = parts_of(flags, plugins, home)
    if args.read_nodes and NODES not in parts:
        parts.append(NODES)
    return Installation(
        home=home,
        owns_home=not args.bide_namespace,
        served=served,
        image=args.image or _local_image(),
        pull_secrets=args.image_pull_secret,
        replicas=args.replicas,
        memory=args.memory,
        gate=args.gate,
        mutate=args.mutate,
        parts=parts,
        settings=settings,
    )


def _core_settings(args: argparse.Namespace, home: str, served: tuple[str, ...] | None) -> Settings:
    everywhere = ["--all-namespaces", f"--bide-namespace={home}"]
    flags = [
        *([f"--namespace={','.join(served)}"] if served else everywhere),
        f"--actions-per-minute={args.actions_per_minute}",
        f"--metrics=:{METRICS_PORT}",
        f"--log-format={args.log_format}",
        *["--observe"] * args.observe,
        *["--finish-preemptions"] * args.finish_preemptions,
        *["--force-delete-on-dead-nodes"] * args.force_delete_on_dead_nodes,
    ]
    scrapers = (pods_of(args.metrics_from),) if args.metrics_from else ()
    ports, files = [Port("metrics", METRICS_PORT, scrapers)], {}
    if args.gate or args.mutate:
        flags += [*["--gate"] * args.gate, *["--mutate"] * args.mutate]
        flags.append(f"--gate-service={home}/{GATE_SERVICE}")
        number = args.webhook_port or DEFAULT_PORT
        flags += [] if number == DEFAULT_PORT else [f"--gate-port={number}"]
        servers = [{"ipBlock": {"cidr": network}} for network in args.gate_from]
        replicas = {"podSelector": {"matchLabels": labels(home)}}  # they pass questions on
        ports.append(Port("gate", number, (*servers, replicas) if servers else ()))
    if args.policy or args.set:
        flags.append(f"--policy={FILES}/policy.toml")
        files["policy.toml"] = _toml(site_policy_from(args))
    return Settings(tuple(flags), tuple(ports), files)


def _toml(site: SitePolicy) -> str:
    def table(policy: Policy) -> str:
        options = json.loads(policy.to_json())
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items())

    caps = f"[caps]\n{table(site.caps)}" if site.caps.given else ""
    injected = f"[containers]\ninjected = {json.dumps(site.injected)}\n" if site.injected else ""
    labels = ["=".join((x.key, *(x.values or ()))) for x in site.spot.labels]
    taints = [f"{x.key}={x.value}".rstrip("=") for x in site.spot.tolerations]
    spot = f"[spot]\nlabels = {json.dumps(labels)}\ntaints = {json.dumps(taints)}\n"
    return table(site.defaults) + caps + injected + (spot if labels or taints else "")


def _local_image() -> str:
    return f"{NAME}:{version('bide')}"


def _image(text: str) -> str:
    if not _IMAGE.fullmatch(text) or "//" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is no image; write REGISTRY/NAME:TAG")
    return text


def _secret(text: str) -> str:
    if not _SECRET.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Secret's name")
    return text


def _memory(text: str) -> str:
    try:
        if parse_quantity(text) >= parse_quantity(_LEAST_MEMORY):
            return text.strip()
    except QuantityError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError(f"{text!r} is less than the {_LEAST_MEMORY} that bide needs")


def _unprivileged_port(text: str) -> int:
    if (number := serve.port_number(text)) < 1024:
        raise argparse.ArgumentTypeError(f"bide is not root, so it cannot open port {number}")
    return number


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
