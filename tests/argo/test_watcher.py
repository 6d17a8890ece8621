"""The Watcher under Argo's real controller, on a real kubelet."""

import time

import pytest

from tests.full_node import WHOLE, bystanders
from tests.lab.waiting import wait_for
from tests.serving import PodLog, Serve, bide_events, mark, seconds_between


def step(image, script="true", **fields):
    return {"name": "step", "container": {"image": image, "command": ["sh", "-c", script]}} | fields


def with_init(lab, image):
    return step(
        lab.busybox, initContainers=[{"name": "fetch", "image": image, "command": ["true"]}]
    )


def single(template, **spec):
    return {"spec": {"entrypoint": "step", "templates": [template], **spec}}


def fan_out(image, counter, width):
    item = {"parameters": [{"name": "i", "value": "{{item}}"}]}
    loop = {"name": "item", "template": "step", "arguments": item, "withSequence": {"count": width}}
    body = step(image, counter.command("{{inputs.parameters.i}}"))
    body["inputs"] = {"parameters": [{"name": "i"}]}
    templates = [{"name": "main", "steps": [[loop]]}, body]
    return {"spec": {"entrypoint": "main", "templates": templates}}


def pod_nodes(workflow):
    return [node for node in workflow["status"]["nodes"].values() if node["type"] == "Pod"]


def duration(workflow):
    return seconds_between(workflow["status"]["startedAt"], workflow["status"]["finishedAt"])


def assert_failed_for(image, workflow, attempts):
    assert workflow["status"]["phase"] == "Failed"
    assert len(pod_nodes(workflow)) == attempts
    for node in pod_nodes(workflow):
        assert node["message"].startswith("bide: image-missing: ")
        assert image in node["message"]
        assert "Check the image's name and tag" in node["message"]


@pytest.fixture(scope="module")
def missing(lab, argo):
    """Workflows with a mistyped image, side by side: served, observed, and without bide."""
    image = lab.missing_image()
    workflows = {
        "main": single(step(image)),
        "init": single(with_init(lab, image)),
        "retried": single(step(image, retryStrategy={"limit": 2})),
    }
    served, observed, alone = argo.namespace(), argo.namespace(), argo.namespace()
    with Serve(lab.kubeconfig, served), Serve(lab.kubeconfig, observed, flags=["--observe"]):
        names = {case: argo.submit(served, manifest) for case, manifest in workflows.items()}
        others = {space: argo.submit(space, workflows["main"]) for space in (observed, alone)}
        ended = {case: argo.wait(served, name) for case, name in names.items()}
        print({case: duration(workflow) for case, workflow in ended.items()})
        yield {"image": image, "ended": ended, "others": others, "served": served}
    for space in (observed, alone):
        lab.api.delete("namespaces", space)


@pytest.mark.parametrize("case", ["main", "init"])
def test_a_missing_tag_fails_the_run_within_a_minute_and_names_the_image(missing, case):
    workflow = missing["ended"][case]

    assert_failed_for(missing["image"], workflow, attempts=1)
    assert workflow["status"]["message"].startswith("bide: image-missing: ")
    assert 35 <= duration(workflow) <= 60


def test_a_retry_costs_one_pass_of_the_controller_and_no_grace(missing):
    workflow = missing["ended"]["retried"]
    retries = sorted(pod_nodes(workflow), key=lambda node: node["name"])[1:]

    assert_failed_for(missing["image"], workflow, attempts=3)
    assert all(seconds_between(node["startedAt"], node["finishedAt"]) < 20 for node in retries)


def test_a_controller_that_looks_every_2_s_fits_three_retries_into_the_minute(lab, argo):
    namespace, image = argo.namespace(), lab.missing_image()
    retries = {"retryStrategy": {"limit": 3, "retryPolicy": "Always"}}
    argo.restart(env={"DEFAULT_REQUEUE_TIME": "2s"})
    try:
        with Serve(lab.kubeconfig, namespace):
            templates = [step(image) | retries, with_init(lab, image) | retries]
            names = [argo.submit(namespace, single(template)) for template in templates]
            workflows = [argo.wait(namespace, name) for name in names]
    finally:
        argo.restart()

    print([duration(workflow) for workflow in workflows])
    for workflow in workflows:
        assert_failed_for(image, workflow, attempts=4)
        assert duration(workflow) <= 60


def test_no_ended_pod_is_left_running(lab, missing):
    phases = {pod["status"]["phase"] for pod in lab.api.list("pods", missing["served"])}
    assert phases == {"Failed"}


def test_observed_and_without_bide_a_missing_tag_hangs(lab, argo, missing):
    for namespace, name in missing["others"].items():
        [pod] = argo.pods(namespace, name)
        assert argo.get(namespace, name)["status"]["phase"] == "Running"
        assert pod["status"]["phase"] == "Pending"
        assert pod["metadata"].get("generation", 1) == 1  # pods have one from Kubernetes 1.33
        assert not mark(pod)
    observed = next(iter(missing["others"]))
    [event] = bide_events(lab.api, observed, "BideWouldEnd")
    assert missing["image"] in event["message"]


