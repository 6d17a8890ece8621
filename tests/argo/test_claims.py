"""The controller of refused claims, and its confinement, on a real API server that has no Argo."""

import asyncio
import json
import time
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

from bide.kube import api_path
from bide.sandbox import Sandbox
from bide_argo.claims.controller import ClaimController
from tests.builders import stamp
from tests.check.helpers import claim
from tests.conftest import api_of
from tests.control.helpers import in_process
from tests.deploy.helpers import as_account, kubectl, label, objects, printed
from tests.deploy.test_confinement import ALLOWED, BY_POLICY, Account
from tests.lab.api import ApiError
from tests.lab.argo import definition
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.runner.helpers import until
from tests.serving import Serve
from tests.stage import MISSING

pytestmark = pytest.mark.soak

ARGO, STORAGE = "workflows.argoproj.io", "requests.storage"


@pytest.fixture(scope="module")
def bare_sandbox():
    """Its own, as the garbage collector would take the pods of every other test's stage."""
    with Sandbox(simulate=False) as cluster:
        api = api_of(cluster)
        api.create(definition("Workflow"))
        wait_for(lambda: api.serves("workflows"))
        yield cluster


@pytest.fixture(scope="module")
def api(bare_sandbox):
    return api_of(bare_sandbox)


@pytest.fixture
def serving(bare_sandbox, stage):
    set_quota(stage.api, stage.name, {STORAGE: "5Gi"})
    return partial(in_process, bare_sandbox.kubeconfig, stage.name, part=ClaimController)


def refused(stage, name, size="100Gi", *, metadata=None, status=None, **spec):
    """A workflow as Argo leaves it, with the API server's own refusal of its claim."""
    asked = claim(f"{name}-work", size) | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    with pytest.raises(ApiError) as refusal:
        stage.api.create(asked, stage.name)
    message = f"Waiting for a PVC to be created. {refusal.value.status['message']}"
    labels = {f"{ARGO}/phase": "Pending", f"{ARGO}/completed": "false"}
    workflow = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": name, "labels": labels} | (metadata or {}),
        "spec": {"volumeClaimTemplates": [claim("work", size)], **spec},
        "status": {"phase": "Pending", "message": message} | (status or {}),
    }
    return stage.api.create(workflow, stage.name)


def get(stage, name):
    return stage.api.get("workflows", name, stage.name)


def has_ended(stage, name):
    return get(stage, name)["status"]["phase"] == "Error"


def wait_of(stage, name):
    return json.loads(
        get(stage, name)["metadata"].get("annotations", {}).get("bide/claim-wait", "{}")
    )


def fill(stage):
    occupant = claim("occupant", "4Gi") | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    stage.api.create(occupant, stage.name)


async def test_it_is_left_as_argo_leaves_one_and_those_it_must_not_end_are_untouched(
    stage, serving
):
    ignore = {"annotations": {"bide/ignore": "true"}}
    spared = [
        refused(stage, "ignored", metadata=ignore),
        refused(stage, "pods-ignored", podMetadata=ignore),
        refused(stage, "suspended", suspend=True),
        refused(stage, "has-them", status={"persistentVolumeClaims": [{"name": "work"}]}),
        refused(stage, "running", status={"phase": "Running"}),
        refused(stage, "outage", status={"message": "Waiting for a PVC to be created. EOF"}),
        refused(stage, "unreadable", status={"conditions": 7}),
    ]
    conditions = [{"type": "PodRunning", "status": "False"}]
    before = refused(stage, "hopeless", status={"conditions": conditions})

    async with serving() as server:
        await until(lambda: stage.events("BideEnded", "hopeless"), 30)
        server.client.clock.skip(100_000)
        await asyncio.sleep(1)

    after = get(stage, "hopeless")
    assert after["spec"] == before["spec"]
    assert after["metadata"]["labels"] == {f"{ARGO}/phase": "Error", f"{ARGO}/completed": "true"}
    assert after["status"]["conditions"] == [*conditions, {"type": "Completed", "status": "True"}]
    assert after["status"]["startedAt"] == after["status"]["finishedAt"]
    assert "requests.storage=100Gi is above the limit of 5Gi" in after["status"]["message"]
    assert [get(stage, each["metadata"]["name"]) for each in spared] == spared


async def test_a_message_that_the_quota_no_longer_bears_out_ends_nothing(stage, serving):
    """As when Argo's controller is down."""
    fill(stage)
    refused(stage, "full", "2Gi")
    async with serving() as server:
        await until(lambda: wait_of(stage, "full"), 30)
        stage.api.patch(
            "persistentvolumeclaims", "occupant", stage.name, {"metadata": {"finalizers": None}}
        )
        stage.api.delete("persistentvolumeclaims", "occupant", stage.name)
        quota = partial(stage.api.get, "resourcequotas", "team", stage.name)
        await until(lambda: quota()["status"]["used"][STORAGE] == "0", 30)
        server.client.clock.skip(100_000)
        await asyncio.sleep(1)
    assert not has_ended(stage, "full")

    refused(stage, "raised")
    set_quota(stage.api, stage.name, {STORAGE: "200Gi"})
    refused(stage, "still", "300Gi")
    async with serving():
        await until(lambda: has_ended(stage, "still"), 30)
        await asyncio.sleep(0.5)
    assert not has_ended(stage, "raised")


