"""Tasks that the cluster keeps waiting. Each tells a counter when it starts and when it ends."""

import os
import time
import urllib.error
import urllib.request

import flytekit
from flytekit import Resources, task, workflow

from bide_flyte import Bide

IMAGE = os.environ.get("IMAGE")
ONE_CPU = Resources(cpu="1", mem="500Mi")


def call(address):
    try:
        urllib.request.urlopen(address).close()
    except urllib.error.HTTPError:
        return False
    return True


@task(task_config=Bide(), retries=0, container_image=IMAGE, requests=Resources(cpu="10m"))
def held(name: str, counter: str, gate: str) -> int:
    """Runs until the gate opens. Returns how many pods had started it, by its checkpoint."""
    checkpoint = flytekit.current_context().checkpoint
    starts = int(checkpoint.read() or 0) + 1
    checkpoint.write(str(starts).encode())
    call(f"{counter}/start-{name}")
    while not call(gate):
        time.sleep(1)
    call(f"{counter}/end-{name}")
    return starts


@task(task_config=Bide(), requests=ONE_CPU)
def whole_quota() -> int:
    return 1


@task(requests=ONE_CPU)
def whole_quota_native() -> int:
    return 1


@workflow
def one(name: str, counter: str, gate: str) -> int:
    return held(name=name, counter=counter, gate=gate)


@workflow
def three(name: str, counter: str, gate: str) -> None:
    for _ in range(3):
        held(name=name, counter=counter, gate=gate)
