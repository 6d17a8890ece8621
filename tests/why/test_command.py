"""The command, against a real API server."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from bide.runner import Runner
from bide.sandbox import Sandbox
from tests.builders import IMAGE, running
from tests.conftest import api_of
from tests.lab.waiting import wait_for
from tests.serving import Serve
from tests.stage import MISSING, THROTTLED, Stage
from tests.why.asking import attempt, causes, environment, history, report, tasks, watching, why

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cluster():
    """A cluster of this module's own, as one test stops its API server."""
    with Sandbox(simulate=False, cpu=10_000, memory="100Ti", pods=100_000) as sandbox:
        yield sandbox


@pytest.fixture
def stage(cluster):
    return Stage(api_of(cluster))


@pytest.mark.soak
def test_a_thousand_throttled_pods_are_one_line(cluster, stage):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stage.pod(f"shard-{n}", THROTTLED), range(1000)))
    stage.pod("typo", MISSING)

    lines = why(cluster.kubeconfig, "-n", stage.name, "run").splitlines()
    wide = why(cluster.kubeconfig, "-n", stage.name, "-owide").splitlines()

    [row] = [line for line in lines if line.startswith("1,000  waiting  pull-throttled")]
    assert "(fail in 2" in row
    assert row.endswith(report(cluster.kubeconfig, stage.name)["groups"][0]["hint"])
    assert len(lines) < 16
    assert sum(line.startswith("run/shard-") for line in wide) == 1000


@pytest.mark.soak
def test_the_deadline_is_the_servers_when_there_is_one(cluster, stage):
    stage.pod("p", THROTTLED)
    alone = report(cluster.kubeconfig, stage.name)
    with Serve(cluster.kubeconfig, stage.name, flags=["--set=pull_grace=5h"]):
        stage.marked("p")
        served = report(cluster.kubeconfig, stage.name)
        text = why(cluster.kubeconfig, "-n", stage.name)

    assert (alone["served"], alone["groups"][0]["enforced"]) == (False, False)
    assert (served["served"], served["groups"][0]["enforced"]) == (True, True)
    assert " fail in 4h5" in text


def test_other_commands_load_none_of_it():
    argv = [sys.executable, "-X", "importtime", "-m", "bide", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)

    assert "what a run or a namespace waits on" in " ".join(done.stdout.split())
    assert "bide.plugins" in done.stderr
    assert "why" not in done.stderr


@pytest.mark.soak
def test_yaml_and_json_say_the_same(cluster, stage):
    stage.pod("p", running())
    stage.report("p", phase="Succeeded")
    as_json = report(cluster.kubeconfig, stage.name)
    as_yaml = yaml.safe_load(why(cluster.kubeconfig, "-n", stage.name, "-o", "yaml"))

    assert as_json["version"] == 1
    assert as_json["totals"]["succeeded"] == 1
    assert as_json.keys() == as_yaml.keys()
    assert (as_json["totals"]["tasks"], tasks(as_yaml)["p"]["state"]) == (1, "succeeded")


@pytest.mark.parametrize(
    "words", ["run -n {} -o json", "why run --namespace={} -ojson", "-n {} why wf/run -o=json"]
)
def test_it_works_through_kubectl_with_its_flags(cluster, stage, tmp_path, words):
    stage.pod("p", THROTTLED)
    config = json.loads(cluster.kubeconfig.read_bytes())
    config["contexts"].append(config["contexts"][0] | {"name": "other"})
    config["current-context"] = "no-such-context"
    file = cluster.kubeconfig.with_name(f"{tmp_path.name}.json")
    file.write_text(json.dumps(config))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    argv = [cluster.bin / "kubectl", "bide", *words.format(stage.name).split(), "--context=other"]

    done = subprocess.run(argv, capture_output=True, text=True, env=environment(file, PATH=path))

    assert done.returncode == 0, done.stderr
    assert causes(json.loads(done.stdout)) == {("waiting", "pull-throttled"): 1}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["rum"], "has no run called rum. Did you mean run?"),
        (["p"], "bide explain -n"),
        (["execution/run"], "has no execution called run."),
        (["-n", "No/pe"], "is not the name of a namespace"),
        (["--html", "/no/such/folder/x.html"], "cannot write /no/such/folder/x.html"),
        (["--context", "nope"], "cannot load credentials"),
    ],
)
@pytest.mark.soak
def test_a_mistake_is_named(cluster, stage, words, complaint):
    stage.pod("p", THROTTLED)
    done = attempt(cluster.kubeconfig, "-n", stage.name, *words)

    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@pytest.mark.soak
