# mypy: disable-error-code="import-untyped"
"""The pod for a Create request. Flyte builds the spec, and leaves the rest to the connector."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flyteidl.admin.agent_pb2 import CreateTaskRequest
from google.protobuf.json_format import MessageToDict
from google.protobuf.text_format import MessageToString

from bide.adapter import (
    POLICY_ANNOTATION,
    POLICY_PROBLEM_ANNOTATION,
    Policy,
    excerpt,
    read_known_options,
    read_stored,
)
from bide_flyte.connector_service.defaults import Defaults
from bide_flyte.connector_service.execution import Execution, Refusal
from bide_flyte.contract import (
    POLICY_FIELD,
    PRIMARY_ANNOTATION,
    REPORT_BYTES,
    REPORT_PATH,
    RESOLVER,
)

_FLYTE_BASE32 = str.maketrans("234567", "123456", "=")
# What the kubelet keeps of termination messages: for one container, and for all of a pod's.
_MESSAGE_BYTES, _POD_MESSAGE_BYTES = 4096, 12 * 1024


@dataclass(frozen=True)
class TaskPod:
    """A task's pod, as the Runner is given it."""

    manifest: dict[str, Any]
    main_container: str
    policy: Policy


def task_pod(request: CreateTaskRequest, execution: Execution, defaults: Defaults) -> TaskPod:
    template, run = request.template, request.task_execution_metadata
    spec = _whole_numbers(MessageToDict(template.k8s_pod.pod_spec))
    main = _main_container(spec, template.config.get("primary_container_name", ""))
    if any("{{.outputPrefix}}" in word for word in main.get("args", ())):
        raise Refusal(
            "this Flyte backend is too old for task_config=Bide(...): only from 1.16.7 does it "
            "give a connector the finished pod. Upgrade Flyte, or write @guarded(...) instead."
        )
    place = (template.id.name, run.task_execution_id.node_execution_id.node_id)
    _settle_account(spec, execution, execution.service_accounts(*place))
    _ask_for_errors(spec, main)

    # In Flyte's order: each source overrides those before it.
    sources: list[Mapping[str, Any]] = [defaults, MessageToDict(template.k8s_pod.metadata)]
    overrides = [each.get("metadata") or {} for each in execution.overrides(*place)]
    if overrides and all(each == overrides[0] for each in overrides):  # else we cannot tell whose
        sources.append(overrides[0])
    sources.append(MessageToDict(template.metadata.metadata))
    policy, problem = _merged_policy(request, sources)
    sources += [{"labels": run.labels, "annotations": run.annotations}, _for_webhook(request)]
    labels, annotations = (
        {name: value for source in sources for name, value in source.get(field, {}).items()}
        for field in ("labels", "annotations")
    )
    annotations |= {POLICY_ANNOTATION: policy.to_json(), PRIMARY_ANNOTATION: main["name"]}
    if problem:
        annotations[POLICY_PROBLEM_ANNOTATION] = problem
    metadata = {"labels": labels, "annotations": annotations}
    return TaskPod({"metadata": metadata, "spec": spec}, main["name"], policy)


def _merged_policy(
    request: CreateTaskRequest, sources: list[Mapping[str, Any]]
) -> tuple[Policy, str]:
    """The annotations' policies under the task's and the execution's, and what was skipped."""
    notes = [source.get("annotations", {}).get(POLICY_ANNOTATION) for source in sources]
    layers = [read_stored(text) for text in notes if text]
    if own := MessageToDict(request.template.custom).get(POLICY_FIELD):
        layers.append(read_known_options(own))
    if text := request.task_execution_metadata.annotations.get(POLICY_ANNOTATION):
        layers.append(read_stored(text))
    policy = Policy()
    for layer in layers:
        policy = layer.policy.over(policy)
    problems = dict.fromkeys(layer.problem for layer in layers if layer.problem)
    return policy, excerpt("; ".join(problems))


def _whole_numbers(value: Any) -> Any:
    """A protobuf Struct has only floats, and the API server refuses `runAsUser: 1000.0`."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _main_container(spec: dict[str, Any], registered: str) -> dict[str, Any]:
    """An overriding pod template may give it another name than the registered one."""
    containers: list[dict[str, Any]] = spec.get("containers") or []
    found = [each for each in containers if RESOLVER in each.get("args", ())]
    found += [each for each in containers if each.get("name") == registered]
    if not found:
        raise Refusal(
            "the task has no pod spec with its primary container. Declare it with "
            "@task(task_config=Bide(...)), and map over it only with bide_flyte.map_task."
        )
    return found[0]


def _settle_account(spec: dict[str, Any], execution: Execution, allowed: set[str]) -> None:
    older_spelling = spec.pop("serviceAccount", None)
    account = spec.get("serviceAccountName") or older_spelling or execution.service_account
    if account not in allowed:
        raise Refusal(
            f"the pod asks for the service account {account!r}, and execution "
            f"{execution.metadata.name} runs as {execution.service_account!r}. Launch the "
            "execution with the account that the task needs."
        )
    spec["serviceAccountName"] = account


def _ask_for_errors(spec: dict[str, Any], main: dict[str, Any]) -> None:
    """flytekit exits 0 after an exception, and Flyte never asks a task with no outputs for one."""
    count = len(spec["containers"]) + len(spec.get("initContainers") or ())
    ours = {
        "FLYTE_FAIL_ON_ERROR": "true",
        REPORT_PATH: main.get("terminationMessagePath") or "/dev/termination-log",
        REPORT_BYTES: str(min(_MESSAGE_BYTES, _POD_MESSAGE_BYTES // count)),
    }
    main["env"] = [each for each in main.get("env") or () if each.get("name") not in ours]
    main["env"] += [{"name": name, "value": value} for name, value in ours.items()]
    main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def _for_webhook(request: CreateTaskRequest) -> dict[str, dict[str, str]]:
    """What Flyte's pod webhook reads to inject secrets."""
    labels, annotations = {}, {}
    for index, secret in enumerate(request.template.security_context.secrets):
        labels["inject-flyte-secrets"] = "true"
        encoded = base64.b32encode(MessageToString(secret).encode()).decode()
        annotations[f"flyte.secrets/s{index}"] = encoded.lower().translate(_FLYTE_BASE32)
    if identity := request.task_execution_metadata.identity.execution_identity:
        labels["execution-identity"] = re.sub("[^-a-z0-9]+", "-", identity.lower())[:63].strip("-")
    return {"labels": labels, "annotations": annotations}
