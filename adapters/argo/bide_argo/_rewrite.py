"""The one rewrite behind `bide harden` and `bide_argo.harden`.

It first takes back what an earlier hardening wrote and then works from what is left. That is
why hardening twice changes nothing, and why a new policy replaces the old one.
"""

from collections.abc import Sequence

from bide.verdicts.policy import Policy
from bide_argo._catalog import Catalog
from bide_argo._fanouts import harden_fan_outs, restore_limits
from bide_argo._manifest import (
    Data,
    Manifest,
    Topic,
    record,
)
from bide_argo._nesting import unnest
from bide_argo._policy import store_policy
from bide_argo._retries import harden_retries
from bide_argo._shape import WORKFLOW, check_shape


def checked(data: Data, origin: str = "") -> Manifest:
    """A workflow object that `rewrite` can take. Raises HardenError."""
    check_shape(data, WORKFLOW)
    manifest = Manifest(data, origin)
    for each in (data, *manifest.templates):
        record(each)
    return manifest


def rewrite(manifests: Sequence[Manifest], policy: Policy, defaults: Data | None = None) -> None:
    """Harden workflows in place, and leave notes on each.

    `defaults` is the spec in the controller's `workflowDefaults`.
    """
    orders = [[template["name"] for template in each.templates] for each in manifests]
    for manifest in manifests:
        unnest(manifest)
        restore_limits(manifest)
    catalog = Catalog(manifests, defaults or {})
    for manifest in _callees_first(catalog):
        if manifest.refuses:
            manifest.note("", Topic.LEFT_ALONE, "it refuses hardening")
        else:
            harden_fan_outs(manifest, catalog)
            store_policy(manifest, policy)
    catalog = Catalog(manifests, defaults or {})  # loops have moved
    for manifest, order in zip(manifests, orders, strict=True):
        harden_retries(manifest, catalog)
        _keep_order(manifest.templates, order)


def _callees_first(catalog: Catalog) -> list[Manifest]:
    """A caller's ceiling depends on the limits in the templates that it calls."""
    seen: set[Manifest] = set()
    order: list[Manifest] = []

    def visit(manifest: Manifest) -> None:
        if manifest not in seen:
            seen.add(manifest)
            for needed in catalog.needs[manifest]:
                visit(needed)
            order.append(manifest)

    for manifest in catalog.manifests:
        visit(manifest)
    return order


def _keep_order(templates: list[Data], order: list[str]) -> None:
    """Put templates that were taken out and made again back where they stood."""
    rank = {name: index for index, name in enumerate(order)}
    known = iter(sorted((t for t in templates if t["name"] in rank), key=lambda t: rank[t["name"]]))
    templates[:] = [next(known) if each["name"] in rank else each for each in templates]
