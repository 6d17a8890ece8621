"""`harden`, for Hera's objects and for plain manifests."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from bide.adapter import Policy
from bide.adapter.commands import InputError, check_data
from bide_argo.hardening.rewrite import manifests_in, rewrite
from bide_argo.workflows.manifest import Data, HardenError, Note, fresh
from bide_argo.workflows.shape import SPEC, check_shape

if TYPE_CHECKING:
    from hera.workflows import Workflow

W = TypeVar("W", bound="Workflow | dict[str, Any]")

_log = logging.getLogger("bide_argo")


def harden(
    workflow: W,
    policy: Policy | None = None,
    *,
    workflow_defaults: Mapping[str, Any] | None = None,
    on_note: Callable[[Note], object] | None = None,
    ceiling: int | None = None,
    retries_only: bool = False,
) -> W:
    """A copy of the workflow that survives platform faults, shares parallelism and waits for quota.

    `workflow` is a Hera `Workflow`, `WorkflowTemplate`, `ClusterWorkflowTemplate` or
    `CronWorkflow`, or the manifest of one as a dict, and the result is of the same class.
    `workflow_defaults` is the controller's setting of that name, if it has retries or parallelism.
    The options of `policy` go over those that the workflow already carries.

    `ceiling` is the most pods that may run at once: by default, twice the workflow's own limit.
    With `retries_only`, loops and limits stay as they were written.

    Each `Note` says what can now run twice, or what was left alone and why, and the last is a
    summary. Notes go to `on_note`, or else to the logger `bide_argo` as warnings.

    Raises HardenError for a workflow that cannot be read, or is beyond the command's limits.
    """
    if policy is not None and not isinstance(policy, Policy):
        raise HardenError(f"the policy must be a bide.Policy, not {type(policy).__name__}")
    defaults = _copied(dict(workflow_defaults or {}), "workflow_defaults")
    defaults = defaults.get("spec", defaults)
    check_shape(defaults, SPEC, "workflow_defaults.spec")

    def harden_data(data: Data) -> Data:
        data = _copied(data, "the workflow")
        if not (manifests := manifests_in(data)):
            kind = f"{data.get('apiVersion')} {data.get('kind')}"
            raise HardenError(f"{kind} is not one of Argo's kinds of workflow")
        rewrite(manifests, policy or Policy(), defaults, ceiling=ceiling, retries_only=retries_only)
        for note in (note for manifest in manifests for note in manifest.notes):
            if on_note:
                on_note(note)
            else:
                _log.warning("bide: %s", note)
        return data

    if isinstance(workflow, dict):
        return cast(W, harden_data(workflow))
    from bide_argo.workflows.hera import through_data

    return cast(W, through_data(workflow, harden_data))


def _copied(data: Data, name: str) -> Data:
    try:
        check_data(data)
    except InputError as error:
        raise HardenError(f"{name}: {error}") from None
    return dict(fresh(data))
