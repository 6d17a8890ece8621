"""A Runner in a process of its own, for tests that kill it: KUBECONFIG NAMESPACE."""

import asyncio
import logging
import sys

from bide.runner import Runner


async def main():
    async with Runner.start(sys.argv[2], sys.argv[1]):
        print("ready", flush=True)
        await asyncio.Event().wait()


logging.basicConfig()
asyncio.run(main())
