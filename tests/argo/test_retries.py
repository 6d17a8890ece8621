import json

import pytest

from bide import Policy
from bide.commands.main import main
from bide.verdicts.duration import parse_duration
from bide_argo import HardenError
from tests.argo.helpers import by_name, call, dag, hardened, pod, steps, workflow

NONE = Policy(resubmits=0, unknown_resubmits=0, quota_wait="0s")
WAIT = {"name": "wait", "suspend": {}}
JOB = "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: j-}\n"


def strategy_of(manifest, name="work"):
    return by_name(manifest)[name].get("retryStrategy")


def yours(strategy):
    return strategy["expression"].partition(" || /* yours */ ")[2]


def resource(action="create", manifest=JOB, **fields):
    return {"name": "work", "resource": {"action": action, "manifest": manifest, **fields}}


def test_a_step_with_no_retries_gets_the_platforms_alone():
    result, notes = hardened(workflow(steps("main", call("a", "work")), pod("work")))
    strategy = strategy_of(result)
    assert (strategy["limit"], strategy["retryPolicy"], yours(strategy)) == ("10", "Always", "")
    assert strategy["backoff"] == {"duration": "2s", "factor": 2, "cap": "1m"}
    assert strategy_of(result, "main") is None
    assert "work: retries: can now run twice or more (as main.a)" in notes


FAILED = 'lastRetry.status == "Failed"'
OWN = [
    ({"limit": 2}, 12, f"{FAILED} && asInt(retries) < 2"),
    ({"limit": "2", "retryPolicy": "Always"}, "12", "asInt(retries) < 2"),
    (
        {"limit": 1, "retryPolicy": "OnError"},
        11,
        'lastRetry.status == "Error" && asInt(retries) < 1',
    ),
    ({"limit": 1, "expression": "a || b"}, 11, "asInt(retries) < 1 && (a || b)"),
    ({"limit": 1, "expression": "a // why"}, 11, "asInt(retries) < 1 && (a // why\n)"),
    ({"expression": "(a) &&\n(b)\n"}, None, "((a) &&\n(b)\n\n)"),
    ({}, None, FAILED),
    (
        {"limit": "{{inputs.parameters.max-tries}}", "backoff": {"duration": "1m"}},
        "{{=asInt(inputs.parameters['max-tries']) + 10}}",
        f'{FAILED} && asInt(retries) < asInt("{{{{inputs.parameters.max-tries}}}}")',
    ),
]


@pytest.mark.parametrize(("own", "limit", "clause"), OWN)
def test_the_users_retries_keep_their_own_condition_and_can_be_restored(own, limit, clause):
    manifest = workflow(pod("work", retryStrategy=own))
    result, notes = hardened(manifest)
    assert (strategy_of(result).get("limit"), yours(strategy_of(result))) == (limit, clause)
    assert "can use up one of your own retries" in notes
    assert strategy_of(hardened(result, NONE)[0]) == own


def test_a_limit_that_turns_out_to_be_zero_is_an_opt_out():
    result, _ = hardened(
        workflow(pod("work", retryStrategy={"limit": "{{workflow.parameters.n}}"}))
    )
    assert '*/ asInt("{{workflow.parameters.n}}") > 0 && ' in strategy_of(result)["expression"]


def test_own_retries_stay_on_the_pods_template():
    manifest = workflow(dag("main", call("a", "work")), pod("work", retryStrategy={"limit": 2}))
    result, _ = hardened(manifest)
    assert list(by_name(result)) == ["main", "work"]
    assert by_name(result)["main"] == by_name(manifest)["main"]
    assert yours(strategy_of(result)) == f"{FAILED} && asInt(retries) < 2"


@pytest.mark.parametrize("place", ["retryStrategy", "templateDefaults", "controller"])
def test_inherited_retries_are_kept_and_followed(place):
    def given(limit):
        strategy = {"retryStrategy": {"limit": limit, "backoff": {"duration": "9s"}}}
        if place == "controller":
            return {}, {"workflow_defaults": {"spec": strategy}}
        return strategy if place == "retryStrategy" else {place: strategy}, {}

    spec, options = given(2)
    result, _ = hardened(workflow(pod("work"), **spec), **options)
    assert strategy_of(result)["backoff"] == {"duration": "9s"}
    assert yours(strategy_of(result)).endswith("< 2")
    spec, options = given(5)
    result["spec"] |= spec
    assert yours(strategy_of(hardened(result, **options)[0])).endswith("< 5")


