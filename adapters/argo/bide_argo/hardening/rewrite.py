"""The one rewrite behind `bide harden` and `bide_argo.harden`.

It first takes back what an earlier hardening wrote and then works from what is left. That is
why hardening twice changes nothing, and why a file from an older release is repaired.
"""

from collections.abc import Sequence

from bide.adapter import Policy
from bide_argo.hardening.ceiling import remembered_ceiling
from bide_argo.hardening.fanouts import harden_fan_outs
from bide_argo.hardening.policy import store_policy
from bide_argo.hardening.retries import harden_retries
from bide_argo.hardening.revisits import add_joins
from bide_argo.hardening.summary import StepCounts, summarise
from bide_argo.hardening.undo import undo
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import (
    Data,
    HardenError,
    Manifest,
    Topic,
    record,
    workflows_with_obstacles,
)
from bide_argo.workflows.shape import WORKFLOW, check_shape


def checked(data: Data, origin: str = "", *, pods: bool = False) -> Manifest:
    """A workflow object that `rewrite` can take. Raises HardenError."""
    check_shape(data, WORKFLOW, pods=pods)
    manifest = Manifest(data, origin)
    manifest.check_size()
    for each in (data, *manifest.templates):
        record(each)
    return manifest


def manifests_in(document: object, origin: str = "", *, pods: bool = False) -> list[Manifest]:
    """Every workflow of a document, as `checked` gives it."""
    manifests = []
    for workflow, obstacle in workflows_with_obstacles(document):
        manifests.append(checked(workflow, origin, pods=pods))
        manifests[-1].obstacle = obstacle
    return manifests


def rewrite(
    manifests: Sequence[Manifest],
    policy: Policy,
    defaults: Data | None = None,
    *,
    ceiling: int | None = None,
    retries_only: bool = False,
    injected: tuple[str, ...] = (),
) -> list[StepCounts]:
    """Harden workflows in place, leave notes on each, and count its protected steps.

    `defaults` is the spec in the controller's `workflowDefaults`. `injected` names the containers
    that the site injects.
    """
    _check_options(ceiling, retries_only)
    orders = [_settled_order(each) for each in manifests]
    ceilings = {each: ceiling or remembered_ceiling(each) for each in manifests}
    undo(manifests)
    if not retries_only:
        harden_fan_outs(Catalog(manifests, defaults or {}), ceilings)
    catalog = Catalog(manifests, defaults or {})  # loops have moved
    for manifest in manifests:
        if manifest.refuses:
            manifest.note("", Topic.LEFT_ALONE, manifest.refusal)
        else:
            store_policy(manifest, policy)
        harden_retries(manifest, catalog, injected)
    for manifest, order in zip(manifests, orders, strict=True):
        add_joins(manifest, catalog)
        _keep_order(manifest.templates, order)
    return [summarise(manifest, catalog) for manifest in manifests]


def _check_options(ceiling: object, retries_only: bool) -> None:
    if ceiling is None:
        return
    if isinstance(ceiling, bool) or not isinstance(ceiling, int) or not 0 < ceiling < 2**31:
        raise HardenError(f"the ceiling must be a whole number of pods from 1, not {ceiling!r}")
    if retries_only:
        raise HardenError("retries alone change no limit, so they cannot go with a ceiling")


def _settled_order(manifest: Manifest) -> list[str]:
    """The templates that keep their places: all but the first release's wrappers."""
    return [
        each["name"]
        for each in manifest.templates
        if "role" not in record(each) or "retryStrategy" not in each
    ]


def _keep_order(templates: list[Data], order: list[str]) -> None:
    """Put templates that were taken out and made again back where they stood."""
    rank = {name: index for index, name in enumerate(order)}
    known = iter(sorted((t for t in templates if t["name"] in rank), key=lambda t: rank[t["name"]]))
    templates[:] = [next(known) if each["name"] in rank else each for each in templates]
