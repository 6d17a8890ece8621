"""The output of `bide manifests` on a real kubelet, under both real engines.

No other bide runs, so all that happens is done by its pods, with its own service account.
"""

import json
from functools import cache
from types import SimpleNamespace

import pytest

from tests.argo.test_watcher import assert_failed_for, single, step
from tests.deploy.helpers import kubectl, label, total
from tests.deploy.installed import HOME, Installed
from tests.flyte.connecting import WORKFLOWS, documented_backend, records
from tests.flyte.connecting import Gate as Door
from tests.flyte.test_watcher import WORKFLOWS as NATIVE
from tests.gate.test_gate import by_gate
from tests.lab.api import ApiError
from tests.lab.services import services
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.runner.helpers import pod as plain_pod
from tests.serving import bide_events

pytestmark = [pytest.mark.argo, pytest.mark.flyte, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def spaces(lab, argo, flyte):
    return SimpleNamespace(
        argo=argo.namespace(),
        flyte=flyte.namespace(),
        slow=flyte.namespace(),
        small=argo.namespace(),
        line=argo.namespace(),
    )


@pytest.fixture(scope="module")
def bide(lab, flyte, spaces):
    policy = lab.write("policy.toml", 'fail_grace = "8s"\n')
    # Told of this limit, the Watcher replaces a throttled pod after 30 s.
    limit = {"plugins": {"k8s": {"image-pull-backoff-grace-period": "60s"}}}
    flags = ["-n", ",".join(vars(spaces).values()), "--gate", "--connector", f"--policy={policy}"]
    flags.append(f"--flyte-config={lab.write('limit.yaml', json.dumps(limit))}")
    with services(lab), Installed(lab, *flags) as installed:
        backend = documented_backend()
        connector = backend["plugins"]["connector-service"]["connectors"]["bide"]
        connector["endpoint"] = installed.address("bide-connector")
        with flyte.configured(backend):
            installed.await_ready()
            yield installed


def asker(argo, namespace):
    """Creates a pod for the workflow that its name starts with, and gives the refusal if any."""

    @cache
    def owner(run):  # a real one, or the garbage collector would delete its pods
        name = argo.submit(namespace, single({"name": "step", "suspend": {}}))
        uid = argo.get(namespace, name)["metadata"]["uid"]
        return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": name, "uid": uid}

    def ask(name):
        metadata = {"name": name, "ownerReferences": [owner(name[0])]}
        try:
            argo.lab.api.create(
                plain_pod(cpu="1000") | {"kind": "Pod", "metadata": metadata}, namespace
            )
        except ApiError as error:
            return error.status
        return None

    return ask


def test_a_mistyped_image_is_ended_under_argo(lab, argo, spaces, bide):
    image = lab.missing_image()
    workflow = argo.wait(spaces.argo, argo.submit(spaces.argo, single(step(image))))

    assert_failed_for(image, workflow, attempts=1)
    assert "fail_grace=8s" in workflow["status"]["message"]
    labels = {"served_namespace": spaces.argo, "cause": "image-missing", "action": "end"}
    assert bide.total("bide_actions_total", part="watcher", **labels) == 1
    [line] = [
        x for x in bide.log() if (x.get("reason"), x.get("namespace")) == ("Ended", spaces.argo)
    ]
    assert line["cause"] == "image-missing"


def test_a_mistyped_image_is_ended_under_flyte(lab, flyte, spaces, bide):
    image = lab.missing_image()
    run = flyte.run(NATIVE, "in_main", namespace=spaces.flyte, env={"IMAGE": image})

    assert run.wait() == "FAILED"
    assert "bide: image-missing: " in run.error() and image in run.error()
    assert len(run.attempts("n0")) == 1


def test_a_throttled_pod_is_replaced_and_its_task_succeeds(lab, flyte, spaces, bide):
    registry = lab.throttled_registry()
    env = {"IMAGE": registry.image(flyte.image)}
    run = flyte.run(NATIVE, "only_once", namespace=spaces.slow, env=env)
    wait_for(lambda: bide_events(lab.api, spaces.slow, "BideReplaced"), 180)
    registry.open()

    assert run.wait() == "SUCCEEDED", run.error()
    assert len(run.attempts("n0")) >= 2
    assert bide.total("bide_actions_total", cause="pull-throttled", action="replace") >= 1


def test_the_gate_refuses_a_step_that_can_never_fit(lab, argo, spaces, bide):
    set_quota(lab.api, spaces.small, {"requests.example.com/device": "1"})
    greedy = step(lab.busybox)
    greedy["container"]["resources"] = {"limits": {"example.com/device": "2"}}
    workflow = argo.wait(spaces.small, argo.submit(spaces.small, single(greedy)), 180)

    assert workflow["status"]["phase"] in ("Failed", "Error")
    assert "bide: quota-never-fits" in workflow["status"]["message"]
    assert bide.total("bide_actions_total", cause="quota-never-fits", action="refuse") >= 1


def test_the_gate_keeps_one_order_through_its_service(lab, argo, spaces, bide):
    """The test asks as an engine would. Its pods are too large for the node, and never run."""
    set_quota(lab.api, spaces.line, {"requests.cpu": "2000"})
    ask = asker(argo, spaces.line)
    assert not ask("x1") and not ask("x2")

    def free(name):
        lab.api.delete("pods", name, spaces.line, grace=0)
        quota = ("resourcequotas", "team", spaces.line)
        wait_for(lambda: lab.api.get(*quota)["status"]["used"]["requests.cpu"] == "1k")

    wait_for(lambda: by_gate(ask("a1")))
    assert by_gate(ask("a2")) and by_gate(ask("b1"))
    free("x1")
    assert by_gate(ask("b1"))
    wait_for(lambda: not ask("a2"))
    free("x2")
    assert by_gate(ask("a1"))
    wait_for(lambda: not ask("b1"))
    assert bide.total("bide_actions_total", cause="quota-full", action="hold") >= 5


def test_a_bide_task_runs_once_through_the_connector_while_its_leader_is_lost(
    lab, argo, flyte, spaces, bide
):
    counter, door = lab.counter(), Door(lab)
    inputs = {"name": "a", "counter": counter.url, "gate": door.url}
    run = flyte.run(WORKFLOWS / "waits.py", "one", inputs, namespace=spaces.flyte)
    wait_for(lambda: counter.counts, 300)
    assert len(records(lab.api, spaces.flyte)) == 1
    assert bide.total("bide_tasks", part="runner", cause="running") == 1
    assert not [line for line in bide.log() if line["level"] == "error"]

    runner = {"part": "runner", "served_namespace": spaces.flyte}
    [leader] = [pod for pod in bide.pods() if total(bide.scrape(pod), "bide_leader", **runner)]
    # With no new replica to help, and no chance to hand its Leases on.
    lab.api.patch("nodes", lab.node, None, {"spec": {"unschedulable": True}})
    try:
        lab.api.delete("pods", leader["metadata"]["name"], HOME, grace=0)
        bide.signal(leader, "KILL")
        door.open()
        assert run.wait() == "SUCCEEDED", run.error()
        image = lab.missing_image()
        name = argo.submit(spaces.argo, single(step(image), podSpecPatch=f"nodeName: {lab.node}"))
        assert_failed_for(image, argo.wait(spaces.argo, name), attempts=1)
        set_quota(lab.api, spaces.argo, {"requests.cpu": "1"})
        ask = asker(argo, spaces.argo)
        wait_for(lambda: by_gate(ask("large")))
        assert sorted(pod["status"]["phase"] for pod in bide.pods()) == ["Pending", "Running"]
    finally:
        lab.api.patch("nodes", lab.node, None, {"spec": {"unschedulable": False}})
        door.close()

    assert counter.counts == {"start-a": 1, "end-a": 1}
    assert len(run.attempts("n0")) == 1
    bide.await_ready()


def test_applying_again_keeps_the_pods_and_what_the_gate_wrote(lab, bide):
    def state():
        hook = lab.api.get("validatingwebhookconfigurations", f"bide-gate.{HOME}")
        secret = lab.api.get("secrets", "bide-gate-tls", HOME)
        return hook["webhooks"], secret["data"], [pod["metadata"]["uid"] for pod in bide.pods()]

    before = state()
    kubectl(lab, "apply", text=bide.text)

    assert state() == before
    print([total(bide.scrape(pod), "process_resident_memory_bytes") for pod in bide.pods()])


def test_after_the_move_to_all_namespaces_a_label_is_all_that_is_needed(lab, argo, spaces, bide):
    """The manual's steps from `-n` to `-A`. It changes the installation, so it comes last."""
    served = spaces.small  # its quota is only of a device, which the step does not ask for
    for namespace in vars(spaces).values():
        label(lab.api, namespace, "protect")
    bide.change("-A", "--gate", "--connector", "--set=fail_grace=8s")
    new, unlabelled, image = argo.namespace(), argo.namespace(), lab.missing_image()
    label(lab.api, new, "protect")
    left = argo.submit(unlabelled, single(step(image)))
    try:
        for namespace in (served, new):
            name = argo.submit(namespace, single(step(image)))
            assert_failed_for(image, argo.wait(namespace, name), attempts=1)
        set_quota(lab.api, new, {"requests.cpu": "1"})
        ask = asker(argo, new)
        wait_for(lambda: by_gate(ask("large")))

        assert argo.get(unlabelled, left)["status"]["phase"] == "Running"
        assert not bide_events(lab.api, unlabelled)
        assert not [line for line in bide.log() if "forbidden" in line["message"]]
    finally:
        lab.api.delete("workflows", left, unlabelled)
        for namespace in (*vars(spaces).values(), new):
            label(lab.api, namespace, None)