MAIN = steps("main", call("work"))
LEFT_ALONE = {
    "opts out": [
        workflow(pod("work", retryStrategy={"limit": "0"})),
        workflow(pod("work", retryStrategy={"limit": 3, "expression": "false"})),
        workflow(pod("work"), retryStrategy={"limit": 0}),
        workflow(
            pod("work", retryStrategy={"limit": 3}),
            templateDefaults={"retryStrategy": {"expression": "false"}},
        ),
        workflow(resource() | {"retryStrategy": {"limit": 0}}),
    ],
    "refuses hardening": [
        workflow(pod("work", metadata={"annotations": {"bide/ignore": "true"}})),
        workflow(pod("work", annotations={"bide/harden": "false"})),
        workflow(pod("work")) | {"metadata": {"labels": {"bide/ignore": "true"}}},
    ],
    "notify twice": [
        workflow(WAIT, MAIN, pod("work"), onExit="main"),
        workflow(WAIT, pod("work"), hooks={"running": {"template": "work"}}),
        workflow(steps("main", call("wait", onExit="work")), WAIT, pod("work")),
    ],
    "free retries would change": [
        workflow(pod("work", "echo {{retries}}", retryStrategy={"limit": 2})),
        workflow(pod("work", podSpecPatch="{{=(sprig.int(retries) + 1) * 64}}")),
        workflow(steps("main", call("work", args={"x": "{{ lastRetry.exitCode }}"})), pod("work")),
    ],
    "daemon": [workflow(pod("work", daemon=True))],
    "failFast": [workflow(MAIN | {"failFast": True}, pod("work"))],
    "pendingTimeout": [workflow(pod("work", pendingTimeout="1m"))],
    "its timeout": [workflow(pod("work"), templateDefaults={"timeout": "1m"})],
    "OnTransientError": [workflow(pod("work", retryStrategy={"retryPolicy": "OnTransientError"}))],
    "no limit": [
        workflow(pod("work", retryStrategy={"retryPolicy": "Always"})),
        workflow(resource() | {"retryStrategy": {}}),
    ],
    "creates nothing": [workflow(resource("delete")), workflow(resource("patch"))],
    "several objects": [workflow(resource(manifest=f"{JOB}---\n{JOB}"))],
}


@pytest.mark.parametrize(
    ("why", "manifest"), [(why, each) for why, cases in LEFT_ALONE.items() for each in cases]
)
def test_what_a_retry_would_change_is_left_alone_with_the_reason(why, manifest):
    result, notes = hardened(manifest)
    assert by_name(result) == by_name(manifest)
    assert any("left alone" in note and why in note for note in notes.splitlines())


def test_a_handler_can_ask_for_retries():
    work = pod("work", metadata={"annotations": {"bide/harden": "true"}})
    assert strategy_of(hardened(workflow(pod("main"), work, onExit="work"))[0])["limit"] == "10"


def test_an_inline_template_is_hardened():
    result, notes = hardened(workflow(dag("main", {"name": "a", "inline": pod("")})))
    assert by_name(result)["main"]["dag"]["tasks"][0]["inline"]["retryStrategy"]["limit"] == "10"
    assert "main.a: retries" in notes


def test_a_library_is_judged_by_the_workflows_that_call_it():
    def together(**spec):
        library = workflow(pod("work"), kind="WorkflowTemplate", name="lib")
        del library["spec"]["entrypoint"]
        step = {"name": "a", "templateRef": {"name": "lib", "template": "work"}}
        callers = [workflow(steps("main", step), **each) for each in spec["callers"]]
        result, notes = hardened({"kind": "List", "items": [library, *callers]})
        return strategy_of(result["items"][0]), notes

    two = {"retryStrategy": {"limit": 2}}
    assert yours(together(callers=[two, two])[0]).endswith("< 2")
    handler = {"onExit": "main", "entrypoint": ""}
    for callers, why in (([two, {}], "different retry"), ([handler], "notify twice")):
        strategy, notes = together(callers=callers)
        assert strategy is None
        assert why in notes


def test_what_stays_unresolved_is_named():
    step = {"name": "a", "templateRef": {"name": "lib", "template": "work"}}
    assert "templateRef lib/work is not among" in hardened(workflow(steps("main", step)))[1]


def test_a_reference_to_a_template_gains_no_field_unless_a_policy_needs_it():
    manifest = workflow(pod("x")) | {"spec": {"workflowTemplateRef": {"name": "lib"}}}
    result, notes = hardened(manifest, Policy(pull_grace="1h"))
    assert "1h" in result["spec"]["podMetadata"]["annotations"]["bide/policy"]
    assert "workflowTemplateRef lib is not among" in notes
    assert hardened(result)[0] == result
    assert hardened(manifest)[0] == manifest


