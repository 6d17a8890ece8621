"""How far a container can grow. The API server itself says whether the larger pod is admitted."""

import copy

import msgspec
import pytest

from bide.capacity.charge import LimitRange, ResourceQuota
from bide.capacity.growth import shortage_of
from bide.verdicts.objects import PodSpec
from tests.conftest import api_of
from tests.lab.api import ApiError
from tests.mutator.helpers import dry_run
from tests.quotas import set_quota
from tests.stage import Stage

MI = 2**20


def container(name, request, limit):
    resources = {"requests": {"memory": f"{request}Mi"}, "limits": {"memory": f"{limit}Mi"}}
    return {"name": name, "image": "app", "resources": resources}


def with_sidecar(request, limit):
    containers = [container("side", 10, 20), container("main", request, limit)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": {"containers": containers},
    }


@pytest.mark.parametrize(
    ("had", "hard", "rule", "could_have", "bound"),
    [
        ((100, 200), {"requests.memory": "1Gi"}, None, (200, 400), ""),
        (
            (100, 100),
            {"requests.memory": "160Mi"},
            None,
            (150, 150),
            "allows 160Mi of requests.memory",
        ),
        ((100, 200), {"memory": "160Mi"}, None, (150, 400), ""),
        ((100, 200), {"limits.memory": "320Mi"}, None, (200, 300), "allows 320Mi of limits.memory"),
        (
            (100, 200),
            None,
            {"type": "Container", "max": {"memory": "250Mi"}},
            (200, 250),
            "a container 250Mi",
        ),
        ((100, 200), None, {"type": "Pod", "max": {"memory": "250Mi"}}, (200, 230), "a pod 250Mi"),
        (
            (100, 200),
            {"memory": "160Mi"},
            {"type": "Container", "maxLimitRequestRatio": {"memory": "2"}},
            (150, 300),
            "allows 160Mi of memory",
        ),
    ],
)
def test_it_grows_to_what_could_ever_be_admitted(bare_sandbox, had, hard, rule, could_have, bound):
    api = api_of(bare_sandbox)
    name = Stage(api).name
    if hard:
        set_quota(api, name, hard)
    if rule:
        api.create(
            {"kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": [rule]}}, name
        )
    quotas = msgspec.convert(api.list("resourcequotas", name), list[ResourceQuota])
    ranges = msgspec.convert(api.list("limitranges", name), list[LimitRange])

    found = shortage_of(
        msgspec.convert(with_sidecar(*had)["spec"], PodSpec), "main", quotas, ranges
    )

    assert (found.could_have.request // MI, found.could_have.limit // MI) == could_have
    assert found.bound.endswith(bound) and bool(found.bound) == bool(bound)
    assert dry_run(api, name, with_sidecar(*could_have))
    if bound:
        with pytest.raises(ApiError, match="forbidden"):
            dry_run(api, name, with_sidecar(could_have[0] + 1, could_have[1] + 1))


@pytest.mark.parametrize(
    "spec", [{"hard": {"memory": "0"}}, {"hard": {"memory": "120Mi"}, "scopes": ["Terminating"]}]
)
def test_a_paused_quota_or_one_of_another_scope_is_no_bound(spec):
    quota = msgspec.convert({"spec": spec, "status": copy.copy(spec)}, ResourceQuota)

    found = shortage_of(
        msgspec.convert(with_sidecar(100, 100)["spec"], PodSpec), "main", [quota], []
    )

    assert (found.could_have.limit, found.bound) == (200 * MI, "")


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"containers": [{"name": "main"}]}, "no memory request or limit"),
        (with_sidecar(1, 1)["spec"] | {"resources": {"limits": {"memory": "1Gi"}}}, "together"),
    ],
)
def test_some_containers_cannot_grow(spec, why):
    found = shortage_of(msgspec.convert(spec, PodSpec), "main", [], [])

    assert found.could_have == found.had and why in found.bound
