"""The connector through a real gRPC channel, on a real API server: what Flyte is told."""

import base64
import json

import grpc
import pytest
from flyteidl.admin.agent_pb2 import ListAgentsRequest
from flyteidl.core.security_pb2 import Secret as SecretMessage
from flyteidl.service.agent_pb2_grpc import AgentMetadataServiceStub
from flytekit import Secret, task
from google.protobuf import text_format
from grpc_health.v1 import health_pb2, health_pb2_grpc

from bide import Policy
from bide_flyte import Bide, guarded
from tests.builders import exited
from tests.flyte.calling import Run, valued, void
from tests.lab.waiting import wait_for

FOREVER = {"run-time": "forever"}
NOWHERE = {"no": "such-node"}
TRACE = 'Trace:\n  File "t.py", line 3\nValueError: no'


def end_pod(run, code, message, name=None):
    """End a pod that no node has taken, so that the test writes its termination message."""
    pod = wait_for(lambda: [p for p in run.pods() if name in (None, p["metadata"]["name"])])[0]
    statuses = [exited(code, message=message, name="primary")]
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": statuses}
    name = pod["metadata"]["name"]
    run.api.patch("pods", name, run.namespace, {"status": status}, subresource="status")
    return name


def test_it_listens_on_loopback_and_describes_itself(server, propeller):
    [agent] = AgentMetadataServiceStub(propeller.channel).ListAgents(ListAgentsRequest()).agents
    health = health_pb2_grpc.HealthStub(propeller.channel).Check(health_pb2.HealthCheckRequest())

    assert server.host == "127.0.0.1"
    assert [(each.name, each.version) for each in agent.supported_task_categories] == [("bide", 0)]
    assert not agent.is_sync
    assert health.status == health.SERVING


def test_a_task_runs_once_however_often_it_is_created(propeller, run):
    request = run.request(script={"run-time": "3s"})
    first, second = (propeller.stub.CreateTask.future(request) for _ in range(2))
    meta = first.result().resource_meta

    assert second.result().resource_meta == meta
    propeller.until(meta, "SUCCEEDED")
    wait_for(lambda: not run.pods())
    assert propeller.create(request) == meta
    propeller.delete(meta)
    assert (propeller.get(meta)[0], run.pods(), len(run.records())) == ("SUCCEEDED", [], 1)
    assert json.loads(meta)["version"] == 1


def test_nodes_with_one_id_in_two_subworkflows_are_two_tasks(propeller, run):
    first, second = run.request(), run.request()
    second.output_prefix = second.output_prefix.replace("/n0/", "/n1/data/0/n0/")

    assert propeller.create(first) != propeller.create(second)


def test_the_pod_has_whole_numbers_labels_secrets_and_the_policy(propeller, run):
    secret = Secret("vault", "tökén", mount_requirement=Secret.MountType.FILE)

    @guarded(pull_grace="1m", node_wait="2m")
    @task(
        task_config=Bide(pull_grace="3m", quota_wait="4m"),
        labels={"team": "maps", "node-id": "overridden"},
        secret_requests=[secret],
        environment={"FLYTE_FAIL_ON_ERROR": "false"},
    )
    def step() -> None: ...

    request = run.request(step, script=FOREVER, securityContext={"runAsUser": 1000})
    request.task_execution_metadata.identity.execution_identity = "Ann.Lee@@example.com"
    request.task_execution_metadata.annotations["bide/policy"] = '{"quota_wait": "5m"}'
    request.inputs.literals["large"].scalar.primitive.string_value = "x" * 20 * 2**20
    propeller.until(propeller.create(request), "RUNNING")
    pod = run.pod()
    labels, notes = pod["metadata"]["labels"], pod["metadata"]["annotations"]

    assert pod["spec"]["securityContext"] == {"runAsUser": 1000}
    assert (labels["team"], labels["node-id"]) == ("maps", "n0")
    assert labels["execution-identity"] == "ann-lee-example-com"
    assert labels["inject-flyte-secrets"] == "true"
    standard = notes["flyte.secrets/s0"].upper().translate(str.maketrans("123456", "234567"))
    text = base64.b32decode(standard + "=" * (-len(standard) % 8))
    assert text_format.Parse(text, SecretMessage()) == secret.to_flyte_idl()
    expected = Policy(node_wait="2m", pull_grace="3m", quota_wait="5m")
    assert Policy.from_json(notes["bide/policy"]) == expected
    assert notes["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    env = pod["spec"]["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "FLYTE_FAIL_ON_ERROR"] == ["true"]


def test_a_throttled_pull_waits_with_its_reason_and_then_runs(sandbox, propeller, run):
    sandbox.registry.throttle(f"*/{run.name}:*")
    meta = propeller.create(run.request())

    assert "429" in propeller.until(meta, "INITIALIZING", "bide: pull-throttled: ")
    sandbox.registry.clear(f"*/{run.name}:*")
    propeller.until(meta, "SUCCEEDED")


def test_a_pod_that_no_node_takes_waits_with_its_reason(propeller, run):
    meta = propeller.create(run.request(nodeSelector=NOWHERE))

    propeller.until(meta, "WAITING_FOR_RESOURCES", "bide: no-node-fits: ")


