"""From the arguments of `Runner.submit` to a new record, or to an error that says what is wrong."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import msgspec

from bide.runner.attempt import RunnerError
from bide.runner.record import FORMAT_VERSION, RECORD_KIND, RECORD_LABEL, Request, State, name_for
from bide.verdicts import causes
from bide.verdicts.duration import DurationError, parse_duration
from bide.verdicts.objects import Pod
from bide.verdicts.policy import Policy

# A ConfigMap holds 1 MiB. The rest is left for the state, which is largest once this has gone.
_LARGEST = 1000 * 1024
# Kubernetes' default grace period, and the seconds that a kubelet takes to act on its end.
_USUAL_GRACE, _TO_KILL = 30, 3
_OWNER_FIELDS = ("apiVersion", "kind", "name", "uid")


def new_record(
    key: str,
    manifest: Mapping[str, Any],
    *,
    namespace: str,
    policy: Policy,
    owner: Mapping[str, Any] | None,
    claimant: str | None,
    main_container: str | None,
    timeout: str | timedelta | float | None,
    now: float,
    keep_by_default: bool = False,
    earlier: State | None = None,
) -> dict[str, Any]:
    if not isinstance(key, str) or not key:
        raise RunnerError(f"key must be some text, not {key!r}")
    if not isinstance(policy, Policy):
        raise RunnerError(f"policy must be a bide.Policy, not {type(policy).__name__}")
    if not isinstance(claimant, str | None):
        raise RunnerError(f"claimant must be text, not {claimant!r}")
    if owner is not None and not (
        isinstance(owner, Mapping) and all(map(owner.get, _OWNER_FIELDS))
    ):
        raise RunnerError(f"owner must be a dict with {', '.join(_OWNER_FIELDS)}")
    if claimant is None:
        claimant = owner["uid"] if owner else ""
    request = Request(
        FORMAT_VERSION,
        key,
        claimant,
        policy.to_json(),
        now,
        main_container,
        _seconds(timeout),
        bool(keep_by_default),
    )
    try:
        checked = _checked(manifest, namespace, main_container)
        data = {
            "request": msgspec.json.encode(request),
            "state": msgspec.json.encode(_first_state(earlier, checked["spec"])),
            "manifest": msgspec.json.encode(checked),
        }
    except (TypeError, UnicodeError, msgspec.DecodeError) as error:
        raise RunnerError(f"the task cannot be stored as a Pod in JSON: {error}") from None
    if (size := sum(map(len, data.values()))) > _LARGEST:
        raise RunnerError(
            f"the pod's manifest and key take {size // 1024} KiB, and a record holds "
            f"{_LARGEST // 1024} KiB. Pass large arguments or environment values as files."
        )
    return {
        "metadata": {
            "name": name_for(key),
            "labels": {RECORD_LABEL: RECORD_KIND},
            "ownerReferences": [{field: owner[field] for field in _OWNER_FIELDS}] if owner else [],
        },
        "data": {name: value.decode() for name, value in data.items()},
    }


def _first_state(earlier: State | None, spec: Mapping[str, Any]) -> State:
    """A retry goes on from the losses of the attempt before it, and has budgets of its own.

    A pod that was stopped at work can run on for its grace period, and the retry waits for that.
    """
    if not earlier:
        return State()
    if earlier.verdict.cause != causes.RUN_TIMEOUT.name or not earlier.failed_at:
        return State(losses=earlier.losses)
    grace = spec.get("terminationGracePeriodSeconds", _USUAL_GRACE)
    return State(losses=earlier.losses, not_before=earlier.failed_at + grace + _TO_KILL)


def _checked(manifest: Mapping[str, Any], namespace: str, main: str | None) -> dict[str, Any]:
    if not isinstance(manifest, Mapping) or manifest.get("kind") not in (None, "Pod"):
        raise RunnerError("manifest must be a Pod, as a dict")
    given = _without_nulls(manifest)
    pod = msgspec.convert({part: given.get(part, {}) for part in ("metadata", "spec")}, Pod)
    names = [container.name for container in pod.spec.containers]
    if not names:
        raise RunnerError("the manifest has no spec.containers")
    if main is not None and main not in names:
        raise RunnerError(f"main_container {main!r} is none of the pod's: {', '.join(names)}")
    if pod.metadata.namespace not in ("", namespace):
        raise RunnerError(f"the manifest names namespace {pod.metadata.namespace}, not {namespace}")
    if pod.spec.restart_policy == "Always":
        raise RunnerError("a pod with restartPolicy Always never ends. Use Never or OnFailure.")
    return {
        "metadata": {"labels": pod.metadata.labels, "annotations": pod.metadata.annotations},
        "spec": {**given["spec"], "restartPolicy": pod.spec.restart_policy or "Never"},
    }


def _without_nulls(value: Any) -> Any:
    """To the API server, a field that is null is a field that is absent."""
    if isinstance(value, Mapping):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else value


def _seconds(timeout: str | timedelta | float | None) -> float | None:
    if timeout is None:
        return None
    try:
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        span = timedelta(seconds=timeout) if is_number else parse_duration(timeout)  # type: ignore[arg-type]
    except (DurationError, OverflowError, ValueError) as error:
        raise RunnerError(f"timeout: {error}") from None
    if span <= timedelta(0):
        raise RunnerError(f"timeout must be above 0, not {timeout!r}")
    return span.total_seconds()
