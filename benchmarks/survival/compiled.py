"""The table's bodies, in the shapes of workflow that Kubeflow Pipelines and Metaflow compile to."""

import json

from benchmarks.survival.bodies import script
from benchmarks.survival.shapes import NOTIFY, WORK, Workflow
from tests.lab.api import Json
from tests.lab.images import BUSYBOX


def _shell(text: str, image: str = BUSYBOX) -> Json:
    return {"image": image, "command": ["sh", "-c", text]}


def _task(name: str, template: str, after: str = "", **values: str) -> Json:
    parameters = [{"name": key, "value": value} for key, value in values.items()]
    task = {"name": name, "template": template, "arguments": {"parameters": parameters}}
    return task | ({"depends": f"{after}.Succeeded"} if after else {})


def _takes(*names: str) -> Json:
    return {"inputs": {"parameters": [{"name": name} for name in names]}}


def _gives(name: str) -> Json:
    return {"outputs": {"parameters": [{"name": name, "valueFrom": {"path": f"/tmp/{name}"}}]}}


def kubeflow(workflow: Workflow) -> Json:
    """The spec of one task under an exit handler.

    Every task is a driver, whose output patches the pod of the one template that runs them all.
    """

    def component(name: str) -> list[Json]:
        driver = f"{name}-driver"
        patch = f"{{{{tasks.{driver}.outputs.parameters.patch}}}}"
        return [
            _task(driver, "system-container-driver", key=f"{name}-0"),
            _task(name, "system-container-executor", driver, patch=patch),
        ]

    variable = {"name": "KEY", "value": "{{inputs.parameters.key}}"}
    patch = json.dumps({"containers": [{"name": "main", "env": [variable]}]})
    executor = _task("executor", "system-container-impl", patch="{{inputs.parameters.patch}}")
    handled = _task("exit-handler-1", "comp-exit-handler-1")
    templates = [
        {"name": "entrypoint", "dag": {"tasks": [_task("root", "root")]}},
        {
            "name": "root",
            "dag": {"tasks": [handled | {"hooks": {"exit": {"template": "exit-hook"}}}]},
        },
        {"name": "comp-exit-handler-1", "dag": {"tasks": component(WORK)}},
        {"name": "exit-hook", "dag": {"tasks": component(NOTIFY)}},
        {"name": "system-container-driver", "container": _shell(f"echo '{patch}' > /tmp/patch")}
        | _takes("key")
        | _gives("patch"),
        {"name": "system-container-executor", "dag": {"tasks": [executor]}} | _takes("patch"),
        {
            "name": "system-container-impl",
            "podSpecPatch": "{{inputs.parameters.patch}}",
            "initContainers": [{"name": "kfp-launcher", **_shell("true")}],
            "container": _shell(script(f"{workflow.url}/$KEY"), workflow.images[WORK]),
        }
        | _takes("patch"),
    ]
    return {"entrypoint": "entrypoint", "templates": templates}


def metaflow(workflow: Workflow) -> Json:
    """The spec of a flow with a `foreach` of two and its join. Each split is a DAG of its own."""

    def step(name: str, text: str, **fields: object) -> Json:
        limits = {"activeDeadlineSeconds": 432_000, "failFast": True}
        return {"name": name, "container": _shell(text), **limits, **fields}

    index = "{{inputs.parameters.index}}"
    splits = {"withParam": "{{tasks.start.outputs.parameters.splits}}"}
    tasks = [
        _task("start", "start"),
        _task("start-foreach", "start-foreach", "start", index="{{item}}") | splits,
        _task("merge", "merge", "start-foreach"),
    ]
    split = {"failFast": True, "tasks": [_task(WORK, WORK, index=index)]}
    templates = [
        {"name": "flow", "dag": {"failFast": True, "tasks": tasks}},
        {"name": "start-foreach", "dag": split} | _takes("index"),
        step("start", "echo '[0, 1]' > /tmp/splits", **_gives("splits")),
        step(WORK, script(f"{workflow.url}/{WORK}-{index}"), **_takes("index")),
        step("merge", script(f"{workflow.url}/merge-0")),
    ]
    return {"entrypoint": "flow", "templates": templates}
