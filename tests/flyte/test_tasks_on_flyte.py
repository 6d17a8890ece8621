"""`Bide` tasks on real Flyte with a real kubelet: features and failures, beside native tasks."""

import base64
import json

import pytest

from tests.flyte.connecting import WORKFLOWS, Connector, documented_backend, records
from tests.lab.flyte_backend import merged
from tests.lab.waiting import wait_for
from tests.serving import PodLog

pytestmark = pytest.mark.timeout(1800)


def equip(lab, namespace):
    """What the tour's tasks ask for: a secret, two accounts, and a node that claims GPUs."""
    secret = {"kind": "Secret", "data": {"token": base64.b64encode(b"sesame").decode()}}
    lab.api.create({"apiVersion": "v1", "metadata": {"name": "vault"}, **secret}, namespace)
    for name in ("in-template", "in-override"):
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
        lab.api.create(account, namespace)
    labels = {"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"}
    lab.api.patch("nodes", lab.node, None, {"metadata": {"labels": labels}})
    gpus = {"status": {"capacity": {"nvidia.com/gpu": "2"}}}
    lab.api.patch("nodes", lab.node, None, gpus, subresource="status")


@pytest.fixture(scope="module")
def runs(lab, flyte):
    touring, failing, counter = flyte.namespace(), flyte.namespace(), lab.counter()
    equip(lab, touring)
    # Flyte reads a bare `true` as "1".
    site = {"plugins": {"k8s": {"default-labels": [{"Site": "lab"}, {"billed": True}]}}}
    flags = ["--connector-logs=https://logs.example/{namespace}/{pod}"]
    flags.append(f"--flyte-config={lab.write('site.yaml', json.dumps(site))}")
    env = {"IMAGE": flyte.image, "MISSING_IMAGE": lab.missing_image()}
    with (
        flyte.secrets_webhook(merged(documented_backend(), site)),
        Connector(lab, touring, failing, flags=flags),
        PodLog(lab.api, touring) as pods,
    ):
        inputs = {"counter": counter.url}
        tour = flyte.run(WORKFLOWS / "features.py", "tour", inputs, namespace=touring, env=env)
        failures = flyte.run(WORKFLOWS / "errors.py", "every_failure", namespace=failing, env=env)
        unserved = flyte.run(WORKFLOWS / "errors.py", "one_task", env=env)
        for run in (tour, failures, unserved):
            run.wait(1200)
        yield {
            "tour": tour,
            "failures": failures,
            "unserved": unserved,
            "pods": pods,
            "counter": counter,
            "missing": env["MISSING_IMAGE"],
        }


def pod_of(runs, node):
    [pod] = [p for p in runs["pods"].pods() if p["metadata"]["labels"]["node-id"] == node]
    return pod


def policy_of(pod):
    return json.loads(pod["metadata"]["annotations"]["bide/policy"])


def test_secrets_async_dynamic_maps_and_overrides_give_their_outputs(runs):
    tour = runs["tour"]

    assert tour.phase() == "SUCCEEDED", tour.attempts()
    expected = ["sesamegreen", "sesamegreen", 7, 2, [5], [3, 6], [12], 9]
    assert tour.outputs() == {f"o{index}": value for index, value in enumerate(expected)}


