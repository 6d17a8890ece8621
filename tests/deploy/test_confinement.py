"""What the real API server lets the account of `bide manifests -A` do, asked with its own token."""

import json
from contextlib import contextmanager

import pytest

from bide.kube import api_path, core_path
from tests.deploy.helpers import label, objects, printed
from tests.lab.api import Api, ApiError
from tests.lab.waiting import wait_for
from tests.stage import Stage

RBAC = "rbac.authorization.k8s.io"
WEBHOOKS = "validatingwebhookconfigurations"
ALLOWED, BY_POLICY, BY_ROLES = "allowed", "refused by the policy", "refused by the roles"
LEASES = ("bide-watcher", "bide-runner", "bide-gate-line")
CHANGE = {"metadata": {"annotations": {"a": "b"}}}
POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "i"}]}
# With no node, so that a call which is let through to the kubelet goes nowhere.
UNBOUND = POD | {"schedulerName": "none"}
IN_PROTECT = {
    "create event",
    *("create pod", "patch pod", "patch pod status", "delete pod"),
    *("create configmap", "patch configmap", "delete job"),
    *(f"{verb} lease {name}" for verb in ("create", "patch") for name in LEASES),
}


class Account:
    """bide's account. Its writes are dry runs, which pass through all of admission."""

    def __init__(self, sandbox, installed):
        config = json.loads(installed.kubeconfig.read_bytes())
        server, user = config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]
        self.api = Api(server, user["token"], sandbox.kubeconfig.with_name("tls.crt"))
        self.home = installed.home
        # The API server reads a new policy and new roles after a moment.
        probe = ("POST", core_path("events", "default"), event_in("default"))
        wait_for(lambda: self.tries(*probe) == BY_POLICY, interval=0.1)

    def tries(self, method, path, body=None, **query):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        query |= {"dryRun": "All"} if body is not None or method == "DELETE" else {}
        try:
            options = {"json": body, "params": query, "headers": {"Content-Type": kind}}
            self.api.request(method, path, stream=True, **options).close()
        except ApiError as error:
            if error.code == 409:  # the store's answer, so admission let it through
                return ALLOWED
            assert error.code == 403, error
            denied = f"ValidatingAdmissionPolicy 'bide.{self.home}'" in error.status["message"]
            assert "resulted in error" not in error.status["message"], error
            assert denied or '" cannot ' in error.status["message"], error
            return BY_POLICY if denied else BY_ROLES
        return ALLOWED

    def allowed_in(self, namespace):
        return {what for what, call in writes(namespace).items() if self.tries(*call) == ALLOWED}


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


def event_in(namespace):
    return named("new", involvedObject={"kind": "Pod", "name": "p", "namespace": namespace})


def furnish(api, namespace):
    """Make each object that `writes` changes."""
    wait_for(lambda: api.get("serviceaccounts", "default", namespace), interval=0.05)
    for kind, body in (
        ("Pod", named("p", spec=UNBOUND)),
        ("ConfigMap", named("c")),
        ("Secret", named("s")),
        ("Job", named("j", spec={"suspend": True, "template": {"spec": POD}})),
        *(("Lease", named(name)) for name in (*LEASES, "bide-gate", "bide-leader", "other")),
    ):
        api.create({"kind": kind} | body, namespace)
    return namespace


def writes(namespace):
    pod, leases = core_path("pods", namespace, "p"), ("coordination.k8s.io/v1", "leases", namespace)
    debugger = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "i"}]}}
    eviction = named("p", apiVersion="policy/v1", kind="Eviction")
    account = core_path("serviceaccounts", namespace, "default")
    calls = {
        "create event": ("POST", core_path("events", namespace), event_in(namespace)),
        "create pod": ("POST", core_path("pods", namespace), named("new", spec=UNBOUND)),
        "patch pod": ("PATCH", pod, CHANGE),
        "patch pod status": ("PATCH", f"{pod}/status", {"status": {"message": "m"}}),
        "delete pod": ("DELETE", pod),
        "evict pod": ("POST", f"{pod}/eviction", eviction),
        "debug pod": ("PATCH", f"{pod}/ephemeralcontainers", debugger),
        "exec in pod": ("POST", f"{pod}/exec?command=true&stdout=true"),
        "create configmap": ("POST", core_path("configmaps", namespace), named("new")),
        "patch configmap": ("PATCH", core_path("configmaps", namespace, "c"), CHANGE),
        "delete configmap": ("DELETE", core_path("configmaps", namespace, "c")),
        "create secret": ("POST", core_path("secrets", namespace), named("new")),
        "patch secret": ("PATCH", core_path("secrets", namespace, "s"), CHANGE),
        "create token": ("POST", f"{account}/token", {}),
        "delete job": ("DELETE", api_path("batch/v1", "jobs", namespace, "j")),
        "patch namespace": ("PATCH", core_path("namespaces", None, namespace), CHANGE),
    }
    for name in (*LEASES, "bide-gate", "bide-leader", "other"):
        calls[f"create lease {name}"] = ("POST", api_path(*leases), named(name))
        calls[f"patch lease {name}"] = ("PATCH", api_path(*leases, name), CHANGE)
    return calls


@pytest.fixture
def account(bare_sandbox, install):
    return Account(bare_sandbox, install("-A", "--gate", "--connector"))


