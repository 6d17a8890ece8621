"""Argo's pods, and the ways to steer its controller from outside."""

import re
from functools import lru_cache

from bide.adapter import (
    CAPACITY_MOVES,
    Action,
    Lineage,
    Patch,
    Pod,
    Replacement,
    Task,
    Verdict,
    fail_unbound,
    fnv32,
    new_pod_pulls_sooner,
    show_message,
    stop_by_deadline,
)

ENGINE = "argo"
# Argo never learns of a pod that is deleted while its watch is down, and its step then hangs.
# After an outage, client-go can back off twice, for up to a minute each, before the watch is back.
BLIND_AFTER_OUTAGE = 150.0

_GROUP = "workflows.argoproj.io"
NODE_NAME = f"{_GROUP}/node-name"
# Argo names a try `step(1)`, and adds what runs inside after that.
TRY, _LAST_TRY = re.compile(r"\(\d+\)"), re.compile(r"\((\d{1,9})\)$")
# The cache cuts the annotations of a large pod to this length.
_KEPT_OF_A_NAME = 512
HELPERS = ("init", "wait", "supervisor", "kfp-launcher")
HELPER_PREFIXES = ("init-artifact-", "artifact-plugin-")
_SIZING = "Set that with a podSpecPatch, or under `executor` in the controller's ConfigMap."

_Names = tuple[str, ...]


def recognise(pod: Pod) -> Task | None:
    meta, owner = pod.metadata, pod.metadata.owner
    ours = bool(owner and owner.kind == "Workflow" and owner.api_version.startswith("argoproj.io/"))
    if not ours and f"{_GROUP}/workflow" not in meta.labels:
        return None
    helpers, main = _helpers_and_main(*pod.container_names)
    return Task(
        ENGINE,
        key=meta.name,  # Argo creates a lost pod again under the same name
        main=main,
        helpers=helpers,
        # The workflow's agent and its artifact collectors are no steps.
        owned=ours and f"{_GROUP}/component" not in meta.labels,
        sizing=_SIZING,
    )


@lru_cache(256)  # a fan-out's pods all have the same containers
def _helpers_and_main(inits: _Names, regular: _Names) -> tuple[_Names, _Names]:
    helpers = tuple(n for n in inits + regular if n in HELPERS or n.startswith(HELPER_PREFIXES))
    users = tuple(name for name in regular if name not in helpers)
    # A container set need not have one called main, and then each of them is.
    return helpers, ("main",) if "main" in users else users


def attempt_of(pod: Pod) -> int:
    """Which try of its step the pod is, from 0."""
    last = _LAST_TRY.search(pod.metadata.annotations.get(NODE_NAME, ""))
    return int(last[1]) if last else 0


def lineage(pod: Pod) -> Lineage:
    """A step's tries differ only in their numbers. A pod's name ends with a hash of its node's."""
    meta, attempt = pod.metadata, attempt_of(pod)
    node = meta.annotations.get(NODE_NAME, meta.name)
    key = TRY.sub("", node[:_KEPT_OF_A_NAME])
    if not attempt:
        return Lineage(key)
    before = fnv32(_LAST_TRY.sub(f"({attempt - 1})", node))
    return Lineage(key, f"{meta.name.rpartition('-')[0]}-{before}")


def end(pod: Pod, message: str) -> Patch | None:
    """Argo fails a step with its pod's `status.message`, and then labels the pod completed."""
    if pod.metadata.labels.get(f"{_GROUP}/completed") == "true":
        return None
    if pod.finished:
        return show_message(pod, message)
    if not pod.spec.node_name:
        return fail_unbound(message)
    return None if pod.spec.active_deadline_seconds == 1 else stop_by_deadline()


def replace(pod: Pod, verdict: Verdict, since: float, now: float) -> Replacement | None:
    """Argo creates a Pending step's pod again, and counts nothing.

    The delete has no grace period. With one, the kubelet would report the pod as Failed on its
    way out, and if Argo saw that, the step would fail.
    """
    is_due = verdict.action is Action.RESUBMIT or verdict.cause in CAPACITY_MOVES
    if is_due or new_pod_pulls_sooner(pod, verdict.cause, since, now):
        return Replacement(now, grace_seconds=0, after_outage=BLIND_AFTER_OUTAGE)
    return None
