"""Hera's objects, from Python and in modules."""

import json

import pytest
from hera.workflows import Container, Workflow

from bide import BideError
from bide.check import check
from bide_argo import harden
from tests.check.helpers import bide_check, found, line_at, module

SOURCE = """
    from hera.workflows import DAG, Workflow, script
    from bide_argo import harden

    @script(image="python:3.12")
    def say_it(word: int):
        print(word)

    with Workflow(name="talk", entrypoint="main", parallelism=2) as draft:
        with DAG(name="main"):
            say_it(name="many", with_items=[1, 2, 3])
            say_it(arguments={"word": 0})
    print("noise")
"""


def test_an_object_is_checked_and_left_as_it_was():
    with Workflow(name="one", entrypoint="work") as workflow:
        Container(name="work", image="busybox", command=["true"])
    before = workflow.to_dict()

    [finding] = check(workflow).findings

    assert (finding.code, finding.place.file) == ("eviction", __file__)
    assert line_at(finding.place).startswith('Container(name="work"')
    assert workflow.to_dict() == before
    assert check(harden(workflow, on_note=lambda note: None)).findings == []


def test_a_modules_findings_have_its_lines(tmp_path):
    report = check(module(tmp_path, SOURCE))

    assert [(each.code, line_at(each.place)) for each in report.findings] == [
        ("eviction", "def say_it(word: int):"),
        ("starves", 'say_it(name="many", with_items=[1, 2, 3])'),
    ]


@pytest.mark.parametrize("last", ["final = harden(draft)", "harden(draft).create(wait=True)"])
def test_the_hardened_copy_is_the_one_that_counts_and_nothing_is_submitted(last, tmp_path):
    create = Workflow.create
    # A service that fails the import if anything calls it.
    guard = "draft.workflows_service = object()"
    file = module(tmp_path, f"{SOURCE}    {guard}\n    {last}\n")

    report = check(file)

    assert (len(report.workflows), report.findings) == (1, [])
    assert len(found(check(f"{file}:draft"))) == 2
    assert Workflow.create is create


def test_what_a_module_prints_stays_out_of_the_json(tmp_path):
    done = bide_check(module(tmp_path, SOURCE, "queue.py"), "-o", "json")

    assert (done.returncode, done.stderr) == (1, "noise\n")
    assert json.loads(done.stdout)["workflows"][0]["name"] == "Workflow talk"


def test_two_projects_may_have_modules_of_one_name(tmp_path):
    source = """
        from hera.workflows import Workflow
        from settings import NAME
        workflow = Workflow(name=NAME)
    """
    for name in ("one", "two"):
        module(tmp_path / name, f"NAME = {name!r}", "settings.py")

    report = check(*(module(tmp_path / name, source) for name in ("one", "two")))

    assert [each.name for each in report.workflows] == ["Workflow one", "Workflow two"]


def test_a_module_of_a_package_can_import_its_neighbours(tmp_path):
    module(tmp_path / "project", "NAME = 'inner'", "__init__.py")
    source = "from hera.workflows import Workflow\nfrom . import NAME\nw = [Workflow(name=NAME)]"
    assert check(module(tmp_path / "project", source)).workflows[0].name == "Workflow inner"


@pytest.mark.parametrize(
    ("source", "suffix", "error"),
    [
        ("\nimport not_installed", "", r"flow.py:2: ModuleNotFoundError: .*not_installed"),
        ("\n\ndef (", "", r"flow.py:3: SyntaxError"),
        ("raise SystemExit(0)", "", r"flow.py:1: SystemExit"),
        ("x = 1", "", r"flow.py: there is no workflow in it"),
        ("x = 1", ":y", r"flow.py: it defines no y"),
    ],
)
def test_a_module_that_gives_no_workflow_is_an_error(source, suffix, error, tmp_path):
    with pytest.raises(BideError, match=error):
        check(f"{module(tmp_path, source)}{suffix}")


def test_the_function_refuses_what_it_does_not_know():
    with pytest.raises(BideError, match=r"builtins\.int is not a workflow"):
        check(3)
    with pytest.raises(BideError, match="namespaec is no option"):
        check(Workflow(name="w"), namespaec="x")
