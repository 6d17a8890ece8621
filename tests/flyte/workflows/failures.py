"""Tasks that fail and leave a log, and tasks that are still queued when their run ends."""

from datetime import timedelta

from flytekit import Resources, WorkflowFailurePolicy, task, workflow

from bide_flyte import Bide

SMALL = Resources(cpu="10m", mem="300Mi")


def go_wrong():
    print("epoch 2: loss=nan")
    raise ValueError("the loss is not finite")


@task(task_config=Bide(), requests=SMALL)
def kept() -> int:
    return go_wrong()


@task(task_config=Bide(keep_failed="0s"), requests=SMALL)
def not_kept() -> None:
    go_wrong()


@workflow(failure_policy=WorkflowFailurePolicy.FAIL_AFTER_EXECUTABLE_NODES_COMPLETE)
def both() -> None:
    kept()
    not_kept()


@task(task_config=Bide(), requests=Resources(cpu="1", mem="300Mi"), timeout=timedelta(seconds=30))
def queued() -> None: ...


@workflow
def inner() -> None:
    queued()


@workflow
def late() -> None:
    inner()
