"""`bide harden`, as a user runs it."""

import io
import os
import subprocess
import sys

import pytest
import yaml

from bide.commands.main import main
from tests.argo.helpers import call, harden_text, pod, steps, workflow

TEXT = "# é\n" + yaml.safe_dump(workflow(pod("work")), sort_keys=False)
HARDENED = harden_text(TEXT)


@pytest.fixture
def harden(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(TEXT, encoding="utf-8")

    def run(*argv, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main(["harden", *argv]), *capsys.readouterr()

    return run


def test_the_result_goes_to_stdout_and_the_notes_to_stderr(harden, tmp_path):
    code, out, err = harden("a.yaml")
    assert (code, out) == (0, HARDENED)
    assert err.startswith("a.yaml: Workflow test: work: retries: can now run twice")
    assert (tmp_path / "a.yaml").read_text(encoding="utf-8") == TEXT


def test_the_notes_end_with_a_summary(harden, tmp_path):
    other = workflow(
        pod("work"), pod("once", retryStrategy={"limit": 0}), pod("bye"), onExit="bye", name="b"
    )
    (tmp_path / "b.yaml").write_text(yaml.safe_dump(other))
    assert harden("b.yaml")[2].splitlines()[-1] == (
        "b.yaml: Workflow b: summary: 1 of 3 steps are protected; unprotected: bye; opted out: once"
    )
    assert harden(".")[2].splitlines()[-1] == (
        "summary: in 2 workflows, 2 of 4 steps are protected; unprotected: b/bye; opted out: b/once"
    )


@pytest.mark.parametrize(
    ("flags", "pods", "templates"),
    [([], 4, 3), (["--ceiling", "3"], 3, 3), (["--retries-only"], 3, 2)],
)
def test_the_flags_set_the_ceiling(harden, flags, pods, templates):
    both = [call("loop", "work", withSequence={"count": 9}), call("work")]
    text = yaml.safe_dump(workflow(steps("main", both), pod("work"), parallelism=3))
    _, out, err = harden(*flags, "-", stdin=text)
    spec = yaml.safe_load(out)["spec"]
    assert (spec["parallelism"], len(spec["templates"])) == (pods, templates)
    assert (f"at most {pods} pods" in err) == (flags != ["--retries-only"])


def test_it_serves_as_a_post_renderer(harden):
    other = "---\n# Source: chart\nkind: Service\nx:   1\n---\n"
    assert harden("-q", "-", stdin=other + TEXT) == (0, other + HARDENED, "")
    assert harden("-", stdin=other) == (0, other, "no Argo workflows were found\n")


def test_check_and_diff_change_nothing_and_in_place_satisfies_them(harden, tmp_path):
    assert harden("-q", "--check", ".") == (1, "", "a.yaml: would change\n")
    code, diff, _ = harden("--diff", "a.yaml")
    assert code == 0
    assert {line[0] for line in diff.splitlines()[2:]} == set("@+ ")
    assert harden("-q", "--in-place", ".") == (0, "", "")
    assert (tmp_path / "a.yaml").read_text(encoding="utf-8") == HARDENED
    assert harden("-q", "--check", "--diff", ".") == (0, "", "")
    assert harden("-q", "--check", "--set", "resubmits=3", ".")[0] == 1


def test_a_folder_resolves_references_and_passes_over_other_files(harden, tmp_path):
    (tmp_path / "lib").mkdir()
    library = workflow(pod("tell"), kind="WorkflowTemplate", name="lib")
    del library["spec"]["entrypoint"]
    step = {"name": "tell", "templateRef": {"name": "lib", "template": "tell"}}
    caller = workflow(pod("work"), steps("bye", step), onExit="bye")
    (tmp_path / "lib/lib.yml").write_text(yaml.safe_dump(library))
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(caller).rstrip())
    (tmp_path / "chart.yaml").write_text("{{ if .Values.x }}: [")
    code, out, err = harden(".", "a.yaml")
    assert code == 0
    assert [each["kind"] for each in yaml.safe_load_all(out)] == ["Workflow", "WorkflowTemplate"]
    assert "tell: left alone: it runs in an exit handler" in err
    assert "unresolved" not in err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_gives_the_same_result_and_keeps_its_encoding(
    harden, tmp_path, encoding
):
    def saved(text):
        mark = "\ufeff" if encoding == "utf-16-be" else ""
        return (mark + text.replace("\n", "\r\n")).encode(encoding)

    (tmp_path / "a.yaml").write_bytes(saved(TEXT))
    assert harden("a.yaml")[1] == HARDENED.replace("\n", "\r\n")
    assert harden("-i", ".")[0] == 0
    assert (tmp_path / "a.yaml").read_bytes() == saved(HARDENED)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("  entrypoint", "\tentrypoint").encode(), "bad.yaml:7: found character"),
        (TEXT.encode() + b"x: [1,\n", "bad.yaml:17: "),
        (TEXT.encode("latin-1"), "bad.yaml:1: this is not UTF-8"),
        (b"a: 1\nb: \x00\n", "bad.yaml:2: control characters"),
        (b"a: 1\nb: &b [*b]\n", "bad.yaml:2: no finished anchor &b"),
        (BOMB.encode(), "the aliases expand"),
        (b"[" * 500 + b"]" * 500, "nested over 100 deep"),
        (TEXT.replace("name: work", "name: 7").encode(), "bad.yaml:9: spec.templates[0].name must"),
        (TEXT.encode() + b"  parallelism: many\n", "bad.yaml:16: spec.parallelism must be a whole"),
    ],
    ids=range(9),
)
def test_broken_input_gets_its_file_and_line_and_prints_no_half(harden, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    code, out, err = harden("a.yaml", "bad.yaml")
    assert (code, out) == (2, "")
    assert message in err
    assert harden("-i", "bad.yaml")[0] == 2
    assert (tmp_path / "bad.yaml").read_bytes() == content


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["missing.yaml"], "missing.yaml: No such file"),
        (["--ceiling", "0", "."], "whole number of pods from 1"),
        (["--ceiling", "3", "--retries-only", "."], "cannot go with a ceiling"),
        (["-i", "-"], "needs files"),
        (["-i", "--check", "."], "cannot go with"),
        (["--set", "resubmit=1", "."], "did you mean resubmits"),
        (["--workflow-defaults", "a.yaml", "."], "no workflowDefaults"),
    ],
)
def test_a_bad_command_line_is_explained(harden, argv, message):
    code, out, err = harden(*argv)
    assert (code, out) == (2, "")
    assert message in err