def test_the_pod_has_all_that_a_native_one_has(runs):
    def described(node):
        pod = pod_of(runs, node)
        spec, labels = pod["spec"], pod["metadata"]["labels"]
        [main] = spec["containers"]
        return {
            "labels": {k: v for k, v in labels.items() if k not in ("node-id", "task-name")},
            "annotations": pod["metadata"]["annotations"],
            "env": {variable["name"]: True for variable in main["env"]},
            "mounts": {mount["mountPath"]: True for mount in main["volumeMounts"]},
            "resources": main["resources"],
            "spec": {k: v for k, v in spec.items() if k not in ("containers", "volumes")},
        }

    ours, native = described("bide"), described("native")
    del native["annotations"]["primary_container_name"]
    native["annotations"].pop("bide/verdict", None)  # the Watcher's, if the pod had to wait

    assert native["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert (native["labels"]["interruptible"], native["labels"]["Site"]) == ("true", "lab")
    for part, expected in native.items():
        assert {name: ours[part].get(name) for name in expected} == expected, part
    assert pod_of(runs, "bide")["metadata"]["ownerReferences"][0]["kind"] == "ConfigMap"


def test_a_cached_task_runs_once(runs):
    [warm] = [node for node in runs["tour"].nodes() if node["id"]["node_id"] == "warm"]

    assert warm["closure"]["task_node_metadata"]["cache_status"] == "CACHE_HIT"
    assert runs["counter"].counts == {"cached": 1}


def test_a_deck_and_a_link_to_the_logs_reach_the_console(runs):
    tour = runs["tour"]
    [node] = [node for node in tour.nodes() if node["id"]["node_id"] == "deck"]
    [link] = tour.attempts("deck")[0].raw["closure"]["logs"]

    assert node["closure"]["deck_uri"].endswith("/deck.html")
    name = pod_of(runs, "deck")["metadata"]["name"]
    assert link["uri"] == f"https://logs.example/{tour.namespace}/{name}"


@pytest.mark.parametrize(
    ("node", "main", "account"),
    [("sidecar", "work", "in-template"), ("overridden", "renamed", "in-override")],
)
def test_a_pod_template_keeps_its_sidecar_labels_and_account(runs, node, main, account):
    pod = pod_of(runs, node)

    assert {container["name"] for container in pod["spec"]["containers"]} == {"helper", main}
    assert pod["metadata"]["labels"]["template"] == main
    assert pod["spec"]["serviceAccountName"] == account


def test_overrides_reach_a_task_and_the_items_of_an_isolated_map(runs):
    def asking(cpu):
        return [
            pod
            for pod in runs["pods"].pods()
            if pod["spec"]["containers"][-1]["resources"]["requests"]["cpu"] == cpu
        ]

    [item] = asking("44m")

    assert asking("33m") == [pod_of(runs, "overridden")]
    assert item["metadata"]["ownerReferences"][0]["name"] != runs["tour"].name


def test_every_item_is_a_native_pod_with_its_tasks_policy(runs):
    items = [pod for pod in runs["pods"].pods() if "map-" in pod["metadata"]["labels"]["task-name"]]

    assert sorted(policy_of(pod)["pull_grace"] for pod in items) == ["7m", "7m", "7m", "9m"]
    assert {pod["metadata"]["ownerReferences"][0]["kind"] for pod in items} == {"flyteworkflow"}


@pytest.mark.parametrize("task", ["void", "valued"])
@pytest.mark.parametrize(
    ("kind", "tries", "words"),
    [
        ("fatal", 1, ["Traceback", "in go_wrong", "ValueError: the sums do not add up"]),
        ("recoverable", 2, ["Traceback", "in go_wrong", "try once more"]),
        ("exit", 2, ["bide: exited: ", "exit code 3", "giving up"]),
    ],
)
def test_a_failure_is_shown_and_retried_as_on_a_native_task(runs, task, kind, tries, words):
    native, ours = (runs["failures"].attempts(f"{name}-{kind}") for name in ("native", task))

    assert [attempt.phase for attempt in ours] == ["FAILED"] * tries
    # Natively, a plain exit is sometimes taken for the platform's fault, and tried more often.
    assert len(native) == tries or (kind == "exit" and len(native) > tries)
    for word in words:
        assert word in ours[-1].error["message"]


@pytest.mark.parametrize(
    ("node", "tries", "words"),
    [
        ("typo", 1, ["bide: image-missing: ", "typo-"]),
        ("memory", 2, ["bide: out-of-memory: ", "Raise its memory limit above 500Mi"]),
    ],
)
def test_a_failure_has_its_cause_and_hint_and_is_retried_if_it_ran(runs, node, tries, words):
    attempts = runs["failures"].attempts(node)

    assert len(attempts) == tries
    for word in words:
        assert word in attempts[-1].error["message"]


def test_a_timeout_fails_the_task(runs):
    [node] = [each for each in runs["failures"].nodes() if each["id"]["node_id"] == "timeout"]

    # At twice the timeout Flyte stops the node outright, which a busy backend may notice first.
    closure = node["closure"]
    assert closure["phase"] == "TIMED_OUT" or "[40s] expired" in closure["error"]["message"]


def test_only_failed_pods_of_the_connector_outlive_their_tasks(lab, runs):
    def phases(run):
        pods = lab.api.list("pods", run.namespace, labels="bide/attempt")
        return {pod["status"]["phase"] for pod in pods}

    for run in (runs["tour"], runs["failures"]):
        assert records(lab.api, run.namespace)
        wait_for(lambda run=run: phases(run) <= {"Failed"})
    assert phases(runs["failures"]) == {"Failed"}


def test_a_namespace_that_is_not_served_fails_at_once_and_says_so(runs):
    run = runs["unserved"]

    assert f"bide: the connector does not serve namespace {run.namespace!r}" in run.error()
    assert len(run.attempts("n0")) == 1
    assert not run.pods()
