"""A step whose result Argo's executor could not report: the verdict and the expression agree."""

import pytest

from tests.argo.test_expression import POLICY, retries_for
from tests.builders import cause_of, exited, pod

URL = "https://10.0.0.1:443/apis/argoproj.io/v1alpha1/namespaces/team/workflowtaskresults"
REFUSED = f'Post "{URL}": dial tcp 10.0.0.1:443: connect: connection refused'
ARGOS = {"labels": {"workflows.argoproj.io/workflow": "flow"}}


def cause(main, executor, meta=ARGOS, **status):
    return cause_of(pod(main, executor, meta=meta, phase="Failed", **status))


@pytest.mark.parametrize("container", ["wait", "supervisor"])
@pytest.mark.parametrize(
    ("said", "is_lost"),
    [
        (REFUSED, True),
        (f'Patch "{URL}/flow-1": net/http: TLS handshake timeout', True),
        ("the server is currently unable to handle the request (post workflowtaskresults)", True),
        ("etcdserver: request timed out", True),
        ('workflowtaskresults.argoproj.io is forbidden: User "u" cannot create resource', False),
        (f"open /mainctrfs/{REFUSED}: no such file or directory", False),
        ('Post "https://store.example.com/bucket": dial tcp: connection refused', False),
    ],
)
def test_only_an_api_server_that_does_not_serve_earns_a_retry(container, said, is_lost):
    found = cause(exited(0, "Completed"), exited(64, message=said, name=container))

    assert found == ("result-lost" if is_lost else "exited")
    granted = retries_for(f"{container}: Error (exit code 64): {said}")
    assert granted == (POLICY.unknown_resubmits if is_lost else 0)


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
