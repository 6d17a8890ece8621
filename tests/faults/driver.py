"""A user's program: `python -m tests.faults.driver KUBECONFIG NAMESPACE COUNT`.

It submits the tasks as fast as they are taken, and prints how each ended, as JSON. Started again
after a kill, it submits the same tasks.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from bide.runner import Runner
from tests.faults.invariants import manifest


def tasks(count):
    return [f"t{number}" for number in range(count)]


def start(kubeconfig, namespace, count):
    argv = [sys.executable, "-m", __name__, str(kubeconfig), namespace, str(count)]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])


def result(process, timeout):
    try:
        return json.loads(process.communicate(timeout=timeout)[0])
    finally:
        process.kill()


async def main(kubeconfig, namespace, count):
    async with Runner.start(namespace, kubeconfig) as runner:

        async def run(task):
            attempt = await runner.submit(task, manifest(task), namespace=namespace)
            return task, (await runner.wait(namespace, attempt.name)).phase

        print(json.dumps(dict(await asyncio.gather(*map(run, tasks(int(count)))))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
