"""One Workflow whose steps stand in many ways, and the cause of each."""

from tests.builders import IMAGE, T0, not_found, stamp

QUOTA = 'pods "a" is forbidden: exceeded quota: q, requested: cpu=1, used: cpu=2, limited: cpu=2'
NO_ROOM = "Unschedulable: 0/3 nodes are available: 3 Insufficient cpu."
STORE_DOWN = "init: Error (exit code 64): artifact a failed to load: 503 Service Unavailable"
LOUD = "main: Error (exit code 1): first line\nconnection refused by the server\npull QPS exceeded"
NODES = {}


def node(name, phase, message="", kind="Pod", children=()):
    key = f"run-{1000 + len(NODES)}" if name else "run"
    NODES[key] = {
        "id": key,
        "name": f"run.{name}" if name else "run",
        "displayName": name or "run",
        "type": kind,
        "phase": phase,
        "templateName": "work" if name else "all",
        "startedAt": stamp(T0 + len(NODES)),
        "finishedAt": None if phase in ("Pending", "Running") else stamp(T0 + 90),
        "children": list(children),
    }
    NODES[key] |= {"message": message} if message else {}
    NODES[key] |= {"boundaryID": "run"} if name else {}
    if kind == "Pod" and phase != "Pending":
        NODES[key] |= {"hostNodeName": "node-1", "resourcesDuration": {"cpu": 3, "memory": 9}}
    return key


def retried(name, phase, message, *tries):
    children = [node(f"{name}({n})", *each) for n, each in enumerate(tries)]
    node(name, phase, message, "Retry", children)


node("", "Running", kind="DAG")
node("done", "Succeeded")
node("busy", "Running")
node("item(0:a b 5s)", "Pending", NO_ROOM)
node("typo", "Pending", f"ErrImagePull: {not_found(IMAGE)}")
node("quota", "Pending", QUOTA)
node("loud", "Failed", LOUD)
node("store", "Error", STORE_DOWN)
node("ended", "Failed", "bide: config-missing: it has no secret. Create it.")
node("skipped", "Skipped", "when 'a == b' evaluated false", "Skipped")
node("approve", "Running", kind="Suspend")
retried("recovered", "Succeeded", "", ("Error", "pod deleted"), ("Succeeded",))
retried("once", "Running", "Backoff for 5 seconds", ("Error", "pod deleted"))
retried(
    "spent",
    "Failed",
    "No more retries left",
    *[("Error", "pod deleted")] * 10,
    ("Failed", "main: OOMKilled (exit code 137)"),
)

WORKFLOW = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "metadata": {"name": "run"},
    "spec": {"entrypoint": "all", "templates": [{"name": "work", "container": {"image": IMAGE}}]},
    "status": {"phase": "Running", "startedAt": stamp(T0), "nodes": NODES},
}
STEPS = {
    "done": "succeeded",
    "busy": "running",
    "item(0:a b 5s)": "cluster-busy",
    "typo": "image-missing",
    "quota": "quota-full",
    "loud": "exited",
    "store": "helper-disrupted",
    "ended": "config-missing",
    "approve": "suspended",
    "recovered": "succeeded",
    "once": "deleted",
    "spent": "out-of-memory",
}
