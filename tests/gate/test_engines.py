"""The Gate before the real controllers of Argo and Flyte."""

import sys
from pathlib import Path

import pytest

from tests.runner.helpers import Space

WORKFLOWS = Path(__file__).with_name("workflows") / "sized.py"


@pytest.fixture
def guard(lab):
    """Put a namespace under a quota of one CPU, of which a foreign pod holds a little."""
    servers = []

    def start(namespace):
        with Space(lab.api, namespace) as space:
            free = {"type": "Container", "defaultRequest": {"cpu": "0"}}
            space.make("LimitRange", "free", spec={"limits": [free]})
            space.set_quota({"requests.cpu": "1"})
            space.foreign("other", cpu="100m", image=lab.missing_image())
        argv = [sys.executable, "-m", "bide", "serve", "--gate", "-n", namespace]
        servers.append(server := lab.daemon(f"gate-{namespace}", argv))
        server.wait_until(lambda: " serving " in server.tail())
        return namespace

    yield start
    for server in servers:
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_argo_waits_for_its_turn_and_ends_a_step_that_can_never_fit(lab, argo, guard):
    def submit(cpu):
        container = {
            "image": lab.busybox,
            "command": ["true"],
            "resources": {"requests": {"cpu": cpu}},
        }
        spec = {"entrypoint": "step", "templates": [{"name": "step", "container": container}]}
        return argo.submit(namespace, {"spec": spec})

    namespace = guard(argo.namespace())
    equal, huge = submit("1"), submit("2")
    status = argo.wait(namespace, huge)["status"]
    assert status["phase"] == "Error"
    assert "requests.cpu=2 is above the limit of 1" in status["message"]
    lab.wait_for(lambda: "not yet: place 1 of 1" in str(argo.get(namespace, equal)["status"]))
    lab.api.delete("pods", "other", namespace, grace=0)
    assert argo.wait(namespace, equal)["status"]["phase"] == "Succeeded"


def test_flyte_waits_with_a_request_equal_to_the_quota_and_spends_no_retry(lab, flyte, guard):
    namespace = guard(flyte.namespace())
    equal, huge = (flyte.run(WORKFLOWS, name, namespace=namespace) for name in ("equal", "huge"))
    assert huge.wait() == "FAILED"
    assert "requests.cpu=2 is above the limit of 1" in huge.error()
    lab.wait_for(lambda: "not yet: place 1 of 1" in str([a.reasons for a in equal.attempts()]))
    lab.api.delete("pods", "other", namespace, grace=0)
    assert equal.wait() == "SUCCEEDED"
    assert len(equal.attempts()) == len(huge.attempts()) == 1
