"""What the connector refuses, and how it bears outages. A real channel, and a real API server."""

import json
import subprocess
import time

import grpc
import pytest

from bide.runner import Runner
from tests.flyte.calling import Propeller, Run, new_namespace, void
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import BIDE, PodLog

FOREVER = {"run-time": "forever"}


def refusal(propeller, run, request):
    """A refusal is final, so that it costs none of the user's retries, and it makes nothing."""
    meta = propeller.create(request)
    phase, message = propeller.get(meta)
    propeller.delete(meta)
    assert (phase, run.records(), run.pods()) == ("FAILED", [], [])
    assert message.startswith("bide: ")
    return message


def test_a_namespace_that_is_not_listed_is_refused(cluster, propeller):
    run = Run(cluster, new_namespace(cluster))

    assert "does not serve namespace" in refusal(propeller, run, run.request())


@pytest.mark.parametrize("field", ["name", "project", "domain"])
@pytest.mark.parametrize("value", ["other", "", "a/b"])
def test_an_execution_that_the_namespace_lacks_is_refused(propeller, run, field, value):
    request = run.request()
    wanted = request.task_execution_metadata.task_execution_id.node_execution_id.execution_id
    setattr(wanted, field, value)

    assert "has no live execution" in refusal(propeller, run, request)


@pytest.mark.parametrize("phase", [3, 5, 6])
def test_an_execution_that_has_ended_is_refused(cluster, served, propeller, phase):
    run = Run(cluster, served, status={"phase": phase})

    assert "has no live execution" in refusal(propeller, run, run.request())


def test_an_execution_that_is_being_aborted_is_refused(cluster, propeller, run):
    held = {"metadata": {"finalizers": ["example.com/held"]}}
    cluster.patch("flyteworkflows", run.name, run.namespace, held)
    cluster.delete("flyteworkflows", run.name, run.namespace)

    assert "has no live execution" in refusal(propeller, run, run.request())


def test_a_failure_handler_may_run(cluster, served, propeller):
    propeller.until(
        propeller.create(Run(cluster, served, status={"phase": 7}).request()), "SUCCEEDED"
    )


@pytest.mark.parametrize(
    ("own", "asked"),
    [
        ({}, {"serviceAccountName": "bide"}),
        ({}, {"serviceAccount": "bide"}),
        ({"serviceAccountName": "worker"}, {"serviceAccountName": "default"}),
    ],
)
def test_an_account_that_the_execution_lacks_is_refused(cluster, served, propeller, own, asked):
    run = Run(cluster, served, **own)
    request = run.request(**asked)
    request.task_execution_metadata.k8s_service_account = next(iter(asked.values()))

    assert "asks for the service account" in refusal(propeller, run, request)


def test_a_pod_runs_as_the_executions_account_or_its_tasks(cluster, served, propeller):
    for name in ("worker", "trainer"):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
        cluster.create(account, served)
    pod = {"podSpec": {"serviceAccountName": "trainer"}}
    fields = {"serviceAccountName": "worker"}
    plain, templated, other = (
        Run(cluster, served, tasks={"id": {"id": {"name": name}, "k8sPod": pod}}, **fields)
        for name in (void.name, void.name, "another.task")
    )

    propeller.create(plain.request(script=FOREVER))
    propeller.create(templated.request(script=FOREVER, serviceAccountName="trainer"))
    assert plain.pod()["spec"]["serviceAccountName"] == "worker"
    assert templated.pod()["spec"]["serviceAccountName"] == "trainer"
    assert "'trainer'" in refusal(propeller, other, other.request(serviceAccountName="trainer"))


def test_a_backend_that_sends_no_finished_pod_is_told_so(propeller, run):
    assert "too old" in refusal(propeller, run, run.request(rendered=False))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda request: request.template.ClearField("k8s_pod"), "has no pod spec"),
        (lambda request: request.ClearField("output_prefix"), "no output_prefix"),
        (lambda request: request.template.custom.update({"policy": "{"}), "not JSON"),
        (lambda request: request.template.custom.update({"policy": '{"version":2}'}), "version 2"),
        (lambda request: request.template.k8s_pod.pod_spec.update({"containers": 3}), "malformed"),
        (lambda r: r.template.k8s_pod.pod_spec.update({"restartPolicy": "Always"}), "never ends"),
    ],
)
def test_a_spoilt_request_is_refused_with_its_cause(propeller, run, spoil, words):
    spoil(request := run.request())

    assert words in refusal(propeller, run, request)


