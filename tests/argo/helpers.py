"""Builders for small workflows, and short ways to harden and lint them."""

import copy
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bide import Policy
from bide_argo import harden
from bide_argo.hardening.files import File, harden_files

FOLDERS = [Path(each) for each in os.environ.get("BIDE_ARGO_CORPUS", "").split(os.pathsep) if each]

needs_lint = pytest.mark.skipif(not shutil.which("argo"), reason="Argo's CLI must be on PATH")


def workflow(*templates, kind="Workflow", name="test", **spec):
    spec = {"entrypoint": templates[0]["name"], **spec, "templates": list(templates)}
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return copy.deepcopy(head | {"spec": spec})


def pod(name, script="true", *, takes=(), gives=(), **fields):
    """A template that runs a shell script. It gives output `p` by writing /tmp/p."""
    template = {"name": name, "container": {"image": "busybox", "command": ["sh", "-c", script]}}
    if takes:
        template["inputs"] = {"parameters": [_named(each) for each in takes]}
    if gives:
        outputs = [{"name": each, "valueFrom": {"path": f"/tmp/{each}"}} for each in gives]
        template["outputs"] = {"parameters": outputs}
    return template | fields


def call(name, template=None, args=None, **fields):
    step = {"name": name, "template": template or name}
    if args:
        step["arguments"] = {"parameters": [{"name": k, "value": v} for k, v in args.items()]}
    return step | fields


def dag(name, *tasks, **fields):
    return {"name": name, "dag": {"tasks": list(tasks)}, **fields}


def steps(name, *groups, **fields):
    return {"name": name, "steps": [g if isinstance(g, list) else [g] for g in groups], **fields}


def _named(parameter):
    return {"name": parameter} if isinstance(parameter, str) else parameter


def hardened(manifest, policy=None, **options):
    """The hardened manifest and its notes. A second pass must change nothing."""
    notes = []
    result = harden(manifest, policy, on_note=notes.append, **options)
    assert harden(result, policy, on_note=lambda note: None, **options) == result
    return result, "\n".join(map(str, notes))


def by_name(manifest):
    return {template["name"]: template for template in manifest["spec"]["templates"]}


def harden_texts(texts, policy=None):
    """Harden several files together, given and returned by name."""
    files = [File(name, text.encode()) for name, text in texts.items()]
    harden_files(files, policy or Policy())
    return {file.name: file.text() for file in files}


def harden_text(text, policy=None):
    return harden_texts({"test.yaml": text}, policy)["test.yaml"]


def squeezed(text):
    """The file with a parallelism of 2, and a sibling for every loop, so that each must move."""
    file = File("squeezed", text.encode())
    for manifest in file.manifests:
        if not manifest.templates:
            continue
        manifest.spec["parallelism"] = 2
        for template in manifest.templates:
            groups = template.get("steps") or [template.get("dag", {}).get("tasks")]
            for number, group in enumerate(filter(None, groups)):
                group.append({"name": f"sibling-{number}", "template": "sibling"})
        manifest.templates.append({"name": "sibling", "suspend": {"duration": "0"}})
    return file.text()


def lint(folder: Path, names) -> dict[str, str]:
    """What `argo lint` says against each of these files, which may refer to one another."""
    argv = ["argo", "lint", "--offline", "--output", "simple", "--no-color", *names]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    lines = (re.match(r"(.*?\.(?:ya?ml|json)): (.*)", line) for line in done.stdout.splitlines())
    complaints = {found[1]: found[2] for found in lines if found and found[1] in names}
    if done.returncode and not complaints:
        # It gives up on a file that it cannot load, and does not always say which.
        if len(names) == 1:
            return {names[0]: done.stdout + done.stderr}
        return lint(folder, names[: len(names) // 2]) | lint(folder, names[len(names) // 2 :])
    return complaints
