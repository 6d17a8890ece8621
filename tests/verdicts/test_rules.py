"""Starts, scheduling, refusals and endings, beyond the recorded cases. Model-labelled."""

import pytest

from tests.builders import (
    T0,
    action_after,
    cause_of,
    diagnosis_of,
    event,
    exited,
    pod,
    refusal,
    running,
    stamp,
    unschedulable,
    waiting,
)

CREATING = pod(waiting("ContainerCreating"))
NO_SECRET = event(
    "FailedMount", 'MountVolume.SetUp failed for volume "v" : secret "s" not found', 5
)
BUSY = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available: 2 "
UNHELPFUL = "preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
FORBIDDEN = 'pods "p" is forbidden: '
DENIED = 'admission webhook "w.example.com" denied the request: '
FULL = "exceeded quota: q, requested: pods=1, used: pods=5, limited: pods=5"


def ended(*statuses, **status):
    return pod(*statuses, phase="Failed", **status)


def karpenter(error):
    subject = unschedulable("0/2 nodes are available: 2 Insufficient cpu. " + UNHELPFUL)
    return subject, event("FailedScheduling", f"Failed to schedule pod, {error}")


def deleted_at(moment):
    return {"deletionTimestamp": stamp(T0 + moment + 30), "deletionGracePeriodSeconds": 30}


def disruption(reason, status="True"):
    return [{"type": "DisruptionTarget", "status": status, "reason": reason}]


def crashing(name, code, reason="Error"):
    return waiting("CrashLoopBackOff", name=name) | {"lastState": exited(code, reason)["state"]}


SIDECAR = {"initContainers": [{"name": "side", "restartPolicy": "Always"}]}

STARTS = {
    "a missing key": ("config-missing", pod(waiting("CreateContainerConfigError", "couldn't find key k in Secret n/s"))),
    "a Secret with a misleading name": ("config-missing", pod(waiting("CreateContainerConfigError", 'secret "timed-out" not found'))),
    "a cache that is not ready": ("node-slow", pod(waiting("CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition"))),
    "a named user under runAsNonRoot": ("container-invalid", pod(waiting("CreateContainerConfigError", "container has runAsNonRoot and image has non-numeric user (app), cannot verify user is non-root"))),
    "no command": ("container-unstartable", pod(waiting("CreateContainerError", "failed to generate spec: no command specified"))),
    "CRI-O's missing executable": ("container-unstartable", pod(waiting("CreateContainerError", "container create failed: executable file `timeout` not found in $PATH: No such file or directory"))),
    "a reason that is not known": ("container-stuck", pod(waiting("SomethingNew", "hm"))),
    "a hook's output decides nothing": ("container-stuck", pod(waiting("PostStartHookError", "no command specified"))),
    "a crash loop": ("crash-loop", pod(crashing("main", 1), phase="Running", spec={"restartPolicy": "OnFailure"})),
    "a sidecar's crash loop": ("sidecar-crash-loop", pod(waiting("PodInitializing"), init=[crashing("side", 1)], spec=SIDECAR)),
    "a restart after the node's": ("container-stuck", pod(crashing("main", 255, "Unknown"), spec={"restartPolicy": "Always"})),
    "a mount that waits for a Secret": ("config-missing", CREATING, NO_SECRET),
    "a new namespace's certificate": ("volume-pending", CREATING, event("FailedMount", 'MountVolume.SetUp failed for volume "v" : configmap "kube-root-ca.crt" not found')),
    "a node's damaged image store": ("node-faulty", pod(waiting("ImageInspectError", 'Failed to inspect image "a": image not found'))),
    "a mount that has since worked": ("starting", CREATING, NO_SECRET, event("Pulling", 'Pulling image "x"', 9)),
    "a long init container": ("running", pod(waiting("PodInitializing"), init=[running("fetch")])),
    "a helper beside a main container that is not there yet": ("starting", pod(running("wait"), waiting("PodInitializing"))),
    "an Event against a sandbox that is ready": ("starting", pod(waiting("ContainerCreating"), conditions=[{"type": "PodReadyToStartContainers", "status": "True"}]), NO_SECRET, event("FailedCreatePodSandBox", "no addresses", 6)),
    "a mount that fails to refresh during a long pull": ("starting", CREATING, event("Pulling", 'Pulling image "x"', 1), NO_SECRET),
    "a running pod with old warnings": ("running", pod(running(), phase="Running"), NO_SECRET),
}  # fmt: skip