@contextmanager
def with_every_role(api, account):
    """Leaves the policy alone to refuse."""
    name = f"all-{account.home}"
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": "bide", "namespace": account.home}]
    api.create(named(name, kind="ClusterRoleBinding", roleRef=role, subjects=subjects))
    try:
        wait_for(lambda: account.tries("GET", "/api/v1/nodes") == ALLOWED, interval=0.05)
        yield
    finally:
        api.delete("clusterrolebindings", name)


def test_what_it_may_write_follows_the_label(api, stage, account):
    furnish(api, stage.name)
    assert account.allowed_in(stage.name) == set()

    for mode, expected in (
        ("protect", IN_PROTECT),
        ("observe", {"create event"}),
        ("protect", IN_PROTECT),
        ("Protect", set()),
        ("observe", {"create event"}),
        (None, set()),
    ):
        label(api, stage.name, mode)
        wait_for(lambda: account.allowed_in(stage.name) == expected, 30, what=mode)  # noqa: B023


def test_the_policy_alone_refuses_all_else_and_hinders_nobody_else(api, account):
    spaces = {mode: furnish(api, Stage(api).name) for mode in ("protect", "observe", None)}
    for mode, namespace in spaces.items():
        label(api, namespace, mode)
    furnish(api, account.home)

    with with_every_role(api, account):
        wait_for(lambda: account.allowed_in(spaces["observe"]) == {"create event"}, 30)
        assert account.allowed_in(spaces["protect"]) == IN_PROTECT
        assert {account.tries(*call) for call in writes(spaces[None]).values()} == {BY_POLICY}
        leading = {"create lease bide-leader", "patch lease bide-leader"}
        assert account.allowed_in(account.home) == leading
        assert account.tries("PATCH", "/api/v1/nodes/node1", CHANGE) == BY_POLICY
        assert account.tries("POST", "/api/v1/namespaces", named("new")) == BY_POLICY
    assert api.patch("pods", "p", spaces[None], CHANGE)["metadata"]["annotations"] == {"a": "b"}


def test_it_reads_no_secret_but_its_own(api, stage, account):
    label(api, stage.name, "protect")
    for namespace in (stage.name, account.home):
        api.create(named("s", kind="Secret"), namespace)
    api.create(named("bide-gate-tls", kind="Secret"), stage.name)
    own = core_path("secrets", account.home, "bide-gate-tls")

    assert (account.tries("GET", own), account.tries("PATCH", own, CHANGE)) == (ALLOWED, ALLOWED)
    for namespace, name in ((stage.name, "s"), (stage.name, "bide-gate-tls"), (account.home, "s")):
        assert account.tries("GET", core_path("secrets", namespace, name)) == BY_ROLES
    for namespace in (None, stage.name, account.home):
        for query in ({}, {"watch": "true"}, {"fieldSelector": "metadata.name=bide-gate-tls"}):
            assert account.tries("GET", core_path("secrets", namespace), **query) == BY_ROLES


def test_its_webhook_can_be_shown_only_the_new_pods_of_labelled_namespaces(account):
    path = api_path("admissionregistration.k8s.io/v1", WEBHOOKS, None, f"bide-gate.{account.home}")
    service = {"namespace": account.home, "name": "bide-gate"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    rule["operations"] = ["CREATE"]
    served = {"key": "bide/mode", "operator": "In", "values": ["observe", "protect"]}
    webhook = {
        "name": "gate.bide.internal",
        "clientConfig": {"service": service},
        "rules": [rule],
        "namespaceSelector": {"matchExpressions": [served]},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    assert account.tries("PATCH", path, {"webhooks": [webhook]}) == ALLOWED
    for wider in (
        {"rules": [rule, rule | {"resources": ["secrets"]}]},
        {"rules": [rule | {"resources": ["*"]}]},
        {"rules": [rule | {"operations": ["*"]}]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchExpressions": [served | {"operator": "NotIn"}]}},
        {"failurePolicy": "Fail"},
        {"clientConfig": {"service": service | {"namespace": "default"}}},
        {"clientConfig": {"url": "https://gate.invalid/"}},
    ):
        second = webhook | {"name": "second.bide.internal"} | wider
        assert account.tries("PATCH", path, {"webhooks": [webhook, second]}) == BY_POLICY, wider


def test_an_observer_writes_only_events_even_where_the_label_says_protect(
    bare_sandbox, api, stage, install
):
    label(api, furnish(api, stage.name), "protect")
    account = Account(bare_sandbox, install("-A", "--observe"))

    with with_every_role(api, account):
        assert account.allowed_in(stage.name) == {"create event"}
        assert account.allowed_in(furnish(api, account.home)) == set()


@pytest.mark.soak
def test_the_policy_comes_before_the_roles_and_two_installations_share_no_object():
    one, other = (
        objects(printed("-A", "--gate", "--connector", f"--bide-namespace={home}")) for home in "ab"
    )
    kinds = [each["kind"] for each in one]

    def names(found):
        return {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in found}

    policy = kinds.index("ValidatingAdmissionPolicy")
    assert policy < kinds.index("ValidatingAdmissionPolicyBinding") < kinds.index("ClusterRole")
    assert one[policy]["spec"]["failurePolicy"] == "Fail"
    assert len(names(one) | names(other)) == len(one) + len(other)
