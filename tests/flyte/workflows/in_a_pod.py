"""Tasks whose command is run with no cluster."""

import flytekit
from flytekit import task
from flytekit.exceptions.user import FlyteRecoverableException

from bide_flyte import Bide, map_task


def work(kind):
    checkpoint = flytekit.current_context().checkpoint
    starts = int(checkpoint.read() or 0) + 1
    checkpoint.write(str(starts).encode())
    print(f"start number {starts}")
    if kind == "long":
        raise ValueError("é" * 9000 + " the end")
    if kind == "recoverable":
        raise FlyteRecoverableException("try once more")
    return starts


@task(task_config=Bide())
def void(kind: str) -> None:
    work(kind)


@task(task_config=Bide())
def valued(kind: str) -> int:
    return work(kind)


@task(task_config=Bide())
async def awaited(kind: str) -> None:
    work(kind)


@task
def item(kind: str) -> None:
    pass


@flytekit.dynamic(task_config=Bide())
def isolating(kind: str) -> None:
    map_task(item, isolate=True)(kind=[kind])
