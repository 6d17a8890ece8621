"""The Runner on a real kubelet, where a counter shows how often each body ran."""

import pytest

from bide.runner import Runner
from bide.verdicts import steering
from tests.runner.helpers import Space, in_phase, until


def shell(lab, script, image=None, *others):
    main = {"name": "main", "image": image or lab.busybox, "command": ["sh", "-c", script]}
    return {"spec": {"terminationGracePeriodSeconds": 2, "containers": [main, *others]}}


@pytest.fixture
def space(lab):
    with Space(lab.api) as fresh:
        yield fresh


async def test_a_body_completes_once_through_a_throttled_registry_and_two_evictions(
    lab, space, monkeypatch
):
    monkeypatch.setattr(steering, "_LONGEST_BACK_OFF", 20)
    counter, registry = lab.counter(), lab.throttled_registry()
    script = f"{counter.command('began')}; case $HOSTNAME in *-[12]) sleep 600;; esac; "
    manifest = shell(lab, script + counter.command("completed"), registry.image())
    async with Runner.start(space.name, lab.kubeconfig) as runner:
        attempt = await runner.submit("task", manifest, namespace=space.name)
        await until(lambda: len(space.created()) == 2, 400)
        registry.open()
        for number in (1, 2):
            running = await in_phase(runner, attempt, "running", resubmits=number)
            await until(lambda n=number: counter.counts.get("began") == n)
            lab.api.evict(running.pod, space.name)
        ended = await runner.wait(space.name, attempt.name)
        await space.emptied()
    assert (ended.phase, ended.resubmits) == ("succeeded", 3)
    assert (counter.counts, space.most_at_once()) == ({"began": 3, "completed": 1}, 1)


async def test_the_main_containers_last_words_are_kept_and_its_sidecar_is_stopped(lab, space):
    sidecar = {"name": "sidecar", "image": lab.busybox, "command": ["sleep", "600"]}
    manifest = shell(lab, "echo no such table > /dev/termination-log; exit 7", None, sidecar)
    async with Runner.start(space.name, lab.kubeconfig) as runner:
        attempt = await runner.submit("task", manifest, namespace=space.name, main_container="main")
        ended = await runner.wait(space.name, attempt.name)
        await space.emptied()
    assert (ended.phase, ended.exit_code) == ("failed", 7)
    assert ended.termination_message == "no such table\n"
