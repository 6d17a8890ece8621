"""What Flyte's single binary needs around it: a database and a configuration."""

import re
from pathlib import Path
from weakref import WeakKeyDictionary

from bide.sandbox.programs import install
from tests.lab import s3
from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.lab.components import flags
from tests.lab.keeper import MEMORY

HTTP_PORT = 8088
GRPC_PORT = 8089
CATALOG_PORT = 8081


class Postgres:
    # PostgreSQL refuses to run as root. In a user namespace, it takes itself for someone else.
    _NOT_ROOT = ("unshare", "--map-user=65534", "--map-group=65534")

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._bin = install("postgresql=18")
        self._databases: set[str] = set()
        data = f"{MEMORY}/postgres"
        create = flags(str(self._bin / "initdb"), pgdata=data, username="postgres", auth="trust")
        lab.run([*self._NOT_ROOT, *create])
        serve = [self._bin / "postgres", "-D", data, "-h", "127.0.0.1", "-k", "", "-N", "500"]
        server = lab.daemon("postgres", [*self._NOT_ROOT, *serve])
        server.wait_until(lambda: self._client("pg_isready", check=False) == 0)

    def settings(self, owner: str) -> Json:
        """How a Flyte reaches this owner's database, which is made on first use."""
        name = re.sub(r"\W", "_", Path(owner).name)
        if name not in self._databases:
            self._client("createdb", name)
            self._databases.add(name)
        login = {"host": "127.0.0.1", "port": 5432, "username": "postgres", "dbname": name}
        return {"postgres": login | {"options": "sslmode=disable"}}

    def _client(self, program: str, *arguments: str, check: bool = True) -> int:
        argv = flags(str(self._bin / program), host="127.0.0.1", username="postgres")
        return self._lab.run([*argv, *arguments], check=check).returncode


_running: WeakKeyDictionary[Lab, Postgres] = WeakKeyDictionary()


def postgres_of(lab: Lab) -> Postgres:
    """The lab's one server, which is started on first use."""
    if lab not in _running:
        _running[lab] = Postgres(lab)
    return _running[lab]


def configuration(kubeconfig: Path, database: Json) -> Json:
    """Addresses and little else: every timeout, grace period and budget is Flyte's default."""
    endpoint = f"http://{s3.ADDRESS}"
    task_env = {
        "FLYTE_AWS_ENDPOINT": endpoint,
        "FLYTE_AWS_ACCESS_KEY_ID": s3.ACCESS_KEY,
        "FLYTE_AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY,
        "AWS_DEFAULT_REGION": s3.REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {
        "flyte": {
            "admin": {"disableScheduler": True, "disableClusterResourceManager": True},
            "propeller": {"disableWebhook": True},
        },
        "logger": {"level": 3},
        "database": database,
        "storage": merged(s3.FLYTE_STORAGE, {"stow": {"config": {"v2_signing": True}}}),
        # Servers.
        "server": {
            "httpPort": HTTP_PORT,
            "grpc": {"port": GRPC_PORT},
            "kube-config": str(kubeconfig),
        },
        "application": {"grpcPort": CATALOG_PORT, "httpPort": CATALOG_PORT + 1},
        "datacatalog": {"profiler-port": 10255},
        # Propeller, and its clients of those servers.
        "propeller": {
            "kube-config": str(kubeconfig),
            "create-flyteworkflow-crd": True,
            "rawoutput-prefix": f"s3://{s3.BUCKET}/raw",
        },
        "admin": {"endpoint": f"localhost:{GRPC_PORT}", "insecure": True},
        "catalog-cache": {
            "type": "datacatalog",
            "endpoint": f"localhost:{CATALOG_PORT}",
            "insecure": True,
        },
        # The other plugins need operators or clouds that the lab does not have.
        "tasks": {
            "task-plugins": {
                "enabled-plugins": ["container", "sidecar", "k8s-array", "connector-service"],
                "default-for-task-types": {
                    "container": "container",
                    "container_array": "k8s-array",
                },
            }
        },
        "plugins": {"k8s": {"default-env-vars": [{k: v} for k, v in task_env.items()]}},
        "task_resources": {
            "defaults": {"cpu": "100m", "memory": "500Mi"},
            "limits": {"cpu": "1000", "memory": "1Ti", "gpu": "8"},
        },
    }


def merged(base: Json, changes: Json) -> Json:
    """Mappings are merged, and anything else is replaced."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return result
