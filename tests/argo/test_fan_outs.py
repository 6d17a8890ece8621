import json

import pytest

from bide_argo import HardenError
from tests.argo.helpers import by_name, call, dag, hardened, lint, needs_lint, pod, steps, workflow
from tests.argo.loop_cases import CASES, ITEM, SIDE, TEMPLATES, reads

NINE = {"withSequence": {"count": 9}}
LOOP = call("loop", "give", ITEM, **NINE)
UNKNOWN = call("loop", "give", ITEM, withParam="{{workflow.parameters.list}}")


def flow(*templates, **spec):
    return workflow(*templates, *TEMPLATES, **{"parallelism": 3} | spec)


def limits(manifest):
    found = {name: t["parallelism"] for name, t in by_name(manifest).items() if "parallelism" in t}
    return manifest["spec"].get("parallelism"), found


def test_a_loop_beside_a_chain_gets_its_own_limit():
    result, notes = hardened(flow(dag("main", LOOP, SIDE, call("next", "pause", depends="side"))))
    assert limits(result) == (4, {"main-loop-fan-out": 3})
    assert by_name(result)["main"]["dag"]["tasks"][0] == call("loop", "main-loop-fan-out")
    assert by_name(result)["main-loop-fan-out"]["dag"]["tasks"] == [LOOP]
    assert "retryStrategy" not in by_name(result)["main-loop-fan-out"]
    assert list(by_name(result)) == ["main", *(t["name"] for t in TEMPLATES), "main-loop-fan-out"]
    assert "at most 4 pods run at once; spec.parallelism was 3" in notes


def test_the_other_steps_keep_the_old_limit_between_them():
    result, _ = hardened(flow(steps("main", [LOOP, *(call(n, "pause") for n in "abcde")])))
    assert limits(result) == (5, {"main": 3, "main-loop-fan-out": 3})


def test_a_loop_that_is_alone_in_its_template_needs_only_a_limit():
    result, _ = hardened(flow(dag("main", call("sub"), SIDE), steps("sub", LOOP)))
    assert limits(result) == (4, {"sub": 3})


def test_nested_loops_share_twice_the_old_limit():
    result, _ = hardened(flow(dag("main", call("sub", **NINE), SIDE), dag("sub", UNKNOWN, SIDE)))
    assert limits(result) == (5, {"main-sub-fan-out": 2, "sub-loop-fan-out": 1})


def test_two_lists_of_unknown_length_share_evenly():
    outer = call("sub", withParam="{{workflow.parameters.list}}")
    result, notes = hardened(flow(dag("main", outer, SIDE), dag("sub", UNKNOWN), parallelism=100))
    assert limits(result) == (197, {"main-sub-fan-out": 14, "sub": 14})
    assert "at most 197 pods" in notes


@pytest.mark.parametrize(
    ("ceiling", "written", "width"), [(2, 2, 1), (3, 3, 2), (4, 4, 3), (50, 4, 3)]
)
def test_a_loop_gives_up_the_slots_that_the_ceiling_lacks(ceiling, written, width):
    result, notes = hardened(flow(dag("main", LOOP, SIDE)), ceiling=ceiling)
    assert limits(result) == (written, {"main-loop-fan-out": width})
    assert f"at most {written} pods" in notes
    assert hardened(result)[0] == result


def test_loops_share_only_with_what_runs_beside_them():
    three = [LOOP | {"name": name} for name in "abc"]
    result, _ = hardened(flow(steps("main", three, [LOOP, SIDE]), parallelism=4))
    widths = {f"main-{name}-fan-out": 2 for name in "abc"} | {"main-loop-fan-out": 4}
    assert limits(result) == (6, widths)


def test_a_ceiling_that_is_too_low_for_all_still_holds_and_says_so():
    result, notes = hardened(flow(dag("main", LOOP, LOOP | {"name": "b"}, SIDE)), ceiling=2)
    assert limits(result) == (2, {"main-loop-fan-out": 1, "main-b-fan-out": 1})
    assert "a higher ceiling avoids that" in notes


def test_a_ceiling_limits_a_workflow_that_had_no_limit():
    result, notes = hardened(flow(dag("main", UNKNOWN, SIDE), parallelism=None), ceiling=5)
    assert limits(result) == (5, {"main-loop-fan-out": 4})
    assert "at most 5 pods" in notes


def test_retries_only_leaves_loops_and_limits_as_written():
    manifest = flow(dag("main", LOOP, SIDE))
    result, _ = hardened(manifest, retries_only=True)
    assert (limits(result), by_name(result)["main"]) == ((3, {}), by_name(manifest)["main"])
    assert by_name(result)["give"]["retryStrategy"]["limit"] == "10"


@pytest.mark.parametrize(
    "options",
    [{"ceiling": 0}, {"ceiling": "3"}, {"ceiling": True}, {"ceiling": 3, "retries_only": True}],
)
def test_a_ceiling_that_means_nothing_is_refused(options):
    with pytest.raises(HardenError, match="ceiling"):
        hardened(flow(dag("main", LOOP, SIDE)), **options)


