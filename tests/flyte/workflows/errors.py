"""Each way for a task to fail, with and without outputs, natively and through the connector."""

import os
import time

from flytekit import Resources, WorkflowFailurePolicy, task, workflow
from flytekit.exceptions.user import FlyteRecoverableException

from bide_flyte import Bide

KINDS = ("fatal", "recoverable", "exit")
MISSING = os.environ["MISSING_IMAGE"]


def go_wrong(kind):
    if kind == "fatal":
        raise ValueError("the sums do not add up")
    if kind == "recoverable":
        raise FlyteRecoverableException("try once more")
    if kind == "memory":
        print(len(b"x" * 2**30))
    if kind == "hang":
        time.sleep(9999)
    print("giving up", flush=True)
    os._exit(3)


@task(retries=1)
def native(kind: str) -> None:
    go_wrong(kind)


@task(task_config=Bide(), retries=1)
def void(kind: str) -> None:
    go_wrong(kind)


@task(task_config=Bide())
def unretried(kind: str) -> None:
    go_wrong(kind)


@task(task_config=Bide(), retries=1)
def valued(kind: str) -> int:
    return go_wrong(kind)


@workflow(failure_policy=WorkflowFailurePolicy.FAIL_AFTER_EXECUTABLE_NODES_COMPLETE)
def every_failure() -> None:
    for kind in KINDS:
        for name, each in (("native", native), ("void", void), ("valued", valued)):
            each(kind=kind).with_overrides(node_name=f"{name}-{kind}")
    void(kind="exit").with_overrides(node_name="typo", container_image=MISSING)
    small = Resources(mem="500Mi")
    void(kind="memory").with_overrides(node_name="memory", resources=small)
    unretried(kind="hang").with_overrides(node_name="timeout", timeout=40)


@workflow
def one_task() -> None:
    void(kind="fatal")
