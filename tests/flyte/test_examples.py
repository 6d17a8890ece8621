"""The examples, and the manual's Python, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.flyte.connecting import MANUAL, Connector, documented_backend

EXAMPLES = Path(__file__).parents[2] / "examples" / "flyte"
RESULTS = {("train.py", "training"): 0.5, ("score.py", "scoring"): [0.5, 1.0]}


def printed(file):
    argv = [sys.executable, file.name]
    return subprocess.run(
        argv, cwd=file.parent, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.parametrize(("file", "name"), RESULTS)
@pytest.mark.soak
def test_an_example_runs_locally(file, name):
    assert printed(EXAMPLES / file).splitlines()[-1] == str(RESULTS[file, name])


def test_the_manuals_python_runs(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    (file := tmp_path / "manual.py").write_text("\n".join([*blocks, "print(scores([1, 4]))"]))

    assert printed(file) == "[0.5, 2.0]\n"


def test_the_examples_run_on_flyte(lab, flyte):
    namespace = flyte.namespace()
    with flyte.configured(documented_backend()), Connector(lab, namespace):
        runs = [flyte.run(EXAMPLES / file, name, namespace=namespace) for file, name in RESULTS]

        assert [run.wait(800) for run in runs] == ["SUCCEEDED"] * 2
        assert [run.outputs()["o0"] for run in runs] == list(RESULTS.values())
