"""Nodes with no kubelet, and pods that ask things of them."""

import secrets
import time

from tests.builders import IMAGE, stamp

GPU = "nvidia.com/gpu"


def node(name, labels=None, taints=(), ready="True", since=0.0, **room):
    room = {"cpu": "4", "memory": "8Gi", "pods": "110"} | room
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": stamp(since)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "spec": {"taints": list(taints)},
        "status": {"capacity": room, "allocatable": room, "conditions": [condition]},
    }


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def container(name="main", always=False, **amounts):
    limits = {key: amount for key, amount in amounts.items() if "/" in key or "huge" in key}
    made = {"name": name, "image": IMAGE, "resources": {"requests": amounts, "limits": limits}}
    return made | ({"restartPolicy": "Always"} if always else {})


def asks(**amounts):
    return {"containers": [container(**amounts)]}


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def requires(*terms):
    """A term is a list of rules on labels, or else as Kubernetes writes it."""
    terms = [{"matchExpressions": each} if isinstance(each, list) else each for each in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


class Yard:
    """A test's own nodes in a shared cluster. Only the pods that `spec` makes can use them."""

    def __init__(self, api):
        self.api, self.name, self._made = api, f"yard-{secrets.token_hex(3)}", []

    def add(self, name, labels=None, taints=(), **more):
        fence = {"yard": self.name} | (labels or {}), [taint("yard"), *taints]
        self._made.append(name := f"{self.name}-{name}")
        self.api.create(node(name, *fence, **more))
        return name

    def spec(self, **spec):
        return (
            asks()
            | spec
            | {
                "nodeName": "",
                "nodeSelector": {"yard": self.name} | spec.get("nodeSelector", {}),
                "tolerations": [{"key": "yard"}, *spec.get("tolerations", ())],
            }
        )

    def set_ready(self, name, status, ago=0.0):
        """As the control plane does, which gives Unknown to a node that has stopped reporting."""
        times = {"lastTransitionTime": stamp(time.time() - ago)}
        times["lastHeartbeatTime"] = stamp(time.time())
        body = {"status": {"conditions": [{"type": "Ready", "status": status, **times}]}}
        self.api.patch("nodes", name, None, body, subresource="status")

    def clear(self):
        for name in self._made:
            if self.api.get("nodes", name):
                self.api.delete("nodes", name)
