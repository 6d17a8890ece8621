"""The check at start: ask the API server about each permission, and name all that are missing."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from bide.deploy.terms import Part, Permission
from bide.kube import ApiError, Client, ClusterError
from bide.kube.backoff import pause_after

log = logging.getLogger(__name__)

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_AT_ONCE = 8
_REMEDY = "`bide manifests` prints the roles."
_EVERYTHING = Permission("*.*", ("*",), "")


async def require(client: Client, parts: Sequence[Part], served: tuple[str, ...]) -> set[str]:
    """Raise ClusterError if anything vital is missing. Waits through an outage of the API server.

    Returns the names of the parts that the server must do without, and warns of each.
    """
    if await _allowed(client, _EVERYTHING, "*", ""):
        return set()
    if listed := await _missing(client, [part for part in parts if not part.without], served):
        raise ClusterError(f"missing permissions: {listed}. {_REMEDY}")
    lacking = set()
    for part in parts:
        if part.without and (listed := await _missing(client, [part], served)):
            lacking.add(part.name)
            log.warning("missing permissions: %s. So %s. %s", listed, part.without, _REMEDY)
    return lacking


async def _missing(client: Client, parts: Sequence[Part], served: tuple[str, ...]) -> str:
    """What these parts need and may not do, in words."""
    # What is asked, in words -> the question, and the parts that need a yes.
    wanted: dict[tuple[str, str], tuple[Permission, str, dict[str, None]]] = {}
    for part in parts:
        if part.only_with and not await _has_group(client, part.only_with):
            continue
        for rule in part.permissions:
            for verb, place in itertools.product(rule.verbs, rule.places(served)):
                what = f"{verb} {rule.resource}" + (f" named {rule.name}" if rule.name else "")
                wanted.setdefault((what, place), (rule, verb, {}))[2][part.name] = None
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(rule: Permission, verb: str, place: str) -> bool:
        async with turns:
            return await _allowed(client, rule, verb, place)

    async with asyncio.TaskGroup() as tasks:
        answers = {
            (what, place): tasks.create_task(ask(rule, verb, place))
            for (what, place), (rule, verb, _) in wanted.items()
        }
    missing: dict[tuple[str, str], list[str]] = {}
    for (what, place), (_, _, needers) in wanted.items():
        if not answers[what, place].result():
            missing.setdefault((what, ", ".join(needers)), []).append(place or "the cluster")
    return "; ".join(
        f"{what} in {', '.join(places)} ({who})" for (what, who), places in missing.items()
    )


async def _allowed(client: Client, rule: Permission, verb: str, namespace: str) -> bool:
    resource, _, subresource = rule.plural.partition("/")
    attributes = {
        "verb": verb,
        "group": rule.group,
        "resource": resource,
        "subresource": subresource,
        "name": rule.name,
        "namespace": namespace,
    }
    review = {"spec": {"resourceAttributes": attributes}}
    return bool((await _persist(lambda: client.create(_REVIEWS, review)))["status"]["allowed"])


async def _has_group(client: Client, group: str) -> bool:
    groups = (await _persist(lambda: client.get("/apis")))["groups"]
    return any(each["name"] == group for each in groups)


async def _persist(call: Callable[[], Awaitable[bytes]]) -> Any:
    failures = 0
    while True:
        try:
            return msgspec.json.decode(await call())
        except ApiError as error:
            if error.code == 401 or not error.can_clear:
                raise ClusterError(f"cannot check bide's permissions: {error}") from error
            failures += 1
            if failures == 1:
                log.warning("cannot check bide's permissions yet, and will keep trying: %s", error)
            await asyncio.sleep(pause_after(error, failures, longest=2))
