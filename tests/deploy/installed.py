"""bide as pods in a lab, from the output of `bide manifests`."""

import http.client
import importlib.metadata
import json
from contextlib import closing
from functools import cache

from tests.deploy.helpers import kubectl, printed, total
from tests.lab.images import image_root
from tests.lab.task_image import push_task_image
from tests.lab.waiting import wait_for

HOME = "bide"
# As OpenShift gives: a user that the image does not know, in the root group.
ANY_USER = "1000680000:0"


@cache
def push_image(lab):
    """The lab has no base image to run the Dockerfile on. This one has the same packages."""
    [script] = importlib.metadata.distribution("bide").entry_points.select(name="bide")
    with image_root() as root:
        (launcher := root / "usr/bin/bide").parent.mkdir(parents=True)
        call = f"from {script.module} import {script.attr}\nraise SystemExit({script.attr}())\n"
        launcher.write_text(f"#!/usr/bin/python\n{call}")
        launcher.chmod(0o755)
        return lab.push_image("bide:1", root, base=push_task_image(lab), workdir="/", user=ANY_USER)


class Installed:
    """An installation in the namespace `home`. Entering applies it, and leaving deletes it."""

    def __init__(self, lab, *flags, home=HOME, replicas=2):
        self._lab, self._api, self._home, self._replicas = lab, lab.api, home, replicas
        self._basics = f"--image={push_image(lab)}", f"--replicas={replicas}"
        self.text = printed(*self._basics, *flags)

    def __enter__(self):
        kubectl(self._lab, "apply", text=self.text)
        return self

    def __exit__(self, *_):
        for pod in self.pods():
            print(self._api.logs(pod["metadata"]["name"], self._home)[-6000:])
        kubectl(self._lab, "delete", "--wait=false", "--ignore-not-found", text=self.text)

    def change(self, *flags):
        """Apply the manifests of other flags, and wait until only their pods are left."""
        old = {pod["metadata"]["uid"] for pod in self.pods()}
        self.text = printed(*self._basics, *flags)
        kubectl(self._lab, "apply", text=self.text)

        def old_ones_have_gone():
            return old.isdisjoint(
                pod["metadata"]["uid"] for pod in self._api.list("pods", self._home)
            )

        wait_for(old_ones_have_gone, 420, interval=1)
        self.await_ready()

    def pods(self):
        return [
            p
            for p in self._api.list("pods", self._home)
            if "deletionTimestamp" not in p["metadata"]
        ]

    def await_ready(self):
        def ready():
            statuses = [s for p in self.pods() for s in p["status"].get("containerStatuses", ())]
            assert not any(status["restartCount"] for status in statuses), statuses
            return [status["ready"] for status in statuses] == [True] * self._replicas

        def account():
            return "the replicas:\n" + "\n".join(e["message"] for e in self._api.events(self._home))

        wait_for(ready, 420, what=account, interval=1)

    def signal(self, pod, name):
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("//")[2]
        self._lab.run(["ctr", "-n", "k8s.io", "tasks", "kill", "-s", name, container])

    def address(self, service):
        spec = self._api.get("services", service, self._home)["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def scrape(self, pod):
        with closing(http.client.HTTPConnection("bide")) as connection:
            connection.sock = self._lab.connect(9090, pod["status"]["podIP"])
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def total(self, name, **labels):
        return sum(total(self.scrape(pod), name, **labels) for pod in self.pods())

    def log(self):
        texts = [self._api.logs(pod["metadata"]["name"], self._home) for pod in self.pods()]
        return [json.loads(line) for text in texts for line in text.splitlines()]
