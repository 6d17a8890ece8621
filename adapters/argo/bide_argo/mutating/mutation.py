"""The change to a new Workflow: `harden`'s retries and joins, and never a loop or a limit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bide.adapter import SitePolicy
from bide.adapter.mutate import Changes, Mutation, Unchanged
from bide.adapter.serve import Namespace
from bide_argo.hardening.policy import stored_policy
from bide_argo.hardening.protection import pod_templates
from bide_argo.hardening.retries import harden_retries
from bide_argo.hardening.revisits import JOIN_ROLE, add_joins
from bide_argo.hardening.strategy import is_hardened
from bide_argo.mutating import memoized
from bide_argo.mutating.closure import Closure
from bide_argo.mutating.reading import read_controller, read_library
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import (
    API_VERSION,
    Data,
    HardenError,
    Manifest,
    Topic,
    record,
    refuses,
    section,
)

# Argo fails a running workflow above 1 MiB, and its nodes need room too.
_LARGEST = 512 * 2**10
# As many expressions as fit in that.
_MOST_POD_TEMPLATES = 120


def mutation(config_maps: Sequence[tuple[str, str]]) -> Mutation:
    mutate = partial(_mutate, config_maps)
    return Mutation(api_version=API_VERSION, plural="workflows", mutate=mutate, largest=_LARGEST)


def _worker(namespace: Namespace) -> ThreadPoolExecutor:
    """A thread for each namespace, so that a hard workflow holds up only its neighbours."""
    return ThreadPoolExecutor(1)


async def _mutate(
    config_maps: Sequence[tuple[str, str]], workflow: Data, namespace: Namespace
) -> Changes | None:
    if refuses(workflow):
        return None
    client = namespace.server.client
    aside = partial(asyncio.get_running_loop().run_in_executor, namespace.shared(_worker))
    controller = await read_controller(client, config_maps, workflow, namespace.name)
    try:
        closure = await aside(Closure, workflow, controller)
        while wanted := await aside(closure.missing):
            reads = (read_library(client, each, namespace.name) for each in wanted)
            for reference, body in zip(wanted, await asyncio.gather(*reads), strict=True):
                closure.add(reference, body)
        if closure.runner.opts_out:
            return None
        changes: Changes = await aside(_harden, workflow, closure, namespace.site)
    except HardenError as error:
        raise Unchanged(f"it cannot be read: {error}") from None
    return changes


def _harden(workflow: Data, closure: Closure, site: SitePolicy) -> Changes:
    runner, libraries = closure.runner, list(closure.libraries.values())
    manifests = [runner, *libraries]
    if (count := sum(1 for each in manifests for _ in pod_templates(each))) > _MOST_POD_TEMPLATES:
        raise Unchanged(f"{count} of its templates run pods, and bide takes {_MOST_POD_TEMPLATES}")
    catalog, site = Catalog(manifests, {}), site.beneath(stored_policy(runner.spec))
    free = [each for each in manifests if not each.refuses]
    for manifest in free:
        harden_retries(manifest, catalog, site.injected, site)
    for manifest in free:
        add_joins(manifest, catalog)
    hardened = {
        _title(manifest, label): template.get("name") or None
        for manifest in free
        for label, template in pod_templates(manifest)
        if is_hardened(section(template, "retryStrategy"))
    }
    left = [each for manifest in manifests for each in _left_alone(manifest)]
    if not hardened:
        raise Unchanged(*left or ["none of its templates runs a pod"])
    if memoized.ran_bare(workflow, set(hardened.values())):
        raise Unchanged("it goes on from a run that had no retries, and Argo cannot add them now")
    closure.write_back()
    changed = [f"retries for {', '.join(hardened)}"]
    if any(record(each).get("role") == JOIN_ROLE for one in free for each in one.templates):
        changed.append("a task bide-join, which runs no pod and keeps `argo retry` working")
    if memoized.keep_successes(workflow):
        changed.append("the steps that succeeded in the earlier run are closed")
    return Changes(changed, left)


def _left_alone(manifest: Manifest) -> list[str]:
    if manifest.refuses:
        return [f"{manifest.name or 'its own templates'}: {manifest.refusal}"]
    notes = (each for each in manifest.notes if each.topic in (Topic.LEFT_ALONE, Topic.UNRESOLVED))
    return [": ".join(filter(None, (_title(manifest, x.template), x.text))) for x in notes]


def _title(manifest: Manifest, label: str) -> str:
    return f"{manifest.name}/{label}".rstrip("/") if manifest.is_library else label
