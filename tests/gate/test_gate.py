"""The Gate, called by the real API server. The test creates pods as an engine would."""

import asyncio
import base64
import secrets
import signal
import socket
import subprocess
import sys
import time

import pytest
import requests

from bide import Policy
from bide.runner import Runner
from tests.lab.api import ApiError, direct_session
from tests.lab.waiting import wait_for
from tests.runner.helpers import in_phase, pod, until
from tests.serving import BIDE, Serve, free_port

WEBHOOKS = "validatingwebhookconfigurations"


def ask(space, name, cpu="1", *, run=None, gpu=None, annotations=None, query=None, kind="Workflow"):
    """Create a pod of the run that its name starts with. Returns the refusal, or None."""
    manifest, run = pod("forever", cpu=cpu, spec={"restartPolicy": "Never"}), run or name[0]
    owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "name": run, "uid": run}
    manifest["metadata"] |= {"name": name, "ownerReferences": [owner]}
    manifest["metadata"]["annotations"] |= annotations or {}
    if gpu:
        manifest["spec"]["containers"][0]["resources"]["limits"] = {"nvidia.com/gpu": gpu}
    try:
        path = f"/api/v1/namespaces/{space.name}/pods"
        space.api.request("POST", path, json=manifest, params=query)
    except ApiError as error:
        return error.status
    return None


def by_gate(refusal):
    return refusal is not None and "denied the request: bide: " in refusal["message"]


def free(space, name):

    def version():  # a Runner may fill the quota again before a look at its figures
        return space.api.get("resourcequotas", "q", space.name)["metadata"]["resourceVersion"]

    before = version()
    space.api.delete("pods", name, space.name, grace=0)
    wait_for(lambda: version() != before)


@pytest.fixture
def full(space):
    """A quota of two CPUs, which two foreign pods fill."""
    space.set_quota({"cpu": "2", "requests.nvidia.com/gpu": "1"})
    for name in ("other1", "other2"):
        space.foreign(name, cpu="1")
    return space


def gate(sandbox, space, *flags):
    return Serve(sandbox.kubeconfig, space.name, flags=["--gate", *flags])


def assert_a_freed_slot_goes_to_the_first_in_line(space):
    wait_for(lambda: by_gate(ask(space, "a1")))
    assert all(by_gate(ask(space, name)) for name in ("a2", "b1"))
    free(space, "other1")
    assert by_gate(ask(space, "b1"))
    wait_for(lambda: not ask(space, "a2"))  # any item of the map may use its turn
    free(space, "other2")
    assert by_gate(ask(space, "a1"))
    wait_for(lambda: not ask(space, "b1"))


def test_claimants_take_turns_and_not_yet_is_worded_for_both_engines(sandbox, full):
    with gate(sandbox, full):
        refusal = ask(full, "a1")
        assert_a_freed_slot_goes_to_the_first_in_line(full)
    assert (refusal["code"], refusal["reason"]) == (403, "Forbidden")
    assert refusal["message"].endswith(
        "bide: exceeded quota, so not yet: place 1 of 1 in line; "
        "in quota q, cpu=1 is 1 short, with 2 of 2 in use"
    )
    assert not full.api.list(WEBHOOKS)


@pytest.mark.soak
def test_quota_is_kept_for_a_large_pod_until_its_engine_stops_asking(sandbox, full):
    with gate(sandbox, full):
        assert by_gate(ask(full, "large", "2"))
        asked = time.monotonic()
        time.sleep(7)
        free(full, "other1")
        wait_for(lambda: "kept for a pod further ahead" in ask(full, "small")["message"], 20)
        wait_for(lambda: not ask(full, "small"), 60, interval=1)
    assert time.monotonic() - asked > 30


def test_a_pod_that_can_never_fit_or_has_outwaited_its_policy_is_refused_for_good(sandbox, full):
    hasty = {"bide/policy": Policy(quota_wait="2s").to_json()}
    with gate(sandbox, full):
        refusals = {
            "cpu=3 is above the limit of 2": ask(full, "a", "3"),
            "requests.nvidia.com/gpu=2 is above the limit of 1": ask(full, "b", gpu="2"),
        }
        assert ask(full, "c", annotations=hasty)["code"] == 403
        assert ask(full, "d", annotations={"bide/policy": "{broken"})["code"] == 403
        time.sleep(2.1)
        refusals["2 of 2 in use. It starts as other pods end. This has outlasted quota_wait=2s"] = (
            ask(full, "c", annotations=hasty)
        )
        full.api.patch("resourcequotas", "q", full.name, {"spec": {"hard": {"cpu": "3"}}})
        assert ask(full, "e", "3")["code"] == 403
    for words, refusal in refusals.items():
        assert by_gate(refusal) and refusal["code"] == 413
        assert words in refusal["message"] and "exceeded quota" not in refusal["message"]


