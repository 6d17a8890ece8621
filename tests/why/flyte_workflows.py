"""Native Flyte tasks in several kinds of trouble. `IMAGE` names an image that does not exist."""

import os
import time

from flytekit import Resources, map_task, task, workflow

SMALL = Resources(cpu="30m", mem="400Mi")


@task(container_image=os.environ["IMAGE"], requests=SMALL)
def item(number: int) -> int:
    return number


@task(requests=Resources(cpu="700m", mem="400Mi"))
def large() -> None:
    pass


@task(container_image=os.environ["IMAGE"], requests=SMALL)
def typo() -> None:
    pass


@task(requests=SMALL)
def fine() -> None:
    time.sleep(1)


@task(requests=SMALL)
def broken(shard: int) -> int:
    if shard > 3:
        raise ValueError("no <b>such</b> shard")
    return shard


@workflow
def inner() -> None:
    typo()


@workflow
def stuck() -> None:
    map_task(item, concurrency=2)(number=[1, 2, 3, 4, 5])
    large()
    inner()


@workflow
def narrow() -> None:
    typo()
    typo()
    typo()


@workflow
def failing() -> None:
    fine() >> broken(shard=7)
