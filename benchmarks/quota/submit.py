"""Give a Runner the groups' pods, say so, and keep it running: NAMESPACE GROUPS."""

import asyncio
import json
import sys

from bide.runner import Runner


async def main(namespace, groups):
    async with Runner.start(namespace) as runner:
        await asyncio.gather(
            *(
                runner.submit(f"{name}/{n}", pod, namespace=namespace, claimant=name)
                for n in range(max(count for _, count, _ in groups))
                for name, count, pod in groups
                if n < count
            )
        )
        print("submitted", flush=True)
        await asyncio.Event().wait()


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
