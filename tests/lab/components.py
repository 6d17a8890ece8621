"""The command line and configuration of each program that makes up the cluster."""

import base64
import json
import secrets
from pathlib import Path

from tests.lab.api import Json
from tests.lab.enclosure import Argv, Enclosure
from tests.lab.images import PAUSE, REGISTRY_PORT
from tests.lab.keeper import HOST, MEMORY

API_PORT = 443
CNI_PLUGINS = Path("/usr/lib/cni")


def runtime_socket(number: int = 0) -> Path:
    return Path(f"/run/containerd{number or ''}/containerd.sock")


def flags(program: str, **values: object) -> list[str]:
    return [program, *(f"--{name.replace('_', '-')}={value}" for name, value in values.items())]


class Components:
    """Writes the files that each program needs into the lab's folder, and gives its arguments."""

    def __init__(self, box: Enclosure) -> None:
        self._box = box
        self.token = secrets.token_hex(16)
        self.certificate = box.folder / "server.crt"
        self._key = box.folder / "server.key"  # It signs service account tokens too.
        names = f"IP:127.0.0.1,IP:{HOST},DNS:localhost,DNS:kubernetes.default.svc"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
        files = ["-keyout", self._key, "-out", self.certificate]
        box.run([*request, "-addext", f"subjectAltName={names}", *files])
        self.inner_kubeconfig = self.kubeconfig("kubeconfig-inside", API_PORT)

    def kubeconfig(self, name: str, port: int) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        context = {"cluster": "lab", "user": "admin", "namespace": "default"}
        return self._json(
            name,
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "lab",
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": "admin", "user": {"token": self.token}}],
                "contexts": [{"name": "lab", "context": context}],
            },
        )

    def etcd(self) -> Argv:
        return flags("etcd", data_dir=f"{MEMORY}/etcd", log_level="warn")

    def api_server(self, **options: object) -> Argv:
        return flags(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            secure_port=API_PORT,
            advertise_address=HOST,
            # The range's first address is the node's, so pods reach the API with no kube-proxy.
            service_cluster_ip_range=HOST.removesuffix(".1") + ".0/24",
            tls_cert_file=self.certificate,
            tls_private_key_file=self._key,
            token_auth_file=self._box.write("tokens.csv", f"{self.token},admin,1,system:masters\n"),
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=self._key,
            service_account_signing_key_file=self._key,
            allow_privileged="true",
            # This etcd cannot serve streaming lists, and Argo's informers would only ever relist.
            feature_gates="WatchList=false",
            kubelet_preferred_address_types="InternalIP",
            **options,
        )

    def controller_manager(self) -> Argv:
        return self._controller(
            "kube-controller-manager",
            service_account_private_key_file=self._key,
            root_ca_file=self.certificate,
            flex_volume_plugin_dir=f"{MEMORY}/flex",
            kube_api_qps=200,
            kube_api_burst=400,
        )

    def scheduler(self) -> Argv:
        return self._controller("kube-scheduler")

    def registry(self) -> Argv:
        settings = {
            "version": "0.1",
            "log": {"level": "warn", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": f"{MEMORY}/registry"}},
            "http": {"addr": f"127.0.0.1:{REGISTRY_PORT}"},
        }
        return ["docker-registry", "serve", self._json("registry.yaml", settings)]

    def containerd(self, number: int = 0) -> Argv:
        """The runtime of the first node, or of a further one with this number."""
        addresses = {"type": "host-local", "subnet": f"198.18.{number * 32}.0/19"}
        bridge = {
            "type": "bridge",
            "bridge": f"pods{number or ''}",
            "isGateway": True,
            "ipam": addresses | {"routes": [{"dst": f"{HOST}/32"}]},
        }
        network = {"cniVersion": "1.0.0", "name": f"lab{number}", "plugins": [bridge]}
        settings = f"""
            version = 2
            root = "{MEMORY}/containerd{number or ""}"
            state = "{runtime_socket(number).parent}"
            grpc.address = "{runtime_socket(number)}"
            disabled_plugins = ["io.containerd.internal.v1.opt"]

            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            cni.bin_dir = "{CNI_PLUGINS}"
            cni.conf_dir = "{self._json(f"cni{number}/lab.conflist", network).parent}"
        """
        return flags("containerd", config=self._box.write(f"containerd{number}.toml", settings))

    def kubelet(self, overrides: Json, number: int = 0, **options: object) -> Argv:
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{runtime_socket(number)}",
            "port": 10250 + 100 * number,
            "healthzPort": 0,
            # A kubelet removes the logs of every pod that it does not know.
            "podLogsDir": f"/var/log/pods{number or ''}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "resolvConf": "",
            "volumePluginDir": f"{MEMORY}/flex",
            # Leave the machine as it is.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,
            # What else fills the machine must not evict a test's pods or images.
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            # CPU limits count for scheduling and quota, but do not slow a container down.
            "cpuCFSQuota": False,
        }
        config = self._json(f"kubelet{number}.yaml", settings | overrides)
        return flags(
            "kubelet", config=config, kubeconfig=self.inner_kubeconfig, node_ip=HOST, **options
        )

    def _controller(self, program: str, **values: object) -> Argv:
        alone = {"leader_elect": "false", "secure_port": 0}
        return flags(program, kubeconfig=self.inner_kubeconfig, **alone, **values)

    def _json(self, name: str, value: Json) -> Path:
        return self._box.write(name, json.dumps(value, indent=1))
