"""`python -m benchmarks.watcher [stream] [burst] [hold] [start]`"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PYTHON = [sys.executable, "-m"]


@contextmanager
def replay() -> Iterator[Path]:
    """A kubeconfig for a new replay server."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*PYTHON, "benchmarks.watcher.replay"], **pipes) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        assert server.stdout
        cluster = {"server": f"http://127.0.0.1:{int(server.stdout.readline())}"}
        config = {
            "current-context": "replay",
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
            "clusters": [{"name": "replay", "cluster": cluster}],
            "users": [{"name": "replay", "user": {"token": "none"}}],
        }
        (file := Path(folder, "kubeconfig")).write_text(json.dumps(config))
        yield file


def measure(subject: str, size: int) -> Any:
    with replay() as kubeconfig:
        argv = [*PYTHON, "benchmarks.watcher.subjects", subject, str(kubeconfig), str(size)]
        return json.loads(subprocess.check_output(argv))


def stream() -> None:
    sizes = (("bide_stream", 22_500), ("client_stream", 1_800))
    rounds = [[measure(*each)["per_second"] for each in sizes] for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"Events a second of CPU: bide {ours:,.0f}, client {theirs:,.0f}: {ours / theirs:.1f} times"
    )


def burst() -> None:
    ours, theirs = (measure(name, 2000)["p99"] * 1000 for name in ("bide_burst", "client_burst"))
    print(f"p99 in a burst of 2,000 pods a second: bide {ours:,.0f} ms, client {theirs:,.0f} ms")


def hold() -> None:
    small, large = measure("bide_hold", 5_000), measure("bide_hold", 50_000)
    theirs = measure("client_hold", 5_000)
    turns = ", ".join(f"{mib:.0f}" for mib in large["mib"][1:])
    print(f"5,000 pods: bide {small['mib'][0]:.0f} MiB, client {theirs['mib']:.0f} MiB")
    print(f"50,000 pods: {large['mib'][0]:.0f} MiB; after each full turnover {turns}")
    print(f"Idle with 50,000 pods: {large['idle']:.2%} of a core")
    print(f"Ten times the pods: {large['seconds'] / small['seconds']:.1f} times the CPU time")


def start() -> None:
    def timed(*argv: str) -> float:
        began = time.perf_counter()
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        recorded = Path(__file__).with_name("argo-pod.jsonl").read_text().splitlines()[4]
        (file := Path(folder, "pod.json")).write_text(json.dumps(json.loads(recorded)["object"]))
        bide = str(Path(sys.executable).with_name("bide"))
        pairs = [
            (timed(bide, "explain", str(file)), timed(sys.executable, "-c", "import kubernetes"))
            for _ in range(15)
        ]
    ours, theirs = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(
        f"bide explain {ours:.0f} ms, import kubernetes {theirs:.0f} ms: {ours / theirs:.2f} times"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stream, burst, hold, start)}
    for name in sys.argv[1:] or parts:
        parts[name]()
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
