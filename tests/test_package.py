"""bide as a user installs it."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.builders import refusal

ROOT = Path(__file__).parents[1]
HEAVY = ("hera", "flytekit", "kubernetes", "aiohttp", "yaml", "rich")


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_bide_and_its_plugins_loads_no_engine_and_no_client():
    script = "import sys, bide.plugins as p; p.installed_plugins(); print(*sys.modules)"
    loaded = run(sys.executable, "-c", script).split()

    assert {"bide_argo.plugin", "bide_flyte.plugin", "bide_flyte2.plugin"} <= set(loaded)
    assert [name for name in HEAVY if name in loaded] == []


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-flyte2.lock"])
def test_a_lock_file_satisfies_the_project(lock):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    groups = [project["project"]["dependencies"], extras.pop("flyte2")]
    if lock == "requirements.lock":
        groups[1:] = [project["dependency-groups"]["dev"], *extras.values()]
    lines = (ROOT / lock).read_text().splitlines()
    locked = dict(line.split()[0].split("==") for line in lines if line[:1].isalnum())

    for wanted in (Requirement(text) for group in groups for text in group):
        assert locked[canonicalize_name(wanted.name)] in wanted.specifier


@pytest.mark.soak
@pytest.mark.timeout(900)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_outside_the_checkout_with_no_extra(origin, tmp_path):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        [source] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    scripts = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    run(
        sys.executable,
        "-m",
        "pip",
        f"--python={scripts / 'python'}",
        "install",
        "--no-compile",
        source,
    )

    status = json.dumps(refusal(429, "slow down"))
    verdict = run(scripts / "bide", "explain", "-o", "json", input=status, cwd=tmp_path)
    assert json.loads(verdict)["cause"] == "api-throttled"
    assert "harden" in run(scripts / "bide", "--help", cwd=tmp_path)
    assert "--flyte-config" in run(scripts / "bide", "serve", "--help", cwd=tmp_path)
    demo = subprocess.run([scripts / "bide", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert demo.returncode == 2
    assert "[sandbox]" in demo.stderr