def test_a_paused_or_lowered_quota_is_waited_out_also_by_the_next_gate(sandbox, full):
    def waits(name, cpu, limit):
        def told():
            refusal = ask(full, name, cpu)
            assert refusal["code"] == 403
            return by_gate(refusal) and f"above the limit of {limit}" in refusal["message"]

        wait_for(told)

    with gate(sandbox, full) as server:
        assert by_gate(ask(full, "a1", "2"))
        full.set_quota({"cpu": "0"})
        waits("a1", "2", 0)
        waits("b", "1", 0)
        full.set_quota({"cpu": "1"})
        waits("a1", "2", 1)
        assert ask(full, "a2", "2")["code"] == ask(full, "c", "2")["code"] == 413
        wait_for(lambda: full.api.get("leases", "bide-gate-line", full.name))
        server.kill()
        server.start()
        waits("a1", "2", 1)
        assert ask(full, "d", "2")["code"] == 413
        full.set_quota({"cpu": "4"})
        wait_for(lambda: not ask(full, "a1", "2"))


def test_a_pod_that_is_made_again_under_its_name_starts_its_wait_again(sandbox, full):
    hasty = {"bide/policy": Policy(quota_wait="3s").to_json()}
    with gate(sandbox, full):
        free(full, "other1")
        wait_for(lambda: not ask(full, "a", annotations=hasty))
        time.sleep(3)
        free(full, "a")
        full.foreign("other3", cpu="1")
        assert ask(full, "a", annotations=hasty)["code"] == 403


def test_two_fan_outs_that_ask_by_turns_do_not_split_a_free_quota(sandbox, space):
    def made(gang, n):
        item = {"workflows.argoproj.io/node-name": f"w[0].train({n}:{n})"}
        return not ask(space, f"{gang}{n}", annotations=item)

    space.set_quota({"pods": "4"})
    with gate(sandbox, space):
        assert [gang for n in range(4) for gang in "ab" if made(gang, n)] == ["a"] * 4


def test_other_pods_and_dry_runs_get_the_servers_own_answer_and_take_no_place(sandbox, full):
    with gate(sandbox, full):
        refusals = [
            ask(full, "a", "3", query={"dryRun": "All"}),
            ask(full, "b", query={"dryRun": "All"}),
            ask(full, "c", "3", kind="Rollout"),
            ask(full, "d", "3", annotations={"bide/ignore": "true"}),
            ask(full, "e", cpu=None),
        ]
        assert "place 1 of 1" in ask(full, "f")["message"]
    assert all(refusal["code"] == 403 and not by_gate(refusal) for refusal in refusals)


def test_an_observer_refuses_nothing(sandbox, full):
    with gate(sandbox, full, "--observe") as server:
        assert not by_gate(ask(full, "a")) and not by_gate(ask(full, "b", "3"))
        free(full, "other1")
        wait_for(lambda: not ask(full, "c"))
        wait_for(lambda: "WouldRefuse: bide: quota-never-fits" in server.log)
    assert not full.api.list("leases", full.name)


@pytest.mark.soak
def test_a_gate_that_hangs_or_is_killed_blocks_nothing_and_the_next_tidies_up(sandbox, full):
    with gate(sandbox, full) as server:
        assert by_gate(ask(full, "a"))
        server.process.send_signal(signal.SIGSTOP)
        free(full, "other1")
        wait_for(lambda: not ask(full, "b"), 30)
        server.kill()
        free(full, "other2")
        wait_for(lambda: not ask(full, "c"), 30)
        (left,) = full.api.list(WEBHOOKS)
        server.start()
        assert [
            each["metadata"]["uid"] != left["metadata"]["uid"] for each in full.api.list(WEBHOOKS)
        ] == [True]
        wait_for(lambda: by_gate(ask(full, "d")))


@pytest.mark.soak
def test_two_gates_on_loopback_keep_one_order(sandbox, full):
    with gate(sandbox, full), gate(sandbox, full):
        assert_a_freed_slot_goes_to_the_first_in_line(full)


