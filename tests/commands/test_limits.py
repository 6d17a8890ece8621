"""Every command that reads a file states its limits, and refuses what is beyond them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from bide import BideError
from bide.check import check
from bide.commands.main import main
from bide.limits import LARGEST, LIMITS, InputError, check_data, load_yaml
from bide_argo import HardenError, harden
from bide_argo.check.walk import filled
from bide_argo.hardening.splicer import YamlSource
from bide_argo.workflows.references import references
from tests.argo.helpers import call, dag, harden_text, pod, steps, workflow
from tests.serving import BIDE

WORKFLOW = yaml.safe_dump(workflow(pod("work")))
DEEP = '{"x":' + "[" * 20_000 + "]" * 20_000 + "}"


def chained(levels, link):
    links = (f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(levels))
    return "a0: &a0 {k: v}\n" + "".join(links)


BEYOND = {
    "nesting": ("x: " + "[" * 101 + "]" * 101, "nested over 100 deep"),
    "nesting by aliases": (chained(3, "[" * 40 + "*" + "]" * 40), "nested over 100 deep"),
    "aliases": (chained(40, "[*, *]"), "the aliases expand to over"),
    "merge keys": (chained(40, "{<<: [*, *]}"), "the aliases expand to over"),
    "a long aliased text": (f"a: &a {'x' * 2**17}\nb: [{'*a, ' * 129}]", "expand to over 16 MiB"),
    "a cycle": ("items: &l [*l]", "no finished anchor &l"),
    "size": ("#" * LARGEST, "above the limit of 16 MiB"),
}
READERS = (
    "harden bad.yaml",
    "harden .",
    "harden good.yaml --workflow-defaults bad.yaml",
    "check bad.yaml",
    "check .",
    "check good.yaml --argo-config bad.yaml",
    "explain bad.yaml",
)


@pytest.fixture
def bide(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.yaml").write_text(WORKFLOW)

    def run(command, bad=""):
        (tmp_path / "bad.yaml").write_text(bad if isinstance(bad, str) else json.dumps(bad))
        return main(command.split()), *capsys.readouterr()

    return run


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("name", BEYOND)
def test_a_file_beyond_a_limit_is_refused_by_name(bide, command, name):
    text, complaint = BEYOND[name]
    code, _, err = bide(command, WORKFLOW + text)
    assert code == 2
    assert err.splitlines()[-1].startswith("bide: bad.yaml")
    assert complaint in err


@pytest.mark.parametrize("command", ["harden", "check", "explain"])
def test_the_help_states_the_limits(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert LIMITS in " ".join(capsys.readouterr().out.split())


def test_yaml_and_data_have_the_same_limit_on_nesting():
    [deepest] = load_yaml("[" * 100 + "]" * 100)
    check_data(deepest)
    with pytest.raises(InputError, match="nested over 100 deep"):
        check_data([deepest])


@pytest.mark.parametrize("command", ["harden .", "check ."])
def test_a_large_file_of_another_sort_in_a_folder_is_passed_over(bide, command):
    assert "limit of" not in bide(command, "#" * (LARGEST + 1))[2]


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [("#" * 16_001, "16000 characters"), ("resubmits" + ".a" * 1500 + " = 1", "bad.yaml: ")],
    ids=["long", "deep"],
)
def test_a_policy_file_has_limits_too(bide, policy, complaint):
    code, _, err = bide("harden good.yaml --policy bad.yaml", policy)
    assert code == 2
    assert complaint in err


def nested_calls(depth):
    callers = [steps(f"t{n}", call("next", f"t{n + 1}")) for n in range(depth)]
    return workflow(*callers, pod(f"t{depth}"), parallelism=3)


def many(count, **fields):
    tasks = (call(f"n{n}", "work", **fields) for n in range(count))
    return workflow(dag("main", *tasks), pod("work"), parallelism=3)


@pytest.mark.parametrize("command", ["harden", "check"])
@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        (many(201, withItems=[1, 2]), "template main has 201 loops, and the limit is 200"),
        (many(4999), "5,001 templates and steps, and the limit is 5,000"),
        (nested_calls(51), "call each other over 50 deep"),
        (nested_calls(1500), "call each other over 50 deep"),
    ],
    ids=["loops", "steps", "calls", "many calls"],
)
def test_a_workflow_beyond_a_limit_is_refused(bide, command, manifest, complaint):
    code, out, err = bide(f"{command} bad.yaml", manifest)
    assert (code, out) == (2, "")
    assert "bad.yaml: Workflow test: " in err
    assert complaint in err


def test_calls_at_the_limit_are_followed_to_the_end():
    assert check(harden(nested_calls(50))).protection.protected == 1


def test_python_objects_that_hold_themselves_are_refused():
    endless = workflow(pod("work"))
    endless["spec"]["x"] = [endless] * 100
    with pytest.raises(HardenError, match="the workflow: this holds over 2,000,000 values"):
        harden(endless)
    with pytest.raises(HardenError, match="workflow_defaults: this holds over"):
        harden(workflow(pod("work")), workflow_defaults=endless)
    with pytest.raises(BideError, match="this holds over"):
        check(endless)


@pytest.mark.parametrize("command", ["harden --set resubmits=1", "check -v"])
@pytest.mark.parametrize(
    ("key", "is_refused"), [("bide/policy", False), ("bide/harden", False), ("bide/hardened", True)]
)
def test_a_deeply_nested_annotation_is_only_unreadable(bide, command, key, is_refused):
    metadata = {"annotations": {key: DEEP}}
    top = dag("main", call("work", withParam=DEEP))
    manifest = workflow(top, pod("work", metadata=metadata), podMetadata=metadata)
    code, _, err = bide(f"{command} bad.yaml", manifest)
    assert (code == 2) == is_refused
    assert ("cannot read the annotation" in err) == is_refused
    assert len(err) < 2000


def test_unclosed_tags_and_strings_are_read_once():
    """Read again from each opening, these would take hours."""
    text = "{{a.b}}" + "{{ x " * 500_000
    assert [each.text for each in references(text)] == ["a.b"]
    assert filled(text, {"a.b": "1"}) == "1" + "{{ x " * 500_000
    assert [each.text for each in references({"expression": "a '" + "\\'" * 500_000})] == ["a"]


def test_tags_cannot_multiply_a_value_without_bound():
    assert len(filled("{{p}}" * 10_000, {"p": "x" * 200_000})) < 3 * 2**20


def test_json_keeps_its_escaped_emoji():
    text = json.dumps(workflow(pod("work", "echo 😀 \\ud83d\\ude00"), name="😀"))
    result = harden_text(text)
    assert r'"echo \ud83d\ude00 \\ud83d\\ude00"' in result
    assert json.loads(result) == harden(json.loads(text))


def test_yaml_reads_a_surrogate_pair_only_between_double_quotes():
    pair = r"\uD83D\ude00"
    text = f"a: &x \"{pair}\"\nb: '{pair}'\nc: {pair}\nd: | # \\u0041\n  \\u0042{pair}\n"
    expected = {"a": "😀", "b": pair, "c": pair, "d": f"\\u0042{pair}\n"}
    assert YamlSource(text).documents() == [expected]


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="it needs /dev/full")
@pytest.mark.parametrize("command", ["harden -q -", "explain --help"])
def test_a_full_standard_output_gives_one_line_and_exit_2(command):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*BIDE, *command.split()],
            input=WORKFLOW,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=env,
        )
    assert done.stderr == "bide: the output cannot be written: No space left on device\n"
    assert done.returncode == 2
