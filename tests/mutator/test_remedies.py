"""The remedies of engines' pods, on a real API server. The test plays engine and kubelet."""

import json
import time

import pytest
import requests

from bide import Policy
from bide.verdicts.steering import fnv32
from bide_argo.hardening.strategy import Original, widen
from tests.builders import exited, running
from tests.faults.proxy import Proxy
from tests.lab.api import ApiError
from tests.lab.waiting import wait_for
from tests.mutator.helpers import dry_run, flyte_pod, note
from tests.serving import Serve
from tests.stage import OWNERS, Stage

SMALL = {"limits": {"memory": "64Mi"}}
REJECTED = {"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"}


def metadata(stage, engine, name, policy):
    version, kind = OWNERS[engine]
    owner = {"apiVersion": version, "kind": kind, "name": "run", "uid": stage.run}
    annotations = {"bide/policy": json.dumps({"max_memory": "256Mi"} | policy)}
    return {"name": name, "ownerReferences": [owner], "annotations": annotations}


def native(stage, attempt, task="n0", node="", **policy):
    name = f"e1-{task}-{attempt}"
    meta = metadata(stage, "flyte", name, policy)
    made = flyte_pod(name, meta, {"nodeName": node}, resources=SMALL)
    made["spec"]["containers"][0]["name"] = "main"
    return made


def step(stage, attempt, own=None, growing=("main",)):
    """A try of a step that the Mutator has hardened, with the user's `own` strategy."""
    node = f"run[0].work(3:a (7))({attempt})"
    made, meta = native(stage, attempt), metadata(stage, "ray", f"run-work-{fnv32(node)}", {})
    # The garbage collector knows Workflows here, so the owner must be of another version.
    meta["ownerReferences"][0] |= {"apiVersion": "argoproj.io/v9", "kind": "Workflow"}
    meta["annotations"]["workflows.argoproj.io/node-name"] = node
    strategy = widen(Original(own), own, Policy(), quota=False, growing=growing)
    variable = {"name": "ARGO_TEMPLATE", "value": json.dumps({"retryStrategy": strategy})}
    made["spec"]["initContainers"] = [{"name": "init", "image": "argoexec", "env": [variable]}]
    return made | {"metadata": meta | {"labels": {"workflows.argoproj.io/workflow": "run"}}}


def run_of(stage, **later):
    tasks = [{"name": "work", "template": "work"}, {"name": "later", "template": "work", **later}]
    spec = {"entrypoint": "main", "templates": [{"name": "main", "dag": {"tasks": tasks}}]}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "run"}}
    stage.api.create(head | {"spec": spec}, stage.name)


def lose(stage, manifest, *statuses, **status):
    """Create the pod and end it, by default for lack of memory. Gives the pod as it was made."""
    made = stage.api.create(manifest, stage.name)
    if not (statuses or status):
        statuses, status = [exited(137, "OOMKilled")], {"phase": "Failed"}
    stage.report(made["metadata"]["name"], *statuses, **status)
    return made


def size(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]["memory"]


def avoided(pod):
    return json.loads(pod["metadata"]["annotations"].get("bide/remedy", "{}")).get("avoided", {})


def ledger(stage):
    return (stage.api.get("configmaps", f"bide-{stage.run}", stage.name) or {}).get("data", {})


def test_a_container_that_flyte_names_after_its_pod_grows_from_pod_to_pod(team):
    made = []
    for attempt in range(3):
        manifest = native(team, attempt)
        name = manifest["spec"]["containers"][0]["name"] = manifest["metadata"]["name"]
        made.append(size(lose(team, manifest, exited(137, "OOMKilled", name=name), phase="Failed")))

    assert made == ["64Mi", "128Mi", "256Mi"]


def test_a_retry_grows_with_its_pull_container_though_the_last_pod_is_gone(team):
    lose(team, native(team, 0))
    team.api.delete("pods", "e1-n0-0", team.name, grace=0)

    second = team.api.create(native(team, 1), team.name)

    [main], [pull] = second["spec"]["containers"], second["spec"]["initContainers"]
    assert size(second) == "128Mi" and pull["resources"] == main["resources"]
    assert "container main has 128Mi of memory, and asked for 64Mi" in note(second)["changed"]
    assert team.event("BideRemedy", "e1-n0-1")["type"] == "Normal"
    assert size(dry_run(team.api, team.name, native(team, 0, "n1"))) == "64Mi"


@pytest.mark.parametrize(
    "ending",
    [
        [exited(137)],
        [exited(1, message="OOMKilled")],
        [exited(0, "Completed"), exited(137, "OOMKilled", name="istio-proxy")],
    ],
)
def test_no_other_ending_grows_it(team, ending):
    manifest = native(team, 0)
    manifest["spec"]["containers"].append({"name": "istio-proxy", "image": "proxy"})
    lose(team, manifest, *ending, phase="Failed")

    assert size(dry_run(team.api, team.name, native(team, 1))) == "64Mi"


def test_an_eviction_grows_nothing_though_the_container_was_killed_for_memory(team):
    low = "The node was low on resource: memory. "
    lose(
        team,
        native(team, 0),
        exited(137, "OOMKilled"),
        phase="Failed",
        reason="Evicted",
        message=low,
    )

    assert size(dry_run(team.api, team.name, native(team, 1))) == "64Mi"


