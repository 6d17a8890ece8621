"""Maps whose items go through the connector. Each body reports to COUNTER."""

import os
import urllib.request
from functools import partial

from flytekit import task, workflow
from flytekit.exceptions.user import FlyteRecoverableException

from bide_flyte import Bide, map_task


@task(task_config=Bide(), cache=True, cache_version="1", retries=1)
def scale(row: list[int], by: int) -> int:
    urllib.request.urlopen(f"{os.environ['COUNTER']}/{row[0]}").close()
    if row == [2] and os.environ["FLYTE_ATTEMPT_NUMBER"] == "0":
        raise FlyteRecoverableException("once")
    return sum(row) * by


@workflow
def scaled(rows: list[list[int]]) -> list[int]:
    return map_task(partial(scale, by=10), concurrency=2, connector=True)(row=rows)


@workflow
def at_once(rows: list[list[int]]) -> list[int]:
    return map_task(partial(scale, by=100), connector=True)(row=rows)
