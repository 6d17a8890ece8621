"""`bide why` under Argo's real controller, on a real kubelet."""

import time

import pytest

from bide_argo import harden
from tests.builders import stamp
from tests.lab.waiting import wait_for
from tests.serving import Serve, seconds_between
from tests.why import argo_workflows as flows
from tests.why.asking import causes, history, report, settled, tasks, why

MISSING = ("waiting", "image-missing")
HELD = ("waiting", "parallelism")


@pytest.fixture(scope="module")
def namespace(lab, argo):
    """All the workflows side by side. Argo compresses the nodes of the wide one."""
    argo.restart(env={"MAX_WORKFLOW_SIZE": "16000", "DEFAULT_REQUEUE_TIME": "3s"})
    namespace, missing = argo.namespace(), lab.missing_image()
    for manifest in (
        flows.narrow_dag(missing),
        flows.narrow_steps(missing),
        flows.locked(missing, 60),
        flows.in_turn(lab.busybox),
        flows.failing("unmatched", lab.busybox, limit=3, expression="false"),
        flows.failing("spent", lab.busybox, limit=1),
    ):
        argo.submit(namespace, manifest)
    yield namespace
    lab.api.delete("namespaces", namespace)
    argo.restart()


def test_steps_that_parallelism_holds_back_are_counted(lab, namespace):
    dag = settled(lab.kubeconfig, namespace, "narrow-dag", {MISSING: 2, HELD: 4})
    steps = settled(lab.kubeconfig, namespace, "wf/narrow-steps", {MISSING: 1, HELD: 3})

    assert "last" not in tasks(dag) | tasks(steps)
    assert dag["groups"][0]["evidence"] == "template main has parallelism 2, and 2 are active"
    assert tasks(steps)["item(3)"]["evidence"] == "the workflow has parallelism 1, and 1 is active"


def test_a_lock_shows_in_compressed_nodes(lab, argo, namespace):
    settled(lab.kubeconfig, namespace, "locked", {MISSING: 1, ("waiting", "lock"): 59})

    status = argo.get(namespace, "locked")["status"]
    assert status["compressedNodes"]
    assert "nodes" not in status


@pytest.mark.parametrize(
    ("name", "tries", "message"),
    [
        ("unmatched", 1, "retryStrategy.expression evaluated to false"),
        ("spent", 2, "No more retries left"),
    ],
)
def test_the_real_cause_shows_with_the_pods_and_without(lab, argo, namespace, name, tries, message):
    assert argo.wait(namespace, name)["status"]["message"] == message
    before = tasks(report(lab.kubeconfig, namespace, name))[name]
    for pod in argo.pods(namespace, name):
        lab.api.delete("pods", pod["metadata"]["name"], namespace, grace=0)
    after = tasks(report(lab.kubeconfig, namespace, name))[name]

    assert before["pod"]
    assert not after["pod"]
    for task in (before, after):
        assert (task["cause"], task["tries"], task["retries_saved"]) == ("exited", tries, 0)
        assert task["evidence"] == "container main ended with Error, exit code 3"
        assert message in task["remark"]
        assert history(task).count("starting") == tries


def test_a_finished_run_still_shows_who_waited_for_a_slot(lab, argo, namespace):
    argo.wait(namespace, "in-turn")
    found = tasks(report(lab.kubeconfig, namespace, "in-turn"))

    assert "parallelism" not in history(found["a"])
    assert history(found["b"])[0] == "parallelism"
    assert history(found["b"])[-1] == "running"


def test_steps_that_a_quota_refuses_have_no_pod(lab, argo, namespace):
    full = argo.namespace()
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"pods": "1"}}}
    lab.api.create({"apiVersion": "v1", "kind": "ResourceQuota"} | quota, full)
    name = argo.submit(full, flows.over_quota(lab.missing_image()))

    found = settled(lab.kubeconfig, full, name, {MISSING: 1, ("waiting", "quota-full"): 2})
    assert "pods=1 is 1 short" in found["groups"][0]["hint"]

    with Serve(lab.kubeconfig, full, flags=["--set=fail_grace=1s"]):
        argo.wait(full, name)
    ended = report(lab.kubeconfig, full, name)
    assert causes(ended) == {("failed", "image-missing"): 3}


