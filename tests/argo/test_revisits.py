"""The shapes that keep Argo's commands working. `test_real_commands.py` runs them."""

import pytest

from tests.argo.helpers import by_name, call, dag, hardened, pod, workflow

LOOP = call("loop", "work", withSequence={"count": 9})
BARE = pod("bare", metadata={"annotations": {"bide/harden": "false"}})


def tasks(manifest):
    return {task["name"]: task for task in by_name(manifest)["main"]["dag"]["tasks"]}


def flow(*calls, **spec):
    return workflow(dag("main", *calls), dag("inner", call("work")), pod("work"), BARE, **spec)


@pytest.mark.parametrize(
    ("key", "spelt", "linked"),
    [("depends", str, "a && loop"), ("dependencies", lambda name: [name], ["a", "loop"])],
)
def test_the_last_task_after_a_loop_depends_on_its_wrapper_of_steps(key, spelt, linked):
    chain = call("a", "work", **{key: spelt("loop")}), call("b", "work", **{key: spelt("a")})
    manifest = flow(LOOP, call("side", "work"), *chain, parallelism=3)
    result, _ = hardened(manifest)
    assert by_name(result)["main-loop-fan-out"]["steps"] == [[LOOP]]
    assert tasks(result)["b"][key] == linked
    assert tasks(hardened(result, retries_only=True)[0]) == tasks(manifest)


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("inner", "work", True),
        ("work", "bare", True),
        ("work", "work", False),
        ("inner", "bare", False),
    ],
)
def test_a_join_is_added_only_where_new_retries_would_hide_a_task(first, second, joined):
    result, _ = hardened(flow(call("a", first), call("b", second, depends="a")))
    join = call("bide-join", depends="a && b") if joined else None
    assert tasks(result).get("bide-join") == join
    assert (list(by_name(result))[-1] == "bide-join") == joined


def test_a_join_goes_when_the_retries_do():
    manifest = flow(call("inner"), call("work", dependencies=["inner"]))
    result, _ = hardened(manifest)
    assert tasks(result)["bide-join"]["dependencies"] == ["inner", "work"]
    result["metadata"]["annotations"] = {"bide/harden": "false"}
    assert by_name(hardened(result)[0]) == by_name(manifest)


@pytest.mark.parametrize(
    "after",
    [{"depends": "inner.Failed"}, {"depends": "inner", "continueOn": {"failed": True}}],
)
def test_a_task_that_needs_a_join_and_can_have_none_gets_no_retries(after):
    manifest = flow(call("inner"), call("last", **after))
    manifest["spec"]["templates"].append(pod("last"))
    result, notes = hardened(manifest)
    assert tasks(result) == tasks(manifest)
    assert by_name(result)["last"] == by_name(manifest)["last"]
    assert "retryStrategy" in by_name(result)["work"]
    assert "would hang `argo retry`" in notes
    assert hardened(result)[0] == result


def test_a_join_that_only_a_memoized_resubmit_needs_is_left_out_with_a_warning():
    manifest = flow(call("work"), call("bare", depends="work.Failed"))
    result, notes = hardened(manifest)
    assert tasks(result) == tasks(manifest)
    assert "can hang after this task" in notes
