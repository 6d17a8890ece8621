"""Native pods that nobody edited, on a real Flyte with its default settings and a real kubelet."""

import json
import time
from pathlib import Path

import pytest

from tests.lab.waiting import wait_for
from tests.mutator.helpers import mutating, note, protect
from tests.serving import PodLog, bide_events

PLAIN = Path(__file__).with_name("workflows") / "plain.py"


@pytest.fixture(scope="module")
def mutator(lab, flyte):
    with mutating(lab) as running:
        yield running


@pytest.fixture
def space(lab, flyte, mutator):
    namespace = protect(lab.api, flyte.namespace())
    with PodLog(lab.api, namespace) as log:
        log.namespace = namespace
        yield log
    protect(lab.api, namespace, None)


def test_a_late_secret_is_waited_for_under_restricted_pod_security(lab, flyte, space):
    namespace, labels = space.namespace, {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.api.patch("namespaces", namespace, None, {"metadata": {"labels": labels}})

    def add_secret(name, word):
        secret = {"kind": "Secret", "metadata": {"name": name}, "stringData": {"WORD": word}}
        lab.api.create(secret, namespace)

    add_secret("early", "hello")  # this one is the webhook's
    with flyte.secrets_webhook():
        run = flyte.run(PLAIN, "secret", namespace=namespace)
        [waiting] = wait_for(lambda: bide_events(lab.api, namespace, "BideWait"))
        time.sleep(15)  # Flyte alone fails the task as soon as it looks
        add_secret("late", "world")

        assert (run.wait(), run.error()) == ("SUCCEEDED", "")
        assert run.outputs() == {"o0": "hello world"}
    assert "config-missing" in waiting["message"]
    [pod] = space.pods()
    assert note(pod)["changed"] and pod["status"]["qosClass"] == "Guaranteed"
    [copy], [main] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert copy["env"] == main["env"]


def test_a_missing_image_ends_a_map_within_a_minute_and_leaves_no_pod(lab, flyte, space):
    image = lab.missing_image()
    run = flyte.run(PLAIN, "mapped", namespace=space.namespace, env={"IMAGE": image})

    assert run.wait() == "FAILED"
    ended, _ = space.first(lambda pod: '"ended_at":1' in json.dumps(pod).replace("\\", ""))
    assert ended - space.changes[0][0] < 60
    assert "bide: image-missing: " in run.error() and image in run.error()
    assert [bool(note(pod)["changed"]) for pod in space.pods()] == [True, True]
    wait_for(lambda: not run.pods())


def test_the_policy_of_an_execution_or_a_launch_plan_covers_a_maps_items(lab, flyte, space):
    env = {"IMAGE": lab.throttled_registry().image(flyte.image)}
    given = ['--annotations=bide/policy={"pull_grace": "25s"}']
    runs = {
        "20s": flyte.run(PLAIN, "launched", namespace=space.namespace, env=env),
        "25s": flyte.run(PLAIN, "mapped", namespace=space.namespace, env=env, options=given),
    }

    for grace, run in runs.items():
        assert run.wait() == "FAILED"
        assert "bide: pull-throttled: " in run.error() and f"pull_grace={grace}" in run.error()


def test_when_the_label_goes_flyte_gets_a_pod_of_its_own_again(lab, flyte, space):
    registry = lab.throttled_registry()
    env = {"IMAGE": registry.image(flyte.image)}
    run = flyte.run(PLAIN, "single", namespace=space.namespace, env=env)
    wait_for(lambda: bide_events(lab.api, space.namespace, "BideWait"))
    protect(lab.api, space.namespace, None)
    wait_for(lambda: len(space.pods()) == 2)
    registry.open()

    assert run.wait() == "SUCCEEDED", run.error()
    assert ["initContainers" in pod["spec"] for pod in space.pods()] == [True, False]
