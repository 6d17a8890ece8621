"""One lab with both engines on their default settings, and three ways to run the same pods."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from tests.lab.argo import Argo
from tests.lab.flyte import Flyte
from tests.lab.images import image_root
from tests.runner.helpers import Space

ROOT = Path(__file__).parents[2]
GROUP = "benchmark.bide/group"


@dataclass(frozen=True)
class Group:
    """A fan-out of pods that ask for `cpu` thousandths and sleep, or one task if `count` is 1."""

    name: str
    count: int
    cpu: int
    seconds: float

    @property
    def annotations(self):
        return {GROUP: self.name, "sandbox.bide/run-time": f"{self.seconds}s"}

    def container(self, image):
        resources = {"requests": {"cpu": f"{self.cpu}m"}}
        command = ["sleep", str(self.seconds)]
        return {"name": "main", "image": image, "command": command, "resources": resources}

    def pod(self, image, **container):
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [self.container(image) | container],
        }
        return {"metadata": {"annotations": self.annotations}, "spec": spec}


class Arena(Space):
    """A namespace with a quota of `cpu` thousandths, and what an independent watch saw in it."""

    def __init__(self, bench, name, cpu):
        super().__init__(bench.lab.api, name)
        self._bench = bench
        if cpu:
            free = {"type": "Container", "defaultRequest": {"cpu": "0"}}  # for Argo's helpers
            self.make("LimitRange", "free", spec={"limits": [free]})
            self.set_quota({"requests.cpu": f"{cpu}m"})
        self._count_creates()

    def block(self, name, cpu):
        manifest = Group("", 1, cpu, 3600).pod(self._bench.lab.busybox)
        manifest["metadata"]["name"] = name
        self.make("Pod", name, **manifest)

    def unblock(self, name):
        self.api.delete("pods", name, self.name, grace=0)

    def times(self, holds=lambda pod: True):
        """When each measured pod was first seen to be like this, with its group, in order."""
        seen = {}
        for at, _, pod in self.log.changes[:]:
            if (group := pod["metadata"].get("annotations", {}).get(GROUP)) and holds(pod):
                seen.setdefault(pod["metadata"]["uid"], (at, group))
        return list(seen.values())

    def ends(self):
        return self.times(lambda pod: pod["status"]["phase"] == "Succeeded")

    def span(self):
        return self.ends()[-1][0] - self.times()[0][0]

    def refusals(self):
        """Creates that made no pod, dry runs included."""
        metrics = self.api.request("GET", "/metrics").text
        counts = re.findall(rf'policy_check_total{{.*policy="{self.name}".*}} (\d+)', metrics)
        return sum(map(int, counts)) - len(self.times())

    def _count_creates(self):
        """The API server's metrics count what a policy audits, and it runs before any refusal."""
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": self.name}}
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        match = {
            "resourceRules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
        }
        check = {"expression": f"object.metadata.?annotations[?'{GROUP}'].orValue('') == ''"}
        policy = {"matchConstraints": match, "validations": [check]}
        binding = {"policyName": self.name, "validationActions": ["Audit"]}
        self.api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
        self.api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
        time.sleep(2)  # the server loads policies once a second


