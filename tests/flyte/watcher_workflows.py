"""Native Flyte tasks, with nothing of bide in them. `IMAGE` names the image that is in trouble."""

import os
import urllib.request
from functools import partial

from flytekit import PodTemplate, Resources, map_task, task, workflow
from kubernetes.client import V1Container, V1PodSpec, V1ResourceRequirements

IMAGE = os.environ["IMAGE"]
SMALL = Resources(cpu="30m", mem="400Mi")


@task(container_image=IMAGE, retries=3, requests=SMALL)
def retried() -> None:
    pass


@task(container_image=IMAGE, requests=SMALL)
def unretried() -> None:
    pass


@task(
    retries=3,
    pod_template=PodTemplate(
        pod_spec=V1PodSpec(
            containers=[],
            init_containers=[V1Container(name="fetch", image=IMAGE, command=["true"])],
        )
    ),
)
def after_init() -> None:
    pass


DEVICE = V1ResourceRequirements(limits={"example.com/device": "1"})


@task(
    container_image=IMAGE,
    pod_template=PodTemplate(
        pod_spec=V1PodSpec(containers=[V1Container(name="primary", resources=DEVICE)])
    ),
)
def with_device() -> None:
    pass


@task(container_image=IMAGE, requests=SMALL)
def item(number: int, counter: str) -> int:
    urllib.request.urlopen(f"{counter}/{number}").close()
    return number


@workflow
def in_main() -> None:
    retried()


@workflow
def only_once() -> None:
    unretried()


@workflow
def in_init() -> None:
    after_init()


@workflow
def on_device() -> None:
    with_device()


@workflow
def in_map(numbers: list[int], counter: str) -> list[int]:
    return map_task(partial(item, counter=counter))(number=numbers)
