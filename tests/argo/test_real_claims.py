"""Workflows whose volume claims a quota refuses, on the real controller, with and without bide."""

import json
import time
from types import SimpleNamespace

import pytest
import yaml

from tests.argo.helpers import workflow
from tests.argo.test_leftovers import command
from tests.check.helpers import claim
from tests.deploy.helpers import as_account, kubectl, label, objects, printed
from tests.lab.images import BUSYBOX
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import Serve, bide_events, seconds_between
from tests.why.asking import report, tasks

STORAGE = "requests.storage"
MUTEX = {"synchronization": {"mutexes": [{"name": "one"}]}}


def claiming(name, *sizes, mounts=False, policy=None, **spec):
    """The lab binds no volume, so only a workflow that is not meant to run mounts its claims."""
    container = {"image": BUSYBOX, "command": ["true"]}
    claims = [claim(f"c{number}", size) for number, size in enumerate(sizes)]
    if mounts:
        names = (each["metadata"]["name"] for each in claims)
        container["volumeMounts"] = [{"name": each, "mountPath": f"/{each}"} for each in names]
    if policy:
        spec["podMetadata"] = {"annotations": {"bide/policy": json.dumps(policy)}}
    work = {"name": "work", "container": container}
    return workflow(work, name=name, volumeClaimTemplates=claims, **spec)


@pytest.fixture(scope="module")
def scene(lab, argo, tmp_path_factory):
    """Every workflow, side by side. The server has the roles and the confinement of `-A`."""
    names = ("alone", "never", "second", "together", "unused", "paused", "observed")
    spaces = {name: argo.namespace() for name in names}
    for name, namespace in spaces.items():
        set_quota(lab.api, namespace, {STORAGE: "0" if name == "paused" else "5Gi"})
        if name != "alone":
            label(lab.api, namespace, "observe" if name == "observed" else "protect")
    home, *others = objects(printed("-A"))
    text = yaml.safe_dump_all(each for each in others if each["kind"] != "Deployment")
    kubectl(lab, "apply", text=f"{yaml.safe_dump(home)}---\n{text}")
    kubeconfig = as_account(lab, lab.api, "bide", tmp_path_factory.mktemp("account"))
    ignored = claiming("ignored", "100Gi")
    ignored["metadata"]["annotations"] = {"bide/ignore": "true"}
    reference = {"workflowTemplateRef": {"name": "library"}}
    with Serve(kubeconfig, flags=["--bide-namespace=bide"], patience=120) as server:
        for name, manifest in (
            ("alone", claiming("big", "100Gi", activeDeadlineSeconds=5)),
            ("alone", claiming("unused", "1Gi", "100Gi")),
            ("never", claiming("big", "100Gi", **MUTEX)),
            (
                "never",
                claiming("locked", "100Gi", ttlStrategy={"secondsAfterFailure": 600}, **MUTEX),
            ),
            ("never", claiming("library", "100Gi") | {"kind": "WorkflowTemplate"}),
            ("never", {"metadata": {"name": "referring"}, "spec": reference}),
            ("never", ignored),
            ("second", claiming("big", "1Gi", "100Gi", mounts=True)),
            ("together", claiming("big", "3Gi", "3Gi", mounts=True)),
            ("unused", claiming("unused", "1Gi", "100Gi")),
            ("paused", claiming("patient", "1Gi", policy={"quota_wait": "1h"})),
            ("paused", claiming("hasty", "1Gi", policy={"quota_wait": "20s"})),
            ("observed", claiming("big", "100Gi")),
        ):
            argo.submit(spaces[name], manifest)
        yield SimpleNamespace(**spaces, server=server, began=time.monotonic())
    kubectl(lab, "delete", "--wait=false", text=text)
    for namespace in spaces.values():
        label(lab.api, namespace, None)


def took(run):
    return seconds_between(run["metadata"]["creationTimestamp"], run["status"]["finishedAt"])