@pytest.mark.parametrize(
    ("own", "edit", "limit", "clause"),
    [
        ({"limit": 2}, {"limit": 5}, 8, f"{FAILED} && asInt(retries) < 5"),
        (
            {"limit": 2},
            ("retries) < 2", "retries) < 4 && (a)"),
            7,
            f"{FAILED} && asInt(retries) < 4 && (a)",
        ),
        (
            {"limit": 2},
            {"retryPolicy": "OnError"},
            5,
            'lastRetry.status == "Error" && asInt(retries) < 2',
        ),
        (None, {"limit": 1}, 4, f"{FAILED} && asInt(retries) < 1"),
        (None, {"backoff": {"duration": "7s"}}, "3", ""),
    ],
)
def test_a_new_policy_keeps_the_users_later_edits(own, edit, limit, clause):
    result, _ = hardened(workflow(pod("work", retryStrategy=own)))
    strategy = strategy_of(result)
    if isinstance(edit, tuple):
        edit = {"expression": strategy["expression"].replace(*edit)}
    strategy |= edit
    strategy = strategy_of(hardened(result, Policy(resubmits=3))[0])
    assert (strategy["limit"], yours(strategy)) == (limit, clause)
    assert strategy["backoff"] == edit.get("backoff", strategy["backoff"])


def test_an_opt_out_made_after_hardening_holds():
    result, _ = hardened(workflow(pod("work"), pod("other")))
    strategy_of(result)["limit"] = 0
    by_name(result)["other"]["metadata"] = {"annotations": {"bide/harden": "false"}}
    result, _ = hardened(result)
    assert (strategy_of(result), strategy_of(result, "other")) == ({"limit": 0}, None)


@pytest.mark.parametrize(("old", "new"), [("pod deleted", "gone"), ("bide v1", "bide v2")])
def test_an_expression_that_is_no_longer_ours_is_kept(old, new):
    result, _ = hardened(workflow(pod("work")))
    strategy_of(result)["expression"] = strategy_of(result)["expression"].replace(old, new)
    again, notes = hardened(result, Policy(resubmits=3))
    assert strategy_of(again) == strategy_of(result)
    assert "left alone" in notes


def test_a_record_from_a_later_bide_is_refused():
    manifest = workflow(pod("work", metadata={"annotations": {"bide/hardened": '{"version":2}'}}))
    with pytest.raises(HardenError, match="upgrade bide"):
        hardened(manifest)


@pytest.mark.parametrize(("wait", "tries"), [("5s", 1), ("1m", 4), ("1h", 31), ("24h", 31)])
def test_a_create_is_tried_until_its_waits_add_up_to_the_policys(wait, tries):
    strategy = strategy_of(hardened(workflow(resource()), Policy(quota_wait=wait))[0])
    assert strategy["limit"] == str(tries)
    assert "exceeded quota" in strategy["expression"]
    assert "pod deleted" not in strategy["expression"]
    assert "maxDuration" not in strategy["backoff"]


def waits_on_an_old_argo(strategy):
    """Before 3.7.9, Argo multiplies 64 bits of nanoseconds and only then applies the cap."""
    backoff = strategy["backoff"]
    first = int(parse_duration(backoff["duration"]).total_seconds())
    cap = parse_duration(backoff.get("cap", backoff["duration"])).total_seconds()
    waits = [first * backoff.get("factor", 1) ** n for n in range(int(strategy["limit"]))]
    assert max(waits) * 10**9 < 2**63
    return [min(wait, cap) for wait in waits]


@pytest.mark.parametrize("own", [None, {"limit": 3}, {"limit": 29}, {"limit": 50}])
@pytest.mark.parametrize("hours", [1, 24, 720])
def test_the_wait_for_quota_cannot_overflow(hours, own):
    manifest = workflow(resource() | {"retryStrategy": own})
    strategy = strategy_of(hardened(manifest, Policy(quota_wait=f"{hours}h"))[0])
    waits = waits_on_an_old_argo(strategy)
    free = waits[: len(waits) - (own or {}).get("limit", 0)]
    assert hours <= sum(free) / 3600 < hours * 1.02


@pytest.mark.parametrize(("resubmits", "own"), [(10, None), (100, None), (10, {"limit": 40})])
def test_the_pause_after_a_fault_cannot_overflow(resubmits, own):
    manifest = workflow(pod("work", retryStrategy=own))
    strategy = strategy_of(hardened(manifest, Policy(resubmits=resubmits))[0])
    assert min(waits_on_an_old_argo(strategy)) >= 2


