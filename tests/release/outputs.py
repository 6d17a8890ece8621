"""What the commands write for programs to read, and the fields that it has."""

import json
import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.builders import IMAGE, not_found, waiting
from tests.deploy.test_telemetry import get, serving
from tests.lab.waiting import wait_for
from tests.serving import BIDE, free_port

FROZEN = Path(__file__).with_name("frozen")
_MAP = """\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: map}
spec:
  entrypoint: main
  parallelism: 2
  templates:
    - name: main
      steps:
        - - {name: items, template: work, withSequence: {count: "9"}}
          - {name: large, template: large}
          - {name: other, templateRef: {name: absent, template: work}}
    - name: work
      retryStrategy: {limit: "0"}
      container: {image: busybox, command: [echo], resources: {requests: {cpu: 500m}}}
    - name: large
      container: {image: busybox, command: [echo], resources: {requests: {cpu: "9"}}}
"""


def frozen(name):
    return json.loads((FROZEN / name).read_text())


def bide(*words, text="", env=None):
    return subprocess.run([*BIDE, *words], input=text, capture_output=True, text=True, env=env)


def gather(sandbox, stage, log):
    """The output of each command about a namespace with a waiting pod and an ended one."""

    def ask(*words, text=""):
        return bide(*words, "-n", stage.name, "-o", "json", text=text, env=sandbox.environ).stdout

    flags = ["--log-format=json", "--set=fail_grace=1s", "--gate", f"--gate-port={free_port()}"]
    with serving(sandbox.kubeconfig, stage.name, log, *flags) as port:
        wait_for(lambda: get(port, "/readyz"))
        stage.pod("slow", waiting("ErrImagePull", "pull QPS exceeded"))
        stage.pod("typo", waiting("ErrImagePull", not_found(IMAGE)))
        stage.event("BideWait", "slow")
        stage.event("BideEnded", "typo")
        scraped = get(port, "/metrics").text
        why = json.loads(ask("why"))
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"requests.cpu": "2"}}}
    stage.api.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota}, stage.name)
    wait_for(lambda: stage.api.get("resourcequotas", "team", stage.name)["status"].get("used"))
    return {
        "explain": [json.loads(line) for line in ask("explain").splitlines()],
        "why": why,
        "check": json.loads(ask("check", "-", text=_MAP)),
        "logs": [json.loads(line) for line in log.read_text().splitlines()],
        "metrics": {
            f"{family.type} {sample.name}": dict.fromkeys(sample.labels, "")
            for family in text_string_to_metric_families(scraped)
            for sample in family.samples
            if sample.name.startswith("bide_")
        },
    }


def fields(value, path=""):
    """The path of each field, and the type of each that is not null."""
    yield path
    if isinstance(value, dict) and not path.endswith("_by_cause"):
        for name, each in value.items():
            yield from fields(each, f"{path}.{name}")
    elif isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")
    if value is not None:
        yield f"{path}: {re.sub('int|float', 'number', type(value).__name__)}"
