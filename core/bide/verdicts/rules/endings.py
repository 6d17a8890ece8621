"""Every way that a pod ends.

The witnesses are heard in order of how much they know: the kubelet's word on the pod, then the
control plane's, and only then the containers' exits. An application that is evicted may well
exit 1 on its way out.
"""

import re

from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, excerpt
from bide.verdicts.objects import Event, Pod
from bide.verdicts.roles import Roles, roles_of
from bide.verdicts.rules.blame import bad_exits, blame, only_stopped_after_success
from bide.verdicts.rules.preparation import provider_wording
from bide.verdicts.rules.wording import first_match, wording
from bide.verdicts.rules.yunikorn import preemptor_in

_SUCCEEDED = Diagnosis(causes.SUCCEEDED, "the pod succeeded")
_AGAIN = "This is not the task's fault. Run it again."
_HINTS = {
    causes.STORAGE_LIMIT: "Raise the ephemeral-storage limit or sizeLimit, or write less to disk.",
    causes.DEADLINE_EXCEEDED: "Raise the task's timeout (activeDeadlineSeconds), or do less in it.",
    causes.NODE_REFUSED_SPEC: "Change what the pod asks for, or select nodes that offer it.",
    causes.EVICTED_OVER_REQUEST: "Raise the memory request to what the container uses.",
    causes.ENDED_UNKNOWN: "Run it again. If this repeats, see the kubelet's log.",
    causes.DELETED: "If nobody meant to stop it, run it again.",
}
_REJECTED = r"^(Pod was rejected: |Pod )?"

# What the kubelet writes in `status.message`. The first match decides. An engine may see nothing
# but this text, so the patterns are anchored and keep to the syntax that Go's RE2 shares.
KUBELET_ENDINGS = tuple(
    wording(cause, pattern, _HINTS.get(cause, _AGAIN))
    for cause, pattern in (
        (causes.STORAGE_LIMIT, r"^Pod ephemeral local storage usage exceeds"),
        (causes.STORAGE_LIMIT, r"^Container \S+ exceeded its local ephemeral storage limit"),
        (causes.STORAGE_LIMIT, r"^Usage of EmptyDir volume "),
        (causes.DEADLINE_EXCEEDED, r"^Pod was active on the node longer than the specified"),
        (causes.NODE_REFUSED_SPEC, _REJECTED + r"Allocate failed due to .*invalid request"),
        (causes.NODE_REFUSED_SPEC, _REJECTED + r"(forbidden sysctl|SMT Alignment Error: req)"),
        (causes.NODE_REFUSED_SPEC, _REJECTED + r"(Init container \S+ may not|pod rejected, sum)"),
        (causes.NODE_REFUSED_SPEC, _REJECTED + r"(PodLevelResources |pod-level resources are not)"),
        (
            causes.NODE_REFUSED_SPEC,
            _REJECTED
            + r"(Failed to admit pod as|Cannot enforce AppArmor|SupplementalGroupsPolicy)",
        ),
        (
            causes.EVICTED_OVER_REQUEST,
            r"^The node was low on resource: memory\. .*(Container|Pod) \S+ was using \w+, "
            r"(which exceeds its request of|request is) [1-9]",
        ),
        (causes.EVICTED, _REJECTED + r"The node (was low on resource|had condition): "),
        (causes.NODE_LOST, r"^Pod was terminated in response to imminent node shutdown"),
        (causes.NODE_LOST, _REJECTED + r"Pod was rejected as (the )?node is shutting down"),
        (causes.NODE_LOST, _REJECTED + r"Node is (in progress of )?shutting"),
        (causes.NODE_LOST, r"^Node \S+ which was running pod \S+ is unresponsive"),
        (causes.PREEMPTED, r"^Preempted in order to admit critical pod"),
        (causes.NODE_REJECTED, _REJECTED + r"SMT Alignment Error: not enough"),
        (causes.NODE_REJECTED, _REJECTED + r"Node didn't have enough resource: "),
        (causes.NODE_REJECTED, _REJECTED + r"(Allocate failed due to |Predicate \w+ failed)"),
        (causes.NODE_REJECTED, _REJECTED + r"Resources cannot be allocated with Topology locality"),
        (causes.NODE_REJECTED, r"^Pod was rejected: "),
        (causes.NODE_REJECTED, r"^Pod Update plugin resources failed"),
    )
)

_BY_REASON = {
    reason: cause
    for cause, reasons in (
        (causes.EVICTED, "Evicted"),
        (causes.NODE_LOST, "Terminated Shutdown NodeShutdown NodeLost"),
        (causes.PREEMPTED, "Preempting"),
        (causes.DEADLINE_EXCEEDED, "DeadlineExceeded"),
        (
            causes.NODE_REJECTED,
            "UnexpectedAdmissionError TopologyAffinityError VolumeAttachmentLimitExceeded "
            "InvalidNodeInfo NodeAffinity NodePorts NodeName TaintToleration",
        ),
        (
            causes.NODE_REFUSED_SPEC,
            "SysctlForbidden PodOSNotSupported PodLevelResourcesNotSupported "
            "PodOSSelectorNodeLabelDoesNotMatch SupplementalGroupsPolicyNotSupported AppArmor",
        ),
    )
    for reason in reasons.split()
}
_DISRUPTIONS = {
    "PreemptionByScheduler": causes.PREEMPTED,
    "DeletionByTaintManager": causes.NODE_LOST,
    "DeletionByPodGC": causes.NODE_LOST,
}
_DISRUPTION_EVENTS = {
    "Preempted": causes.PREEMPTED,
    "TaintManagerEviction": causes.NODE_LOST,
    "NodeNotReady": causes.NODE_LOST,
    "Evicted": causes.EVICTED,
    "DeviceTaintManagerEviction": causes.EVICTED,
    "ScaleDown": causes.EVICTED,
}
# A device's count can drop for a moment. The node's CPUs and memory cannot.
_CAPACITY = re.compile(
    r"enough resource: (cpu|memory|ephemeral-storage), "
    r"requested: (\d{1,30}), used: \d{1,30}, capacity: ([1-9]\d{0,30})"
)


