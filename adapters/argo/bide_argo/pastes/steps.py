"""A step's phase and message, as the pod or the wait that they report."""

import re

from bide.adapter import Diagnosis, Observation, Pod, excerpt
from bide.adapter.pastes import (
    UNNAMED,
    Condition,
    Detail,
    PodSpec,
    PodStatus,
    Sighting,
    ended_by_bide,
    failed_pod,
    named,
    observe_line,
    pod_with,
    waiting_status,
)
from bide.adapter.why import read_verdict, terms
from bide_argo.why.messages import STOPPED, engine_error, postponement, read_failure

FAILED = ("Failed", "Error")
# What Argo says of a group of steps, or of a step's tries. The cause is with one of those.
OF_OTHERS = re.compile(
    r"child '[^']*' (failed|errored)|No more retries left|Backoff for |Max duration limit"
    r"|retryStrategy\.expression|omitted: |when '|Skipped, empty params|template has failed or"
    r"|step group deemed errored"
)

_WAITING = re.compile(r"([A-Z][a-z]+[A-Z]\w{1,60}|Unschedulable)(?:: ?(.*))?", re.DOTALL)
_RESTART = re.compile(r"Pod auto-restarting due to (\w{1,63}): (.*)", re.DOTALL)
ROUTINE = ("", "PodInitializing", "ContainerCreating")


def sighting_of(
    phase: str, message: str, namespace: str = "", pod: str = "", step: str = "", image: str = ""
) -> Sighting:
    """One step. `image` is that of its main container, if it is known."""
    message = message[:16000].strip()
    seen = _failure(phase, message) if phase in FAILED else _progress(phase, message, image)
    seen = named(seen, namespace, pod) if isinstance(seen, Observation) else seen
    says_little = phase in ("Pending", "Running") and message in ROUTINE
    return Sighting(seen, Detail.PHASE if says_little else Detail.STEP, namespace, pod, step)


def suspension(workflow: str) -> Diagnosis:
    hint = f"To go on now: argo resume {workflow or 'WORKFLOW'}"
    return Diagnosis(terms.SUSPENDED, "the workflow is suspended", hint)


def _failure(phase: str, message: str) -> Observation | Diagnosis:
    if STOPPED.match(message):
        return Diagnosis(terms.STOPPED, excerpt(message))
    if OF_OTHERS.match(message):
        hint = "The cause is with one of the workflow's steps. Paste all that argo get prints."
        return Diagnosis(terms.ENGINE_ERROR, excerpt(message), hint)
    known = ended_by_bide(message) or read_failure(message, phase) or _quoted(message)
    return known or engine_error(message)


def _progress(phase: str, message: str, image: str) -> Observation | Diagnosis:
    if phase == "Succeeded":
        return Observation(Pod(status=PodStatus(phase)))
    if restart := _RESTART.match(message):
        return Observation(failed_pod(restart[1], restart[2]))
    if phase == "Pending" and (waiting := _WAITING.fullmatch(message)):
        reason, said = waiting.groups("")
        if reason == "Unschedulable":
            unplaced = Condition("PodScheduled", "False", reason, said)
            return Observation(Pod(status=PodStatus(phase, conditions=(unplaced,))))
        status = waiting_status(reason, said)
        if image and status.image == UNNAMED:
            status = waiting_status(reason, said, image=image)
        return Observation(pod_with(status))
    if known := _quoted(message) or postponement(message):
        return known
    if phase == "Running":
        return Observation(Pod(spec=PodSpec(node_name="the node"), status=PodStatus(phase)))
    if message:
        return Diagnosis(terms.NO_POD, excerpt(message), "Argo goes on trying by itself.")
    return Observation(Pod(status=PodStatus("Pending")))


def _quoted(message: str) -> Observation | Diagnosis | None:
    """What the Gate or Kubernetes said, where Argo only passes it on."""
    return read_verdict(message.partition(" denied the request: ")[2]) or observe_line(message)
