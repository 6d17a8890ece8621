"""Flyte workflows for the lab's own tests."""

import time
import urllib.request
from functools import partial
from importlib.metadata import entry_points

from flytekit import map_task, task, workflow
from flytekit.exceptions.user import FlyteRecoverableException


@task
def square(number: int, counter: str) -> int:
    urllib.request.urlopen(f"{counter}/{number}").close()
    return number * number


@task
def adapters() -> list[str]:
    import bide  # noqa: F401
    import bide_flyte  # noqa: F401

    return sorted(entry_points(group="bide").names)


@workflow
def squares(numbers: list[int], counter: str) -> tuple[list[int], list[str]]:
    return map_task(partial(square, counter=counter))(number=numbers), adapters()


@task(retries=1)
def stumble(hang: bool) -> None:
    time.sleep(600 if hang else 0)
    raise FlyteRecoverableException("stumbled")


@workflow
def trouble(hang: bool) -> None:
    stumble(hang=hang)
