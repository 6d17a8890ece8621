"""The same phases and outputs before and after hardening, on the real controller."""

import pytest
import yaml

from tests.argo.helpers import FOLDERS, hardened, squeezed
from tests.argo.loop_cases import CASES
from tests.argo.runs import Pairs, selected, with_images
from tests.lab.images import BUSYBOX, image_root
from tests.lab.task_image import PYTHON, push_task_image

# Argo's own, chosen for loops, outputs, retries and exit handlers. None calls another host.
EXAMPLES = [
    "loops",
    "loops-dag",
    "loops-sequence",
    "loops-param-result",
    "loops-arbitrary-sequential-steps",
    "dag-diamond-steps",
    "parameter-aggregation",
    "parameter-aggregation-dag",
    "parameter-aggregation-script",
    "parallelism-limit",
    "output-parameter",
    "global-outputs",
    "nested-workflow",
    "conditional-parameters",
    "dag-conditional-parameters",
    "conditional-artifacts",
    "artifact-passing",
    "artifact-passing-subpath",
    "pod-spec-from-previous-step",
    "scripts-python",
    "coinflip",
    "retry-container",
    "retry-script",
    "retry-conditional",
    "retry-on-error",
    "retry-with-steps",
    "template-defaults",
    "exit-handlers",
    "exit-handler-dag-level",
    "exit-handler-step-level",
    "exit-handler-with-param",
    "exit-handler-with-artifacts",
    "template-on-exit",
    "container-set-template/outputs-result-workflow",
    "container-set-template/graph-workflow",
]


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


def find_example(name):
    return next((path for folder in FOLDERS if (path := folder / f"{name}.yaml").exists()), None)


@pytest.fixture(scope="module")
def examples(quick_argo, lab, request):
    with image_root() as root:
        # The examples toss coins. This seed makes each toss alike, and the flaky ones fail.
        (root / "usr/lib" / PYTHON).mkdir(parents=True)
        (root / "usr/lib" / PYTHON / "sitecustomize.py").write_text("import random; random.seed(0)")
        python = lab.push_image("seeded:1", root, base=push_task_image(lab))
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
    assert before["phase"] == "Succeeded" or "retr" in name or "exit-h" in name or "default" in name
    assert before["pods"]
    assert after == before
