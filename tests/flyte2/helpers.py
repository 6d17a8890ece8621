"""TaskActions and their pods, as Flyte 2's backend makes them, on a real API server."""

import json

from tests.lab.api import ApiError
from tests.lab.waiting import wait_for
from tests.runner.helpers import Space


def is_stand_in(pod):
    return bool(pod) and "bide/stand-in" in pod["metadata"].get("annotations", {})


def place_of(pod):
    return "".join(each.get("message", "") for each in pod["status"].get("conditions", ()))


class Executor(Space):
    """A namespace in which the test plays the backend. An action `r-1` is of the run `r`."""

    def action(self, name, parent=None, **fields):
        run, owners = name.partition("-")[0], [self._reference(parent)] if parent else []
        labels = {"flyte.org/run": run, "flyte.org/is-root": json.dumps(not parent)}
        metadata = {"name": name, "labels": labels, "ownerReferences": owners}
        spec = {"actionName": name.partition("-")[2], "taskType": "python", **fields}
        head = {"apiVersion": "flyte.org/v1", "kind": "TaskAction"}
        return self.api.create(head | {"metadata": metadata, "spec": spec}, self.name)

    def manifest(self, action, cpu="1", attempt=1, task="leaf", spec=None, **container):
        name, stored = f"{action}-{attempt - 1}", self.api.get("taskactions", action, self.name)
        stored = stored or self.action(action)
        labels = stored["metadata"]["labels"] | {"attempt": str(attempt), "task-name": task}
        main = {"name": name, "image": "app:1", "args": ["a0", "--inputs", "in.pb"]}
        main["resources"] = {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}
        metadata = {"name": name, "labels": labels, "annotations": {"primary_container_name": name}}
        metadata["ownerReferences"] = [self._reference(action) | {"controller": True}]
        basics = {"restartPolicy": "Never", "containers": [main | container], **(spec or {})}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": basics}

    def create(self, action, **options):
        """The pod as it is stored, or the Status that refuses it."""
        try:
            return self.api.create(self.manifest(action, **options), self.name)
        except ApiError as error:
            return error.status

    def get(self, action, attempt=1):
        return self.api.get("pods", f"{action}-{attempt - 1}", self.name)

    def gone(self, action):
        wait_for(lambda: not self.get(action), 30, interval=0.05)

    def remake(self, action, **options):
        """Wait until the pod has gone, and ask for it until there is an answer."""
        self.gone(action)
        return wait_for(lambda: (x := self.create(action, **options)).get("code") != 409 and x, 30)

    def report(self, action, **status):
        self.api.patch("pods", f"{action}-0", self.name, {"status": status}, subresource="status")

    def end_action(self, name, kind="Failed", message="", **status):
        condition = {"type": kind, "status": "True", "message": message}
        body = {"status": {"conditions": [condition], **status}}
        self.api.patch("taskactions", name, self.name, body, subresource="status")
        labels = {"flyte.org/termination-status": "terminated"}
        self.api.patch("taskactions", name, self.name, {"metadata": {"labels": labels}})

    def fill(self, hard, cpu="1"):
        """Set a quota, of which somebody else's pod holds this much."""
        self.set_quota(hard)
        container = {"name": "main", "image": "app:1", "resources": {"limits": {"cpu": cpu}}}
        self.make("Pod", "other", spec={"restartPolicy": "Never", "containers": [container]})

    def free(self, name="other"):
        self.api.delete("pods", name, self.name, grace=0)

    def _reference(self, action):
        uid = self.api.get("taskactions", action, self.name)["metadata"]["uid"]
        return {"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": action, "uid": uid}
