"""The Reaper, when deletes fail."""

import asyncio
import itertools

import pytest

from bide.control.reaper import Reaper
from bide.kube import Client
from bide.verdicts.objects import Metadata
from tests.faults.proxy import Proxy


def victim(stage, name):
    uid = stage.pod(name)
    return Metadata(name, stage.name, uid, stage.get(name)["metadata"]["resourceVersion"])


@pytest.mark.soak
async def test_every_victim_goes_and_each_namesake_stays(bare_sandbox, stage, tmp_path, seed):
    victims = [victim(stage, f"p{number}") for number in range(40)]
    for old in victims[:15]:
        stage.api.delete("pods", old.name, stage.name, grace=0)
    namesakes = {stage.pod(old.name) for old in victims[:15]}
    faults = {"DELETE": {"500": 0.2, "drop": 0.1, "lose-reply": 0.1, "429": 0.1, "delay": 0.2}}
    with Proxy(bare_sandbox, tmp_path, seed, faults) as proxy:
        async with Client.connect(proxy.kubeconfig) as client:
            reaper = Reaper(client)
            gone = await asyncio.gather(*(reaper.remove(v, grace_seconds=0) for v in victims * 3))

    assert all(gone)
    left = stage.api.list("pods", stage.name)
    assert {pod["metadata"]["uid"] for pod in left} == namesakes
    assert not any("deletionTimestamp" in pod["metadata"] for pod in left)
    deletes = sorted(proxy.calls, key=lambda call: (call.pod, call.began))
    assert any(call.fault for call in deletes)
    for earlier, later in itertools.pairwise(deletes):
        if earlier.pod == later.pod:
            assert later.began >= earlier.began + (2 if earlier.fault == "429" else 0)
            assert later.began >= earlier.ended


async def test_a_pod_that_has_changed_is_spared_when_asked(bare_sandbox, stage):
    seen = victim(stage, "p")
    stage.report("p", phase="Running")
    async with Client.connect(bare_sandbox.kubeconfig) as client:
        assert not await Reaper(client).remove(seen, only_unchanged=True)

    assert not stage.is_going("p")


async def test_a_delete_that_can_never_work_is_reported_and_does_not_spin(
    bare_sandbox, stage, tmp_path
):
    refusals = []
    with Proxy(bare_sandbox, tmp_path, faults={"DELETE": {"403": 1}}) as proxy:
        async with Client.connect(proxy.kubeconfig) as client:
            reaper = Reaper(client)
            removal = reaper.remove(victim(stage, "p"), on_refusal=refusals.append)
            await asyncio.sleep(5)
            assert not removal.done()
            await reaper.close()

    assert [error.code for error in refusals] == [403]
    assert len(proxy.calls) == 1
