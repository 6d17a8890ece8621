"""How `Bide` tasks end on real Flyte, with a real kubelet."""

import pytest

from tests.flyte.connecting import WORKFLOWS, Connector, documented_backend, records
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import PodLog

FAILURES = WORKFLOWS / "failures.py"


@pytest.fixture(scope="module")
def backend(flyte):
    with flyte.configured(documented_backend()):
        yield flyte


def test_a_failed_pod_stays_and_the_error_ends_with_its_log_either_way(lab, backend):
    namespace = backend.namespace()
    with Connector(lab, namespace):
        run = backend.run(FAILURES, "both", namespace=namespace)
        assert run.wait(600) == "FAILED"
        wait_for(lambda: [pod["status"]["phase"] for pod in run.pods()] == ["Failed"])

    for node in ("n0", "n1"):
        [attempt] = run.attempts(node)
        assert "the loss is not finite" in attempt.error["message"]
        assert attempt.error["message"].endswith("last words:\nepoch 2: loss=nan\n")
    [pod] = run.pods()
    assert pod["metadata"]["labels"]["node-id"] == "n0"
    path = f"/api/v1/namespaces/{namespace}/pods/{pod['metadata']['name']}/log"
    assert "loss=nan" in lab.api.request("GET", path).text
    lab.api.delete("flyteworkflows", run.name, namespace)
    wait_for(lambda: not run.pods(), 120)


def test_a_task_that_times_out_in_line_while_bide_is_down_never_starts(lab, backend):
    namespace = backend.namespace()
    set_quota(lab.api, namespace, {"requests.cpu": "1"})
    main = {"name": "main", "image": lab.busybox, "resources": {"requests": {"cpu": "1"}}}
    blocker = lab.pod(namespace, "", containers=[main], nodeSelector={"no": "such-node"})
    with Connector(lab, namespace) as connector, PodLog(lab.api, namespace) as pods:
        run = backend.run(FAILURES, "late", namespace=namespace)
        wait_for(lambda: records(lab.api, namespace), 300)
        wait_for(lambda: any(each.phase == "WAITING_FOR_RESOURCES" for each in run.attempts()))
        connector.kill()

        def given_up():
            nodes = lab.api.get("flyteworkflows", run.name, namespace)["status"]["nodeStatus"]
            return nodes["n0"]["subNodeStatus"]["n0"]["phase"] in (3, 9)  # Failing, TimingOut

        wait_for(given_up, 300)
        lab.api.delete("pods", blocker, namespace)
        wait_for(lambda: not lab.api.list("pods", namespace))
        connector.start()

        assert run.wait(300) == "FAILED"
        assert [pod["metadata"]["name"] for pod in pods.pods()] == [blocker]
