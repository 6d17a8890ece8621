"""The Runner and a Gate behind a Service, with no permission but those that the docs list."""

import json

from bide.runner import Runner
from tests.gate.test_gate import WEBHOOKS, ask, by_gate
from tests.lab.waiting import wait_for
from tests.runner.helpers import pod
from tests.serving import Serve, free_port

RBAC = "rbac.authorization.k8s.io"
GROUPS = {"leases": "coordination.k8s.io", WEBHOOKS: "admissionregistration.k8s.io"}


def rules(**verbs):
    return [
        {"apiGroups": [GROUPS.get(name, "")], "resources": [name], "verbs": listed.split()}
        for name, listed in verbs.items()
    ]


def account(sandbox, space, folder, namespaced, cluster_wide=()):
    """A kubeconfig for the namespace's default service account, with these rules."""
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": space.name}
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": space.name}}
    for kind, given, namespace in (
        ("Role", namespaced, space.name),
        ("ClusterRole", cluster_wide, None),
    ):
        space.api.create(head | {"kind": kind, "rules": list(given)}, namespace)
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": space.name},
            "subjects": [subject],
        }
        space.api.create(head | {"kind": f"{kind}Binding"} | binding, namespace)
    path = f"/api/v1/namespaces/{space.name}/serviceaccounts/default/token"
    config = json.loads(sandbox.kubeconfig.read_bytes())
    config["users"][0]["user"] = {
        "token": space.api.request("POST", path, json={}).json()["status"]["token"]
    }
    (folder / "limited").write_text(json.dumps(config))
    return folder / "limited"


async def test_the_runner(sandbox, space, tmp_path):
    allowed = rules(
        pods="get list watch create delete",
        configmaps="get list watch create patch",
        events="list watch create",
        resourcequotas="list watch",
        limitranges="list watch",
        leases="get create patch",
    )
    space.set_quota({"pods": "1"})
    async with Runner.start(space.name, account(sandbox, space, tmp_path, allowed)) as runner:
        attempts = [await runner.submit(key, pod("2s"), namespace=space.name) for key in "ab"]
        for attempt in attempts:
            assert (await runner.wait(space.name, attempt.name)).phase == "succeeded"
        await space.emptied()


def test_a_gate_that_may_only_fill_in_its_own_secret_and_registration(sandbox, space, tmp_path):
    name = f"gate.{space.name}"
    watcher = rules(
        pods="get patch delete",
        configmaps="get list watch create patch",
        events="list watch create",
        **{"pods/status": "patch"},
    )
    allowed = rules(
        pods="list watch",
        resourcequotas="list watch",
        limitranges="list watch",
        leases="get list watch create patch",
    )
    secret = rules(secrets="get patch")[0] | {"resourceNames": ["gate-tls"]}
    webhook = rules(**{WEBHOOKS: "patch"})[0] | {"resourceNames": [name]}
    kubeconfig = account(sandbox, space, tmp_path, [*watcher, *allowed, secret], [webhook])
    space.make("Secret", "gate-tls")
    space.make("Service", "gate", spec={"type": "ExternalName", "externalName": "localhost"})
    head = {"apiVersion": f"{GROUPS[WEBHOOKS]}/v1", "kind": "ValidatingWebhookConfiguration"}
    space.api.create(head | {"metadata": {"name": name}})
    space.set_quota({"cpu": "1"})
    flags = ["--gate", f"--gate-service={space.name}/gate", "--gate-address=127.0.0.1"]
    with Serve(kubeconfig, space.name, flags=[*flags, f"--gate-port={free_port()}"]):
        wait_for(lambda: by_gate(ask(space, "a", "2")))
    space.api.delete(WEBHOOKS, name)
