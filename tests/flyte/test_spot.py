"""Flyte's settings for `interruptible` tasks, and what the remedy makes of them."""

from bide.verdicts.remedies.manifest import apply
from bide.verdicts.remedies.remedy import Remedy
from bide_flyte.config import FlyteConfig
from bide_flyte.deploy import _extract
from bide_flyte.spot import spot_of

CONFIG = """
plugins:
  k8s:
    interruptible-node-selector:
      - cheap: "yes"
    interruptible-tolerations:
      - {Key: dedicated, Operator: Equal, Value: spot, Effect: NoSchedule}
    interruptible-node-selector-requirement: {key: preemptible, operator: In, values: [true]}
    non-interruptible-node-selector-requirement: {key: steady, operator: Exists}
"""


def test_all_that_flyte_added_goes_also_through_the_manifests_copy(tmp_path):
    (given := tmp_path / "flyte.yaml").write_text(CONFIG)
    (copied := tmp_path / "copy.yaml").write_text(_extract([given]))
    on_spot = {"key": "preemptible", "operator": "In", "values": ["true"]}
    terms = [{"matchExpressions": [on_spot]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    spec = {
        "nodeSelector": {"cheap": "yes"},
        "tolerations": [{"key": "dedicated", "value": x} for x in ("spot", "flyte")],
        "affinity": {"nodeAffinity": required},
    }

    apply(
        Remedy(on_demand="it must"), {"metadata": {}, "spec": spec}, spot_of(FlyteConfig([given]))
    )

    assert spot_of(FlyteConfig([copied])) == spot_of(FlyteConfig([given]))
    assert spec["nodeSelector"] == {}
    assert spec["tolerations"] == [{"key": "dedicated", "value": "flyte"}]
    assert terms[0]["matchExpressions"] == [
        {"key": "cheap", "operator": "NotIn", "values": ["yes"]},
        on_spot | {"operator": "NotIn"},
        {"key": "steady", "operator": "Exists"},
    ]