def stored(manifest):
    return manifest["spec"]["podMetadata"]["annotations"]["bide/policy"]


def carrying(text):
    return workflow(pod("work"), podMetadata={"annotations": {"bide/policy": text}})


def test_a_file_keeps_its_policy_and_given_options_go_over_it():
    text = '{"version": 1, "resubmits": 4, "max_disk": "8Gi", "pull_grace": "1h"}'
    result, notes = hardened(carrying(text))
    assert (stored(result), strategy_of(result)["limit"]) == (text, "4")
    assert "unknown option 'max_disk'" in notes
    result, _ = hardened(result, Policy(pull_grace="5m"))
    assert stored(result) == '{"version":1,"max_disk":"8Gi","pull_grace":"5m","resubmits":4}'
    assert strategy_of(result)["limit"] == "4"


@pytest.mark.parametrize("text", ["{{workflow.parameters.policy}}", '{"version":2}', "[1]"])
def test_a_policy_that_cannot_be_read_stays_until_another_is_given(text):
    result, notes = hardened(carrying(text))
    assert (stored(result), "it stays in the file" in notes) == (text, True)
    result, notes = hardened(result, Policy(resubmits=3))
    assert (stored(result), "replaces it" in notes) == ('{"version":1,"resubmits":3}', True)


def test_a_templates_own_policy_sets_its_retries():
    work = pod("work", metadata={"annotations": {"bide/policy": '{"resubmits":4}'}})
    result, _ = hardened(workflow(work, pod("other")), Policy(resubmits=7))
    assert (strategy_of(result)["limit"], strategy_of(result, "other")["limit"]) == ("4", "7")


def test_a_job_that_is_waited_for_names_its_step():
    manifest = workflow(resource(successCondition="status.succeeded > 0", flags=["--validate"]))
    result, notes = hardened(manifest)
    flags = by_name(result)["work"]["resource"]["flags"]
    assert flags == ["--validate", "--field-manager=bide/{{pod.name}}"]
    assert "bide serve" in notes
    result["metadata"]["annotations"] = {"bide/ignore": "true"}
    assert by_name(hardened(result)[0]) == by_name(manifest)


@pytest.mark.parametrize("own", [1, 2, 3, 5, 12])
def test_a_shared_backoff_is_short_for_the_users_retries_and_long_for_the_platforms(own):
    strategy = strategy_of(hardened(workflow(pod("work", retryStrategy={"limit": own})))[0])
    first, cap = (
        parse_duration(strategy["backoff"][x]).total_seconds() for x in ("duration", "cap")
    )
    waits = [min(cap, first * strategy["backoff"]["factor"] ** n) for n in range(own + 10)]

    assert max(waits[: own + 1]) <= 10
    assert sum(waits) > 300


@pytest.mark.parametrize("own", [13, "{{workflow.parameters.tries}}"])
def test_with_many_retries_or_an_unknown_number_every_wait_is_short(own):
    strategy = strategy_of(hardened(workflow(pod("work", retryStrategy={"limit": own})))[0])
    assert strategy["backoff"] == {"duration": "2s", "factor": 2, "cap": "10s"}


def test_the_users_max_duration_stays_and_a_note_says_what_it_costs():
    backoff = {"duration": "1s", "maxDuration": "1h"}
    result, notes = hardened(workflow(pod("work", retryStrategy={"limit": 2, "backoff": backoff})))

    assert strategy_of(result)["backoff"] == backoff
    assert "its maxDuration ends bide's retries too, 1h after" in notes


def test_a_workflow_that_its_expressions_make_large_gets_a_note():
    def notes(count):
        return hardened(workflow(*(pod(f"work-{n}") for n in range(count))))[1]

    assert "--server-side" in notes(60)
    assert "--server-side" not in notes(30)


@pytest.mark.parametrize("own", [{}, {"retryStrategy": {"limit": 2}}])
def test_a_sites_injected_containers_are_kept_until_others_are_given(own, tmp_path):
    path, policy = tmp_path / "flow.json", tmp_path / "policy.toml"
    path.write_text(json.dumps(workflow(pod("work", **own))))

    def expression_with(*names):
        policy.write_text(f"[containers]\ninjected = {json.dumps(names)}")
        assert main(["harden", "--in-place", "--quiet", "--policy", str(policy), str(path)]) == 0
        return strategy_of(json.loads(path.read_text()))["expression"]

    first = expression_with("mesh-*", "guard")
    assert r"|mesh-\S*|guard): Error" in first
    assert expression_with() == first
    assert "mesh" not in expression_with("guard")
