"""`bide check` as CI and pre-commit run it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bide.check import check
from bide.commands.main import main
from tests.argo.helpers import call, dag, pod, workflow
from tests.check.helpers import RETRIED, bide_check, module, save
from tests.serving import BIDE

ROOT = Path(__file__).parents[2]
SOUND = workflow(pod("work", **RETRIED))
STARVING = workflow(
    dag("main", call("wide", "work", withItems=[1, 2, 3]), call("side", "work")),
    pod("work", **RETRIED),
    parallelism=2,
)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(["check", *map(str, words)]), *capsys.readouterr())


def test_a_sound_workflow(run, tmp_path):
    file = save(tmp_path, SOUND)
    summary = (
        "Steps: 1 protected, 0 unprotected, 0 opted out.\n"
        "No findings in 1 workflow, checked offline.\n"
    )
    assert run(file) == (0, summary, "")
    assert run(file, "--strict") == (0, summary, "")
    assert run(file, "-q") == (0, "", "")


def test_only_strict_fails_on_an_unprotected_step_that_is_no_finding(run, tmp_path):
    once = pod("once", retryStrategy={"limit": "0"})
    top = dag("main", call("work"), call("once"))
    save(tmp_path, workflow(top, pod("work", **RETRIED), once, pod("notify"), onExit="notify"))

    status, out, _ = run("workflow.yaml")

    named, fix, _, counts, last = out.splitlines()
    assert status == 0
    assert ": unprotected: notify: it runs in an exit handler" in named
    assert fix.startswith("  Fix: ")
    assert counts == "Steps: 1 protected, 1 unprotected, 1 opted out."
    assert last.startswith("Nothing else found in 1 workflow")
    assert run("workflow.yaml", "--strict") == (1, out, "")
    assert run("workflow.yaml", "--strict", "-q") == (1, f"{named}\n{fix}\n", "")
    assert run("workflow.yaml", "--strict", "-o", "json")[0] == 1
    assert run("workflow.yaml", "gone.yaml", "--strict")[0] == 2
    assert run("workflow.yaml", "-q") == (0, "", "")
    assert ": opted out: main.once: " in run("workflow.yaml", "-v")[1]


def test_ignoring_a_finding_does_not_opt_a_step_out(run, tmp_path):
    file = save(tmp_path, workflow(pod("work")))
    assert [run(file, "--ignore=eviction", *more)[0] for more in ([], ["--strict"])] == [0, 1]


def test_what_could_not_be_seen_is_named_and_fails_nothing(run, tmp_path):
    use = {"name": "use", "templateRef": {"name": "lib", "template": "work"}}

    status, out, _ = run(save(tmp_path, workflow(dag("main", use))), "--strict")

    assert status == 0
    assert "not checked: main.use: templateRef lib/work is not among the inputs" in out
    assert "0 opted out, 1 not checked." in out
    assert "No findings" not in out


def test_the_text_has_the_costs_the_place_and_the_fix(run, tmp_path):
    save(tmp_path, STARVING)

    status, out, _ = run("workflow.yaml")

    assert status == 1
    assert out.splitlines()[:6] == [
        "Workflow test (workflow.yaml:1)",
        "  spec.parallelism is 2. Slots that each node asks for:",
        "    main.wide  3 (a map of 3)",
        "    main.side  1",
        "",
        "workflow.yaml:12: starves: main.wide: this map asks for 3 slots, and spec.parallelism "
        "is 2, so it can starve side",
    ]
    assert out.splitlines()[6].startswith("  Fix: Run `bide harden`")
    assert run("workflow.yaml", "--ignore", "starves")[0] == 0


def test_version_1_of_the_json(run, tmp_path):
    save(tmp_path, STARVING)

    status, out, _ = run("workflow.yaml", "gone.yaml", "-o", "json")

    report = json.loads(out)
    [finding] = report["workflows"][0].pop("findings")
    wide, side = ({"file": "workflow.yaml", "line": line} for line in (12, 18))
    nodes = [
        {"step": "main.wide", "place": wide, "slots": 3, "items": 3, "starves": ["side"]},
        {"step": "main.side", "place": side, "slots": 1, "items": 1, "starves": []},
    ]
    safe = {"state": "protected", "reason": "", "fix": "", "holder": "Workflow test"}
    steps = [{"step": each["step"], "place": each["place"], **safe} for each in nodes]
    counts = {"protected": 2, "unprotected": 0, "opted_out": 0, "not_checked": 0}
    assert status == 2
    assert list(finding) == ["code", "place", "step", "message", "fix"]
    assert report == {
        "version": 1,
        "errors": ["gone.yaml: No such file or directory"],
        "protection": counts,
        "workflows": [
            {
                "name": "Workflow test",
                "engine": "argo",
                "place": {"file": "workflow.yaml", "line": 1},
                "namespace": None,
                "notes": [],
                "parallelism": [{"setting": "spec.parallelism", "limit": 2, "nodes": nodes}],
                "fits": [],
                "steps": steps,
                "protection": counts,
            }
        ],
    }


def test_what_harden_prints_is_clean_on_standard_input(tmp_path):
    file = save(tmp_path, STARVING, workflow(pod("bare"), name="other"))
    hardened = subprocess.run([*BIDE, "harden", file], capture_output=True, text=True, check=True)

    before, after = (bide_check("-", "-q", input=t) for t in (file.read_text(), hardened.stdout))

    assert (before.returncode, before.stdout.count("<stdin>:")) == (1, 2)
    assert (after.returncode, after.stdout, after.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"", "w.yaml: there is no workflow in it"),
        (b"kind: Deployment", "w.yaml: there is no workflow in it"),
        (b"a: 1\nb: [", "w.yaml:3: "),
        (b"\x80\x81", "w.yaml:1: this is not UTF-8 text"),
        (
            b"apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nspec:\n  volumes: 3",
            "w.yaml:4: spec.volumes must be a list",
        ),
    ],
)
def test_input_that_cannot_be_read_exits_2(content, error, run, tmp_path):
    (tmp_path / "w.yaml").write_bytes(content)
    status, out, err = run("w.yaml")
    assert (status, out) == (2, "")
    assert err.startswith(f"bide: {error}")


@pytest.mark.parametrize(
    "flags",
    [
        ["-n", ""],
        ["-p", "stage"],
        ["--argo-config", "workflow.yaml"],
        ["--flyte-version", "new"],
        ["--max-parallelism", "0"],
        ["--kubeconfig", "absent"],
    ],
)
def test_a_bad_option_exits_2(flags, run, tmp_path):
    status, _, err = run(save(tmp_path, SOUND), *flags)
    assert (status, err.count("\n")) == (2, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_report(encoding, tmp_path):
    file = save(tmp_path, STARVING)
    clean = check(tmp_path)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert check(tmp_path) == clean


def test_json_may_spell_an_emoji_as_two_escapes(tmp_path):
    name = "go \N{ROCKET} \\ud83d"
    (file := tmp_path / "workflow.json").write_text(json.dumps(workflow(pod("work"), name=name)))
    assert check(file).workflows[0].name == f"Workflow {name}"


def test_a_folder_is_searched_for_workflows_and_no_python_is_run(run, tmp_path):
    module(tmp_path, "import flytekit, hera.workflows; raise SystemExit")
    module(tmp_path, "{{ not: yaml", "chart/values.yaml")
    assert run(".")[0] == 2
    file = save(tmp_path / "chart", STARVING)
    module(tmp_path, file.read_text(), ".hidden/copy.yaml")

    status, out, err = run(".", file)

    assert (status, err) == (1, "")
    assert out.endswith("1 finding in 1 workflow, checked offline.\n")


def test_a_name_cannot_steer_the_terminal(run, tmp_path):
    manifest = workflow(dag("m\x1b[2J", call("a\n", "w\x07")), pod("w\x07"), parallelism=2)
    out = run(save(tmp_path, manifest), "-v")[1]
    assert "m\\x1b[2J" in out
    assert all(line.isprintable() for line in out.splitlines())


def test_yaml_is_checked_with_no_engines_library_and_no_client(tmp_path):
    script = (
        "import sys; from bide.commands.main import main\n"
        "try: main(sys.argv[1:])\nfinally: print(*sys.modules, file=sys.stderr)"
    )

    def loaded(*words):
        argv = [sys.executable, "-c", script, *words]
        return set(subprocess.run(argv, capture_output=True, text=True, check=True).stderr.split())

    assert not loaded("check", save(tmp_path, SOUND)) & {
        "hera",
        "flytekit",
        "kubernetes",
        "aiohttp",
    }
    assert not {name for name in loaded("--help") if name.startswith("bide") and "check" in name}


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_the_hooks_under_the_real_pre_commit(tmp_path):
    pytest.importorskip("pre_commit")
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "home")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    (project := tmp_path / "project").mkdir()

    def sh(*argv):
        return subprocess.run(
            argv, cwd=project, env=env, capture_output=True, text=True, check=False
        )

    def pre_commit():
        sh("git", "add", ".")
        return sh(sys.executable, "-m", "pre_commit", "run")

    sh("git", "init")
    revision = sh("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    hooks = [{"id": "bide-check"}, {"id": "bide-check-python"}]
    config = {"repos": [{"repo": str(ROOT), "rev": revision, "hooks": hooks}]}
    save(project, config, name=".pre-commit-config.yaml")
    file = save(project, STARVING)
    source = """
        from hera.workflows import Container, Workflow
        with Workflow(name="w", entrypoint="work") as w:
            Container(name="work", image="busybox")
    """
    flow = module(project, source, "workflows/flow.py")
    module(project, "raise SystemExit('not a workflow, so never run')", "workflows/tool.py")

    before = pre_commit()
    sh(*BIDE, "harden", "-i", file)
    flow.write_text(flow.read_text() + "from bide_argo import harden\nw = harden(w)\n")
    after = pre_commit()

    assert before.returncode == 1, before.stdout
    assert "workflow.yaml:12: starves" in before.stdout
    assert "workflows/flow.py:4: eviction" in before.stdout
    assert (after.returncode, after.stdout.count("Passed")) == (0, 2), after.stdout
