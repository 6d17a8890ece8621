"""Hardening a workflow of 200 templates, against loading and dumping it with the same library.

python benchmarks/harden.py
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import yaml

from bide import Policy
from bide_argo.hardening.files import File, harden_files

TARGET = 3.0
ROUNDS = 15


def pod(number: int) -> dict[str, Any]:
    template: dict[str, Any] = {
        "name": f"work-{number}",
        "inputs": {"parameters": [{"name": "x"}]},
        "container": {"image": "busybox", "command": ["echo", "{{inputs.parameters.x}}"]},
    }
    return template | ({"retryStrategy": {"limit": 2}} if number % 4 == 0 else {})


def task(number: int, **fields: Any) -> dict[str, Any]:
    value = "{{item}}" if "withParam" in fields else "1"
    arguments = {"parameters": [{"name": "x", "value": value}]}
    return {"name": f"t{number}", "template": f"work-{number}", "arguments": arguments, **fields}


def workflow(templates: list[dict[str, Any]]) -> str:
    spec = {"entrypoint": "main", "parallelism": 3, "templates": templates}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "big"}}
    return yaml.safe_dump(head | {"spec": spec}, sort_keys=False)


def wide(pods: int, loops: int) -> str:
    """One DAG of short chains. Wrappers need room under Argo's limit of 200 templates."""
    tasks = [
        task(n, **({"depends": f"t{n - 1}"} if n % 5 else {}))
        if n >= loops
        else task(n, withParam="{{workflow.parameters.list}}")
        for n in range(pods)
    ]
    return workflow([{"name": "main", "dag": {"tasks": tasks}}, *map(pod, range(pods))])


def bare(pods: int) -> str:
    """The smallest templates, so that what bide adds outweighs what was there."""
    box = {"image": "busybox"}
    steps = [[{"name": f"t{n}", "template": f"t{n}"}] for n in range(pods)]
    leaves = [{"name": f"t{n}", "container": dict(box)} for n in range(pods)]
    return workflow([{"name": "main", "steps": steps}, *leaves])


def harden(text: str) -> str:
    file = File("big.yaml", text.encode())
    harden_files([file], Policy())
    return file.text()


def load_and_dump(text: str) -> str:
    return yaml.dump(yaml.load(text, yaml.CSafeLoader), Dumper=yaml.CSafeDumper, sort_keys=False)


def fastest(text: str, *functions: Callable[[str], str]) -> list[float]:
    """CPU seconds. The functions take turns, so that a busy machine slows each alike."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, taken in zip(functions, times, strict=True):
            start = time.process_time()
            function(text)
            taken.append(time.process_time() - start)
    return [min(taken) for taken in times]


def main() -> int:
    cases = {
        "200 templates": wide(199, 20),
        "200 bare templates": bare(199),
        "200 once wrappers are added": wide(150, 20),
        "200, hardened already": harden(wide(150, 20)),
    }
    ratios = []
    print(f"{'workflow':30}{'harden':>10}{'libyaml':>10}{'ratio':>8}")
    for name, text in cases.items():
        ours, peer = fastest(text, harden, load_and_dump)
        ratios.append(ours / peer)
        print(f"{name:30}{ours * 1000:7.1f} ms{peer * 1000:7.1f} ms{ours / peer:8.2f}")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
