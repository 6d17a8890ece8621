"""`python -m benchmarks.cluster [idle] [pods] [gate]`. Each figure is the median of three runs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.cluster.asking import Asker
from benchmarks.cluster.front import EVENTS_EACH
from benchmarks.cluster.measured import Measured, load_on
from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.deploy.helpers import label
from tests.lab.api import Api
from tests.lab.waiting import wait_for

PYTHON = [sys.executable, "-m"]
RUNS = 3
IDLE, NAMED = 500, 25
PODS, BUSY, PEERS_PODS = 50_000, 50, 1_000
IN_LINE = 10_000


def medians(run: Callable[[], tuple[float, ...]]) -> list[float]:
    return [statistics.median(each) for each in zip(*(run() for _ in range(RUNS)), strict=True)]


def make_namespaces(api: Api, count: int, cpu: str = "") -> list[str]:
    names = [f"team-{number}" for number in range(count)]
    for name in names:
        metadata = {"name": name, "labels": {"bide/mode": "protect"}}
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        if cpu:
            quota = {"metadata": {"name": "q"}, "spec": {"hard": {"requests.cpu": cpu}}}
            api.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota}, name)
    wait_for(lambda: api.get("serviceaccounts", "default", names[-1]))
    if cpu:
        wait_for(lambda: api.get("resourcequotas", "q", names[-1])["status"].get("used"))
    return names


def idle(sandbox: Sandbox, api: Api) -> None:
    names = make_namespaces(api, IDLE)

    def run(*named: str) -> tuple[float, ...]:
        wait_for(lambda: load_on(api)[0] <= others_watches)
        with Measured(sandbox.kubeconfig, *named) as server:
            wait_for(lambda: "the connector listens" in server.log, interval=0.05)
            start_up = server.cpu_seconds
            server.settle()
            cpu, (_, before), began = server.cpu_seconds, load_on(api), time.monotonic()
            time.sleep(20)
            (watches, after), took = load_on(api), time.monotonic() - began
            share, writes = (server.cpu_seconds - cpu) / took, (after - before) / took
            lag = 0.0 if named else time_to_follow_a_label(api, server, names[0])
            return server.peak_mib, start_up, watches - others_watches, writes, share, lag

    others_watches = load_on(api)[0]
    ours, peers = medians(run), run(*names[:NAMED])
    for title, figures in ((f"-A, {IDLE}", ours), (f"-n, {NAMED}", peers)):
        mib, start_up, watches, writes, share, _ = figures
        print(
            f"{title} idle namespaces: {mib:.0f} MiB, serving after {start_up:.1f} s of CPU, "
            f"{watches:.0f} watches, {writes:.1f} Lease writes a second, {share:.1%} of a core"
        )
    print(f"A label is followed in {ours[-1]:.2f} s")


def time_to_follow_a_label(api: Api, server: Measured, namespace: str) -> float:
    """The seconds from setting a label until every part watches that namespace."""

    def watching() -> float:
        return server.metric("bide_watching", served_namespace=namespace)

    parts = watching()
    label(api, namespace, None)
    wait_for(lambda: not watching(), interval=0.05)
    began = time.monotonic()
    label(api, namespace, "protect")
    wait_for(lambda: watching() == parts, interval=0.05)
    return time.monotonic() - began


@contextmanager
def behind_the_front(sandbox: Sandbox) -> Iterator[Path]:
    argv = [*PYTHON, "benchmarks.cluster.front", sandbox.kubeconfig, str(PODS), str(BUSY)]
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as front,
        tempfile.TemporaryDirectory() as folder,
    ):
        config = json.loads(sandbox.kubeconfig.read_bytes())
        port = int(front.stdout.readline())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        (file := Path(folder, "kubeconfig")).write_text(json.dumps(config))
        yield file


def pods(sandbox: Sandbox, api: Api) -> None:
    make_namespaces(api, BUSY, cpu="1000")

    def run() -> tuple[float, ...]:
        with behind_the_front(sandbox) as kubeconfig, Measured(kubeconfig, patience=600) as server:
            server.settle()
            judged = server.metric("bide_tasks", part="watcher", action="wait")
            assert judged >= PODS / 4, f"only {judged} pods wait"
            assert not server.metric("bide_problems_total"), server.log[-2000:]
            return server.peak_mib, server.cpu_seconds

    mib, seconds = medians(run)
    with behind_the_front(sandbox) as kubeconfig:
        argv = [*PYTHON, "benchmarks.cluster.peer", kubeconfig, str(PEERS_PODS)]
        peers = float(subprocess.check_output(argv))
    print(f"{PODS:,} pods with {EVENTS_EACH} Events each: {mib:.0f} MiB, {seconds:.0f} s of CPU")
    ratio = (mib / PODS) / (peers / PEERS_PODS)
    print(f"The client grows by {peers:.0f} MiB for {PEERS_PODS:,}: {ratio:.3f} times for each pod")


def gate(sandbox: Sandbox, api: Api) -> None:
    [namespace] = make_namespaces(api, 1, cpu="0")

    def run(each: int) -> tuple[float, ...]:
        with Measured(sandbox.kubeconfig) as server:
            asker = Asker(api, namespace, each)

            def cost(path: str) -> float:
                before = server.cpu_seconds
                allowed = sum(asker.ask(number, path) for number in range(IN_LINE))
                assert allowed == (IN_LINE if path == "/probe" else 0), server.log[-2000:]
                return (server.cpu_seconds - before) / IN_LINE * 1000

            cost("/admit")  # they join the line
            asks = cost("/admit")
            assert server.metric("bide_queue_length") == IN_LINE
            return asks, cost("/probe")

    for title, each in (("one map", IN_LINE), ("a step each", 1)):
        ours, bare = medians(lambda each=each: run(each))
        print(
            f"An ask with {IN_LINE:,} in line, {title}: {ours:.2f} ms of CPU; "
            f"a webhook that does nothing: {bare:.2f} ms; {ours / bare:.1f} times"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (idle, pods, gate)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"no such part: {', '.join(sorted(unknown))}; there are {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        with Sandbox(nodes=0, simulate=False) as cluster:
            parts[name](cluster, api_of(cluster))
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
