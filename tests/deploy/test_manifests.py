"""What `bide manifests` prints, and what the real API server makes of it."""

import re
from pathlib import Path

import pytest

from bide.verdicts.policy import Policy, SitePolicy
from bide_flyte.backend import Backend, read_backend
from bide_flyte.connector_service.defaults import read_defaults
from tests.conftest import api_of
from tests.deploy.helpers import bide, kubectl, objects, printed
from tests.lab.waiting import wait_for

ROOT = Path(__file__).parents[2]
POLICY = 'pull_grace = "1h"\nresubmits = 3\n\n[caps]\nquota_wait = "2h"\n'


def pod_of(text):
    [deployment] = objects(text, "Deployment")
    return deployment["spec"]["template"]


def grants(text):
    return {
        (role["metadata"].get("namespace"), resource, verb)
        for role in objects(text, "Role", "ClusterRole")
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.soak
def test_all_of_it_applies_and_its_pods_pass_restricted_and_land_on_two_nodes(sandbox):
    api = api_of(sandbox)
    text = printed("-n", "default", "--gate", "--connector", "--set=pull_grace=1h")
    kubectl(sandbox, "apply", "--validate=strict", text=text)

    def nodes():
        return sorted(pod["spec"].get("nodeName", "") for pod in api.list("pods", "bide"))

    try:
        labels = api.get("namespaces", "bide")["metadata"]["labels"]
        assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
        wait_for(lambda: nodes() == ["node1", "node2"])
        budget = ("poddisruptionbudgets", "bide", "bide")
        wait_for(lambda: api.get(*budget)["status"]["expectedPods"] == 2)
    finally:
        kubectl(sandbox, "delete", "--wait=false", text=text)
    assert not api.get("validatingwebhookconfigurations", "bide-gate.bide")


@pytest.mark.soak
def test_each_part_is_optional_and_has_a_role_of_its_own():
    def names(*flags):
        found = objects(printed("-n", "a", *flags), "Role", "ClusterRole", "Service")
        return {f"{each['kind']} {each['metadata']['name']}" for each in found}

    least = names("--no-argo-jobs", "--no-argo-claims")
    assert least == {
        "Role bide-watcher",
        "Role bide-argo-runs",
        "Role bide-flyte-runs",
        "Role bide-flyte2-runs",
        "Service bide-metrics",
    }
    assert names("--connector") - least == {
        "Role bide-argo-jobs",
        "Role bide-argo-claims",
        "Role bide-connector",
        "Role bide-connector-logs",
        "Service bide-connector",
    }
    assert names("--no-argo-jobs", "--no-argo-claims", "--gate") - least == {
        "Role bide-gate",
        "Role bide-gate-line",
        "Role bide-probe",
        "ClusterRole bide-gate.bide",
        "Service bide-gate",
    }


def test_outside_the_served_namespaces_it_may_only_probe_and_touch_two_objects_by_name():
    roles = objects(printed("-n", "a,b", "--gate", "--connector"), "Role", "ClusterRole")
    others = [role for role in roles if role["metadata"].get("namespace") not in ("a", "b")]

    rules = [(role["metadata"].get("namespace"), r) for role in others for r in role["rules"]]
    assert [(place, r.get("resourceNames", r["resources"]), r["verbs"]) for place, r in rules] == [
        ("bide", ["bide-gate-tls"], ["get", "patch"]),
        (None, ["bide-gate.bide"], ["patch"]),
        ("bide", ["leases"], ["create"]),
    ]


@pytest.mark.parametrize(("where", "place"), [("-na", "a"), ("-A", None)])
@pytest.mark.soak
def test_an_observer_may_write_only_events(where, place):
    granted = grants(printed(where, "--observe"))

    assert {each for each in granted if each[2] not in ("get", "list", "watch")} == {
        (place, "events", "create")
    }


def test_each_port_admits_only_its_own_callers():
    flags = ["--gate", "--gate-from=192.0.2.0/28", "--metrics-from=monitoring", "--connector"]
    text = printed("-n", "a", *flags, "--propeller-namespace=ml", "--propeller-label=app=prop")
    [policy] = objects(text, "NetworkPolicy")
    ours = {"matchLabels": pod_of(text)["metadata"]["labels"]}

    def within(namespace):
        return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}

    assert policy["spec"]["podSelector"] == ours
    assert {rule["ports"][0]["port"]: rule["from"] for rule in policy["spec"]["ingress"]} == {
        9090: [within("monitoring")],
        8443: [{"ipBlock": {"cidr": "192.0.2.0/28"}}, {"podSelector": ours}],
        8000: [within("ml") | {"podSelector": {"matchLabels": {"app": "prop"}}}],
    }


