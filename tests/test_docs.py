"""The manual's commands and code run as they are written, and its tables match the rules."""

import json
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bide.sandbox import Sandbox
from tests.builders import refusal
from tests.conftest import api_of
from tests.faults.invariants import manifest
from tests.lab.flyte2 import QUIET, SDK

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Every other command must work, so a new one is run unless it is given a reason here.
NOT_RUN = {
    r"(^| )scripts/|pytest|^python -m (tests|benchmarks)": "it runs tests, the demo or a benchmark",
    r"^pip ": "tests/test_package.py installs bide",
    r"kubectl create -f -|kubectl get workflow|train-x7k2p|pyflyte ": "it needs an engine",
    r"^argo ": "it needs an engine",
    r"^helm ": "tests/deploy installs the chart, and uninstalls it",
    r"^docker ": "it needs a Docker engine",
    r"^BIDE_KUBERNETES=": "it would download another Kubernetes",
    r"rollout status|--gate-service": "it needs bide to run as pods, as in tests/deploy",
    r"0\.0\.0\.0": "it would listen beyond loopback",
    r"^bide sandbox -- bash": "it is interactive",
}
NAMESPACES = ("team-a", "team-b", "ml", "batch")
POD = {"apiVersion": "v1", "kind": "Pod"} | manifest("docs")
POD["metadata"]["name"] = "docs"
# What a page's Python takes for granted.
GIVEN = {
    "argo.md": "from hera.workflows import Container, Workflow\n"
    "Workflow.create = Workflow.to_dict  # in place of Argo's server\n"
    "with Workflow(name='w', entrypoint='c') as workflow: Container(name='c', image='i')\n",
    "runner.md": f"from bide import hookimpl\npod = {POD!r}\n",
    "sandbox.md": "import subprocess\n",
}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(page.name, block) for page in PAGES for block in pattern.findall(page.read_text())]


def commands():
    for page, block in blocks("sh"):
        for command in re.split(r"\n(?=\S)", block.strip()):
            why_not = [why for pattern, why in NOT_RUN.items() if re.search(pattern, command)]
            if not why_not:
                yield pytest.param(command, id=f"{page}: {command[:60]}")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Starts a program as a reader would: with the examples at hand, and a cluster."""
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "workflows").mkdir()
    shutil.copy(ROOT / "examples/argo/pipeline.yaml", folder / "workflows")
    (folder / "pods.yaml").write_text(json.dumps(POD))
    with Sandbox() as sandbox:
        api, env = api_of(sandbox), sandbox.environ
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        for name in NAMESPACES:
            api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        api.create(POD, "default")
        options = {"cwd": folder, "env": env, "text": True, "start_new_session": True}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        yield lambda *argv: subprocess.Popen(argv, **options, **pipes)


@pytest.mark.parametrize("command", list(commands()))
def test_a_command(desk, command):
    serves = re.search(r"\bbide serve\b", command)
    with desk("bash", "-o", "pipefail", "-c", f"exec {command}" if serves else command) as process:
        if serves:
            said = []
            while not re.search(r" (serving|observing) ", line := process.stdout.readline()):
                said.append(line)
                assert line, "".join(said)
            process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=200)[0]

    found_something = command.startswith("bide check") and "finding" in output
    assert process.returncode in ((0, 1) if found_something else (0, 143) if serves else (0,)), (
        output
    )


@pytest.mark.parametrize(
    ("page", "code"), blocks("python"), ids=[page for page, _ in blocks("python")]
)
def test_some_python(desk, tmp_path, page, code):
    if "flytekit" in code:
        pytest.importorskip("flytekit")
    if code.startswith("from bide import Policy\nfrom bide.runner"):  # it awaits at the top
        code = (
            "import asyncio\nasync def main():\n"
            + re.sub(r"(?m)^", "    ", code)
            + "\nasyncio.run(main())"
        )
    python = SDK if "bide_flyte2" in code else Path(sys.executable)
    if not python.exists():
        pytest.skip("run scripts/setup-flyte2")
    (tmp_path / "page.py").write_text(GIVEN.get(page, "") + code)
    with desk("env", *map("=".join, QUIET.items()), python, tmp_path / "page.py") as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output


@pytest.mark.parametrize("example", ["runner.py", "argo/whole_workflow.py", "argo/from_parts.py"])
def test_an_example(desk, example):
    with desk(sys.executable, f"examples/{example}") as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert ("succeeded" if example == "runner.py" else "bide/") in output


@pytest.mark.soak
def test_the_example_plugin_is_found_and_obeyed(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--target", tmp_path]
    subprocess.run([*install, ROOT / "examples/plugin"], check=True, capture_output=True)
    denial = refusal(400, 'admission webhook "licences.example.com" denied the request: no seat')

    def action(folder):
        argv = [sys.executable, "-m", "bide", "explain", "-o", "json"]
        return json.loads(
            subprocess.check_output(argv, input=json.dumps(denial), text=True, cwd=folder)
        )["action"]

    assert (action(ROOT / "docs"), action(tmp_path)) == ("fail", "wait")
    assert dict(blocks("python"))["plugins.md"] in (tmp_path / "bide_licences.py").read_text()


def test_the_tables_are_those_of_the_rules():
    for path, text in runpy.run_path(ROOT / "scripts/tables.py")["pages"]().items():
        assert path.read_text() == text, "run python scripts/tables.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert heading in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
