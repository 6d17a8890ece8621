"""Tasks that know nothing of bide. `IMAGE` is the parents' image, and `WORK` the children's."""

import asyncio
import os
import time
import urllib.request

import flyte

_GIVEN = {name: os.environ.get(name) or os.environ["IMAGE"] for name in ("IMAGE", "WORK")}
_SIZE = flyte.Resources(cpu="100m", memory="500Mi")

workers = flyte.TaskEnvironment("workers", image=_GIVEN["WORK"], resources=_SIZE, env_vars=_GIVEN)
parents = workers.clone_with("parents", image=_GIVEN["IMAGE"], depends_on=[workers])


@workers.task
def square(number: int, url: str = "", seconds: int = 0) -> int:
    if url:
        urllib.request.urlopen(f"{url}/{number}").close()
    time.sleep(seconds)
    return number * number


@parents.task
def squares(count: int, url: str = "", seconds: int = 0) -> list[int]:
    """As `flyte.map` does by default, it goes on without the items that fail."""
    results = flyte.map(square, range(count), [url] * count, [seconds] * count)
    return [each for each in results if isinstance(each, int)]


@parents.task
def one_square(cpu: str = "100m", retries: int = 0, after: int = 0) -> int:
    time.sleep(after)
    size = flyte.Resources(cpu=cpu, memory="500Mi")
    return square.override(resources=size, retries=retries)(3)


@parents.task
async def fails_early(count: int, url: str) -> None:
    """It raises as soon as any child has finished, while the others still wait."""
    calls = [asyncio.create_task(square.aio(number, url, 5)) for number in range(count)]
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    raise ValueError("the user's own bug")


@parents.task
def with_an_init_container(image: str) -> int:
    from kubernetes.client import V1Container, V1PodSpec

    fetch = V1Container(name="fetch", image=image, command=["true"])
    spec = V1PodSpec(containers=[V1Container(name="primary")], init_containers=[fetch])
    return square.override(pod_template=flyte.PodTemplate(pod_spec=spec), retries=3)(3)
