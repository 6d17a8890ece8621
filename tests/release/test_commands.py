"""Scripts and deployments that were written for the first release read the same answers."""

import json
import subprocess
import sys
from importlib.metadata import distribution

import pytest

from tests.builders import refusal
from tests.release import outputs
from tests.release.outputs import FROZEN, bide, fields, frozen
from tests.stage import Stage

ORIGINAL = str(FROZEN / "argo/fan-out.yaml")
NO_CLUSTER = f"--kubeconfig={FROZEN / 'absent'}"
_LOAD_CONNECTOR = """
import bide_flyte.connector
from flytekit.extend.backend.base_connector import ConnectorRegistry
print(ConnectorRegistry.get_connector("bide").name)
"""


@pytest.fixture(scope="module")
def today(bare_sandbox, api, tmp_path_factory):
    return outputs.gather(bare_sandbox, Stage(api), tmp_path_factory.mktemp("serve") / "log")


@pytest.mark.parametrize("output", ["explain", "check", "why", "logs", "metrics"])
def test_an_output_keeps_its_fields_and_their_types(today, output):
    first = frozen("outputs.json")[output]

    assert sorted(set(fields(first)) - set(fields(today[output]))) == []


def test_the_documents_are_still_of_version_1(today):
    assert (today["check"]["version"], today["why"]["version"]) == (1, 1)


@pytest.mark.parametrize(
    ("words", "text", "code"),
    [
        (["explain"], json.dumps(refusal(400, "this pod is refused for good")), 0),
        (["explain"], "{", 2),
        (["harden", ORIGINAL], "", 0),
        (["harden", "--check", ORIGINAL], "", 1),
        (["harden", "-"], "{", 2),
        (["check", ORIGINAL], "", 1),
        (["check", "-"], "{", 2),
        (["check", "-n", "team", NO_CLUSTER, ORIGINAL], "", 2),
        (["why", NO_CLUSTER], "", 2),
        (["serve", "-n", "team", NO_CLUSTER], "", 2),
    ],
)
def test_exit_codes(words, text, code):
    assert bide(*words, text=text).returncode == code


@pytest.mark.parametrize("command", [["harden", "--check"], ["check"]], ids=["harden", "check"])
def test_a_hardened_workflow_passes_with_0(command):
    assert bide(*command, "-", text=bide("harden", ORIGINAL).stdout).returncode == 0


def test_the_programs_keep_their_names():
    scripts = distribution("bide").entry_points.select(group="console_scripts")

    assert {"bide", "kubectl-bide"} <= scripts.names


def test_a_registered_flyte_task_still_finds_its_resolver():
    loader = pytest.importorskip("flytekit.tools.module_loader")

    assert callable(loader.load_object_from_module("bide_flyte.in_pod.resolver").load_task)


def test_flytekits_server_still_gets_the_connector_from_its_module(bare_sandbox, stage):
    pytest.importorskip("flytekit")
    env = bare_sandbox.environ | {"BIDE_NAMESPACES": stage.name}
    argv = [sys.executable, "-c", _LOAD_CONNECTOR]

    assert subprocess.check_output(argv, env=env, text=True).split() == ["bide"]
