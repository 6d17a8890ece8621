"""Flyte's real single binary, running in a lab."""

import importlib.util
import json
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.lab.flyte_backend import GRPC_PORT, HTTP_PORT, configuration, merged, postgres_of
from tests.lab.flyte_execution import DOMAIN, Admin, Execution
from tests.lab.s3 import ensure_s3
from tests.lab.task_image import push_task_image
from tests.lab.waiting import wait_for

_WEBHOOK, _WEBHOOK_PORT = "flyte-pod-webhook", 9443


class Flyte:
    """Admin, propeller and the catalog. Their ports are fixed, so a lab can hold only one.

    `config` is merged into the backend's configuration. Each `binary` has a database of its own.
    """

    @staticmethod
    def missing(binary: str = "flyte") -> str | None:
        if not importlib.util.find_spec("flytekit"):
            return "Flyte needs the extra `flyte` installed"
        return None if shutil.which(binary) else f"Flyte's single binary, {binary}, must be on PATH"

    def __init__(self, lab: Lab, *, config: Json | None = None, binary: str = "flyte") -> None:
        if lab.is_listening(HTTP_PORT):
            raise RuntimeError("this lab already has a Flyte: restart that one")
        self.lab = lab
        self.admin = Admin(f"http://127.0.0.1:{lab.forward(HTTP_PORT)}")
        client = {"admin": {"endpoint": f"localhost:{GRPC_PORT}", "insecure": True}}
        lab.env["FLYTECTL_CONFIG"] = str(lab.write("flyte-client.yaml", json.dumps(client)))

        self.image = push_task_image(lab)
        # Unpack it now, so that no test's clock or queue of pulls includes that.
        first_pull = lab.pod("default", "true", image=self.image)
        ensure_s3(lab)
        self._postgres = postgres_of(lab)
        self.start(config=config, binary=binary)
        lab.wait_for_pod("default", first_pull, timeout=300)
        lab.api.delete("pods", first_pull, "default")

    def start(self, *, config: Json | None = None, binary: str = "flyte") -> None:
        self._options = {"config": config, "binary": binary}
        basics = configuration(self.lab.kubeconfig, self._postgres.settings(binary))
        # In a folder of its own: Flyte also reads any configuration in its working directory.
        file = self.lab.write("flyte/backend.yaml", json.dumps(merged(basics, config or {})))
        self.backend = self.lab.daemon("flyte", [binary, "start", "--config", file])
        self.backend.wait_until(
            lambda: self.admin.call("GET", "projects") and self.lab.api.serves("flyteworkflows")
        )

    def stop(self) -> None:
        self.backend.stop()

    def restart(self, *, config: Json | None = None, binary: str = "flyte") -> None:
        """Start again with these settings: with none, the defaults. Executions carry on."""
        self.stop()
        self.start(config=config, binary=binary)

    @contextmanager
    def configured(self, config: Json | None = None, *, binary: str = "flyte") -> Iterator[None]:
        """Run with other settings for a while, then with the former ones again."""
        former = self._options
        try:
            self.restart(config=config, binary=binary)
            yield
        finally:
            self.restart(**former)

    @contextmanager
    def secrets_webhook(self, config: Json | None = None) -> Iterator[None]:
        """Run with Flyte's own webhook for a while. Its Service names loopback."""
        lab, spec = self.lab, {"type": "ExternalName", "externalName": "localhost"}
        lab.api.create({"kind": "Service", "metadata": {"name": _WEBHOOK}, "spec": spec}, "default")
        folder = str(lab.folder / "certificates")
        settings = {
            "flyte": {"propeller": {"disableWebhook": False}},
            "webhook": {"localCert": True, "certDir": folder, "servicePort": _WEBHOOK_PORT},
        }
        lab.env["POD_NAMESPACE"] = "default"
        try:
            with self.configured(merged(config or {}, settings)):
                # Flyte takes runs before its webhook is there, and their pods get no secrets.
                wait_for(lambda: lab.is_listening(_WEBHOOK_PORT))
                wait_for(lambda: lab.api.get("mutatingwebhookconfigurations", _WEBHOOK))
                yield
        finally:
            del lab.env["POD_NAMESPACE"]
            with suppress(OSError):
                lab.api.delete("mutatingwebhookconfigurations", _WEBHOOK)
            lab.api.delete("services", _WEBHOOK, "default")

    def namespace(self) -> str:
        """Make a fresh project, and return the namespace that its pods run in."""
        project = f"flyte{secrets.token_hex(3)}"
        self.admin.call("POST", "projects", json={"project": {"id": project, "name": project}})
        return self.lab.create_namespace(f"{project}-{DOMAIN}")

    def run(
        self,
        file: str | Path,
        workflow: str,
        inputs: Json | None = None,
        *,
        namespace: str | None = None,
        image: str | None = None,
        options: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Execution:
        """Register a file's workflow and launch it, with `pyflyte run --remote`.

        `options` are more of that command's own, such as `--max-parallelism=3`. `env` is set both
        while the file is imported here and in its tasks.
        """
        project = (namespace or self.namespace()).removesuffix(f"-{DOMAIN}")
        execution = Execution(self.lab, self.admin, project, f"e{secrets.token_hex(5)}")
        file = Path(file).resolve()
        argv = [
            *(Path(sys.executable).with_name("pyflyte"), "run", "--remote"),
            *(f"--project={project}", f"--domain={DOMAIN}", f"--name={execution.name}"),
            f"--image={image or self.image}",
            *(f"--env={name}={value}" for name, value in (env or {}).items()),
            *options,
            *(file, workflow),
            *(argument(name, value) for name, value in (inputs or {}).items()),
        ]
        self.lab.run(argv, env=env, cwd=file.parent)
        return execution


def argument(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no_{name}"
    return f"--{name}={value if isinstance(value, str) else json.dumps(value)}"
