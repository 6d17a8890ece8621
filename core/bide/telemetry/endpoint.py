"""The port of `--metrics`. It answers from the server's own loop, so a stuck loop fails a probe."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from bide.address import Address, parse_address
from bide.errors import BideError
from bide.telemetry.meter import Meters


def address(text: str) -> Address:
    """The argparse type of `[HOST:]PORT`."""
    if not (found := parse_address(text)) or not found.port:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no address; write 9090 for loopback, or :9090 for every interface"
        )
    return found


@asynccontextmanager
async def listening(where: Address | None, meters: Meters, *, observe: bool) -> AsyncIterator[None]:
    """Answer for the length of a block. With no address, do nothing."""
    if where is None:
        yield
        return
    from prometheus_client.exposition import choose_encoder

    from bide.telemetry.metrics import registry_of

    registry = registry_of(meters, observe=observe)

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def alive(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        """It stays ready through an outage of the API server, which no other replica is spared."""
        behind = [part for part, started in meters.starting.items() if not started.is_set()]
        if behind:
            return web.Response(status=503, text=f"starting: {', '.join(behind)}\n")
        return web.Response(text="ok\n")

    application = web.Application()
    for path, handler in {"/metrics": metrics, "/healthz": alive, "/readyz": ready}.items():
        application.router.add_get(path, handler)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, where.host or None, where.port).start()
        except (OSError, UnicodeError) as error:
            raise BideError(
                f"--metrics cannot listen on {where.host}:{where.port}: {error}"
            ) from error
        yield
    finally:
        await runner.cleanup()
