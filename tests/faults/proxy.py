"""A loopback proxy in front of a real API server, which drops, delays and refuses calls."""

import asyncio
import contextlib
import json
import random
import ssl
import threading
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

EXPIRED = {
    "kind": "Status",
    "code": 410,
    "reason": "Expired",
    "message": "too old resource version",
}


@dataclass
class Call:
    method: str
    path: str
    watch: bool
    body: dict
    began: float
    fault: str = ""
    # What the API server answered, if it was asked.
    code: int | None = None
    ended: float | None = None
    dry_run: bool = False

    @property
    def pod(self):
        """The name of the pod that the call is for, or None."""
        _, found, rest = self.path.partition("/pods")
        named = rest.strip("/").partition("/")[0] or self.body.get("metadata", {}).get("name")
        return named if found else None


class Proxy:
    """`faults` maps an HTTP method to the chance of each fault, for calls about a pod.

    The draw depends on the seed, the pod and the number of the try, and not on timing.

    | Fault | The caller gets | The server gets |
    |---|---|---|
    | `403`, `429`, `500` | that code | nothing |
    | `drop` | a broken connection | nothing |
    | `lose-reply` | a broken connection | the call |
    | `timeout` | a 504, late | the call |
    | `delay` | the reply, late | the call, late |
    """

    def __init__(self, sandbox, folder, seed=0, faults=None):
        self.faults = faults or {}
        self.calls = []
        self.cut_off = False
        self.lag = 0  # seconds before each call is passed on
        self._seed, self._tries = seed, {}
        self._watches = {}  # task -> what is to befall it
        config = json.loads(sandbox.kubeconfig.read_bytes())
        self._upstream = config["clusters"][0]["cluster"]["server"]
        self._tls = ssl.create_default_context(cafile=sandbox.kubeconfig.with_name("tls.crt"))
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        port = self._in_loop(self._listen())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        self.kubeconfig = folder / f"proxy-{port}"
        self.kubeconfig.write_text(json.dumps(config))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.befall_watches("cut")
        self._in_loop(self._runner.cleanup())
        self._in_loop(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def befall_watches(self, fate):
        """Have every open watch `stall` in silence, be `cut`, or `expire` with a 410."""

        async def tell():
            for task in self._watches:
                if self._watches[task] != fate:
                    self._watches[task] = fate
                    task.cancel()

        self._in_loop(tell())

    def writes_to_pods(self):
        return [call for call in self.calls if call.pod and call.method != "GET" and call.code]

    def _in_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        connector = aiohttp.TCPConnector(ssl=self._tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.5)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    def _draw(self, call):
        if self.cut_off:
            return "drop"
        chances = self.faults.get(call.method, {}) if call.pod else {}
        key = (call.method, call.pod)
        self._tries[key] = self._tries.get(key, 0) + 1
        dice = random.Random(f"{self._seed} {key} {self._tries[key]}")
        return dice.choices([*chances, ""], [*chances.values(), 1 - sum(chances.values())])[0]

    async def _handle(self, request):
        data = await request.read()
        body = json.loads(data or "{}")
        watch = "watch" in request.query
        call = Call(
            request.method, request.path, watch, body if isinstance(body, dict) else {}, time.time()
        )
        call.dry_run = "dryRun" in request.query
        call.fault = self._draw(call)
        self.calls.append(call)
        try:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                if (reply := await self._answer(request, data, call)) is not None:
                    return reply
            if request.transport:
                request.transport.abort()
            return web.Response()
        finally:
            call.ended = time.time()

    async def _answer(self, request, data, call):
        if call.fault == "drop":
            return None
        if call.fault == "429":  # as the fairness filter words it
            text = "Too many requests, please try again later."
            return web.Response(status=429, text=text, headers={"Retry-After": "2"})
        if call.fault in ("403", "500"):
            message = "etcdserver: leader changed" if call.fault == "500" else "no permission"
            return _status(int(call.fault), message)
        await asyncio.sleep(1 if call.fault == "delay" else self.lag)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = self._upstream + request.path_qs
        async with self._session.request(call.method, url, data=data, headers=headers) as reply:
            call.code = reply.status
            if call.watch and reply.ok:
                return await self._relay(request, reply)
            content = await reply.read()
        if call.fault == "timeout":
            await asyncio.sleep(2)
            return _status(504, "Timeout: request did not complete within requested timeout")
        if call.fault == "lose-reply":
            return None
        return web.Response(status=reply.status, body=content, content_type="application/json")

    async def _relay(self, request, reply):
        stream, task = web.StreamResponse(), asyncio.current_task()
        await stream.prepare(request)
        self._watches[task] = ""
        try:
            with contextlib.suppress(asyncio.CancelledError):
                async for line in reply.content:
                    await stream.write(line)
            while self._watches[task] == "stall" and request.transport:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.2)
            if self._watches[task] == "expire":
                await stream.write(
                    json.dumps({"type": "ERROR", "object": EXPIRED}).encode() + b"\n"
                )
            return None if self._watches[task] == "cut" else stream
        finally:
            del self._watches[task]


def _status(code, message):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)
