"""The objects of one installation, in an order in which they can be applied."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bide.admission.registration import GROUP
from bide.deploy.confinement import confinement
from bide.deploy.roles import NAME, Json, labels, manifest, roles
from bide.deploy.terms import CLUSTER, FILES, Part, Port, Settings

GATE_SERVICE = f"{NAME}-gate"
METRICS_PORT = 9090


@dataclass(frozen=True)
class Installation:
    """The choices that `bide manifests` was given, from which every object is made."""

    home: str
    # False if the namespace is the user's, and so must be neither labelled nor deleted.
    owns_home: bool
    # None under `-A`.
    served: tuple[str, ...] | None
    image: str
    pull_secrets: Sequence[str]
    replicas: int
    memory: str
    gate: bool
    mutate: bool
    parts: Sequence[Part]
    settings: Sequence[Settings]

    @property
    def ports(self) -> list[Port]:
        return [port for each in self.settings for port in each.ports]

    @property
    def files(self) -> dict[str, str]:
        return {name: text for each in self.settings for name, text in each.files.items()}

    def make(self, version: str, kind: str, name: str = NAME, **fields: Any) -> Json:
        return manifest(version, kind, name, self.home, self.home, **fields)


def manifests(site: Installation) -> Iterator[Json]:
    home, ours = site.home, {"matchLabels": labels(site.home)}
    if site.owns_home:
        namespace = manifest("v1", "Namespace", home, "", home)
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
        yield namespace
    yield site.make("v1", "ServiceAccount")
    if site.served is None:
        yield from confinement(site.parts, home)
    yield from roles(site.parts, site.served or (CLUSTER,), home)
    if site.files:
        yield site.make("v1", "ConfigMap", data=site.files)
    # The server fills these in. Applying them again leaves what it wrote.
    if site.gate or site.mutate:
        yield site.make("v1", "Secret", f"{GATE_SERVICE}-tls")
    if site.gate:
        yield _webhook_configuration("Validating", home)
    if site.mutate:
        yield _webhook_configuration("Mutating", home)
    ingress = [_admitting(port) for port in site.ports]
    policy = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
    yield site.make("networking.k8s.io/v1", "NetworkPolicy", spec=policy)
    for port in site.ports:
        ports = [{"name": port.name, "port": port.number, "targetPort": port.name}]
        service = {"selector": labels(home), "ports": ports}
        yield site.make("v1", "Service", f"{NAME}-{port.name}", spec=service)
    budget = {"selector": ours, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    yield site.make("policy/v1", "PodDisruptionBudget", spec=budget)
    deployment = {
        "replicas": site.replicas,
        "selector": ours,
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": _pod_metadata(site), "spec": _pod(site)},
    }
    yield site.make("apps/v1", "Deployment", spec=deployment)


def _webhook_configuration(kind: str, home: str) -> Json:
    name = f"{GATE_SERVICE}.{home}"
    made = manifest(f"{GROUP}/v1", f"{kind}WebhookConfiguration", name, "", home)
    # AKS would otherwise add to each selector, which bide would undo, and so on for ever.
    made["metadata"]["annotations"] = {"admissions.enforcer/disabled": "true"}
    return made


def _admitting(port: Port) -> Json:
    return {"ports": [{"port": port.number}], **({"from": port.callers} if port.callers else {})}


def _pod_metadata(site: Installation) -> Json:
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": str(METRICS_PORT)}
    if site.files:  # The server reads them once, so a change must replace its pods.
        whole = "".join(name + text for name, text in sorted(site.files.items()))
        digest = hashlib.sha256(whole.encode()).hexdigest()
        annotations["bide/files"] = f"sha256:{digest[:16]}"
    return {"labels": labels(site.home), "annotations": annotations}


def _pod(site: Installation) -> Json:
    # By mount point. The webhooks' key passes through a temporary file, which stays off the disk.
    volumes = {"/tmp": {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}}
    if site.files:
        volumes[FILES] = {"name": "files", "configMap": {"name": NAME}}
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        # So that a cluster with one usable node takes both, and old pods do not count.
        "nodeTaintsPolicy": "Honor",
        "matchLabelKeys": ["pod-template-hash"],
        "labelSelector": {"matchLabels": labels(site.home)},
    }
    secrets = [{"name": name} for name in site.pull_secrets]
    return {
        "serviceAccountName": NAME,
        **({"imagePullSecrets": secrets} if secrets else {}),
        "enableServiceLinks": False,
        "securityContext": {
            # The image names a user by number. OpenShift gives its own, and refuses any other.
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [spread],
        "containers": [_container(site, volumes)],
        "volumes": list(volumes.values()),
    }


def _container(site: Installation, volumes: Mapping[str, Json]) -> Json:
    # The kubelet expands `$(NAME)`, and reads `$$` as `$`.
    flags = [flag.replace("$", "$$") for each in site.settings for flag in each.flags]
    if site.gate or site.mutate:
        flags.append("--gate-address=$(POD_IP)")
    return {
        "name": NAME,
        "image": site.image,
        "command": [NAME, "serve"],
        "args": flags,
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": port.name, "containerPort": port.number} for port in site.ports],
        "startupProbe": _probe("/healthz", every=2, failures=150),
        "livenessProbe": _probe("/healthz", every=10, failures=6),
        "readinessProbe": _probe("/readyz", every=3, failures=5),
        # Callers learn that a pod is going a moment after it does.
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
        "resources": {
            "requests": {"cpu": "100m", "memory": site.memory},
            "limits": {"cpu": "1", "memory": site.memory},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": v["name"], "mountPath": path} for path, v in volumes.items()],
    }


def _probe(path: str, *, every: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": every,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