@pytest.mark.parametrize(
    ("where", "name", "numbers"),
    [
        ("never", "big", "requests.storage=100Gi is above the limit of 5Gi"),
        ("never", "locked", "requests.storage=100Gi is above the limit of 5Gi"),
        ("never", "referring", "requests.storage=100Gi is above the limit of 5Gi"),
        ("second", "big", "requests.storage=100Gi is above the limit of 5Gi"),
        ("together", "big", "together, requests.storage=6Gi is above the limit of 5Gi"),
    ],
)
def test_a_claim_that_can_never_fit_ends_its_workflow(lab, argo, scene, where, name, numbers):
    """`locked` gets as far as its claim only once `big` has given up their mutex."""
    namespace = getattr(scene, where)
    run = argo.wait(namespace, name, 90)
    print(took(run), run["status"]["message"])

    assert (run["status"]["phase"], took(run) < 60) == ("Error", True)
    assert run["status"]["message"].startswith("bide: quota-never-fits: ")
    assert numbers in run["status"]["message"]
    [task] = tasks(report(lab.kubeconfig, namespace, name)).values()
    assert (task["state"], task["cause"]) == ("failed", "quota-never-fits")
    assert numbers in json.dumps(task)


def test_a_paused_quota_is_waited_for_up_to_quota_wait(lab, argo, scene):
    hasty = argo.wait(scene.paused, "hasty", 90)
    [task] = tasks(report(lab.kubeconfig, scene.paused, "patient")).values()
    print(task)
    set_quota(lab.api, scene.paused, {STORAGE: "5Gi"})

    assert took(hasty) >= 20
    assert "bide: quota-full: " in hasty["status"]["message"]
    assert "outlasted quota_wait=20s" in hasty["status"]["message"]
    assert (task["state"], task["cause"], task["enforced"]) == ("waiting", "quota-full", True)
    waits = bide_events(lab.api, scene.paused, "BideWait")
    [wait] = [each for each in waits if each["involvedObject"]["name"] == "patient"]
    assert wait["message"].endswith(f"Waiting until {task['deadline']}.")
    assert argo.wait(scene.paused, "patient", 120)["status"]["phase"] == "Succeeded"


def test_a_workflow_that_argo_runs_without_its_claim_succeeds_with_bide_too(argo, scene):
    for namespace in (scene.alone, scene.unused):
        assert argo.wait(namespace, "unused", 120)["status"]["phase"] == "Succeeded"


def test_alone_it_hangs_and_so_it_does_if_ignored_or_observed(lab, argo, scene):
    command(lab, scene.alone, "terminate", "big")
    time.sleep(max(15, scene.began + 60 - time.monotonic()))

    for namespace, name in (
        (scene.alone, "big"),
        (scene.never, "ignored"),
        (scene.observed, "big"),
    ):
        run = argo.get(namespace, name)
        assert run["status"]["phase"] == "Pending"
        assert run["status"]["message"].startswith("Waiting for a PVC to be created.")
        assert "bide/claim-wait" not in run["metadata"]["annotations"]
    [event] = bide_events(lab.api, scene.observed)
    assert (event["reason"], event["involvedObject"]["kind"]) == ("BideWouldEnd", "Workflow")
    [task] = tasks(report(lab.kubeconfig, scene.alone, "big")).values()
    assert (task["state"], task["cause"], task["enforced"]) == (
        "waiting",
        "quota-never-fits",
        False,
    )


def test_argo_retry_ends_the_same_way_until_the_quota_is_raised(lab, argo, scene):
    argo.wait(scene.never, "big", 90)
    command(lab, scene.never, "retry", "big")
    assert "quota-never-fits" in argo.wait(scene.never, "big", 90)["status"]["message"]

    set_quota(lab.api, scene.never, {STORAGE: "1Ti"})
    command(lab, scene.never, "retry", "big")

    assert argo.wait(scene.never, "big", 120)["status"]["phase"] == "Succeeded"
    wait_for(lambda: lab.api.get("persistentvolumeclaims", "big-c0", scene.never) is None)
    assert lab.api.get("persistentvolumeclaims", "big-c0", scene.second)
    assert "refuses" not in scene.server.log
