"""`bide why` as a user runs it."""

import json
import os
import subprocess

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
