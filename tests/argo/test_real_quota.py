"""Resource templates under a real quota, on the real controller."""

import asyncio

import yaml

from bide import Policy
from bide.control.server import Server
from bide.kube import Client
from bide.plugins import load_plugins
from bide.verdicts.policy import SitePolicy
from bide.watcher.watcher import Watcher
from bide_argo.jobs import run_in_each_namespace
from tests.argo.helpers import workflow
from tests.argo.runs import pod_nodes, submit_hardened
from tests.lab.images import BUSYBOX

GENERATED = {"generateName": "job-"}


def job(script="true", metadata=GENERATED, action="create", **fields):
    container = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]}
    # The executor asks for none of this, so a quota on it holds back the Job's pods alone.
    container["resources"] = {"requests": {"ephemeral-storage": "1Mi"}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
    resource = {
        "action": action,
        "successCondition": "status.succeeded > 0",
        "failureCondition": "status.failed > 0",
        "manifest": yaml.safe_dump(manifest | {"spec": {"backoffLimit": 0, "template": template}}),
    }
    return workflow({"name": "job", "resource": resource, **fields})


def fill_quota(lab, namespace, resource):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    lab.api.create(quota | {"spec": {"hard": {resource: "0"}}}, namespace)
    lab.wait_for(lambda: lab.api.get("resourcequotas", "q", namespace)["status"], what="the quota")


def messages(run):
    return [node.get("message", "") for node in pod_nodes(run)]


def test_a_refused_create_is_tried_until_it_fits_and_makes_one_job(argo, lab):
    namespace = argo.namespace()
    fill_quota(lab, namespace, "count/jobs.batch")
    manifests = {"create": job(), "apply": job(metadata={"name": "named"}, action="apply")}
    for name, manifest in manifests.items():
        submit_hardened(argo, namespace, manifest | {"metadata": {"name": name}})

    def refused_twice():
        runs = [argo.get(namespace, name) for name in manifests]
        assert not any(run["status"].get("finishedAt") for run in runs), list(map(messages, runs))
        return all(sum("exceeded quota" in m for m in messages(run)) >= 2 for run in runs)

    lab.wait_for(refused_twice, 400, what="two refusals")
    lab.api.delete("resourcequotas", "q", namespace)
    for name in manifests:
        run = argo.wait(namespace, name)
        print(messages(run))
        assert run["status"]["phase"] == "Succeeded"
    assert len(lab.api.list("jobs", namespace)) == 2


def test_the_wait_for_a_create_is_bounded_and_nothing_else_is_retried(argo, lab):
    full, free = argo.namespace(), argo.namespace()
    fill_quota(lab, full, "count/jobs.batch")
    submit_hardened(argo, full, job(), Policy(quota_wait="10s"))
    submit_hardened(argo, free, job("exit 1"))
    submit_hardened(
        argo, free, job(metadata={"name": "exceeded quota: q"}) | {"metadata": {"name": "bad"}}
    )

    run = argo.wait(full, "test")
    assert run["status"]["phase"] == "Failed"
    assert ["exceeded quota" in each for each in messages(run)] == [True] * 3
    for name, cause in (("test", "failure condition"), ("bad", "is invalid")):
        run = argo.wait(free, name)
        assert run["status"]["phase"] == "Failed"
        assert [cause in each for each in messages(run)] == [True]
    assert len(lab.api.list("jobs", free)) == 1


def test_a_job_whose_pods_are_refused_waits_and_succeeds_with_no_server(argo, lab):
    namespace = argo.namespace()
    fill_quota(lab, namespace, "requests.ephemeral-storage")
    name = submit_hardened(argo, namespace, job())

    def refusals():
        return [e for e in lab.api.events(namespace) if e["reason"] == "FailedCreate"]

    lab.wait_for(lambda: len(refusals()) >= 4, 300, what="the Job's pods to be refused")
    assert argo.get(namespace, name)["status"]["phase"] == "Running"
    lab.api.delete("resourcequotas", "q", namespace)
    run = argo.wait(namespace, name)
    assert run["status"]["phase"] == "Succeeded"
    assert len(pod_nodes(run)) == len(lab.api.list("jobs", namespace)) == 1


async def test_the_server_shows_why_a_job_waits_and_bounds_the_wait(argo, lab):
    namespace = argo.namespace()
    fill_quota(lab, namespace, "requests.ephemeral-storage")
    named = job(metadata={"name": "named"}, action="apply") | {"metadata": {"name": "patient"}}
    submit_hardened(argo, namespace, named)
    submit_hardened(argo, namespace, job(), Policy(quota_wait="30s"))
    stranger = yaml.safe_load(job()["spec"]["templates"][0]["resource"]["manifest"])
    stranger = lab.api.create(stranger, namespace)["metadata"]["name"]

    async with Client.connect(str(lab.kubeconfig), None) as client:
        site = SitePolicy(Policy(quota_wait="10m"))
        server = Server(client, load_plugins(), (namespace,), site)
        loops = asyncio.gather(
            Watcher(server.served[namespace]).run(), run_in_each_namespace(server)
        )
        bounded = await asyncio.to_thread(argo.wait, namespace, "test")
        loops.cancel()
        await asyncio.gather(loops, return_exceptions=True)

    print(messages(bounded))
    assert bounded["status"]["phase"] == "Failed"
    assert len(messages(bounded)) == 1
    assert sorted(j["metadata"]["name"] for j in lab.api.list("jobs", namespace)) == [
        stranger,
        "named",
    ]
    said = {
        (event["involvedObject"]["name"].split("-")[0], event["reason"]): event["message"]
        for event in lab.api.events(namespace)
        if event["message"].startswith("bide: ") and "cannot create its pods" in event["message"]
    }
    assert set(said) == {("patient", "BideWait"), ("test", "BideWait"), ("test", "BideFail")}
    assert all("exceeded quota: q" in message for message in said.values())
    assert "outlasted quota_wait=30s" in said["test", "BideFail"]

    lab.api.delete("resourcequotas", "q", namespace)
    assert argo.wait(namespace, "patient")["status"]["phase"] == "Succeeded"
