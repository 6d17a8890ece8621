"""What counts as an outage of the API server."""

import asyncio

from bide.kube import Client, Informer, core_path
from bide.verdicts.objects import Pod
from tests.faults.proxy import Proxy


async def test_one_broken_watch_that_is_slow_to_mend_is_an_outage(bare_sandbox, stage, tmp_path):
    recovered = asyncio.Event()
    with Proxy(bare_sandbox, tmp_path) as proxy:
        async with Client.connect(proxy.kubeconfig) as client, asyncio.timeout(30):
            pods = Informer(client, core_path("pods", stage.name), Pod, on_recovery=recovered.set)
            running = asyncio.create_task(pods.run())
            await pods.current.wait()
            assert not recovered.is_set()

            proxy.lag = 2
            proxy.befall_watches("cut")
            await recovered.wait()
            running.cancel()

    assert [call.code for call in proxy.calls if call.watch] == [200, 200]
