"""Dry runs and look-ups, on a real API server."""

import asyncio
import json
import secrets

import pytest

from bide import BideError
from bide.check import check
from bide.kube import Client
from tests.argo.helpers import call, dag, workflow
from tests.check.helpers import (
    RETRIED,
    bide_check,
    claim,
    create,
    found,
    line_at,
    module,
    notes,
    save,
    sized,
)
from tests.lab.waiting import wait_for
from tests.quotas import set_quota

RBAC = "rbac.authorization.k8s.io"
GPU = "nvidia.com/gpu"
EXECUTOR = {"executor": {"resources": {"requests": {"cpu": "50m"}}}}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture
def namespace(api):
    name = f"check-{secrets.token_hex(4)}"
    create(api, None, "Namespace", name)
    wait_for(lambda: api.get("serviceaccounts", "default", name))
    return name


@pytest.fixture
def tried(bare_sandbox, namespace, tmp_path):
    def run(*templates, config=None, **spec):
        return check(
            save(tmp_path, workflow(*templates, **RETRIED, **spec)),
            namespace=namespace,
            kubeconfig=bare_sandbox.kubeconfig,
            argo_config=config and save(tmp_path, config, name="controller.yaml"),
        )

    return run


def occupy(api, namespace, resources):
    container = {"name": "main", "image": "busybox", "resources": resources}
    create(api, namespace, "Pod", "occupant", spec={"containers": [container]})


def over(template, count):
    return dag("main", call("map", template, withSequence={"count": str(count)}))


def test_a_sound_workflow_has_no_findings_and_leaves_no_trace(api, namespace, tried):
    set_quota(api, namespace, {"requests.cpu": "1", "pods": "5"})

    report = tried(sized("work", {"cpu": "950m"}), config=EXECUTOR)

    assert (report.findings, notes(report), report.workflows[0].namespace) == ([], "", namespace)
    assert api.list("pods", namespace) == []
    assert set(api.get("resourcequotas", "team", namespace)["status"]["used"].values()) == {"0"}


def test_the_wait_container_can_be_what_does_not_fit(api, namespace, tried):
    set_quota(api, namespace, {"requests.cpu": "1"})

    [finding] = tried(sized("work", {"cpu": "1"}), config=EXECUTOR).findings

    assert (finding.code, line_at(finding.place)) == ("quota-never-fits", "- name: work")
    assert "requests.cpu=1050m is above the limit of 1" in finding.message


def test_a_paused_quota_is_no_finding_and_hides_none(api, namespace, tried):
    set_quota(api, namespace, {"pods": "0", "requests.cpu": "1"})

    waiting, too_large = (tried(sized("work", {"cpu": n}), config=EXECUTOR) for n in ("1m", "2"))

    assert waiting.findings == []
    assert "quota team is paused, with a limit of 0 on pods" in notes(waiting)
    [finding] = too_large.findings
    assert (finding.code, "pods" in finding.message) == ("quota-never-fits", False)


def test_a_full_quota_is_no_finding_and_the_fit_is_what_the_server_admits(api, namespace, tried):
    set_quota(api, namespace, {"requests.cpu": "2", "pods": "10"})

    def fit():
        report = tried(over("work", 40), sized("work", {"cpu": "400m"}), config=EXECUTOR)
        [fit] = report.workflows[0].fits
        assert (report.findings, fit.step, fit.items) == ([], "main.map", 40)
        return fit.at_once, fit.now, fit.quota, fit.resource

    assert fit() == (4, 4, "team", "requests.cpu")
    occupy(api, namespace, {"requests": {"cpu": "1700m"}})
    assert fit() == (4, 0, "team", "requests.cpu")


