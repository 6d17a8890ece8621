"""A TLS proxy in front of a sandbox, which lists more pods and Events than it could hold.

`front KUBECONFIG PODS NAMESPACES` prints its port. The pods are one recorded Argo pod under many
names, and each has that pod's recorded Events. Writes to them are accepted and dropped. Every other
call goes to the real API server.
"""

import asyncio
import contextlib
import json
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.watcher.replay import RESTING, as_of_now, pod

EVENTS_EACH = 10
POD_EVENTS = "involvedObject.kind=Pod"


def _event_templates() -> list[str]:
    lines = as_of_now(Path(__file__).with_name("argo-events.jsonl").read_text()).splitlines()
    events = [json.loads(line) for line in lines]
    for place, event in enumerate(events):
        own = {"name": f"@NAME@.{place:016x}", "uid": f"{place}@UID@", "namespace": "@NAMESPACE@"}
        event["metadata"] |= own
        event["involvedObject"] |= {"name": "@NAME@", "uid": "@UID@", "namespace": "@NAMESPACE@"}
    assert len(events) == EVENTS_EACH
    return [json.dumps(event, separators=(",", ":")) for event in events]


class Front:
    def __init__(self, upstream: str, session: aiohttp.ClientSession, pods: int, over: int) -> None:
        self._upstream, self._session, self._pods, self._over = upstream, session, pods, over
        self._events = _event_templates()
        recorded_in = json.loads(RESTING[0])["metadata"]["namespace"]
        self._states = [state.replace(recorded_in, "@NAMESPACE@") for state in RESTING]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        resource, query = request.path.removeprefix("/api/v1/"), request.query
        if resource == "pods" and "labelSelector" not in query:
            return await self._list(request, self._pods, self._pod)
        if resource == "events" and query.get("fieldSelector") == POD_EVENTS:
            return await self._list(request, self._pods * EVENTS_EACH, self._event)
        if request.method != "GET" and ("/pods/" in resource or resource.endswith("/events")):
            return web.json_response({})
        return await self._pass_on(request)

    def _pod(self, number: int) -> str:
        return self._named(self._states[number % len(self._states)], number)

    def _event(self, number: int) -> str:
        return self._named(self._events[number % EVENTS_EACH], number // EVENTS_EACH)

    def _named(self, template: str, number: int) -> str:
        namespace = f"team-{number * self._over // self._pods}"
        return pod(template, number, 1).replace("@NAMESPACE@", namespace)

    async def _list(
        self, request: web.BaseRequest, size: int, item: Callable[[int], str]
    ) -> web.StreamResponse:
        if "watch" in request.query:
            await (stream := web.StreamResponse()).prepare(request)
            await asyncio.sleep(int(request.query["timeoutSeconds"]))
            return stream
        first = int(request.query.get("continue") or 0)
        last = min(size, first + int(request.query["limit"]))
        metadata = json.dumps({"resourceVersion": "1", "continue": f"{last}" * (last < size)})
        items = ",".join(map(item, range(first, last)))
        return web.json_response(text=f'{{"metadata":{metadata},"items":[{items}]}}')

    async def _pass_on(self, request: web.BaseRequest) -> web.StreamResponse:
        kept = ("Authorization", "Content-Type", "Accept")
        headers = {name: text for name, text in request.headers.items() if name in kept}
        url, data = self._upstream + request.path_qs, await request.read()
        async with self._session.request(request.method, url, data=data, headers=headers) as reply:
            stream = web.StreamResponse(status=reply.status)
            await stream.prepare(request)
            with contextlib.suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    await stream.write(chunk)
            return stream


async def main(kubeconfig: Path, pods: int, namespaces: int) -> None:
    upstream = json.loads(kubeconfig.read_bytes())["clusters"][0]["cluster"]["server"]
    certificate, key = kubeconfig.with_name("tls.crt"), kubeconfig.with_name("tls.key")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=certificate), limit=0)
    async with aiohttp.ClientSession(connector=connector) as session:
        front = Front(upstream, session, pods, namespaces)
        runner = web.ServerRunner(web.Server(front.handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        print(runner.addresses[0][1], flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
