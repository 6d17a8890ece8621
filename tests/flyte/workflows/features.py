"""What works on a native task, on `Bide` tasks. `IMAGE` is the lab's task image."""

import asyncio
import os
import urllib.request
from functools import partial

import flytekit
from flytekit import (
    Cache,
    Deck,
    ImageSpec,
    PodTemplate,
    Resources,
    Secret,
    WorkflowFailurePolicy,
    dynamic,
    task,
    workflow,
)
from flytekit.core.node_creation import create_node
from flytekit.extras.accelerators import T4

from bide_flyte import Bide, guarded, map_task

IMAGE = os.environ["IMAGE"]
CONFIG = Bide(pull_grace="7m")
EVERYTHING = {
    "secret_requests": [
        Secret("vault", "token", mount_requirement=Secret.MountType.ENV_VAR),
        Secret("vault", "token", mount_requirement=Secret.MountType.FILE),
    ],
    "requests": Resources(cpu="20m", mem="300Mi", gpu="1", ephemeral_storage="100Mi"),
    "limits": Resources(mem="600Mi", gpu="1"),
    "accelerator": T4,
    "shared_memory": "16Mi",
    "interruptible": True,
    "environment": {"COLOUR": "green"},
    "labels": {"team": "maps"},
    "annotations": {"example.com/note": "kept"},
}


def template(primary, script, account=None):
    from kubernetes.client import V1Container, V1PodSpec

    sidecar = V1Container(name="helper", image=IMAGE, command=["sh", "-c", script])
    spec = V1PodSpec(
        containers=[sidecar], termination_grace_period_seconds=1, service_account_name=account
    )
    return PodTemplate(spec, primary, labels={"template": primary})


def read_secret():
    return flytekit.current_context().secrets.get("vault", "token") + os.environ["COLOUR"]


@task(task_config=CONFIG, **EVERYTHING)
def equipped() -> str:
    return read_secret()


@task(**EVERYTHING)
def equipped_native() -> str:
    return read_secret()


@task(task_config=CONFIG, cache=Cache(version="1"))
def cached(counter: str) -> int:
    urllib.request.urlopen(f"{counter}/cached").close()
    return 7


@task(task_config=CONFIG, pod_template=template("work", "sleep 9999", "in-template"))
def beside_a_sidecar() -> None:
    pass


@task(
    task_config=CONFIG,
    enable_deck=True,
    container_image=ImageSpec(base_image=IMAGE, builder="noop"),
)
def with_deck() -> None:
    Deck("notes", "<p>from the task</p>")


@task(task_config=CONFIG)
async def awaited(number: int) -> int:
    await asyncio.sleep(0)
    return number + 1


@task(task_config=CONFIG)
def scaled(number: int, by: int) -> int:
    return number * by


@guarded(pull_grace="9m")
@task
def halved(number: int) -> int:
    return number // 2


@dynamic(task_config=CONFIG)
def spawning(number: int) -> list[int]:
    return map_task(halved)(number=[scaled(number=number, by=2)])


@workflow(failure_policy=WorkflowFailurePolicy.FAIL_AFTER_EXECUTABLE_NODES_COMPLETE)
def tour(counter: str) -> tuple[str, str, int, int, list[int], list[int], list[int], int]:
    first = cached(counter=counter).with_overrides(node_name="cold")
    second = cached(counter=counter).with_overrides(node_name="warm")
    first >> second
    beside_a_sidecar().with_overrides(node_name="sidecar")
    with_deck().with_overrides(node_name="deck")
    overridden = scaled(number=3, by=3).with_overrides(
        node_name="overridden",
        requests=Resources(cpu="33m"),
        limits=Resources(cpu="2", mem="700Mi"),
        pod_template=template("renamed", "exit 1", "in-override"),
    )
    tripled = partial(scaled, by=3)
    return (
        equipped().with_overrides(node_name="bide"),
        equipped_native().with_overrides(node_name="native"),
        second,
        create_node(awaited, number=1).o0,
        spawning(number=5),
        map_task(tripled)(number=[1, 2]),
        map_task(tripled, isolate=True)(number=[4]).with_overrides(
            requests=Resources(cpu="44m"), limits=Resources(cpu="1")
        ),
        overridden,
    )
