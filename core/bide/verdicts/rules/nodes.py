"""What shows that a pod's node, or a device of it, has failed."""

import re
import shlex

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, NodeFacts, excerpt
from bide.verdicts.objects import Event, Pod, timestamp

# NVIDIA's codes for faults of the hardware or its driver. The others can be an application's bug.
_GPU_FAULT = re.compile(
    r"\bxid\b[ :=]{0,3}(\([\w:.]{1,40}\): )?(48|6[1-4]|74|79|9[245]|119|12[03]|140|15[46])\b"
    r"|fallen off the bus|uncorrectable ecc|double.bit ecc",
    re.IGNORECASE,
)


def diagnose_dead_node(pod: Pod, facts: NodeFacts) -> Diagnosis | None:
    """A pod that is Terminating, with no kubelet left to report that it has stopped."""
    meta, node = pod.metadata, pod.spec.node_name
    if not (meta.deletion_timestamp and node) or pod.finished:
        return None
    if facts.dead_since is None and (facts.is_alive or not _marked_unready(pod)):
        return None
    where = f" -n {shlex.quote(meta.namespace)}" if meta.namespace else ""
    hint = (
        "The pod stays Terminating until the node is back or is deleted. If the node is gone for "
        f"good, this frees it: kubectl delete pod {shlex.quote(meta.name or 'POD')}{where} "
        "--force --grace-period=0"
    )
    return Diagnosis(causes.NODE_DEAD, f"the pod is Terminating, and {_silence(pod, facts)}", hint)


def diagnose_silent_node(pod: Pod, facts: NodeFacts) -> Diagnosis:
    """A pod that was at work when its node last reported."""
    hint = "The pod may still be running. Kubernetes evicts it unless the node comes back."
    return Diagnosis(causes.NODE_SILENT, _silence(pod, facts), hint, since=facts.dead_since)


def diagnose_device_fault(events: tuple[Event, ...]) -> Diagnosis | None:
    """A GPU that failed under the pod, as a health monitor's Event reports it."""
    for event in reversed(events):
        if event.type == "Warning" and _GPU_FAULT.search(event.message[:4000]):
            hint = "The node's GPU failed, and not the task. Run it again; have the node checked."
            return Diagnosis(
                causes.DEVICE_FAILED, excerpt(f"{event.reason}: {event.message}"), hint
            )
    return None


def _silence(pod: Pod, facts: NodeFacts) -> str:
    node = excerpt(pod.spec.node_name, 300)
    if facts.dead_since is None:
        return f"its node {node} has stopped reporting"
    return f"its node {node} has not reported since {timestamp(facts.dead_since)}"


def _marked_unready(pod: Pod) -> bool:
    """The control plane marks a silent node's pods as not ready. A kubelet would give a reason."""
    ready = pod.condition("Ready")
    unexplained = ready is not None and ready.status == "False" and ready.reason in ("", "NodeLost")
    return unexplained and any(status.state.running for status in pod.statuses)
