"""The roles on a real API server: enough to work with, and with nothing to spare."""

import argparse
import asyncio
import copy
import json
import time

import pytest

from bide.commands import serve
from bide.deploy.access import require
from bide.deploy.permissions import parts_of
from bide.kube import Client, ClusterError
from bide.plugins import installed_plugins
from tests.deploy.helpers import bide, kubectl, objects
from tests.faults.proxy import Proxy
from tests.serving import Serve
from tests.stage import MISSING


def serve_flags(installed):
    [deployment] = objects(installed.text, "Deployment")
    flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    return parser.parse_args([flag.replace("$(POD_IP)", "127.0.0.1") for flag in flags])


def set_rules(api, role, rules):
    meta = role["metadata"]
    api.patch(role["kind"], meta["name"], meta.get("namespace"), {"rules": rules})


async def complaint(client, part, served, expected):
    """What the check says, once the authorizer's cache has had time to catch up."""
    deadline = time.monotonic() + 30
    while True:
        try:
            await require(client, [part], served)
            said = ""
        except ClusterError as error:
            said = str(error).partition(". `")[0]
        if said == expected or time.monotonic() > deadline:
            return said
        await asyncio.sleep(0.05)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "where"),
    [("watcher", ()), ("gate", ()), ("connector", ()), ("argo-jobs", ()), ("server", ("-A",))],
)
@pytest.mark.soak
async def test_a_role_alone_suffices_and_any_verb_taken_from_it_is_named(
    api, stage, install, name, where
):
    installed, served = install(*where, "--gate", "--connector"), None if where else (stage.name,)
    parts = parts_of(serve_flags(installed), installed_plugins(), installed.home)
    [part] = [each for each in parts if each.name == name]
    roles = objects(installed.text, "Role", "ClusterRole")
    own = [role for role in roles if role["metadata"]["name"].split(".")[0] == f"bide-{name}"]
    for role in roles:
        set_rules(api, role, role["rules"] if role in own else [])
    taken = 0

    async with Client.connect(installed.kubeconfig) as client:
        assert await complaint(client, part, served, "") == ""
        for role in own:
            for number, rule in enumerate(role["rules"]):
                for verb in rule["verbs"]:
                    fewer = copy.deepcopy(role["rules"])
                    fewer[number]["verbs"].remove(verb)
                    set_rules(api, role, [each for each in fewer if each["verbs"]])
                    resource = ".".join(filter(None, [*rule["resources"], *rule["apiGroups"]]))
                    what = " named ".join([f"{verb} {resource}", *rule.get("resourceNames", ())])
                    where = role["metadata"].get("namespace", "the cluster")
                    expected = f"missing permissions: {what} in {where} ({name})"
                    assert await complaint(client, part, served, expected) == expected
                    taken += 1
            set_rules(api, role, role["rules"])

    print(f"{taken} verbs")
    assert taken >= 5


@pytest.mark.soak
def test_the_server_names_all_that_is_missing_at_once_and_does_nothing(api, stage, install):
    installed = install("--observe")
    flags = ["serve", f"--kubeconfig={installed.kubeconfig}", "-n", f"{stage.name},default"]
    text, structured = bide(*flags, "--connector=0"), bide(*flags, "--log-format=json")

    assert (text.returncode, structured.returncode) == (2, 2)
    for words in (
        "list pods in default (watcher, connector)",
        f"patch pods/status in {stage.name}, default (watcher)",
        f"delete jobs.batch in {stage.name}, default (argo-jobs)",
        "get flyteworkflows.flyte.lyft.com in default (connector)",
        f"patch leases.coordination.k8s.io named bide-runner in {stage.name}, default (connector)",
    ):
        assert words in text.stderr
    [line] = map(json.loads, structured.stderr.splitlines())
    assert line["level"] == "error" and "patch pods/status in" in line["message"]
    assert len(text.stderr.splitlines()) == 1
    assert not api.list("leases", stage.name)


@pytest.mark.soak
async def test_namespaces_that_are_gone_cost_a_warning_and_one_question_each(
    stage, install, monkeypatch, caplog
):
    installed, gone = install("--gate", "--connector"), [f"gone-{n}" for n in range(200)]
    parts = parts_of(serve_flags(installed), installed_plugins(), installed.home)
    async with Client.connect(installed.kubeconfig) as client:
        assert await complaint(client, parts[0], (stage.name,), "") == ""
        create, calls = client.create, []
        monkeypatch.setattr(client, "create", lambda *a: calls.append(a) or create(*a))

        assert await require(client, parts, (*gone, stage.name)) == set()
        assert len(calls) < len(gone) + 150
        [warning] = caplog.messages
        assert "patch pods/status in gone-0, " in warning and "gone-9 and 190 more (" in warning
        assert stage.name not in warning
        with pytest.raises(ClusterError, match=r"patch pods/status in gone-0, gone-1 \(watcher"):
            await require(client, parts, ("gone-0", "gone-1"))


async def test_the_roles_of_the_first_release_lack_only_the_gates_line(
    bare_sandbox, stage, install, caplog
):
    installed = install("--gate")
    parts = parts_of(serve_flags(installed), installed_plugins(), installed.home)
    [role] = [
        x for x in objects(installed.text, "Role") if x["metadata"]["name"] == "bide-gate-line"
    ]
    async with Client.connect(installed.kubeconfig) as client:
        assert await require(client, parts, (stage.name,)) == set()
        kubectl(bare_sandbox, "delete", text=json.dumps(role))
        while not (lacking := await require(client, parts, (stage.name,))):
            await asyncio.sleep(0.05)

    assert lacking == {"gate-line"}
    assert "So a Gate that takes over does not know" in caplog.text


def test_an_observer_works_with_an_observers_roles(stage, install):
    flags = ["--observe", "--set=fail_grace=1s"]
    with Serve(install("--observe").kubeconfig, stage.name, flags=flags) as server:
        stage.pod("typo", MISSING)
        stage.event("BideWouldEnd", "typo")

    assert "forbidden" not in server.log


async def test_the_check_waits_through_an_outage(bare_sandbox, tmp_path, caplog):
    with Proxy(bare_sandbox, tmp_path) as proxy:
        proxy.cut_off = True
        async with Client.connect(proxy.kubeconfig) as client:
            checking = asyncio.create_task(require(client, [], ("default",)))
            while "will keep trying" not in caplog.text:
                assert not checking.done()
                await asyncio.sleep(0.05)
            proxy.cut_off = False
            await checking

    assert proxy.calls[-1].code == 201
