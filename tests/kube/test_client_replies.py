"""Replies that come from something in front of the API server."""

import json

import pytest
from aiohttp import web

from bide.kube import ApiError, Client, core_path
from tests.kube.loopback import serving

PAGE = "<html>Down for maintenance</html>\n"
PODS = core_path("pods", "n")


async def watch(client):
    return [bytes(lines) async for lines in client.stream(PODS, {}, silence=5)]


CALLS = [
    lambda client: client.get(PODS),
    lambda client: client.get(core_path("pods", "pods", "log")),
    lambda client: client.create(PODS, {}),
    lambda client: client.replace(PODS, {}),
    lambda client: client.patch(PODS, {}),
    lambda client: client.delete(PODS),
    watch,
]


def connect(server, folder):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return Client.connect(folder / "kubeconfig")


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ({"text": PAGE, "content_type": "text/html"}, "a 200 that is not JSON"),
        ({"text": PAGE, "content_type": "application/json"}, "a 200 that is not JSON"),
        ({"status": 204}, "a 204 that is not JSON"),
        ({"status": 302, "headers": {"Location": "/login?state=x"}}, "a redirect to '/login'"),
        ({"status": 307, "headers": {"Location": "/login"}}, "a redirect to '/login'"),
    ],
)
async def test_a_page_or_a_redirect_is_an_error_that_can_clear(tmp_path, reply, complaint):
    asked = []

    async def handler(request):
        asked.append(request.path)
        return web.Response(**reply)

    async with serving(handler) as server, connect(server, tmp_path) as client:
        for call in CALLS:
            with pytest.raises(ApiError, match=complaint) as raised:
                await call(client)
            assert (raised.value.code, raised.value.can_clear) == (0, True)

    assert len(asked) == len(CALLS)


async def test_a_pods_log_is_text(tmp_path):
    async def handler(request):
        return web.Response(text=PAGE)

    async with serving(handler) as server, connect(server, tmp_path) as client:
        assert await client.get(f"{core_path('pods', 'n', 'p')}/log") == PAGE.encode()
