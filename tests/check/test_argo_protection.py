"""Which of an Argo workflow's steps are protected, and that each fix works."""

import copy

import pytest

from bide.check import Protection, check
from tests.argo.helpers import call, dag, pod, steps, workflow
from tests.check.helpers import RETRIED, found, line_at, module, notes, save, states
from tests.check.test_argo import hardened


def annotated(value, key="bide/harden"):
    return {"metadata": {"annotations": {key: value}}}


def shared(**run):
    return workflow(
        steps("main", call("train", "run"), call("test", "run")),
        steps("cleanup", call("notify", "run")),
        pod("run", **run),
        onExit="cleanup",
    )


def test_each_step_hook_and_inline_template_counts_once(tmp_path):
    inline = {"name": "small", "inline": {"container": pod("x")["container"]}}
    top = dag(
        "main",
        call("wide", "work", withItems=[1, 2, 3]),
        call("again", "work", hooks={"exit": {"template": "notify"}}),
        call("pause"),
        inline,
    )
    rest = pod("work"), pod("notify"), pod("unused"), {"name": "pause", "suspend": {}}
    manifest = workflow(top, *rest, parallelism=2)

    report = check(save(tmp_path, manifest))

    assert {each.step: line_at(each.place) for each in report.unprotected} == {
        "main.wide": "- name: wide",
        "main.again": "- name: again",
        "main.again.hooks.exit": "- name: again",
        "main.small": "- name: small",
    }
    assert report.protection == Protection(unprotected=4)
    assert check(hardened(manifest)).protection == Protection(protected=3, unprotected=1)


@pytest.mark.parametrize(
    ("template", "spec"),
    [
        ({"retryStrategy": {"limit": "0"}}, {}),
        ({"retryStrategy": {"expression": "false"}}, {}),
        (annotated("true", "bide/ignore"), {}),
        (annotated("false"), {}),
        ({}, {"retryStrategy": {"limit": 0}}),
        ({}, {"podMetadata": {"labels": {"bide/ignore": "true"}}}),
    ],
)
def test_each_way_to_opt_out(template, spec):
    manifest = workflow(pod("work", **template), **spec)
    for report in (check(manifest), check(hardened(manifest))):
        assert (report.protection, report.findings) == (Protection(opted_out=1), [])


def test_of_those_that_share_a_template_only_the_exit_handler_is_unprotected_until_either_fix():
    report = check(hardened(shared()))
    apart = shared()
    apart["spec"]["templates"][1] = steps("cleanup", call("notify", "copy"))
    apart["spec"]["templates"].append(pod("copy", **annotated("false")))

    assert report.findings == []
    assert report.protection == Protection(protected=2, unprotected=1)
    assert [each.step for each in report.unprotected] == ["cleanup.notify"]
    assert 'annotate template run with bide/harden: "true"' in report.unprotected[0].fix
    assert check(hardened(shared(**annotated("true")))).protection == Protection(protected=3)
    assert check(hardened(apart)).protection == Protection(protected=2, opted_out=1)


@pytest.mark.parametrize(
    ("template", "can_be_allowed"),
    [
        (pod("last"), True),
        (pod("last", timeout="1m"), False),
        (pod("last", daemon=True), False),
        ({"name": "last", "resource": {"action": "delete", "manifest": "kind: Thing"}}, False),
    ],
)
def test_an_exit_handler_is_unprotected_until_its_author_decides(template, can_be_allowed):
    def state(**more):
        manifest = workflow(pod("work"), copy.deepcopy(template) | more, onExit="last")
        return next(each for each in check(hardened(manifest)).steps if each.step == "last")

    assert state().state == "unprotected"
    assert ('bide/harden: "true"' in state().fix) == can_be_allowed
    assert (state(**annotated("true")).state == "protected") == can_be_allowed
    assert 'bide/harden: "false"' in state().fix
    assert state(**annotated("false")).state == "opted-out"


def test_a_step_of_a_library_counts_once_for_all_its_callers(tmp_path):
    library = workflow(dag("all", call("work")), pod("work"), kind="WorkflowTemplate", name="lib")
    use = {"name": "use", "templateRef": {"name": "lib", "template": "all"}}
    callers = [workflow(dag("main", use), name=name) for name in "ab"]

    report = check(save(tmp_path, library, *callers))

    assert report.protection == Protection(unprotected=1)
    assert [each.protection.unprotected for each in report.workflows] == [1, 1, 1]


def test_workflows_at_one_place_do_not_share_their_steps():
    report = check(workflow(pod("work"), name="a"), workflow(pod("work"), name="b"))
    assert [each.holder for each in report.unprotected] == ["Workflow a", "Workflow b"]


CHILD = {"name": "make", "resource": {"action": "create", "manifest": "kind: Workflow"}}


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (workflow(dag("main", call("a", "{{tasks.x.outputs.result}}"))), "chosen at run time"),
        (workflow(dag("main", call("gone"))), "template gone is not among"),
        (workflow(pod("a")) | {"spec": {"workflowTemplateRef": {"name": "lib"}}}, "Ref lib is not"),
        (workflow(pod("a")) | {"spec": {"templates": [pod("a")]}}, "no entrypoint"),
        (workflow(CHILD), "another workflow"),
    ],
)
def test_what_cannot_be_seen_is_named(manifest, reason):
    [unseen] = [each for each in check(manifest).steps if each.state == "not-checked"]
    assert reason in unseen.reason


def test_heras_steps_are_counted_at_their_lines(tmp_path):
    pytest.importorskip("hera")
    source = """
        from hera.workflows import Container, Steps, Workflow
        from bide_argo import harden

        with Workflow(name="w", entrypoint="main", on_exit="notify") as w:
            work = Container(name="work", image="busybox")
            Container(name="notify", image="busybox")
            with Steps(name="main"):
                work(name="first")
        w = harden(w)
    """

    report = check(module(tmp_path, source))

    assert states(report) == {"notify": "unprotected", "main.first": "protected"}
    assert line_at(report.unprotected[0].place).startswith('Container(name="notify"')


@pytest.mark.parametrize(("version", "codes"), [('"version":1,', []), ("", ["invalid"])])
def test_an_unknown_option_voids_nothing_and_is_a_finding_only_if_a_person_wrote_it(version, codes):
    policy = f'{{{version}"later":"1h","resubmits":0,"unknown_resubmits":0}}'
    annotations = {"annotations": {"bide/policy": policy}}
    top = dag("main", call("work"), call("safe"))

    report = check(workflow(top, pod("work"), pod("safe", **RETRIED), podMetadata=annotations))

    assert [code for code, _ in found(report)] == codes
    assert "unknown option 'later'" in notes(report) + str(report.findings)
    assert states(report) == {"main.work": "opted-out", "main.safe": "protected"}
