import json
import re

import pytest

from tests.conftest import api_of
from tests.flyte.connecting import manual_blocks
from tests.lab.waiting import wait_for
from tests.serving import Serve


@pytest.fixture(scope="session")
def cluster(sandbox):
    """The API of the sandbox with simulated kubelets, which knows FlyteWorkflows."""
    from tests.flyte.calling import define_flyteworkflows

    define_flyteworkflows(api := api_of(sandbox))
    return api


@pytest.fixture(scope="session")
def start_connector(sandbox, cluster, tmp_path_factory):
    """Makes a `bide serve --connector` that has the manual's Role, and no other permission."""
    [role] = [block for block in manual_blocks() if block.get("kind") == "Role"]

    def make(namespace, port=0):
        name = role["metadata"]["name"]
        if not cluster.get("roles", name, namespace):
            cluster.create(role, namespace)
            meta = {"metadata": {"name": name}}
            cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", **meta}, namespace)
            binding = {
                "roleRef": {"kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name}],
            }
            cluster.create(
                role | meta | binding | {"kind": "RoleBinding", "rules": None}, namespace
            )
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        config = json.loads(sandbox.kubeconfig.read_bytes())
        token = cluster.request("POST", path, json={}).json()["status"]["token"]
        config["users"][0]["user"] = {"token": token}
        kubeconfig = tmp_path_factory.mktemp("connector") / "kubeconfig"
        kubeconfig.write_text(json.dumps(config))
        return Listening(kubeconfig, namespace, flags=[f"--connector={port}"])

    return make


class Listening(Serve):
    def start(self):
        before = len(self.log)
        super().start()
        found = wait_for(lambda: re.search(r"listens on (\S+):(\d+)", self.log[before:]))
        self.host, self.port = found[1], int(found[2])
        self._argv[-1] = f"--connector={self.port}"  # so that it comes back at the same address


@pytest.fixture(scope="module")
def served(cluster):
    from tests.flyte.calling import new_namespace

    return new_namespace(cluster)


@pytest.fixture(scope="module")
def server(start_connector, served):
    with start_connector(served) as running:
        yield running
    assert "forbidden" not in running.log.replace("is forbidden: exceeded quota", "")


@pytest.fixture(scope="module")
def propeller(server):
    from tests.flyte.calling import Propeller

    client = Propeller(server.port)
    with client.channel:
        yield client


@pytest.fixture
def run(cluster, served):
    from tests.flyte.calling import Run

    return Run(cluster, served)
