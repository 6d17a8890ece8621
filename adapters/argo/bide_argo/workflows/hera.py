"""The way to change a Hera workflow: through its manifest.

Reading a manifest back into Hera silently drops whatever its models do not know. So nothing is
read back but the fields that changed, and they are set on copies of the user's own objects.
"""

import copy
from collections.abc import Callable
from types import MethodType

from hera.workflows import Workflow, models

from bide_argo.workflows.manifest import Data, HardenError, Manifest


def through_data(workflow: Workflow, change: Callable[[Data], Data]) -> Workflow:
    if not isinstance(workflow, Workflow):
        raise HardenError(
            f"cannot harden a {type(workflow).__module__}.{type(workflow).__name__}; give a "
            "hera.workflows Workflow, WorkflowTemplate, ClusterWorkflowTemplate or CronWorkflow"
        )
    result = _settled(workflow)
    built = result.build()
    spec = built.spec.workflow_spec if isinstance(built, models.CronWorkflow) else built.spec
    before = Manifest(built.model_dump(exclude_none=True, by_alias=True))
    # Hera takes `kind` from the name of the class, which may be the user's own.
    kind = {"kind": type(built).__name__, "apiVersion": "argoproj.io/v1alpha1"}
    before.data |= kind
    after = Manifest(change(before.data))

    old = {
        data["name"]: (model, data)
        for model, data in zip(spec.templates or (), before.templates, strict=True)
    }
    nothing = (models.Template(), Data())
    result.templates = [_patched(*old.get(new["name"], nothing), new) for new in after.templates]
    result.annotations = after.data["metadata"].get("annotations")
    result.entrypoint = after.spec.get("entrypoint")
    result.parallelism = after.spec.get("parallelism")
    pod_metadata = after.spec.get("podMetadata")
    result.pod_metadata = models.Metadata.model_validate(pod_metadata) if pod_metadata else None
    return result


def _settled(workflow: Workflow) -> Workflow:
    """A copy on which the pre-build hooks have run, and will not run again to undo our work."""
    result = copy.copy(workflow)
    for name, value in list(vars(result).items()):
        if isinstance(value, list | dict):  # building appends to some of these
            setattr(result, name, copy.copy(value))
    if "_dispatch_hooks" not in vars(result):
        result = copy.copy(result._dispatch_hooks())
    vars(result)["_dispatch_hooks"] = MethodType(_no_hooks, result)
    return result


def _no_hooks(workflow: Workflow) -> Workflow:
    return workflow


def _patched(model: models.Template, old: Data, new: Data) -> models.Template:
    changed = {key for key in (*old, *new) if old.get(key) != new.get(key)}
    values = models.Template.model_validate({key: new[key] for key in changed & new.keys()})
    fields = models.Template.model_fields
    names = (name for name, field in fields.items() if (field.alias or name) in changed)
    return model.model_copy(update={name: getattr(values, name) for name in names})
