"""Short ways to run a check, and to see the pods that it would try."""

import argparse
import json
import subprocess
import textwrap

import yaml

from bide.check.inputs import Inputs
from bide.check.modules import Importer
from bide.check.report import Place
from bide.plugins import installed_plugins
from tests.serving import BIDE

RETRIED = {"retryStrategy": {"limit": 2, "retryPolicy": "Always"}}


def bide_check(*arguments, **options):
    argv = [*BIDE, "check", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, check=False, **options)


def save(folder, *documents, name="workflow.yaml"):
    path = folder / name
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(documents)), sort_keys=False))
    return path


def module(folder, source, name="flow.py"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


def line_at(place):
    with open(place.file) as file:  # noqa: PTH123
        return file.read().splitlines()[place.line - 1].strip()


def found(report):
    return [(each.code, each.step) for each in report.findings]


def notes(report):
    return "\n".join(f"{n.step}: {n.message}" for each in report.workflows for n in each.notes)


def states(report):
    return {each.step: each.state for each in report.steps}


def costs(report):
    budgets = [budget for workflow in report.workflows for budget in workflow.parallelism]
    return {node.step: node.slots for budget in budgets for node in budget.nodes}


def planned_pods(source, *flags):
    """By the names of their steps."""
    parser = argparse.ArgumentParser()
    installed_plugins().hook.bide_check_options(parser=parser)
    args = parser.parse_args(list(map(str, flags)), argparse.Namespace(namespace=None))
    readers = installed_plugins().hook.bide_check_reader(args=args)
    with Importer() as importer:
        inputs = Inputs(readers, importer, lenient=False)
        inputs.read(source, Place("test"))
    assert inputs.errors == []
    return {pod.step.name: pod for each in readers for plan in each.plans() for pod in plan.pods}


def create(api, namespace, kind, name, version="v1", **fields):
    return api.create(
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}, namespace
    )


def sized(name, requests=None, limits=None, **fields):
    """An Argo template whose main container has these resources and fields."""
    resources = {"requests": requests or {}, "limits": limits or {}}
    container = {"image": "busybox", "command": ["true"], "resources": resources, **fields}
    return {"name": name, "container": container}


def claim(name, size="1Gi", **spec):
    """The template of a volume claim."""
    basics = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"metadata": {"name": name}, "spec": basics | spec}
