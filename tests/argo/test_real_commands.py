"""Argo's own commands and limits on hardened workflows, on the real controller."""

import subprocess
import time

import pytest

from bide.sandbox import programs
from tests.argo.helpers import call, dag, hardened, pod, steps, workflow
from tests.argo.runs import pod_nodes, selected, with_images
from tests.lab.argo import CLI

TWO = {"withSequence": {"count": "2"}}
ITEM = {"x": "{{item}}"}
ONCE_MORE = {"retryStrategy": {"limit": "1"}}


def flaky(then="true", **fields):
    """A template that fails for any x but 0, until the ConfigMap `fixed` exists."""
    script = f"[ {{{{inputs.parameters.x}}}} = 0 ] || [ -e /fixed/ok ] && {then}"
    template = pod("flaky", script, takes=[{"name": "x", "default": "1"}], **fields)
    template["container"]["volumeMounts"] = [{"name": "fixed", "mountPath": "/fixed"}]
    return template


def flow(*templates, work=None, **spec):
    volumes = [{"name": "fixed", "configMap": {"name": "fixed", "optional": True}}]
    leaves = [work or flaky(), pod("side"), pod("last")]
    return with_images(workflow(*templates, *leaves, volumes=volumes, **spec))


LOOP, SIDE = call("loop", "flaky", ITEM, **TWO), call("side")
AFTER = call("last", depends="loop && side")
SHAPES = {
    "a loop with a dependant": flow(dag("main", LOOP, SIDE, AFTER), parallelism=2),
    "a failure after a loop": flow(
        dag(
            "main",
            call("loop", "side", **TWO),
            SIDE,
            call("flaky", depends="loop"),
            call("last", depends="flaky"),
        ),
        parallelism=2,
    ),
    "a failure two tasks after a loop": flow(
        dag(
            "main",
            call("loop", "side", **TWO),
            call("other", "side"),
            call("side", depends="loop"),
            call("flaky", depends="side"),
            call("last", depends="flaky"),
        ),
        parallelism=2,
    ),
    "a failure after a nested DAG": flow(
        dag("main", call("inner"), call("flaky", depends="inner"), call("last", depends="flaky")),
        dag("inner", SIDE),
    ),
    "a step that opts out": flow(
        dag(
            "main",
            SIDE,
            call("bare", depends="side"),
            call("flaky", depends="bare"),
            call("last", depends="flaky"),
        ),
        pod("bare", metadata={"annotations": {"bide/harden": "false"}}),
    ),
    "steps": flow(steps("main", [LOOP, SIDE], call("last")), parallelism=2),
    "nested loops": flow(
        dag("main", call("loop", "inner", **TWO), SIDE, AFTER),
        dag("inner", LOOP, SIDE),
        parallelism=2,
    ),
    "own retries": flow(
        dag("main", call("flaky"), call("last", depends="flaky")), work=flaky(**ONCE_MORE)
    ),
    "inherited retries": flow(
        steps("main", [LOOP, SIDE], call("last")), parallelism=2, **ONCE_MORE
    ),
}
# As written too, a memoized run hangs on a nested DAG that has a task after it.
RETRY_ALONE = ("a failure after a nested DAG", "nested loops")


def cli(lab, namespace, *argv):
    program = programs.install(CLI) / "argo"
    argv = [program, "--kubeconfig", lab.kubeconfig, "-n", namespace, *argv]
    return subprocess.check_output(argv, text=True, timeout=120)


def fix(lab, namespace):
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "fixed"}}
    lab.api.create(head | {"data": {"ok": ""}}, namespace)


def start(argo, manifest, **options):
    namespace = argo.namespace()
    argo.submit(namespace, hardened(manifest, **options)[0])
    return namespace


