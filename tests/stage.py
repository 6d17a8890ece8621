"""A namespace on a real API server, where the test plays the engine and the kubelet."""

import json
import secrets
import time
import uuid

from tests.builders import IMAGE, not_found, stamp, waiting
from tests.lab.waiting import wait_for
from tests.serving import bide_events, mark

MISSING = waiting("ErrImagePull", not_found(IMAGE))
THROTTLED = waiting("ErrImagePull", "pull QPS exceeded")
OWNERS = {
    "argo": ("argoproj.io/v1alpha1", "Workflow"),
    "flyte": ("flyte.lyft.com/v1alpha1", "flyteworkflow"),
    "ray": ("ray.io/v1", "RayCluster"),
    "job": ("example.com/v1", "Job"),
}


class Stage:
    """The owners' kinds are not installed, so the garbage collector leaves their pods alone."""

    def __init__(self, api, name=None):
        self.api = api
        self.name = name or f"s{secrets.token_hex(4)}"
        self.run = str(uuid.uuid4())
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        wait_for(lambda: api.get("serviceaccounts", "default", self.name), interval=0.05)

    def pod(
        self,
        name,
        *statuses,
        engine="argo",
        run=None,
        policy=None,
        meta=None,
        unready_for=0,
        **spec,
    ):
        """Create a bound pod, and report these containers' statuses."""
        version, kind = OWNERS[engine]
        owner = {
            "apiVersion": version,
            "kind": kind,
            "name": "run",
            "uid": run or self.run,
            "controller": True,
        }
        metadata = {"name": name, "ownerReferences": [owner]} | (meta or {})
        if policy:
            text = policy if isinstance(policy, str) else json.dumps({"version": 1} | policy)
            metadata["annotations"] = {"bide/policy": text}
        names = [status["name"] for status in statuses] or ["main"]
        basics = {
            "nodeName": "node1",
            "restartPolicy": "Never",
            "containers": [{"name": each, "image": IMAGE} for each in names],
        }
        made = self.api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": basics | spec},
            self.name,
        )
        if statuses:
            unready = {
                "type": "Ready",
                "status": "False",
                "lastTransitionTime": stamp(time.time() - unready_for),
            }
            self.report(name, *statuses, conditions=[unready])
        return made["metadata"]["uid"]

    def report(self, name, *statuses, **status):
        if statuses:
            status["containerStatuses"] = list(statuses)
        self.api.patch("pods", name, self.name, {"status": status}, subresource="status")

    def get(self, name):
        return self.api.get("pods", name, self.name)

    def is_ended(self, name):
        return self.get(name)["spec"].get("activeDeadlineSeconds") == 1

    def is_going(self, name):
        pod = self.get(name)
        return pod is None or "deletionTimestamp" in pod["metadata"]

    def marked(self, name):
        return wait_for(lambda: mark(self.get(name)), 30, interval=0.05)

    def events(self, reason=None, pod=None):
        found = bide_events(self.api, self.name, reason)
        return [event for event in found if pod in (None, event["involvedObject"]["name"])]

    def event(self, reason, pod):
        return wait_for(lambda: self.events(reason, pod), 30, what=f"{reason} on {pod}")[0]

    def settle(self):
        """Return once the server has dealt with all that came before."""
        name = f"last-{secrets.token_hex(3)}"
        self.pod(name, THROTTLED)
        self.event("BideWait", name)
        time.sleep(0.3)