def test_the_connector_is_closed_to_all_but_propeller_by_default():
    [policy] = objects(printed("-n", "a", "--connector"), "NetworkPolicy")
    [peer] = policy["spec"]["ingress"][-1]["from"]

    assert peer["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "flyte"}
    assert "flytepropeller" in peer["podSelector"]["matchExpressions"][0]["values"]


@pytest.mark.soak
def test_a_namespace_of_the_users_is_neither_labelled_nor_deleted():
    text = printed("-n", "a", "--bide-namespace=123")

    assert not objects(text, "Namespace")
    assert objects(text, "Deployment")[0]["metadata"]["namespace"] == "123"


@pytest.mark.soak
def test_the_policy_reaches_the_pod_however_it_is_saved_and_a_change_replaces_the_pods(tmp_path):
    def with_policy(content, *flags):
        (file := tmp_path / "policy.toml").write_bytes(content)
        return printed("-n", "a", f"--policy={file}", *flags)

    clean, changed = with_policy(POLICY.encode()), with_policy(POLICY.encode(), "--set=resubmits=4")
    stored = objects(changed, "ConfigMap")[0]["data"]["policy.toml"]

    assert with_policy(POLICY.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    assert SitePolicy.from_toml(stored) == SitePolicy(
        Policy(pull_grace="1h", resubmits=4), Policy(quota_wait="2h")
    )
    assert pod_of(clean)["metadata"] != pod_of(changed)["metadata"]


@pytest.mark.soak
def test_of_flytes_configuration_only_what_bide_reads_is_copied(tmp_path):
    (file := tmp_path / "flyte.yaml").write_text(
        "database: {postgres: {password: sesame}}\n"
        "propeller: {node-config: {ignore-retry-cause: true}}\n"
        "plugins: {k8s: {image-pull-backoff-grace-period: 90m, default-labels: [{Site: é}]}}\n"
    )
    text = printed("-n", "a", f"--flyte-config={file}")
    (copy := tmp_path / "copy.yaml").write_text(objects(text, "ConfigMap")[0]["data"]["flyte.yaml"])

    assert "sesame" not in text
    assert read_backend([copy]) == Backend(5400, ignore_retry_cause=True)
    assert read_defaults([copy]) == read_defaults([file])


def test_a_users_text_is_not_expanded_by_the_kubelet():
    text = printed("-n", "a", "--connector", "--connector-logs=https://logs.example/$(POD_IP)")
    [container] = pod_of(text)["spec"]["containers"]

    assert "--connector-logs=https://logs.example/$$(POD_IP)" in container["args"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--observe", "--connector"], "drop --observe or --connector"),
        (["-n", "bide"], "with --bide-namespace"),
        (["--bide-namespace=A"], "is not a namespace's name"),
        (["--image=https://example.com/bide"], "is no image"),
        (["--memory=512m"], "less than the 128Mi"),
        (["--replicas=0"], "1 or more"),
        (["--gate-from=192.0.2.0/28"], "needs --gate"),
        (["--propeller-namespace=ml"], "need --connector"),
        (["--connector", "--propeller-label=app"], "write KEY=VALUE"),
        (["--set=pull_grace=soon"], "is not a duration"),
        (["--flyte-config=absent.yaml"], "absent.yaml: No such file"),
    ],
)
@pytest.mark.soak
def test_a_wrong_flag_is_named_and_nothing_is_printed(flags, words):
    done = bide("manifests", "-n", "a", *flags)

    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr and "Traceback" not in done.stderr


def test_the_image_names_its_user_by_number_and_is_sent_every_file_that_it_copies():
    recipe = (ROOT / "Dockerfile").read_text()
    copied = {w for line in re.findall(r"^COPY ([^-].*) \S+$", recipe, re.M) for w in line.split()}

    assert re.search(r"^USER [1-9]\d*:\d+$", recipe, re.M), "runAsNonRoot can check no name"
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


def test_a_sites_spot_nodes_and_its_most_memory_reach_the_pod(tmp_path):
    text = 'max_memory = "2G"\n[spot]\nlabels = ["a.io/pool=cheap", "b"]\ntaints = ["c=d", "e"]\n'
    (file := tmp_path / "policy.toml").write_text(text)

    stored = objects(printed("-n", "a", f"--policy={file}"), "ConfigMap")[0]["data"]["policy.toml"]

    assert SitePolicy.from_toml(stored) == SitePolicy.from_toml(text) != SitePolicy()
