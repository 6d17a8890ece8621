"""Flyte 2's real single binary, running in a lab.

A backend puts all of its tasks into one namespace. So each namespace gets a backend of its own,
which reaches the API server through a relay that narrows its watches to that namespace.
"""

import contextlib
import json
import re
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from tests.lab import s3
from tests.lab.api import Api, Json
from tests.lab.argo import definition
from tests.lab.cluster import Lab
from tests.lab.flyte_backend import merged, postgres_of
from tests.lab.servers import relay
from tests.lab.task_image import push_sdk_image
from tests.lab.waiting import wait_for

BINARY = "flyte2"
# The Python that has Flyte 2's SDK.
SDK = Path(__file__).parents[2] / ".venv-flyte2/bin/python"
QUIET = {"FLYTE_DISABLE_SENTRY": "true", "DO_NOT_TRACK": "1"}
PROJECT, DOMAIN = "flytesnacks", "development"

_PROXY_PORT, _FIRST_PORT = 8001, 21000
_EVERYWHERE = re.compile(rb"^(GET /(?:api|apis/[\w.]+)/v1)(/(?:taskactions|pods|events)\b)")
_CLIENT = """
import importlib, json, pathlib, sys
import flyte
endpoint, file, task, name, inputs, context = json.loads(sys.argv[1])
flyte.init(endpoint=endpoint, insecure=True, project="flytesnacks", domain="development",
           org="local", root_dir=pathlib.Path.cwd())
if task:
    task = getattr(importlib.import_module(pathlib.Path(file).stem), task)
    flyte.with_runcontext(name=name, **context).run(task, **inputs)
else:
    run = flyte.remote.Run.get(name)
    print(json.dumps(run.abort() if inputs == "abort" else list(run.outputs()), default=str))
"""


def define_task_actions(api: Api) -> None:
    api.create(definition("TaskAction", "flyte.org", "v1", has_status=True))
    wait_for(lambda: api.serves("taskactions"))


class Flyte2:
    """All that the backends of one lab share."""

    @staticmethod
    def missing() -> str | None:
        if not SDK.exists():
            return "Flyte 2 needs its SDK, from scripts/setup-flyte2"
        return None if shutil.which(BINARY) else f"Flyte 2's binary must be on PATH, as {BINARY}"

    def __init__(self, lab: Lab) -> None:
        self.lab, self._ports, self._lock = lab, _FIRST_PORT, threading.Lock()
        self.image = push_sdk_image(lab, SDK)
        first_pull = lab.pod("default", "true", image=self.image)
        s3.ensure_s3(lab)
        self.postgres = postgres_of(lab)
        define_task_actions(lab.api)
        proxy = lab.daemon("kubectl-proxy", ["kubectl", "proxy", f"--port={_PROXY_PORT}"])
        proxy.wait_until(lambda: lab.is_listening(_PROXY_PORT))
        lab.wait_for_pod("default", first_pull, timeout=300)
        lab.api.delete("pods", first_pull, "default")

    @contextlib.contextmanager
    def backend(self, namespace: str = "", config: Json | None = None) -> Iterator["Backend"]:
        """Run a backend for this namespace, or a fresh one, with `config` merged into its own."""
        with self._lock:
            self._ports += 2
            port = self._ports
        backend = Backend(self, namespace or self.lab.namespace("flyte2"), port, config or {})
        try:
            backend.start()
            yield backend
        finally:
            backend.close()


