"""`bide manifests` and kubectl as a user runs them, and a reader of what is scraped."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bide.sandbox.programs import install
from tests.serving import BIDE

CHART = Path(__file__).parents[2] / "charts/bide"


def helm():
    return install("kubernetes-helm==4.2.0") / "helm"


def bide(*argv):
    return subprocess.run([*BIDE, *map(str, argv)], capture_output=True, text=True, timeout=240)


def printed(*flags):
    done = bide("manifests", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(text, *kinds):
    return [each for each in yaml.safe_load_all(text) if not kinds or each["kind"] in kinds]


def kubectl(cluster, *argv, text):
    """A warning, as from Pod Security, is a failure."""
    argv = [cluster.bin / "kubectl", f"--kubeconfig={cluster.kubeconfig}", *argv, "-f", "-"]
    argv += ["--warnings-as-errors", f"--cache-dir={cluster.kubeconfig.with_name('kubectl-cache')}"]
    done = subprocess.run(argv, input=text, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def promtool(*argv, text=None):
    """Without the program, this skips what is left of the test."""
    if not shutil.which("promtool"):
        pytest.skip("promtool, from Debian's package prometheus, must be on PATH")
    done = subprocess.run(["promtool", *argv], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def as_account(sandbox, api, home, folder):
    """A kubeconfig for the service account that the manifests made."""
    path = f"/api/v1/namespaces/{home}/serviceaccounts/bide/token"
    config = json.loads(sandbox.kubeconfig.read_bytes())
    token = api.request("POST", path, json={}).json()["status"]["token"]
    config["users"][0]["user"] = {"token": token}
    (file := folder / f"kubeconfig-{home}").write_text(json.dumps(config))
    return file


def label(api, namespace, mode):
    """Give the namespace this `bide/mode`, or with None take the label away."""
    api.patch("namespaces", namespace, None, {"metadata": {"labels": {"bide/mode": mode}}})


def total(scraped, name, **labels):
    """The sum of the samples that have these labels."""
    samples = [s for family in text_string_to_metric_families(scraped) for s in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
