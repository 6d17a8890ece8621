"""Propeller's side of the connector protocol, over a real channel, for a cluster with no Flyte."""

import re
import secrets

import grpc
from flyteidl.admin import agent_pb2 as messages
from flyteidl.core.execution_pb2 import TaskExecution
from flyteidl.service.agent_pb2_grpc import AsyncAgentServiceStub
from flytekit import task
from google.protobuf.json_format import MessageToDict

from bide_flyte import Bide
from tests.flyte.connecting import documented_backend
from tests.flyte.executions import DEFINITION, GROUP
from tests.flyte.serializing import template
from tests.lab.waiting import wait_for


@task(task_config=Bide())
def void() -> None: ...


@task(task_config=Bide())
def valued() -> int:
    return 1


def define_flyteworkflows(api):
    if not api.serves("flyteworkflows"):
        api.create(DEFINITION)
        wait_for(lambda: api.serves("flyteworkflows"))


def new_namespace(api):
    name = f"flyte-{secrets.token_hex(3)}"
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    wait_for(lambda: api.get("serviceaccounts", "default", name))
    return name


class Run:
    """A live execution: a FlyteWorkflow, with any further `fields`."""

    def __init__(self, api, namespace, **fields):
        self.api, self.namespace, self.name = api, namespace, f"e{secrets.token_hex(5)}"
        self.id = {"project": "project", "domain": "domain", "name": self.name}
        body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "flyteworkflow", "executionId": self.id}
        api.create(body | {"metadata": {"name": self.name}} | fields, namespace)

    def request(self, task=void, *, node="n0", retry=0, script=None, rendered=True, **spec):
        """`script` tells the sandbox how the pod behaves, and `spec` changes the pod's."""
        prefix = f"s3://bucket/{self.name}/{node}/data/{retry}"
        request = messages.CreateTaskRequest(template=template(task), output_prefix=prefix)
        [main] = MessageToDict(request.template.k8s_pod.pod_spec)["containers"]
        main["image"] = f"example.com/{self.name}:1"
        if rendered:
            main["args"] = [re.sub("{{.*}}", prefix, word) for word in main["args"]]
        request.template.k8s_pod.pod_spec.update({"containers": [main], **spec})
        run = request.task_execution_metadata
        run.namespace = self.namespace
        run.labels.update({"execution-id": self.name, "node-id": node})
        run.annotations.update({f"sandbox.bide/{k}": v for k, v in (script or {}).items()})
        run.task_execution_id.retry_attempt = retry
        run.task_execution_id.task_id.CopyFrom(request.template.id)
        run.task_execution_id.node_execution_id.node_id = node
        for name, value in self.id.items():
            setattr(run.task_execution_id.node_execution_id.execution_id, name, value)
        return request

    def pods(self):
        return self.api.list("pods", self.namespace, labels=f"execution-id={self.name}")

    def pod(self):
        return wait_for(self.pods, what="a pod")[0]

    def records(self):
        found = self.api.list("configmaps", self.namespace, labels="bide/record=attempt")
        owners = [each["metadata"].get("ownerReferences", [{}])[0].get("name") for each in found]
        return [each for each, owner in zip(found, owners, strict=True) if owner == self.name]


class Propeller:
    """Its channel has the manual's service config."""

    def __init__(self, port):
        settings = documented_backend(port)["plugins"]["connector-service"]["connectors"]["bide"]
        options = {
            "grpc.service_config": settings["defaultServiceConfig"],
            "grpc.enable_http_proxy": 0,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        self.channel = grpc.insecure_channel(settings["endpoint"], list(options.items()))
        self.stub = AsyncAgentServiceStub(self.channel)

    def create(self, request):
        return self.stub.CreateTask(request).resource_meta

    def get(self, meta):
        """The phase's name, and the message."""
        request = messages.GetTaskRequest(task_type="bide", resource_meta=meta)
        resource = self.stub.GetTask(request, wait_for_ready=True).resource
        return TaskExecution.Phase.Name(resource.phase), resource.message

    def delete(self, meta):
        self.stub.DeleteTask(messages.DeleteTaskRequest(task_type="bide", resource_meta=meta))

    def until(self, meta, phase, words=""):
        """Wait for this phase with these words, and return the whole message."""

        def arrived():
            seen = self.get(meta)
            assert seen[0] == phase or not seen[0].endswith(("FAILED", "SUCCEEDED")), seen
            return seen if seen[0] == phase and words in seen[1] else None

        return wait_for(arrived, what=lambda: f"{phase} {words}: {self.get(meta)}")[1]
