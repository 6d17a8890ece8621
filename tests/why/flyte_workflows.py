"""Flyte tasks in several kinds of trouble. `IMAGE` names an image that does not exist."""

import os
from datetime import timedelta

from flytekit import Resources, dynamic, map_task, task, workflow

from bide_flyte import Bide, guarded

SMALL = Resources(cpu="30m", mem="400Mi")


@task(container_image=os.environ["IMAGE"], requests=SMALL)
def item(number: int) -> int:
    return number


@guarded(quota_wait="50m")
@task(requests=Resources(cpu="700m", mem="400Mi"))
def large() -> None:
    pass


@task(container_image=os.environ["IMAGE"], requests=SMALL)
def typo() -> None:
    pass


@task(requests=SMALL)
def fine() -> None:
    pass


@task(requests=SMALL)
def broken(shard: int) -> int:
    if shard > 3:
        raise ValueError("no <b>such</b> shard")
    return shard


@task(task_config=Bide(), requests=Resources(cpu="700m", mem="400Mi"))
def queued() -> None:
    pass


@task(
    task_config=Bide(), timeout=timedelta(seconds=45), requests=Resources(cpu="700m", mem="400Mi")
)
def hurried() -> None:
    pass


@dynamic(requests=SMALL)
def made() -> None:
    typo()


@workflow
def innermost() -> None:
    typo()


@workflow
def inner() -> None:
    queued()
    # Long enough for Flyte to put a hash in the pod's name.
    innermost().with_overrides(node_name="a-node-with-a-long-name")


@workflow
def stuck() -> None:
    map_task(item, concurrency=2)(number=[1, 2, 3, 4, 5])
    large()
    inner()
    made()


@workflow
def narrow() -> None:
    typo()
    typo()
    typo()


@workflow
def timing_out() -> None:
    hurried()


@workflow
def failing() -> None:
    fine() >> broken(shard=7)
