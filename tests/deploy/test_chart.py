"""The Helm chart, as the real Helm renders it, against `bide manifests`."""

import json
import subprocess
import tomllib

import pytest
import yaml

from bide.commands.main import main
from scripts import chart
from tests.deploy.helpers import CHART, helm, objects

POLICY = 'version = 1\npull_grace = "1h"\n[caps]\nversion = 1\nresubmits = 20\n'
EVERYTHING = {
    "image": "registry.example.com/bide:1",
    "imagePullSecrets": ["one", "two"],
    "replicas": 3,
    "memory": "1Gi",
    "logFormat": "text",
    "actionsPerMinute": 2_000_000,
    "finishPreemptions": True,
    "forceDeleteOnDeadNodes": True,
    "policy": POLICY,
    "metricsFrom": "monitoring",
    "gate": True,
    "webhook": {"port": 10250, "from": ["192.0.2.0/28"]},
    "argo": {"configMaps": ["ci/controller"]},
    "flyte": {
        "connector": True,
        "connectorLogs": 'https://logs.example.com/?q="$(pod)": {pod} # x',
        "propellerNamespace": "ml",
        "propellerLabels": {"app": "propeller"},
    },
    "flyte2": {"pullGrace": "10m"},
}
ALL_FLAGS = [
    *("--image=registry.example.com/bide:1", "--image-pull-secret=one", "--image-pull-secret=two"),
    *("--replicas=3", "--memory=1Gi", "--log-format=text", "--actions-per-minute=2000000"),
    *("--finish-preemptions", "--force-delete-on-dead-nodes", "--metrics-from=monitoring"),
    *("--gate", "--mutate", "--webhook-port=10250", "--webhook-from=192.0.2.0/28"),
    *("--argo-config-map=ci/controller", "--connector", "--propeller-namespace=ml"),
    *("--propeller-label=app=propeller", "--policy=policy.toml", "--flyte2-pull-grace=10m"),
    f"--connector-logs={EVERYTHING['flyte']['connectorLogs']}",
]


def rendered(tmp_path, values, home="bide"):
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    argv = [helm(), "template", "bide", CHART, f"--namespace={home}", f"--values={file}"]
    return subprocess.run([*argv, "--kube-version=1.30.0"], capture_output=True, text=True)


def by_name(text):
    found = [each for each in objects(text) if each]
    named = {(x["kind"], x["metadata"].get("namespace"), x["metadata"]["name"]): x for x in found}
    assert len(named) == len(found)
    return named


@pytest.mark.parametrize(
    ("values", "flags", "home"),
    [
        ({}, ["--mutate"], "bide"),
        (EVERYTHING, ALL_FLAGS, "123"),
        ({"mutate": False, "gate": True}, ["--gate"], "true"),
        (
            {"mutate": False, "argo": {"jobs": False, "claims": False}},
            ["--no-argo-jobs", "--no-argo-claims"],
            "ops",
        ),
        ({"flyte": {"connector": True}}, ["--mutate", "--connector", "--flyte-config=f"], "bide"),
    ],
)
def test_it_gives_the_objects_of_bide_manifests(values, flags, home, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "f").write_text("plugins: {k8s: {image-pull-backoff-grace-period: 1h}}")
    assert main(["manifests", "-A", f"--bide-namespace={home}", *flags]) == 0
    wanted = by_name(capsys.readouterr().out)
    if "--flyte-config=f" in flags:
        extract = wanted["ConfigMap", home, "bide"]["data"]["flyte.yaml"]
        values = {"flyte": values["flyte"] | {"config": extract}}

    done = rendered(tmp_path, values, home)
    assert done.returncode == 0, done.stderr
    given = by_name(done.stdout)
    hook = given.pop(("Job", home, "bide-uninstall"), None)

    assert given == wanted
    assert bool(hook) == ("--mutate" in flags)


def test_no_pod_names_a_user_so_that_openshift_can_give_its_own(tmp_path):
    done = rendered(tmp_path, {})
    pods = [
        x["spec"]["template"]["spec"]
        for x in by_name(done.stdout).values()
        if "template" in x.get("spec", ())
    ]

    assert [pod["securityContext"]["runAsNonRoot"] for pod in pods] == [True, True]
    assert not [word for word in ("runAsUser", "runAsGroup", "fsGroup") if word in done.stdout]
    assert "\nUSER 65532:65532\n" in (CHART.parents[1] / "Dockerfile").read_text()


@pytest.mark.parametrize(
    ("values", "named"),
    [({"webhook": {"port": 443}}, "port"), ({"mutat": True}, "mutat"), ({"gate": "no"}, "gate")],
)
def test_a_wrong_value_is_refused_by_name(tmp_path, values, named):
    done = rendered(tmp_path, values)

    assert done.returncode and named in done.stderr


def test_its_roles_and_its_version_are_those_of_the_code():
    project = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]

    assert chart.FILE.read_text() == chart.text(), "run scripts/chart.py"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