def test_a_deadline_is_shown_as_enforced_only_where_it_then_falls(lab, argo):
    served, missing = argo.namespace(), lab.missing_image()
    sidecar = {"name": "proxy", "image": missing, "command": ["true"]}
    gone = {"podGC": {"strategy": "OnPodCompletion", "deleteDelayDuration": "0s"}}
    patient = {"annotations": {"bide/policy": '{"fail_grace": "1h"}'}}
    manifests = (
        flows.workflow("typo", flows.step("work", missing), **gone),
        flows.workflow("sidecar", flows.step("work", lab.busybox, "sleep 300", sidecars=[sidecar])),
        flows.workflow("hurried", flows.step("work", missing), podMetadata=patient, **gone),
    )

    def waiting(name, field):
        """The task, once it waits for its image and has this field."""

        def found():
            task = tasks(report(lab.kubeconfig, served, name)).get(name, {})
            return task.get("cause") == "image-missing" and task[field] and task

        return wait_for(found, 400, what=f"{name} to have {field}", interval=2)

    with Serve(lab.kubeconfig, served, flags=["--set=fail_grace=50s"]):
        for manifest in manifests:
            argo.submit(served, manifest)
        typo = waiting("typo", "enforced")
        left = waiting("sidecar", "pod")
        waiting("hurried", "enforced")
        age = seconds_between(
            argo.get(served, "hurried")["status"]["startedAt"], stamp(time.time())
        )
        deadline = {"spec": {"activeDeadlineSeconds": int(age) + 30}}
        lab.api.patch("workflows", "hurried", served, deadline)
        hurried = waiting("hurried", "engine_deadline")
        ends = {name: argo.wait(served, name)["status"] for name in ("typo", "hurried")}
        wait_for(lambda: not argo.pods(served, "typo") + argo.pods(served, "hurried"), 120)
        after = tasks(report(lab.kubeconfig, served))
    lab.api.delete("namespaces", served)

    assert -1 <= seconds_between(typo["deadline"], ends["typo"]["finishedAt"]) < 40
    assert -2 <= seconds_between(hurried["engine_deadline"], ends["hurried"]["finishedAt"]) < 40
    assert not (hurried["enforced"] or left["enforced"] or after["sidecar"]["enforced"])
    assert "main container has started" in after["sidecar"]["not_enforced_because"]
    assert (after["typo"]["cause"], after["hurried"]["cause"]) == ("image-missing",) * 2
    assert history(after["hurried"])[-1] == "image-missing"


def test_a_step_with_no_pod_has_its_policy_and_shows_its_wait_after_a_timeout(lab, argo):
    full = argo.namespace()
    lab.pod(full, "true", schedulerName="none")
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"pods": "1"}}}
    lab.api.create({"apiVersion": "v1", "kind": "ResourceQuota"} | quota, full)
    wait_for(lambda: lab.api.get("resourcequotas", "team", full)["status"].get("used"))
    policy = {"annotations": {"bide/policy": '{"quota_wait": "25s"}'}}
    step = flows.step("work", lab.busybox)
    argo.submit(full, flows.workflow("hurried", step, activeDeadlineSeconds=20))
    argo.submit(full, flows.workflow("queued", step, podMetadata=policy))

    alone = settled(lab.kubeconfig, full, "queued", {("waiting", "quota-full"): 1})["groups"][0]
    timed_out = settled(lab.kubeconfig, full, "hurried", {("failed", "quota-full"): 1})
    lab.api.delete("namespaces", full)

    assert (seconds_between(alone["since"], alone["deadline"]), alone["enforced"]) == (25, False)
    assert timed_out["totals"]["seconds_waited_by_cause"]["quota-full"] >= 8


def test_a_retry_that_hardening_paid_for_counts_as_saved(lab, argo, namespace):
    counter = lab.counter()
    body = flows.step("work", lab.busybox, f"{counter.command('began')}; sleep 25")
    kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    name = argo.submit(namespace, harden(kind | flows.workflow("evicted", body)))
    wait_for(lambda: counter.counts, 400)
    time.sleep(11)  # within 10 s of a step's start, Argo makes a lost pod again with no retry
    [pod] = argo.pods(namespace, name)
    lab.api.evict(pod["metadata"]["name"], namespace)

    text = why(lab.kubeconfig, "-n", namespace, name, "--watch")

    last = text.rpartition("Argo workflow")[2]
    assert "succeeded after" in last
    assert "1 retry saved." in last