def test_the_fit_counts_a_limit_ranges_defaults_and_only_quotas_in_scope(api, namespace, tried):
    limit = {"type": "Container", "defaultRequest": {"memory": "256Mi"}}
    create(api, namespace, "LimitRange", "sizes", spec={"limits": [limit]})
    assert tried(over("work", 9), sized("work")).workflows[0].fits[0].at_once is None
    set_quota(api, namespace, {"requests.memory": "3Gi"})
    set_quota(api, namespace, {"pods": "2"}, "timed", scopes=["Terminating"])

    [plain] = tried(over("work", 9), sized("work")).workflows[0].fits
    [timed] = tried(over("work", 9), sized("work"), activeDeadlineSeconds=60).workflows[0].fits

    assert (plain.at_once, plain.quota, timed.at_once, timed.quota) == (6, "team", 2, "timed")


def test_a_quota_that_is_too_small_is_found_behind_one_that_is_full(api, namespace, tried):
    set_quota(api, namespace, {"pods": "1"}, "a-full")
    set_quota(api, namespace, {f"requests.{GPU}": "1"}, "b-small")
    occupy(api, namespace, {})

    for _ in range(5):  # the server names either
        [finding] = tried(sized("work", limits={GPU: "2"})).findings
        assert "quota b-small" in finding.message


def test_each_item_and_the_patch_are_tried(api, namespace, tried):
    limit = {"type": "Container", "max": {"cpu": "2"}}
    create(api, namespace, "LimitRange", "sizes", spec={"limits": [limit]})
    patch = 'containers: [{name: main, resources: {limits: {cpu: "{{inputs.parameters.cpu}}"}}}]'
    work = sized("work") | {"podSpecPatch": patch, "inputs": {"parameters": [{"name": "cpu"}]}}

    def run(**loop):
        return tried(dag("main", call("work", args={"cpu": "{{item}}"}, **loop)), work)

    [finding] = run(withItems=[1, 3]).findings
    assert finding.code == "policy-refused"
    assert "maximum cpu usage per Container is 2, but limit is 3" in finding.message
    unknown = run(withParam="{{tasks.plan.outputs.result}}")
    assert (unknown.findings, unknown.workflows[0].fits) == ([], [])
    assert "only the run will tell" in notes(unknown)


def test_pod_security_sees_argos_own_containers(api, namespace, tried):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch("namespaces", namespace, None, {"metadata": {"labels": labels}})
    work = sized("work", securityContext=RESTRICTED)

    [finding] = wait_for(lambda: tried(work).findings)

    assert finding.code == "policy-refused"
    assert 'violates PodSecurity "restricted:latest"' in finding.message
    assert '"init", "wait"' in finding.message
    assert "--argo-config" in finding.fix
    assert tried(work, config={"executor": {"securityContext": RESTRICTED}}).findings == []


def needy():
    work = sized(
        "work",
        env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}}],
        envFrom=[{"configMapRef": {"name": "settings"}}],
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    return work | {"serviceAccountName": "runner", "volumes": volumes}


def test_all_that_is_missing_is_found_in_one_pass_and_then_mended(api, namespace, tried):
    work = needy()

    report = tried(work | {"priorityClassName": "urgent"})

    assert [(each.code, each.message.rpartition(" no ")[2]) for each in report.findings] == [
        ("reference-missing", "ServiceAccount runner"),
        ("config-missing", "Secret token"),
        ("config-missing", "ConfigMap settings"),
        ("claim-missing", "PersistentVolumeClaim data"),
        ("reference-missing", "PriorityClass with name urgent was found"),
    ]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    create(api, namespace, "ServiceAccount", "runner")
    create(api, namespace, "ConfigMap", "settings")
    create(api, namespace, "PersistentVolumeClaim", "data", spec=claim)
    create(api, namespace, "Secret", "token", stringData={"other": "hunter2"})
    assert [each.message for each in tried(work).findings] == ["Secret token has no key value"]
    api.patch("secrets", "token", namespace, {"stringData": {"value": "hunter2"}})
    assert tried(work).findings == []


