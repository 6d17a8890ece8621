"""FlyteWorkflows, as far as the Watcher reads them. This needs no flytekit."""

GROUP = "flyte.lyft.com"
ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"flyteworkflows.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "flyteworkflow", "plural": "flyteworkflows"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": ANY_OBJECT},
            }
        ],
    },
}


def task_node(allowed=1, **fields):
    return {
        "kind": "task",
        **({"retry": {"minAttempts": allowed}} if allowed > 1 else {}),
        **fields,
    }


def execution(nodes):
    """Running task nodes, each given as its allowed attempts, past attempts and system failures."""
    statuses = {
        name: {"phase": 2, "attempts": attempts, "systemFailures": failures}
        for name, (_, attempts, failures) in nodes.items()
    }
    spec = {"nodes": {name: task_node(counts[0]) for name, counts in nodes.items()}}
    return {"spec": spec, "status": {"phase": 1, "nodeStatus": statuses}}