SCHEDULING = {
    "full nodes": ("cluster-busy", unschedulable(BUSY + "No preemption victims found for incoming pod.")),
    "nodes that are too small": ("no-node-fits", unschedulable(BUSY + "Preemption is not helpful for scheduling.")),
    "a pod that may not preempt": ("cluster-busy", unschedulable("0/2 nodes are available: 2 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never.")),
    "a scale-up": ("scaling-up", unschedulable(BUSY + "Preemption is not helpful"), event("TriggeredScaleUp", "pod triggered scale-up: [{gpu 0->1 (max: 4)}]")),
    "a nomination": ("scaling-up", unschedulable("no nodes available to schedule pods"), event("Nominated", "Pod should schedule on: nodeclaim/a")),
    "a scale-up that was withdrawn": ("no-node-fits", unschedulable(BUSY + "Preemption is not helpful"), event("TriggeredScaleUp", "pod triggered scale-up"), event("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 Insufficient cpu", 60)),
    "a queue for a DRA device": ("cluster-busy", unschedulable("0/2 nodes are available: 2 cannot allocate all claims. still not schedulable, " + UNHELPFUL)),
    "a DRA claim that others have reserved": ("cluster-busy", unschedulable("0/2 nodes are available: resourceclaim in use. " + UNHELPFUL)),
    "a device class that does not exist": ("no-node-fits", unschedulable("0/2 nodes are available: request a: device class gpu does not exist. " + UNHELPFUL)),
    "local storage that others hold": ("cluster-busy", unschedulable("0/2 nodes are available: 2 node(s) did not have enough free storage. " + UNHELPFUL)),
    "Karpenter's node limit": ("cluster-busy", *karpenter("node limits have been exhausted for nodepool (NodePool=gpu)")),
    "a stock-out of a whole pool": ("cluster-busy", *karpenter("no instance type has the required offering, requirements=a, resources={}")),
    "a stock-out of the types that fit": ("cluster-busy", *karpenter("no instance type which met the scheduling requirements and had enough resources, had a required offering")),
    "a stock-out that leaves only small types": ("cluster-busy", *karpenter("no instance type which met the scheduling requirements and the required offering had the required resources")),
    "a pod too large for any type": ("no-node-fits", *karpenter("no instance type has enough resources, requirements=a, resources={}")),
    "a pod that no type suits": ("no-node-fits", *karpenter("no instance type met the scheduling requirements or had a required offering")),
    "another scheduler's queue": ("cluster-busy", unschedulable("queue root.a has no room", "SchedulingSkipped")),
    "a scheduler's error": ("scheduler-error", unschedulable("binding rejected", "SchedulerError")),
    "no word from a scheduler": ("scheduling", pod(spec={"nodeName": ""})),
}  # fmt: skip

REFUSALS = {
    "a quota without a count": ("quota-unsettled", refusal(403, FORBIDDEN + "status unknown for quota: q, resources: pods")),
    "a new namespace's account": ("refused", refusal(403, FORBIDDEN + 'error looking up service account n/default: serviceaccount "default" not found')),
    "an account that cannot be read": ("api-unavailable", refusal(403, FORBIDDEN + "error looking up service account n/a: etcdserver: request timed out")),
    "an admission plugin that is starting": ("api-unavailable", refusal(403, FORBIDDEN + "not yet ready to handle request")),
    "a missing runtime class": ("reference-missing", refusal(403, FORBIDDEN + 'pod rejected: RuntimeClass "x" not found')),
    "a priority class with a misleading name": ("reference-missing", refusal(403, FORBIDDEN + "no PriorityClass with name eof was found")),
    "a LimitRange's minimum": ("policy-refused", refusal(403, FORBIDDEN + "[minimum cpu usage per Container is 100m, but request is 1m, maximum memory usage per Pod is 1Gi.  No limit is specified]")),
    "a container with a misleading name": ("spec-refused", refusal(403, FORBIDDEN + "failed quota: q: must specify limits.cpu for: eof")),
    "an admission policy": ("policy-refused", refusal(422, FORBIDDEN + "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: too many requests")),
    "a denial with a server's code": ("policy-refused", refusal(500, DENIED + "no")),
    "a denial without words": ("policy-refused", refusal(400, 'admission webhook "w" denied the request without explanation')),
    "a denial that asks for patience": ("api-throttled", refusal(429, DENIED + "later")),
    "a denial whose check could not be made": ("refused", refusal(400, DENIED + "verify: context deadline exceeded")),
    "a denial for quota, with no numbers": ("quota-full", refusal(403, DENIED + "exceeded quota: not yet")),
    "an invalid value that quotes a quota": ("spec-refused", refusal(422, f'Pod "p" is invalid: metadata.labels: Invalid value: "{FULL}"')),
    "a pod with a misleading name": ("quota-full", refusal(403, f'pods "is-invalid" is forbidden: {FULL}')),
    "a timeout": ("api-unavailable", refusal(504, "Timeout: request did not complete within requested timeout")),
    "plain text from the fairness filter": ("api-throttled", refusal(429, "Too many requests, please try again later.")),
    "a token that may be renewed": ("refused", refusal(401, "Unauthorized")),
    "a pod that is on its way out": ("name-taken", refusal(409, 'object is being deleted: pods "p" already exists', "AlreadyExists")),
    "a 403 that is not known": ("refused", refusal(403, FORBIDDEN + "something new")),
}  # fmt: skip

