"""The table's tasks on Flyte 2. Its SDK imports this, at the launch and in each pod.

`SURVIVAL` holds the workflow as JSON. A group of steps is a task that waits for its children.
"""

import json
import os
import socket
import urllib.request

import flyte

_GIVEN = json.loads(os.environ["SURVIVAL"])
_VARIABLES = {"SURVIVAL": os.environ["SURVIVAL"], **_GIVEN["variables"]}


def _tuning() -> object:
    if not _GIVEN["policy"]:
        return None
    from bide_flyte2 import Bide

    return Bide(**_GIVEN["policy"])


def _environment(name: str, image: str, memory: str = "", **options: object) -> object:
    size = flyte.Resources(cpu=(_GIVEN["cpu"], "1"), memory=memory or ("20Mi", "1Gi"))
    return flyte.TaskEnvironment(
        name, image=image, resources=size, env_vars=_VARIABLES, plugin_config=_tuning(), **options
    )


def _pod_template() -> flyte.PodTemplate | None:
    if not _GIVEN["spec"]:
        return None
    from kubernetes.client import V1Container, V1PodSpec

    return flyte.PodTemplate(
        pod_spec=V1PodSpec(containers=[V1Container(name="primary")], **_GIVEN["spec"])
    )


workers = _environment(
    "workers", _GIVEN["work_image"], _GIVEN["memory"], pod_template=_pod_template()
)
others = _environment("others", _GIVEN["image"], depends_on=[workers])


def _report(key: str) -> None:
    urllib.request.urlopen(f"{_GIVEN['url']}/{key}/{socket.gethostname()}").close()


@workers.task(retries=_GIVEN["retries"])
def work(key: str) -> None:
    _report(key)


@others.task(retries=_GIVEN["retries"])
def other(key: str) -> None:
    _report(key)


def _play(steps: list[dict], prefix: str) -> None:
    """A loop is a `flyte.map` with its defaults, and so goes on without the items that fail."""
    for step in steps:
        keys = [f"{prefix}{step['name']}-{item}" for item in range(step["width"])]
        task, arguments = (work if step["name"] == "work" else other), [keys]
        if step["steps"]:
            task, arguments = group, [[json.dumps(step["steps"])] * len(keys), keys]
        if len(keys) == 1:
            task(*(each[0] for each in arguments))
        else:
            list(flyte.map(task, *arguments))


@others.task
def group(steps: str, key: str) -> None:
    _play(json.loads(steps), f"{key}.")


@others.task
def main(steps: str) -> None:
    _play(json.loads(steps), "")
