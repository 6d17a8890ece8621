"""What stays of a failed `Bide` task, and that no pod starts once Flyte has given its task up."""

import json
import time

import pytest
from flytekit import task

from bide import Policy
from bide_flyte import Bide
from tests.builders import exited
from tests.flyte.calling import Propeller, Run, new_namespace, valued
from tests.flyte.conftest import Listening
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import PodLog

FAILS = {"exit-code": "3", "run-time": "0.2s"}


def test_a_failed_pod_outlasts_flytes_delete_and_goes_with_its_execution(cluster, propeller, run):
    meta = propeller.create(run.request(script=FAILS))
    propeller.until(meta, "RETRYABLE_FAILED")
    propeller.delete(meta)
    propeller.until(propeller.create(run.request(retry=1)), "SUCCEEDED")
    cluster.patch("flyteworkflows", run.name, run.namespace, {"status": {"phase": 3}})

    wait_for(lambda: [pod["status"]["phase"] for pod in run.pods()] == ["Failed"])
    cluster.delete("flyteworkflows", run.name, run.namespace)
    wait_for(lambda: not run.pods(), 120)


def test_a_task_sets_how_long_its_pod_stays(propeller, run):
    @task(task_config=Bide(keep_failed="4s"))
    def step() -> None: ...

    propeller.until(propeller.create(run.request(step, script=FAILS)), "RETRYABLE_FAILED")

    assert run.pods()
    wait_for(lambda: not run.pods(), 30)


def test_a_failed_pod_gives_way_to_one_that_waits_at_the_gate(sandbox, cluster):
    namespace = new_namespace(cluster)
    set_quota(cluster, namespace, {"count/pods": "1"})
    with Listening(sandbox.kubeconfig, namespace, flags=["--gate", "--connector=0"]) as server:
        propeller, run = Propeller(server.port), Run(cluster, namespace)
        with propeller.channel:
            propeller.until(propeller.create(run.request(script=FAILS)), "RETRYABLE_FAILED")
        meta = {"name": "native", "annotations": {"bide/claimant": "another"}}
        spec = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "example.com/a"}]}
        assert run.pods()

        def admitted():
            try:
                body = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
                return cluster.create(body, namespace)
            except Exception as error:
                assert "exceeded quota" in str(error)

        wait_for(admitted, 60, interval=1)


def test_running_out_of_memory_is_shown_whatever_the_task_reported(cluster, propeller, run):
    meta = propeller.create(run.request(valued, nodeSelector={"no": "such-node"}))
    killed = exited(137, "OOMKilled", "flytekit-error/1 system\nboom", name="primary")
    status = {"status": {"phase": "Failed", "containerStatuses": [killed]}}
    name = run.pod()["metadata"]["name"]
    cluster.patch("pods", name, run.namespace, status, subresource="status")

    assert propeller.until(meta, "RETRYABLE_FAILED", "bide: out-of-memory: ").endswith("boom")


def test_an_unknown_option_is_skipped_and_reported(cluster, propeller, run):
    request = run.request(script={"run-time": "3s"})
    request.template.custom.update({"policy": '{"version":1,"node_wait":"2m","from_later":1}'})
    request.task_execution_metadata.annotations["bide/policy"] = '{"api_wait":"3m","newer":"1h"}'
    meta = propeller.create(request)
    stored = run.pod()["metadata"]["annotations"]["bide/policy"]

    assert Policy.from_json(stored) == Policy(node_wait="2m", api_wait="3m")
    propeller.until(meta, "SUCCEEDED")
    [said] = wait_for(
        lambda: [e for e in cluster.list("events", run.namespace) if e["reason"] == "BideBadPolicy"]
    )
    assert "from_later" in said["message"]
    assert "newer" in said["message"]


def node(**fields):
    return {"phase": 1, "nodeStatus": {"n0": fields}}


GIVEN_UP = {
    "failed": {"phase": 5},
    "aborted": {"phase": 6},
    "a sibling has failed": {"phase": 4},
    "timing out": node(phase=9),
    "timed out, with a retry to come": node(phase=8),
    "retried": node(phase=2, attempts=1),
}


@pytest.mark.parametrize("down", [True, False], ids=["while-down", "while-serving"])
@pytest.mark.soak
def test_a_queued_task_that_flyte_has_given_up_never_starts(cluster, start_connector, down):
    namespace = new_namespace(cluster)
    set_quota(cluster, namespace, {"pods": "1"})
    with start_connector(namespace) as server, PodLog(cluster, namespace) as log:
        propeller = Propeller(server.port)
        blocker, live = Run(cluster, namespace), Run(cluster, namespace)
        runs = {name: Run(cluster, namespace) for name in (*GIVEN_UP, "deleted")}
        with propeller.channel:
            propeller.until(
                propeller.create(blocker.request(script={"run-time": "forever"})), "RUNNING"
            )
            for run in runs.values():
                propeller.create(run.request())
            last = propeller.create(live.request())
            propeller.until(last, "WAITING_FOR_RESOURCES")
            if down:
                server.kill()
            for run, status in [
                (live, node(phase=2)),
                *zip(runs.values(), GIVEN_UP.values(), strict=False),
            ]:
                status = {"dataDir": f"s3://bucket/{run.name}", **status}
                cluster.patch("flyteworkflows", run.name, namespace, {"status": status})
            held = {"metadata": {"finalizers": ["flyte.org/finalizer"]}}
            cluster.patch("flyteworkflows", runs["deleted"].name, namespace, held)
            cluster.delete("flyteworkflows", runs["deleted"].name, namespace)
            cluster.patch("resourcequotas", "team", namespace, {"spec": {"hard": {"pods": "20"}}})
            if down:
                server.start()
            propeller.until(last, "SUCCEEDED")
            time.sleep(1)

        started = {pod["metadata"]["labels"]["execution-id"] for pod in log.pods()}
        assert started == {blocker.name, live.name}


def test_a_task_for_a_failure_starts_once_flyte_handles_the_failure(cluster, propeller, served):
    run = Run(cluster, served, status={"phase": 4})
    meta = propeller.create(run.request())
    wait_for(lambda: json.loads(run.records()[0]["data"]["state"]).get("sent"))
    assert not run.pods()

    cluster.patch("flyteworkflows", run.name, served, {"status": {"phase": 7}})
    propeller.until(meta, "SUCCEEDED")
