"""The check at start: ask the API server about each permission, and name all that are missing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from bide.deploy.terms import CLUSTER, Part, Permission
from bide.kube import ApiError, Client, ClusterError, api_path
from bide.kube.backoff import persist

log = logging.getLogger(__name__)

_AT_ONCE = 8
_MOST_NAMED = 10
_REMEDY = "`bide manifests` prints the roles."
_EVERYTHING = Permission("*.*", ("*",), "")
_LIST_PODS = Permission("pods", ("list",), "")


class _Need(NamedTuple):
    """One verb of one of a part's permissions, in one namespace or in the whole cluster."""

    part: Part
    rule: Permission
    verb: str
    place: str


async def require(
    client: Client, parts: Sequence[Part], served: tuple[str, ...] | None
) -> set[str]:
    """Raise ClusterError if the server could do no work. Waits through an outage of the API server.

    `served` is None under `-A`. A namespace that is gone has lost its roles with it, so what is
    missing in only some of the served namespaces gets a warning, and the server retries those.
    Returns the names of the parts that the server must do without, and warns of each.
    """
    reviewer, places = _Reviewer(client), (CLUSTER,) if served is None else served
    if await reviewer.allows(_EVERYTHING, "*", CLUSTER):
        return set()
    missing = await reviewer.missing(parts, places)
    vital = [need for need in missing if not need.part.without]
    unusable = {need.place for need in vital}
    if vital and (unusable >= set(places) or any(n.rule.namespace is not None for n in vital)):
        raise ClusterError(f"missing permissions: {_in_words(vital)}. {_REMEDY}")
    if vital:
        _warn(vital, "each of these namespaces is served only once it exists and has its roles")
    lacking = set()
    for part in parts:
        if own := [need for need in missing if need.part is part and need.place not in unusable]:
            lacking.add(part.name)
            _warn(own, part.without)
    return lacking


def _warn(missing: Sequence[_Need], loss: str) -> None:
    log.warning("missing permissions: %s. So %s. %s", _in_words(missing), loss, _REMEDY)


def _in_words(missing: Sequence[_Need]) -> str:
    needers: dict[tuple[str, str], dict[str, None]] = {}
    for part, rule, verb, place in missing:
        what = f"{verb} {rule.resource}" + (f" named {rule.name}" if rule.name else "")
        needers.setdefault((what, place), {})[part.name] = None
    places: dict[tuple[str, str], list[str]] = {}
    for (what, place), names in needers.items():
        places.setdefault((what, ", ".join(names)), []).append(place or "the cluster")
    return "; ".join(f"{what} in {_some(where)} ({who})" for (what, who), where in places.items())


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


class _Reviewer:
    """The asker of the API server's access reviews, which puts a few questions at a time."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._has_warned = False

    async def missing(self, parts: Sequence[Part], served: tuple[str, ...]) -> list[_Need]:
        """What these parts need and may not do. Of namespaces that are alike, one is asked."""
        groups = {each["name"] for each in (await self._call(self._client.get, "/apis"))["groups"]}
        needs = [
            _Need(part, rule, verb, place)
            for part in parts
            if not part.only_with or part.only_with in groups
            for rule in part.permissions
            for verb in rule.verbs
            for place in rule.places(served)
        ]
        sample = await self._samples({need.place for need in needs})
        questions = [(need.rule, need.verb, sample.get(need.place, need.place)) for need in needs]
        async with asyncio.TaskGroup() as tasks:
            answers = {each: tasks.create_task(self.allows(*each)) for each in set(questions)}
        asked = zip(needs, questions, strict=True)
        return [need for need, question in asked if not answers[question].result()]

    async def allows(self, rule: Permission, verb: str, namespace: str) -> bool:
        resource, _, subresource = rule.plural.partition("/")
        attributes = {
            "verb": verb,
            "group": rule.group,
            "resource": resource,
            "subresource": subresource,
            "name": rule.name,
            "namespace": namespace,
        }
        status = await self._review("selfsubjectaccessreviews", {"resourceAttributes": attributes})
        return bool(status["allowed"])

    async def _samples(self, places: Collection[str]) -> dict[str, str]:
        """For each namespace, the first of those in which the account has the very same rules."""
        async with asyncio.TaskGroup() as tasks:
            rules = {name: tasks.create_task(self._rules_in(name)) for name in places if name}
        first: dict[frozenset[bytes], str] = {}
        return {name: first.setdefault(task.result(), name) for name, task in rules.items()}

    async def _rules_in(self, namespace: str) -> frozenset[bytes]:
        status = await self._review("selfsubjectrulesreviews", {"namespace": namespace})
        rules = list(status.get("resourceRules") or ())
        if status.get("incomplete"):  # a cloud's own authorizer lists no rules, so ask it one
            rules.append(await self.allows(_LIST_PODS, "list", namespace))
        return frozenset(map(msgspec.json.encode, rules))

    async def _review(self, resource: str, spec: object) -> Any:
        path = api_path("authorization.k8s.io/v1", resource, None)
        return (await self._call(self._client.create, path, {"spec": spec}))["status"]

    async def _call(self, method: Callable[..., Awaitable[bytes]], *args: object) -> Any:
        try:
            async with self._turns:
                reply = await persist(lambda: method(*args), can_clear=self._can_clear)
        except ApiError as error:
            raise ClusterError(f"cannot check bide's permissions: {error}") from error
        return msgspec.json.decode(reply)

    def _can_clear(self, error: ApiError) -> bool:
        clears = error.can_clear and error.code != 401
        if clears and not self._has_warned:
            self._has_warned = True
            log.warning("cannot check bide's permissions yet, and will keep trying: %s", error)
        return clears
