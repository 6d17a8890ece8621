"""Why a pod has no node, from the scheduler and the autoscalers."""

import re

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, Observation, excerpt
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.rules.yunikorn import SCHEDULER, diagnose_yunikorn

_CLAIM_MISSING = re.compile(r'persistentvolumeclaim "[^"]*" (not found|is being deleted)')
_CLAIM_PENDING = re.compile(
    r"unbound (immediate )?PersistentVolumeClaims|waiting for ephemeral volume|VolumeBinding"
)
# What a node may stop saying when other pods end.
_OCCUPIED = re.compile(
    r"Insufficient |Too many pods|free ports|anti-affinity rules|topology spread constraints"
    r"|exceed max volume count|ReadWriteOncePod"
)
# Devices and storage that other pods hold. Preemption frees none of them, so the scheduler calls it
# unhelpful. The words are the same if no node has such a device, and the longer wait is safer.
_HELD_BY_OTHERS = re.compile(
    r"cannot allocate all claims|resourceclaim (in use|not available on the node)"
    r"|is in the process of being allocated|timed out trying to allocate devices"
    r"|did not have enough free storage"
)
# The scheduler tried preemption on some node, so the pod would fit there once it is empty.
_WOULD_FIT = re.compile(r"No (preemption )?victims found|Insufficient |Too many pods")
# An autoscaler that would add a node, but cannot just now.
_HELD_BACK = re.compile(
    r"max (node group size|cluster [\w ,./-]{1,80} limit|total nodes in cluster) reached"
    r"|in backoff after failed scale-up|not ready for scale-up|exceed limits for"
    r"|node limits have been exhausted"
    # Karpenter leaves out the offerings that are out of stock, so these can all mean a stock-out.
    r"|no instance type (has the required offering|met the requirements/resources/offering tuple)"
    r"|had enough resources, had a required offering|and the required offering (met|had) the"
    r"|nodepool requirements filtered out all available instance types|reserved offering"
)
_PROGRESS = ("TriggeredScaleUp", "Nominated")
_SETBACKS = ("NotTriggerScaleUp", "FailedScaleUp")


def diagnose_scheduling(observation: Observation, pod: Pod) -> Diagnosis | None:
    """What keeps the pod off every node. None if it has one."""
    scheduled = pod.condition("PodScheduled")
    if pod.spec.node_name or pod.statuses or (scheduled and scheduled.status == "True"):
        return None
    if pod.spec.scheduling_gates or (scheduled and scheduled.reason == "SchedulingGated"):
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates) or "a scheduling gate"
        hint = "Whoever set the gate decides when the pod goes on."
        return Diagnosis(causes.GATED, excerpt(f"the pod is held by {gates}"), hint)
    if pod.spec.scheduler_name == SCHEDULER and (found := diagnose_yunikorn(observation, pod)):
        return found
    if scheduled is None:
        scheduler = pod.spec.scheduler_name or "the scheduler"
        return Diagnosis(
            causes.SCHEDULING,
            excerpt(f"{scheduler} has not placed the pod yet"),
            "If this lasts, check that the scheduler is running.",
            since=epoch(pod.metadata.creation_timestamp),
        )

    message = scheduled.message[:8000]
    evidence = excerpt(message or scheduled.reason)
    if _CLAIM_MISSING.search(message):
        hint = "Create the claim in the pod's namespace, or correct its name."
        return Diagnosis(causes.CLAIM_MISSING, evidence, hint)
    if _CLAIM_PENDING.search(message):
        hint = "The volume is being provisioned. If this lasts, check the claim's storage class."
        return Diagnosis(causes.VOLUME_PENDING, evidence, hint)
    if scheduled.reason == "SchedulerError":
        return Diagnosis(causes.SCHEDULER_ERROR, evidence, "See the scheduler's log.")

    asks = _requests(pod)
    autoscaler = next((e for e in reversed(observation.events) if _from_autoscaler(e)), None)
    if autoscaler:
        evidence = f"{evidence} Autoscaler: {excerpt(autoscaler.message, 300)}"
        if autoscaler.reason in _PROGRESS:
            return Diagnosis(causes.SCALING_UP, evidence, "A node is on its way.")
    held_back = autoscaler and (
        autoscaler.reason == "FailedScaleUp" or _HELD_BACK.search(autoscaler.message[:8000])
    )
    if held_back or pod.status.nominated_node_name or _is_busy(pod, scheduled.reason, message):
        hint = f"The pod{asks} starts when others end or nodes are added."
        return Diagnosis(causes.CLUSTER_BUSY, evidence, hint)
    hint = (
        f"The pod{asks} fits no present node. Check its requests, node selector and tolerations, "
        "or add a node that suits it."
    )
    return Diagnosis(causes.NO_NODE_FITS, evidence, hint)


def _from_autoscaler(event: Event) -> bool:
    karpenter = event.reason == "FailedScheduling" and event.message.startswith("Failed to sched")
    return karpenter or event.reason in _PROGRESS + _SETBACKS


def _is_busy(pod: Pod, reason: str, message: str) -> bool:
    """A full node and one that is too small give the same first sentence. The tail differs."""
    filters, _, preemption = message.partition("preemption:")
    if _HELD_BY_OTHERS.search(filters):
        return True
    if "nodes are available" in preemption:
        return bool(_WOULD_FIT.search(preemption))
    # Other schedulers keep queues, and a pod in one is simply waiting for its turn.
    queued = reason != "Unschedulable" or pod.spec.scheduler_name not in ("", "default-scheduler")
    return queued or bool(_OCCUPIED.search(filters))


def _requests(pod: Pod) -> str:
    asked = [
        f"{container.name}: " + ", ".join(f"{name}={amount}" for name, amount in requests.items())
        for container in pod.spec.containers
        if (requests := container.resources.requests)
    ]
    return f" ({excerpt('; '.join(asked), 200)})" if asked else ""
