"""The pods that a check tries are the ones that the engines' own controllers create."""

import json
from pathlib import Path

import msgspec
import pytest

from bide.capacity.charge import ChargedSpec, charge_of
from bide.check import check
from bide.check.needs import needs_of
from tests.argo.helpers import call, dag, workflow
from tests.check.helpers import create, planned_pods, save, sized
from tests.lab.flyte_backend import configuration, merged
from tests.quotas import set_quota

POD_FIELDS = (
    *("serviceAccountName", "securityContext", "nodeSelector", "tolerations", "affinity"),
    *("priorityClassName", "schedulerName", "restartPolicy", "imagePullSecrets", "resources"),
    *("hostNetwork", "hostAliases", "terminationGracePeriodSeconds"),
)
# No node has this label, so the pods are created and never run.
NOWHERE = {"pool": "none"}


def seen_by_admission(pod):
    spec = pod["spec"]
    primary = pod["metadata"].get("annotations", {}).get("primary_container_name")
    containers = {
        (field, "primary" if each["name"] == primary else each["name"]): (
            each["resources"],
            each.get("securityContext"),
            each.get("envFrom"),
        )
        for field in ("initContainers", "containers")
        for each in spec.get(field, ())
    }
    return {
        **{field: spec.get(field) or None for field in POD_FIELDS},
        "containers": containers,
        "charge": charge_of(msgspec.convert(spec, ChargedSpec)),
        "needs": set(needs_of(pod)),
        "sources": sorted(set().union(*spec.get("volumes", ())) - {"emptyDir", "name"}),
        "team": pod["metadata"].get("labels", {}).get("team"),
    }


def admitted(lab, namespace, manifest):
    body = {**manifest, "metadata": {**manifest["metadata"], "generateName": "planned-"}}
    path = f"/api/v1/namespaces/{namespace}/pods"
    return lab.api.request("POST", path, json=body, params={"dryRun": "All"}).json()


def argo_cases():
    mount = [{"name": "keys", "mountPath": "/keys"}, {"name": "work", "mountPath": "/work"}]
    patch = """
        terminationGracePeriodSeconds: 7
        containers:
          - {name: main, resources: {limits: {cpu: "{{inputs.parameters.cpu}}"}}}
          - {name: wait, resources: {requests: {memory: "{{workflow.parameters.memory}}"}}}
        initContainers:
          - {name: init, securityContext: {runAsUser: 5}}
    """
    config_map = "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: made-}}"
    members = [sized(n, {"cpu": "40m"})["container"] | {"name": n} for n in ("main", "other")]
    templates = [
        sized("plain"),
        sized("mounts", {"cpu": "100m"}, volumeMounts=mount, envFrom=[{"secretRef": {"name": "e"}}])
        | {"serviceAccountName": "runner", "metadata": {"labels": {"team": "own"}}},
        sized("patched", {"cpu": "50m"})
        | {"podSpecPatch": patch, "inputs": {"parameters": [{"name": "cpu"}]}},
        sized("sidecars", limits={"memory": "64Mi"})
        | {
            "sidecars": [sized("", {"cpu": "20m"})["container"] | {"name": "proxy"}],
            "initContainers": [sized("", {"cpu": "700m"})["container"] | {"name": "prepare"}],
            "activeDeadlineSeconds": 600,
            "securityContext": {"runAsUser": 2000},
        },
        {"name": "script", "script": {"image": "busybox", "command": ["sh"], "source": "true"}},
        {"name": "set", "containerSet": {"containers": members}},
        {"name": "resource", "resource": {"action": "create", "manifest": config_map}},
    ]
    tasks = [call(t["name"], args={"cpu": "300m"} if "inputs" in t else None) for t in templates]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return workflow(
        dag("all", *tasks, tolerations=[{"key": "spot", "operator": "Exists"}]),
        *templates,
        name="cases",
        nodeSelector=NOWHERE,
        securityContext={"runAsUser": 1000},
        imagePullSecrets=[{"name": "registry"}],
        podMetadata={"labels": {"team": "all"}},
        arguments={"parameters": [{"name": "memory", "value": "96Mi"}]},
        volumeClaimTemplates=[{"metadata": {"name": "work"}, "spec": claim}],
        volumes=[
            {"name": "keys", "secret": {"secretName": "keys"}},
            {"name": "unused", "hostPath": {"path": "/"}},
        ],
        templateDefaults={"container": {"securityContext": {"readOnlyRootFilesystem": True}}},
    )


