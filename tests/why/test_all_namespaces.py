"""`bide why -A`, and one namespace under `bide serve -A`, against a real API server."""

import json
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bide.kube import Client
from bide.plugins import load_plugins
from bide.sandbox import Sandbox
from bide.why import words
from bide.why.cluster import ClusterReader
from bide.why.document import document
from bide.why.report import Inquiry
from tests.builders import stamp
from tests.conftest import api_of
from tests.stage import MISSING, THROTTLED, Stage
from tests.why.asking import attempt, watching, why
from tests.why.snapshots import mark

pytestmark = pytest.mark.timeout(900)

PLUGINS = load_plugins()
READERS = PLUGINS.hook.bide_run_reader()
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def cluster():
    """A cluster of this module's own, as `-A` sees every labelled namespace."""
    with Sandbox(simulate=False) as sandbox:
        yield sandbox


@pytest.fixture
def api(cluster):
    api = api_of(cluster)
    yield api
    for namespace in api.request("GET", "/api/v1/namespaces?labelSelector=bide/mode").json()[
        "items"
    ]:
        label(api, namespace["metadata"]["name"], None)


def label(api, name, mode, policy=None):
    metadata = {"labels": {"bide/mode": mode}, "annotations": {"bide/policy": policy}}
    api.patch("namespaces", name, None, {"metadata": metadata})


def team(api, mode, status=THROTTLED, policy=None):
    stage = Stage(api)
    label(api, stage.name, mode, policy)
    stage.pod("p", status)
    return stage


def user(cluster, api, *grants):
    """The kubeconfig of a new user. A grant is a namespace or None, and the resources to read."""
    name = f"u{secrets.token_hex(4)}"
    for index, (namespace, resources) in enumerate(grants):
        kind, head = "Role" if namespace else "ClusterRole", {"apiVersion": f"{RBAC}/v1"}
        head["metadata"] = {"name": f"{name}-{index}"}
        rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}
        api.create(head | {"kind": kind, "rules": [rule]}, namespace)
        binding = {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": f"{name}-{index}"},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": name}],
        }
        api.create(head | binding, namespace)
    config = json.loads(cluster.kubeconfig.read_bytes())
    config["users"][0]["user"]["as"] = name
    (file := cluster.kubeconfig.with_name(name)).write_text(json.dumps(config))
    return file


class CountingClient(Client):
    calls = 0

    async def get(self, *args, **options):
        self.calls += 1
        return await super().get(*args, **options)


async def ask(kubeconfig, namespace=None):
    """The report, and the number of calls that it took."""
    async with CountingClient.connect(kubeconfig) as client:
        survey = await ClusterReader(client, namespace, READERS).read()
    return Inquiry(PLUGINS, READERS).answer(survey), client.calls


@pytest.mark.soak
def test_it_shows_each_labelled_namespace_and_no_other(cluster, api, tmp_path):
    one = team(api, "protect", policy='{"pull_grace": "5h"}')
    two, other = team(api, "observe"), team(api, "off", MISSING)
    page = tmp_path / "all.html"

    found = json.loads(why(cluster.kubeconfig, "-A", "-o", "json", "--html", page))
    argv = [cluster.bin / "kubectl", "bide", "why", "--all-namespaces"]
    env = cluster.environ | {"PATH": str(Path(sys.executable).parent)}
    text = subprocess.check_output(argv, env=env, text=True)

    assert (found["namespace"], found["served"]) == (None, None)
    assert {x["name"]: (x["mode"], x["served"]) for x in found["namespaces"]} == {
        one.name: ("protect", None),
        two.name: ("observe", False),
    }
    for part in ("groups", "runs"):
        assert {x["namespace"] for x in found[part]} == {one.name, two.name}
    rows = {line.split()[0]: line for line in text.splitlines() if " waiting  " in line}
    assert text.startswith("2 labelled namespaces")
    assert "(fail in 4h5" in rows[one.name] or "(fail in 5h)" in rows[one.name]
    assert re.search(r"\(fail in (29m|30m)", rows[two.name])
    assert f"In namespace {two.name}: A deadline in brackets" in text
    assert f"{one.name}/run/p" in page.read_text()
    assert other.name not in text + page.read_text()


