"""From a task's losses to its next pod, with no cluster."""

import copy

import msgspec
import pytest

from bide import History, Policy, PolicyError
from bide.verdicts.losses import Loss, Memory, Shortage
from bide.verdicts.objects import NodeRequirement, Pod
from bide.verdicts.policy import SitePolicy, read_stored
from bide.verdicts.remedies.choice import ceiling_of, pause_for, policy_for, remedy
from bide.verdicts.remedies.manifest import apply
from bide.verdicts.remedies.remedy import NO_REMEDY, Growth, Remedy, read_remedy
from bide.verdicts.spot import KNOWN_SPOT, Spot, has_label
from bide.verdicts.steering import Task

MI = 2**20
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ON_DEMAND = Remedy(on_demand="it must")


def oom(request, limit):
    had = Memory(request * MI, limit * MI)
    return Shortage("main", had, Memory(2 * had.request, 2 * had.limit))


def history(*endings, failing=()):
    """Each ending is a cause, a cause with its node, or a shortage."""
    losses = []
    for number, ending in enumerate(endings):
        if isinstance(ending, Shortage):
            losses.append(Loss(f"u{number}", number, "out-of-memory", "n0", ending))
        else:
            losses.append(Loss(f"u{number}", number, *ending.split()))
    return History(losses=tuple(losses), failing_nodes=failing)


def applied(chosen, spot=KNOWN_SPOT, **spec):
    manifest = {"metadata": {}, "spec": {"containers": [{"name": "main"}], **spec}}
    apply(chosen, manifest, spot)
    once = copy.deepcopy(manifest)
    apply(chosen, manifest, spot)
    assert manifest == once
    return manifest["spec"]


def requirements(spec):
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return [
        [
            " ".join([x["key"], x["operator"], *x.get("values", ())])
            for x in term["matchExpressions"]
        ]
        for term in terms
    ]


def requiring(*terms):
    written = [{"matchExpressions": [msgspec.to_builtins(each) for each in term]} for term in terms]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": written}}}


def test_the_latest_bad_nodes_come_before_the_runs_and_only_so_many():
    past = history(
        "node-rejected a", "preempted b", "evicted c", oom(1, 1), failing=("d", "a", "e")
    )

    assert remedy(past, Policy()).avoided == {
        "c": "evicted",
        "a": "node-rejected",
        "d": "",
        "e": "",
    }
    assert list(remedy(past, Policy(avoided_nodes=1)).avoided) == ["c"]
    assert remedy(past, Policy(avoided_nodes=0)) == NO_REMEDY


def test_a_bad_node_is_only_less_preferred_but_outweighs_the_pods_own_liking():
    own = {"weight": 80, "preference": {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}}

    spec = applied(Remedy({"a": ""}), affinity={"nodeAffinity": {PREFERRED: [own]}})

    [(field, (first, *ours))] = spec["affinity"]["nodeAffinity"].items()
    not_a = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
    assert (field, first) == (PREFERRED, own)
    assert ours == [{"weight": 100, "preference": not_a}] * 2


@pytest.mark.parametrize(
    ("endings", "most", "expected"),
    [
        ([oom(64, 64)], "1Gi", (128, 128)),
        ([oom(20, 500)], "8Gi", (40, 1000)),
        ([oom(64, 64), "evicted a", oom(128, 128), "killed a"], "1Gi", (256, 256)),
        ([oom(400, 600)], "1000Mi", (800, 1000)),
        ([oom(600, 600)], "1Gi", (1024, 1024)),
        ([oom(64, 0)], "1Gi", (128, 0)),
        ([oom(64, 64), oom(128, 128)], "128Mi", (128, 128)),
        ([oom(64, 64), oom(128, 128), "no-node-fits"], "1Gi", (128, 128)),
    ],
)
def test_memory_doubles_for_each_oom_up_to_the_most(endings, most, expected):
    [grown] = remedy(history(*endings), Policy(max_memory=most)).grown

    assert (grown.memory.request // MI, grown.memory.limit // MI) == expected


@pytest.mark.parametrize(
    ("endings", "policy"),
    [
        ([oom(64, 64)], Policy()),
        ([oom(2048, 2048)], Policy(max_memory="1Gi")),
        (["evicted-over-request", "killed", "exited"], Policy(max_memory="1Gi")),
    ],
)
def test_nothing_else_changes_the_memory(endings, policy):
    assert remedy(history(*endings), policy).grown == ()


def test_the_ceiling_names_each_size_and_only_follows_an_oom():
    endings, policy = [oom(64, 64), oom(128, 128), oom(200, 200)], Policy(max_memory="200Mi")

    assert ceiling_of(history(*endings), policy) == (
        "It ran out of memory at 64Mi, 128Mi and 200Mi, and bide cannot give it more, as "
        "max_memory is 200Mi."
    )
    assert ceiling_of(history(*endings[:2]), policy) == ""
    assert ceiling_of(history(*endings, "evicted a"), policy) == ""


def test_a_container_that_asks_for_more_by_itself_keeps_that():
    chosen = Remedy(grown=(Growth("main", 64 * MI, (), Memory(128 * MI, 128 * MI)),))
    own = {"requests": {"cpu": "1", "memory": "64Mi"}, "limits": {"memory": "1G"}}

    spec = applied(chosen, containers=[{"name": "wait"}, {"name": "main", "resources": own}])

    grown = {"requests": {"cpu": "1", "memory": "128Mi"}, "limits": {"memory": "1G"}}
    assert spec["containers"] == [{"name": "wait"}, {"name": "main", "resources": grown}]


@pytest.mark.parametrize(
    ("endings", "on_demand", "went_back"),
    [
        (["evicted"], False, False),
        (["evicted", "node-rejected"], False, False),
        (["evicted", "node-lost"], True, False),
        (["evicted", "preempted", "evicted"], True, False),
        (["no-spot-node"], True, False),
        (["evicted", "evicted", "no-on-demand-node", "evicted"], False, True),
        (["no-spot-node", "no-on-demand-node", "evicted", "evicted"], True, True),
    ],
)
def test_a_task_leaves_spot_and_may_go_back(endings, on_demand, went_back):
    chosen = remedy(history(*endings), Policy(spot_losses=2))

    assert (bool(chosen.on_demand), chosen.went_back) == (on_demand, went_back)
    assert remedy(history(*endings), Policy()) == NO_REMEDY


def test_an_engines_default_for_spot_gives_way_to_any_policy():
    task = Task("flyte", "t", (), spot_losses=3)

    assert [policy_for(task, x).spot_losses for x in (Policy(), Policy(spot_losses=0))] == [3, 0]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("karpenter.sh/capacity-type", "spot"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
        ("cloud.google.com/gke-spot", "true"),
        ("cloud.google.com/gke-preemptible", "true"),
        ("kubernetes.azure.com/scalesetpriority", "spot"),
    ],
)
def test_each_clouds_selector_and_toleration_go_and_the_rest_stays(key, value):
    gpu = {"key": "gpu", "operator": "Exists"}
    asked = {
        "nodeSelector": {key: value, "zone": "a"},
        "tolerations": [{"key": key, "value": value}, gpu],
    }
    assert KNOWN_SPOT.is_required_by(msgspec.convert({"spec": asked}, Pod))

    spec = applied(ON_DEMAND, **asked)

    assert (spec["nodeSelector"], spec["tolerations"]) == ({"zone": "a"}, [gpu])
    assert requirements(spec) == [[f"{key} NotIn {value}"]]


