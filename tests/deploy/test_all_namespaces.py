"""`bide serve -A` on the sandbox, with the flags and the account of `bide manifests -A`."""

import pytest

from tests.deploy.helpers import label, objects
from tests.gate.test_gate import ask, by_gate
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import BIDE, Serve, free_port, mark
from tests.stage import MISSING, Stage


class ServeAsTold(Serve):
    """A server process whose flags alone say what it serves."""

    def __init__(self, kubeconfig, flags):
        super().__init__(kubeconfig)
        self._argv = [*BIDE, "serve", f"--kubeconfig={kubeconfig}", *flags]


def flags_on_loopback(installed):
    """The pod's flags, but for its ports and the form of its log."""
    [deployment] = objects(installed.text, "Deployment")
    flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    dropped = ("--metrics", "--log-format", "--connector", "--gate-address")
    own = ["--connector=0", "--gate-address=127.0.0.1", f"--gate-port={free_port()}"]
    return [*(flag for flag in flags if not flag.startswith(dropped)), *own]


@pytest.mark.soak
def test_it_does_all_its_work_and_is_refused_nothing(api, stage, install):
    installed = install("-A", "--gate", "--connector")
    api.delete("services", "bide-gate", installed.home)
    service = {"type": "ExternalName", "externalName": "localhost"}
    api.create(
        {"kind": "Service", "metadata": {"name": "bide-gate"}, "spec": service}, installed.home
    )
    observed, unlabelled, crowded = Stage(api), Stage(api), Stage(api)
    label(api, stage.name, "protect")
    flags = [*flags_on_loopback(installed), "--set=fail_grace=1s"]

    with ServeAsTold(installed.kubeconfig, flags) as server:
        label(api, observed.name, "observe")
        label(api, crowded.name, "protect")
        for each in (unlabelled, observed, stage):
            each.pod("typo", MISSING)
        stage.event("BideEnded", "typo")
        observed.event("BideWouldEnd", "typo")

        set_quota(api, crowded.name, {"cpu": "1"})
        wait_for(lambda: by_gate(ask(crowded, "large", "2")))
        wait_for(lambda: not ask(crowded, "first"))
        wait_for(lambda: by_gate(ask(crowded, "second")))
        wait_for(lambda: api.get("leases", "bide-gate-line", crowded.name))

    assert stage.is_ended("typo")
    assert not mark(observed.get("typo")) and not mark(unlabelled.get("typo"))
    assert not unlabelled.events()
    for words in ("forbidden", "denied", " WARNING ", " ERROR "):
        assert words not in server.log