ENDINGS = {
    "success despite an eviction": ("succeeded", pod(exited(0), phase="Succeeded", conditions=disruption("EvictionByEvictionAPI"))),
    "an eviction that is only announced": ("disruption-announced", pod(running(), phase="Running", conditions=disruption("PreemptionByScheduler"))),
    "a preemption under way": ("preempted", pod(running(), phase="Running", meta=deleted_at(0), conditions=disruption("PreemptionByScheduler"))),
    "a vanished node": ("node-lost", ended(running(), conditions=disruption("DeletionByPodGC"))),
    "a container's own storage limit": ("storage-limit", ended(reason="Evicted", message='Container main exceeded its local ephemeral storage limit "1Gi". ')),
    "memory pressure within the request": ("evicted", ended(reason="Evicted", message="The node was low on resource: memory. Threshold quantity: 100Mi, available: 5Mi. ")),
    "memory pressure above the request": ("evicted-over-request", ended(reason="Evicted", message="The node was low on resource: memory. Threshold quantity: 100Mi, available: 5Mi. Container main was using 9Gi, request is 1Gi, has larger consumption of memory. ")),
    "a device that has not registered": ("node-rejected", ended(reason="OutOfnvidia.com/gpu", message="Pod was rejected: Node didn't have enough resource: nvidia.com/gpu, requested: 1, used: 0, capacity: 0")),
    "a disk that has not been measured": ("node-rejected", ended(reason="OutOfephemeral-storage", message="Pod was rejected: Node didn't have enough resource: ephemeral-storage, requested: 1000, used: 0, capacity: 0")),
    "a forbidden sysctl": ("node-refused-spec", ended(reason="SysctlForbidden", message='Pod was rejected: forbidden sysctl: "x" not allowlisted')),
    "a critical pod": ("preempted", ended(reason="Preempting", message="Preempted in order to admit critical pod")),
    "a crash that gets a helper killed": ("exited", ended(exited(137, name="wait"), exited(1))),
    "a crash while a helper runs on": ("exited", pod(running("wait"), exited(1), phase="Running")),
    "a sidecar's exit": ("running", pod(running(), init=[exited(1, name="side")], phase="Running", spec=SIDECAR)),
    "out of memory beside another failure": ("out-of-memory", ended(exited(1, name="wait"), exited(137, "OOMKilled"))),
    "exit 1 in answer to a delete": ("deleted", ended(exited(1, at=11), meta=deleted_at(10))),
    "exit 1 before a delete": ("exited", ended(exited(1, at=5), meta=deleted_at(10))),
    "a crash, with an eviction that was called off": ("exited", ended(exited(1)), event("TaintManagerEviction", "Cancelling deletion of Pod n/p")),
    "a helper that fails as the main container is lost": ("node-lost", ended(exited(1, name="wait"), exited(255, "Unknown"))),
    "a start under a low memory limit": ("start-failed", ended(exited(128, "StartError", "container init was OOM-killed (memory limit too low?)"))),
    "a node whose disk has gone read-only": ("start-failed", ended(exited(128, "StartError", "mkdir /run/containerd/a: read-only file system"))),
    "a segmentation fault": ("exited", ended(exited(139))),
    "SIGTERM from nobody": ("killed", ended(exited(143))),
    "an application that talks like a runtime": ("killed", ended(exited(137, message="OOMKilled exec: not found"))),
    "a command with a misleading name": ("container-invalid", ended(exited(128, "StartError", 'exec: "eof": executable file not found in $PATH'))),
    "an Event that blames a pod whose last status does not": ("killed", ended(exited(137)), event("Evicted", "Usage of EmptyDir volume exceeds the limit")),
    "no reason at all": ("ended-unknown", ended()),
}  # fmt: skip

TABLE = STARTS | SCHEDULING | REFUSALS | ENDINGS


@pytest.mark.parametrize("name", TABLE)
def test_cause(name):
    cause, *objects = TABLE[name]
    assert cause_of(*objects) == cause


@pytest.mark.parametrize("name", TABLE)
def test_nothing_waits_for_ever(name):
    assert action_after(diagnosis_of(*TABLE[name][1:]), 48 * 3600) != "wait"


def test_hints_give_the_numbers():
    resources = {"resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "64"}}}
    spec = {"containers": [{"name": "main", **resources}]}

    assert "512Mi" in diagnosis_of(ended(exited(137, "OOMKilled"), spec=spec)).hint
    assert "cpu=64" in diagnosis_of(unschedulable("0/1 nodes are available", spec=spec)).hint
