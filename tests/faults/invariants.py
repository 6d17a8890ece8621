"""The four things that must hold through any fault, checked from an independent watch."""

from collections import Counter

from tests.lab.waiting import wait_for
from tests.serving import PodLog

IMAGE = "registry.example.com/app:1"


def manifest(task, seconds=1, **container):
    metadata = {"labels": {"task": task}, "annotations": {"sandbox.bide/run-time": f"{seconds}s"}}
    containers = [{"name": "main", "image": IMAGE} | container]
    return {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": containers}}


class Witness:
    """Watches a namespace, into which it puts bystanders: pods that bide must not touch."""

    def __init__(self, api, namespace):
        self._api, self._namespace = api, namespace
        self.log = PodLog(api, namespace)
        self._bystanders = [self._bystander(f"bystander-{number}") for number in range(3)]

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.log.__exit__(*details)

    def _bystander(self, name):
        pod = manifest("", seconds=36_000) | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"] |= {"name": name, "labels": {}}
        return self._api.create(pod, self._namespace)["metadata"]["uid"]

    def check(self, tasks, phases):
        """`tasks` were all to run once, and `phases` is what the Runner said of each."""
        assert phases == dict.fromkeys(tasks, "succeeded"), "a task was lost"

        def leftovers():
            return self._api.list("pods", self._namespace, labels="task")

        wait_for(lambda: not leftovers(), what=lambda: f"{len(leftovers())} pods to go", interval=1)
        wait_for(lambda: set(self.runs()) == set(tasks), 30, what="the watch to show every run")
        assert self.runs() == dict.fromkeys(tasks, 1), "a task ran twice"
        assert self.log.most_live(_task, terminating=True) == 1, "a task had two live pods"

        rest = self._api.list("pods", self._namespace)
        assert [pod["metadata"]["uid"] for pod in rest] == self._bystanders, "a wrong pod was ended"
        for pod in rest:
            assert (pod["metadata"].get("generation", 1), pod["status"]["phase"]) == (1, "Running")

    def runs(self):
        """For each task, how many of its pods have run."""
        ran = {
            (_task(pod), pod["metadata"]["uid"])
            for _, _, pod in self.log.changes[:]
            if pod["status"]["phase"] in ("Running", "Succeeded") and "labels" in pod["metadata"]
        }
        return Counter(task for task, _ in ran)


def _task(pod):
    return pod["metadata"].get("labels", {}).get("task") or pod["metadata"]["uid"]
