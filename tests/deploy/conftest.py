import secrets
from types import SimpleNamespace

import pytest

from tests.deploy.helpers import as_account, kubectl, printed
from tests.lab.argo import definition
from tests.lab.waiting import wait_for
from tests.runtime.stage import Stage


@pytest.fixture
def stage(api):
    return Stage(api)


@pytest.fixture
def install(bare_sandbox, api, stage, tmp_path):
    """Applies the manifests for `stage`. No pod of theirs runs, as the sandbox has no kubelet."""
    if not api.serves("workflowtasksets"):  # for its group; the stage's owners must stay unknown
        api.create(definition("WorkflowTaskSet"))
        wait_for(lambda: api.serves("workflowtasksets"))
    applied = []

    def apply(*flags):
        home = f"home-{secrets.token_hex(3)}"
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
        applied.append(printed("-n", stage.name, f"--bide-namespace={home}", *flags))
        kubectl(bare_sandbox, "apply", text=applied[-1])
        kubeconfig = as_account(bare_sandbox, api, home, tmp_path)
        return SimpleNamespace(home=home, text=applied[-1], kubeconfig=kubeconfig)

    yield apply
    for text in applied:
        kubectl(bare_sandbox, "delete", "--wait=false", "--ignore-not-found", text=text)
