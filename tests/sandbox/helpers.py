"""A pod builder, a namespace that records its pods, and ways to see what is left running."""

import json
import secrets
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from bide.sandbox.api import BlockingApi


def eventually(probe, seconds=90):
    """The probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def kubectl(sandbox, *arguments, check=True):
    done = subprocess.run(
        ["kubectl", *arguments], env=sandbox.environ, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout + done.stderr


def patch(sandbox, space, change, *options):
    kubectl(sandbox, "patch", "-n", space.name, "pod", "p", "-p", json.dumps(change), *options)


def processes_with(marker):
    """The command lines, by pid, of live processes with `marker` in their folder or environment."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            traces = str((entry / "cwd").readlink()).encode() + (entry / "environ").read_bytes()
            if str(marker).encode() in traces:
                found[int(entry.name)] = (entry / "cmdline").read_bytes().decode().split("\0")
    return found


def container(name="main", image="app:1", **fields):
    return {"name": name, "image": image, **fields}


def state(pod, name="main"):
    """A container's state as one flat dict, with its kind under "is"."""
    status = pod["status"]
    for each in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        if each["name"] == name:
            ((kind, details),) = each["state"].items()
            return {"is": kind, "reason": "", **details}
    return {"is": "", "reason": ""}


class Space:
    """A new namespace, and every version of its pods that a watch has delivered."""

    def __init__(self, sandbox):
        self.name = f"t{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self._api = BlockingApi(sandbox.kubeconfig.parent)
        self._changes = []
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        eventually(lambda: self._api.call("GET", f"{self.path}/serviceaccounts/default")[0] == 200)
        version = self.call("GET", f"{self.path}/pods")["metadata"]["resourceVersion"]
        self._watch = subprocess.Popen(
            ["kubectl", "get", "--raw", f"{self.path}/pods?watch=true&resourceVersion={version}"],
            env=sandbox.environ,
            stdout=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._record)
        self._reader.start()

    def _record(self):
        for line in self._watch.stdout:
            with suppress(ValueError):  # the last line may be cut off
                self._changes.append(json.loads(line))

    def close(self):
        self._watch.kill()
        self._reader.join()
        self._watch.communicate()
        self._api.call("DELETE", f"{self.path}/pods")

    def call(self, method, path, body=None):
        code, reply = self._api.call(method, path, body)
        assert 200 <= code < 300, reply
        return json.loads(reply)

    def run(self, name="p", image="app:1", script=None, **spec):
        annotations = {f"sandbox.bide/{key}": value for key, value in (script or {}).items()}
        spec = {"restartPolicy": "Never", "containers": [container(image=image)], **spec}
        pod = {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        return self.call("POST", f"{self.path}/pods", pod)

    def evict(self, name="p"):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.call("POST", f"{self.path}/pods/{name}/eviction", eviction)

    def history(self, name="p", kind=None):
        return [
            change["object"]
            for change in list(self._changes)
            if change["object"]["metadata"].get("name") == name and kind in (None, change["type"])
        ]

    def until(self, holds, name="p"):
        """The first version of the pod for which `holds` is true."""
        return eventually(lambda: next(filter(holds, self.history(name)), None))

    def phase(self, phase, name="p"):
        return self.until(lambda pod: pod["status"]["phase"] == phase, name)

    def waiting(self, reason, name="p", container="main"):
        return self.until(lambda pod: state(pod, container)["reason"] == reason, name)

    def gone(self, name="p"):
        return eventually(lambda: self.history(name, "DELETED"))[0]

    def events(self, name="p"):
        query = f"fieldSelector=involvedObject.name={name},source=kubelet"
        return self.call("GET", f"{self.path}/events?{query}")["items"]