@pytest.fixture(scope="module")
def mended(argo, lab, request):
    """Each shape fails, has its cause mended, and is both resubmitted and retried."""
    names = selected(request, test_a_failed_run_can_be_retried_and_resubmitted, "name")
    namespaces, runs = {name: start(argo, SHAPES[name]) for name in names}, {}
    for name, namespace in namespaces.items():
        failed = argo.wait(namespace, "test")
        fix(lab, namespace)
        again = ["test"]
        if name not in RETRY_ALONE:
            again.append(
                cli(lab, namespace, "resubmit", "--memoized", "test", "-o", "name").strip()
            )
        cli(lab, namespace, "retry", "test")
        runs[name] = namespace, failed, again
    return runs


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", SHAPES)
def test_a_failed_run_can_be_retried_and_resubmitted(argo, mended, name):
    namespace, failed, again = mended[name]
    assert (failed["status"]["phase"], pod_nodes(failed, "last")) == ("Failed", [])
    for each in again:
        run = argo.wait(namespace, each, timeout=400)
        assert run["status"]["phase"] == "Succeeded"
        assert [node["phase"] for node in pod_nodes(run, "last")] == ["Succeeded"]


def test_a_run_can_be_suspended_resumed_read_and_stopped(argo, lab):
    work = pod("flaky", "echo item {{inputs.parameters.x}}; exec sleep 600", takes=["x"])
    manifest = flow(dag("main", LOOP, SIDE, AFTER), work=work, parallelism=2, suspend=True)
    namespace = start(argo, manifest)
    lab.wait_for(lambda: argo.get(namespace, "test")["status"].get("phase"), what="the controller")
    assert argo.pods(namespace, "test") == []

    def items():
        return [node["phase"] for node in pod_nodes(argo.get(namespace, "test"), "flaky")]

    cli(lab, namespace, "resume", "test")
    lab.wait_for(lambda: items() == ["Running"] * 2, 300, what="both items")
    lab.wait_for(lambda: cli(lab, namespace, "logs", "test").count("item ") == 2, what="the logs")
    cli(lab, namespace, "suspend", "test")
    cli(lab, namespace, "resume", "test")
    cli(lab, namespace, "stop", "test")
    assert argo.wait(namespace, "test")["status"]["phase"] == "Failed"
    assert items() == ["Failed"] * 2


def unscheduled(argo, namespace, count):
    """The templates of a workflow's pods, once there are that many and no more are coming."""
    argo.lab.wait_for(lambda: len(argo.pods(namespace, "test")) >= count, 300, what="the pods")
    time.sleep(12)  # longer than the controller's poll
    return sorted(each["metadata"]["name"].split("-")[1] for each in argo.pods(namespace, "test"))


def test_nested_loops_keep_to_the_ceiling_and_leave_room_for_their_siblings(argo, lab):
    wide = {"withSequence": {"count": "5"}}
    main = dag("main", call("loop", "inner", **wide), call("z", "last"))
    inner = dag("inner", call("loop", "flaky", **wide), SIDE)
    nowhere = {"nodeSelector": {"pool": "none"}}
    nested = flow(main, inner, parallelism=3, **nowhere)
    own_limit = flow(inner | {"parallelism": 2}, **nowhere)
    runs = [
        (start(argo, nested), ["flaky", "flaky", "last", "side", "side"]),
        (start(argo, nested, ceiling=3), ["flaky", "last", "side"]),
        (start(argo, nested, retries_only=True), ["flaky"] * 3),
        (start(argo, own_limit), ["flaky", "flaky", "side"]),
    ]
    try:
        for namespace, expected in runs:
            assert unscheduled(argo, namespace, len(expected)) == expected
    finally:
        for namespace, _ in runs:
            lab.api.delete("workflows", "test", namespace)


def test_a_templates_limit_holds_after_argo_retry(argo, lab):
    loop = call("loop", "flaky", withSequence={"count": "4"})
    namespace = start(argo, flow(dag("main", loop, parallelism=2), work=flaky("exec sleep 600")))
    assert len(pod_nodes(argo.wait(namespace, "test"))) == 4
    fix(lab, namespace)
    cli(lab, namespace, "retry", "test")

    def phases():
        return [node["phase"] for node in pod_nodes(argo.get(namespace, "test"))]

    try:
        lab.wait_for(lambda: "Running" in phases(), 300, what="the retried items")
        assert len(phases()) == 2
    finally:
        lab.api.delete("workflows", "test", namespace)