CONTROLLER = {
    "executor": {"resources": {"requests": {"cpu": "15m", "memory": "32Mi"}}},
    "mainContainer": {"resources": {"requests": {"memory": "48Mi"}}},
    "workflowDefaults": {
        "spec": {"podSpecPatch": "hostAliases: [{ip: 192.0.2.1, hostnames: [a]}]"}
    },
}


@pytest.mark.parametrize("config", [{}, CONTROLLER], ids=["defaults", "configured"])
def test_argo_creates_the_pods_that_were_planned(argo, lab, config, tmp_path):
    manifest, namespace = argo_cases(), argo.namespace()
    create(lab.api, namespace, "ServiceAccount", "runner")
    flags = ["--argo-config", save(tmp_path, config, name="controller.yaml")] if config else []
    planned = planned_pods(save(tmp_path, manifest), *flags)
    if config:
        argo.restart(config=config)
    try:
        name = argo.submit(namespace, manifest)
        lab.wait_for(
            lambda: len(argo.pods(namespace, name)) == 7,
            what=lambda: json.dumps(argo.get(namespace, name)["status"]),
        )
    finally:
        if config:
            argo.restart()

    for pod in argo.pods(namespace, name):
        step = pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"].rpartition(".")[2]
        ours = admitted(lab, namespace, planned.pop(step).manifest)
        assert seen_by_admission(ours) == seen_by_admission(pod), step
    assert planned == {}
    lab.api.delete("workflows", name, namespace)


def test_argo_is_refused_in_the_words_that_the_check_foretold(argo, lab, tmp_path):
    namespace, manifest = argo.namespace(), workflow(sized("main", {"cpu": "100m"}))
    set_quota(lab.api, namespace, {"requests.cpu": "1"})
    words = "must specify requests.cpu for: init,wait"

    report = check(save(tmp_path, manifest), namespace=namespace, kubeconfig=lab.kubeconfig)

    assert [words in each.message for each in report.findings if each.code == "spec-refused"] == [
        True
    ]
    assert words in argo.wait(namespace, argo.submit(namespace, manifest))["status"]["message"]


def test_flyte_creates_the_pods_that_were_planned(flyte, lab, tmp_path):
    file, namespace = Path(__file__).with_name("flyte_pods.py"), flyte.namespace()
    k8s = {
        "default-node-selector": NOWHERE,
        "default-tolerations": [{"key": "spot", "operator": "Exists"}],
        "default-pod-security-context": {"runAsUser": 1000},
        "default-security-context": {"allowPrivilegeEscalation": False},
        "default-labels": {"team": "all"},
        "default-env-from-secrets": ["storage"],
    }
    config = {"plugins": {"k8s": k8s}}
    base = {
        "spec": {
            "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}],
            "containers": [{"name": "default", "image": "x", "securityContext": {"runAsUser": 7}}],
        }
    }
    create(lab.api, namespace, "ServiceAccount", "runner")
    base = create(lab.api, namespace, "PodTemplate", "house", template=base)["template"]
    backend = save(tmp_path, merged(configuration(lab.kubeconfig, "flyte"), config))
    planned = planned_pods(file, "--flyte-config", backend)

    with flyte.configured(config):
        execution = flyte.run(file, "everything", namespace=namespace)
        lab.wait_for(lambda: len(execution.pods()) == 7 or execution.error(), 240, interval=1)
        assert not execution.error()
        pods = execution.pods()
        execution.abort()

    real, ours = {}, {}
    for pod in pods:
        step = next(each["args"][-1] for each in pod["spec"]["containers"] if each.get("args"))
        real[step] = seen_by_admission(pod)
    for step, pod in planned.items():
        manifest = pod.base[1](base) if pod.base else pod.manifest
        ours[step] = seen_by_admission(admitted(lab, namespace, manifest))
    assert ours == real
