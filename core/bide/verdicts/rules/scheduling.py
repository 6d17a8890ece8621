"""Why a pod has no node, from the scheduler and the autoscalers."""

import re

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, NodeFacts, Observation, excerpt
from bide.verdicts.objects import Condition, Event, Pod, epoch
from bide.verdicts.rules.yunikorn import SCHEDULER, diagnose_yunikorn
from bide.verdicts.stand_in import STAND_IN, diagnose_stand_in

_CLAIM_MISSING = re.compile(
    r'persistentvolumeclaim "[^"]*" (not found|is being deleted|bound to non-existent)'
)
_CLAIM_PENDING = re.compile(
    r"unbound (immediate )?PersistentVolumeClaims|waiting for ephemeral volume|VolumeBinding"
)
_PROVISIONING = (
    "The volume is being provisioned. If this lasts, the claim's own Events say why, as for a "
    "storage class or an access mode that is not offered: kubectl describe pvc"
)
# What a node may stop saying when other pods end.
_OCCUPIED = re.compile(
    r"Insufficient |Too many pods|free ports|anti-affinity rules|topology spread constraints"
    r"|exceed max volume count|ReadWriteOncePod|had no available disk"
)
# Devices and storage that other pods hold, and a gang that is not whole.
# Preemption frees none of them, so the scheduler calls it
# unhelpful. The words are the same if no node has such a device, and the longer wait is safer.
_HELD_BY_OTHERS = re.compile(
    r"cannot allocate all claims|resourceclaim (in use|not available on the node)"
    r"|is in the process of being allocated|timed out trying to allocate devices"
    r"|did not have enough free storage|didn't find available persistent volumes"
    r"|resourceclaim cannot be allocated|rejected due to timeout after waiting"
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
# Lasting reasons that the facts about Nodes leave out.
_BEYOND_THE_FACTS = re.compile(
    r"volume node affinity|PersistentVolume's node affinity|no available volume zone"
    r"|pod affinity rules|does not exist|missing required label"
)
_UNSUPPORTED = re.compile(
    r"Pod not supported( on Fargate)?:|requirements exceed the max Fargate"
    r"|Pod does not have profile label"
)
# Fargate says the same of a claim that is not there or not bound yet, and starts the pod later.
_FARGATE_CLAIM = re.compile(r"persistentvolumeclaims? \S{1,300} not found|not bound", re.IGNORECASE)
_NO_DEVICE_CLAIM = re.compile(
    r'(resource ?claim( ?template)?) "[^"]*":? (\S{1,100} "[^"]*" )?not found'
    r"|could not find ResourceClaim",
    re.IGNORECASE,
)
_PROGRESS = ("TriggeredScaleUp", "Nominated")
_SETBACKS = ("NotTriggerScaleUp", "FailedScaleUp")


def diagnose_scheduling(observation: Observation, pod: Pod) -> Diagnosis | None:
    """What keeps the pod off every node. None if it has one."""
    scheduled = pod.condition("PodScheduled")
    if pod.spec.node_name or pod.statuses or (scheduled and scheduled.status == "True"):
        return None
    if STAND_IN in pod.metadata.annotations:
        return diagnose_stand_in(pod)
    if pod.spec.scheduling_gates or (scheduled and scheduled.reason == "SchedulingGated"):
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates) or "a scheduling gate"
        hint = "Whoever set the gate decides when the pod goes on."
        return Diagnosis(causes.GATED, excerpt(f"the pod is held by {gates}"), hint)
    if pod.spec.scheduler_name == SCHEDULER and (found := diagnose_yunikorn(observation, pod)):
        return found
    if scheduled is None:
        return _diagnose_unanswered(pod, observation.events)

    message = scheduled.message[:8000]
    evidence = excerpt(message or scheduled.reason)
    if found := _diagnose_fargate(message, scheduled.reason) or _diagnose_device_claim(message):
        return found
    if _CLAIM_MISSING.search(message):
        hint = "Create the claim in the pod's namespace, or correct its name."
        return Diagnosis(causes.CLAIM_MISSING, evidence, hint)
    if _CLAIM_PENDING.search(message):
        return Diagnosis(causes.VOLUME_PENDING, evidence, _PROVISIONING)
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
    facts = observation.nodes
    if held_back or pod.status.nominated_node_name or _is_busy(pod, scheduled, facts):
        hint = f"The pod{asks} starts when others end or nodes are added."
        return Diagnosis(causes.CLUSTER_BUSY, evidence, hint)
    hint = (
        f"The pod{asks} fits no present node{facts.misfit and f': {facts.misfit}'}. Check its "
        "requests, node selector and tolerations, or add a node that suits it."
    )
    return Diagnosis(causes.NO_NODE_FITS, evidence, hint)


