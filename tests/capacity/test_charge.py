"""A pod's charge, against what the real API server charges."""

import secrets

import msgspec
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from bide.capacity.charge import ChargedSpec, LimitRange, ResourceQuota, amounts_of, charge_of
from bide.sandbox.programs import kubernetes_version
from bide.verdicts.quota import parse_refusal
from tests.lab.api import ApiError
from tests.lab.waiting import wait_for

GPU, HUGE = "example.com/gpu", "hugepages-2Mi"
COMPUTE = [f"{kind}{name}" for kind in ("", "requests.", "limits.") for name in ("cpu", "memory")]
OTHERS = [
    *("pods", "count/pods", f"requests.{GPU}", HUGE, f"requests.{HUGE}"),
    *(f"{kind}ephemeral-storage" for kind in ("", "requests.", "limits.")),
]
# Each request is at most each limit, and each default of a LimitRange lies between them.
REQUESTS = {
    "cpu": ["0", "0.0021", "100m", "0.25", "1"],
    "memory": ["0", "1e6", "64Mi", "129M", "0.1Gi"],
    "ephemeral-storage": ["1Ki", "5M"],
}
LIMITS = {"cpu": ["1", "2100m", "3"], "memory": ["1G", "1.5Gi"], "ephemeral-storage": ["1Gi", "2G"]}
LIMIT_RANGES = {
    "no defaults": [],
    "defaults": [{"default": {"cpu": "1", "memory": "512Mi"}, "defaultRequest": {"cpu": "300m"}}],
    "two ranges": [{"max": {"cpu": "3"}}, {"defaultRequest": {"memory": "200Mi"}}],
}
BY_CLASS = [("In", ["high"]), ("NotIn", ["high"]), ("Exists", []), ("DoesNotExist", [])]
SCOPES = [
    {},
    *({"scopes": [s]} for s in ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort")),
    {"scopes": ["CrossNamespacePodAffinity"]},
    {"scopes": ["Terminating", "NotBestEffort"]},
    *(
        {"scopeSelector": {"matchExpressions": [selector]}}
        for selector in (
            {"scopeName": "PriorityClass", "operator": operator, "values": values}
            for operator, values in BY_CLASS
        )
    ),
]
OVERHEAD = {"cpu": "50m", "memory": "10Mi"}
POD_LEVEL = int(kubernetes_version().split(".")[1]) >= 34  # an older server drops spec.resources


def some(choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


@st.composite
def container_resources(draw):
    requests, limits = draw(some(REQUESTS)), draw(some(LIMITS))
    if draw(st.integers(0, 3)):  # or else most pods would only be told what they must specify
        limits = {name: draw(st.sampled_from(LIMITS[name])) for name in ("cpu", "memory")} | limits
    limits |= draw(some({GPU: ["1", "2"]} | ({HUGE: ["2Mi", "8Mi"]} if "cpu" in limits else {})))
    return draw(st.sampled_from([{"requests": requests, "limits": limits}] * 5 + [{}]))


def affinity(kind, term, required):
    term = {"topologyKey": "zone", **term}
    if required:
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    weighted = {"weight": 1, "podAffinityTerm": term}
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}}


@st.composite
def specs(draw):
    def container(name, **more):
        return {"name": name, "image": "i", "resources": draw(container_resources()), **more}

    kinds = draw(st.lists(st.sampled_from([{}, {"restartPolicy": "Always"}]), max_size=3))
    terms = st.sampled_from([{}, {"namespaces": ["other"]}, {"namespaceSelector": {}}])
    optional = {
        "activeDeadlineSeconds": st.just(600),
        "priorityClassName": st.sampled_from(["high", "low"]),
        "runtimeClassName": st.just("heavy"),
        "affinity": st.builds(
            affinity, st.sampled_from(["podAffinity", "podAntiAffinity"]), terms, st.booleans()
        ),
    }
    spec = draw(st.fixed_dictionaries({}, optional=optional)) | {
        "containers": [container(f"c{n}") for n in range(draw(st.integers(1, 3)))],
        "initContainers": [container(f"i{n}", **kind) for n, kind in enumerate(kinds)],
        "schedulerName": "nobody",
    }
    if "runtimeClassName" in spec:
        spec["overhead"] = OVERHEAD
    if POD_LEVEL and not draw(st.integers(0, 3)):
        spec["resources"] = {
            "requests": draw(some({"cpu": ["20"], "memory": ["10Gi"]})),
            "limits": draw(some({"cpu": ["30"], "memory": ["20Gi"]})),
        }
    return spec


