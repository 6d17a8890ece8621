"""`python -m benchmarks.mutator`: what the Mutator adds to a create, on a real API server.

The peer is the same dry run in a namespace that has no label. A third create shows how much of the
difference no Mutator could avoid. They take turns, call by call.
Each figure is the median of three runs.
"""

import json
import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from benchmarks.cluster.__main__ import medians
from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.lab.api import Api, Json
from tests.mutator.helpers import configure, define_argo, dry_run, flyte_pod, note, protect, wide
from tests.serving import Serve
from tests.stage import Stage

PODS, WORKFLOWS = 1000, 200
# About what propeller gives a task.
ENV = [{"name": f"FLYTE_INTERNAL_{number}", "value": "x" * 40} for number in range(20)]

Create = Callable[[], tuple[float, Json]]


def creator(api: Api, namespace: str, manifest: Json) -> Create:
    """A function that makes one dry run, and gives its milliseconds and the stored object."""
    root = "/api/v1" if manifest["kind"] == "Pod" else f"/apis/{manifest['apiVersion']}"
    path = f"{root}/namespaces/{namespace}/{manifest['kind'].lower()}s?dryRun=All"
    options = {"data": json.dumps(manifest), "headers": {"Content-Type": "application/json"}}

    def create() -> tuple[float, Json]:
        began = time.perf_counter()
        reply = api.request("POST", path, **options)
        return (time.perf_counter() - began) * 1000, reply.json()

    return create


def percentiles(times: Sequence[float]) -> tuple[float, float]:
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


def compare(creates: Sequence[Create], count: int) -> tuple[float, ...]:
    """The median and the 99th percentile of each create. The first is the one that is changed."""
    times = []
    for _ in range(count):
        took, stored = zip(*(create() for create in creates), strict=True)
        assert note(stored[0])["changed"], note(stored[0])
        times.append(took)
    return tuple(figure for side in zip(*times, strict=True) for figure in percentiles(side))


def report(title: str, creates: Mapping[str, Create], count: int) -> None:
    figures = medians(lambda: compare(list(creates.values()), count))
    print(f"{title}:")
    for name, median, p99 in zip(creates, figures[::2], figures[1::2], strict=True):
        print(
            f"  {name}: median {median:.1f} ms, p99 {p99:.1f} ms. Against the peer's p99, that is "
            f"{p99 - figures[3]:+.1f} ms, or {p99 / figures[3]:.1f} times"
        )


def main(api: Api) -> None:
    protected, plain = protect(api, Stage(api).name), Stage(api).name

    def both(manifest: Json) -> dict[str, Create]:
        places = {"with the Mutator": protected, "the peer": plain}
        return {name: creator(api, place, manifest) for name, place in places.items()}

    pods, workflows = both(flyte_pod(env=ENV)), both(wide(50))
    ignored = flyte_pod(env=ENV, metadata={"annotations": {"bide/ignore": "true"}})
    report("A pod", pods | {"a call that changes nothing": creator(api, protected, ignored)}, PODS)
    hardened = wide(50) | {"spec": dry_run(api, protected, wide(50))["spec"]}
    workflows["hardened beforehand"] = creator(api, plain, hardened)
    report("50 templates", workflows, WORKFLOWS)

    large, over = creator(api, protect(api, Stage(api).name), wide(1000)), threading.Event()
    took: list[float] = []

    def send_large_ones() -> None:
        while not over.wait(0.2):
            took.append(large()[0])

    (sender := threading.Thread(target=send_large_ones)).start()
    try:
        report("A pod, beside workflows of 1,000 templates", pods, PODS // 2)
    finally:
        over.set()
        sender.join()
    print(f"Each of those {len(took)} workflows took {statistics.median(took):.0f} ms")


if __name__ == "__main__":
    with Sandbox(nodes=0, simulate=False) as cluster:
        define_argo(cluster_api := api_of(cluster))
        configure(cluster_api, {})
        with Serve(cluster.kubeconfig, flags=["--mutate"]) as server:
            main(cluster_api)
            server.lines.clear()  # leaving the block would print them
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