def test_what_the_workflow_makes_is_not_missing(tried):
    objects = {
        "Secret": "token",
        "ConfigMap": "set{{workflow.uid}}",
        "ServiceAccount": "runner",
        "PersistentVolumeClaim": "data",
    }
    makers = [
        {"name": f"make{n}", "resource": {"action": "create", "manifest": text}}
        for n, (kind, name) in enumerate(objects.items())
        if (text := f"kind: {kind}\nmetadata:\n  name: {name}")
    ]
    main = dag("main", call("work"), *(call(each["name"]) for each in makers))
    assert tried(main, needy(), *makers).findings == []


def test_what_a_pod_starts_without_is_no_finding(tried):
    work = sized(
        "work",
        envFrom=[{"secretRef": {"name": "extra", "optional": True}}],
        volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}],
    ) | {"volumes": [{"name": "idle", "secret": {"secretName": "unmounted"}}]}

    report = tried(
        work,
        volumeClaimTemplates=[claim("scratch", storageClassName="")],
        imagePullSecrets=[{"name": "registry"}],
    )

    assert report.findings == []
    assert notes(report).endswith("has no Secret registry; the pod starts without it")


def test_the_secrets_of_artifacts_and_the_config_maps_of_parameters(tried):
    s3 = {"key": "a", "accessKeySecret": {"name": "s3", "key": "id"}}
    source = {"configMapKeyRef": {"name": "sizes", "key": "n"}}
    spare = {"configMapKeyRef": {"name": "spare", "key": "n"}, "default": "1"}
    inputs = {
        "artifacts": [{"name": "a", "path": "/a", "s3": s3}],
        "parameters": [{"name": "n", "valueFrom": source}, {"name": "m", "valueFrom": spare}],
    }
    missing = [
        f.message.rpartition(" no ")[2] for f in tried(sized("w") | {"inputs": inputs}).findings
    ]
    assert missing == ["Secret s3", "ConfigMap sizes"]


def test_the_pod_of_a_resource_templates_job_is_tried(api, namespace, tried):
    set_quota(api, namespace, {f"requests.{GPU}": "1"})
    container = sized("", limits={GPU: "4"})["container"] | {"name": "train"}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"template": {"spec": {"containers": [container]}}},
    }

    report = tried({"name": "train", "resource": {"action": "create", "manifest": json.dumps(job)}})

    assert found(report) == [("quota-never-fits", "train (its Job)")]


def test_items_that_differ_only_in_their_arguments_share_one_dry_run(tried, monkeypatch):
    calls, real = [], Client.create
    monkeypatch.setattr(Client, "create", lambda *args: calls.append(args) or real(*args))
    word = "{{inputs.parameters.n}}"
    work = sized("work", args=[word], env=[{"name": "N", "value": word}])
    loop = call("work", args={"n": "{{item}}"}, withItems=list(range(200)))

    report = tried(dag("main", loop), work | {"inputs": {"parameters": [{"name": "n"}]}})

    assert (report.findings, len(calls)) == ([], 1)


def test_a_pod_that_is_not_valid(tried):
    [finding] = tried(sized("work", {"cpu": "2"}, {"cpu": "1"})).findings
    assert finding.code == "spec-refused"
    assert "must be less than or equal to cpu limit" in finding.message


FLYTE = """
    from flytekit import Resources, Secret, task, workflow
    from bide_flyte import Bide, map_task

    @task(task_config=Bide(), requests=Resources(cpu="4", mem="1Gi"))
    def big(): ...

    @task(retries=1, secret_requests=[Secret(group="db", key="password")])
    def item(n: int): ...

    @task(retries=1, pod_template_name="house", requests=Resources(cpu="1m", mem="1Gi"))
    def housed(): ...

    @workflow
    def main(ns: list[int]):
        big(), housed()
        map_task(item)(n=ns)
"""


