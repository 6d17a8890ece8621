# mypy: disable-error-code="import-untyped"
"""What a map's items do not get, of their task's policy and of `map_task`'s arguments."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from flytekit import TaskMetadata

from bide.adapter import POLICY_ANNOTATION, read_stored
from bide_flyte.backend import Backend
from bide_flyte.tasks.task import BideTask

_CONNECTOR_ONLY = {
    "quota_wait": "Flyte waits for quota itself, and only `bide serve --gate` bounds that wait",
    "api_wait": "Flyte creates their pods, and handles the API server's errors itself",
    "resubmits": "bide replaces only a pod that has not started, within Flyte's system retries, "
    "and an eviction spends Flyte's retries",
    "unknown_resubmits": "a pod that has ended spends Flyte's retries",
    "keep_failed": "Flyte decides how long their pods stay",
}
_PULL_LIMIT = (
    "without bide's Mutator, Flyte ends each attempt's pull at its "
    "image-pull-backoff-grace-period, 3m by default"
)
# The waits that a clock of Flyte's cuts short: from what length on a default backend, and why.
_CUT_SHORT = {
    "pull_grace": (timedelta(seconds=Backend.pull_grace), _PULL_LIMIT),
    "fail_grace": (timedelta(seconds=Backend.pull_grace), _PULL_LIMIT),
    "config_grace": (
        timedelta(0),
        "without bide's Mutator, Flyte fails a pod that lacks a Secret at its "
        "create-container-config-error-grace-period, 0 by default",
    ),
}
_NO_DECKS = "flytekit writes no deck for an item"
_ARGUMENTS = {
    "run_all_sub_nodes": "Flyte 1.16 ignores it, and stops a map that can no longer succeed",
    "environment": "give it to the task",
    "enable_deck": _NO_DECKS,
    "deck_fields": _NO_DECKS,
}


def lost_options(task: Any, metadata: TaskMetadata | None = None) -> Iterator[str]:
    """Each option that was given and that a native pod does not get, with the reason.

    The waits that depend on Flyte's backend are named only for a `Bide` task, which has them in
    full outside a map. A `@guarded` task is bound by Flyte's clocks wherever it runs.
    """
    is_bide, given = isinstance(task, BideTask), dict[str, Any]()
    layers = [each for each in (task.metadata, metadata) if each]
    for each in layers:
        given |= read_stored((each.annotations or {}).get(POLICY_ANNOTATION)).policy.given
    if is_bide:
        given |= task.policy.given
    for name, value in given.items():
        if name in _CONNECTOR_ONLY and value != 0:
            yield f"{name} ({_CONNECTOR_ONLY[name]})"
        elif is_bide and name in _CUT_SHORT and value > _CUT_SHORT[name][0]:
            yield f"all of {name} ({_CUT_SHORT[name][1]})"
        elif is_bide and name == "max_memory" and value and not any(x.retries for x in layers):
            yield f"{name} (each larger pod spends a retry, and they have none)"


def lost_arguments(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Each argument of the map that flytekit or Flyte drops in silence, with the reason."""
    yield from (f"{name} ({why})" for name, why in _ARGUMENTS.items() if arguments.get(name))
    if arguments.get("disable_deck") is False:
        yield f"disable_deck=False ({_NO_DECKS})"
    if arguments["min_successes"] and arguments["min_success_ratio"] not in (1, None):
        yield "min_successes (beside a min_success_ratio, Flyte keeps only the ratio)"