def diagnose_ending(
    pod: Pod, events: tuple[Event, ...], roles: Roles | None = None
) -> Diagnosis | None:
    """Why the pod has ended, or is about to. None if it has not."""
    if pod.status.phase == "Succeeded":
        return _SUCCEEDED
    if (pod.status.reason or pod.status.message) and (found := _kubelets_word(pod)):
        return found
    roles = roles or roles_of(pod)
    exits = bad_exits(pod, roles) if pod.has_bad_exit else []
    deleted = pod.metadata.deletion_timestamp is not None
    over = deleted or bool(exits) or pod.status.phase == "Failed"
    if found := _disruption(pod, over):
        return found
    if not over:
        if pod.status.phase == "Unknown":
            hint = "The pod is replaced unless its node comes back."
            return Diagnosis(causes.DISRUPTION_ANNOUNCED, "the node does not report", hint)
        return None
    if not deleted and only_stopped_after_success(pod, roles, exits):
        return Diagnosis(causes.SUCCEEDED, "the task succeeded, and its sidecars were stopped")
    culprit, is_certain = blame(pod, roles, exits, events)
    if culprit and is_certain:
        return culprit
    for event in reversed(events):
        is_proof = deleted or event.reason not in ("NodeNotReady", "Informational")
        cause = _disrupting(event) if is_proof else None
        # If the pod had broken its own limits, its last status would say so.
        if cause and not (cause.outcome is Action.FAIL and (deleted or pod.finished)):
            return _ended(cause, f"{event.reason}: {event.message}")
    if deleted:
        return _ended(causes.DELETED, "the pod was deleted before it had finished")
    said = f"{pod.status.reason} {pod.status.message}".strip() or "no reason is given"
    return culprit or _ended(causes.ENDED_UNKNOWN, f"the pod failed: {said}")


def is_only_deleted(pod: Pod, cause: Cause) -> bool:
    """Whether the pod's only trouble is a delete. That makes a waiting container look lost, too."""
    undisrupted = bool(pod.metadata.deletion_timestamp) and not pod.condition("DisruptionTarget")
    return cause is causes.DELETED or (cause is causes.NODE_LOST and undisrupted)


def _ended(cause: Cause, evidence: str) -> Diagnosis:
    hint = _HINTS.get(cause, _AGAIN)
    if cause is causes.EVICTED and "low on resource: ephemeral-storage" in evidence:
        hint = f"{hint} The node ran out of disk: request the ephemeral-storage that the task uses."
    return Diagnosis(cause, excerpt(evidence), hint)


def _kubelets_word(pod: Pod) -> Diagnosis | None:
    reason, message = pod.status.reason, pod.status.message[:4000]
    evidence = f"{reason}: {message}".strip(": ")
    if (room := _CAPACITY.search(message)) and int(room[2]) > int(room[3]):
        unit = "m" if room[1] == "cpu" else " bytes"
        hint = (
            f"The pod asks for {room[2]}{unit} of {room[1]}, and the whole node has "
            f"{room[3]}{unit}. Ask for less, or leave the choice of node to the scheduler."
        )
        return Diagnosis(causes.NODE_REFUSED_SPEC, excerpt(evidence), hint)
    row = first_match(KUBELET_ENDINGS, message)
    cause = _BY_REASON.get(reason)
    if row and cause is not causes.NODE_REFUSED_SPEC:
        cause = row.cause
    if cause is None and reason.startswith("OutOf"):
        cause = causes.NODE_REJECTED
    if cause is None and reason.startswith("Provider") and pod.status.phase == "Failed":
        said = provider_wording(message)
        lasts = said and said.cause is causes.POD_UNSUPPORTED
        cause = causes.NODE_REFUSED_SPEC if lasts else causes.NODE_REJECTED
    if cause is causes.DEADLINE_EXCEEDED and pod.spec.active_deadline_seconds:
        evidence = f"{evidence} of {pod.spec.active_deadline_seconds}s"
    return _ended(cause, evidence) if cause else None


def _disruption(pod: Pod, over: bool) -> Diagnosis | None:
    # Kueue announces its evictions with a condition of its own.
    for target in pod.status.conditions:
        if target.type in ("DisruptionTarget", "TerminationTarget") and target.status == "True":
            evidence = f"{target.reason}: {target.message}".strip(": ") or target.type
            if over or target.reason == "TerminationByKubelet":
                return _ended(_DISRUPTIONS.get(target.reason, causes.EVICTED), evidence)
            hint = "The pod may still finish. If it is removed, run it again."
            return Diagnosis(causes.DISRUPTION_ANNOUNCED, excerpt(evidence), hint)
    return None


def _disrupting(event: Event) -> Cause | None:
    if event.message.startswith("Cancelling deletion"):
        return None
    if preemptor_in(event):
        return causes.PREEMPTED
    if event.reason == "Evicted" and (row := first_match(KUBELET_ENDINGS, event.message[:4000])):
        return row.cause
    return _DISRUPTION_EVENTS.get(event.reason)
