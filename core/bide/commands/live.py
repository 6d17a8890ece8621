"""The pods of a cluster with their Events and Nodes, as `bide explain -n` reads them."""

import argparse
import asyncio
import sys

from bide.capacity.nodes import GivenNodes, question_of
from bide.kube import ApiError, Client, core_path
from bide.kube.informer import pages
from bide.verdicts.diagnosis import Observation
from bide.verdicts.documents import pair
from bide.verdicts.objects import Event, Node, Pod


def read_cluster(args: argparse.Namespace, problems: list[str]) -> list[tuple[str, Observation]]:
    """The named pods, or all that `--selector` matches, each as `namespace/name`."""
    return asyncio.run(_read(args, problems))


async def _read(args: argparse.Namespace, problems: list[str]) -> list[tuple[str, Observation]]:
    names = [source.removeprefix("pod/") for source in args.sources]
    pod_query = {"labelSelector": args.selector or ""}
    event_query = {"fieldSelector": "involvedObject.kind=Pod"}
    async with Client.connect(args.kubeconfig, args.context) as client:
        namespace = args.namespace or client.namespace
        listing = pages(client, core_path("pods", namespace), Pod, pod_query)
        pods = {pod.metadata.name: pod async for page, _ in listing for pod in page}
        history = pages(client, core_path("events", namespace), Event, event_query)
        events = [event async for page, _ in history for event in page]
        chosen, now = [name for name in names or pods if name in pods], client.clock.now()
        nodes = await _nodes(client) if any(question_of(pods[n], now) for n in chosen) else None
    problems.extend(f"namespace {namespace} has no pod {n}" for n in names if n not in pods)
    if not pods and not names:
        print(f"bide: no pods found in namespace {namespace}", file=sys.stderr)
    given = GivenNodes(nodes or (), now, are_all=nodes is not None)
    observations = map(given.inform, pair((pods[name] for name in chosen), events))
    return [(f"{namespace}/{n}", seen) for n, seen in zip(chosen, observations, strict=True)]


async def _nodes(client: Client) -> list[Node] | None:
    """All the Nodes, or None if they cannot be had. Few users may list them."""
    unread: list[str] = []
    try:
        listing = pages(client, core_path("nodes", None), Node, on_unreadable=unread.append)
        nodes = [node async for page, _ in listing for node in page]
    except ApiError:
        return None
    return None if unread else nodes
