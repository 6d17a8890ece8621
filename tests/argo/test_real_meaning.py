"""The same phases and outputs before and after hardening, on the real controller."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.argo.helpers import FOLDERS, hardened, squeezed
from tests.argo.loop_cases import CASES
from tests.argo.runs import Pairs, selected, with_images
from tests.lab.images import BUSYBOX, image_root, place

# Argo's own, chosen for loops, outputs, retries and exit handlers. None calls another host.
EXAMPLES = [
    "loops",
    "output-parameter",
    "exit-handlers",
    "retry-on-error",
    "pod-spec-from-previous-step",
    "parameter-aggregation-dag",
    "scripts-python",
    "coinflip",
    "conditional-parameters",
    "dag-conditional-parameters",
    "retry-conditional",
    "retry-script",
    "retry-container",
    "retry-backoff",
    "retry-with-steps",
    "exit-handler-with-param",
    "container-set-template/outputs-result-workflow",
    "loops-arbitrary-sequential-steps",
    "template-defaults",
    "artifact-path-placeholders",
    "artifact-passing",
    "artifact-disable-archive",
    "conditional-artifacts",
    "dag-conditional-artifacts",
    "exit-handler-with-artifacts",
    "artifact-passing-subpath",
    "loops-dag",
    "template-on-exit",
    "exit-handler-step-level",
    "nested-workflow",
    "global-outputs",
]
MEANT_TO_FAIL = (
    "retry-conditional",
    "exit-handlers",
    "retry-on-error",
    "loops-arbitrary-sequential-steps",
)


@pytest.fixture(scope="module")
def quick_argo(argo):
    argo.restart(env={"DEFAULT_REQUEUE_TIME": "2s"})
    yield argo
    argo.restart()


@pytest.fixture(scope="module")
def loops(quick_argo, request):
    names = selected(request, test_a_moved_loop_means_what_it_meant, "name")
    return Pairs(quick_argo, {name: with_images(CASES[name][1]) for name in names})


@pytest.mark.parametrize("name", CASES)
def test_a_moved_loop_means_what_it_meant(loops, name):
    assert "counts as 1" in hardened(CASES[name][1])[1]
    before, after = loops.outcomes(name)
    assert before["phase"] == CASES[name][0]
    assert before["pods"]
    assert after == before


def push_python(lab):
    """This Python with little of its library. The examples toss coins, so it is seeded."""
    with image_root() as root:
        stdlib, python = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
        code = "import json, random, time, sys\n"
        code += "print(*(getattr(each, '__file__', '') for each in list(sys.modules.values())))"
        loaded = subprocess.check_output([python, "-I", "-S", "-c", code], text=True).split()
        files = [Path(each) for each in loaded if each.startswith(str(stdlib))]
        for file in {*files, *stdlib.glob("encodings/[au_]*.py"), stdlib / "os.py"}:
            place(file, root / "usr/lib" / stdlib.name / file.relative_to(stdlib))
        binaries = [python, *(file for file in files if file.suffix == ".so")]
        linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            place(library, root / library[1:])
        place(python, root / "usr/bin/python")
        seed = "import random; random.seed(1)"
        (root / "usr/lib" / stdlib.name / "sitecustomize.py").write_text(seed)
        return lab.push_image("python:1", root, env={"PYTHONHOME": "/usr"})


def find_example(name):
    return next((path for folder in FOLDERS if (path := folder / f"{name}.yaml").exists()), None)


@pytest.fixture(scope="module")
def examples(quick_argo, lab, request):
    python = push_python(lab)
    manifests = {}
    for name in selected(request, test_an_example_of_argos_means_what_it_meant, "name"):
        if path := find_example(name):
            text = path.read_text()
            manifest = yaml.safe_load(squeezed(text) if "  with" in text else text)
            manifests[name] = with_images(manifest, lambda i: python if "python" in i else BUSYBOX)
    return Pairs(quick_argo, manifests)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.skipif(
    not find_example(EXAMPLES[0]), reason="BIDE_ARGO_CORPUS does not name Argo's examples folder"
)
def test_an_example_of_argos_means_what_it_meant(examples, name):
    before, after = examples.outcomes(name)
    print(f"{name}: {before['phase']}, {sum(before['pods'].values())} pods")
    assert before["phase"] == ("Failed" if name in MEANT_TO_FAIL else "Succeeded")
    assert before["pods"]
    assert after == before