def test_pods_alone_are_enough_and_what_is_missing_is_said(cluster, stage, tmp_path):
    stage.pod("p", THROTTLED)
    kubectl = [cluster.bin / "kubectl", "-n", stage.name, "create"]
    for words in (
        "role reader --verb=list,watch --resource=pods",
        f"rolebinding reader --role=reader --serviceaccount={stage.name}:default",
        "token default",
    ):
        printed = subprocess.check_output(
            [*kubectl, *words.split()], env=cluster.environ, text=True
        )
    config = json.loads(cluster.kubeconfig.read_bytes())
    config["users"][0]["user"]["token"] = printed.strip()
    file = cluster.kubeconfig.with_name(f"{tmp_path.name}.json")
    file.write_text(json.dumps(config))

    found = report(file, stage.name, "run")
    elsewhere = attempt(file, "-n", "default")

    assert causes(found) == {("waiting", "pull-throttled"): 1}
    assert found["served"] is None
    assert any("You may not list events" in note for note in found["notes"])
    assert elsewhere.returncode == 2
    assert "cannot list pods" in elsewhere.stderr


@pytest.mark.soak
async def test_the_runners_records_show_a_queue_and_a_saved_retry(sandbox):
    stage = Stage(api_of(sandbox))
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"pods": "1"}}}
    stage.api.create({"apiVersion": "v1", "kind": "ResourceQuota"} | quota, stage.name)
    manifest = {
        "metadata": {"annotations": {"sandbox.bide/run-time": "forever"}},
        "spec": {"containers": [{"name": "main", "image": IMAGE}]},
    }

    def once(holds):
        return wait_for(lambda: holds(seen := tasks(report(*place))) and seen, 300)

    place = (sandbox.kubeconfig, stage.name)
    async with Runner.start(stage.name, kubeconfig=sandbox.kubeconfig) as runner:
        await runner.submit("first", manifest, namespace=stage.name)
        seen = await asyncio.to_thread(once, lambda now: now["first"]["state"] == "running")
        stage.api.evict(seen["first"]["pod"], stage.name)
        await asyncio.to_thread(
            once, lambda now: now["first"]["retries_saved"] and now["first"]["state"] == "running"
        )
        second = await runner.submit("second", manifest, namespace=stage.name)
        seen = await asyncio.to_thread(once, lambda now: now["second"]["cause"] == "quota-full")
        await asyncio.sleep(3)
        await runner.abort(stage.name, second.name)
        after = await asyncio.to_thread(once, lambda now: now["second"]["state"] == "stopped")

    assert (seen["first"]["retries_saved"], seen["second"]["retries_saved"]) == (1, 0)
    assert history(seen["first"])[-1] == "running"
    assert (seen["second"]["state"], seen["second"]["pod"]) == ("waiting", None)
    assert seen["second"]["enforced"]  # by the Runner, though no Watcher serves the namespace
    assert history(after["second"]) == ["quota-full"]
    assert after["second"]["seconds_waited"] >= 2


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.soak
def test_a_watch_outlasts_an_outage_and_ends_with_the_run(cluster, stage, tmp_path, terminal):
    stage.pod("p", THROTTLED)
    page = tmp_path / "live.html"
    words = ["-n", stage.name, "run", "--html", page]
    with watching(cluster, *words, terminal=terminal) as (process, until):
        assert ("\x1b[" in until("pull-throttled")) == terminal
        stage.report("p", MISSING)
        until("image-missing")
        cluster.stop_api_server()
        try:
            until("lost the API server")
        finally:
            cluster.start_api_server()
        stage.report("p", running(), phase="Succeeded")
        until("1 succeeded")

        assert process.wait(60) == 0
    assert "1 succeeded" in page.read_text()
