"""Pods for the sandbox's simulated nodes, and a namespace as an independent client sees it."""

import asyncio
import secrets
import time

from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import PodLog


def pod(run_time="0.2s", *, cpu=None, image="example.com/task:1", spec=None, **script):
    """`script` holds the sandbox's annotations, such as `exit_code="3"`."""
    script = {"run_time": run_time, **script}
    annotations = {f"sandbox.bide/{k.replace('_', '-')}": v for k, v in script.items()}
    container = {"name": "main", "image": image}
    if cpu:
        container["resources"] = {"requests": {"cpu": cpu}}
    return {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [container], **(spec or {})},
    }


async def until(holds, timeout=120):
    """The first true result of a function, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = holds()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, f"waited {timeout} s"
        await asyncio.sleep(0.05)


class Space:
    """A fresh namespace. `log` has every change to its pods."""

    def __init__(self, api, name=None):
        self.api, self.name = api, name or f"space-{secrets.token_hex(4)}"
        if not name:
            api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        wait_for(lambda: api.get("serviceaccounts", "default", self.name))
        self.log = PodLog(api, self.name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log.__exit__()

    def make(self, kind, name, version="v1", **fields):
        head = {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
        return self.api.create(head | fields, self.name)

    def set_quota(self, hard, name="q"):
        set_quota(self.api, self.name, hard, name)

    def used(self, name="q"):
        return self.api.get("resourcequotas", name, self.name)["status"]["used"]

    def pods(self):
        return self.api.list("pods", self.name)

    def foreign(self, name, run_time="forever", **options):
        manifest = pod(run_time, **options)
        manifest["metadata"]["name"] = name
        manifest["spec"].setdefault("restartPolicy", "Never")
        return self.make("Pod", name, **manifest)

    def created(self):
        """The name of each pod that there has been, in order."""
        return [each["metadata"]["name"] for each in self.log.pods()]

    def most_at_once(self):
        """The most pods that one attempt has had, that were neither finished nor gone."""
        live, most = {}, 0
        for _, kind, each in self.log.changes[:]:
            own = live.setdefault(each["metadata"].get("labels", {}).get("bide/attempt"), set())
            over = kind == "DELETED" or each["status"]["phase"] in ("Succeeded", "Failed")
            (own.discard if over else own.add)(each["metadata"]["uid"])
            most = max(most, len(own))
        return most

    async def emptied(self, timeout=120):
        def all_gone():
            last = {each["metadata"]["uid"]: kind for _, kind, each in self.log.changes[:]}
            return set(last.values()) <= {"DELETED"} and not self.pods()

        await until(all_gone, timeout)


async def in_phase(runner, attempt, phase, **fields):
    async def reached():
        now = await runner.get(attempt.namespace, attempt.name)
        wanted = now.phase == phase and all(getattr(now, k) == v for k, v in fields.items())
        assert wanted or not now.finished, now
        return wanted and now

    return await until(reached)


def codes(proxy, method, resource):
    """What the API server answered to each such call through the proxy."""
    return [c.code for c in proxy.calls if c.method == method and f"/{resource}" in c.path]