def test_a_templates_own_limit_is_shared_under_a_written_ceiling():
    manifest = workflow(dag("main", LOOP, SIDE, parallelism=2), *TEMPLATES)
    result, notes = hardened(manifest)
    assert limits(result) == (3, {"main": 2, "main-loop-fan-out": 2})
    assert "at most 3 pods" in notes
    assert limits(hardened(manifest, ceiling=2)[0]) == (2, {"main": 2, "main-loop-fan-out": 1})


def test_a_templates_limit_is_not_raised_where_no_ceiling_can_be_counted():
    capped = dag("capped", LOOP, SIDE, parallelism=3)
    result, notes = hardened(workflow(steps("main", UNKNOWN, call("capped")), capped, *TEMPLATES))
    assert limits(result) == (None, {"capped": 3, "capped-loop-fan-out": 2})
    assert "its pods cannot be counted" in notes


def test_a_templates_limit_is_also_written_where_a_retry_cannot_exceed_it():
    result, notes = hardened(workflow(dag("main", LOOP, parallelism=2), *TEMPLATES))
    assert limits(result) == (2, {"main": 2})
    assert "at most 2 pods" in notes


def test_the_controllers_default_is_overridden_and_never_just_removed():
    manifest = workflow(dag("main", LOOP, SIDE), *TEMPLATES)
    result, _ = hardened(manifest, workflow_defaults={"spec": {"parallelism": 3}})
    assert limits(result) == (4, {"main-loop-fan-out": 3})


def test_a_recursive_template_still_has_a_ceiling():
    result, _ = hardened(flow(steps("main", [UNKNOWN, SIDE], call("main", when="1 == 2"))))
    assert limits(result) == (4, {"main-loop-fan-out": 3})


@pytest.mark.parametrize(
    "manifest",
    [
        flow(steps("main", SIDE, LOOP, call("last", "pause"))),
        flow(dag("main", LOOP, SIDE), parallelism=10),
        flow(dag("main", LOOP, SIDE), parallelism=1),
        flow(dag("main", LOOP, SIDE), parallelism=None),
    ],
    ids=["no sibling", "room for all", "one at a time", "no limit"],
)
def test_a_loop_that_starves_nobody_stays(manifest):
    result, _ = hardened(manifest)
    assert limits(result) == limits(manifest)
    assert by_name(result)["main"] == by_name(manifest)["main"]


def test_limits_follow_the_users_later_edits():
    result, _ = hardened(flow(dag("main", LOOP, SIDE)))
    result["spec"]["parallelism"] = 6
    result, _ = hardened(result)
    assert limits(result) == (7, {"main-loop-fan-out": 6})
    by_name(result)["main-loop-fan-out"]["parallelism"] = 8
    result, _ = hardened(result)
    assert limits(result) == (9, {"main-loop-fan-out": 8})
    by_name(result)["main"]["dag"]["tasks"].append(call("new", "pause"))
    assert limits(hardened(result)[0]) == (10, {"main-loop-fan-out": 8})


def test_a_loop_in_another_file_counts_with_the_limit_that_it_gets_there():
    def together(**spec):
        library = flow(dag("sub", UNKNOWN, SIDE), kind="WorkflowTemplate", name="lib", **spec)
        step = {"name": "sub", "templateRef": {"name": "lib", "template": "sub"}}
        result, notes = hardened(
            {"kind": "List", "items": [flow(dag("main", step, SIDE)), library]}
        )
        return result["items"][0]["spec"]["parallelism"], notes

    assert together(parallelism=5)[0] == 6
    ceiling, notes = together(parallelism=None)
    assert ceiling == 5
    assert "WorkflowTemplate lib: sub.loop: fan-out: counts as 1, and runs 3 items" in notes


def test_a_library_is_limited_only_as_far_as_slows_no_known_caller():
    def together(*budgets):
        library = workflow(dag("sub", UNKNOWN), *TEMPLATES, kind="WorkflowTemplate", name="lib")
        step = {"name": "sub", "templateRef": {"name": "lib", "template": "sub"}}
        callers = [flow(dag("main", step, SIDE), parallelism=each) for each in budgets]
        result, notes = hardened({"kind": "List", "items": [*callers, library]})
        return [limits(each) for each in result["items"]], notes

    assert together(3, 5)[0] == [(6, {}), (6, {}), (None, {"sub": 5})]
    found, notes = together(3, None)
    assert found == [(3, {}), (None, {}), (None, {})]
    assert "it is in WorkflowTemplate lib; give it a parallelism there" in notes


def main(*tasks, **fields):
    return dag("main", *tasks, SIDE, **fields)


