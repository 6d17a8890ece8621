"""`bide serve` as a user runs it, and an independent record of what happens to pods."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime

from tests.lab.waiting import wait_for

BIDE = [sys.executable, "-m", "bide"]


class Serve:
    """A server process, with `-A` if it is given no namespace. Entering waits until it serves."""

    def __init__(self, kubeconfig, *namespaces, flags=(), env=None, patience=60):
        where = ["-n", ",".join(namespaces)] if namespaces else ["-A"]
        self._argv = [*BIDE, "serve", f"--kubeconfig={kubeconfig}", *where, *flags]
        self._env, self._patience = env, patience
        self.lines = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        alive = self.process.poll() is None
        self.process.terminate()
        code = self.process.wait(30)
        self._reader.join()
        print(self.log[-20_000:])
        assert "Traceback" not in self.log
        assert code == 0 or not alive

    @property
    def log(self):
        return "".join(self.lines)

    def start(self):
        before = len(self.lines)
        self.process = subprocess.Popen(
            self._argv, stderr=subprocess.PIPE, text=True, env=self._env
        )
        self._reader = threading.Thread(target=self._read, args=[self.process.stderr])
        self._reader.start()

        def ready():
            assert self.process.poll() is None, self.log
            return any(" serving " in x or " observing " in x for x in self.lines[before:])

        try:
            wait_for(
                ready,
                self._patience,
                what=lambda: f"bide serve to start: {self.log}",
                interval=0.05,
            )
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def _read(self, stream):
        with stream:
            for line in stream:
                self.lines.append(line)


def has_exited(pod):
    """Whether all its containers have. The pod's phase says so only seconds later."""
    states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
    return bool(states) and all("terminated" in state for state in states)


class PodLog:
    """Every change to a namespace's pods from now on, as (time, type, pod)."""

    def __init__(self, api, namespace):
        self.changes = []
        self._api = api
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._live = {}
        self._closed = False
        self._list()
        threading.Thread(target=self._follow, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True

    def _follow(self):
        while not self._closed:
            with contextlib.suppress(OSError, ValueError):
                self._watch() if self._version else self._list()
            time.sleep(0.02)

    def _list(self):
        page = self._api.request("GET", self._path).json()
        for uid in self._live.keys() - {pod["metadata"]["uid"] for pod in page["items"]}:
            self._note("DELETED", self._live[uid])
        for pod in page["items"]:
            self._note("MODIFIED", pod)
        self._version = page["metadata"]["resourceVersion"]

    def _watch(self):
        query = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": 10}
        with self._api.request("GET", self._path, params=query, stream=True) as reply:
            for change in map(json.loads, reply.iter_lines(chunk_size=None)):
                if change["type"] == "ERROR":
                    self._version = None
                    return
                self._version = change["object"]["metadata"]["resourceVersion"]
                self._note(change["type"], change["object"])

    def _note(self, kind, pod):
        pod["metadata"].pop("managedFields", None)
        self._live[pod["metadata"]["uid"]] = pod
        if kind == "DELETED":
            del self._live[pod["metadata"]["uid"]]
        self.changes.append((time.time(), kind, pod))

    def pods(self):
        """The last state of each pod that there has been, oldest first."""
        return list({pod["metadata"]["uid"]: pod for _, _, pod in self.changes[:]}.values())

    def first(self, holds):
        """The time and state of the first change for which `holds(pod)` is true, or None."""
        return next(((at, pod) for at, _, pod in self.changes[:] if holds(pod)), None)

    def most_live(self, task_of, *, terminating=False, is_done=lambda pod: False):
        """The most pods that any one task had at once that had not ended, nor been told to.

        With `terminating`, one that has only been told to end counts too. `is_done` names more
        pods that do not count.
        """
        live, most = {}, 0
        for _, kind, pod in self.changes[:]:
            own = live.setdefault(task_of(pod), set())
            over = pod["status"]["phase"] in ("Succeeded", "Failed") or is_done(pod)
            told = "deletionTimestamp" in pod["metadata"] and not terminating
            if kind == "DELETED" or over or told:
                own.discard(pod["metadata"]["uid"])
            else:
                own.add(pod["metadata"]["uid"])
            most = max(most, len(own))
        return most


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def mark(pod):
    return json.loads(pod["metadata"].get("annotations", {}).get("bide/verdict", "{}"))


def bide_events(api, namespace, reason=None):
    found = api.list("events", namespace, fields="source=bide")
    return [event for event in found if reason in (None, event["reason"])]


def awaited_events(api, namespace, reason):
    """bide's Events of this reason, once there is one. An Event is written after the deed."""
    return wait_for(lambda: bide_events(api, namespace, reason), 30, what=f"an Event {reason}")


def seconds_between(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