def test_an_eviction_is_no_failure(cluster, propeller, run):
    meta = propeller.create(run.request(script={"run-time": "8s"}))
    propeller.until(meta, "RUNNING")
    cluster.evict(run.pod()["metadata"]["name"], run.namespace)

    propeller.until(meta, "SUCCEEDED")
    assert json.loads(run.records()[0]["data"]["state"])["spent"] == {"resubmits": 1}


def test_a_missing_image_fails_for_good_by_the_tasks_policy(sandbox, propeller, run):
    @task(task_config=Bide(fail_grace="2s"))
    def step() -> None: ...

    sandbox.registry.missing(f"*/{run.name}:*")
    message = propeller.until(propeller.create(run.request(step)), "FAILED")

    assert message.startswith("bide: image-missing: ")
    assert "fail_grace=2s" in message
    wait_for(lambda: not run.pods())


def test_running_out_of_memory_spends_a_retry_and_gives_a_hint(propeller, run):
    meta = propeller.create(run.request(script={"exit-code": "137", "reason": "OOMKilled"}))

    assert "memory request" in propeller.until(meta, "RETRYABLE_FAILED", "bide: out-of-memory: ")
    propeller.delete(meta)
    assert propeller.get(meta)[0] == "RETRYABLE_FAILED", "Flyte may ask again after its Delete"


@pytest.mark.parametrize(
    ("step", "code", "header", "phase"),
    [
        (void, 1, "flytekit-error/1 final\n", "FAILED"),
        (void, 1, "flytekit-error/1 recoverable\n", "RETRYABLE_FAILED"),
        (void, 0, "flytekit-error/1 final\n", "FAILED"),
        (void, 1, "", "RETRYABLE_FAILED"),
        (valued, 1, "", "RETRYABLE_FAILED"),
    ],
)
def test_an_exception_arrives_with_its_traceback(propeller, run, step, code, header, phase):
    meta = propeller.create(run.request(step, nodeSelector=NOWHERE))
    end_pod(run, code, header + TRACE)

    message = propeller.until(meta, phase)
    assert message.startswith("bide: ")
    assert message.endswith(TRACE)
    wait_for(lambda: len(run.pods()) == bool(code))


def test_a_task_with_outputs_leaves_its_stored_error_to_flyte(propeller, run):
    meta = propeller.create(run.request(valued, nodeSelector=NOWHERE))
    end_pod(run, 1, f"flytekit-error/1 final\n{TRACE}")

    propeller.until(meta, "SUCCEEDED")


def test_a_system_error_is_paid_for_by_the_platform(propeller, run):
    meta = propeller.create(run.request(nodeSelector=NOWHERE))
    for number in range(3):
        end_pod(run, 1, f"flytekit-error/1 system\n{TRACE}", f"{json.loads(meta)['name']}-{number}")

    assert propeller.until(meta, "FAILED", "bide: flytekit-system-error: ").endswith(TRACE)


def test_delete_removes_the_pod_and_can_be_repeated(propeller, run):
    meta = propeller.create(run.request(script=FOREVER))
    propeller.until(meta, "RUNNING")

    propeller.delete(meta)
    propeller.delete(meta)
    wait_for(lambda: not run.pods())
    assert propeller.get(meta)[1].startswith("bide: aborted: ")


def test_a_retry_ends_an_attempt_whose_reply_flyte_never_got(propeller, run):
    lost = propeller.create(run.request(script=FOREVER))
    other = propeller.create(run.request(node="n1", script=FOREVER))
    propeller.until(lost, "RUNNING")

    propeller.until(propeller.create(run.request(retry=1)), "SUCCEEDED")
    assert propeller.get(lost)[1].startswith("bide: aborted: ")
    propeller.until(other, "RUNNING")


def test_an_execution_that_ends_with_no_delete_keeps_no_pod(cluster, propeller, run):
    live = Run(cluster, run.namespace)
    metas = [propeller.create(each.request(script=FOREVER)) for each in (run, live)]
    run.pod()

    cluster.patch("flyteworkflows", run.name, run.namespace, {"status": {"phase": 5}})
    wait_for(lambda: not run.pods())
    propeller.until(metas[1], "RUNNING")


def test_a_deleted_record_is_no_success(cluster, propeller, run):
    meta = propeller.create(run.request(script=FOREVER))
    cluster.delete("configmaps", json.loads(meta)["name"], run.namespace)

    propeller.until(meta, "RETRYABLE_FAILED", "record has been deleted")


@pytest.mark.parametrize(
    ("meta", "words"),
    [
        (b"", "not bide's"),
        (b"\xff", "not bide's"),
        (b'{"version":1,"name":7}', "not bide's"),
        (b'{"version":2}', "version 2"),
    ],
)
def test_a_resource_meta_that_cannot_be_read_is_an_error(propeller, meta, words):
    for call in (propeller.get, propeller.delete):
        with pytest.raises(grpc.RpcError) as raised:
            call(meta)
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert words in raised.value.details()
