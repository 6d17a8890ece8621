"""Running workflows on the real controller, and comparing what came of them."""

import json
import shlex
from collections import Counter

from tests.argo.helpers import hardened
from tests.lab.images import BUSYBOX


def with_images(value, image_for=lambda name: BUSYBOX):
    """The manifest with images that the lab has, and pods that stop promptly."""
    if isinstance(value, list):
        return [with_images(each, image_for) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: image_for(each)
        if key == "image" and _is_container(value)
        else with_images(each, image_for)
        for key, each in value.items()
    }


def _is_container(value):
    return bool(value.keys() & {"command", "args", "source"})


def submit_hardened(argo, namespace, manifest, policy=None):
    return argo.submit(namespace, hardened(with_images(manifest), policy)[0])


def pod_nodes(run, template=None):
    nodes = run["status"].get("nodes", {}).values()
    found = [n for n in nodes if n["type"] == "Pod" and template in (None, n.get("templateName"))]
    return sorted(found, key=lambda node: (node["startedAt"], node["name"]))


def values(holder):
    holder = holder or {}
    return {
        "parameters": {each["name"]: each.get("value") for each in holder.get("parameters", ())},
        "artifacts": sorted(each["name"] for each in holder.get("artifacts", ())),
        "result": holder.get("result"),
        "exitCode": holder.get("exitCode"),
    }


def outcome(run):
    """The workflow's phase and outputs, and every pod's template, phase, inputs and outputs."""
    pods = Counter(
        json.dumps(
            [
                node.get("templateName") or node.get("templateRef"),
                node["phase"],
                values(node.get("inputs")),
                values(node.get("outputs")),
            ],
            sort_keys=True,
        )
        for node in pod_nodes(run)
    )
    top = run["status"]["nodes"][run["metadata"]["name"]]
    return {
        "phase": run["status"]["phase"],
        "outputs": [values(run["status"].get("outputs")), values(top.get("outputs"))],
        "pods": dict(pods),
    }


class Pairs:
    """Runs each workflow as written and as hardened, a few pairs ahead of the tests that ask."""

    AHEAD = 6

    def __init__(self, argo, manifests):
        self.argo, self.manifests, self.started = argo, manifests, {}

    def outcomes(self, name):
        names = list(self.manifests)
        for each in names[names.index(name) :][: self.AHEAD]:
            if each not in self.started:
                manifest = self.manifests[each]
                self.started[each] = [self._start(manifest), self._start(hardened(manifest)[0])]
        return [outcome(self.argo.wait(*run, timeout=800)) for run in self.started[name]]

    def _start(self, manifest):
        namespace = self.argo.namespace(artifacts="artifacts" in json.dumps(manifest))
        return namespace, self.argo.submit(namespace, manifest | {"metadata": {"name": "run"}})


def selected(request, function, parameter):
    """The values of a parameter that this session will run a test with."""
    items = (item for item in request.session.items if getattr(item, "function", None) is function)
    return [item.callspec.params[parameter] for item in items]


def write(path, text):
    return f"printf %s {shlex.quote(text)} > {path}"