async def test_a_ticket_reaches_only_its_own_executions_record(sandbox, cluster, propeller, run):
    meta = propeller.create(run.request(script=FOREVER))
    ticket = json.loads(meta)
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"password": "sesame"}}
    cluster.create(settings | {"metadata": {"name": f"bide-{'0' * 20}"}}, run.namespace)
    pod = {"spec": {"nodeSelector": {"no": "node"}, "containers": [{"name": "a", "image": "a"}]}}
    async with Runner.start(run.namespace, sandbox.kubeconfig) as runner:
        foreign = await runner.submit("another user's", pod, namespace=run.namespace)

        for changes in (
            {"owner": "another-uid"},
            {"name": f"bide-{'0' * 20}"},
            {"name": "kube-root-ca.crt"},
            {"name": foreign.name},
            {"name": foreign.name, "owner": ""},
        ):
            wrong = json.dumps(ticket | changes).encode()
            propeller.delete(wrong)
            assert "record has been deleted" in propeller.get(wrong)[1]
        with pytest.raises(grpc.RpcError, match="is not served"):
            propeller.delete(json.dumps(ticket | {"namespace": "kube-system"}).encode())

    assert "aborted" not in cluster.get("configmaps", foreign.name, run.namespace)["data"]["state"]
    assert cluster.get("configmaps", f"bide-{'0' * 20}", run.namespace)["data"] == settings["data"]
    propeller.until(meta, "RUNNING")


@pytest.mark.soak
def test_calls_made_during_an_outage_arrive_once_and_a_quota_is_waited_for(
    cluster, start_connector
):
    run = Run(cluster, new_namespace(cluster))
    set_quota(cluster, run.namespace, {"pods": "1"})
    with start_connector(run.namespace) as server, PodLog(cluster, run.namespace) as pods:
        propeller = Propeller(server.port)
        first = propeller.create(run.request(script=FOREVER))
        propeller.until(first, "RUNNING")
        server.kill()
        call = propeller.stub.CreateTask.future(run.request(node="n1"))
        time.sleep(3)
        assert not call.done()
        server.start()
        second = call.result().resource_meta

        propeller.until(second, "WAITING_FOR_RESOURCES", "bide: quota-full: ")
        assert propeller.get(first)[0] == "RUNNING"
        propeller.delete(first)
        propeller.until(second, "SUCCEEDED")
        wait_for(lambda: not run.pods())
        assert len(pods.pods()) == 2


def test_with_the_api_server_down_get_answers_and_create_waits(sandbox, propeller, run):
    meta = propeller.create(run.request(script=FOREVER))
    propeller.until(meta, "RUNNING")

    sandbox.stop_api_server()
    try:
        call = propeller.stub.CreateTask.future(run.request(node="n1"))
        time.sleep(3)
        assert (propeller.get(meta)[0], call.done()) == ("RUNNING", False)
    finally:
        sandbox.start_api_server()
    propeller.until(call.result().resource_meta, "SUCCEEDED")


def test_a_permission_that_is_missing_for_a_moment_fails_no_task(cluster, propeller, run):
    rules = cluster.get("roles", "bide", run.namespace)["rules"]
    others = [rule for rule in rules if rule["resources"] != ["flyteworkflows"]]

    cluster.patch("roles", "bide", run.namespace, {"rules": others})
    try:
        time.sleep(1)
        call = propeller.stub.CreateTask.future(run.request())
        time.sleep(2)
        assert not call.done()
    finally:
        cluster.patch("roles", "bide", run.namespace, {"rules": rules})
    propeller.until(call.result().resource_meta, "SUCCEEDED")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--connector=:8000"], "is no address"),
        (["--connector=70000"], "is no address"),
        (["--connector=0", "--observe"], "drop --observe"),
        (["--connector={taken}"], "cannot listen on 127.0.0.1:"),
    ],
)
def test_flags_that_cannot_work_end_the_server(sandbox, cluster, server, flags, words):
    argv = [*BIDE, "serve", f"--kubeconfig={sandbox.kubeconfig}", "-n", new_namespace(cluster)]
    argv += [flag.format(taken=server.port) for flag in flags]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)

    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr
