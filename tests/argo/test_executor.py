"""A step whose result Argo's executor could not report: the verdict and the expression agree."""

import pytest

from tests.argo.expressions import POLICY, retries_for
from tests.builders import cause_of, exited, pod

URL = "https://10.0.0.1:443/apis/argoproj.io/v1alpha1/namespaces/team/workflowtaskresults"
REFUSED = f'Post "{URL}": dial tcp 10.0.0.1:443: connect: connection refused'
ARGOS = {"labels": {"workflows.argoproj.io/workflow": "flow"}}


def cause(main, executor, meta=ARGOS, **status):
    return cause_of(pod(main, executor, meta=meta, phase="Failed", **status))


@pytest.mark.parametrize("container", ["wait", "supervisor"])
@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (REFUSED, "result-lost"),
        (f'Patch "{URL}/flow-1": net/http: TLS handshake timeout', "result-lost"),
        (
            "the server is currently unable to handle the request (post workflowtaskresults)",
            "result-lost",
        ),
        ("etcdserver: request timed out", "result-lost"),
        ('workflowtaskresults.argoproj.io is forbidden: User "u" cannot create resource', "exited"),
        (f"open /mainctrfs/{URL}: no such file or directory", "exited"),
        ('Post "https://store.example.com/bucket": dial tcp: connection refused', "helper-failed"),
    ],
)
def test_only_an_api_server_that_does_not_serve_loses_a_result(container, said, expected):
    found = cause(exited(0, "Completed"), exited(64, message=said, name=container))

    assert found == expected
    granted = retries_for(f"{container}: Error (exit code 64): {said}", exit_code="0")
    assert granted == (0 if expected == "exited" else POLICY.unknown_resubmits)


def test_the_users_failure_and_the_platforms_come_first():
    lost = exited(64, message=REFUSED, name="wait")
    evicted = {"reason": "Evicted", "message": "The node had condition: [DiskPressure]."}

    assert cause(exited(1), lost) == "exited"
    assert cause(exited(0, "Completed"), lost, **evicted) == "evicted"


def test_an_application_cannot_claim_it():
    claim = exited(64, message=REFUSED)

    assert cause(claim, exited(0, "Completed", name="wait")) == "exited"
    assert cause(exited(0, "Completed"), claim | {"name": "wait"}, meta={}) == "exited"
    assert retries_for(f"main: Error (exit code 64): {REFUSED}") == 0


def test_a_main_container_that_the_supervisor_kept_from_starting_is_not_to_blame():
    said = "artifact data failed to load: 503 Service Unavailable"

    assert cause(exited(65), exited(64, message=said, name="supervisor")) == "helper-disrupted"
    assert cause(exited(65), exited(0, "Completed", name="supervisor")) == "exited"
    assert cause(exited(1), exited(64, message=said, name="supervisor")) == "exited"
    granted = retries_for(f"supervisor: Error (exit code 64): {said}", exit_code="65")
    assert granted == POLICY.resubmits