class Bench:
    def __init__(self, lab):
        self.lab = lab
        self._cleanup = contextlib.ExitStack()
        (lab.folder / "controllers.kubeconfig").symlink_to(lab.kubeconfig)
        argv = [sys.executable, "-P", Path(__file__).with_name("node.py"), lab.folder]
        lab.daemon("simulator", argv).wait_until((lab.folder / "simulator.ready").exists)
        self.use_node(real=True)

    @cached_property
    def argo(self):
        return Argo(self.lab)

    @cached_property
    def flyte(self):
        self.use_node(real=True)
        return Flyte(self.lab)

    @cached_property
    def _sleeper(self):
        """A task image that only sleeps, so that Python's start is not what gets measured."""
        with image_root() as root:
            (script := root / "bin/pyflyte-fast-execute").parent.mkdir(exist_ok=True)
            script.write_text('#!/bin/sh\nexec sleep "$NAP"\n')
            script.chmod(0o755)
            return self.lab.push_image("sleeper:1", root)

    def use_node(self, *, real):
        """Send new pods to the real kubelet, or to a simulated one that costs next to no CPU."""
        for node in self.lab.api.list("nodes"):
            closed = (node["metadata"]["name"] == self.lab.node) != real
            body = {"spec": {"unschedulable": closed}}
            self.lab.api.patch("nodes", node["metadata"]["name"], None, body)

    def arena(self, who, cpu):
        """A namespace that `who` can run in. Flyte's will do for Argo too."""
        name = self.flyte.namespace() if who == "Flyte" else self.lab.namespace()
        arena = self._cleanup.enter_context(Arena(self, name, cpu))
        self._cleanup.callback(self._empty, name)
        subject = {"kind": "ServiceAccount", "name": "default", "namespace": name}
        role = {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "cluster-admin",
        }
        arena.make(
            "RoleBinding", "steps", "rbac.authorization.k8s.io/v1", roleRef=role, subjects=[subject]
        )
        return arena

    def gate(self, *arenas):
        names = ",".join(arena.name for arena in arenas)
        argv = [sys.executable, "-m", "bide", "serve", "--gate", "-n", names]
        server = self.lab.daemon(f"gate-{arenas[0].name}", argv)
        self._cleanup.callback(server.process.terminate)
        server.wait_until(lambda: " serving " in server.tail())
        return server

    def run(self, who, arena, groups, **container):
        """Submit the groups side by side. Returns a function that tells how the run stands."""
        if who == "Argo":
            return self._on_argo(arena, groups)
        if who == "Flyte":
            return self._on_flyte(arena, groups)
        tasks = [(g.name, g.count, g.pod(self.lab.busybox, **container)) for g in groups]
        argv = [sys.executable, "-m", "benchmarks.quota.submit", arena.name, json.dumps(tasks)]
        process = self.lab.spawn(argv, cwd=ROOT, stdout=subprocess.PIPE)
        self._cleanup.callback(process.kill)
        if not process.stdout.readline():
            raise RuntimeError("the Runner has failed")
        return None

    def clear(self):
        self._cleanup.close()

    def _empty(self, namespace):
        api = self.lab.api
        for kind in filter(api.serves, ("workflows", "flyteworkflows")):
            for run in api.list(kind, namespace):
                with contextlib.suppress(OSError):
                    api.delete(kind, run["metadata"]["name"], namespace)
        api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods")

    def _on_argo(self, arena, groups):
        steps = [
            {"name": g.name, "template": g.name}
            | ({"withSequence": {"count": str(g.count)}} if g.count > 1 else {})
            for g in groups
        ]
        templates = [
            {
                "name": g.name,
                "metadata": {"annotations": g.annotations},
                "container": g.container(self.lab.busybox),
            }
            for g in groups
        ]
        spec = {"entrypoint": "all", "templates": [{"name": "all", "steps": [steps]}, *templates]}
        name = self.argo.submit(arena.name, {"spec": spec})

        def standing():
            status = self.argo.get(arena.name, name)["status"]
            said = [
                n.get("message", "") for n in status.get("nodes", {}).values() if n["type"] == "Pod"
            ]
            return status.get("phase", "").upper(), max(said, key=len, default="")

        return standing

    def _on_flyte(self, arena, groups):
        described = [asdict(group) | {"annotations": group.annotations} for group in groups]
        env = {"GROUPS": json.dumps(described).encode().hex()}
        # Flyte registers one shape for each name, and two runs may share a project.
        file = Path(tempfile.mkdtemp(dir=self.lab.folder), f"{groups[0].name}_naps.py")
        shutil.copy(Path(__file__).with_name("flyte") / "naps.py", file)
        run = self.flyte.run(file, "naps", namespace=arena.name, image=self._sleeper, env=env)
        return lambda: (run.phase(), run.error())
