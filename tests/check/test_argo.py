"""Argo's workflows, offline."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bide import BideError, Policy
from bide.check import check
from bide.check.needs import needs_of
from bide.check.plan import UNKNOWN, Need
from bide.commands.main import main
from bide_argo import harden
from bide_argo.workflows.merge import patched
from tests.argo.helpers import call, dag, pod, steps, workflow
from tests.check.helpers import RETRIED, costs, found, line_at, notes, planned_pods, save, sized
from tests.check.test_real_pods import argo_cases


def fan_out(items=9, **fields):
    loop = call("wide", "work", withSequence={"count": str(items)})
    return dag(
        "main", loop, call("first", "work"), call("second", "work", depends="first"), **fields
    )


def hardened(manifest, policy=None):
    return harden(manifest, policy, on_note=lambda note: None)


@pytest.mark.parametrize("where", ["workflow", "template"])
def test_a_wide_loop_starves_its_siblings_until_it_is_hardened(where, tmp_path):
    limit = {"parallelism": 3}
    own, spec = (limit, {}) if where == "template" else ({}, limit)
    manifest = workflow(fan_out(**own), pod("work", **RETRIED), **spec)

    report = check(save(tmp_path, manifest))

    assert costs(report) == {"main.wide": 9, "main.first": 1, "main.second": 1}
    [finding] = report.findings
    assert (finding.code, line_at(finding.place)) == ("starves", "- name: wide")
    assert finding.message.endswith("is 3, so it can starve first, second")
    assert "bide harden" in finding.fix
    after = check(hardened(manifest))
    assert (after.findings, notes(after)) == ([], "")


@pytest.mark.parametrize(
    "manifest",
    [
        workflow(fan_out(), pod("work")),
        workflow(fan_out(2), pod("work"), parallelism=3),
        workflow(fan_out(), pod("work"), parallelism=1),
        workflow(
            steps("main", call("wide", "work", withParam="{{x}}"), call("later", "work")),
            pod("work"),
            parallelism=3,
        ),
        workflow(
            dag("main", call("inner"), call("work")),
            dag("inner", call("wide", "work", withParam="{{x}}"), parallelism=2),
            pod("work"),
            parallelism=3,
        ),
    ],
    ids=["no limit", "room for all", "one at a time", "no sibling", "a limit of its own"],
)
def test_a_loop_that_starves_nobody_is_no_finding(manifest):
    assert found(check(manifest | {"spec": manifest["spec"] | RETRIED})) == []


@pytest.mark.parametrize("limit", [2, 3, 10])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("loops", [1, 3])
def test_the_advice_gives_the_ceiling_that_hardening_sets(limit, nested, loops):
    body = "inner" if nested else "work"
    wide = [call(f"wide{n}", body, withSequence={"count": "20"}) for n in range(loops)]
    inner = dag("inner", call("work", withSequence={"count": "20"}))
    top = dag("main", *wide, call("side", "work"))
    manifest = workflow(top, inner, pod("work", **RETRIED), parallelism=limit)

    before, after = check(manifest).findings, hardened(manifest)
    kept = harden(manifest, ceiling=limit, on_note=lambda note: None)
    alone = harden(manifest, retries_only=True, on_note=lambda note: None)

    assert before
    for finding in before:
        assert f"to {after['spec']['parallelism']}. With `--ceiling {limit}`" in finding.fix
    assert check(after).findings == check(kept).findings == []
    assert len(check(alone).findings) == len(before)


def test_a_wrapper_of_the_first_release_is_noted_until_it_is_hardened_again():
    old = hardened(workflow(fan_out(), pod("work"), parallelism=3))
    old["spec"]["templates"][-1]["retryStrategy"] = {"limit": "0"}

    assert "`argo retry` can hang" in notes(check(old))
    assert notes(check(hardened(old))) == ""


def test_a_loop_in_another_file_is_reported_where_it_is_written(tmp_path):
    loop = dag("loop", call("wide", "work", withParam="{{inputs.parameters.all}}"))
    save(
        tmp_path,
        workflow(loop, pod("work"), kind="WorkflowTemplate", name="lib", **RETRIED),
        name="lib.yaml",
    )
    use = {"name": "use", "templateRef": {"name": "lib", "template": "loop"}}
    save(tmp_path, workflow(dag("main", use, call("side")), pod("side"), parallelism=4, **RETRIED))

    [finding] = check(tmp_path).findings

    assert (finding.step, finding.place.file) == ("loop.wide", str(tmp_path / "lib.yaml"))
    assert "a slot for each item" in finding.message
    assert "side" in finding.message
    assert "bide harden" in finding.fix
    assert main(["harden", "-qi", str(tmp_path)]) == 0
    assert check(tmp_path).findings == []


def test_a_loop_that_hardening_cannot_move_says_why_and_is_then_a_note():
    manifest = workflow(fan_out(), pod("work"), parallelism=3, **RETRIED)
    manifest["spec"]["templates"][0]["dag"]["tasks"][2]["depends"] = "wide.AnySucceeded"

    [finding] = check(manifest).findings
    after = check(hardened(manifest))

    assert "Hardening leaves it alone" in finding.fix
    assert after.findings == []
    assert "so it can starve first" in notes(after)


def test_the_controllers_defaults_count(tmp_path):
    defaults = json.dumps({"spec": {"parallelism": 2, **RETRIED}})
    config = {"kind": "ConfigMap", "data": {"workflowDefaults": defaults}}

    report = check(workflow(fan_out(), pod("work")), argo_config=save(tmp_path, config))

    assert found(report) == [("starves", "main.wide")]


@pytest.mark.parametrize(
    ("strategy", "finding", "note"),
    [
        (None, "it has no retryStrategy", ""),
        ({"limit": 3}, "OnFailure does not cover a pod that is deleted", ""),
        ({"limit": 3, "retryPolicy": "OnError"}, "a pod that its node evicts", ""),
        ({"limit": 3, "retryPolicy": "Always"}, "", ""),
        ({"limit": "0"}, "", "it opts out of retries"),
        ({"limit": 3, "expression": "lastRetry.exitCode == '2'"}, "", "its own retry expression"),
    ],
)
@pytest.mark.parametrize("where", ["template", "spec", "templateDefaults"])
def test_an_eviction_kills_what_argo_would_not_retry(strategy, finding, note, where):
    field = {"retryStrategy": strategy} if strategy else {}
    spec = {"spec": field, "templateDefaults": {"templateDefaults": field}}.get(where, {})
    manifest = workflow(pod("work", **(field if where == "template" else {})), **spec)

    report = check(manifest)

    assert [finding in each.message for each in report.findings] == [True] * bool(finding)
    assert note in notes(report)
    assert bool(note) == bool(notes(report))
    assert check(hardened(manifest)).findings == []


def test_what_hardening_leaves_alone_is_a_note():
    resource = {"name": "job", "resource": {"action": "create", "manifest": "kind: Thing"}}
    manifest = workflow(dag("main", call("job")), resource, pod("notify"), onExit="notify")

    report = check(manifest)

    assert report.findings == []
    assert "notify: an eviction would kill this step" in notes(report)
    assert "could create its object twice" in notes(report)


def test_a_policy_with_no_resubmits_is_the_authors_choice():
    policy = Policy(resubmits=0, unknown_resubmits=0)
    assert check(hardened(workflow(pod("work")), policy)).findings == []


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (workflow(dag("main", call("a", "w", depends="a")), pod("w")), "template main has a cycle"),
        (workflow(dag("main", call("w", depends="gone")), pod("w")), "has no node 'gone'"),
        (workflow(sized("w", volumeMounts=[{"name": "v", "mountPath": "/v"}])), "volume v"),
        (workflow(pod("w", podSpecPatch="{containers: [")), "podSpecPatch"),
        (workflow(pod("w"), podMetadata={"annotations": {"bide/policy": "soon"}}), "bide/policy"),
    ],
)
def test_what_argo_cannot_run_is_invalid(manifest, words):
    [finding] = check(manifest | {"spec": manifest["spec"] | RETRIED}).findings
    assert finding.code == "invalid"
    assert words in finding.message


def test_a_template_that_is_not_among_the_inputs_is_named():
    use = {"name": "use", "templateRef": {"name": "lib", "template": "work"}}
    assert "templateRef lib/work is not among" in notes(check(workflow(dag("main", use))))


def test_parameters_reach_the_pod_and_the_rest_is_unknown(tmp_path):
    secrets = ["{{inputs.parameters.a}}", "{{inputs.parameters.b}}", "x-{{inputs.parameters.c}}"]
    work = sized("work", envFrom=[{"secretRef": {"name": name}} for name in secrets])
    work["inputs"] = {"parameters": [{"name": "a"}, {"name": "b", "value": "own"}, {"name": "c"}]}
    arguments = {
        "a": "{{workflow.parameters.stage}}-{{item.id}}",
        "c": "{{tasks.x.outputs.result}}",
    }
    top = dag("main", call("work", args=arguments, withItems=[{"id": 7}]))
    manifest = workflow(top, work, arguments={"parameters": [{"name": "stage", "value": "dev"}]})

    planned = planned_pods(save(tmp_path, manifest), "-p", "stage=prod")["work"].manifest

    assert needs_of(planned) == [Need("Secret", "prod-7"), Need("Secret", "own")]
    assert f"x-{UNKNOWN}" in json.dumps(planned)


def test_a_recursion_whose_arguments_grow_comes_to_an_end():
    again = call("again", "main", args={"n": "{{inputs.parameters.n}}1"})
    top = steps("main", [call("work"), again], inputs={"parameters": [{"name": "n", "value": "1"}]})
    assert "first 1000 sets of parameters" in notes(check(workflow(top, pod("work"), **RETRIED)))


@pytest.mark.parametrize(
    ("patch", "result"),
    [
        ({"env": [{"name": "a", "value": "2"}]}, {"env": [{"name": "a", "value": "2"}], "x": [1]}),
        ({"env": [{"name": "a", "$patch": "delete"}], "x": [2]}, {"env": [], "x": [2]}),
        ({"env": [{"name": "b"}, {"$patch": "replace"}], "x": None}, {"env": [{"name": "b"}]}),
    ],
)
def test_a_patch_merges_as_in_kubernetes(patch, result):
    base = {"env": [{"name": "a", "value": "1"}], "x": [1]}
    assert patched(base, patch, null_deletes=True) == result


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


RICH = argo_cases()
RICH["spec"]["parallelism"] = 2
RICH["spec"]["templates"][0]["dag"]["tasks"][0] |= {"withItems": [1, 2, 3], "onExit": "script"}
JUNK = [None, 0, -1, True, "", "{{", "{{x}}", [], [None], ["a"], [{}], {}, {"name": []}]


def damaged(path, junk):
    holder = manifest = copy.deepcopy(RICH)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = copy.deepcopy(junk)
    return manifest


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(list(paths(RICH))[1:]), st.sampled_from(JUNK))
@pytest.mark.soak
def test_a_field_of_any_type_gives_a_report_or_an_error_that_names_a_place(path, junk):
    try:
        outcome = check(damaged(path, junk)).to_json()
    except BideError as error:
        outcome = str(error)
    assert "test_argo.py" in outcome
