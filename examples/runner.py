"""Run a map of pods to their end, through whatever the cluster does to them.

Try it with no cluster of your own: `bide sandbox -- python examples/runner.py`.
"""

import asyncio
import sys

from bide import Policy
from bide.runner import Runner

NAMESPACE = sys.argv[1] if len(sys.argv) > 1 else "default"


def pod(shard: int) -> dict:
    container = {
        "name": "main",
        "image": "busybox:1.37",
        "command": ["echo", f"shard {shard}"],
        "resources": {"requests": {"cpu": "100m", "memory": "32Mi"}},
    }
    return {"spec": {"containers": [container]}}


async def main() -> None:
    async with Runner.start(NAMESPACE, policy=Policy(pull_grace="10m")) as runner:
        # Stop this program and start it again: the same keys give the same attempts.
        attempts = [
            await runner.submit(f"example/{n}", pod(n), namespace=NAMESPACE, claimant="example")
            for n in range(5)
        ]
        for attempt in attempts:
            ended = await runner.wait(NAMESPACE, attempt.name)
            print(ended.key, ended.phase, ended.verdict.cause, f"resubmits={ended.resubmits}")
        for attempt in attempts:
            await runner.forget(NAMESPACE, attempt.name)


asyncio.run(main())