async def test_the_clock_starts_with_the_wait_and_outlasts_a_restart_but_not_a_retry(
    stage, serving
):
    fill(stage)
    policy = {"bide/policy": '{"quota_wait": "{{workflow.parameters.wait}}"}'}
    spec = {
        "podMetadata": {"annotations": policy},
        "arguments": {"parameters": [{"name": "wait", "value": "1h"}]},
    }
    for name in ("steady", "retried"):
        refused(stage, name, "2Gi", status={"startedAt": stamp(time.time() - 7200)}, **spec)
    async with serving():
        await until(lambda: wait_of(stage, "steady") and wait_of(stage, "retried"), 30)
    wait = wait_of(stage, "steady")
    assert (wait["deadline"] - wait["since"], abs(wait["since"] - time.time()) < 60) == (3600, True)
    retry = {"status": {"startedAt": stamp(time.time() + 1800)}}
    stage.api.patch("workflows", "retried", stage.name, retry)

    async with serving() as server:
        await until(lambda: wait_of(stage, "retried")["since"] > wait["deadline"] - 1900, 30)
        assert wait_of(stage, "steady") == wait
        server.client.clock.skip(3601)
        await until(lambda: has_ended(stage, "steady"), 30)

    assert not has_ended(stage, "retried")
    assert "1Gi short, with 4Gi of 5Gi in use" in get(stage, "steady")["status"]["message"]


async def test_an_observer_only_reports_and_the_cap_on_actions_holds(stage, serving):
    made = [refused(stage, name) for name in "abc"]
    async with serving(observe=True):
        await until(lambda: len(stage.events("BideWouldEnd")) == 3, 30)
    assert [get(stage, name) for name in "abc"] == made

    async with serving(actions_per_minute=2) as server:
        await until(lambda: len(stage.events("BideEnded")) == 2, 30)
        await asyncio.sleep(0.5)
        assert sum(has_ended(stage, name) for name in "abc") == 2
        server.client.clock.skip(62)
        await until(lambda: all(has_ended(stage, name) for name in "abc"), 30)


async def test_a_workflow_that_goes_on_just_before_the_write_is_not_ended(stage, serving):
    moved = asyncio.Event()

    class Overtaken(ClaimController):
        def admit(self, key):
            stage.api.patch("workflows", "late", stage.name, {"status": {"phase": "Running"}})
            moved.set()
            return True

    refused(stage, "late")
    async with serving(part=Overtaken):
        await asyncio.wait_for(moved.wait(), 30)
        await asyncio.sleep(1)

    assert get(stage, "late")["status"]["phase"] == "Running"


@pytest.mark.parametrize("lacking", [["argo-claims"], ["argo-claims", "argo-runs"]], ids="+".join)
def test_with_earlier_roles_the_server_goes_on_and_says_so_once(
    bare_sandbox, api, stage, tmp_path, lacking
):
    set_quota(api, stage.name, {STORAGE: "5Gi"})
    made = [refused(stage, name) for name in "ab"]
    found = objects(printed("-n", stage.name, f"--bide-namespace={stage.name}"))
    kept = [o for o in found if o["metadata"]["name"].removeprefix("bide-") not in lacking]
    kinds = ("ServiceAccount", "Role", "RoleBinding")
    kubectl(bare_sandbox, "apply", text=yaml.safe_dump_all(o for o in kept if o["kind"] in kinds))
    kubeconfig = as_account(bare_sandbox, api, stage.name, tmp_path)

    with Serve(kubeconfig, stage.name) as server:
        stage.pod("typo", MISSING, engine="job", meta={"labels": {f"{ARGO}/workflow": "w"}})
        stage.event("BideWait", "typo")
        time.sleep(1)

    assert server.log.count("whose volume claim a quota refuses waits for ever") == 1
    assert "forbidden" not in server.log
    assert [get(stage, name) for name in "ab"] == made


def test_under_all_namespaces_the_account_can_only_end_such_a_wait(
    bare_sandbox, api, stage, tmp_path
):
    set_quota(api, stage.name, {STORAGE: "5Gi"})
    label(api, stage.name, "protect")
    refused(stage, "waits", metadata={"annotations": {"a": "b"}}, serviceAccountName="small")
    refused(stage, "runs", status={"phase": "Running"})
    refused(stage, "queues", status={"message": "Waiting for a lock"})
    kubectl(bare_sandbox, "apply", text=printed("-A"))
    kubeconfig = as_account(bare_sandbox, api, "bide", tmp_path)
    account = Account(bare_sandbox, SimpleNamespace(home="bide", kubeconfig=kubeconfig))
    labels = {f"{ARGO}/phase": "Error", f"{ARGO}/completed": "true"}
    end = {"metadata": {"labels": labels}, "status": {"phase": "Error", "message": "m"}}

    def tries(name, change):
        path = api_path("argoproj.io/v1alpha1", "workflows", stage.name, name)
        return account.tries("PATCH", path, change)

    wait_for(lambda: tries("waits", end) == ALLOWED, 30)
    assert tries("waits", {"metadata": {"annotations": {"bide/claim-wait": "{}"}}}) == ALLOWED
    assert [tries(name, end) for name in ("runs", "queues")] == [BY_POLICY] * 2
    for wider in (
        {"spec": {"serviceAccountName": "large"}},
        {"spec": {"serviceAccountName": None}},
        {"spec": None},
        {"other": 1},
        {"status": {"phase": "Running"}},
        {"status": {"storedWorkflowTemplateSpec": {"entrypoint": "other"}}},
        {"status": {"persistentVolumeClaims": [{"name": "work"}]}},
        {"metadata": {"labels": {"team": "other"}}},
        {"metadata": {"annotations": {"a": None}}},
        {"metadata": {"finalizers": ["example.com/hold"]}},
    ):
        assert tries("waits", wider) == BY_POLICY, wider
    label(api, stage.name, "observe")
    wait_for(lambda: tries("waits", end) == BY_POLICY, 30)
