"""The Runner on a real kubelet, where a counter shows how often each body ran."""

import pytest

from bide import Policy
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


@pytest.mark.soak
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


async def test_a_failure_carries_the_end_of_its_log_whether_or_not_its_pod_stays(lab, space):
    # On a starved node, the runtime can report an exit before it has stored the last line.
    chatty = shell(lab, "seq 5000; echo why >/dev/termination-log; echo the end; sleep 2; exit 3")
    early = shell(lab, "true")
    setup = {"name": "setup", "image": lab.busybox, "command": ["sh", "-c", "echo no data; exit 1"]}
    early["spec"]["initContainers"] = [setup]
    keep = {"policy": Policy(keep_failed="1h"), "main_container": "main"}
    async with Runner.start(space.name, lab.kubeconfig) as runner:
        attempts = [
            await runner.submit(key, manifest, namespace=space.name, **options)
            for key, manifest, options in (
                ("kept", chatty, keep),
                ("early", early, keep),
                ("gone", chatty, {}),
            )
        ]
        kept, early, gone = [await runner.wait(space.name, each.name) for each in attempts]

        def phases():
            return {each["metadata"]["name"]: each["status"]["phase"] for each in space.pods()}

        await until(lambda: phases() == {kept.pod: "Failed", early.pod: "Failed"})
        path = f"/api/v1/namespaces/{space.name}/pods/{kept.pod}/log"
        assert lab.api.request("GET", path).text.startswith("1\n2\n")
        for each in attempts:
            await runner.forget(space.name, each.name)
        await space.emptied()
    assert kept.log_tail == gone.log_tail
    assert gone.log_tail.endswith("4999\n5000\nthe end\n")
    assert (gone.termination_message, early.log_tail) == ("why\n", "no data\n")
