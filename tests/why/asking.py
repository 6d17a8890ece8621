"""`bide why` as a user runs it."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios
import time
from contextlib import contextmanager

from tests.lab.waiting import wait_for
from tests.serving import BIDE


def environment(kubeconfig, **more):
    return os.environ | {"KUBECONFIG": str(kubeconfig)} | more


def attempt(kubeconfig, *words):
    argv = [*BIDE, "why", *map(str, words)]
    return subprocess.run(argv, capture_output=True, text=True, env=environment(kubeconfig))


def why(kubeconfig, *words):
    done = attempt(kubeconfig, *words)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def report(kubeconfig, namespace, *words):
    return json.loads(why(kubeconfig, "-n", namespace, "-o", "json", *words))


def causes(found):
    return {(group["state"], group["cause"]): group["count"] for group in found["groups"]}


def tasks(found):
    return {task["name"]: task for run in found["runs"] for task in run["tasks"]}


def history(task):
    return [span["cause"] for span in task["timeline"]]


def settled(kubeconfig, namespace, name, expected, timeout=400):
    """The run's report, once its groups are these."""
    seen = [{"groups": []}]

    def arrived():
        seen.append(report(kubeconfig, namespace, name))
        assert seen[-1]["notes"] == []
        return causes(seen[-1]) == expected and seen[-1]

    return wait_for(arrived, timeout, what=lambda: f"{expected}, not {seen[-1]}", interval=4)


@contextmanager
def watching(cluster, *words, terminal):
    """Gives the process, and a function that waits for a text and returns what came up to it."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    if terminal:
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    env = environment(cluster.kubeconfig, TERM="xterm")
    process = subprocess.Popen([*BIDE, "why", "-w", *words], stdout=theirs, stderr=theirs, env=env)

    def until(text):
        seen, deadline = b"", time.monotonic() + 200
        while text.encode() not in seen:
            assert time.monotonic() < deadline, seen.decode()
            if select.select([ours], [], [], 1)[0]:
                seen += os.read(ours, 65536)
        return seen.decode()

    try:
        yield process, until
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