MAYBE = call("maybe", "give", {"x": "1"}, when="1 == 2")
AGGREGATE = "tasks.loop.outputs.parameters.p"
STUCK = {
    "AnySucceeded": flow(main(LOOP, call("a", "pause", depends="loop.AnySucceeded"))),
    "failFast": flow(main(LOOP, failFast=True)),
    "daemons": flow(main(call("loop", "serve", **NINE)), pod("serve", daemon=True)),
    "refuses hardening": flow(main(LOOP, metadata={"annotations": {"bide/harden": "false"}})),
    "`argo retry` hangs": flow(main(LOOP), retryStrategy={"limit": 1}),
    "workflow's retryStrategy": flow(main(LOOP), templateDefaults={"retryStrategy": {"limit": 0}}),
    "inherit metrics": flow(main(LOOP), templateDefaults={"metrics": {"prometheus": []}}),
    "read can run after a failure": flow(main(LOOP, reads(AGGREGATE, depends="loop.Failed"))),
    "has continueOn": flow(
        main(LOOP | {"continueOn": {"failed": True}}, call("a", "pause", dependencies=["loop"]))
    ),
    "reads tasks.name": flow(
        main(call("loop", "named", **NINE), call("a", "pause", depends="loop")),
        pod("named", "echo {{tasks.name}}"),
    ),
    "cannot be passed out": flow(main(LOOP, reads("tasks.loop.exitCode", depends="loop"))),
    "reads retries": flow(main(call("loop", "give", {"x": "{{retries}}"}, **NINE))),
    "does not wait": flow(main(reads("tasks.side.id", "loop", **NINE))),
    "joins the item": flow(
        main(MAYBE, reads("=tasks[item].status", "loop", depends="maybe", **NINE))
    ),
    "builds the name": flow(
        main(MAYBE, reads("tasks.{{item}}.status", "loop", depends="maybe", **NINE))
    ),
    "its hook reads": flow(
        main(LOOP | {"hooks": {"a": {"expression": "tasks.side.status", "template": "pause"}}})
    ),
    "is a parameter": flow(main(call("loop", "{{inputs.parameters.t}}", **NINE))),
    "its `when` or an empty list": flow(
        main(UNKNOWN | {"when": "1 == 1"}, call("a", "pause", depends="loop.Succeeded"))
    ),
    "falls back to a default": flow(
        main(
            MAYBE,
            reads("tasks.maybe.outputs.parameters.p", "loop", "fallback", depends="maybe", **NINE),
        )
    ),
    "global output": flow(
        main(
            call("loop", "publish", **NINE), reads("workflow.outputs.parameters.a", depends="loop")
        ),
        pod("publish", outputs={"parameters": [{"name": "p", "globalName": "{{node.name}}"}]}),
    ),
    "spec.volumes": flow(main(LOOP), volumes=[{"name": "{{" + AGGREGATE + "}}"}]),
    "allows 200 templates": flow(main(LOOP), *(pod(f"t{n}") for n in range(199 - len(TEMPLATES)))),
}


@pytest.mark.parametrize("why", STUCK)
def test_a_loop_that_cannot_move_stays_with_the_reason(why):
    result, notes = hardened(STUCK[why])
    assert by_name(result)["main"] == by_name(STUCK[why])["main"]
    assert limits(result) == (3, {})
    (note,) = [each for each in notes.splitlines() if "main.loop: left alone" in each]
    assert why in note
    assert "can still starve" in note


def test_a_loop_that_another_loops_move_sets_free_moves_in_the_same_pass():
    second = reads("tasks.first.outputs.parameters.p", "second", depends="first", **NINE)
    second["template"] = "fallback"
    first = call("first", "give", ITEM, **NINE)
    result, notes = hardened(flow(main(second, first)))
    assert set(limits(result)[1]) == {"main-first-fan-out", "main-second-fan-out"}
    assert "left alone" not in notes


def test_a_workflow_that_refuses_later_gets_its_loops_and_limits_back():
    manifest = workflow(dag("main", LOOP, SIDE, parallelism=2), *TEMPLATES)
    result, _ = hardened(manifest)
    result["metadata"]["annotations"]["bide/harden"] = "false"
    result, _ = hardened(result)
    assert (by_name(result), limits(result)) == (by_name(manifest), limits(manifest))


def test_a_default_parallelism_is_not_overridden():
    manifest = flow(main(call("sub")), steps("sub", LOOP), templateDefaults={"parallelism": 2})
    assert limits(hardened(manifest)[0]) == (3, {})


def test_a_wrapper_takes_a_name_that_is_free():
    result, _ = hardened(flow(dag("main", LOOP, SIDE), pod("main-loop-fan-out")))
    assert limits(result)[1] == {"main-loop-fan-out-2": 3}


@needs_lint
def test_argo_accepts_every_moved_loop(tmp_path):
    for number, (_, manifest) in enumerate(CASES.values()):
        result, notes = hardened(manifest)
        assert "counts as 1" in notes
        (tmp_path / f"{number}.json").write_text(json.dumps(result))
    broken = workflow(dag("main", call("missing")))
    (tmp_path / "broken.json").write_text(json.dumps(broken))
    assert list(lint(tmp_path, [path.name for path in tmp_path.iterdir()])) == ["broken.json"]