class Backend:
    """One backend, with a database of its own."""

    def __init__(self, flyte: Flyte2, namespace: str, port: int, config: Json) -> None:
        lab = self.lab = flyte.lab
        self.namespace, self.image, self._port = namespace, flyte.image, port
        self._database = flyte.postgres.settings(namespace)

        def narrowed(data: bytes) -> bytes:
            return _EVERYWHERE.sub(rb"\1/namespaces/%b\2" % namespace.encode(), data)

        api = lab.listen(relay(lambda: lab.connect(_PROXY_PORT), narrowed), "127.0.0.1")
        cluster = {"name": "lab", "cluster": {"server": f"http://127.0.0.1:{api.port}"}}
        context = {"name": "lab", "context": {"cluster": "lab"}}
        access = {"clusters": [cluster], "contexts": [context], "current-context": "lab"}
        self._kubeconfig = lab.write(f"{namespace}/kubeconfig", json.dumps(access))
        # It calls itself on loopback, so the pods need a way there.
        self.endpoint = f"{lab.host}:{lab.listen(relay(lambda: lab.connect(port))).port}"
        settings = merged(self._configuration(), config)
        self._file = lab.write(f"{namespace}/backend.yaml", json.dumps(settings))

    def start(self) -> None:
        env = QUIET | {"KUBECONFIG": str(self._kubeconfig)}
        argv = [BINARY, "--config", self._file]
        self.daemon = self.lab.daemon(f"flyte2-{self.namespace}", argv, env=env)
        self.daemon.wait_until(lambda: self.lab.is_listening(self._port))

    def stop(self) -> None:
        self.daemon.stop()

    def close(self) -> None:
        """Stop, and leave no pod behind."""
        self.stop()
        self.lab.api.request("DELETE", f"/api/v1/namespaces/{self.namespace}/pods")

    def run(
        self,
        file: str | Path,
        task: str,
        inputs: Json | None = None,
        *,
        env: Mapping[str, str] | None = None,
        **context: object,
    ) -> "Run":
        """Launch a file's task with the SDK. `context` is for `flyte.with_runcontext`.

        `env` is set while the file is imported here, with the lab's image in `IMAGE`.
        """
        file, run = Path(file).resolve(), Run(self, f"r{secrets.token_hex(4)}")
        given = {"IMAGE": self.image, **(env or {})}
        self.call_sdk(str(file), task, run.name, inputs or {}, context, env=given, cwd=file.parent)
        return run

    def call_sdk(self, *arguments: object, env: Json | None = None, **options: object) -> str:
        argv = [SDK, "-c", _CLIENT, json.dumps([f"localhost:{self._port}", *arguments])]
        return self.lab.run(argv, env=QUIET | self._store() | (env or {}), **options).stdout

    def _store(self) -> dict[str, str]:
        return {
            "FLYTE_AWS_ENDPOINT": f"http://{s3.ADDRESS}",
            "FLYTE_AWS_ACCESS_KEY_ID": s3.ACCESS_KEY,
            "FLYTE_AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY,
            "AWS_REGION": s3.REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _configuration(self) -> Json:
        """Addresses and small requests: every timeout, grace period and budget is the default."""
        place = {"kubernetes": {"namespace": self.namespace, "kubeconfig": str(self._kubeconfig)}}
        calls = {"_U_EP_OVERRIDE": self.endpoint, "_U_INSECURE": "true", "_U_USE_ACTIONS": "1"}
        variables = [{key: text} for key, text in (QUIET | self._store() | calls).items()]
        return {
            "logger": {"level": 3},
            "otel": {"type": "noop"},
            "actions": place,
            "secret": place | {"webhookURL": ""},
            "runs": {
                "server": {"host": "127.0.0.1", "port": self._port},
                "storagePrefix": f"s3://{s3.BUCKET}",
                "database": self._database,
            },
            "executor": {"metricsBindAddress": "0", "healthProbeBindAddress": "0"},
            "webhook": {
                "localCert": True,
                "certDir": str(self.lab.folder / self.namespace / "certificates"),
                "listenPort": self._port + 1,
                "cacheInvalidationPort": 0,
                "disableCreateMutatingWebhookConfig": True,
                "secretManagerTypes": ["Embedded"],
                "embeddedSecretManagerConfig": {
                    "type": "K8s",
                    "k8sConfig": {"namespace": self.namespace},
                },
            },
            "storage": s3.FLYTE_STORAGE,
            "plugins": {
                "k8s": {
                    "default-cpus": "100m",
                    "default-memory": "500Mi",
                    "default-env-vars": variables,
                }
            },
        }


class Run:
    """One run, as its TaskActions show it."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.name, self._backend = name, backend
        self._api, self._namespace = backend.lab.api, backend.namespace

    def actions(self) -> list[Json]:
        return self._api.list("taskactions", self._namespace, labels=f"flyte.org/run={self.name}")

    def children(self) -> list[Json]:
        return [each for each in self.actions() if each["metadata"].get("ownerReferences")]

    def root(self) -> Json | None:
        return self._api.get("taskactions", f"{self.name}-a0", self._namespace)

    def wait(self, timeout: float = 300) -> Json:
        """The condition `Succeeded` or `Failed` of its first task."""
        return wait_for(lambda: ending(self.root()), timeout, what=lambda: str(self.actions()))

    def outputs(self) -> list:
        return json.loads(self._backend.call_sdk("", "", self.name, "", {}).splitlines()[-1])

    def abort(self) -> None:
        self._backend.call_sdk("", "", self.name, "abort", {})


def ending(action: Json | None) -> Json | None:
    """A TaskAction's condition `Succeeded` or `Failed`, once it has one."""
    conditions = (action or {}).get("status", {}).get("conditions", ())
    ended = (x for x in conditions if x["type"] != "Progressing" and x["status"] == "True")
    return next(ended, None)
