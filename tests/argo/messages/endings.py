"""Every ending that the lab can give a step: its template, and what is then done to its pod."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.argo.helpers import pod
from tests.argo.runs import write
from tests.lab import s3
from tests.lab.images import BUSYBOX
from tests.lab.servers import FailingStore

SLEEP = "exec sleep 900"
LOGS = {"terminationMessagePolicy": "FallbackToLogsOnError"}
# Resources of the node that one pod each can hold.
SLOTS = ("example.com/slot", "example.com/held-slot")


@dataclass(frozen=True)
class Ending:
    template: dict
    # What is done to the pod, once the container `when` runs or, with none, once the pod exists.
    strike: Callable | None = None
    when: str = "main"
    # Argo looks every 10 s, and a deleted pod may be gone by then. A finalizer has it seen.
    held: bool = False
    # Prepares a namespace of the ending's own.
    arrange: Callable | None = None


def step(script="true", main=None, spec=None, **fields):
    template = pod("work", script, **fields)
    template["container"] |= main or {}
    return template | ({"podSpecPatch": json.dumps(spec)} if spec else {})


def container(name, script, **fields):
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def limits(**amounts):
    return {"resources": {"limits": amounts}}


def evict(lab, meta):
    lab.api.evict(meta["name"], meta["namespace"])


def delete(lab, meta, grace=None):
    lab.api.delete("pods", meta["name"], meta["namespace"], grace=grace)


def preempt(slot):
    def strike(lab, meta):
        rival = container("main", "true", **limits(**{slot: "1"}))
        lab.pod(meta["namespace"], "", containers=[rival], priorityClassName="urgent")

    return strike


def report_running(lab, meta):
    """Say what the kubelet of a node that has since gone would have said last."""
    up = {"image": BUSYBOX, "imageID": "", "ready": True, "restartCount": 0}
    running = [up | {"name": name, "state": {"running": {}}} for name in ("main", "wait")]
    status = {"status": {"phase": "Running", "containerStatuses": running}}
    lab.api.patch("pods", meta["name"], meta["namespace"], status, subresource="status")


def _disruptions(lab):
    fetching = step(initContainers=[container("fetch", SLEEP)])
    stuck = {"name": "fetch", "image": lab.throttled_registry().image(), "command": ["true"]}
    both = [container("a", SLEEP), container("main", "true", dependencies=["a"])]
    struck = {
        "evicted": (step(SLEEP), evict, "main"),
        "evicted-with-logs": (step(f"echo epoch 1; {SLEEP}", LOGS), evict, "main"),
        "evicted-in-init": (fetching, evict, "fetch"),
        "evicted-while-pulling": (step(main={"image": stuck["image"]}), evict, "wait"),
        "evicted-while-pulling-init": (step(initContainers=[stuck]), evict, ""),
        "evicted-unscheduled": (step(nodeSelector={"pool": "none"}), evict, ""),
        "evicted-set": ({"name": "work", "containerSet": {"containers": both}}, evict, "a"),
        "deleted": (step(SLEEP), delete, "main"),
    }
    for name, how in struck.items():
        yield name, Ending(*how)
        yield f"{name}-seen", Ending(*how, held=True)
    for code in (0, 1):
        answers = step(f"trap 'exit {code}' TERM; sleep 900 & wait")
        yield f"evicted-answers-{code}-seen", Ending(answers, evict, held=True)
    yield "deleted-by-force", Ending(step(SLEEP), lambda lab, meta: delete(lab, meta, 0))
    for slot, name in zip(SLOTS, ("preempted", "preempted-seen"), strict=True):
        holder = step(SLEEP, limits(**{slot: "1"}))
        yield name, Ending(holder, preempt(slot), held=name.endswith("seen"))
    # The pod collector fails and deletes a pod whose node does not exist.
    orphan = step(spec={"nodeName": "gone"})
    yield "node-gone-seen", Ending(orphan, report_running, "", held=True)
    yield "node-gone-before-start-seen", Ending(orphan, lambda lab, meta: None, "", held=True)


def _on_the_node(lab):
    bound = {"nodeName": lab.node}
    sysctl = {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}}
    hog, fill = "tail /dev/zero", f"dd if=/dev/zero of=/tmp/big bs=1M count=20; {SLEEP}"
    small = {"name": "small", "emptyDir": {"sizeLimit": "1Mi"}}
    mount = {"volumeMounts": [{"name": "small", "mountPath": "/tmp"}]}
    no_command = container("fetch", "") | {"command": ["no-such-program"]}
    return {
        "rejected-affinity": step(spec=bound, nodeSelector={"pool": "none"}),
        "rejected-device": step(main=limits(**{SLOTS[0]: "2"}), spec=bound),
        "rejected-too-large": step(main=limits(cpu="1000"), spec=bound),
        "rejected-sysctl": step(spec=sysctl),
        "oom-main": step(hog, limits(memory="64Mi")),
        "oom-users-init": step(initContainers=[container("fetch", hog, **limits(memory="32Mi"))]),
        "oom-executor": step(spec={"initContainers": [{"name": "init", **limits(memory="8Mi")}]}),
        "start-starved": step(main=limits(memory="200Ki")),
        "start-bad-directory": step(main={"workingDir": "/bin/busybox"}),
        "start-no-command": step(main={"command": ["no-such-program"]}),
        "start-no-command-in-init": step(initContainers=[no_command]),
        "deadline": step(SLEEP, activeDeadlineSeconds=40),
        "storage-limit": step(fill, limits(**{"ephemeral-storage": "5Mi"})),
        "storage-volume": step(fill, mount, volumes=[small]),
    }


def _exits():
    forged = "main: StartError (exit code 128): connection refused"
    return {
        **{f"exit-{code}": step(f"exit {code}") for code in (1, 64, 126, 137, 143)},
        "exit-1-with-logs": step("echo 503 Service Unavailable; exit 1", LOGS),
        "exit-1-forged": step(f"{write('/dev/termination-log', forged)}; exit 1"),
        "exit-137-with-logs": step("echo epoch 1; exit 137", LOGS),
        "exit-1-in-init": step(initContainers=[container("fetch", "exit 1")]),
        "exit-137-in-init": step(initContainers=[container("fetch", "exit 137")]),
        "exit-1-in-sidecar": step("sleep 5", sidecars=[container("side", "exit 1")]),
        "output-missing": step(gives=["p"]),
        "injected-validation": step(initContainers=[container("istio-validation", "exit 126")]),
        "injected-init-killed": step(initContainers=[container("istio-init", "exit 137")]),
        "injected-init": step(initContainers=[container("vault-agent-init", "exit 1")]),
        "injected-sidecar": step("sleep 5", sidecars=[container("istio-proxy", "exit 1")]),
    }


def _artifacts(lab):
    def bucket(address, secret="secret"):
        keys = {"accessKeySecret": "access", "secretKeySecret": secret}
        where = {"endpoint": address, "bucket": s3.BUCKET, "region": s3.REGION, "key": "data"}
        keys = {field: {"name": "s3", "key": key} for field, key in keys.items()}
        return {"s3": where | keys | {"insecure": True}}

    def load(source):
        return step(inputs={"artifacts": [{"name": "data", "path": "/data", **source}]})

    def save(sink):
        artifact = {"name": "data", "path": "/tmp/data", **sink}
        return step("echo 1 > /tmp/data", outputs={"artifacts": [artifact]})

    (closed := lab.listen(lambda connection: None)).pause()
    stores = {code: FailingStore(lab.listen, code).address for code in (403, 404, 429, 500, 503)}
    places = {f"s3-{code}": bucket(stores[code]) for code in (429, 500, 503)}
    places |= {"s3-down": bucket(f"{lab.host}:{closed.port}")}
    places |= {"s3-denied": bucket(s3.ADDRESS, secret="wrong")}
    for code in (403, 429, 503):
        places[f"http-{code}"] = {"http": {"url": f"http://{stores[code]}/data"}}
    for name, place in places.items():
        yield f"load-{name}", load(place)
        yield f"save-{name}", save(place)
    yield "load-s3-missing", load(bucket(s3.ADDRESS))
    yield "load-http-404", load({"http": {"url": f"http://{stores[404]}/data"}})


def _look_ups(lab):
    images = {str(code): lab.throttled_registry(status=code).image() for code in (403, 429, 503)}
    for name, image in (images | {"missing": lab.missing_image()}).items():
        yield f"look-up-{name}", {"name": "work", "container": {"image": image, "args": ["true"]}}


def _webhook(client):
    def arrange(lab, space):
        creates = {"operations": ["CREATE"], "resources": ["pods"]}
        hook = {
            "name": "policy.example.com",
            "clientConfig": client,
            "rules": [creates | {"apiGroups": [""], "apiVersions": ["v1"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 1,
        }
        kind = "ValidatingWebhookConfiguration"
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        lab.api.create(head | {"metadata": {"name": space.name}, "webhooks": [hook]})

    return arrange


def _uncounted_quota(lab, space):
    space.set_quota({"pods": "5"})
    uncounted = {"status": {"used": None}}
    lab.api.patch("resourcequotas", "q", space.name, uncounted, subresource="status")


def _restricted(lab, space):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.api.patch("namespaces", space.name, None, {"metadata": {"labels": labels}})


def _refusals(lab):
    silent = lab.listen(lambda connection: time.sleep(5))
    arrangements = {
        "webhook-absent": _webhook({"service": {"namespace": "default", "name": "absent"}}),
        "webhook-slow": _webhook({"url": f"https://{lab.host}:{silent.port}/"}),
        "quota-uncounted": _uncounted_quota,
        "quota-needs-limits": lambda lab, space: space.set_quota({"limits.cpu": "5"}),
        "pod-security": _restricted,
    }
    return {name: Ending(step(), arrange=arrange) for name, arrange in arrangements.items()}


def endings(lab):
    """Each ending by its name. Those that take longest come first."""
    alone = {**dict(_artifacts(lab)), **_on_the_node(lab), **_exits(), **dict(_look_ups(lab))}
    alone = {name: Ending(template) for name, template in alone.items()}
    return dict(_disruptions(lab)) | alone | _refusals(lab)
