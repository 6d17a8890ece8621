"""The Mutator with the account and the objects of `bide manifests`, on a real API server."""

import json

import pytest

from bide.kube import api_path, core_path
from tests.deploy.helpers import bide, label, objects, total
from tests.deploy.test_confinement import ALLOWED, BY_POLICY, Account
from tests.lab.api import direct_session
from tests.lab.waiting import wait_for
from tests.mutator.helpers import flyte_pod, report
from tests.serving import Serve, free_port
from tests.stage import MISSING

CONFIGURATIONS = ("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")


def waiting_pod(stage, name, home):
    """A pod as the Mutator of the installation in `home` leaves it, whose image is missing."""
    spec = {"nodeName": "node1", "terminationGracePeriodSeconds": 0}
    manifest = flyte_pod(
        name, spec=spec | {"initContainers": [{"name": "bide-pull", "image": "a"}]}
    )
    manifest["metadata"]["labels"]["bide/waits-for"] = home
    stage.api.create(manifest, stage.name)
    report(stage.api, stage.name, name, MISSING)


def test_outside_its_namespaces_the_account_can_only_delete_a_pod_that_waits_for_it(
    bare_sandbox, stage, install
):
    account = Account(bare_sandbox, install("-A", "--mutate"))
    for name, home in (("ours", account.home), ("theirs", "other"), ("started", account.home)):
        waiting_pod(stage, name, home)
    running = {"status": {"phase": "Running"}}
    stage.api.patch("pods", "started", stage.name, running, subresource="status")

    def tries(method, name, *body):
        return account.tries(method, core_path("pods", stage.name, name), *body)

    assert [tries("DELETE", name) for name in ("theirs", "started")] == [BY_POLICY] * 2
    assert tries("PATCH", "ours", {"metadata": {"labels": {"a": "b"}}}) == BY_POLICY
    assert tries("DELETE", "ours") == ALLOWED


def test_its_webhooks_can_change_only_new_pods_and_workflows_in_protected_namespaces(
    bare_sandbox, install
):
    account = Account(bare_sandbox, install("-A", "--mutate"))
    path = api_path(*CONFIGURATIONS, None, f"bide-gate.{account.home}")
    rule = {"apiGroups": ["argoproj.io"], "resources": ["workflows"]}
    rule |= {"apiVersions": ["v1alpha1"], "operations": ["CREATE"]}
    protected = {"key": "bide/mode", "operator": "In", "values": ["protect"]}
    webhook = {
        "name": "a.bide.internal",
        "clientConfig": {"service": {"namespace": account.home, "name": "bide-gate"}},
        "rules": [rule],
        "namespaceSelector": {"matchExpressions": [protected]},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    assert account.tries("PATCH", path, {"webhooks": [webhook]}) == ALLOWED
    for wider in (
        {"rules": [rule | {"resources": ["workflowtemplates"]}]},
        {"rules": [rule | {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}]},
        {"rules": [rule | {"operations": ["CREATE", "UPDATE"]}]},
        {"namespaceSelector": {"matchExpressions": [protected | {"values": ["observe"]}]}},
        {"failurePolicy": "Fail"},
    ):
        assert account.tries("PATCH", path, {"webhooks": [webhook | wider]}) == BY_POLICY, wider


@pytest.mark.soak
@pytest.mark.parametrize("where", [["-A"], []], ids=["-A", "-n"])
def test_uninstall_releases_its_own_pods_and_deletes_its_own_objects(
    bare_sandbox, api, stage, install, where
):
    installed, other = install(*where, "--mutate", "--gate", "--set=resubmits=1"), install("--gate")
    waiting_pod(stage, "ours", installed.home)
    waiting_pod(stage, "theirs", other.home)
    flags = [f"--kubeconfig={bare_sandbox.kubeconfig}", f"--bide-namespace={installed.home}"]

    def remaining(text):
        names = [
            (x["kind"], x["metadata"]["name"], x["metadata"].get("namespace"))
            for x in objects(text)
        ]
        return [name for name in names if api.get(*name)]

    done = bide("uninstall", *flags)

    assert (done.returncode, done.stderr) == (0, "")
    assert f"Released pods/ours in {stage.name}" in done.stdout
    assert [pod["metadata"]["name"] for pod in api.list("pods", stage.name)] == ["theirs"]
    assert len(remaining(other.text)) == len(objects(other.text))
    assert set(remaining(installed.text)) <= set(remaining(other.text))
    assert api.get("namespaces", installed.home)["status"]["phase"] == "Active"
    assert "Nothing was left to do" in bide("uninstall", *flags).stdout


@pytest.mark.soak
@pytest.mark.parametrize("where", [["-A"], []], ids=["-A", "-n"])
def test_webhooks_that_are_out_of_reach_show_in_the_log_the_metrics_and_why(
    bare_sandbox, api, stage, install, where
):
    installed, port = install(*where, "--gate", "--mutate"), free_port()
    label(api, stage.name, "protect")
    flags = ["--gate", "--mutate", f"--webhook-service={installed.home}/bide-gate"]
    flags += ["--webhook-address=127.0.0.1", f"--webhook-port={free_port()}", f"--metrics={port}"]
    flags += [f"--bide-namespace={installed.home}"] * bool(where)
    api.delete("services", "bide-gate", installed.home)

    def notes():
        done = bide(
            "why", f"--kubeconfig={bare_sandbox.kubeconfig}", "-n", stage.name, "-o", "json"
        )
        return [each for each in json.loads(done.stdout)["notes"] if "does not reach" in each]

    with Serve(installed.kubeconfig, *[stage.name] * (not where), flags=flags) as server:
        wait_for(lambda: server.log.count("the API server does not reach the") == 2, 90)
        scraped = direct_session().get(f"http://127.0.0.1:{port}/metrics").text
        if where:  # `bide why` learns where the leader is from its last write in the namespace
            stage.pod("typo", MISSING)
        wait_for(lambda: len(notes()) == 2, interval=1)
    label(api, stage.name, None)

    assert scraped.count("\nbide_webhook_reached{") == 2
    assert total(scraped, "bide_webhook_reached") == 0
    assert "forbidden" not in server.log
