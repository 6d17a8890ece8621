import secrets
from types import SimpleNamespace

import pytest

from tests.deploy.helpers import as_account, kubectl, printed
from tests.lab.argo import definition
from tests.lab.waiting import wait_for


@pytest.fixture(scope="module")
def argos_group(api):
    """Not by Workflow itself, or the garbage collector would look for the stage's owners."""
    made = api.create(definition("WorkflowTaskSet"))
    wait_for(lambda: api.serves("workflowtasksets"))
    yield
    api.delete("customresourcedefinitions", made["metadata"]["name"])
    wait_for(lambda: not api.get("customresourcedefinitions", made["metadata"]["name"]))


@pytest.fixture
def install(bare_sandbox, api, argos_group, stage, tmp_path):
    """Applies the manifests for `stage`, or with `-A`. No pod runs, as there is no kubelet."""
    applied = []

    def apply(*flags):
        home = f"home-{secrets.token_hex(3)}"
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
        where = () if "-A" in flags else ("-n", stage.name)
        applied.append(printed(*where, f"--bide-namespace={home}", *flags))
        kubectl(bare_sandbox, "apply", text=applied[-1])
        kubeconfig = as_account(bare_sandbox, api, home, tmp_path)
        return SimpleNamespace(home=home, text=applied[-1], kubeconfig=kubeconfig)

    yield apply
    for text in applied:
        kubectl(bare_sandbox, "delete", "--wait=false", "--ignore-not-found", text=text)
