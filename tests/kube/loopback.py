"""A stand-in for what sits in front of an API server."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(handler, tls=None):
    """A server on loopback, for what an API server never does. Gives its address."""
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
