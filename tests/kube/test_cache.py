"""The cache's one watch for every namespace, a list's pages, and a watch that closes at once."""

import asyncio
import itertools
import json
import tracemalloc
from contextlib import ExitStack

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bide.kube import Client, Informer
from bide.kube.cache import Cache
from bide.kube.client import core_path
from bide.kube.kinds import ConfigMap
from bide.kube.reflector import Reflector
from bide.kube.view import Listener, Source
from bide.verdicts.objects import Metadata
from tests.control.helpers import SkippingClock
from tests.runner.helpers import until
from tests.stage import Stage

COUNTERS = Source("v1", "configmaps", ConfigMap, {"fieldSelector": "metadata.name=counter"})


async def test_a_view_that_comes_late_misses_nothing_and_never_goes_back(bare_sandbox, api):
    early, late, seen = Stage(api), Stage(api), []
    counter = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "counter"}}
    api.create(counter | {"data": {"n": "0"}}, late.name)

    def count(numbers):
        for number in numbers:
            api.patch("configmaps", "counter", late.name, {"data": {"n": str(number)}})

    async with Client.connect(bare_sandbox.kubeconfig) as client:
        cache = Cache(client, print, whole_cluster=True)
        first, second = (cache.view(COUNTERS, each.name) for each in (early, late))
        with ExitStack() as following:
            following.enter_context(first.followed_by(Listener()))
            await first.current.wait()
            count(range(1, 20))  # this holds up the loop, so the watch is behind the coming list
            counting = asyncio.create_task(asyncio.to_thread(count, range(20, 60)))
            listener = Listener(lambda old, new: new and seen.append(int(new.data["n"])))
            following.enter_context(second.followed_by(listener))
            await counting
            await until(lambda: seen and seen[-1] == 59, 30)
            assert second.current.is_set() and len(first) == 0

    assert seen[0] >= 19 and seen == list(range(seen[0], 60))


@pytest.mark.soak
async def test_large_objects_are_all_listed_but_never_held_at_once(bare_sandbox, api):
    class Thing(msgspec.Struct):
        metadata: Metadata

    stage = Stage(api)
    sizes = {f"a{n:02}": 10**6 for n in range(40)} | {f"b{n:02}": 1 for n in range(30)}
    for name, size in sizes.items():
        metadata = {"name": name, "labels": {"mine": "yes"}}
        thing = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        api.create(thing | {"data": {"text": "x" * size}}, stage.name)

    async with Client.connect(bare_sandbox.kubeconfig) as client:
        path = core_path("configmaps", stage.name)
        reflector = Reflector(client, path, Thing, {"labelSelector": "mine"})
        tracemalloc.start()
        try:
            pages = [items async for items, _ in reflector.pages()]
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

    assert [item.metadata.name for page in pages for item in page] == list(sizes)
    assert peak < sum(sizes.values()) * 0.75
    assert max(map(len, pages)) > 10, "small objects come in large pages again"


async def test_a_watch_that_closes_at_once_is_reopened_after_a_pause(tmp_path):
    opened = []

    async def answer(request):
        if "watch" in request.query:
            opened.append(clock.monotonic())
            return web.Response(content_type="application/json")
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})

    async with RawTestServer(answer) as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
            "users": [{"name": "c", "user": {"token": "none"}}],
        }
        (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Client.connect(file, clock=(clock := SkippingClock())) as client:
            running = asyncio.create_task(Informer(client, "/things", ConfigMap).run())
            await until(lambda: clock.skip(0.2) or len(opened) > 3, 30)
            running.cancel()

    assert all(later - earlier > 0.5 for earlier, later in itertools.pairwise(opened))
