"""A map of long sleeps beside one short task. In `SLEEPER`, every command only sleeps."""

import os

import flytekit
from flytekit import Resources, task, workflow

import bide_flyte

ITEMS = list(range(30))
SLEEPER = os.environ["SLEEPER"]


@task(container_image=SLEEPER, requests=Resources(cpu="5m", mem="20Mi"))
def long_sleep(item: int) -> None:
    pass


@task
def short(number: int = 0) -> int:
    return number + 1


@workflow
def with_flytekit() -> None:
    flytekit.map_task(long_sleep)(item=ITEMS).with_overrides(node_name="map")
    short().with_overrides(node_name="short")


@workflow
def with_bide() -> None:
    bide_flyte.map_task(long_sleep)(item=ITEMS).with_overrides(node_name="map")
    short().with_overrides(node_name="short")


@workflow
def isolated() -> None:
    bide_flyte.map_task(long_sleep, isolate=True)(item=ITEMS).with_overrides(node_name="map")
    short().with_overrides(node_name="short")


@workflow
def isolated_outputs() -> list[int]:
    return bide_flyte.map_task(short, isolate=True)(number=[1, 2])
