"""Argo's real workflow controller, running in a lab."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import yaml

from tests.lab import s3
from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.lab.components import flags
from tests.lab.images import image_root, place

GROUP = "argoproj.io"
KINDS = (
    "Workflow",
    "WorkflowTemplate",
    "ClusterWorkflowTemplate",
    "CronWorkflow",
    "WorkflowTaskResult",
    "WorkflowTaskSet",
    "WorkflowArtifactGCTask",
    "WorkflowEventBinding",
)
WITH_STATUS = {"WorkflowTaskSet", "WorkflowArtifactGCTask"}
HOME = "argo"  # The controller's own namespace.
CONFIG_MAP = "workflow-controller-configmap"
CLI = "argo-cli==4.0.4"
ENDED = ("Succeeded", "Failed", "Error")


def definition(
    kind: str, group: str = GROUP, name: str = "v1alpha1", *, has_status: bool = False
) -> Json:
    """A custom resource definition that accepts any fields."""
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": name,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything},
        "subresources": {"status": {}} if has_status or kind in WITH_STATUS else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Cluster" if kind.startswith("Cluster") else "Namespaced",
            "versions": [version],
        },
    }


def full_definitions() -> Path | None:
    """The folder of Argo's own definitions with their schemas, `manifests/base/crds/full`."""
    return Path(folder) if (folder := os.environ.get("BIDE_ARGO_CRDS")) else None


class Argo:
    """The controller, watching every namespace. Its ports are fixed, so a lab can hold only one.

    `env` is its environment, such as `DEFAULT_REQUEUE_TIME`, and `config` its ConfigMap's keys.
    With `definitions`, those in that folder are installed, and not ones that accept any field.
    """

    @staticmethod
    def missing() -> str | None:
        absent = [name for name in ("workflow-controller", "argoexec") if not shutil.which(name)]
        return f"Argo's {' and '.join(absent)} must be on PATH" if absent else None

    def __init__(
        self,
        lab: Lab,
        *,
        env: Mapping[str, str] | None = None,
        config: Json | None = None,
        definitions: Path | None = None,
    ) -> None:
        if lab.api.get("namespaces", HOME):
            raise RuntimeError("this lab already has an Argo controller: restart that one")
        self.lab = lab
        for kind in KINDS:
            file = definitions and definitions / f"{GROUP}_{kind.lower()}s.yaml"
            lab.api.create(
                yaml.load(file.read_bytes(), yaml.CSafeLoader) if file else definition(kind)
            )
        lab.create_namespace(HOME)
        self.executor_image = self._push_executor()
        lab.wait_for(lambda: all(map(lab.api.serves, KINDS)), what="Argo's resources")
        self.start(env=env, config=config)

    def start(self, *, env: Mapping[str, str] | None = None, config: Json | None = None) -> None:
        # The usual port for metrics, 9090, is also that of a Flyte connector.
        settings = {"metricsConfig": {"port": 9190}} | (config or {})
        if self.lab.api.get("configmaps", CONFIG_MAP, HOME):
            self.lab.api.delete("configmaps", CONFIG_MAP, HOME)
        data = {"config": json.dumps(settings)}
        self._create(HOME, "v1", "ConfigMap", CONFIG_MAP, data=data)
        argv = flags("workflow-controller", namespace=HOME, executor_image=self.executor_image)
        env = {"LEADER_ELECTION_DISABLE": "true", **(env or {})}
        self.controller = self.lab.daemon("workflow-controller", argv, env=env)
        self.controller.wait_until(lambda: self.lab.is_listening(6060))

    def stop(self) -> None:
        self.controller.stop()

    def restart(self, *, env: Mapping[str, str] | None = None, config: Json | None = None) -> None:
        """Start again with these settings: with none, the defaults."""
        self.stop()
        self.start(env=env, config=config)

    def namespace(self, *, artifacts: bool = False) -> str:
        """A fresh namespace whose default service account can run steps and resource templates."""
        namespace = self.let_steps_run(self.lab.namespace("argo"))
        if artifacts:
            self._add_artifact_repository(namespace)
        return namespace

    def let_steps_run(self, namespace: str) -> str:
        rbac = "rbac.authorization.k8s.io"
        rules = [{"apiGroups": ["", "apps", "batch", GROUP], "resources": ["*"], "verbs": ["*"]}]
        self._create(namespace, f"{rbac}/v1", "Role", "executor", rules=rules)
        self._create(
            namespace,
            f"{rbac}/v1",
            "RoleBinding",
            "executor",
            roleRef={"apiGroup": rbac, "kind": "Role", "name": "executor"},
            subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
        )
        return namespace

    def submit(self, namespace: str, manifest: Json) -> str:
        """Create a Workflow, or one of Argo's other kinds, and return its name."""
        basics = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Workflow"}
        metadata = {"generateName": "test-", **manifest.get("metadata", {}), "namespace": namespace}
        return self.lab.api.create(basics | manifest | {"metadata": metadata})["metadata"]["name"]

    def get(self, namespace: str, name: str) -> Json:
        """The workflow, whose `status` is empty until the controller has seen it."""
        workflow = self.lab.api.get("workflows", name, namespace)
        if workflow is None:
            raise LookupError(f"there is no workflow {name} in {namespace}")
        return {"status": {}} | workflow

    def wait(self, namespace: str, name: str, timeout: float = 600) -> Json:
        """Return the workflow once it has ended, well or not."""

        def ended() -> Json | None:
            workflow = self.get(namespace, name)
            return workflow if workflow["status"].get("phase") in ENDED else None

        def account() -> str:
            nodes = self.get(namespace, name)["status"].get("nodes", {}).values()
            lines = (f"{n['displayName']}: {n.get('phase')} {n.get('message', '')}" for n in nodes)
            return "\n".join([f"workflow {name} to end:", *lines])

        return self.lab.wait_for(ended, timeout, what=account, interval=0.5)

    def pods(self, namespace: str, name: str) -> list[Json]:
        return self.lab.api.list("pods", namespace, labels=f"workflows.{GROUP}/workflow={name}")

    def _create(self, namespace: str, version: str, kind: str, name: str, **fields: object) -> None:
        head = {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
        self.lab.api.create(head | fields, namespace)

    def _push_executor(self) -> str:
        with image_root() as root:
            place(shutil.which("argoexec"), root / "bin/argoexec")
            place(self.lab.bin / "kubectl", root / "bin/kubectl")
            (root / "etc").mkdir()
            (root / "etc/mime.types").write_text("application/json json\ntext/plain txt log\n")
            return self.lab.push_image("argoexec:1", root, entrypoint=["argoexec"], cmd=[])

    def _add_artifact_repository(self, namespace: str) -> None:
        s3.ensure_s3(self.lab)
        keys = {"access": s3.ACCESS_KEY, "secret": s3.SECRET_KEY}
        self._create(namespace, "v1", "Secret", "s3", stringData=keys)
        repository = {
            "endpoint": s3.ADDRESS,
            "bucket": s3.BUCKET,
            "region": s3.REGION,
            "insecure": True,
            "accessKeySecret": {"name": "s3", "key": "access"},
            "secretKeySecret": {"name": "s3", "key": "secret"},
        }
        name = "artifact-repositories"
        default = {f"workflows.{GROUP}/default-artifact-repository": "lab"}
        self._create(
            namespace,
            "v1",
            "ConfigMap",
            name,
            metadata={"name": name, "annotations": default},
            data={"lab": json.dumps({"s3": repository})},
        )