def _from_autoscaler(event: Event) -> bool:
    karpenter = event.reason == "FailedScheduling" and event.message.startswith("Failed to sched")
    return karpenter or event.reason in _PROGRESS + _SETBACKS


def _diagnose_unanswered(pod: Pod, events: tuple[Event, ...]) -> Diagnosis:
    """A pod on which no scheduler has set a condition. Some write only Events."""
    scheduler = pod.spec.scheduler_name or "the scheduler"
    evidence = excerpt(f"{scheduler} has not placed the pod yet")
    hint = "If this lasts, check that the scheduler is running."
    reasons = ("FailedScheduling", "FailedResourceClaimCreation")
    if events and (said := next((e for e in reversed(events) if e.reason in reasons), None)):
        message = said.message[:8000]
        on_fargate = _diagnose_fargate(message) if "fargate" in scheduler else None
        if found := on_fargate or _diagnose_device_claim(message):
            return found
        evidence = f"{evidence}: {excerpt(message)}"
        hint = "The scheduler keeps trying. If this lasts, mend what its message names."
    return Diagnosis(
        causes.SCHEDULING, evidence, hint, since=epoch(pod.metadata.creation_timestamp)
    )


def _diagnose_fargate(message: str, reason: str = "") -> Diagnosis | None:
    if reason != "POD_UNSUPPORTED_ON_FARGATE" and not _UNSUPPORTED.search(message):
        return None
    if _FARGATE_CLAIM.search(message):
        hint = (
            "Fargate goes on saying this for ten minutes or more after the claim is there. If it "
            "lasts longer, check the claim's name, and that it is bound to an EFS volume."
        )
        return Diagnosis(causes.VOLUME_PENDING, excerpt(message), hint)
    hint = "Fargate never runs such a pod. Remove what the message names, or run it on a node."
    return Diagnosis(causes.POD_UNSUPPORTED, excerpt(message), hint)


def _diagnose_device_claim(message: str) -> Diagnosis | None:
    if not _NO_DEVICE_CLAIM.search(message):
        return None
    hint = "Create the ResourceClaim or its template in the pod's namespace, or correct its name."
    return Diagnosis(causes.CONFIG_MISSING, excerpt(message), hint)


def _is_busy(pod: Pod, scheduled: Condition, facts: NodeFacts) -> bool:
    """Whether the pod only waits for its turn.

    A full node and one that is too small give the same first sentence. The tail differs only from
    Kubernetes 1.34 on, so the Nodes decide where they are known.
    """
    filters, _, preemption = scheduled.message[:8000].partition("preemption:")
    if _HELD_BY_OTHERS.search(filters):
        return True
    # Other schedulers keep queues, and a pod in one is simply waiting for its turn.
    is_default = pod.spec.scheduler_name in ("", "default-scheduler")
    tried_preemption = "nodes are available" in preemption
    if not tried_preemption and (scheduled.reason != "Unschedulable" or not is_default):
        return True
    if facts.could_fit is False or (facts.could_fit and not _BEYOND_THE_FACTS.search(filters)):
        return facts.could_fit
    return bool(_WOULD_FIT.search(preemption) if tried_preemption else _OCCUPIED.search(filters))


def _requests(pod: Pod) -> str:
    asked = [
        f"{container.name}: " + ", ".join(f"{name}={amount}" for name, amount in requests.items())
        for container in pod.spec.containers
        if (requests := container.resources.requests)
    ]
    return f" ({excerpt('; '.join(asked), 200)})" if asked else ""
