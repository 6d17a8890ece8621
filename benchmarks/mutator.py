"""`python -m benchmarks.mutator`: what the Mutator adds to a create, on a real API server.

The peer is the same dry run in a namespace that has no label. The two take turns, call by call.
Each figure is the median of three runs.
"""

import json
import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence

from benchmarks.cluster.__main__ import medians
from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.lab.api import Api, Json
from tests.mutator.helpers import configure, define_argo, flyte_pod, note, protect, wide
from tests.serving import Serve
from tests.stage import Stage

PODS, WORKFLOWS = 1000, 200
# About what propeller gives a task.
ENV = [{"name": f"FLYTE_INTERNAL_{number}", "value": "x" * 40} for number in range(20)]


def creator(api: Api, namespace: str, manifest: Json) -> Callable[[], tuple[float, Json]]:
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


def compare(api: Api, namespaces: Sequence[str], manifest: Json, count: int) -> tuple[float, ...]:
    """The median and the 99th percentile with the Mutator, and then both without."""
    ours, peers = (creator(api, namespace, manifest) for namespace in namespaces)
    times = []
    for _ in range(count):
        (with_it, stored), (without, _) = ours(), peers()
        assert note(stored)["changed"], note(stored)
        times.append((with_it, without))
    return tuple(figure for side in zip(*times, strict=True) for figure in percentiles(side))


def report(title: str, figures: Sequence[float]) -> None:
    median, p99, bare_median, bare_p99 = figures
    print(
        f"{title}: median {median:.1f} ms against {bare_median:.1f}; p99 {p99:.1f} ms against "
        f"{bare_p99:.1f}, which is {p99 - bare_p99:.1f} ms more, or {p99 / bare_p99:.1f} times"
    )


def main(api: Api) -> None:
    namespaces = protect(api, Stage(api).name), Stage(api).name
    pod = flyte_pod(env=ENV)
    report("A pod", medians(lambda: compare(api, namespaces, pod, PODS)))
    report("50 templates", medians(lambda: compare(api, namespaces, wide(50), WORKFLOWS)))

    large, over = creator(api, protect(api, Stage(api).name), wide(1000)), threading.Event()
    took: list[float] = []

    def send_large_ones() -> None:
        while not over.wait(0.2):
            took.append(large()[0])

    (sender := threading.Thread(target=send_large_ones)).start()
    try:
        beside = medians(lambda: compare(api, namespaces, pod, PODS // 2))
    finally:
        over.set()
        sender.join()
    report(f"A pod, beside {len(took)} workflows of 1,000 templates", beside)
    print(f"Each of those took {statistics.median(took):.0f} ms")


if __name__ == "__main__":
    with Sandbox(nodes=0, simulate=False) as cluster:
        define_argo(cluster_api := api_of(cluster))
        configure(cluster_api, {})
        with Serve(cluster.kubeconfig, flags=["--mutate", "--log-format=json"]) as server:
            main(cluster_api)
            server.lines.clear()  # leaving the block would print them
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
