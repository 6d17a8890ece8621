"""A loopback server that replays one recorded Argo pod's life under many names.

No real API server makes 2,000 pods a second on a small machine. The namespace picks the script:
`stream-N` sends N events as fast as they are read, `burst-N` creates N pods a second, and `hold-N`
lists N pods and then replaces them one by one whenever `/churn` is called.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from aiohttp import web

BURST_SECONDS = 10
# One pod's events lie this far apart, so that the Watcher cannot judge several of them as one.
SPREAD = 500

_THROTTLED = (
    'failed to pull and unpack image "localhost:5001/app:1": failed to resolve reference '
    '"localhost:5001/app:1": pulling from host localhost:5001 failed with status code '
    "[manifests 1]: 429 Too Many Requests"
)
_MARKS = {"uid": "@UID@", "name": "@NAME@", "resourceVersion": "@VERSION@"}


def as_of_now(recorded: str) -> str:
    """The recorded text, with each of its times set to the present."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", now, recorded)


def _states() -> list[str]:
    lines = as_of_now(Path(__file__).with_name("argo-pod.jsonl").read_text()).splitlines()
    pods = [json.loads(line)["object"] for line in lines]
    # The recorded pod had no trouble, so one of its waiting states is given a real kubelet's 429.
    main = next(each for each in pods[4]["status"]["containerStatuses"] if each["name"] == "main")
    main["state"]["waiting"] = {"reason": "ErrImagePull", "message": _THROTTLED}
    for pod in pods:
        pod["metadata"] |= _MARKS
        annotations = pod["metadata"]["annotations"]
        annotations |= {key: "@NAME@" for key in annotations if "/node-" in key or "span" in key}
    return [json.dumps(pod, separators=(",", ":")) for pod in pods]


STATES = _states()
# Those that an engine's pod rests in: not yet placed, throttled, running and finished.
RESTING = [
    next(s for s in STATES if mark in s)
    for mark in ("Pending", "ErrImagePull", '"phase":"Running"', "Succeeded")
]


def pod(state: str, number: int, version: object) -> str:
    uid = f"00000000-0000-4000-8000-{number:012}"
    return (
        state.replace("@UID@", uid)
        .replace("@NAME@", f"fan-out-step-{number}")
        .replace("@VERSION@", str(version))
    )


def change(kind: str, body: str) -> str:
    return f'{{"type":"{kind}","object":{body}}}\n'


def lives(count: int) -> Iterator[str]:
    for version in range(count):
        wave, place = divmod(version, SPREAD * len(STATES))
        step, number = divmod(place, SPREAD)
        yield change(
            "MODIFIED" if step else "ADDED", pod(STATES[step], wave * SPREAD + number, version + 2)
        )


class Replay:
    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._churns: asyncio.Queue[None] = asyncio.Queue()
        self._oldest = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/churn":
            self._churns.put_nowait(None)
        if request.method != "GET" or request.path == "/churn":
            return web.json_response({})
        if request.path.startswith("/apis/"):  # no engine's resource is installed
            return web.Response(status=404)
        if request.path == "/api/v1/nodes":  # the server has namespaced roles alone
            return web.Response(status=403)
        *_, namespace, resource = request.path.split("/")
        script, size = namespace.split("-")[0], int(namespace.split("-")[1])
        if request.query.get("watch", "").lower() != "true":
            return self._list(request, size if (script, resource) == ("hold", "pods") else 0)
        stream = web.StreamResponse(headers={"Content-Type": "application/json"})
        await stream.prepare(request)
        if resource == "pods" and script == "hold":
            await self._churn(stream, size)
            return stream
        if resource == "pods" and namespace not in self._sent:
            self._sent.add(namespace)
            await asyncio.sleep(1)
            with suppress(ConnectionResetError):  # the client leaves a burst after one second
                await (_send(stream, lives(size)) if script == "stream" else _burst(stream, size))
        await asyncio.sleep(20)
        return stream

    def _list(self, request: web.BaseRequest, size: int) -> web.Response:
        first = int(request.query.get("continue") or 0)
        last = min(size, first + int(request.query.get("limit", size)))
        items = ",".join(pod(RESTING[n % len(RESTING)], n, 1) for n in range(first, last))
        metadata = json.dumps(
            {"resourceVersion": "1", "continue": str(last) if last < size else ""}
        )
        self._oldest = 0 if size else self._oldest
        return web.Response(
            text=f'{{"metadata":{metadata},"items":[{items}]}}', content_type="application/json"
        )

    async def _churn(self, stream: web.StreamResponse, size: int) -> None:
        try:
            await asyncio.wait_for(self._churns.get(), 20)
        except TimeoutError:
            return
        first, self._oldest = self._oldest, self._oldest + size
        await _send(
            stream,
            (
                change("DELETED", pod(STATES[0], n, 2))
                + change("ADDED", pod(RESTING[n % len(RESTING)], n + size, 2))
                for n in range(first, first + size)
            ),
        )


async def _send(stream: web.StreamResponse, lines: Iterable[str]) -> None:
    rest = iter(lines)
    while batch := "".join(islice(rest, 20)):
        await stream.write(batch.encode())


async def _burst(stream: web.StreamResponse, rate: int) -> None:
    """Each pod's version is the time at which it was due, so a late sender counts against us."""
    began, sent = time.time(), 0
    while sent < rate * BURST_SECONDS:
        due = min(rate * BURST_SECONDS, int((time.time() - began) * rate))
        fresh = (pod(RESTING[n % 2], n, began + n / rate) for n in range(sent, due))
        await _send(stream, (change("ADDED", each) for each in fresh))
        sent = due
        await asyncio.sleep(0.005)


async def main() -> None:
    runner = web.ServerRunner(web.Server(Replay().handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