@pytest.mark.parametrize(("own", "runs"), [(None, 3), ({"limit": "1"}, 3), ({"limit": 4}, 5)])
def test_argos_retry_is_refused_at_the_ceiling_once_the_users_own_are_spent(team, own, runs):
    run_of(team)
    made = [size(lose(team, step(team, attempt, own))) for attempt in range(runs)]

    assert made == ["64Mi", "128Mi", *["256Mi"] * (runs - 2)]
    with pytest.raises(
        ApiError, match=r"bide: out-of-memory: .* at 64Mi, 128Mi and 256Mi"
    ) as error:
        team.api.create(step(team, runs, own), team.name)
    assert error.value.code == 413
    assert size(dry_run(team.api, team.name, step(team, runs, own, growing=()))) == "256Mi"


@pytest.mark.parametrize("later", [{"continueOn": {"failed": True}}, {"depends": "work.Failed"}])
def test_it_is_not_refused_in_a_workflow_that_tells_an_error_from_a_failure(team, later):
    run_of(team, **later)
    for attempt in range(3):
        lose(team, step(team, attempt))

    assert size(dry_run(team.api, team.name, step(team, 3))) == "256Mi"


def test_a_retry_for_another_fault_is_not_refused_at_the_ceiling(team):
    run_of(team)
    for attempt in range(3):
        lose(team, step(team, attempt, {"limit": 3}))
    lose(team, step(team, 3, {"limit": 3}), exited(64, name="init"), phase="Failed")

    assert size(dry_run(team.api, team.name, step(team, 4, {"limit": 3}))) == "256Mi"


def test_flyte_is_told_of_the_ceiling_in_the_containers_own_message(team):
    killed = exited(137, "OOMKilled", "last words")
    killed["state"]["terminated"]["finishedAt"] = time.strftime("%FT%TZ", time.gmtime())
    lose(team, native(team, 0, node="node1", max_memory="64Mi"), killed, phase="Failed")

    def message():
        return team.get("e1-n0-0")["status"]["containerStatuses"][0]["state"]["terminated"][
            "message"
        ]

    wait_for(lambda: message().startswith("bide: out-of-memory: "))
    assert message().endswith("as max_memory is 64Mi.\nlast words")


def test_a_run_avoids_a_node_that_has_failed_three_tasks_and_a_metric_names_it(team, server):
    for task in ("a", "b", "c"):
        assert avoided(lose(team, native(team, 0, task, node="node1"), **REJECTED)) == {}
        assert avoided(dry_run(team.api, team.name, native(team, 1, task))) == {
            "node1": "node-rejected"
        }

    assert avoided(team.api.create(native(team, 0, "d"), team.name)) == {"node1": ""}
    labels = 'avoided_node="node1",part="watcher",remedy="another-node"'
    line = f'bide_remedies_total{{{labels},served_namespace="{team.name}"}} 1'
    wait_for(lambda: line in requests.get(server.metrics, timeout=10).text)
    team.run = "another-run"
    assert avoided(dry_run(team.api, team.name, native(team, 0, "e"))) == {}


def test_the_pods_of_a_run_that_is_aborted_leave_no_line(team):
    lose(team, native(team, 0, "a", node="node1"), running(), phase="Running")
    team.api.delete("pods", "e1-a-0", team.name, grace=0)
    lose(team, native(team, 0, "b"))

    [line] = wait_for(lambda: ledger(team)).values()
    assert json.loads(line)["cause"] == "out-of-memory"


@pytest.fixture
def named(own_api):
    return Stage(own_api)


def test_a_restart_loses_no_remedy_and_a_forged_line_stops_nothing(own_sandbox, named):
    with Serve(own_sandbox.kubeconfig, named.name, flags=["--mutate"]) as serve:
        lose(named, native(named, 0))
        [(key, line)] = wait_for(lambda: ledger(named)).items()
        serve.kill()
        named.api.delete("pods", "e1-n0-0", named.name, grace=0)
        odd = [
            "{",
            "[" * 3000,
            '{"version":2}',
            line.replace("134217728", "9" * 30).replace('"pod":"', '"pod":"x'),
        ]
        forged = {f"{key}{n}": text for n, text in enumerate(odd[:3])} | {f"0{key}": odd[3]}
        named.api.patch("configmaps", f"bide-{named.run}", named.name, {"data": forged})
        serve.start()

        assert size(dry_run(named.api, named.name, native(named, 1))) == "128Mi"


def test_an_engine_that_is_ahead_of_bides_watch_loses_no_remedy(own_sandbox, named, tmp_path):
    with (
        Proxy(own_sandbox, tmp_path) as proxy,
        Serve(proxy.kubeconfig, named.name, flags=["--mutate"]),
    ):
        proxy.befall_watches("stall")
        lose(named, native(named, 0))

        assert size(dry_run(named.api, named.name, native(named, 1))) == "128Mi"
        assert not ledger(named)


@pytest.mark.parametrize("holder", ["labels", "annotations"])
@pytest.mark.parametrize("pod_of", [native, step])
def test_a_pod_that_opts_out_gets_no_remedy(team, pod_of, holder):
    lose(team, pod_of(team, 0))
    second = pod_of(team, 1)
    assert size(dry_run(team.api, team.name, second)) == "128Mi"

    second["metadata"].setdefault(holder, {})["bide/harden"] = "false"

    assert size(dry_run(team.api, team.name, second)) == "64Mi"
