"""`Bide` with Flyte 2's real SDK, in the environment that has that and no flytekit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.flyte2 import QUIET, SDK

needs_the_sdk = pytest.mark.skipif(not SDK.exists(), reason="run scripts/setup-flyte2")
EXAMPLE = Path(__file__).parents[2] / "examples/flyte2/score.py"

SCRIPT = """
import dataclasses, importlib.util, json, flyte
from flyte.extend import AsyncFunctionTaskTemplate, TaskPluginRegistry
from bide_flyte2 import Bide

class Ray: ...
@dataclasses.dataclass(kw_only=True)
class RayTask(AsyncFunctionTaskTemplate):
    task_type: str = "ray"
TaskPluginRegistry.register(Ray, RayTask)

def double(x: int) -> int:
    return 2 * x

own = {"OWN": "1"}
env = flyte.TaskEnvironment("a", image="app", env_vars=own, plugin_config=Bide(quota_wait="6h"))
task, plain = env.task(double), flyte.TaskEnvironment("b", image="app").task(double)
policy = Bide(resubmits=2).env_vars
ray = flyte.TaskEnvironment("c", image="app", plugin_config=Ray(), env_vars=policy)
tasks = {
    "as written": task,
    "override": task.override(retries=2),
    "other variables": task.override(env_vars={"NEW": "2"}),
    "other policy": task.override(plugin_config=Bide(resubmits=1)),
    "clone": env.clone_with("d", env_vars={"NEW": "2"}).task(double),
    "plain, overridden": plain.override(plugin_config=Bide(resubmits=1)),
    "beside ray": ray.task(double),
}
found = {name: [each.task_type, each.env_vars] for name, each in tasks.items()}
flyte.init()
found["local"] = [task(4), list(flyte.run(task, 5).outputs())]
found["untouched"] = [own, plain.env_vars, bool(importlib.util.find_spec("flytekit"))]
print(json.dumps(found))
"""


def python(*arguments, tmp_path):
    env = os.environ | QUIET | {"HOME": str(tmp_path)}
    return subprocess.run([SDK, *arguments], capture_output=True, text=True, env=env, cwd=tmp_path)


@needs_the_sdk
def test_the_policy_stays_with_a_task_that_is_otherwise_as_it_was(tmp_path):
    (tmp_path / "tasks.py").write_text(SCRIPT)
    done = python("tasks.py", tmp_path=tmp_path)

    assert done.returncode == 0, done.stderr
    six_hours = {"BIDE_POLICY": '{"version":1,"quota_wait":"6h"}'}
    once, twice = ({"BIDE_POLICY": f'{{"version":1,"resubmits":{n}}}'} for n in (1, 2))
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "as written": ["python", {"OWN": "1"} | six_hours],
        "override": ["python", {"OWN": "1"} | six_hours],
        "other variables": ["python", {"NEW": "2"} | six_hours],
        "other policy": ["python", {"OWN": "1"} | once],
        "clone": ["python", {"NEW": "2"} | six_hours],
        "plain, overridden": ["python", once],
        "beside ray": ["ray", twice],
        "local": [8, [10]],
        "untouched": [{"OWN": "1"}, None, False],
    }


@needs_the_sdk
def test_a_wrong_option_fails_at_import_by_name(tmp_path):
    done = python("-c", "from bide_flyte2 import Bide; Bide(quota_wiat='1h')", tmp_path=tmp_path)

    assert done.returncode and "did you mean quota_wait?" in done.stdout + done.stderr


@needs_the_sdk
def test_the_example_runs_locally(tmp_path):
    done = python(EXAMPLE, tmp_path=tmp_path)

    assert done.stdout.splitlines()[-1] == "12 shards, 506 in all", done.stderr


def test_without_the_sdk_the_extra_is_named():
    script = "from bide_flyte2 import Bide"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "needs bide's extra `flyte2`" in done.stderr


def test_the_adapter_stays_under_a_thousand_lines():
    files = list((EXAMPLE.parents[2] / "adapters/flyte2").rglob("*.py"))

    assert files and sum(len(each.read_text().splitlines()) for each in files) < 1000
