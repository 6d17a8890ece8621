"""The table's workflows on Argo, and Argo's own commands."""

import json
import re
import secrets
import subprocess
from collections.abc import Iterator

from benchmarks.survival import compiled
from benchmarks.survival.bodies import between, script
from benchmarks.survival.engines import Ending, Phase, Protection
from benchmarks.survival.shapes import KARPENTERS_SPOT, NOTIFY, SLOT, WORK, Extras, Step, Workflow
from bide.sandbox.programs import install
from tests.lab.api import Json
from tests.lab.argo import CLI, ENDED, GROUP, Argo
from tests.lab.images import BUSYBOX
from tests.serving import BIDE

_SHARED = "body"
_KEY = {"parameters": [{"name": "key"}]}


class OnArgo:
    def __init__(self, argo: Argo) -> None:
        self.argo = argo
        self.cli = install(CLI) / "argo"

    def namespace(self) -> str:
        return self.argo.namespace()

    def image(self, *, raises: bool) -> str:
        return BUSYBOX

    def prepare(
        self, namespace: str, workflow: Workflow, protection: Protection | None
    ) -> "ArgoRun":
        documents, ceiling = manifests(workflow), workflow.shape.cap
        if protection:
            documents, notes = _hardened(documents, protection)
            if printed := re.search(r"at most (\d+) pods", notes):
                ceiling = int(printed[1])
        return ArgoRun(self, namespace, documents, ceiling)


class ArgoRun:
    """The last of the documents is the Workflow or a CronWorkflow, and any others are libraries."""

    def __init__(
        self, engine: OnArgo, namespace: str, documents: list[Json], ceiling: int | None
    ) -> None:
        self._argo, self._cli, self._namespace = engine.argo, engine.cli, namespace
        self._documents = documents
        self._name = ""
        self.ceiling = ceiling

    def launch(self) -> None:
        for document in self._documents:
            self._name = self._argo.submit(self._namespace, document)
        if self._documents[-1]["kind"] == "CronWorkflow":
            lab, namespace = self._argo.lab, self._namespace
            [first] = lab.wait_for(lambda: lab.api.list("workflows", namespace), 180, interval=1)
            lab.api.patch("cronworkflows", self._name, namespace, {"spec": {"suspend": True}})
            self._name = first["metadata"]["name"]

    def ending(self) -> Ending:
        workflow = self._argo.get(self._namespace, self._name)
        status = workflow["status"]
        said = "\n".join(x.get("message", "") for x in (status, *status.get("nodes", {}).values()))
        if status.get("phase") not in ENDED:
            return Ending(Phase.UNFINISHED, said)
        if status["phase"] == "Succeeded":
            return Ending(Phase.SUCCEEDED)
        return Ending(Phase.STOPPED if workflow["spec"].get("shutdown") else Phase.FAILED, said)

    def command(self, verb: str) -> None:
        words = verb.split()
        makes_a_run = words[0] == "resubmit"
        argv = [self._cli, *words, "--namespace", self._namespace, self._name]
        said = self._argo.lab.run(argv + ["--output=name"] * makes_a_run).stdout
        if makes_a_run:
            self._name = said.strip()

    def discard(self) -> None:
        if self._name:
            self._argo.lab.api.delete("workflows", self._name, self._namespace)


def manifests(workflow: Workflow) -> list[Json]:
    """The Workflow as its user would write it, after any WorkflowTemplate that it needs."""
    shape, name = workflow.shape, f"run-{secrets.token_hex(2)}"
    handler = (Step(NOTIFY),) if shape.has_exit_handler else ()
    names = [_SHARED] if shape.shared_template else shape.tasks()
    leaves = [_leaf(workflow, each) for each in names]
    templates = list(_dags(workflow, "main", shape.steps, top=True))
    spec: Json = {"entrypoint": "main"}
    if shape.cap:
        spec["parallelism"] = shape.cap
    if handler:
        spec["onExit"] = "finally"
        templates += _dags(workflow, "finally", handler, top=True)
    if shape.shared_template == "library":
        library = _document("WorkflowTemplate", "library", {"templates": leaves})
        return [library, _document("Workflow", name, spec | {"templates": templates})]
    spec["templates"] = templates + leaves
    compilers = {"kubeflow": compiled.kubeflow, "metaflow": compiled.metaflow}
    spec = compilers[shape.form](workflow) if shape.form in compilers else spec
    if shape.form in ("reference", "metaflow"):
        referring = _document("Workflow", name, {"workflowTemplateRef": {"name": "library"}})
        return [_document("WorkflowTemplate", "library", spec), referring]
    if shape.form == "cron":
        return [_document("CronWorkflow", name, {"schedules": ["* * * * *"], "workflowSpec": spec})]
    return [_document("Workflow", name, spec)]


