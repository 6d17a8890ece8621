"""Flyte 2's part in the Mutator: a pod gets its task's policy and remedies, and then its turn."""

from typing import Any

import msgspec

from bide.adapter import (
    POLICY_ANNOTATION,
    POLICY_PROBLEM_ANNOTATION,
    Pod,
    is_opted_out,
    read_stored,
)
from bide.adapter.mutate import Changes, Mutation, apply_remedies
from bide.adapter.serve import Namespace
from bide_flyte2.pods import POLICY_VARIABLE, RUN_LABEL, recognise


async def _mutate(manifest: dict[str, Any], namespace: Namespace) -> Changes | None:
    changed = ["it has its task's policy"] if _take_policy(manifest) else []
    if not (task := recognise(pod := msgspec.convert(manifest, Pod))):
        return None
    if not is_opted_out(pod):
        changed += await apply_remedies(manifest, pod, task, namespace)
    return Changes(changed)


def _take_policy(manifest: dict[str, Any]) -> bool:
    """Lay the task's own policy over its run's. The cache holds no pod's variables."""
    variables = (x for each in manifest["spec"]["containers"] for x in each.get("env", ()))
    text = next((x.get("value") for x in variables if x["name"] == POLICY_VARIABLE), None)
    if not text:
        return False
    annotations = manifest["metadata"].setdefault("annotations", {})
    own, runs = read_stored(text), read_stored(annotations.get(POLICY_ANNOTATION))
    annotations[POLICY_ANNOTATION] = own.policy.over(runs.policy).to_json()
    if problem := own.problem or runs.problem:
        annotations[POLICY_PROBLEM_ANNOTATION] = problem
    return True


MUTATION = Mutation(
    api_version="v1",
    plural="pods",
    mutate=_mutate,
    largest=512 * 2**10,
    label=RUN_LABEL,
    name="flyte2-pods",
    is_held=True,
)
