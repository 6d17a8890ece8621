"""Native tasks whose images hold a shell stand-in for flytekit, so they have no outputs.

`IMAGES` gives each task's image, by its name.
"""

import json
import os

from flytekit import Resources, conditional, map_task, task, workflow

IMAGES = json.loads(os.environ["IMAGES"])


def light(name, **options):
    small = Resources(cpu="10m", mem="200Mi")
    return task(container_image=IMAGES[name], requests=small, environment={"TASK": name}, **options)


@light("retried", retries=3)
def retried(i: int) -> None: ...


@light("unretried")
def unretried(i: int) -> None: ...


@light("doomed")
def doomed(i: int) -> None: ...


@light("denied", retries=1)
def denied(i: int) -> None: ...


@light("denied_for_a_while", retries=2)
def denied_for_a_while(i: int) -> None: ...


@workflow
def inner(i: int) -> None:
    conditional("case").if_(i == 0).then(unretried(i=i)).else_().fail("no")


@workflow
def recovering() -> None:
    map_task(retried)(i=[0])
    map_task(denied_for_a_while)(i=[0])
    inner(i=0).with_overrides(node_name="a-name-so-long-that-flyte-hashes-it")


@workflow
def doomed_map() -> None:
    map_task(doomed)(i=[0, 1, 2])


@workflow
def denied_task() -> None:
    denied(i=0)
