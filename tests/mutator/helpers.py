"""Ways to ask the Mutator through a real API server, and to read what it did."""

import contextlib
import json

from tests.argo.helpers import call, pod, steps, workflow
from tests.lab.argo import CONFIG_MAP, HOME, definition
from tests.lab.waiting import wait_for
from tests.serving import BIDE
from tests.stage import Stage

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def note(stored):
    return json.loads(stored["metadata"].get("annotations", {}).get("bide/mutated", "null"))


def dry_run(api, namespace, manifest):
    """The object as it would be stored."""
    root = "/api/v1" if manifest["kind"] == "Pod" else f"/apis/{manifest['apiVersion']}"
    path = f"{root}/namespaces/{namespace}/{manifest['kind'].lower()}s"
    return api.request("POST", path, json=manifest, params={"dryRun": "All"}).json()


def define_argo(api):
    """Give a cluster that has no Argo its kinds of workflow, and its controller's namespace."""
    kinds = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate")
    for kind in kinds:
        api.create(definition(kind))
    wait_for(lambda: all(map(api.serves, kinds)))
    Stage(api, HOME)


def configure(api, config):
    """Give Argo's controller these settings, or with None take its ConfigMap away."""
    if api.get("configmaps", CONFIG_MAP, HOME):
        api.delete("configmaps", CONFIG_MAP, HOME)
    if config is not None:
        data = {key: json.dumps(value, indent=1) for key, value in config.items()}
        api.create({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}, HOME)


def reference(name="library", **spec):
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "test"}}
    return head | {"spec": {"workflowTemplateRef": {"name": name}, **spec}}


def refer(name, template=None, library="library", **scope):
    return {"name": name, "templateRef": {"name": library, "template": template or name, **scope}}


def wide(count, script="true"):
    names = [f"t{number}" for number in range(count)]
    return workflow(steps("main", [*map(call, names)]), *(pod(name, script) for name in names))


def flyte_pod(name="e1-n0-0", metadata=None, spec=None, **container):
    """A native pod, as propeller makes one."""
    owner = {"apiVersion": "flyte.lyft.com/v1alpha1", "kind": "flyteworkflow", "name": "e1"}
    main = {
        "name": name,
        "image": "registry.example.com/team/app:latest",
        "args": ["pyflyte-fast-execute", "--dest-dir", ".", "--", "pyflyte-execute", "--inputs"],
        "env": [{"name": "FLYTE_ATTEMPT_NUMBER", "value": "0"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"execution-id": "e1", "node-id": "n0"},
            "ownerReferences": [owner | {"uid": "1-2-3", "controller": True}],
            **(metadata or {}),
        },
        "spec": {"restartPolicy": "Never", "containers": [main | container], **(spec or {})},
    }


@contextlib.contextmanager
def mutating(lab, *flags):
    """`bide serve -A --mutate` inside a lab, where its API server can call it."""
    daemon = lab.daemon("bide-mutator", [*BIDE, "serve", "-A", "--mutate", *flags])
    try:
        daemon.wait_until(lambda: " serving " in daemon.log.read_text())
        yield daemon
    finally:
        daemon.process.terminate()
        daemon.process.wait(60)
        log = daemon.log.read_text()
        daemon.log.unlink()
        print(log[-6000:])
    assert "Traceback" not in log and "lets an object through" not in log


def protect(api, namespace, mode="protect", policy=None):
    """Label the namespace, and wait until the Mutator follows."""
    annotations = {"bide/policy": policy and json.dumps(policy)}
    metadata = {"labels": {"bide/mode": mode}, "annotations": annotations}
    api.patch("namespaces", namespace, None, {"metadata": metadata})
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    probe = flyte_pod(spec={"securityContext": context}, securityContext=RESTRICTED)
    if api.list("resourcequotas", namespace) and not api.list("limitranges", namespace):
        probe["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "0"}}
    wait_for(
        lambda: bool(note(dry_run(api, namespace, probe))) == (mode == "protect"), interval=0.05
    )
    return namespace


def report(api, namespace, name, state):
    """Give bide's container this state, as a kubelet would."""
    statuses = [{"name": "bide-pull", "image": "app", "state": state["state"]}]
    body = {"status": {"initContainerStatuses": statuses}}
    api.patch("pods", name, namespace, body, subresource="status")
