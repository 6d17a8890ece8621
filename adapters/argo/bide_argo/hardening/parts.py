"""The pieces of `harden`, for people who would rather place them by hand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hera.workflows import DAG, Artifact, Parameter, Resource, RetryStrategy, Task, models

from bide.adapter import POLICY_ANNOTATION, Policy
from bide_argo.hardening.resources import can_wait_for_quota, trace_job, waits_for_a_job
from bide_argo.hardening.strategy import NO_RETRIES, opts_out, original, widen
from bide_argo.workflows.manifest import Data, HardenError, LeftAlone, annotate


def retry_strategy(
    policy: Policy | None = None, *, retries: int | RetryStrategy | models.RetryStrategy = 0
) -> RetryStrategy:
    """A strategy that retries platform faults from the policy's budget.

    `retries` is for the step's own failures: how many, or a whole strategy. Argo has one counter,
    so a platform fault can use up one of those.
    """
    if isinstance(retries, bool) or (isinstance(retries, int) and retries < 0):
        raise HardenError(f"retries must be a whole number of 0 or more, not {retries!r}")
    if isinstance(retries, int):
        own = {"limit": retries} if retries else None
    else:
        own = _dump(retries.build() if isinstance(retries, RetryStrategy) else retries)
    model = _widened(own, policy or Policy(), quota=False)
    return RetryStrategy(**dict(model or models.RetryStrategy.model_validate(NO_RETRIES)))


@dataclass(kw_only=True)
class QuotaResource(Resource):
    """A `Resource` whose create is tried again while quota refuses it, for `policy.quota_wait`."""

    policy: Policy = field(default_factory=Policy)

    def _build_template(self) -> models.Template:
        template = super()._build_template()
        data = _dump(template)
        try:
            can_wait_for_quota(data["resource"])
        except LeftAlone as reason:
            raise HardenError(f"{self.name} cannot wait for quota: {reason}") from None
        template.retry_strategy = _widened(data.get("retryStrategy"), self.policy, quota=True)
        if template.resource and waits_for_a_job(data["resource"]) and trace_job(data):
            template.resource.flags = data["resource"]["flags"]
        if self.policy.given:
            annotate(data, "metadata", POLICY_ANNOTATION, self.policy.to_json())
            template.metadata = models.Metadata.model_validate(data["metadata"])
        return template


def fan_out(template: Callable[..., Any], *, name: str, item: str, limit: int) -> DAG:
    """A template that runs `template` for each of its `items`, and counts as 1 to its caller.

    Make it under a workflow, and call it like any other template. It takes a JSON list `items`,
    of which each goes to the input `item`, and it takes the other inputs of `template` as they
    are. At most `limit` items run at once. Each output parameter comes back as a JSON list.
    Like any DAG, it inherits a `retry_strategy` that the workflow has.
    """
    if limit < 1:
        raise HardenError(f"limit must be at least 1, not {limit}")
    with DAG(name=name, parallelism=limit) as dag:
        task: Task = template(name="item")
    callee = task.template._build_template()  # type: ignore[union-attr]
    inputs, outputs = callee.inputs or models.Inputs(), callee.outputs or models.Outputs()
    parameters = {each.name: each for each in inputs.parameters or ()}
    if parameters.pop(item, None) is None:
        raise HardenError(f"{callee.name} has no input parameter {item!r}")
    if "items" in parameters:
        raise HardenError(f"{callee.name} has an input 'items', which fan_out needs for its list")
    # One that has a location of its own is the template's business.
    artifacts = [
        each
        for each in inputs.artifacts or ()
        if not _dump(each).keys() - {"name", "path", "mode", "optional"}
    ]

    task.with_param = "{{inputs.parameters.items}}"
    task.arguments = [
        Parameter(name=item, value="{{item}}"),
        *(Parameter(name=each, value=f"{{{{inputs.parameters.{each}}}}}") for each in parameters),
        *(Artifact(name=a.name, from_=f"{{{{inputs.artifacts.{a.name}}}}}") for a in artifacts),
    ]
    dag.inputs = [
        Parameter(name="items"),
        *parameters.values(),
        *(models.Artifact(name=each.name, optional=each.optional) for each in artifacts),
    ]
    dag.outputs = [
        Parameter(
            name=each.name,
            value_from=models.ValueFrom(
                parameter=f"{{{{tasks.item.outputs.parameters.{each.name}}}}}", default="[]"
            ),
        )
        for each in outputs.parameters or ()
    ]
    return dag


def _widened(own: Data | None, policy: Policy, *, quota: bool) -> models.RetryStrategy | None:
    try:
        was = original(own)
        strategy = was.own
        if strategy is None or not opts_out(strategy):
            strategy = widen(was, strategy, policy, quota=quota) or strategy
    except LeftAlone as reason:
        raise HardenError(f"bide cannot add to this retry strategy: {reason}") from None
    return None if strategy is None else models.RetryStrategy.model_validate(strategy)


def _dump(model: Any) -> Data:
    return dict(model.model_dump(exclude_none=True, by_alias=True))