def test_a_full_disk_leaves_the_file_whole(harden, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert harden("-qi", "a.yaml") == (
        2,
        "",
        "bide: a.yaml: not changed: No space left on device\n",
    )
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == [TEXT]


def test_in_place_keeps_a_link_and_the_mode(harden, tmp_path):
    (tmp_path / "link.yaml").symlink_to("a.yaml")
    (tmp_path / "a.yaml").chmod(0o640)
    harden("-i", "link.yaml")
    assert (tmp_path / "link.yaml").is_symlink()
    assert (tmp_path / "a.yaml").read_text(encoding="utf-8") == HARDENED
    assert (tmp_path / "a.yaml").stat().st_mode & 0o777 == 0o640


DEFAULTS = "spec: {retryStrategy: {limit: 4}}"


@pytest.mark.parametrize(
    "document",
    [
        yaml.safe_load(DEFAULTS),
        {"kind": "ConfigMap", "data": {"workflowDefaults": DEFAULTS}},
        {"kind": "ConfigMap", "data": {"config": f"workflowDefaults:\n  {DEFAULTS}"}},
    ],
)
def test_the_controllers_defaults_are_read_in_each_form(harden, tmp_path, document):
    (tmp_path / "defaults.yaml").write_text(yaml.safe_dump(document))
    assert "limit: 14" in harden("--workflow-defaults", "defaults.yaml", "a.yaml")[1]


def test_names_reach_the_terminal_as_text(harden):
    _, _, err = harden("-", stdin=TEXT.replace("name: test", 'name: "\\e[2J"'))
    assert "\\x1b[2J" in err


def test_it_needs_no_hera_and_the_package_loads_nothing_early():
    code = (
        "import sys, bide_argo; assert 'yaml' not in sys.modules; sys.modules['hera'] = None\n"
        "from bide.commands.main import main; sys.exit(main(['harden', '-']))"
    )
    done = subprocess.run([sys.executable, "-c", code], input=TEXT.encode(), capture_output=True)
    assert (done.returncode, done.stdout.decode()) == (0, HARDENED)
