"""The change to a step's new pod: the remedies for what ended its earlier ones."""

import re
from functools import partial

import msgspec

from bide.adapter import OBJECT_NAME, UNREADABLE, Fields, Pod, is_opted_out
from bide.adapter.mutate import Changes, Mutation, apply_remedies
from bide.adapter.serve import ApiError, Namespace, api_path
from bide_argo import pods
from bide_argo.hardening.expression import OUT_OF_MEMORY
from bide_argo.hardening.strategy import users_limit
from bide_argo.workflows.manifest import API_VERSION, Data

_GOES_ON_AFTER_FAILURE = re.compile(rb'"continueOn":|\.(Failed|Errored|AnySucceeded|AllFailed)\b')


class _Strategy(Fields, frozen=True):
    expression: str = ""


class _Template(Fields, frozen=True):
    """The part of a template that says which retries are the user's own."""

    retry_strategy: _Strategy = _Strategy()


async def _mutate(manifest: Data, namespace: Namespace) -> Changes | None:
    pod = msgspec.convert(manifest, Pod)
    task = pods.recognise(pod)
    if not (task and task.owned) or is_opted_out(pod):
        return None
    is_needless = partial(_is_needless, manifest, pod, namespace)
    changed = await apply_remedies(manifest, pod, task, namespace, is_needless)
    return Changes(changed) if changed else None


async def _is_needless(manifest: Data, pod: Pod, namespace: Namespace) -> bool:
    """A refusal ends its step as Error and not as Failed, which some workflows tell apart."""
    owner = pod.metadata.owner
    if not (owner and _is_only_for_memory(manifest, pods.attempt_of(pod))):
        return False
    if not OBJECT_NAME.fullmatch(owner.name):
        return False
    try:
        path = api_path(API_VERSION, "workflows", namespace.name, owner.name)
        return not _GOES_ON_AFTER_FAILURE.search(await namespace.server.client.get(path))
    except ApiError:
        return False


def _is_only_for_memory(manifest: Data, attempt: int) -> bool:
    """Whether bide's expression retries an OOM, and the user's own retries have run out."""
    spec = manifest["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    variables = (each for container in containers for each in container.get("env", ()))
    text = next((x.get("value", "") for x in variables if x["name"] == "ARGO_TEMPLATE"), "")
    try:
        expression = msgspec.json.decode(text, type=_Template).retry_strategy.expression
    except UNREADABLE:  # Argo has moved a large template to a ConfigMap
        return False
    return OUT_OF_MEMORY in expression and attempt > users_limit(expression)


MUTATION = Mutation(
    api_version="v1",
    plural="pods",
    mutate=_mutate,
    largest=2**20,
    label="workflows.argoproj.io/workflow",
    name="argo-pods",
)
