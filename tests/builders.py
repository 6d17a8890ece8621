"""Small builders of Kubernetes objects, as the dicts that kubectl prints."""

import json
from datetime import UTC, datetime
from pathlib import Path

import bide

T0 = 1_800_000_000.0
IMAGE = "registry.example.com/team/app:1.0"
CASES = [
    json.loads(line)
    for file in sorted(Path(__file__).with_name("cases").glob("*.jsonl"))
    for line in file.read_text().splitlines()
]


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def waiting(reason, message="", name="main"):
    return {"name": name, "state": {"waiting": {"reason": reason, "message": message}}}


def running(name="main", at=0):
    return {"name": name, "state": {"running": {"startedAt": stamp(T0 + at)}}}


def exited(code, reason="Error", message="", name="main", at=0):
    ended = {"exitCode": code, "reason": reason, "message": message, "finishedAt": stamp(T0 + at)}
    return {"name": name, "state": {"terminated": ended}}


def pod(*statuses, init=(), image=IMAGE, meta=None, spec=None, **status):
    """A pod on a node, unless `spec` says otherwise. Each status gets a container."""
    metadata = {"name": "p", "namespace": "n", "uid": "u1", "creationTimestamp": stamp(T0)}
    basics = {
        "nodeName": "node1",
        "restartPolicy": "Never",
        "containers": [{"name": each["name"], "image": image} for each in statuses],
        "initContainers": [{"name": each["name"], "image": image} for each in init],
    }
    reported = {"containerStatuses": list(statuses), "initContainerStatuses": list(init)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | (meta or {}),
        "spec": basics | (spec or {}),
        "status": {"phase": "Pending"} | reported | status,
    }


def unschedulable(message, reason="Unschedulable", spec=None, **status):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return pod(spec={"nodeName": ""} | (spec or {}), conditions=[condition], **status)


def event(reason, message, at=0, container="", first=None):
    subject = {"kind": "Pod", "name": "p", "namespace": "n", "uid": "u1"}
    if container:
        subject["fieldPath"] = f"spec.containers{{{container}}}"
    return {
        "kind": "Event",
        "involvedObject": subject,
        "reason": reason,
        "message": message,
        "firstTimestamp": stamp(T0 + (at if first is None else first)),
        "lastTimestamp": stamp(T0 + at),
    }


def refusal(code, message, reason=""):
    return {
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "message": message,
        "reason": reason,
    }


def not_found(image):
    return f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": {image}: not found'  # noqa: E501


def diagnosis_of(*objects):
    [observation] = bide.observe(*objects)
    return bide.diagnose(observation)


def cause_of(*objects):
    return diagnosis_of(*objects).cause.name


def action_after(diagnosis, seconds):
    return bide.decide(diagnosis, bide.Policy(), bide.History(T0), T0 + seconds).action