def test_flytes_default_resources_count_only_once_they_are_known(
    api, bare_sandbox, namespace, tmp_path
):
    pytest.importorskip("flytekit")
    set_quota(api, namespace, {"limits.cpu": "1500m"})
    cluster = {"namespace": namespace, "kubeconfig": bare_sandbox.kubeconfig}
    resources = {"defaults": {"cpu": "500m"}, "limits": {"cpu": "8", "memory": "8Gi"}}
    config = save(tmp_path, {"task_resources": resources})
    file = module(tmp_path, FLYTE)

    guessing = check(file, **cluster)
    template = {
        "spec": {"serviceAccountName": "gone", "containers": [{"name": "default", "image": "x"}]}
    }
    create(api, namespace, "PodTemplate", "house", template=template)
    knowing = check(file, flyte_config=config, **cluster)

    assert (found(guessing), guessing.workflows[0].fits) == ([("quota-never-fits", "big")], [])
    assert "item: in quota team, limits.cpu=2 is above the limit of 1500m" in notes(guessing)
    assert "housed: not tried: its PodTemplate house" in notes(guessing)
    assert "has no Secret db" in notes(guessing)
    assert [each for each in found(knowing) if each[0] != "backend"] == [
        ("quota-never-fits", "big"),
        ("reference-missing", "housed"),
    ]
    assert [(fit.step, fit.at_once) for fit in knowing.workflows[0].fits] == [("main.item", 3)]


def kubeconfig_of(api, sandbox, namespace, rules, folder):
    create(api, namespace, "ServiceAccount", "author")
    create(api, namespace, "Role", "author", f"{RBAC}/v1", rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": "author", "namespace": namespace}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": "author"}
    create(api, namespace, "RoleBinding", "author", f"{RBAC}/v1", roleRef=role, subjects=subjects)
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/author/token"
    config = json.loads(sandbox.kubeconfig.read_bytes())
    config["users"][0]["user"]["token"] = api.request("POST", path, json={}).json()["status"][
        "token"
    ]
    config["contexts"][0]["context"]["namespace"] = namespace
    (file := folder / "kubeconfig").write_text(json.dumps(config))
    return file


def test_a_user_who_may_only_create_pods_is_told_what_was_left_out(
    api, bare_sandbox, namespace, tmp_path
):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]
    kubeconfig = kubeconfig_of(api, bare_sandbox, namespace, rules, tmp_path)

    report = check(workflow(over("work", 3), needy(), **RETRIED), kubeconfig=kubeconfig)

    assert found(report) == [("reference-missing", "work")]
    assert "Secret token was not looked for" in notes(report)
    assert "you may not list quotas" in notes(report)


def test_a_user_who_may_not_is_an_error_beside_the_offline_findings(
    api, bare_sandbox, namespace, tmp_path
):
    kubeconfig = kubeconfig_of(api, bare_sandbox, namespace, [], tmp_path)

    done = bide_check(save(tmp_path, workflow(sized("work"))), "--kubeconfig", kubeconfig)

    assert done.returncode == 2
    assert 'cannot create resource "pods"' in done.stderr
    assert "eviction" in done.stdout


def test_the_cluster_is_asked_only_on_request(api, bare_sandbox, namespace, tmp_path):
    set_quota(api, namespace, {"pods": "3"})
    manifest = workflow(over("work", 8), needy(), **RETRIED)
    manifest["metadata"]["namespace"] = namespace
    file = save(tmp_path, manifest)

    offline = bide_check(file, env=bare_sandbox.environ)
    online = bide_check(file, "--cluster", env=bare_sandbox.environ)

    assert (offline.returncode, online.returncode) == (0, 1)
    assert "main.map: room for 3 of 8 at once, by pods in quota team; for 3 now" in online.stdout


def test_a_namespace_that_does_not_exist_is_an_error(bare_sandbox):
    with pytest.raises(BideError, match="no namespace nowhere"):
        check(workflow(sized("work")), namespace="nowhere", kubeconfig=bare_sandbox.kubeconfig)


def test_it_works_under_a_running_event_loop(tried):
    async def notebook():
        return tried(needy())

    assert len(asyncio.run(notebook()).findings) == 4