def _document(kind: str, name: str, spec: Json) -> Json:
    head = {"apiVersion": f"{GROUP}/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def _leaf(workflow: Workflow, name: str) -> Json:
    container = {
        "image": workflow.images[WORK if name == _SHARED else name],
        "command": ["sh", "-c", script(f"{workflow.url}/{{{{inputs.parameters.key}}}}")],
        "resources": {"requests": {"cpu": f"{SLOT * workflow.shape.slots_per_pod}m"}},
    }
    template = {"name": name, "inputs": _KEY, "container": container}
    if workflow.retries and name != NOTIFY:
        template["retryStrategy"] = {"limit": str(workflow.retries)}
    if name == WORK:
        _add_extras(template, workflow.extras)
    return template


def _add_extras(template: Json, extras: Extras) -> None:
    container = template["container"]
    for name, text in extras.init_scripts.items():
        init = {"name": name, "image": BUSYBOX, "command": ["sh", "-c", text]}
        template.setdefault("initContainers", []).append(init)
    if extras.sidecar:
        template["sidecars"] = [{"name": "side", "image": extras.sidecar, "command": ["true"]}]
    if extras.artifact:
        artifact = {"name": "data", "path": "/data", "http": {"url": extras.artifact}}
        template["inputs"] = _KEY | {"artifacts": [artifact]}
    if extras.last_words:
        container["command"][-1] = f"echo {extras.last_words}; {container['command'][-1]}"
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    if (extras.before, extras.after) != (":", ":"):
        container["command"][-1] = between(extras.before, container["command"][-1], extras.after)
    if extras.memory:
        container["resources"]["requests"]["memory"] = extras.memory
        container["resources"]["limits"] = {"memory": extras.memory}
    if extras.on_spot:
        template["nodeSelector"] = KARPENTERS_SPOT | extras.selector
    if extras.tolerations:
        template["tolerations"] = extras.tolerations
    if not extras.has_command:
        container["args"] = container.pop("command")


def _dags(workflow: Workflow, name: str, steps: tuple[Step, ...], *, top: bool) -> Iterator[Json]:
    prefix = "" if top else "{{inputs.parameters.key}}."
    tasks = [_task(workflow, step, prefix) for step in steps]
    yield {"name": name, "dag": {"tasks": tasks}} | ({} if top else {"inputs": _KEY})
    for step in steps:
        if step.steps:
            yield from _dags(workflow, step.name, step.steps, top=False)


def _task(workflow: Workflow, step: Step, prefix: str) -> Json:
    task: Json = {"name": step.name}
    if step.steps or not workflow.shape.shared_template:
        task["template"] = step.name
    elif workflow.shape.shared_template == "library":
        task["templateRef"] = {"name": "library", "template": _SHARED}
    else:
        task["template"] = _SHARED
    if step.width > 1:
        task["withSequence"] = {"count": str(step.width)}
    if step.after:
        task["depends"] = " && ".join(step.after)
    key = f"{prefix}{step.name}-{'{{item}}' if step.width > 1 else 0}"
    return task | {"arguments": {"parameters": [{"name": "key", "value": key}]}}


def _hardened(documents: list[Json], protection: Protection) -> tuple[list[Json], str]:
    """The documents after `bide harden`, and its notes."""
    settings = [f"--set={name}={value}" for name, value in protection.policy.items()]
    done = subprocess.run(
        [*BIDE, "harden", "-", *settings, *protection.flags],
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"bide harden failed: {done.stderr}")
    return json.loads(done.stdout)["items"], done.stderr