def test_a_pod_with_no_node_is_ended_with_the_cause(lab, argo):
    namespace = argo.namespace()
    policy = {"annotations": {"bide/policy": '{"version": 1, "node_wait": "3s"}'}}
    with Serve(lab.kubeconfig, namespace):
        manifest = single(step(lab.busybox, nodeSelector={"pool": "none"}), podMetadata=policy)
        workflow = argo.wait(namespace, argo.submit(namespace, manifest))

    assert workflow["status"]["phase"] == "Failed"
    assert workflow["status"]["message"].startswith("bide: no-node-fits: ")


def test_the_pod_that_takes_an_ended_ones_place_on_a_full_node_runs(lab, argo):
    namespace, hopeless = argo.namespace(), step(lab.missing_image())
    hopeless["container"]["resources"] = WHOLE

    outcomes = bystanders(lab, namespace, lambda: argo.submit(namespace, single(hopeless)))

    assert outcomes == [("Succeeded", True)] * 10


@pytest.mark.timeout(1500)
def test_a_fan_out_of_100_outlasts_four_minutes_of_429_and_runs_each_task_once(lab, argo):
    served, observed = argo.namespace(), argo.namespace()
    counter, observed_counter = lab.counter(), lab.counter()
    with (
        Serve(lab.kubeconfig, served),
        Serve(lab.kubeconfig, observed, flags=["--observe"]),
        PodLog(lab.api, served) as log,
        PodLog(lab.api, observed) as observed_log,
    ):
        registry = lab.throttled_registry(240)
        name = argo.submit(served, fan_out(registry.image(), counter, 100))
        other = argo.submit(observed, fan_out(registry.image(), observed_counter, 2))
        workflow = argo.wait(served, name, timeout=1200)
        assert argo.wait(observed, other)["status"]["phase"] == "Succeeded"

    print(f"{duration(workflow)} s, {len(log.pods())} pods")
    assert workflow["status"]["phase"] == "Succeeded", workflow["status"].get("message")
    assert counter.counts == {str(item): 1 for item in range(100)}
    assert len(pod_nodes(workflow)) == 100
    assert log.most_live(lambda pod: pod["metadata"]["name"]) == 1
    waits = bide_events(lab.api, served, "BideWait")
    assert {event["message"].split(": ")[1] for event in waits} == {"pull-throttled"}
    # On a new node, the kubelet's own limit holds up the executor's image too.
    waits = [event for event in waits if "container main " in event["message"]]
    # One Event a pod. On a slow node the last pods first pull after the registry has opened.
    assert 50 < len(waits) == len({event["involvedObject"]["uid"] for event in waits})
    assert [mark(pod) for pod in observed_log.pods()] == [{}, {}]


def test_a_long_throttled_pod_is_replaced_at_no_cost_and_keeps_its_clock(lab, argo):
    namespace, counter, registry = argo.namespace(), lab.counter(), lab.throttled_registry()
    with Serve(lab.kubeconfig, namespace), PodLog(lab.api, namespace) as log:
        name = argo.submit(namespace, single(step(registry.image(), counter.command("body"))))
        wait_for(lambda: len(log.pods()) == 2 and mark(log.pods()[1]), timeout=720)
        first, second = (
            log.first(
                lambda p, uid=pod["metadata"]["uid"]: p["metadata"]["uid"] == uid and mark(p)
            )[1]
            for pod in log.pods()
        )
        registry.open()
        opened = time.time()
        workflow = argo.wait(namespace, name)

    assert workflow["status"]["phase"] == "Succeeded"
    assert time.time() - opened < 120  # the first pod's next try was five minutes away
    assert counter.counts == {"body": 1}
    assert len(pod_nodes(workflow)) == 1
    assert mark(second)["deadline"] - mark(first)["deadline"] < 60
    assert len(bide_events(lab.api, namespace, "BideReplaced")) == 1


def test_a_pod_that_is_to_be_replaced_in_an_outage_stays_until_argo_would_notice(lab, argo):
    namespace = argo.namespace()
    never_bound = single(step(lab.busybox), schedulerName="yunikorn")
    with Serve(lab.kubeconfig, namespace, flags=["--set=config_grace=30s"]):
        name = argo.submit(namespace, never_bound)
        [first] = wait_for(lambda: [pod for pod in argo.pods(namespace, name) if mark(pod)])
        lab.stop_api_server()
        time.sleep(45)
        lab.start_api_server()

        uid = first["metadata"]["uid"]
        wait_for(lambda: any(p["metadata"]["uid"] != uid for p in argo.pods(namespace, name)), 240)

    assert len(pod_nodes(argo.get(namespace, name))) == 1
