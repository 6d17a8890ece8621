"""The body of the table's Flyte tasks, for the rows in which flytekit itself must run."""

import json
import os
import socket
import urllib.error
import urllib.request
from typing import Any

from flytekit import Resources, task
from flytekit.exceptions.user import FlyteRecoverableException


def options(
    image: str, url: str, cpu: str, retries: int, *, is_item: bool = False
) -> dict[str, Any]:
    """The task's settings. The pod of a map through the connector makes its items from these."""
    again = {"BODY_OPTIONS": json.dumps([image, url, cpu, retries])} if is_item else {}
    return {
        "container_image": image,
        "environment": {"BODY_URL": url, **again},
        "requests": Resources(cpu=cpu, mem="20Mi"),
        "limits": Resources(cpu="1", mem="500Mi"),
        "retries": retries,
    }


def _in_a_maps_pod() -> dict[str, Any]:
    if not (given := os.environ.get("BODY_OPTIONS")):
        return {}
    from bide_flyte import Bide

    return {"task_config": Bide(), **options(*json.loads(given))}


@task(**_in_a_maps_pod())
def body(item: int) -> None:
    try:
        urllib.request.urlopen(f"{os.environ['BODY_URL']}-{item}/{socket.gethostname()}").close()
    except urllib.error.HTTPError as error:
        print("the user's own bug")
        raise FlyteRecoverableException("the user's own bug") from error