def make(api, kind, name, namespace=None, version="v1", **fields):
    return api.create(
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields, namespace
    )


@pytest.fixture(scope="module")
def classes(api):
    for name, value in (("high", 10), ("low", 1)):
        make(api, "PriorityClass", name, version="scheduling.k8s.io/v1", value=value)
    fields = {"handler": "runc", "overhead": {"podFixed": OVERHEAD}}
    make(api, "RuntimeClass", "heavy", version="node.k8s.io/v1", **fields)


def namespace_with(api, limits, quotas):
    """The namespace, and its LimitRanges and quotas as the server stores them."""
    namespace = make(api, "Namespace", f"charge-{secrets.token_hex(3)}")["metadata"]["name"]
    ranges = [
        make(
            api, "LimitRange", f"r{n}", namespace, spec={"limits": [{"type": "Container", **item}]}
        )
        for n, item in enumerate(limits)
    ]
    for n, spec in enumerate(quotas):
        make(api, "ResourceQuota", f"q{n}", namespace, spec=spec)
    wait_for(lambda: api.get("serviceaccounts", "default", namespace))
    wait_for(lambda: all(quota.status.used for quota in quotas_in(api, namespace)))
    return namespace, msgspec.convert(ranges, list[LimitRange]), quotas_in(api, namespace)


def quotas_in(api, namespace):
    return msgspec.convert(api.list("resourcequotas", namespace), list[ResourceQuota])


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@pytest.mark.parametrize("limits", LIMIT_RANGES.values(), ids=LIMIT_RANGES)
@pytest.mark.soak
def test_a_quota_of_nothing_refuses_with_the_amounts_that_we_work_out(api, classes, limits):
    hard = dict.fromkeys(COMPUTE + OTHERS, "0")
    namespace, ranges, (quota,) = namespace_with(api, limits, [{"hard": hard}])
    compared = []

    @examples(300)
    @given(specs())
    def agrees(spec):
        charge = charge_of(msgspec.convert(spec, ChargedSpec), ranges)
        with pytest.raises(ApiError) as refused:
            make(api, "Pod", "p", namespace, spec=spec)
        message = refused.value.status["message"]
        if "aggregate container requests" in message:
            return  # the server's own defaults have made the pod invalid, so it has no charge
        assert refused.value.code == 403, message
        assert charge.must_specify(quota) == ("must specify" in message)
        if not charge.must_specify(quota):
            told = {s.resource: s.requested * 1000 for s in parse_refusal(message).shortfalls}
            assert charge.against(quota) == told
            compared.append(spec)

    agrees()
    print(f"{len(compared)} pods were compared amount by amount")
    assert len(compared) > 50


@pytest.mark.soak
def test_each_of_many_scoped_quotas_counts_the_pods_that_we_expect(api, classes):
    specs_of_quotas = [{"hard": {"pods": "1000"}, **scope} for scope in SCOPES]
    namespace, _, quotas = namespace_with(api, [], specs_of_quotas)
    expected = {quota.metadata.name: 0 for quota in quotas}

    def counted():
        return {
            q.metadata.name: amounts_of(q.status.used)["pods"] for q in quotas_in(api, namespace)
        }

    @examples(120)
    @given(specs())
    def agrees(spec):
        stored = make(api, "Pod", f"p{secrets.token_hex(5)}", namespace, spec=spec)
        charge = charge_of(msgspec.convert(spec, ChargedSpec))
        assert charge_of(msgspec.convert(stored["spec"], ChargedSpec)).amounts == charge.amounts
        for quota in quotas:
            expected[quota.metadata.name] += charge.against(quota).get("pods", 0)
        wait_for(lambda: counted() == expected, 10, what=lambda: f"{counted()} to be {expected}")

    agrees()
    assert all(expected.values())
    api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods")


def test_an_init_container_runs_beside_only_the_sidecars_before_it():
    def cpu(amount, **more):
        return {"resources": {"requests": {"cpu": amount}}, **more}

    inits = [cpu("2100m"), cpu("500m", restartPolicy="Always"), cpu("2")]
    spec = {"containers": [cpu("1")], "initContainers": inits, "overhead": {"cpu": "50m"}}
    assert dict(charge_of(msgspec.convert(spec, ChargedSpec)).amounts)["requests.cpu"] == 2550