@pytest.mark.soak
def test_a_named_run_is_found_wherever_it_is(cluster, api):
    one = team(api, "protect")
    found = json.loads(why(cluster.kubeconfig, "-A", "run", "-o", "json"))
    mistyped = attempt(cluster.kubeconfig, "-A", "rum")
    two = team(api, "protect")
    twice = attempt(cluster.kubeconfig, "-A", "run")

    assert found["namespace"] == one.name
    assert (mistyped.returncode, twice.returncode) == (2, 2)
    assert "no labelled namespace has a run called rum. Did you mean run?" in mistyped.stderr
    assert all(text in twice.stderr for text in (one.name, two.name, "choose one with -n"))


async def test_idle_namespaces_cost_no_calls_and_unreadable_ones_are_noted(cluster, api):
    ours, theirs = team(api, "protect"), team(api, "protect")
    viewer = user(cluster, api, (None, ["namespaces", "pods"]), (ours.name, ["*"]))
    tenant = user(cluster, api, (None, ["namespaces"]), (ours.name, ["*"]))
    before = [(await ask(who))[1] for who in (cluster.kubeconfig, viewer, tenant)]
    for index in range(30):
        metadata = {"name": f"{ours.name}-{index}", "labels": {"bide/mode": "protect"}}
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    reports, after = zip(*[await ask(x) for x in (cluster.kubeconfig, viewer, tenant)], strict=True)

    assert list(after) == [before[0], before[1], before[2] + 30]
    assert [len(report.tasks) for report in reports] == [2, 2, 1]
    assert reports[0].notes == []
    assert any(
        f"In namespace {theirs.name}: You may not list events" in x for x in reports[1].notes
    )
    assert any("and 25 more: No pod was found" in note for note in reports[1].notes)
    [note] = reports[2].notes
    assert note.endswith("and 26 more: you may not list pods.")


def hold(api, namespace, name, holder, parts=""):
    metadata = {"name": name, "annotations": {"bide/parts": parts}}
    spec = {"holderIdentity": holder, "renewTime": stamp(time.time()).replace("Z", ".000000Z")}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    api.create(lease | {"metadata": metadata, "spec": spec}, namespace)


async def test_the_leader_is_sought_only_where_the_namespace_says(cluster, api):
    stage, home = team(api, "protect"), Stage(api)
    marked = mark(stage.get("p")["metadata"]["uid"], deadline=time.time() + 600)
    api.patch("pods", "p", stage.name, {"metadata": {"annotations": marked}})
    tenant = user(cluster, api, (stage.name, ["*"]))
    hold(api, home.name, "bide-leader", "server", "bide-watcher")

    async def standing(kubeconfig):
        report, _ = await ask(kubeconfig, stage.name)
        return report.served, document(report)["groups"][0]["enforced"], words.footnotes(report)

    served, enforced, [note] = await standing(cluster.kubeconfig)
    assert (served, enforced) == (None, False)
    assert "not known whether `bide serve -A` is running" in note
    hold(api, stage.name, "bide-runner", f"server for {home.name}/bide-leader")
    assert await standing(cluster.kubeconfig) == (True, True, [])
    assert (await standing(tenant))[:2] == (None, False)


async def test_the_namespaces_policy_counts_only_with_a_label_that_can_be_read(cluster, api):
    stage = team(api, "protect", policy='{"pull_grace": "5h", "pul": 1}')
    tenant = user(cluster, api, (stage.name, ["pods", "leases"]))

    async def seen(kubeconfig):
        report, _ = await ask(kubeconfig, stage.name)
        hours = round((report.tasks[0].standing.deadline - report.now) / 3600, 1)
        return hours, report.served, any("unknown option 'pul'" in x for x in report.notes)

    assert await seen(cluster.kubeconfig) == (5, None, True)
    assert await seen(tenant) == (0.5, False, False)
    label(api, stage.name, None, '{"pull_grace": "5h"}')
    assert await seen(cluster.kubeconfig) == (0.5, False, False)


@pytest.mark.parametrize("everywhere", [True, False])
@pytest.mark.soak
def test_a_watch_follows_the_labels(cluster, api, everywhere):
    one, two = team(api, "protect"), team(api, None, MISSING)
    grants = [(None, ["namespaces"]), (one.name, ["*"]), (two.name, ["*"])]
    who = cluster.kubeconfig if everywhere else user(cluster, api, *grants)
    with watching(cluster, "-A", "--kubeconfig", who, terminal=False) as (_, until):
        assert two.name not in until("pull-throttled")
        label(api, two.name, "observe")
        until("image-missing")
        two.pod("q", THROTTLED)
        until("3 tasks")
        label(api, one.name, None)
        until("1 labelled namespace ")
