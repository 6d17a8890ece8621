"""The benchmark's groups as one Flyte workflow. The task image sleeps for `NAP` seconds."""

import json
import os

from flytekit import Resources, map_task, task, workflow

GROUPS = json.loads(bytes.fromhex(os.environ["GROUPS"]))


def first(item: int) -> None: ...
def second(item: int) -> None: ...
def third(item: int) -> None: ...
def fourth(item: int) -> None: ...


TASKS = [
    task(
        body,
        requests=Resources(cpu=f"{group['cpu']}m", mem="20Mi"),
        annotations=group["annotations"],
        environment={"NAP": str(group["seconds"])},
    )
    for body, group in zip((first, second, third, fourth), GROUPS, strict=False)
]


@workflow
def naps() -> None:
    for each, group in zip(TASKS, GROUPS, strict=True):
        if group["count"] == 1:
            each(item=0)
        else:
            map_task(each)(item=list(range(group["count"])))
