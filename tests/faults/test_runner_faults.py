"""The Runner through outages, lost replies, failed deletes and kills."""

import itertools
import random
import time

import pytest

from bide.runner import Runner
from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.faults import driver
from tests.faults.invariants import Witness, manifest
from tests.faults.proxy import Proxy
from tests.lab.waiting import wait_for
from tests.stage import Stage


@pytest.mark.soak
@pytest.mark.timeout(2400)
def test_3000_tasks_run_once_though_the_api_server_dies_for_10_s_and_for_120_s(request):
    with Sandbox(nodes=4) as sandbox:
        stage = Stage(api_of(sandbox))
        with Witness(stage.api, stage.name) as witness:
            process = driver.start(sandbox.kubeconfig, stage.name, 3000)
            request.addfinalizer(process.kill)
            for pods_so_far, outage in ((100, 10), (1200, 120)):
                wait_for(lambda n=pods_so_far: len(witness.log.pods()) > n, 900, interval=0.5)
                sandbox.stop_api_server()
                assert len(witness.log.pods()) < 3000, "the outage came after the burst"
                time.sleep(outage)
                sandbox.start_api_server()
            witness.check(driver.tasks(3000), driver.result(process, 1500))


@pytest.mark.soak
def test_lost_replies_and_refusals_make_no_duplicate_and_leak_no_quota(
    sandbox, simulated, tmp_path, seed
):
    api, namespace = simulated.api, simulated.name
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"pods": "23"}}}
    api.create({"apiVersion": "v1", "kind": "ResourceQuota"} | quota, namespace)
    wait_for(lambda: api.get("resourcequotas", "q", namespace)["status"].get("used"))
    faults = {
        "POST": {
            "lose-reply": 0.2,
            "429": 0.1,
            "500": 0.1,
            "timeout": 0.1,
            "drop": 0.1,
            "delay": 0.1,
        },
        "GET": {"500": 0.2, "drop": 0.1},
        "DELETE": {"500": 0.3, "lose-reply": 0.1, "drop": 0.1},
    }
    with Witness(api, namespace) as witness, Proxy(sandbox, tmp_path, seed, faults) as proxy:
        process = driver.start(proxy.kubeconfig, namespace, 60)
        witness.check(driver.tasks(60), driver.result(process, 250))

    posts = (c for c in proxy.calls if c.pod and c.method == "POST" and not c.dry_run)
    creates = sorted(posts, key=lambda c: c.pod)
    assert {call.fault for call in creates} == {*faults["POST"], ""}
    # A create that meets its own pod is charged to the quota though it fails.
    assert [call.pod for call in creates if call.code == 201] == sorted({c.pod for c in creates})
    for earlier, later in itertools.pairwise(creates):
        if earlier.pod == later.pod:
            assert earlier.code != 201
            assert earlier.fault != "429" or later.began - earlier.began >= 2
    wait_for(
        lambda: api.get("resourcequotas", "q", namespace)["status"]["used"] == {"pods": "3"}, 30
    )


async def test_a_validation_error_fails_at_once(sandbox, simulated, tmp_path):
    resources = {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}
    with Proxy(sandbox, tmp_path) as proxy:
        async with Runner.start(simulated.name, proxy.kubeconfig) as runner:
            attempt = await runner.submit(
                "t", manifest("t", resources=resources), namespace=simulated.name
            )
            attempt = await runner.wait(simulated.name, attempt.name)

    assert (attempt.phase, attempt.verdict.cause) == ("failed", "spec-refused")
    assert [call.code for call in proxy.writes_to_pods()] == [422]


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_tasks_and_their_deletes_carry_on_through_kills(sandbox, simulated, tmp_path, seed):
    dice, faults = random.Random(seed), {"POST": {"delay": 0.3}, "DELETE": {"500": 0.5}}
    with (
        Witness(simulated.api, simulated.name) as witness,
        Proxy(sandbox, tmp_path, seed, faults) as proxy,
    ):
        for _ in range(8):
            writes = len(proxy.writes_to_pods()) + dice.randint(1, 20)
            with driver.start(proxy.kubeconfig, simulated.name, 150) as process:
                wait_for(lambda n=writes: len(proxy.writes_to_pods()) >= n, interval=0.01)
                process.kill()
        process = driver.start(proxy.kubeconfig, simulated.name, 150)
        witness.check(driver.tasks(150), driver.result(process, 300))
