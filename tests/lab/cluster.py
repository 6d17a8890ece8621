"""The lab: a cluster with a real kubelet, containerd and a registry. It starts with one node."""

import math
import os
import secrets
import shutil
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from bide.sandbox.programs import install_kubernetes
from tests.lab.api import Api, Json
from tests.lab.components import API_PORT, CNI_PLUGINS, Components, runtime_socket
from tests.lab.enclosure import Argv, Daemon, Enclosure
from tests.lab.images import BUSYBOX, REGISTRY, REGISTRY_PORT, Registry
from tests.lab.keeper import HOST, NODE
from tests.lab.servers import Counter, Listener, ThrottledRegistry, relay
from tests.lab.waiting import wait_for

DEBIAN_PACKAGES = {
    "busybox-static": "busybox",
    "containerd": "containerd",
    "containernetworking-plugins": str(CNI_PLUGINS / "bridge"),
    "docker-registry": "docker-registry",
    "iproute2": "ip",
    "iptables": "iptables",
    "openssl": "openssl",
    "runc": "runc",
}


class Lab(Enclosure):
    """A running cluster. Close it, or use it as a context manager.

    `kubelet` holds further fields of the KubeletConfiguration, such as `systemReserved`.
    """

    host = HOST
    node = NODE
    busybox = BUSYBOX
    wait_for = staticmethod(wait_for)

    @staticmethod
    def missing() -> str | None:
        """Why no lab can run here, if that is so."""
        if os.geteuid() != 0:
            return "a real kubelet needs root"
        absent = [name for name, program in DEBIAN_PACKAGES.items() if not shutil.which(program)]
        return f"a real kubelet needs the Debian packages {' '.join(absent)}" if absent else None

    def __init__(
        self,
        *,
        max_pods: int = 250,
        pull_qps: int = 5,
        pull_burst: int = 10,
        kubelet: Json | None = None,
    ) -> None:
        self.bin = install_kubernetes()
        self._listeners: list[Listener] = []
        self._further_nodes: list[str] = []
        self._adding_a_node = threading.Lock()
        super().__init__()
        limits = {"maxPods": max_pods, "registryPullQPS": pull_qps, "registryBurst": pull_burst}
        try:
            self._start(limits | (kubelet or {}))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        super().close()

    def namespace(self, prefix: str = "test") -> str:
        """Make a fresh namespace, ready for pods, and return its name."""
        return self.create_namespace(f"{prefix}-{secrets.token_hex(3)}")

    def create_namespace(self, name: str) -> str:
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        wait_for(
            lambda: (
                self.api.get("serviceaccounts", "default", name)
                and self.api.get("configmaps", "kube-root-ca.crt", name)
            ),
            what=f"the service account of {name}",
        )
        return name

    def add_node(
        self, name: str, labels: Mapping[str, str] | None = None, *, rejects: bool = False
    ) -> list[Json]:
        """Start a further kubelet with a runtime of its own, unless that has been done.

        Only a pod with the tolerations that this returns can go there. With `rejects`, the kubelet
        turns every pod away, as it finds too few inodes free on its disk.
        """
        taints = [name, *["node.kubernetes.io/disk-pressure"] * rejects]
        with self._adding_a_node:
            if name not in self._further_nodes:
                self._further_nodes.append(name)
                self._start_node(name, taints, rejects)
                self.api.patch("nodes", name, None, {"metadata": {"labels": dict(labels or {})}})
        return [{"key": key, "operator": "Exists"} for key in taints]

    def pod(self, namespace: str, script: str, *, image: str = BUSYBOX, **spec: object) -> str:
        """Create a pod that runs a shell script once, and return its name."""
        container = {"name": "main", "image": image, "command": ["sh", "-c", script]}
        basics = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": "pod-"},
            "spec": basics | {"containers": [container]} | spec,
        }
        return self.api.create(pod, namespace)["metadata"]["name"]

    def wait_for_pod(self, namespace: str, name: str, *phases: str, timeout: float = 120) -> Json:
        """Return the pod once it is in one of the phases: by default, once it has ended."""
        phases = phases or ("Succeeded", "Failed")

        def arrived() -> Json | None:
            pod = self.api.get("pods", name, namespace)
            return pod if pod and pod["status"]["phase"] in phases else None

        def account() -> str:
            events = "\n".join(event["message"] for event in self.api.events(namespace, name))
            return f"pod {name} to be {' or '.join(phases)}:\n{events}"

        return wait_for(arrived, timeout, what=account)

    def push_image(self, name: str, *layers: Path, **settings: object) -> str:
        """Push folders, on top of busybox, as `repository:tag`. See `Registry.push`."""
        return self.registry.push(name, *layers, **settings)

    def uncached_image(self, source: str | None = None) -> str:
        """A new name for a lab image (by default busybox), which the node has to pull."""
        return self.registry.uncached(source)

    def missing_image(self) -> str:
        """A tag that does not exist, in a repository that does."""
        return f"{REGISTRY}/busybox:typo-{secrets.token_hex(3)}"

    def throttled_registry(
        self, seconds: float = math.inf, *, status: int = 429
    ) -> ThrottledRegistry:
        """A registry on a port of its own that refuses for that long, or until it is opened."""
        return ThrottledRegistry(self._serve_inside, self.registry, seconds, status)

    def counter(self) -> Counter:
        return Counter(self._serve_inside)

    def listen(self, handle: Callable[..., object], host: str = HOST) -> Listener:
        """Serve a port, by default one that pods reach at `host`, until the lab closes."""
        return self._serve_inside(host, handle)

    def forward(self, port: int) -> int:
        """Make a port of the lab reachable on the machine's loopback, and return the port there."""
        return self._forward(port).port

    def stop_api_server(self) -> None:
        """Kill the API server. Connections break, and new ones are refused, inside and out."""
        self._api_door.pause()
        self._api_server.stop()

    def start_api_server(self, **options: object) -> None:
        """`options` are further flags, with underscores for hyphens."""
        self._api_server = self._launch(self._components.api_server(**options))
        self._api_server.wait_until(lambda: self.is_listening(API_PORT))
        self._api_door.resume()
        self._api_server.wait_until(lambda: self.api.request("GET", "/readyz"))

    def _start(self, kubelet: Json) -> None:
        # Our Python comes first, then the pinned Kubernetes, then whatever the machine has.
        self.env["PATH"] = self.env["PATH"].replace(":", f":{self.bin}:", 1)
        parts = self._components = Components(self)
        self._api_door = self._forward(API_PORT)
        self._api_door.pause()
        self.api = Api(f"https://127.0.0.1:{self._api_door.port}", parts.token, parts.certificate)
        # One path serves both sides: inside, it shows the file that names the server's own port.
        self.kubeconfig = parts.kubeconfig("kubeconfig", self._api_door.port)
        self.run(["mount", "--bind", parts.inner_kubeconfig, self.kubeconfig])
        self.env["KUBECONFIG"] = str(self.kubeconfig)

        self._launch(parts.etcd())
        registry = self._launch(parts.registry())
        runtime = self._launch(parts.containerd())
        self.start_api_server()
        manager = self._launch(parts.controller_manager())
        self._launch(parts.scheduler())
        runtime.wait_until(Path(f"/proc/{self.pid}/root{runtime_socket()}").exists)
        node = self._launch(parts.kubelet(kubelet))

        registry.wait_until(lambda: self.is_listening(REGISTRY_PORT))
        self.registry = Registry(f"http://127.0.0.1:{self.forward(REGISTRY_PORT)}")
        self.registry.push_basics()
        manager.wait_until(lambda: self.api.get("serviceaccounts", "default", "default"))
        node.wait_until(self._node_takes_pods)

    def _start_node(self, name: str, taints: list[str], rejects: bool) -> None:
        number, parts = len(self._further_nodes), self._components
        runtime = self.daemon(f"containerd-{name}", parts.containerd(number))
        runtime.wait_until(Path(f"/proc/{self.pid}/root{runtime_socket(number)}").exists)
        settings: Json = {"registerWithTaints": [{"key": name, "effect": "NoSchedule"}]}
        if rejects:
            settings["evictionHard"] = {"nodefs.inodesFree": "1P"}
        own = {"hostname_override": name, "root_dir": f"/var/lib/kubelet/{name}"}
        kubelet = self.daemon(f"kubelet-{name}", parts.kubelet(settings, number, **own))

        def has_its_taints() -> bool:
            node = self.api.get("nodes", name)  # it is born with the taint `not-ready`
            return node is not None and {x["key"] for x in node["spec"]["taints"]} == set(taints)

        kubelet.wait_until(has_its_taints)

    def _launch(self, argv: Argv) -> Daemon:
        return self.daemon(str(argv[0]), argv)

    def _node_takes_pods(self) -> bool:
        node = self.api.get("nodes", NODE)
        return node is not None and not node["spec"].get("taints")

    def _forward(self, port: int) -> Listener:
        self._listeners.append(
            listener := Listener(socket.socket, "127.0.0.1", relay(lambda: self.connect(port)))
        )
        return listener

    def _serve_inside(self, host: str, handle: Callable[..., object]) -> Listener:
        self._listeners.append(listener := Listener(self.socket, host, handle))
        return listener