@pytest.mark.soak
def test_two_replicas_behind_a_service_share_a_certificate_and_one_order(sandbox, full, tmp_path):
    """The sandbox has no kube-proxy, so the Service names the address of the one that follows."""
    name, port = f"gate-{secrets.token_hex(3)}", free_port()
    full.make("Service", name, spec={"type": "ExternalName", "externalName": "localhost"})
    flags = [f"--gate-service={full.name}/{name}", f"--gate-port={port}"]
    with (
        gate(sandbox, full, *flags, "--gate-address=127.0.0.2") as leader,
        gate(sandbox, full, *flags, "--gate-address=127.0.0.1") as follower,
    ):
        assert_a_freed_slot_goes_to_the_first_in_line(full)
        assert "bide-gate" not in "".join(x for x in follower.lines if "leading" in x)
        leader.kill()
        assert by_gate(ask(full, "c"))  # at once, though the dead replica still holds the Lease

        def trusted():
            webhooks = full.api.get(WEBHOOKS, f"{name}.{full.name}")["webhooks"]
            (bundle,) = {each["clientConfig"]["caBundle"] for each in webhooks}
            return bundle

        first = trusted()
        assert first == full.api.get("secrets", f"{name}-tls", full.name)["data"]["tls.crt"]
        damage = {"data": {"tls.key": base64.b64encode(b"damaged").decode()}}
        full.api.patch("secrets", f"{name}-tls", full.name, damage)
        wait_for(lambda: trusted() != first)
        time.sleep(1)
        wait_for(lambda: by_gate(ask(full, "c")))
        with pytest.warns(match="Unverified"):
            health = direct_session().get(f"https://127.0.0.1:{port}/healthz", verify=False)
        assert health.status_code == requests.codes.ok
    full.api.delete(WEBHOOKS, f"{name}.{full.name}")  # one replica's end leaves it for the others


HOST = """
import sys
from bide import hookimpl
from bide.commands import serve
from bide.commands.main import main
from bide.plugins import load_plugins
from bide.runner import Runner

class Plugin:
    @hookimpl
    def bide_serve_service(self, server):
        return Runner.of(server).run() if "--set=resubmits=1" in sys.argv else None

    @hookimpl
    def bide_claimant(self, pod):
        assert pod.metadata.name != "boom"

serve.load_plugins = lambda: load_plugins(Plugin())
sys.exit(main())
"""


def with_plugin(sandbox, space, *, runner):
    server = gate(sandbox, space, *["--set=resubmits=1"] * runner)
    server._argv[: len(BIDE)] = [sys.executable, "-c", HOST]
    return server


def test_a_hook_that_raises_lets_its_pod_through_and_harms_no_other(sandbox, full):
    with with_plugin(sandbox, full, runner=False) as server:
        assert not by_gate(ask(full, "boom", kind="Other"))
        assert by_gate(ask(full, "boom"))  # Argo's adapter still claims its own
        assert by_gate(ask(full, "a"))
        wait_for(lambda: "lets a pod through" in server.log and "AssertionError" in server.log)


@pytest.mark.parametrize("together", [True, False], ids=["in one process", "in two"])
@pytest.mark.soak
async def test_the_runners_pods_and_an_engines_stand_in_one_line(sandbox, full, together):
    with with_plugin(sandbox, full, runner=together) as server:
        await until(lambda: not together or "bide-runner" in server.log)
        async with Runner.start(full.name, sandbox.kubeconfig) as runner:
            assert by_gate(ask(full, "a1")) and by_gate(ask(full, "a2"))
            attempt = await runner.submit("task", pod("forever", cpu="1"), namespace=full.name)
            await in_phase(runner, attempt, "queued", place=2 if together else 1)
            free(full, "other1")
            await asyncio.sleep(3)
            assert (await runner.get(full.name, attempt.name)).phase == "queued"
            assert ask(full, "a1") is None
            free(full, "other2")
            if not together:  # it joined the Gate's line only when it first saw room
                await until(lambda: not ask(full, "a2"))
                free(full, "a1")
            assert by_gate(ask(full, "a3"))
            await in_phase(runner, attempt, "running")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--gate-port=1"], "need --gate"),
        (["--gate", "--gate-port=70000"], "not a port"),
        (["--gate", "--gate-service=a/b/c"], "not a Service's"),
        (["--gate", "--gate-address=127.0.0.1"], "needs --gate-service"),
        (["--gate", "--gate-service=a", "--gate-address=0.0.0.0"], "other replicas can reach"),
        (["--gate", "--gate-port={taken}"], "cannot listen on 127.0.0.1:"),
    ],
)
def test_a_wrong_flag_is_named(sandbox, flags, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.format(taken=taken.getsockname()[1]) for flag in flags]
        argv = [*BIDE, "serve", "-n", "default", *flags]
        done = subprocess.run(argv, env=sandbox.environ, capture_output=True, text=True, timeout=90)
    assert done.returncode == 2
    assert words in done.stderr and "Traceback" not in done.stderr and "Warning" not in done.stderr
