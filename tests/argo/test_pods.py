import pytest

import bide
from bide_argo import pods
from tests.builders import T0, pod, stamp, waiting


@pytest.mark.parametrize(
    ("reason", "throttled_for", "reported_ago", "replaced"),
    [
        ("ErrImagePull", 310, 2, True),
        ("ErrImagePull", 200, 2, False),
        ("ImagePullBackOff", 310, 2, False),
        ("ErrImagePull", 310, 150, False),  # the container may have started since
    ],
)
def test_a_throttled_pod_is_replaced_only_in_a_lull(reason, throttled_for, reported_ago, replaced):
    now = T0 + throttled_for
    writes = [
        {"manager": "kubelet", "subresource": "status", "time": stamp(now - reported_ago)},
        {"manager": "bide", "time": stamp(now)},
    ]
    [seen] = bide.observe(pod(waiting(reason, "pull QPS exceeded"), meta={"managedFields": writes}))
    verdict = bide.decide(bide.diagnose(seen), bide.Policy(), bide.History(T0), now)

    assert bool(pods.replace(seen.pod, verdict, T0, now)) == replaced
