"""`bide uninstall`: remove an installation, and leave no pod waiting for it."""

import argparse
import asyncio

from bide.admission.release import release_all
from bide.admission.routes import HELD_TIMEOUT_SECONDS
from bide.commands.options import add_cluster_options, seconds
from bide.deploy.roles import NAME
from bide.deploy.terms import namespace_name, namespace_names
from bide.deploy.uninstall import remove_objects, switch_off_the_mutator
from bide.kube import Client


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Switch the Mutator off, have the engines replace each pod that only bide could end, and "
        "delete what `bide manifests` printed. It is safe to run again."
    )
    parser.add_argument(
        "--bide-namespace",
        metavar="NS",
        type=namespace_name,
        default=NAME,
        help="where bide is installed (default: %(default)s)",
    )
    parser.add_argument(
        "-n",
        "--namespace",
        metavar="NS",
        type=namespace_names,
        action="extend",
        help="look for pods and roles only there; repeat it, or use commas (default: everywhere)",
    )
    parser.add_argument(
        "--patience",
        metavar="TIME",
        type=seconds,
        default="30s",
        help="how long a pod that shows no trouble gets to start as it is (default: %(default)s)",
    )
    parser.add_argument(
        "--keep-objects",
        action="store_true",
        help="delete none of bide's own objects but the Mutator's registration, as under Helm",
    )
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    asyncio.run(_uninstall(args))
    return 0


async def _uninstall(args: argparse.Namespace) -> None:
    home, namespaces = args.bide_namespace, args.namespace or [None]
    async with Client.connect(args.kubeconfig, args.context) as client:
        if was_on := await switch_off_the_mutator(client, home):
            print("The Mutator is switched off.", flush=True)
            await asyncio.sleep(HELD_TIMEOUT_SECONDS + 1)  # a create that it has seen may yet land
        released = await release_all(client, home, namespaces, args.patience)
        for pod in released:
            print(f"Released pods/{pod.name} in {pod.namespace}, which its engine will replace.")
        removed = 0
        if not args.keep_objects:
            async for title in remove_objects(client, home, namespaces):
                print(f"Deleted {title}.", flush=True)
                removed += 1
        if not (was_on or released or removed):
            print(f"Nothing was left to do for an installation in namespace {home}.")