def test_every_term_of_an_affinity_leaves_spot():
    key, zone = "karpenter.sh/capacity-type", has_label("zone", "a")
    either = has_label(key, "spot", "on-demand")
    affinity = requiring([has_label(key, "spot"), zone], [either])
    assert not KNOWN_SPOT.is_required_by(msgspec.convert({"spec": {"affinity": affinity}}, Pod))

    assert requirements(applied(ON_DEMAND, affinity=affinity)) == [
        ["zone In a", f"{key} NotIn spot"],
        [f"{key} In spot on-demand", f"{key} NotIn spot"],
    ]


def test_a_pod_that_names_no_cloud_keeps_off_the_spot_nodes_of_all():
    site = SitePolicy.from_toml('[spot]\nlabels = ["pool=cheap", "cheap"]').spot
    spot = KNOWN_SPOT | site | Spot(on_demand=(NodeRequirement("steady", "Exists"),))

    [term] = requirements(applied(ON_DEMAND, spot))

    assert term[0] == "karpenter.sh/capacity-type NotIn spot"
    assert term[len(KNOWN_SPOT.labels) :] == [
        "pool NotIn cheap",
        "cheap DoesNotExist",
        "steady Exists",
    ]


def test_the_pause_doubles_up_to_a_minute():
    spent = (History(spent={"resubmits": n, "unknown_resubmits": 1}) for n in (0, 1, 4, 5, 10**6))

    assert list(map(pause_for, spent)) == [2, 4, 32, 60, 60]


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"version":2}', '{"grown":[{}]}', '{"paused":-1}']
)
def test_a_remedy_that_cannot_be_read_counts_as_none(text):
    assert read_remedy(text) == NO_REMEDY


def test_a_remedy_and_its_policy_are_read_back_as_written():
    chosen = remedy(
        history(oom(64, 64), "evicted a"), policy := Policy(max_memory=" 1.5Gi", spot_losses=1)
    )

    assert read_remedy(chosen.to_json()) == chosen != NO_REMEDY
    assert policy.to_json() == '{"version":1,"max_memory":"1536Mi","spot_losses":1}'
    assert read_stored(policy.to_json()) == (policy, "")


@pytest.mark.parametrize("value", ["512m", 2048, "2 GB", "-1Gi", "1e99", True, 1.5, None])
def test_a_slip_in_max_memory_is_refused_by_name(value):
    with pytest.raises(PolicyError, match=r"max_memory: .* is no amount of memory"):
        Policy(max_memory=value)


def test_a_cap_lowers_the_options_that_are_on_and_turns_none_on():
    site = SitePolicy.from_toml('[caps]\nmax_memory = "1Gi"\nrun_timeout = "1h"')

    assert site.resolve(Policy(max_memory="8Gi", run_timeout="2h")) == site.caps
    assert site.resolve(Policy()) == Policy()


@pytest.mark.parametrize(
    "table",
    ['label = ["a=b"]', 'labels = "a=b"', 'labels = ["a b"]', 'taints = ["a="]', "taints = [1]"],
)
def test_a_slip_in_a_sites_spot_nodes_is_refused(table):
    with pytest.raises(PolicyError, match=r"\[spot\]"):
        SitePolicy.from_toml(f"[spot]\n{table}")
